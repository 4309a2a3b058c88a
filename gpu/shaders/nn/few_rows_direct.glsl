// The sums of nn_few_rows.comp on the matrix unit, whose tile has all 8 rows: see product_direct.glsl. A value is
// multiplied as two f16, in a unit that the peak of its row's step sets, which keeps 22 bits. WIDTH is 32.

#define Sum coopmat<float, gl_ScopeSubgroup, 16, 8, gl_MatrixUseAccumulator>
#define ELEMENT(order, i) (order >> 4 * (i) & 15)
#define lane_g (thread % 32 / 4)
#define lane_t (thread % 4)

vec4 values[4], gains[4]; // the lane's part of row lane_g, for the next step
vec4 totals[2];           // of rows 2t and 2t + 1
float squares;

void fetch_values(uint step)
{
    [[unroll]] for (uint q = 0; q < 4; q++) {
        values[q] = input_at(lane_g, step * 16 + lane_t * 4 + q);
        if (DOES(GAIN))
            gains[q] = Floats4(args.gain).v[step * 16 + lane_t * 4 + q];
    }
}

void begin_sums(uint step)
{
    gains = vec4[](vec4(1), vec4(1), vec4(1), vec4(1));
    fetch_values(step);
    totals = vec4[](vec4(0), vec4(0));
    squares = 0;
}

#define Column coopmat<float16_t, gl_ScopeSubgroup, 16, 8, gl_MatrixUseB>

Column column_of(vec4 parts)
{
    Column b;
    [[unroll]] for (uint i = 0; i < 4; i++)
        b[ELEMENT(ORDER_B, i)] = float16_t(parts[i]);
    return b;
}

Sum add_product(Sum sum, Fragment weights, Column high, Column low)
{
    coopmat<float16_t, gl_ScopeSubgroup, 16, 16, gl_MatrixUseA> a;
    [[unroll]] for (uint i = 0; i < 8; i++)
        a[ELEMENT(ORDER_A, i)] = weights.pairs[i / 2][i % 2];
    return coopMatMulAdd(a, high, coopMatMulAdd(a, low, sum));
}

void add_quad(inout Sum upper, inout Sum lower, uint slot, uint q, vec4 scaled)
{
    vec4 leading = uintBitsToFloat(floatBitsToUint(scaled) & 0xffffe000u);
    Column high = column_of(leading), low = column_of(scaled - leading);
    upper = add_product(upper, held_fragment(slot, 2 * q), high, low);
    lower = add_product(lower, held_fragment(slot, 2 * q + 1), high, low);
}

void add_step(uint slot, uint step)
{
    float peak = 0;
    [[unroll]] for (uint q = 0; q < 4; q++) {
        squares += dot(values[q], values[q]);
        values[q] *= gains[q];
        peak = max(peak, peak_of(values[q]));
    }
    peak = max(peak, subgroupShuffleXor(peak, 1));
    uint exponent = exponent_of(max(peak, subgroupShuffleXor(peak, 2)));
    Sum upper = Sum(0), lower = Sum(0);
    vec4 scaled[4];
    [[unroll]] for (uint q = 0; q < 4; q++)
        scaled[q] = values[q] * per_unit(exponent);
    if (step + GROUPS_OF_LANES < args.steps)
        fetch_values(step + GROUPS_OF_LANES);
    UP_TO_4(q, 4, add_quad(upper, lower, slot, q, scaled[q]))
    [[unroll]] for (uint c = 0; c < 2; c++)
        totals[c] += vec4(upper[ELEMENT(ORDER_SUM, c)], upper[ELEMENT(ORDER_SUM, 2 + c)], lower[ELEMENT(ORDER_SUM, c)],
                          lower[ELEMENT(ORDER_SUM, 2 + c)]) *
                     unit_of(subgroupShuffle(exponent, (lane_t * 2 + c) * 4));
}

void share_sums()
{
    squares = over_four_lanes(vec4(squares)).x;
    if (lane_t == 0)
        shared_squares[thread / 4] = squares;
    [[unroll]] for (uint c = 0; c < 2; c++)
        shared_sums[(lane_t * 2 + c) * THREADS / 4 + thread / 4] = totals[c];
}
