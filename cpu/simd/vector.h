/* Vectors of the instruction set that DG_ISA names. Operators come from the compiler's vector types; what
 * they cannot say is in one header for each architecture. */
#ifndef DG_CPU_SIMD_VECTOR_H
#define DG_CPU_SIMD_VECTOR_H

#include <string.h>

#include "cpu/simd/kernels.h"

#if defined(DG_ISA_AVX512)
#define DG_ISA(name) dg_avx512_##name
#define VECTOR_BYTES 64
#define REGISTERS 32
#elif defined(DG_ISA_AVX2_VNNI)
#define DG_ISA(name) dg_avx2_vnni_##name
#define VECTOR_BYTES 32
#define REGISTERS 16
#elif defined(DG_ISA_AVX2)
#define DG_ISA(name) dg_avx2_##name
#define VECTOR_BYTES 32
#define REGISTERS 16
#elif defined(DG_ISA_NEON)
#define DG_ISA(name) dg_neon_##name
#define VECTOR_BYTES 16
#define REGISTERS 32
#else
#define DG_ISA_PLAIN
#define DG_ISA(name) dg_plain_##name
#define VECTOR_BYTES 16
#define REGISTERS 16
#endif

/* Constant arguments of an INLINE function shape its code, and a loop after UNROLL can index registers. */
#define INLINE static inline __attribute__((always_inline))
#define UNROLL _Pragma("GCC unroll 32")

enum { FLOATS = VECTOR_BYTES / 4, SHORTS = VECTOR_BYTES / 2 };

/* Any of these may point to any array, aligned or not. */
#define VECTOR_OF(bytes) __attribute__((vector_size(bytes), aligned(1), may_alias))
typedef float floats VECTOR_OF(VECTOR_BYTES);
typedef int32_t ints VECTOR_OF(VECTOR_BYTES);
typedef uint32_t words VECTOR_OF(VECTOR_BYTES);
typedef uint16_t shorts VECTOR_OF(VECTOR_BYTES);
typedef uint16_t halves VECTOR_OF(VECTOR_BYTES / 2); /* as many as `floats` */
typedef float quad VECTOR_OF(16);

INLINE floats splat(float value)
{
    return value - (floats){0};
}

/* `mask` is the result of a comparison. */
INLINE floats choose(ints mask, floats yes, floats no)
{
    return (floats)((mask & (ints)yes) | (~mask & (ints)no));
}

#if defined(DG_ISA_PLAIN)
#include "cpu/simd/plain.h"
#elif defined(DG_ISA_NEON)
#include "cpu/simd/neon.h"
#else
#include "cpu/simd/x86.h"
#endif

INLINE floats magnitude(floats values)
{
    return (floats)((ints)values & INT32_MAX);
}

INLINE floats from_brain_halves(halves values)
{
    return (floats)(zero_extend(values) << 16);
}

INLINE float sum_of(floats values)
{
    return four_sums(values, values, values, values)[0];
}

#endif
