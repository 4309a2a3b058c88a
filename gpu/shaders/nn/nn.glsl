// What all of the layer runtime's shaders begin with.
#include "common/common.glsl"
#include "nn/interface.h"

// As in enum dg_nn_part and enum dg_nn_activation.
const uint GATHER = 1, CENTRE = 2, NORM = 4, GAIN = 8, ADD_BIAS = 16, ROPE = 32, ACTIVATE = 64, TIMES = 128, PLUS = 256;
const uint AFFINE = 512, SCATTER = 1024;
const uint GELU_TANH = 0, GELU_ERF = 1, SILU = 2, SIGMOID = 3, TANH = 4, LEAKY_RELU = 5;

const bool RAGGED = (EPILOGUE & DG_NN_RAGGED) != 0, PACKED_SUMS = (EPILOGUE & DG_NN_PACKED_SUMS) != 0;

uint64_t row_at(uint64_t tensor, uint row, uint stride)
{
    return tensor + uint64_t(row * stride) * 4;
}

// Channels first .. first + 3 of a row that has `count`, with zeros past its end.
vec4 load_quad(uint64_t row, uint first, uint count)
{
    vec4 values = vec4(0);
    if (RAGGED) {
        [[unroll]] for (uint i = 0; i < 4; i++)
            if (first + i < count)
                values[i] = Floats(row).v[first + i];
    } else if (first < count) {
        values = Floats4(row).v[first / 4];
    }
    return values;
}

// The same, of a row that pack_sums() made.
vec4 load_packed(uint64_t row, uint first, uint count)
{
    return unpack_sums(first < count ? Words2(row).v[first / 4] : uvec2(0));
}

void store_quad(uint64_t row, uint first, uint count, vec4 values)
{
    if (RAGGED) {
        [[unroll]] for (uint i = 0; i < 4; i++)
            if (first + i < count)
                OutFloats(row).v[first + i] = values[i];
    } else if (first < count) {
        OutFloats4(row).v[first / 4] = values;
    }
}

// As dg_nn_index() does.
uint index_of(float value, uint last)
{
    return value >= float(last) ? last : value > 0 ? uint(value) : 0;
}

// A long line of workgroups is folded into z.
uint workgroup_number()
{
    return gl_WorkGroupID.z * gl_NumWorkGroups.x + gl_WorkGroupID.x;
}

float peak_of(vec4 values)
{
    vec4 sizes = abs(values);
    return max(max(sizes.x, sizes.y), max(sizes.z, sizes.w));
}

// Values are rounded to f16 in a unit that puts their peak between 2^14 and 2^15. It is named by the peak's f32
// exponent.
uint exponent_of(float peak)
{
    return clamp(floatBitsToUint(peak) >> 23, 15, 254);
}

float unit_of(uint exponent)
{
    return uintBitsToFloat((exponent - 14) << 23);
}

float per_unit(uint exponent)
{
    return uintBitsToFloat((268 - exponent) << 23);
}

vec4 sigmoid(vec4 x)
{
    return 1 / (1 + exp2(min(x * -LOG2_E, 120)));
}

// Near 0 the difference would lose its digits.
vec4 hyperbolic_tangent(vec4 x)
{
    vec4 square = x * x;
    return mix(2 * sigmoid(2 * x) - 1, x * (1 + square * (square * (2.0 / 15) - 1.0 / 3)), lessThan(square, vec4(0.01)));
}

// With formula 7.1.26 of Abramowitz and Stegun for the tail of the normal distribution.
vec4 gelu_erf(vec4 x)
{
    vec4 t = 1 / (1 + (0.3275911 * sqrt(0.5)) * abs(x));
    vec4 tail = ((((1.061405429 * t - 1.453152027) * t + 1.421413741) * t - 0.284496736) * t + 0.254829592) * t *
                exp2(x * x * (-0.5 * LOG2_E)) * 0.5;
    return x * mix(1 - tail, tail, lessThan(x, vec4(0)));
}

// The activations that have no parameter.
vec4 activated(vec4 x, uint activation)
{
    switch (activation) {
    case GELU_TANH: return x * sigmoid(x * (x * x * 0.044715 + 1) * (2 * 0.7978845608));
    case GELU_ERF: return gelu_erf(x);
    case SILU: return x * sigmoid(x);
    case SIGMOID: return sigmoid(x);
    default: return hyperbolic_tangent(x);
    }
}
