/* What vector.h needs, for any processor. This also says what each function means. */
#ifndef DG_CPU_SIMD_PLAIN_H
#define DG_CPU_SIMD_PLAIN_H

#define FLOAT_INSTRUCTION "multiply and add"
/* Hides a value from the compiler, so that it repeats what is done with it. */
#define FORGET(vector) __asm__ volatile("" : "+m"(vector))

INLINE floats multiply_add(floats a, floats b, floats sum)
{
    return a * b + sum;
}

/* These two give `b` if either is not a number. */
INLINE floats larger(floats a, floats b)
{
    return choose(a > b, a, b);
}

INLINE floats smaller(floats a, floats b)
{
    return choose(a < b, a, b);
}

/* The sum of the lanes of each. */
INLINE quad four_sums(floats a, floats b, floats c, floats d)
{
    return ((quad){a[0], b[0], c[0], d[0]} + (quad){a[2], b[2], c[2], d[2]}) +
           ((quad){a[1], b[1], c[1], d[1]} + (quad){a[3], b[3], c[3], d[3]});
}

INLINE words zero_extend(halves values)
{
    return __builtin_convertvector(values, words);
}

INLINE floats from_halves(halves values)
{
    ints bits = (ints)zero_extend(values), size = bits & 0x7fff;
    ints normal = ((size << 13) + (112 << 23)) | ((size >= 0x7c00) & 0x7f800000);
    floats small = __builtin_convertvector(size, floats) * 0x1p-24F;
    return (floats)((words)choose(size < 0x400, small, (floats)normal) | (words)(bits & 0x8000) << 16);
}

INLINE halves to_halves(floats values)
{
    halves result = {0};
    for (int i = 0; i < FLOATS; i++)
        result[i] = dg_float_to_half(values[i]);
    return result;
}

#endif
