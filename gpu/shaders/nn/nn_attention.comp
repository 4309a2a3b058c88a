#version 460
// Attention in which every row sees every key, on what nn_heads.comp made. A team's strip is a block of 32 queries,
// and the workgroup's 32 columns are a block of keys, and then a slot of their values' channels. So a lane's scores
// become its operand of the second product without leaving its registers.
//
// A head is cut into chunks of DEPTH slots, of which WIDTH channels matter. There are several only if GATHERED.
// Scores take a round for each chunk, and a workgroup makes one chunk of the result.
//
// A workgroup takes a tile: four blocks of queries in one chunk of one head. After the whole tiles it takes only a part
// of a tile's keys, and leaves its sums for a second dispatch, with DG_NN_MERGE.
// With DG_NN_HALVES the values are normed, so the results are below sqrt(head size), and are written as nn_map.comp would.
#ifdef VARIANT_DIRECT
#extension GL_KHR_shader_subgroup_vote : require
#endif
#include "nn/nn.glsl"
#include "matmul/interface.h"
#include "matmul/weights.glsl"

const uint SUM_STRIPS = 4; // as for `queries`: NVK crashes on a dead copy that is out of range
const uint TOGETHER = 1, COLUMN_STEPS = 2 * DEPTH; // keys and values, on two sides
#include "matmul/product.glsl"

ARGUMENTS(dg_nn_tiled_attention_args);

#define chunks (GATHERED ? args.chunks : 1)
#define FOR_MY_SCORES(i) [[unroll]] for (uint i = 0; i < 8; i++) // tile i / 2, column i % 2

const uint SCORES = DEPTH; // the last strip of sums
const bool HALVES = (EPILOGUE & DG_NN_HALVES) != 0, MERGE = (EPILOGUE & DG_NN_MERGE) != 0;
const float HEADROOM = 8; // the top stays until a score passes it by this power of two

uint query_block, first_key_block, own_chunk;
uvec4 queries[4 * 4]; // for the most slots, since UP_TO_4 writes constant indices that must be in range even where dead
uvec4 fetched_keys[DEPTH], fetched_values[DEPTH];
vec2 fetched_units;

// For the lane's four rows. The sums are in units of 2^top, which takes in the values' units.
vec4 top = vec4(LOWEST), total = vec4(0);

void set_operand(uint row, uvec4 word)
{
    [[unroll]] for (uint i = 0; i < 4; i++)
        operands[i / 2 * 2 + row / 2].pairs[i % 2 * 2 + row % 2] = unpack_pair(word[i]);
}

void load_queries(uint chunk, uint slot)
{
    uint first = ((query_block * chunks + chunk) * DEPTH + slot) * THREADS + lane_g * 16 + lane_t;
    [[unroll]] for (uint row = 0; row < 4; row++)
        queries[slot * 4 + row] = Early4(args.queries).v[first + row * 4];
}

void fetch_round(uint block, uint chunk)
{
    block += first_key_block;
    Early4 keys = Early4(args.keys + uint64_t((block * chunks + chunk) * DEPTH * THREADS + thread) * 16);
    Early4 values = Early4(args.values + uint64_t((block * chunks + own_chunk) * DEPTH * THREADS + thread) * 16);
    [[unroll]] for (uint i = 0; i < DEPTH; i++) {
        fetched_keys[i] = keys.v[i * THREADS];
        fetched_values[i] = values.v[i * THREADS];
    }
    fetched_units = uintBitsToFloat(uvec2(Early(args.key_units).v[block], Early(args.value_units).v[block]));
}

// A step of the columns has a slot of keys in one half, and a slot of values in the other.
void take_round(uint side)
{
    [[unroll]] for (uint i = 0; i < DEPTH; i++) {
        uint at = thread / 4 * COLUMN_STRIDE + (side + i) * 8;
        columns[at + word_place(lane_t * 2)] = fetched_keys[i];
        columns[at + word_place(lane_t * 2 + 1)] = fetched_values[i];
    }
}

// multiply(), which in the direct variant can leave out the padding.
void multiply_slot(uint strip, uint step, uint half_step, uint depth, uint width)
{
#ifdef VARIANT_DIRECT
    uint at = lane_g * COLUMN_STRIDE + step * 8 + word_place(lane_t * 2 + half_step);
    UP_TO_4(tile, (width + 7) / 8, multiply_word(strip, 1, tile, columns[at + tile * 8 * COLUMN_STRIDE], (depth + 15) / 16))
#else
    multiply(strip, 1, step, half_step);
#endif
}

void score(uint side, uint slot)
{
    [[unroll]] for (uint row = 0; row < 4; row++)
        set_operand(row, queries[slot * 4 + row]);
    multiply_slot(SCORES, side + slot, 0, WIDTH - slot * 32, DG_NN_BLOCK);
}

void rescale(uint slot, vec4 factor)
{
    FOR_MY_SCORES(i)
        if (slot * 32 + i / 2 * 8 < WIDTH)
            set_sums(slot, i / 2, i % 2, get_sums(slot, i / 2, i % 2) * factor);
}

// Rarely needed after the first blocks.
void raise_top(vec4 most)
{
#ifdef VARIANT_DIRECT
    if (!subgroupAny(any(greaterThan(most, top + HEADROOM))))
        return;
#endif
    most = max(most, subgroupShuffleXor(most, 1));
    most = max(top, max(most, subgroupShuffleXor(most, 2)));
    vec4 shrink = exp2(top - most);
    top = most;
    total *= shrink;
    UP_TO_4(slot, DEPTH, rescale(slot, shrink))
}

// Turns the scores with a block of keys into the operand that weighs their values.
void weigh(uint keys, float factor, float value_unit)
{
    vec4 scores[8], most = vec4(LOWEST), sum = vec4(0);
    float offset = float(floatBitsToUint(value_unit) >> 23) - 127;
    FOR_MY_SCORES(i) {
        scores[i] = get_sums(SCORES, i / 2, i % 2);
        most = max(most, scores[i]);
    }
    raise_top(most * factor + offset);
    vec4 shift = offset - top;
    FOR_MY_SCORES(i)
        scores[i] = exp2(scores[i] * factor + shift);
    [[dont_flatten]] if (keys < DG_NN_BLOCK)
        FOR_MY_SCORES(i)
            if (my_column(i / 2, i % 2) >= keys)
                scores[i] = vec4(0);
    FOR_MY_SCORES(i)
        sum += scores[i];
    total += sum * exp2(-offset);
    [[unroll]] for (uint i = 0; i < 16; i++) {
        uint tile = i / 4, row = i % 4;
        operands[tile / 2 * 2 + row / 2].pairs[tile % 2 * 2 + row % 2] = Pair(scores[tile * 2][row], scores[tile * 2 + 1][row]);
    }
}

void add_values(uint side, uint slot)
{
    multiply_slot(slot, side + slot, 1, DG_NN_BLOCK, WIDTH - slot * 32);
    settle(slot);
}

void attend(uint block, uint end)
{
    float factor = Floats(args.query_units).v[query_block] * args.scale * LOG2_E;
    UP_TO_4(slot, DEPTH, load_queries(0, slot))
    fetch_round(block, 0);
    take_round(0);
    uint side = 0, chunk = 0;
    [[dont_unroll]] for (;;) {
        vec2 units = fetched_units;
        uint next_chunk = GATHERED && chunk + 1 < chunks ? chunk + 1 : 0, next_block = block + uint(next_chunk == 0);
        fetch_round(min(next_block, end - 1), next_chunk);
        barrier();
        if (chunk == 0)
            clear_sums(SCORES, 1);
        UP_TO_4(slot, DEPTH, score(side, slot))
        if (GATHERED) {
            UP_TO_4(slot, DEPTH, load_queries(next_chunk, slot))
        }
        if (next_chunk == 0) {
            settle(SCORES);
            weigh(args.key_count - block * DG_NN_BLOCK, factor * units.x, units.y);
            UP_TO_4(slot, DEPTH, add_values(side, slot))
        }
        if (next_block == end)
            break;
        block = next_block;
        chunk = next_chunk;
        side = DEPTH - side;
        take_round(side);
    }
}

// A part is [its top, its total, its sums][thread].
uint64_t part_at(uint number)
{
    return args.partial + (number * DG_NN_PART_QUADS(DEPTH) * THREADS + thread) * 16;
}

void leave_slot(uint slot, uint64_t part)
{
    FOR_MY_SCORES(i)
        if (slot * 32 + i / 2 * 8 < WIDTH)
            OutFloats4(part).v[(2 + slot * 8 + i) * THREADS] = get_sums(slot, i / 2, i % 2);
}

void merge_slot(uint slot, uint64_t part, vec4 weight)
{
    FOR_MY_SCORES(i)
        if (slot * 32 + i / 2 * 8 < WIDTH)
            set_sums(slot, i / 2, i % 2,
                     get_sums(slot, i / 2, i % 2) + weight * Floats4(part).v[(2 + slot * 8 + i) * THREADS]);
}

void merge(uint first)
{
    for (uint number = first; number < first + args.parts; number++)
        top = max(top, Floats4(part_at(number)).v[0]);
    for (uint number = first; number < first + args.parts; number++) {
        vec4 weight = exp2(Floats4(part_at(number)).v[0] - top);
        total += weight * Floats4(part_at(number)).v[THREADS];
        UP_TO_4(slot, DEPTH, merge_slot(slot, part_at(number), weight))
    }
}

void store_tile(uint slot, uint tile, uint first_row, uint head, vec4 factor)
{
    uint channel = (own_chunk * DEPTH + slot) * 32 + my_column(tile, 0);
    vec4 even = get_sums(slot, tile, 0) * factor, odd = get_sums(slot, tile, 1) * factor;
    [[unroll]] for (uint row = 0; row < 4; row++) {
        uint at = ((first_row + row) * args.heads + head) * args.head_size + channel;
        uint count = first_row + row < args.rows ? args.head_size : 0;
        if (HALVES && channel < count)
            OutWords(args.outputs).v[at / 2] = packHalf2x16(vec2(even[row], odd[row]));
        if (!HALVES && channel < count)
            OutFloats(args.outputs).v[at] = even[row];
        if (!HALVES && channel + 1 < count)
            OutFloats(args.outputs).v[at + 1] = odd[row];
    }
}

void store_slot(uint slot, uint first_row, uint head, vec4 factor)
{
    UP_TO_4(tile, (WIDTH - slot * 32 + 7) / 8, store_tile(slot, tile, first_row, head, factor))
}

void store(uint first_row, uint head)
{
    uint exponent = exponent_of(sqrt(float(args.head_size)));
    total += subgroupShuffleXor(total, 1);
    total += subgroupShuffleXor(total, 2);
    UP_TO_4(slot, DEPTH, store_slot(slot, first_row + lane_g * 4, head, (HALVES ? per_unit(exponent) : 1) / total))
    if (HALVES && head == 0 && first_row + team_lane < args.rows)
        OutWords(row_at(args.outputs, args.rows, args.heads * args.head_size / 2)).v[first_row + team_lane] = exponent;
}

void main()
{
    uint number = workgroup_number(), tile = number, parts = 1, part = 0;
    if (MERGE) {
        tile += args.whole_tiles;
    } else if (number >= args.whole_tiles) {
        number -= args.whole_tiles;
        parts = args.parts;
        part = number % parts;
        tile = args.whole_tiles + number / parts;
    }
    uint head_tiles = (args.rows + THREADS - 1) / THREADS, key_blocks = (args.key_count + DG_NN_BLOCK - 1) / DG_NN_BLOCK;
    uint head = tile / head_tiles / chunks, strip = tile % head_tiles * TEAMS + team;
    if (head >= args.heads)
        return;
    own_chunk = tile / head_tiles % chunks;
    query_block = head * args.query_blocks + min(args.first_query_block + strip, args.query_blocks - 1);
    first_key_block = head / args.heads_per_key * key_blocks;

    clear_sums(0, DEPTH);
    if (MERGE)
        merge(number * args.parts);
    else
        attend(key_blocks * part / parts, key_blocks * (part + 1) / parts);
    if (parts == 1) {
        store(strip * DG_NN_BLOCK, head);
        return;
    }
    OutFloats4(part_at(number)).v[0] = top;
    OutFloats4(part_at(number)).v[THREADS] = total;
    UP_TO_4(slot, DEPTH, leave_slot(slot, part_at(number)))
}
