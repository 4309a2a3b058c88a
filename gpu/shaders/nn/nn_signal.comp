#version 460
// Sound and its spectrum, as cpu/nn/signal.c has them. EPILOGUE says which step. A thread makes one harmonic's phases,
// one sample or one bin.
#include "nn/nn.glsl"

ARGUMENTS(dg_nn_signal_args);

const uint PHASES = 0, SINES = 1, STFT = 2;
const float PI = 3.14159265359;

float x_at(uint row, uint channel)
{
    return Floats(args.x).v[row * args.x_stride + channel];
}

float table_at(uint row, uint column)
{
    return Floats(args.table).v[row * args.width + column];
}

// A GPU's own may be off by a bit or two. The remainder is exact for a divisor of up to 12 significant bits.
float quotient(float a, float b)
{
    precise float rough = a / b, high = uintBitsToFloat(floatBitsToUint(rough) & 0xfffff000u);
    precise float result = rough + (a - high * b - (rough - high) * b) / b;
    return result;
}

float sine_of_turns(float turns)
{
    return sin((turns - roundEven(turns)) * (2 * PI));
}

// Of an angle of up to millions. Its whole radians become turns in fixed point, where whole turns overflow.
float sine_of_phase(float phase)
{
    uint turns = uint(uint64_t(uint(phase)) * 0x28be60db9391054aul >> 32);
    return sine_of_turns(int(turns) * exp2(-32.0) + fract(phase) / (2 * PI));
}

void phases(uint k)
{
    const uint AHEAD = 8; // rows that load together
    precise float turns = 0;
    for (uint first = 0; first < args.rows; first += AHEAD) {
        precise float rates[AHEAD];
        [[unroll]] for (uint i = 0; i < AHEAD; i++)
            rates[i] = quotient(x_at(min(first + i, args.rows - 1), 0) * (k + 1), args.scale);
        [[unroll]] for (uint i = 0; i < AHEAD; i++) {
            turns += rates[i] - floor(rates[i]);
            precise float phase = turns * (2 * PI) * args.span;
            if (first + i < args.rows)
                OutFloats(args.outputs).v[(first + i) * args.channels + k] = phase;
        }
    }
}

float sines(uint at)
{
    uint last = args.rows - 1;
    precise float place = clamp(quotient(at + 0.5, args.span) - 0.5, 0, last);
    uint row = uint(place);
    precise float along = row < last ? place - row : 0.5;
    float sum = 0;
    for (uint k = 0; k < args.width; k++) {
        float share = k + 1 < args.width ? 0.5 : 0.25;
        precise float left = (1 - along) * table_at(row, k) * share, right = along * table_at(min(row + 1, last), k) * share;
        precise float phase = left + right + left + right;
        if (k + 1 == args.width)
            phase = phase + left + right + left + right;
        sum += Floats(args.weights).v[k] * sine_of_phase(phase);
    }
    return x_at(at / args.span, 0) > args.shift ? sum : 0;
}

void transform(uint row, uint bin, uint bins)
{
    int last = int(args.rows) - 1;
    vec2 sum = vec2(0);
    float size = 0;
    for (uint j = 0; j < args.width; j++) {
        float value = x_at(last - abs(last - abs(int(row * args.span + j - args.width / 2))), 0);
        sum += value * vec2(table_at(bin, j), table_at(bins + bin, j));
        size += abs(value);
    }
    vec2 sure = mix(vec2(0), sum, greaterThan(abs(sum), vec2(size * args.epsilon)));
    OutFloats(args.outputs).v[row * 2 * bins + bin] = length(sum);
    OutFloats(args.outputs).v[(row * 2 + 1) * bins + bin] = sure.y != 0 ? atan(sure.y, sure.x) : sure.x < 0 ? PI : 0;
}

float invert(uint at)
{
    uint half_window = args.width / 2, bins = half_window + 1, end = min((at + half_window) / args.span + 1, args.rows);
    float sum = 0;
    for (uint row = at < half_window ? 0 : (at - half_window) / args.span + 1; row < end; row++)
        for (uint bin = 0, j = at + half_window - row * args.span; bin < bins; bin++) {
            float angle = sine_of_turns(x_at(row, bins + bin) / (2 * PI));
            sum += exp(x_at(row, bin)) * (cos(angle) * table_at(bin, j) + sin(angle) * table_at(bins + bin, j));
        }
    return sum;
}

void main()
{
    uint item = workgroup_number() * THREADS + gl_LocalInvocationIndex, bins = args.channels / 2;
    if (item >= args.items)
        return;
    if (EPILOGUE == PHASES)
        phases(item);
    else if (EPILOGUE == STFT)
        transform(item / bins, item % bins, bins);
    else
        OutFloats(args.outputs).v[item] = EPILOGUE == SINES ? sines(item) : invert(item);
}
