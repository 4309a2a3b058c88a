#version 460
// Attention with a running softmax, for heads of WIDTH. Workgroup (query tile, KV head, part of the keys).
//
// The scores of a long context fit nowhere, so keys are taken a block at a time, one page for each team. Scores
// are that page times the queries, which are the product's "columns". Their exponentials go to shared memory, and
// each team multiplies them with its own dimensions of the block's values. So keys and values are read once,
// straight into registers.
//
// For each query, the sums and the total are always relative to the largest score seen so far, its peak. When a
// block raises the peak, both shrink by the same factor, so their ratio is the softmax over the blocks so far. A part
// also stores the logarithm of its total, by which merge.glsl weighs the parts. A masked key must still hold finite
// numbers, since its weight of 0 is multiplied with them: that is why heads.comp clears the rest of a page.
#include "gemma/gemma.glsl"
#include "gemma/pages.glsl"
#include "matmul/weights.glsl"

const uint KEY_STEPS = WIDTH / 64, VALUE_STEPS = THREADS / 64;
const uint VALUE_STRIPS = (WIDTH + THREADS - 1) / THREADS, SCORES = VALUE_STRIPS;
const uint SLOTS = DEPTH == 0 ? 1 : DEPTH;
// A slot must be a constant, so a loop that stays a loop takes a unit for every slot in each turn.
#ifdef VARIANT_DIRECT
const uint TOGETHER = VALUE_STRIPS, ROOM = DG_ATTENTION_BYTES / (COLUMNS * 128) - VALUE_STEPS;
#define FOR_UNITS(n, count) [[unroll]] for (uint n = 0; n < (count); n++)
#define slot_of(unit) (unit) % SLOTS
#else
const uint TOGETHER = 1, ROOM = WIDTH <= 128 ? 2 : 0;
#define FOR_UNITS(n, count)                                        \
    [[dont_unroll]] for (uint turn = 0; turn < (count); turn += SLOTS) \
        [[unroll]] for (uint slot = 0, n = turn; slot < SLOTS; slot++, n++)
#define slot_of(unit) slot
#endif
// As many steps of the queries as there is ROOM for are kept in shared memory, after the exponentials. The rest pass
// through the exponentials' steps, at a barrier each.
const uint KEPT_STEPS = ROOM < KEY_STEPS ? ROOM : KEY_STEPS;
const uint SUM_STRIPS = VALUE_STRIPS + 1, COLUMN_STEPS = VALUE_STEPS + KEPT_STEPS;
#include "matmul/product.glsl"

ARGUMENTS(dg_attention_args);
SOURCE(QueryTiles, dg_query_tile, 4);

// With few queries, the last of a tile's parts to finish may merge them all, which spares a stage.
#define MERGES (EPILOGUE != 0)
layout(buffer_reference, std430, buffer_reference_align = 4) coherent buffer PartTotals { float v[]; };
layout(buffer_reference, std430, buffer_reference_align = 8) coherent buffer PartQuads { uvec2 v[]; };
layout(buffer_reference, std430, buffer_reference_align = 16) coherent buffer PartWords { uvec4 v[]; };
#include "gemma/merge.glsl"

// A block is loaded in units of half a step of one strip, DEPTH units ahead. SLOTS divides UNITS.
// Scores take KEY_UNITS, of which those after KEYED_UNITS are values that stand in for keys.
const uint KEYED_UNITS = KEY_WIDTH / 32, KEY_UNITS = KEY_STEPS * 2, UNITS = KEY_UNITS + VALUE_STEPS * 2 * VALUE_STRIPS;
const uint KEYS = 0, STAND_INS = 1, VALUES = 2;
const float MASKED = -1e30;
// The peak's weight is 2^15, not 1, so that the many small weights of a long context are normal f16 values.
// The total has the same factor, which cancels it.
const float PEAK_EXPONENT = 15;

shared float earlier_peaks[COLUMNS], totals[COLUMNS];
shared bool is_last;
dg_query_tile queries;
shared uint64_t page_addresses[2 * TEAMS]; // of this block and the next, in turn
uint first_page, end_page;
uint query_words[FETCHES];
uvec4 fetched[FETCHES], ahead[SLOTS * 4];
float total; // a quarter of column thread / 4's

// The index of a column's head among all the batch's [row][H].
uint head_of(uint column)
{
    uint index = queries.first_column + column;
    return (queries.row + index / HEADS_PER_KEY) * args.heads + gl_WorkGroupID.y * HEADS_PER_KEY +
           index % HEADS_PER_KEY;
}

// Past the end, the last page stands in: masked, but finite.
uint fetch_page(uint block)
{
    return Words(args.lists).v[queries.list + min(block + thread % TEAMS, queries.end_page - 1)];
}

void put_page(uint block, uint page)
{
    if (thread < TEAMS)
        page_addresses[(block + thread) % (2 * TEAMS)] =
            head_in_page(args.pages, args.canvas_pages, page, args.kv_heads, gl_WorkGroupID.y);
}

uint64_t page_at(uint index)
{
    return page_addresses[index % (2 * TEAMS)];
}

uint value_strip(uint s)
{
    return team * VALUE_STRIPS + s;
}

uint kind_of(uint unit)
{
    return unit < KEYED_UNITS ? KEYS : unit < KEY_UNITS ? STAND_INS : VALUES;
}

void load_unit(uint slot, uint block, uint unit, uint kind)
{
    if (kind == KEYS) {
        Early4 keys = Early4(page_at(block + team) + key_word(0, 0, lane_g, lane_t) * 16);
        [[unroll]] for (uint f = 0; f < 4; f++)
            ahead[slot * 4 + f] = keys.v[key_word(unit / 2, unit % 2 * 4 + f, 0, 0)];
    } else if (kind == STAND_INS) {
        Early4 values = Early4(page_at(block + team) + value_word(0, lane_g / 2 * 2, lane_t, lane_g % 2) * 16);
        [[unroll]] for (uint f = 0; f < 4; f++)
            ahead[slot * 4 + f] = values.v[scored_strip(unit) * 128 + f % 2 * 16 + f / 2 * 8];
    } else {
        uint n = (unit - KEY_UNITS) / TOGETHER, half_step = n % 2, step = n / 2 % VALUE_STEPS;
        uint s = n / 2 / VALUE_STEPS * TOGETHER + (unit - KEY_UNITS) % TOGETHER;
        uint word = value_word(min(value_strip(s), WIDTH / 32 - 1), half_step * 4, lane_g, lane_t % 2);
        Early4 values = Early4(page_at(block + step * 2 + lane_t / 2) + word * 16);
        [[unroll]] for (uint f = 0; f < 4; f++)
            ahead[slot * 4 + f] = values.v[f * 16];
    }
}

// Callers pass the unit's kind as a constant, so that their loops have no code for the others.
void take_unit(uint strip, uint slot, uint block, uint unit, uint kind)
{
    if (DEPTH == 0)
        load_unit(slot, block, unit, kind);
    Fragment taken[4];
    [[unroll]] for (uint i = 0; i < 16; i++)
        taken[i / 4].pairs[i % 4] = unpack_pair(ahead[slot * 4 + i / 4][i % 4]);
    [[unroll]] for (uint f = 0; f < 4; f++)
        operands[strip * 4 + f] = taken[f];
    if (kind == STAND_INS)
        [[unroll]] for (uint f = 0; f < 4; f++)
            operands[strip * 4 + f] = transposed(taken[f & 2], taken[f | 1], f % 2);
    uint next = (unit + DEPTH) % UNITS;
    if (DEPTH != 0)
        load_unit(slot, block + (unit + DEPTH) / UNITS * TEAMS, next, kind_of(next));
}

uvec4 query_word(uint fetch, uint step)
{
    return Early4(args.queries + uint64_t(query_words[fetch]) * 16).v[step * 8];
}

void fetch_queries(uint step)
{
    [[unroll]] for (uint i = 0; i < FETCHES; i++)
        fetched[i] = query_word(i, step);
}

void keep_queries()
{
    uvec4 words[FETCHES * KEY_STEPS];
    [[unroll]] for (uint i = 0; i < FETCHES * KEPT_STEPS; i++)
        words[i] = query_word(i % FETCHES, i / FETCHES);
    [[unroll]] for (uint i = 0; i < FETCHES * KEPT_STEPS; i++)
        put_fetched(i % FETCHES, VALUE_STEPS + i / FETCHES, words[i]);
}

void score_units(uint block, uint first, uint count, uint kind)
{
    FOR_UNITS(n, count) {
        uint unit = first + n, step = unit / 2, half_step = unit % 2;
        forget_addresses((block + n) >> 27);
        if (step >= KEPT_STEPS && half_step == 0) {
            [[unroll]] for (uint i = 0; i < FETCHES; i++)
                put_fetched(i, step % 2, DEPTH == 0 ? query_word(i, step) : fetched[i]);
            if (DEPTH != 0 && KEPT_STEPS + 1 < KEY_STEPS)
                fetch_queries(step + 1 < KEY_STEPS ? step + 1 : KEPT_STEPS);
            barrier();
        }
        take_unit(0, slot_of(unit), block, unit, kind);
        multiply(SCORES, 1, step < KEPT_STEPS ? VALUE_STEPS + step : step % 2, half_step);
    }
}

void score(uint block)
{
    clear_sums(SCORES, 1);
    score_units(block, 0, KEYED_UNITS, KEYS);
    if (KEYED_UNITS < KEY_UNITS)
        score_units(block, KEYED_UNITS, KEY_UNITS - KEYED_UNITS, STAND_INS);
    forget_addresses(block >> 30);
    settle(SCORES);
}

int token_of(uint column)
{
    return int((queries.first_column + column) / HEADS_PER_KEY);
}

void mask_scores(uint page)
{
    int first = int(page * PAGE_TOKENS), end = first + int(PAGE_TOKENS);
    if (page < end_page && first >= queries.low + token_of(COLUMNS - 1) * queries.causal &&
        end <= queries.high + token_of(0) * queries.rising &&
        (end <= queries.hole_begin || first >= queries.hole_end))
        return;
    FOR_MY_COLUMNS(tile, c) {
        int token = token_of(my_column(tile, c));
        int low = queries.low + token * queries.causal, high = queries.high + token * queries.rising;
        vec4 scores = get_sums(SCORES, tile, c);
        [[unroll]] for (uint row = 0; row < 4; row++) {
            int key = first + int(token_quad(lane_g) * 4 + row);
            if (page >= end_page || key < low || key >= high ||
                (key >= queries.hole_begin && key < queries.hole_end))
                scores[row] = LOWEST;
        }
        set_sums(SCORES, tile, c, scores);
    }
}

// What the sums so far shrink by, now that the column's peak may have risen.
float shrinkage(uint column)
{
    return exp2((earlier_peaks[column] - value_of(column_peaks[column])) * args.scale);
}

void exponentiate()
{
    FOR_MY_COLUMNS(tile, c)
        my_peaks[tile * 2 + c] = key_of(largest(get_sums(SCORES, tile, c)));
    raise_peaks();
    barrier();
    FOR_MY_COLUMNS(tile, c) {
        uint column = my_column(tile, c);
        float shrink = shrinkage(column);
        put_rows(column, token_quad(lane_g),
                 exp2((get_sums(SCORES, tile, c) - value_of(column_peaks[column])) * args.scale + PEAK_EXPONENT));
        [[unroll]] for (uint s = 0; s < VALUE_STRIPS; s++)
            set_sums(s, tile, c, get_sums(s, tile, c) * shrink);
    }
    uint column = min(thread / 4, COLUMNS - 1);
    total *= shrinkage(column);
    barrier();
    [[unroll]] for (uint word = 0; word < TEAMS; word++) {
        uvec4 weights = columns[column * COLUMN_STRIDE + word * 4 + lane_t];
        total += dot(unpack_halves(weights.xy) + unpack_halves(weights.zw), vec4(1));
    }
    if (thread < COLUMNS)
        earlier_peaks[thread] = value_of(column_peaks[thread]);
}

void add_strips(uint block, uint first)
{
    FOR_UNITS(n, VALUE_STEPS * 2) {
        forget_addresses((block + first + n) >> 26);
        [[unroll]] for (uint s = 0; s < TOGETHER; s++) {
            uint unit = KEY_UNITS + first * VALUE_STEPS * 2 + n * TOGETHER + s;
            take_unit(s, slot_of(unit), block, unit, VALUES);
        }
        multiply(first, TOGETHER, n / 2, n % 2);
    }
    forget_addresses((block + first) >> 29);
    settle(first);
}

void add_values(uint block)
{
    UP_TO_4(group, VALUE_STRIPS / TOGETHER, add_strips(block, group * TOGETHER));
    barrier();
}

void store_attended()
{
    uint part = gl_WorkGroupID.z * args.part_stride;
    total += subgroupShuffleXor(total, 1);
    total += subgroupShuffleXor(total, 2);
    if (lane_t == 0 && thread / 4 < queries.columns) {
        totals[thread / 4] = total;
        float log_total = total == 0 ? LOWEST : log2(total) + value_of(column_peaks[thread / 4]) * args.scale;
        if (MERGES)
            PartTotals(args.log_totals).v[part + head_of(thread / 4)] = log_total;
        else
            OutFloats(args.log_totals).v[part + head_of(thread / 4)] = log_total;
    }
    barrier();
    FOR_MY_COLUMNS(tile, c) {
        uint column = my_column(tile, c);
        if (column >= queries.columns)
            continue;
        float inverse = totals[column] == 0 ? 0 : 1 / (totals[column] * VALUE_SCALE);
        uint at = (part + head_of(column)) * (WIDTH / 4) + lane_g;
        [[unroll]] for (uint s = 0; s < VALUE_STRIPS; s++) {
            uvec2 words = pack_halves(get_sums(s, tile, c) * inverse);
            if (MERGES && value_strip(s) < WIDTH / 32)
                PartQuads(args.partial).v[at + value_strip(s) * 8] = words;
            if (!MERGES && value_strip(s) < WIDTH / 32)
                OutWords2(args.partial).v[at + value_strip(s) * 8] = words;
        }
    }
}

// No workgroup waits for another. The last leaves the counter at 0 for the next layer.
void merge_if_last()
{
    memoryBarrierBuffer();
    barrier();
    if (thread == 0) {
        is_last = atomicAdd(OutWords(args.arrivals).v[head_of(0)], 1) == args.parts - 1;
        memoryBarrierBuffer();
    }
    barrier();
    if (!is_last)
        return;
    memoryBarrierBuffer();
    if (thread == 0)
        atomicExchange(OutWords(args.arrivals).v[head_of(0)], 0);
    for (uint i = thread; i < queries.columns * (WIDTH / 8); i += THREADS)
        merge_word(head_of(i / (WIDTH / 8)), i % (WIDTH / 8));
}

void main()
{
    queries = QueryTiles(args.tiles).v[gl_WorkGroupID.x];
    uint blocks = (queries.end_page - queries.first_page + TEAMS - 1) / TEAMS;
    first_page = queries.first_page + blocks * gl_WorkGroupID.z / gl_NumWorkGroups.z * TEAMS;
    end_page = min(queries.first_page + blocks * (gl_WorkGroupID.z + 1) / gl_NumWorkGroups.z * TEAMS,
                   queries.end_page);

    [[unroll]] for (uint i = 0; i < FETCHES; i++)
        query_words[i] = head_of(min(fetched_column(i), queries.columns - 1)) * (WIDTH / 8) + thread % 8;
    uint page = fetch_page(first_page);
    keep_queries();
    if (KEPT_STEPS < KEY_STEPS && DEPTH != 0)
        fetch_queries(KEPT_STEPS);
    put_page(first_page, page);
    if (thread < COLUMNS) {
        column_peaks[thread] = key_of(MASKED);
        earlier_peaks[thread] = MASKED;
    }
    barrier();
    [[unroll]] for (uint unit = 0; unit < DEPTH; unit++)
        load_unit(unit, first_page, unit, kind_of(unit));
    total = 0;
    clear_sums(0, VALUE_STRIPS);

    [[dont_unroll]] for (uint block = first_page; block < end_page; block += TEAMS) {
        forget_addresses(block >> 31);
        uint next_page = fetch_page(block + TEAMS);
        score(block);
        put_page(block + TEAMS, next_page);
        mask_scores(block + team);
        exponentiate();
        add_values(block);
    }
    forget_addresses(first_page >> 28);
    store_attended();
    if (MERGES)
        if (args.arrivals != 0)
            merge_if_last();
}
