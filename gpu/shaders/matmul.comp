#version 460
// A packed matrix times rows of f16 activations ("columns" here). A team takes STRIPS strips.
//   dense:     workgroup (tile of columns, block of rows, part of the depth); the consumer adds the parts
//   GATHERED:  workgroup (block of rows, expert tile); results go to the row of each column's pick
#include "common.glsl"
#include "weights.glsl"

const uint SUM_STRIPS = STRIPS, TOGETHER = STRIPS, COLUMN_STEPS = 2;
const uint SLOTS = DEPTH * STRIPS;
#include "prefetch.glsl"
#include "product.glsl"

ARGUMENTS(dg_matmul_args);

uint row_block, first_strip, first_column, column_count, first_step, last_step;
shared uint output_places[COLUMNS];
uint64_t strips[STRIPS];
uint input_words[FETCHES];
uvec4 fetched[DEPTH * FETCHES];

void locate()
{
    uint matrix = 0;
    Words picks;
    if (GATHERED) {
        uint64_t tile = args.tiles + gl_WorkGroupID.y * args.tile_words * 4;
        uvec2 header = Words2(tile).v[0];
        picks = Words(tile + DG_TILE_HEADER * 4);
        matrix = header.x;
        column_count = header.y;
        row_block = gl_WorkGroupID.x;
        first_step = 0;
        last_step = args.steps - 1;
    } else {
        first_column = gl_WorkGroupID.x * COLUMNS;
        column_count = min(args.columns - first_column, COLUMNS);
        row_block = gl_WorkGroupID.y;
        first_step = args.steps * gl_WorkGroupID.z / gl_NumWorkGroups.z;
        last_step = args.steps * (gl_WorkGroupID.z + 1) / gl_NumWorkGroups.z - 1;
    }
    first_strip = (row_block * TEAMS + team) * STRIPS;

    // Strips and columns past the end repeat valid ones, and their results are dropped.
    [[unroll]] for (uint s = 0; s < STRIPS; s++)
        strips[s] = strip_at(args.weights, matrix * args.strips + min(first_strip + s, args.strips - 1), args.steps);
    [[unroll]] for (uint i = 0; i < FETCHES; i++) {
        uint column = fetched_column(i);
        uint row = GATHERED ? picks.v[min(column, COLUMNS - 1)] / args.picks_per_input : first_column + column;
        input_words[i] = (column < column_count ? row : 0) * args.steps * 8 + thread % 8;
    }
    if (thread < COLUMNS)
        output_places[thread] = gl_WorkGroupID.z * args.part_stride +
                                (GATHERED ? picks.v[thread] : first_column + thread) * args.output_stride;
}

void fetch_columns(uint slot, uint step)
{
    Words4 inputs = Words4(args.inputs + min(step, last_step) * 128);
    [[unroll]] for (uint i = 0; i < FETCHES; i++)
        fetched[slot * FETCHES + i] = inputs.v[input_words[i]];
}

void fetch_weights(uint slot, uint step)
{
    [[unroll]] for (uint s = 0; s < STRIPS; s++)
        hold_step(slot * STRIPS + s, strips[s], min(step, last_step), args.steps, team_lane);
}

void multiply_half(uint slot, uint step, uint half_step)
{
    [[unroll]] for (uint i = 0; i < STRIPS * 4; i++)
        operands[i] = held_fragment(slot * STRIPS + i / 4, half_step * 4 + i % 4);
    if (half_step == 1 && LIGHT_DEPTH == 0)
        fetch_weights(slot, step + DEPTH);
    multiply(0, STRIPS, step % 2, half_step);
}

void multiply_step(uint slot, uint step)
{
    [[unroll]] for (uint i = 0; i < FETCHES; i++)
        put_fetched(i, step % 2, fetched[slot * FETCHES + i]);
    if (LIGHT_DEPTH == 0)
        fetch_columns(slot, step + DEPTH);
    else {
        fetch_columns((slot + DEPTH - 1) % DEPTH, step + DEPTH - 1);
        fetch_weights((slot + DEPTH - 1) % DEPTH, step + DEPTH - 1);
    }
    barrier();
    multiply_half(slot, step, 0);
    multiply_half(slot, step, 1);
}

// Loads run DEPTH steps ahead.
void accumulate()
{
    [[unroll]] for (uint slot = 0; slot < DEPTH - LIGHT_DEPTH; slot++) {
        fetch_weights(slot, first_step + slot);
        fetch_columns(slot, first_step + slot);
    }
    [[dont_unroll]] for (uint step = first_step;;) {
        UP_TO_4(slot, DEPTH, multiply_step(slot, step); if (step++ == last_step) return);
    }
}

// ½x(1 + tanh u) is x / (1 + exp(-2u)).
vec2 gelu(vec2 x)
{
    return x / (1 + exp2(min(x * (x * x * 0.044715 + 1) * (-2 * 0.7978845608 * LOG2_E), 120)));
}

void store_column(uint tile, uint c)
{
    uint column = my_column(tile, c), at = output_places[column];
    [[unroll]] for (uint s = 0; s < STRIPS; s++) {
        uint quad = (first_strip + s) * 8 + lane_g;
        vec4 values = get_sums(s, tile, c) * args.scale;
        uint hidden = packHalf2x16(gelu(values.xz) * args.output_scale * values.yw);
        uvec2 words = pack_sums(values);
        bool exists = column < (first_strip + s < args.strips ? column_count : 0);
        if (EPILOGUE == DG_GELU && exists)
            OutWords(args.outputs).v[at / 2 + quad] = hidden;
        if (EPILOGUE == DG_STORE && exists)
            OutWords2(args.outputs).v[at / 4 + quad] = words;
        if (EPILOGUE == DG_PEAKS && exists)
            OutFloats4(args.outputs).v[at / 4 + quad] = values;
    }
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
