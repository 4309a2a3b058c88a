#version 460
// A packed matrix times rows of f16 activations ("columns" here). A team takes STRIPS strips.
//   dense:     workgroup (tile of columns, block of rows, part of the depth); the consumer adds the parts
//   GATHERED:  workgroup (block of rows, expert tile); results go to the row of each column's pick
#include "common.glsl"
#include "weights.glsl"

const uint SUM_STRIPS = STRIPS, TOGETHER = STRIPS, COLUMN_STEPS = 2 * DEPTH;
const uint SLOTS = 2 * DEPTH * STRIPS;
#include "prefetch.glsl"
#include "product.glsl"

#ifdef METHOD_DIRECT
#define MOST_STEPS UP_TO_4
#else
#define MOST_STEPS(n, count, statement) ONCE(0, n, count, statement) // DEPTH is 1
#endif

ARGUMENTS(dg_matmul_args);
#include "epilogue.glsl"

uint row_block, first_strip, first_column, column_count, first_step, last_step;
shared uint output_places[COLUMNS];
uint64_t strips[STRIPS];
uint input_words[FETCHES];
uvec4 fetched[DEPTH * FETCHES];

void locate()
{
    uint64_t weights = args.weights;
    uint matrix = 0;
    Words picks;
    if (GATHERED) {
        uint64_t tile = args.tiles + gl_WorkGroupID.y * args.tile_words * 4;
        uvec2 header = Words2(tile).v[0];
        picks = Words(tile + DG_TILE_HEADER * 4);
        weights = header.x < args.resident ? args.weights : args.spilled;
        matrix = header.x < args.resident ? header.x : header.x - args.resident;
        column_count = header.y;
        row_block = gl_WorkGroupID.x;
        first_step = 0;
        last_step = args.steps - 1;
    } else {
        first_column = gl_WorkGroupID.x * COLUMNS;
        column_count = min(args.columns - first_column, COLUMNS);
        row_block = gl_WorkGroupID.y;
        uint rounds = (args.steps + DEPTH - 1) / DEPTH;
        first_step = rounds * gl_WorkGroupID.z / gl_NumWorkGroups.z * DEPTH;
        last_step = min(rounds * (gl_WorkGroupID.z + 1) / gl_NumWorkGroups.z * DEPTH, args.steps) - 1;
    }
    first_strip = (row_block * TEAMS + team) * STRIPS;

    // Strips and columns past the end repeat valid ones, and their results are dropped.
    [[unroll]] for (uint s = 0; s < STRIPS; s++)
        strips[s] = strip_at(weights, matrix * args.strips + min(first_strip + s, args.strips - 1), args.steps);
    [[unroll]] for (uint i = 0; i < FETCHES; i++) {
        uint column = fetched_column(i);
        uint row = GATHERED ? picks.v[min(column, COLUMNS - 1)] / args.picks_per_input : first_column + column;
        input_words[i] = (column < column_count ? row : 0) * args.steps * 8 + thread % 8;
    }
    if (thread < COLUMNS)
        output_places[thread] = gl_WorkGroupID.z * args.part_stride +
                                (GATHERED ? picks.v[thread] : first_column + thread) * args.output_stride;
}

// A round is DEPTH steps. Registers and shared memory each have two sides: one is loaded while the other is used.
void fetch_round(uint side, uint first)
{
    [[unroll]] for (uint n = 0; n < DEPTH; n++) {
        uint step = min(first + n, last_step);
        Words4 inputs = Words4(args.inputs + step * 128);
        [[unroll]] for (uint i = 0; i < FETCHES; i++)
            fetched[n * FETCHES + i] = inputs.v[input_words[i]];
        [[unroll]] for (uint s = 0; s < STRIPS; s++)
            hold_step((side * DEPTH + n) * STRIPS + s, strips[s], step, NESTED ? min(first, last_step) : step,
                      args.steps, team_lane);
    }
}

void multiply_step(uint slot, uint column_step)
{
    [[unroll]] for (uint i = 0; i < STRIPS * 4; i++)
        operands[i] = held_fragment(slot * STRIPS + i / 4, i % 4);
    multiply(0, STRIPS, column_step, 0);
    [[unroll]] for (uint i = 0; i < STRIPS * 4; i++)
        operands[i] = held_fragment(slot * STRIPS + i / 4, 4 + i % 4);
    multiply(0, STRIPS, column_step, 1);
}

// To wait for one load of a loop is to wait for all, so the next round's loads start together, just after that.
void multiply_round(uint side, uint column_side, uint first)
{
    [[unroll]] for (uint i = 0; i < DEPTH * FETCHES; i++)
        put_fetched(i % FETCHES, column_side * DEPTH + i / FETCHES, fetched[i]);
    fetch_round(1 - side, first + DEPTH);
    barrier();
    // A nested type's steps are a multiple of any depth.
    MOST_STEPS(n, DEPTH, if (n == 0 || NESTED || first + n <= last_step) multiply_step(side * DEPTH + n, column_side * DEPTH + n));
}

void accumulate()
{
    fetch_round(0, first_step);
#ifdef METHOD_DIRECT
    [[dont_unroll]] for (uint step = first_step; step <= last_step; step += 2 * DEPTH) {
        multiply_round(0, 0, step);
        if (step + DEPTH > last_step)
            break;
        multiply_round(1, 1, step + DEPTH);
    }
#else
    [[dont_unroll]] for (uint step = first_step; step <= last_step; step++) {
        multiply_round(0, step % 2, step);
        [[unroll]] for (uint s = 0; s < STRIPS; s++)
            move_held(s, STRIPS + s);
    }
#endif
}

void store_column(uint tile, uint c)
{
    uint column = my_column(tile, c), at = output_places[column];
    [[unroll]] for (uint s = 0; s < STRIPS; s++)
        store_quad(at, (first_strip + s) * 8 + lane_g, get_sums(s, tile, c),
                   column < (first_strip + s < args.strips ? column_count : 0));
}

void find_peak(uint tile, uint c)
{
    float peak = LOWEST, total = 0;
    [[unroll]] for (uint s = 0; s < STRIPS; s++) {
        uvec4 rows = (first_strip + s) * DG_STRIP_ROWS + lane_g * 4 + uvec4(0, 1, 2, 3);
        vec4 values = get_sums(s, tile, c);
        peak = max(peak, largest(mix(vec4(LOWEST), values, lessThan(rows, uvec4(args.rows)))));
        total += values.x + values.y + values.z + values.w;
    }
    my_peaks[tile * 2 + c] = isnan(total) ? NAN_KEY : key_of(peak);
}

void store_peaks()
{
    FOR_MY_COLUMNS(tile, c)
        find_peak(tile, c);
    raise_peaks();
    barrier();
    if (thread < column_count)
        OutFloats(args.peaks).v[(first_column + thread) * gl_NumWorkGroups.y + row_block] =
            value_of(column_peaks[thread]) * args.scale;
}

void main()
{
    locate();
    if (column_count == 0)
        return;
    if (EPILOGUE == DG_PEAKS && thread < COLUMNS)
        column_peaks[thread] = key_of(LOWEST);

    hide_constants((args.steps + thread) >> 31);
    clear_sums(0, STRIPS);
    accumulate();
    settle(0);
    FOR_MY_COLUMNS(tile, c)
        store_column(tile, c);
    if (EPILOGUE == DG_PEAKS)
        store_peaks();
}
