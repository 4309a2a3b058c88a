// Extensions, specialisation constants and buffer types that every shader shares.
#extension GL_EXT_buffer_reference : require
#extension GL_EXT_control_flow_attributes : require
#extension GL_EXT_shader_explicit_arithmetic_types_int32 : require
#extension GL_EXT_shader_explicit_arithmetic_types_int64 : require
#extension GL_KHR_shader_subgroup_arithmetic : require
#extension GL_KHR_shader_subgroup_shuffle : require
#if defined(VARIANT_DIRECT) || defined(VARIANT_STAGED)
#extension GL_KHR_cooperative_matrix : require
#extension GL_KHR_memory_scope_semantics : require
#pragma use_vulkan_memory_model
#endif
#if defined(VARIANT_DIRECT) || defined(VARIANT_STAGED) || defined(VARIANT_PACKED)
#extension GL_EXT_shader_explicit_arithmetic_types_float16 : require
#define Pair f16vec2
#define unpack_pair unpackFloat2x16
#else
#define Pair vec2
#define unpack_pair unpackHalf2x16
#endif

const uint DG_F32 = 0, DG_F16 = 1, DG_Q4_0 = 2, DG_Q4_1 = 3, DG_Q5_0 = 6, DG_Q5_1 = 7, DG_Q8_0 = 8;
const uint DG_Q2_K = 10, DG_Q3_K = 11, DG_Q4_K = 12, DG_Q5_K = 13, DG_Q6_K = 14;
const uint DG_IQ4_NL = 20, DG_IQ4_XS = 23, DG_BF16 = 30, DG_MXFP4 = 39;

#include "common/interface.h"

// In the order of struct dg_constants, which explains them.
layout(local_size_x_id = 0) in;
layout(constant_id = 1) const uint TYPE = DG_Q4_K;
layout(constant_id = 2) const uint COLUMNS = 32;
layout(constant_id = 3) const uint DEPTH = 1;
layout(constant_id = 4) const uint EPILOGUE = 0;
layout(constant_id = 5) const bool GATHERED = false;
layout(constant_id = 6) const uint WIDTH = 256;
layout(constant_id = 7) const uint CHUNKS = 1;
layout(constant_id = 8) const uint KEY_WIDTH = 256;
layout(constant_id = 9) const uint HEADS_PER_KEY = 1;
layout(constant_id = 10) const uint EXPERTS_USED = 1;
layout(constant_id = 11) const uint EXPERT_COUNT = 1;
layout(constant_id = 12) const uint SUBGROUP = 32;
layout(constant_id = 13) const uint MATRIX_M = 16;
layout(constant_id = 14) const uint MATRIX_N = 16;
layout(constant_id = 15) const uint MATRIX_K = 16;
layout(constant_id = 16) const uint ORDER_A = 0;
layout(constant_id = 17) const uint ORDER_B = 0;
layout(constant_id = 18) const uint ORDER_SUM = 0;
const uint THREADS = gl_WorkGroupSize.x;

#define BUFFER(name, type, align) \
    layout(buffer_reference, std430, buffer_reference_align = align) buffer name { type v[]; }
#define SOURCE(name, type, align) \
    layout(buffer_reference, std430, buffer_reference_align = align) restrict readonly buffer name { type v[]; }
#define ARGUMENTS(type) layout(push_constant) uniform Arguments { type args; }

SOURCE(Words, uint, 4);
SOURCE(Words2, uvec2, 8);
SOURCE(Words4, uvec4, 16);
SOURCE(Floats, float, 4);
SOURCE(Floats4, vec4, 16);
BUFFER(OutWords, uint, 4);
BUFFER(OutWords2, uvec2, 8);
BUFFER(OutWords4, uvec4, 16);
BUFFER(OutFloats, float, 4);
BUFFER(OutFloats4, vec4, 16);

// For loads that run ahead of their use. A compiler may put off a read-only load, but none of these past a barrier.
BUFFER(Early, uint, 4);
BUFFER(Early2, uvec2, 8);
BUFFER(Early4, uvec4, 16);

// A loop of at most 4 turns, written out. NVIDIA's compiler may ignore [[unroll]] on a long body, and then
// keeps the arrays that it indexes in memory.
#define ONCE(n, i, count, statement) if (n < (count)) { const uint i = n; statement; }
#define UP_TO_4(i, count, statement) \
    ONCE(0, i, count, statement) ONCE(1, i, count, statement) ONCE(2, i, count, statement) ONCE(3, i, count, statement)

const float LOG2_E = 1.4426950409, LOWEST = -3e38;

uvec2 pack_halves(vec4 values)
{
    return uvec2(packHalf2x16(values.xy), packHalf2x16(values.zw));
}

vec4 unpack_halves(uvec2 words)
{
    return vec4(unpackHalf2x16(words.x), unpackHalf2x16(words.y));
}

// A product's sums have no useful bound, yet f32 would double their traffic. So four neighbours share a word
// pair: a 14-bit fraction each, and in the bits left over the f32 exponent of a unit, 2^11 times the largest.
uvec2 pack_sums(vec4 sums)
{
    uvec4 bits = floatBitsToUint(sums) & 0x7fffffffu;
    // Adding 1.5 units rounds a fraction and leaves it in the low bits. The extra half keeps the largest from
    // rounding up out of them.
    float peak = uintBitsToFloat(max(max(bits.x, bits.y), max(bits.z, bits.w)));
    uint unit = floatBitsToUint(peak * 2048.5) & 0x7f800000u;
    uvec4 low = floatBitsToUint(uintBitsToFloat(unit) * 1.5 + sums);
    uvec2 fractions = low.xz & 0x3fffu | low.yw << 14 & ~0x3fffu;
    return fractions & 0x0fffffffu | uvec2(unit << 5, unit << 1) & ~0x0fffffffu;
}

vec4 unpack_sums(uvec2 words, float factor)
{
    float unit = uintBitsToFloat((words.x >> 28 | words.y >> 28 << 4) << 23);
    return vec4(ivec4(words.xxyy << uvec4(18, 4, 18, 4) & 0xfffc0000u)) * (unit * (factor * exp2(-41.0)));
}

vec4 unpack_sums(uvec2 words)
{
    return unpack_sums(words, 1);
}

// Adds up a product whose depth was split. Loads go four at a time, since each is a trip to memory. NVIDIA's compiler
// would take them one by one to save registers, so their factor, which is always 1, seems to depend on all four.
vec4 sum_parts(uint64_t parts, uint count, uint stride, uint quad)
{
    vec4 sum = vec4(0);
    [[dont_unroll]] for (uint first = 0; first < count; first += 4) {
        uvec2 loaded[4];
        [[unroll]] for (uint i = 0; i < 4; i++)
            loaded[i] = Words2(parts).v[min(first + i, count - 1) * (stride / 4) + quad];
        uint zero = (loaded[0].x | loaded[1].x | loaded[2].x | loaded[3].x) & count >> 31;
        [[unroll]] for (uint i = 0; i < 4; i++)
            sum += unpack_sums(first + i < count ? loaded[i] : uvec2(0), uintBitsToFloat(0x3f800000u | zero));
    }
    return sum;
}

// Integers that sort as their floats do, for atomicMax. The mapping is its own inverse.
const int NAN_KEY = 0x7fffffff;

int key_of(float value)
{
    int bits = floatBitsToInt(value);
    return bits ^ (bits >> 31 & 0x7fffffff);
}

float value_of(int key)
{
    return intBitsToFloat(key ^ (key >> 31 & 0x7fffffff));
}
