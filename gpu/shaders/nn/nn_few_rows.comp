#version 460
// A linear layer on a few rows, which stay f32, COLUMNS at a time. Reading the weights is all the work, so a
// workgroup takes few outputs, and its groups of lanes share out the steps. Workgroup (outputs, rows).
//
// A barrier costs as much as reading several megabytes, so this also does the RMS norm before the product, and the parts of
// a map after it. RoPE and a gate each join two outputs: the second half of a workgroup's are the partners of the first.
#include "nn/nn.glsl"
#include "nn/strip.glsl"

ARGUMENTS(dg_nn_few_rows_args);

// A group has four lanes for each quad of outputs.
const uint QUADS = WIDTH / 4, GROUPS_OF_LANES = THREADS / WIDTH;

#define thread gl_LocalInvocationIndex
#define DOES(part) ((args.parts & (part)) != 0)

shared vec4 shared_sums[COLUMNS * THREADS / 4];
shared float shared_squares[COLUMNS * THREADS / 4];
vec4 totals[COLUMNS];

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

void share_squares()
{
    float squares[COLUMNS];
    [[unroll]] for (uint row = 0; row < COLUMNS; row++)
        squares[row] = 0;
    for (uint quad = thread; quad < args.steps * 16; quad += THREADS)
        [[unroll]] for (uint row = 0; row < COLUMNS; row++) {
            vec4 values = input_at(row, quad);
            squares[row] += dot(values, values);
        }
    [[unroll]] for (uint row = 0; row < COLUMNS; row++) {
        float sum = subgroupAdd(squares[row]);
        if (subgroupElect())
            shared_squares[gl_SubgroupID * COLUMNS + row] = sum;
    }
}

float norm_factor(uint column)
{
    float squares = 0;
    for (uint i = 0; i < gl_NumSubgroups; i++)
        squares += shared_squares[i * COLUMNS + column];
    return inversesqrt(squares / (args.steps * DG_STEP_VALUES) + args.epsilon);
}

void multiply_quad(uint slot, uint q, uint quad)
{
    mat4 block = held_block(slot, q);
    vec4 gain = (EPILOGUE & GAIN) != 0 && DOES(GAIN) ? Floats4(args.gain).v[quad + q] : vec4(1);
    [[unroll]] for (uint row = 0; row < COLUMNS; row++)
        totals[row] = add_block(totals[row], block, input_at(row, quad + q) * gain);
}

// Multiplies the step that a slot holds, and loads its next.
void take_turn(uint slot, uint64_t strip, uint step, uint lane)
{
    if (step < args.steps) {
        UP_TO_4(q, 4, multiply_quad(slot, q, step * 16 + lane % 4 * 4))
    }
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
    if (DOES(NORM))
        share_squares();
    [[unroll]] for (uint row = 0; row < COLUMNS; row++)
        totals[row] = vec4(0);
    [[dont_unroll]] for (; first < args.steps; first += DEPTH * GROUPS_OF_LANES) {
        UP_TO_4(slot, DEPTH, take_turn(slot, strip, first + slot * GROUPS_OF_LANES, lane))
    }
    [[unroll]] for (uint row = 0; row < COLUMNS; row++) {
        vec4 total = over_four_lanes(totals[row]);
        if (thread % 4 == 0)
            shared_sums[row * THREADS / 4 + thread / 4] = total;
    }
}

vec4 total_of(uint column, uint quad)
{
    vec4 total = vec4(0);
    [[unroll]] for (uint group = 0; group < GROUPS_OF_LANES; group++)
        total += shared_sums[(column * GROUPS_OF_LANES + group) * QUADS + quad];
    return total;
}

void main()
{
    // The threads that will store ask early for what they need.
    uint column = thread / QUADS, quad = thread % QUADS, row = gl_WorkGroupID.y * COLUMNS + column, channel = channel_of(quad);
    bool is_partner = quad >= QUADS / 2;
    uint count = column < COLUMNS && row < args.rows && !(DOES(TIMES) && is_partner) ? args.channels : 0;
    vec4 bias = load_quad(args.bias, channel, args.bias != 0 ? count : 0);
    vec4 plus = load_quad(row_at(args.plus, row, args.plus_stride), channel, DOES(PLUS) ? count : 0);
    vec4 cosine = vec4(0), sine = vec4(0);
    if (DOES(ROPE) && count != 0) {
        uint at = (row * args.span + channel % (args.span / 2)) / 4;
        cosine = Floats4(args.turns).v[at];
        sine = Floats4(args.turns).v[at + args.span / 8];
    }
    float place = DOES(SCATTER) && count != 0 ? Floats(args.places).v[row] : row;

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
