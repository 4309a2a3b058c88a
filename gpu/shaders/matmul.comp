#version 460
// A packed matrix times rows of f16 activations ("columns" here). A team takes STRIPS strips.
//   dense:     workgroup (tile of columns, block of rows, part of the depth); the consumer adds the parts
//   GATHERED:  workgroup (block of rows, expert tile); results go to the row of each column's pick
#include "common.glsl"
#include "weights.glsl"

const uint SUM_STRIPS = STRIPS, TOGETHER = STRIPS, COLUMN_STEPS = 2;
const uint MOST_DEPTH = LIGHT_DEPTH > DEPTH ? LIGHT_DEPTH : DEPTH, SLOTS = MOST_DEPTH * STRIPS;
#include "prefetch.glsl"
#include "product.glsl"

ARGUMENTS(dg_matmul_args);

uint row_block, first_strip, first_column, column_count, first_step, last_step;
Words picks;
uint64_t strips[STRIPS];
uint input_words[FETCHES];
uvec4 fetched[MOST_DEPTH * FETCHES];

void locate()
{
    uint matrix = 0;
    if (GATHERED) {
        uint64_t tile = args.tiles + gl_WorkGroupID.y * (DG_TILE_HEADER + COLUMNS) * 4;
        uvec2 header = Words2(tile).v[0];
        picks = Words(tile + DG_TILE_HEADER * 4);
        matrix = header.x;
        column_count = header.y;
        row_block = gl_WorkGroupID.x;
    } else {
        first_column = gl_WorkGroupID.x * COLUMNS;
        column_count = min(args.columns - first_column, COLUMNS);
        row_block = gl_WorkGroupID.y;
    }
    first_step = args.steps * gl_WorkGroupID.z / gl_NumWorkGroups.z;
    last_step = args.steps * (gl_WorkGroupID.z + 1) / gl_NumWorkGroups.z - 1;
    first_strip = (row_block * TEAMS + team) * STRIPS;

    // Strips and columns past the end repeat valid ones, and their results are dropped.
    [[unroll]] for (uint s = 0; s < STRIPS; s++)
        strips[s] = strip_at(args.weights, matrix * args.strips + min(first_strip + s, args.strips - 1), args.steps);
    [[unroll]] for (uint i = 0; i < FETCHES; i++) {
        uint column = fetched_column(i);
        uint row = GATHERED ? picks.v[min(column, COLUMNS - 1)] / args.picks_per_input : first_column + column;
        input_words[i] = (column < column_count ? row : 0) * args.steps * 8 + thread % 8;
    }
}

void fetch_columns(uint slot, uint step, uint tiles)
{
    Words4 inputs = Words4(args.inputs + min(step, last_step) * 128);
    [[unroll]] for (uint i = 0; i < FETCHES; i++)
        if (i * THREADS < tiles * 64)
            fetched[slot * FETCHES + i] = inputs.v[input_words[i]];
}

void put_columns(uint slot, uint step, uint tiles)
{
    [[unroll]] for (uint i = 0; i < FETCHES; i++)
        if (i * THREADS < tiles * 64)
            put_fetched(i, step % 2, fetched[slot * FETCHES + i]);
}

void fetch_weights(uint slot, uint step)
{
    [[unroll]] for (uint s = 0; s < STRIPS; s++)
        hold_step(slot * STRIPS + s, strips[s], min(step, last_step), args.steps, team_lane);
}

// Weights come from device memory and are loaded `depth` steps ahead; columns, from the cache, half as far.
void accumulate(uint tiles, uint depth)
{
    uint column_depth = depth % 2 == 0 ? depth / 2 : 1;
    [[unroll]] for (uint slot = 0; slot < depth; slot++)
        fetch_weights(slot, first_step + slot);
    [[unroll]] for (uint slot = 0; slot < column_depth; slot++)
        fetch_columns(slot, first_step + slot, tiles);
    clear_sums(0, STRIPS);

    [[dont_unroll]] for (uint base = first_step; base <= last_step; base += depth) {
        [[unroll]] for (uint slot = 0; slot < depth; slot++) {
            uint step = base + slot;
            if (slot > 0 && step > last_step)
                continue;
            put_columns(slot % column_depth, step, tiles);
            fetch_columns(slot % column_depth, step + column_depth, tiles);
            barrier();
            [[unroll]] for (uint half_step = 0; half_step < 2; half_step++) {
                [[unroll]] for (uint i = 0; i < STRIPS * 4; i++)
                    operands[i] = held_fragment(slot * STRIPS + i / 4, half_step * 4 + i % 4);
                if (half_step == 1)
                    fetch_weights(slot, step + depth);
                multiply(0, STRIPS, step % 2, half_step, tiles);
            }
        }
    }
    settle(0, STRIPS, tiles);
}

// ½x(1 + tanh u) is x / (1 + exp(-2u)).
vec2 gelu(vec2 x)
{
    return x / (1 + exp2(min(x * (x * x * 0.044715 + 1) * (-2 * 0.7978845608 * LOG2_E), 120)));
}

void store_sums()
{
    FOR_MY_COLUMNS(tile, c) {
        uint column = my_column(tile, c);
        if (column >= column_count)
            continue;
        uint at = gl_WorkGroupID.z * args.part_stride +
                  (GATHERED ? picks.v[column] : first_column + column) * args.output_stride;
        [[unroll]] for (uint s = 0; s < STRIPS; s++) {
            uint quad = (first_strip + s) * 8 + lane_g;
            vec4 values = get_sums(s, tile, c) * args.scale;
            if (first_strip + s >= args.strips)
                continue;
            if (EPILOGUE == DG_GELU)
                OutWords(args.outputs).v[at / 2 + quad] = packHalf2x16(gelu(values.xz) * args.output_scale * values.yw);
            else
                OutFloats4(args.outputs).v[at / 4 + quad] = values;
        }
    }
}

void store_peaks()
{
    FOR_MY_COLUMNS(tile, c) {
        float peak = LOWEST, total = 0;
        [[unroll]] for (uint s = 0; s < STRIPS; s++) {
            uvec4 rows = (first_strip + s) * DG_STRIP_ROWS + lane_g * 4 + uvec4(0, 1, 2, 3);
            vec4 values = get_sums(s, tile, c);
            peak = max(peak, largest(mix(vec4(LOWEST), values, lessThan(rows, uvec4(args.rows)))));
            total += values.x + values.y + values.z + values.w;
        }
        raise_peak(my_column(tile, c), isnan(total) ? NAN_KEY : key_of(peak));
    }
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

    uint tiles = (column_count + 7) / 8;
#ifdef METHOD_DIRECT
    // Most experts get few tokens. A copy of the loop for each size has no branches in it, and the light
    // ones, which wait for memory, spend the spare registers on loading further ahead.
    if (GATHERED && tiles <= 2)
        accumulate(2, LIGHT_DEPTH);
    else if (GATHERED && TILES > 4 && tiles <= 4)
        accumulate(4, DEPTH);
    else
        accumulate(TILES, DEPTH);
#else
    accumulate(tiles, DEPTH);
#endif
    store_sums();
    if (EPILOGUE == DG_PEAKS)
        store_peaks();
}
