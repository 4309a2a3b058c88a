#version 460
// Takes rows through the parts of a map: see enum dg_nn_part. `lanes` threads share a run of channels, and each
// keeps DEPTH quads of it in registers. Where no part needs the whole run at once, y counts pieces of it.
//
// For a product the result is also written as f16 [rows][channels, padded with zeros to whole steps], each row in a
// unit of its own, and then as [rows] exponents that name the units. With DG_NN_RENORM that copy is normed once more.
#include "nn/nn.glsl"

layout(buffer_reference, std430, buffer_reference_align = 16) restrict readonly buffer Map { dg_nn_map_args fields; };
layout(push_constant) uniform Arguments { Map map; };
#define args map.fields

// EPILOGUE has the parts that this kernel can do, and `parts` those that it should.
#define DOES(part) ((EPILOGUE & (part)) != 0 && (args.parts & (part)) != 0)
#define FOR_MY_QUADS(i, channel) [[unroll]] for (uint i = 0, channel = first; i < DEPTH; i++, channel += lanes * 4)

shared float shares[THREADS / 4];
shared float partners[(EPILOGUE & ROPE) != 0 ? THREADS * DEPTH * 4 : 1];

vec4 held[DEPTH];
uint lanes, row, width, first; // `first` is this thread's first channel in its run
uint64_t run_offset;

// The sum or the largest over a run's lanes.
float over_run(float value, bool largest)
{
    for (uint span = 1; span < min(lanes, gl_SubgroupSize); span *= 2) {
        float other = subgroupShuffleXor(value, span);
        value = largest ? max(value, other) : value + other;
    }
    if (lanes <= gl_SubgroupSize)
        return value;
    barrier();
    if (subgroupElect())
        shares[gl_SubgroupID] = value;
    barrier();
    uint count = lanes / gl_SubgroupSize;
    value = 0;
    for (uint i = 0; i < count; i++) {
        float other = shares[(gl_SubgroupID & ~(count - 1)) + i];
        value = largest ? max(value, other) : value + other;
    }
    return value;
}

uint64_t run_at(uint64_t tensor, uint index, uint stride)
{
    return row_at(tensor, index, stride) + run_offset;
}

void clear_past_end()
{
    FOR_MY_QUADS(i, channel)
        held[i] = mix(vec4(0), held[i], lessThan(channel + uvec4(0, 1, 2, 3), uvec4(width)));
}

void load()
{
    if (DOES(DG_NN_PACKED_SUMS)) {
        FOR_MY_QUADS(i, channel)
            held[i] = load_packed(row_at(args.x, row, args.x_stride) + run_offset / 2, channel, width);
        return;
    }
    FOR_MY_QUADS(i, channel)
        held[i] = vec4(0);
    uint count = DOES(GATHER) ? args.pick_count : 1;
    for (uint n = 0; n < count; n++) {
        uint source = DOES(GATHER) ? index_of(Floats(args.picks).v[row * args.picks_stride + n], args.last_x) : row;
        uint64_t x = run_at(args.x, source, args.x_stride);
        FOR_MY_QUADS(i, channel)
            held[i] += load_quad(x, channel, width);
    }
}

void centre()
{
    float sum = 0;
    FOR_MY_QUADS(i, channel)
        sum += dot(held[i], vec4(1));
    float mean = over_run(sum, false) / width;
    FOR_MY_QUADS(i, channel)
        held[i] -= mean;
    clear_past_end();
}

void norm()
{
    float squares = 0;
    FOR_MY_QUADS(i, channel)
        squares += dot(held[i], held[i]);
    float factor = inversesqrt(over_run(squares, false) / width + args.epsilon);
    FOR_MY_QUADS(i, channel)
        held[i] *= factor;
}

vec4 turned(vec4 values, uint channel, uint run, uint64_t turns)
{
    uint span = args.span, half_span = span / 2, place = channel % span;
    [[unroll]] for (uint n = 0; n < 4; n++) {
        uint own = min(channel + n, width - 1);
        bool is_low = place < half_span;
        uint low = is_low ? own : own - half_span, high = min(low + half_span, width - 1);
        values[n] = values[n] * Floats(turns).v[low] +
                    Floats(turns).v[high] * (is_low ? -partners[run + high] : partners[run + low]);
        place = place + 1 == span ? 0 : place + 1;
    }
    return values;
}

void rope(uint thread)
{
    uint run = (thread & ~(lanes - 1)) * DEPTH * 4;
    FOR_MY_QUADS(i, channel)
        [[unroll]] for (uint n = 0; n < 4; n++)
            partners[run + channel + n] = held[i][n];
    barrier();
    uint64_t turns = row_at(args.turns, row, args.turns_stride);
    FOR_MY_QUADS(i, channel)
        if (channel < width)
            held[i] = turned(held[i], channel, run, turns);
}

// A GPU's own sine has an absolute error, which a small α would magnify. This is a series after whole half turns
// are taken off.
vec4 snake(vec4 x, vec4 alpha)
{
    vec4 angle = x * alpha, halves = roundEven(angle * 0.3183098862);
    precise vec4 rest = fma(halves, vec4(-9.67653589793e-4), fma(halves, vec4(-3.140625), angle));
    vec4 square = rest * rest;
    vec4 sine = rest + rest * square * (square * (square * (square * (square * (-1.0 / 39916800) + 1.0 / 362880) -
                                                            1.0 / 5040) + 1.0 / 120) - 1.0 / 6);
    return x + sine * sine / alpha;
}

#define EACH(result) FOR_MY_QUADS(i, channel) { vec4 x = held[i]; held[i] = result; } break

void activate()
{
    switch (args.activation) {
    case GELU_TANH: EACH(activated(x, GELU_TANH));
    case GELU_ERF: EACH(activated(x, GELU_ERF));
    case SILU: EACH(activated(x, SILU));
    case SIGMOID: EACH(activated(x, SIGMOID));
    case TANH: EACH(activated(x, TANH));
    case LEAKY_RELU: EACH(mix(x, x * args.slope, lessThan(x, vec4(0))));
    default: EACH(snake(x, load_quad(args.alpha + run_offset, channel, width)));
    }
}

void store_halves(bool exists)
{
    clear_past_end();
    float peak = 0;
    FOR_MY_QUADS(i, channel)
        peak = max(peak, peak_of(held[i]));
    uint exponent = exponent_of(over_run(peak, true)), padded = (width + 63) & ~63u;
    uint64_t halves = row_at(args.halves, row, padded / 2), exponents = row_at(args.halves, args.rows, padded / 2);
    FOR_MY_QUADS(i, channel)
        if (exists && channel < padded)
            OutWords2(halves).v[channel / 4] = pack_halves(held[i] * per_unit(exponent));
    if (exists && first == 0)
        OutWords(exponents).v[row] = exponent;
}

void main()
{
    uint thread = gl_SubgroupID * gl_SubgroupSize + gl_SubgroupInvocationID;
    lanes = args.lanes;
    width = args.width;
    uint run = workgroup_number() * (THREADS >> findLSB(lanes)) + (thread >> findLSB(lanes));
    bool exists = run < args.rows * args.runs;
    row = min(run / args.runs, args.rows - 1);
    run_offset = run % args.runs * width * 4;
    first = (gl_WorkGroupID.y * lanes * DEPTH + (thread & (lanes - 1))) * 4;

    load();
    if (DOES(CENTRE))
        centre();
    if (DOES(NORM))
        norm();
    if (DOES(GAIN))
        FOR_MY_QUADS(i, channel)
            held[i] *= load_quad(args.gain, channel, width);
    if (DOES(ADD_BIAS))
        FOR_MY_QUADS(i, channel)
            held[i] += load_quad(args.bias, channel, width);
    if (DOES(ROPE))
        rope(thread);
    if (DOES(ACTIVATE))
        activate();
    if (DOES(TIMES))
        FOR_MY_QUADS(i, channel)
            held[i] *= load_quad(run_at(args.times, row, args.times_stride), channel, width);
    if (DOES(PLUS))
        FOR_MY_QUADS(i, channel)
            held[i] += load_quad(run_at(args.plus, row, args.plus_stride), channel, width);
    if (DOES(AFFINE))
        FOR_MY_QUADS(i, channel)
            held[i] = held[i] * args.scale + args.shift;

    uint place = DOES(SCATTER) ? index_of(Floats(args.places).v[row * args.places_stride], args.last_output) : row;
    uint64_t outputs = run_at(args.outputs, place, args.output_stride);
    if (DOES(DG_NN_FLOATS) && exists)
        FOR_MY_QUADS(i, channel)
            store_quad(outputs, channel, width, held[i]);
    if (DOES(DG_NN_RENORM)) {
        clear_past_end();
        norm();
        FOR_MY_QUADS(i, channel)
            held[i] *= load_quad(args.alpha, channel, width);
    }
    if (DOES(DG_NN_HALVES))
        store_halves(exists);
}
