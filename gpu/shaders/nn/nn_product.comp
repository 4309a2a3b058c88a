#version 460
// A layer's packed matrix times rows that nn_map.comp rounded to f16. As in matmul.comp, a row of the input is a
// "column", a team takes a strip of outputs, and the next step loads while this one is multiplied.
// Workgroup (tile of columns, block of outputs).
//
// If GATHERED it is a convolution, whose depth runs through the taps. Nothing is unfolded in memory: a table says
// which row each tap of a column reads. Those rows have units of their own, and are brought to the largest of them.
//
// With TIMES it is a gate: a team takes a strip of a second matrix too, and multiplies the two results. With
// DG_NN_HALVES it writes them as nn_map.comp would, in a unit that follows from the input's: no result exceeds
// `scale` times that unit's square.
#include "nn/nn.glsl"
#include "matmul/interface.h"
#include "matmul/weights.glsl"

const bool GATED = (EPILOGUE & TIMES) != 0, HALVES = (EPILOGUE & DG_NN_HALVES) != 0;
const uint MATRICES = GATED ? 2 : 1;
const uint SUM_STRIPS = MATRICES, TOGETHER = MATRICES, COLUMN_STEPS = 2, SLOTS = 2 * MATRICES;
#include "matmul/prefetch.glsl"
#include "matmul/product.glsl"

ARGUMENTS(dg_nn_product_args);

// A tap's entry is its row, and above that its exponent; later, by how much that is below the column's.
const uint ROW_BITS = 24, ROW_MASK = (1u << ROW_BITS) - 1;
shared uint taps[GATHERED ? DG_NN_TAPS * COLUMNS : 1];
shared float units[COLUMNS];
shared float ratios[GATED ? COLUMNS : 1]; // of a column's unit to its result's

uint first_column, strip, strip_offset, tap, tap_step;
uint64_t weights_at, partner_at;
uvec4 fetched[FETCHES];

// Columns past the end repeat the last.
uint row_of(uint column)
{
    return min(first_column + column, args.rows - 1);
}

// Returns the column's exponent.
uint list_taps(uint column)
{
    uint row = row_of(column), top = 15;
    uvec2 corner = uvec2(row % args.out_width, row / args.out_width) * args.stride - uvec2(args.left, args.top);
    for (uint i = 0; i < args.taps; i++) {
        uvec2 at = corner + uvec2(i % args.kernel, i / args.kernel) * args.dilation;
        bool inside = at.x < args.width && at.y < args.height;
        uint source = inside ? at.y * args.width + at.x : 0, exponent = inside ? Words(args.exponents).v[source] : 0;
        taps[i * COLUMNS + column] = exponent << ROW_BITS | source;
        top = max(top, exponent);
    }
    for (uint i = 0; i < args.taps; i++) {
        uint entry = taps[i * COLUMNS + column], exponent = entry >> ROW_BITS;
        taps[i * COLUMNS + column] = (exponent == 0 ? 127 : min(top - exponent, 127)) << ROW_BITS | entry & ROW_MASK;
    }
    return top;
}

uint fetched_entry(uint fetch)
{
    return taps[tap * COLUMNS + min(fetched_column(fetch), COLUMNS - 1)];
}

void fetch_columns(uint step)
{
    uint64_t inputs = args.inputs + (GATHERED ? tap_step : step) * 128;
    [[unroll]] for (uint i = 0; i < FETCHES; i++) {
        uint row = GATHERED ? fetched_entry(i) & ROW_MASK : row_of(fetched_column(i));
        fetched[i] = Early4(inputs + (row * args.input_stride * 2 + thread % 8 * 16)).v[0];
    }
}

void fetch_step(uint step)
{
    hold_values(0, weights_at, strip_offset, step, team_lane);
    held_wide[0] = load_wide(weights_at, strip_offset, step, args.steps, team_lane);
    fetch_columns(step);
}

uint scaled(uint word, Pair ratio)
{
#if defined(VARIANT_DIRECT) || defined(VARIANT_STAGED)
    return packFloat2x16(unpack_pair(word) * ratio);
#else
    return packHalf2x16(unpack_pair(word) * ratio);
#endif
}

void take_step(uint side)
{
    [[unroll]] for (uint i = 0; i < FETCHES; i++) {
        uvec4 word = fetched[i];
        if (GATHERED) {
            Pair ratio = Pair(uintBitsToFloat((127 - (fetched_entry(i) >> ROW_BITS)) << 23));
            word = uvec4(scaled(word.x, ratio), scaled(word.y, ratio), scaled(word.z, ratio), scaled(word.w, ratio));
        }
        put_fetched(i, side, word);
    }
    if (DEPTH == 1 && !GATED)
        move_held(1, 0);
}

void multiply_half(uint side, uint half_step)
{
    [[unroll]] for (uint f = 0; f < 4; f++)
        operands[f] = held_fragment(1, half_step * 4 + f);
    multiply(0, 1, side, half_step);
}

void accumulate()
{
    tap = tap_step = 0;
    fetch_step(0);
    take_step(0);
    [[dont_unroll]] for (uint step = 0;; step++) {
        bool is_last = step + 1 == args.steps;
        if (GATHERED && !is_last && ++tap_step * DG_STEP_VALUES == args.input_stride) {
            tap_step = 0;
            tap++;
        }
        fetch_step(is_last ? step : step + 1);
        barrier();
        multiply_half(step % 2, 0);
        multiply_half(step % 2, 1);
        if (is_last)
            break;
        take_step(1 - step % 2);
    }
}

// A slot holds half a step of one matrix, as its fragments 0 to 3.
void fetch_halves(uint step, uint half_step)
{
    [[unroll]] for (uint matrix = 0; matrix < MATRICES; matrix++) {
        uint64_t at = matrix == 0 ? weights_at : partner_at;
        uint slot = matrix * 2 + half_step;
        Early4 low = Early4(at + step * STEP_BYTES + (strip_offset + low_offset(0, team_lane)));
        [[unroll]] for (uint plane = 0; plane < LOW_PLANES / 2; plane++)
            held_low[slot * LOW_PLANES + plane] = low.v[(half_step * LOW_PLANES / 2 + plane) * 32];
        held_wide[slot] = load_wide(at, strip_offset, step, args.steps, team_lane);
    }
}

void multiply_halves(uint side, uint half_step)
{
    [[unroll]] for (uint f = 0; f < 4 * MATRICES; f++)
        operands[f] = held_fragment(f / 4 * 2 + half_step, f % 4);
    multiply(0, MATRICES, side, half_step);
}

// Two matrices leave no registers for a whole step ahead, so each half loads as soon as the last one is used.
void accumulate_gate()
{
    fetch_columns(0);
    fetch_halves(0, 0);
    fetch_halves(0, 1);
    take_step(0);
    [[dont_unroll]] for (uint step = 0;; step++) {
        uint next = min(step + 1, args.steps - 1);
        fetch_columns(next);
        barrier();
        multiply_halves(step % 2, 0);
        fetch_halves(next, 0);
        multiply_halves(step % 2, 1);
        fetch_halves(next, 1);
        if (next == step)
            break;
        take_step(1 - step % 2);
    }
}

// With a DEPTH of 0 nothing is held ahead, and a turn is only half a step, which takes the fewest registers.
void accumulate_on_demand()
{
    tap = tap_step = 0;
    [[dont_unroll]] for (uint turn = 0; turn < args.steps * 2; turn++) {
        uint step = turn / 2, half_step = turn % 2;
        forget_addresses(turn >> 31);
        hold_half(weights_at, strip_offset, step, half_step, args.steps, team_lane);
        if (half_step == 0) {
            fetch_columns(step);
            take_step(step % 2);
            barrier();
        } else if (GATHERED && ++tap_step * DG_STEP_VALUES == args.input_stride) {
            tap_step = 0;
            tap++;
        }
        [[unroll]] for (uint f = 0; f < 4; f++)
            operands[f] = held_fragment(0, f);
        multiply(0, 1, step % 2, half_step);
    }
}

// Loads come before stores, so that they wait together.
void store_tile(uint tile, uint channel, vec4 bias)
{
    vec4 values[2];
    [[unroll]] for (uint c = 0; c < 2; c++) {
        uint column = my_column(tile, c);
        values[c] = get_sums(0, tile, c) * units[column] + bias +
                    load_quad(row_at(args.plus, row_of(column), args.plus_stride), channel, args.plus != 0 ? args.channels : 0);
    }
    [[unroll]] for (uint c = 0; c < 2; c++) {
        uint row = first_column + my_column(tile, c);
        store_quad(row_at(args.outputs, row, args.output_stride), channel, row < args.rows ? args.channels : 0,
                   values[c] * args.scale + args.shift);
    }
}

void find_ratio(uint column)
{
    uint exponent = exponent_of(args.scale * units[column] * units[column]);
    ratios[column] = units[column] * (HALVES ? per_unit(exponent) : 1);
    if (HALVES && gl_WorkGroupID.y == 0)
        OutWords(row_at(args.outputs, args.rows, args.output_stride / 2)).v[row_of(column)] = exponent;
}

// Columns past the end write the last row again, which keeps branches out of the arithmetic.
void store_gated(uint tile, uint c, uint channel)
{
    uint column = my_column(tile, c);
    vec4 gate = activated(get_sums(0, tile, c) * units[column], EPILOGUE >> DG_NN_ACTIVATION_SHIFT);
    vec4 values = gate * (get_sums(MATRICES - 1, tile, c) * ratios[GATED ? column : 0]);
    if (!HALVES) {
        store_quad(row_at(args.outputs, row_of(column), args.output_stride), channel, args.channels, values);
        return;
    }
    if (RAGGED)
        values = mix(vec4(0), values, lessThan(channel + uvec4(0, 1, 2, 3), uvec4(args.channels)));
    uvec2 words = pack_halves(values) & (channel < args.channels ? ~0u : 0);
    OutWords2(args.outputs).v[(row_of(column) * args.output_stride + channel) / 4] = words;
}

void main()
{
    first_column = workgroup_number() * COLUMNS;
    uint first_strip = gl_WorkGroupID.y * TEAMS, strips = (args.channels + DG_STRIP_ROWS - 1) / DG_STRIP_ROWS;
    strip = first_strip + team;
    weights_at = strip_at(args.weights, first_strip, args.steps);
    partner_at = strip_at(args.partner, first_strip, args.steps);
    strip_offset = (min(strip, strips - 1) - first_strip) * DG_STRIP_BYTES(TYPE, args.steps);
    if (thread < COLUMNS)
        units[thread] = unit_of(GATHERED ? list_taps(thread) : Words(args.exponents).v[row_of(thread)]);
    if (GATED && thread < COLUMNS)
        find_ratio(thread);
    if (GATHERED)
        barrier();

    hide_constants((args.steps + thread) >> 31);
    clear_sums(0, MATRICES);
    if (GATED)
        accumulate_gate();
    else if (DEPTH == 0)
        accumulate_on_demand();
    else
        accumulate();
    forget_addresses(args.steps >> 30);
    settle(0);
    uint channel = strip * DG_STRIP_ROWS + lane_g * 4;
    if (GATED) {
        if (!HALVES || channel < args.output_stride)
            FOR_MY_COLUMNS(tile, c)
                store_gated(tile, c, channel);
        return;
    }
    if (PACKED_SUMS) {
        if (channel < args.channels)
            FOR_MY_COLUMNS(tile, c)
                OutWords2(args.outputs).v[row_of(my_column(tile, c)) * (args.output_stride / 2) + channel / 4] =
                    pack_sums(get_sums(0, tile, c) * units[my_column(tile, c)]);
        return;
    }
    vec4 bias = load_quad(args.bias, channel, args.bias != 0 ? args.channels : 0);
    [[unroll]] for (uint tile = 0; tile < TILES; tile++)
        store_tile(tile, channel, bias);
}
