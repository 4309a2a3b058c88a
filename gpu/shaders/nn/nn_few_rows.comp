#version 460
// A linear layer on a few rows, which stay f32, COLUMNS at a time. Reading the weights is all the work, so a
// workgroup takes few outputs, and its groups of lanes share out the steps. Workgroup (outputs, rows).
//
// A barrier costs as much as reading several megabytes, so this also does the RMS norm before the product, and the parts of
// a map after it. RoPE and a gate each join two outputs: the second half of a workgroup's are the partners of the first.
#include "nn/nn.glsl"
#include "nn/strip.glsl"

ARGUMENTS(dg_nn_few_rows_args);

// A group has four lanes for each quad of the workgroup's WIDTH outputs.
const uint QUADS = WIDTH / 4, GROUPS_OF_LANES = THREADS / WIDTH;

#define thread gl_LocalInvocationIndex
#define DOES(part) ((args.parts & (part)) != 0)

shared vec4 shared_sums[COLUMNS * THREADS / 4];
shared float shared_squares[COLUMNS * THREADS / 4]; // by subgroup and row

vec4 input_at(uint row, uint quad)
{
    return Floats4(args.inputs).v[min(gl_WorkGroupID.y * COLUMNS + row, args.rows - 1) * (args.input_stride / 4) + quad];
}

// The first channel of one of the workgroup's quads.
uint channel_of(uint quad)
{
    uint pair = (workgroup_number() * (QUADS / 2) + quad % (QUADS / 2)) * 4, half_span = args.span / 2;
    if (DOES(ROPE))
        return pair + (pair / half_span + quad / (QUADS / 2)) * half_span;
    return DOES(TIMES) ? pair : (workgroup_number() * QUADS + quad) * 4;
}

float norm_factor(uint column)
{
    float squares = 0;
    [[unroll]] for (uint i = 0; i < THREADS / SUBGROUP; i++)
        squares += shared_squares[i * COLUMNS + column];
    return inversesqrt(squares / (args.steps * DG_STEP_VALUES) + args.epsilon);
}

#ifdef VARIANT_DIRECT
#include "nn/few_rows_direct.glsl"
#else
#include "nn/few_rows_scalar.glsl"
#endif

// Multiplies the step that a slot holds, and loads its next.
void take_turn(uint slot, uint64_t strip, uint step, uint lane)
{
    if (step < args.steps)
        add_step(slot, step);
    if (step + DEPTH * GROUPS_OF_LANES < args.steps)
        hold_step(slot, strip, step + DEPTH * GROUPS_OF_LANES, args.steps, lane);
}

void multiply()
{
    uint quad = thread / 4 % QUADS, channel = min(channel_of(quad), (args.channels - 1) & ~3u);
    uint lane = channel % DG_STRIP_ROWS + thread % 4, first = thread / WIDTH;
    uint64_t strip = strip_at(quad < QUADS / 2 ? args.weights : args.partners, channel / DG_STRIP_ROWS, args.steps);
    [[unroll]] for (uint slot = 0; slot < DEPTH; slot++)
        hold_step(slot, strip, min(first + slot * GROUPS_OF_LANES, args.steps - 1), args.steps, lane);
    begin_sums(min(first, args.steps - 1));
    [[dont_unroll]] for (; first < args.steps; first += DEPTH * GROUPS_OF_LANES) {
        take_turn(0, strip, first, lane);
        ONCE(1, slot, DEPTH, take_turn(slot, strip, first + GROUPS_OF_LANES, lane)) // DEPTH is at most 2
    }
    share_sums();
}

vec4 total_of(uint column, uint quad)
{
    vec4 total = vec4(0);
    [[unroll]] for (uint group = 0; group < GROUPS_OF_LANES; group++)
        total += shared_sums[(column * GROUPS_OF_LANES + group) * QUADS + quad];
    return total;
}

vec4 load_early(uint64_t row, uint first, uint count)
{
    if (RAGGED)
        return load_quad(row, first, count);
    return first < count ? uintBitsToFloat(Early4(row).v[first / 4]) : vec4(0);
}

void main()
{
    // The threads that will store ask early for what they need.
    uint column = thread / QUADS, quad = thread % QUADS, row = gl_WorkGroupID.y * COLUMNS + column, channel = channel_of(quad);
    bool is_partner = quad >= QUADS / 2;
    uint count = column < COLUMNS && row < args.rows && !(DOES(TIMES) && is_partner) ? args.channels : 0;
    vec4 bias = load_early(args.bias, channel, args.bias != 0 ? count : 0);
    vec4 plus = load_early(row_at(args.plus, row, args.plus_stride), channel, DOES(PLUS) ? count : 0);
    uint64_t turns = row_at(args.turns, row, args.span);
    uint turn = DOES(ROPE) ? channel % (args.span / 2) : 0, span = DOES(ROPE) && count != 0 ? args.span : 0;
    vec4 cosine = load_early(turns, turn, span), sine = load_early(turns, turn + span / 2, span);
    float place = DOES(SCATTER) && count != 0 ? uintBitsToFloat(Early(args.places).v[row]) : row;

    multiply();
    barrier();
    if (count == 0)
        return;
    float factor = DOES(NORM) ? norm_factor(column) : 1;
    vec4 total = total_of(column, quad) * factor + bias;
    vec4 partner = DOES(ROPE | TIMES) ? total_of(column, quad ^ QUADS / 2) * factor : vec4(0);
    if (DOES(ROPE))
        total = total * cosine + (is_partner ? partner : -partner) * sine;
    if (DOES(ACTIVATE))
        total = activated(total, args.activation);
    if (DOES(TIMES))
        total *= partner;
    store_quad(row_at(args.outputs, index_of(place, args.last_output), args.output_stride), channel, count,
               (total + plus) * args.scale + args.shift);
}
