// For kernels in which a workgroup has one row of WIDTH values. A thread keeps QUADS quads of it.
#include "reduce.glsl"

const uint ROW_QUADS = WIDTH / 4, QUADS = (ROW_QUADS + THREADS - 1) / THREADS;

#define FOR_MY_QUADS(i, quad)                                                                 \
    [[unroll]] for (uint i = 0, quad = gl_LocalInvocationIndex; i < QUADS; i++, quad += THREADS) \
        if (ROW_QUADS % THREADS == 0 || quad < ROW_QUADS)

// What norms two rows, from this thread's share of their squares.
vec2 inverse_rms(vec2 squares, float epsilon)
{
    return inversesqrt(workgroup_sum(squares) / WIDTH + epsilon);
}

float inverse_rms(float squares, float epsilon)
{
    return inverse_rms(vec2(squares, 0), epsilon).x;
}

// Adds up a product whose depth was split. Loads go four at a time, since each is a trip to memory.
vec4 sum_parts(uint64_t parts, uint count, uint stride, uint quad)
{
    vec4 sum = vec4(0);
    for (uint first = 0; first < count; first += 4) {
        vec4 loaded[4];
        [[unroll]] for (uint i = 0; i < 4; i++)
            loaded[i] = Floats4(parts).v[min(first + i, count - 1) * (stride / 4) + quad];
        [[unroll]] for (uint i = 0; i < 4; i++)
            sum += first + i < count ? loaded[i] : vec4(0);
    }
    return sum;
}

vec4 gain_at(uint64_t gains, uint index, uint quad)
{
    return Floats4(gains).v[index * ROW_QUADS + quad];
}
