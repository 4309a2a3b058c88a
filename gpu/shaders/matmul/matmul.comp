#version 460
// A packed matrix times rows of f16 activations. The weights are the left operand, so a row of the batch is a
// "column" here, and "row" means a row of the matrix.
//
// Reading weights is most of the work, so each is read once for a whole tile of columns, and turned into f16 in
// registers. A team of 32 invocations takes one strip of rows and walks along its depth, while the workgroup
// shares the columns through shared memory. A column's result depends on no other column, so it is the same in any
// tile, beside any other client's rows.
//   dense:     workgroup (tile of columns, block of rows, part of the depth); the consumer adds the parts
//   GATHERED:  workgroup (block of rows, tile of an expert's picks); results go to the row of each column's pick
#include "common/common.glsl"
#include "matmul/interface.h"
#include "matmul/weights.glsl"

const uint ROUND = DEPTH == 0 ? 1 : DEPTH; // the steps that are loaded together
const uint SUM_STRIPS = 1, TOGETHER = 1, COLUMN_STEPS = 2 * ROUND, SLOTS = 2 * ROUND;
#define ONLY_FETCHED_COLUMNS
#include "matmul/prefetch.glsl"
#include "matmul/product.glsl"
#ifdef VARIANT_PACKED
const bool PACKED = BITS <= 8; // weights without scales have no known bound
#include "matmul/product_packed.glsl"
#endif

ARGUMENTS(dg_matmul_args);
#include "matmul/epilogue.glsl"

uint matrix, row_block, strip, column_count, first_step, last_step;
uint first_column; // if GATHERED, its place in `lists`
shared uint output_places[COLUMNS];
uint64_t weights_at;
uint strip_offset, inputs[FETCHES]; // byte offsets from weights_at, and from a step of the inputs
uvec4 fetched[ROUND * FETCHES];

// The widest tiles are listed. A narrower one is all that its expert has left. Many workgroups find none.
void find_expert_tile()
{
    uint first, index = gl_WorkGroupID.y;
    if (COLUMNS == args.widest) {
        uint tile = Words(args.lists).v[args.experts * args.columns + index];
        bool listed = index < Words(args.counts).v[args.experts];
        matrix = listed ? tile % DG_EXPERT_SPAN : 0;
        first = tile / DG_EXPERT_SPAN;
        column_count = listed ? min(Words(args.counts).v[matrix] - first, COLUMNS) : 0;
    } else {
        uint count = Words(args.counts).v[index], rest = count & (args.widest - 1);
        matrix = index;
        first = count - rest;
        column_count = rest > args.too_few && rest <= COLUMNS ? rest : 0;
    }
    first_column = matrix * args.columns + first;
    row_block = args.first_block + gl_WorkGroupID.x;
    first_step = 0;
    last_step = args.steps - 1;
}

void find_dense_tile()
{
    matrix = 0;
    first_column = gl_WorkGroupID.x * COLUMNS;
    column_count = min(args.columns - first_column, COLUMNS);
    row_block = gl_WorkGroupID.y;
    uint rounds = (args.steps + ROUND - 1) / ROUND;
    first_step = rounds * gl_WorkGroupID.z / gl_NumWorkGroups.z * ROUND;
    last_step = min(rounds * (gl_WorkGroupID.z + 1) / gl_NumWorkGroups.z * ROUND, args.steps) - 1;
}

// The row of the batch, or the pick. Columns past the end repeat the last, and their results are dropped.
uint owner_of(uint column)
{
    uint index = first_column + min(column, column_count - 1);
    return GATHERED ? Words(args.lists).v[index] : index;
}

// Strips past the end repeat the last too.
void locate()
{
    uint block_strip = row_block * TEAMS;
    weights_at = strip_at(args.weights, matrix * args.strips + block_strip, args.steps);
    strip = block_strip + team;
    strip_offset = (min(strip, args.strips - 1) - block_strip) * DG_STRIP_BYTES(TYPE, args.steps);
    [[unroll]] for (uint i = 0; i < FETCHES; i++)
        inputs[i] = owner_of(fetched_column(i)) / (GATHERED ? args.picks_per_input : 1) * args.steps * 128 +
                    thread % 8 * 16;
    if (thread < COLUMNS)
        output_places[thread] = gl_WorkGroupID.z * args.part_stride + owner_of(thread) * args.output_stride;
}

// A nested type's steps are a multiple of any depth, and those of a round have the same wide scales.
void fetch_round(uint first)
{
    [[unroll]] for (uint n = 0; n < ROUND; n++) {
        uint step = NESTED || n == 0 ? first + n : min(first + n, last_step);
        hold_values(n, weights_at, strip_offset, step, team_lane);
        held_wide[n] = NESTED && n > 0 ? held_wide[0] : load_wide(weights_at, strip_offset, step, args.steps, team_lane);
        [[unroll]] for (uint i = 0; i < FETCHES; i++)
            fetched[n * FETCHES + i] = Early4(args.inputs + step * 128 + inputs[i]).v[0];
    }
}

void multiply_half(uint slot, uint column_step, uint half_step)
{
    [[unroll]] for (uint f = 0; f < 4; f++)
        operands[f] = held_fragment(slot, half_step * 4 + f);
    multiply(0, 1, column_step, half_step);
}

void multiply_step(uint slot, uint column_step)
{
#ifdef VARIANT_PACKED
    if (PACKED) {
        multiply_packed(slot, column_step);
        return;
    }
#endif
    multiply_half(slot, column_step, 0);
    multiply_half(slot, column_step, 1);
}

// Waits for the round that was fetched. Shared memory has two sides, so others may still read the last one.
void take_round(uint side)
{
    [[unroll]] for (uint i = 0; i < ROUND * FETCHES; i++)
#ifdef VARIANT_PACKED
        if (PACKED)
            put_normalised(i % FETCHES, side + i / FETCHES, fetched[i]);
        else
#endif
            put_fetched(i % FETCHES, side + i / FETCHES, fetched[i]);
    [[unroll]] for (uint i = 0; i < ROUND; i++)
        move_held(ROUND + i, i);
}

// The next round loads while this one is multiplied. On NVIDIA, to wait for one load is to wait for all: only
// one round to a turn, and the exit between the product and the wait, keep its compiler from waiting too soon.
void accumulate()
{
    hide_constants((args.steps + thread) >> 31);
    fetch_round(first_step);
    take_round(0);
    uint side = 0;
    [[dont_unroll]] for (uint step = first_step;; step += ROUND) {
        fetch_round(min(step + ROUND, last_step / ROUND * ROUND));
        barrier();
        multiply_step(ROUND, side);
#if defined(VARIANT_DIRECT) || defined(VARIANT_STAGED) // the others have a DEPTH of 1 at most
        if (ROUND == 2)
            if (NESTED || step < last_step)
                multiply_step(2 * ROUND - 1, side + 1);
#endif
        if (step + ROUND > last_step)
            break;
        side ^= ROUND;
        take_round(side);
    }
}

// With a DEPTH of 0 nothing is held ahead, and a turn is only half a step, which takes the fewest registers.
// The packed variant then multiplies in f32, as the scalar one does.
void accumulate_on_demand()
{
    [[dont_unroll]] for (uint turn = first_step * 2; turn < last_step * 2 + 2; turn++) {
        uint step = turn / 2, half_step = turn % 2;
        forget_addresses(turn >> 31);
        hold_half(weights_at, strip_offset, step, half_step, args.steps, team_lane);
        if (half_step == 0) {
            [[unroll]] for (uint i = 0; i < FETCHES; i++)
                put_fetched(i, step % 2, Words4(args.inputs + step * 128 + inputs[i]).v[0]);
            barrier();
        }
        [[unroll]] for (uint f = 0; f < 4; f++)
            operands[f] = held_fragment(0, f);
        multiply(0, 1, step % 2, half_step);
    }
}

void store_column(uint tile, uint c)
{
    uint column = my_column(tile, c);
    store_quad(output_places[column], strip * 8 + lane_g, get_sums(0, tile, c),
               column < (strip < args.strips ? column_count : 0));
}

void find_peak(uint tile, uint c)
{
    uvec4 rows = strip * DG_STRIP_ROWS + lane_g * 4 + uvec4(0, 1, 2, 3);
    vec4 values = get_sums(0, tile, c);
    float peak = largest(mix(vec4(LOWEST), values, lessThan(rows, uvec4(args.rows))));
    my_peaks[tile * 2 + c] = isnan(values.x + values.y + values.z + values.w) ? NAN_KEY : key_of(max(peak, LOWEST));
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
    if (GATHERED)
        find_expert_tile();
    else
        find_dense_tile();
    if (column_count == 0)
        return;
    locate();
    if (EPILOGUE == DG_PEAKS && thread < COLUMNS)
        column_peaks[thread] = key_of(LOWEST);

    clear_sums(0, 1);
    if (DEPTH == 0)
        accumulate_on_demand();
    else
        accumulate();
    forget_addresses(args.steps >> 30);
    settle(0);
    FOR_MY_COLUMNS(tile, c)
        store_column(tile, c);
    if (EPILOGUE == DG_PEAKS)
        store_peaks();
}
