/* Products of quantised weights, in 16-bit integers with 32-bit sums.
 *
 * A row of weights and a row of activations each get one unit, so a whole chunk is summed with no scaling
 * in between. Weights become codes of at most WEIGHT_LIMIT. Activations get the finest unit with which no
 * lane's sum can overflow. Either is rounded about as much as by f16. */
#include "cpu/simd/vector.h"

#ifndef DG_ISA_PLAIN

#include <math.h>

#include "cpu/simd/formats.h"

typedef shorts terms;
typedef ints tally;

INLINE tally add_step(terms weights, terms values, tally sums)
{
    return add_products(weights, values, sums);
}

INLINE floats as_floats(tally sums)
{
    return __builtin_convertvector(sums, floats);
}

#include "cpu/simd/tiles.h"

enum {
    WEIGHT_LIMIT = 16383,
    LANE_LIMIT = INT32_MAX / WEIGHT_LIMIT, /* on the sum of the magnitudes that one lane meets in a chunk */
};

#define LEAST_BOUND 1e-30F /* keeps the reciprocal of a unit finite */

/* Magnitudes are compared as integers, among which what is not a number is the largest and so is kept. */
INLINE float bound_of(ints magnitudes)
{
    int32_t bits = largest_int(larger_ints(magnitudes, (ints)splat(LEAST_BOUND)));
    float bound;
    memcpy(&bound, &bits, sizeof bound);
    return bound;
}

/* Activations */

/* Returns the most that a lane meets in a chunk. */
static int32_t round_row(shorts *codes, const floats *values, float rate, size_t steps)
{
    ints most = {0};
    for (size_t from = 0; from < steps; from += CHUNK_STEPS) {
        ints sums = {0};
        for (size_t step = from; step < MIN(from + CHUNK_STEPS, steps); step++) {
            codes[step] = join(nearest(values[2 * step] * rate), nearest(values[2 * step + 1] * rate));
            sums = add_products(absolute(codes[step]), 1 + (shorts){0}, sums);
        }
        most = larger_ints(most, sums);
    }
    return largest_int(most);
}

static float encode(int16_t *codes, const float *values, size_t length)
{
    const floats *vectors = (const floats *)values;
    ints magnitudes = {0};
    for (size_t i = 0; i < length / FLOATS; i++)
        magnitudes = larger_ints(magnitudes, (ints)magnitude(vectors[i]));
    float bound = bound_of(magnitudes), rate = INT16_MAX / bound;
    if (!isfinite(bound))
        return NAN;
    int32_t most = round_row((shorts *)codes, vectors, rate, length / SHORTS);
    if (most > LANE_LIMIT) {
        /* Each of the two roundings can move a lane's sum by half a unit for each of its terms. */
        rate *= (float)(LANE_LIMIT - CHUNK_STEPS - 1) / (float)(most + CHUNK_STEPS);
        round_row((shorts *)codes, vectors, rate, length / SHORTS);
    }
    return 1 / rate;
}

/* Weights */

/* What turns each group's codes into the row's unit: code * factor / 2^15 + offset, as per_group() wants. */
struct scaling {
    uint32_t *factors, *offsets;
};

/* The scales of TILE_ROWS rows, which are worked out together so that their latencies overlap. */
struct workspace {
    struct groups groups;
    struct scaling scaling;
    size_t stride; /* groups from one row to the next: whole vectors */
};

INLINE struct workspace workspace_in(void *memory, size_t groups)
{
    size_t stride = roundup(groups, FLOATS), all = TILE_ROWS * stride;
    uint32_t *factors = memory;
    uint16_t *scales = (uint16_t *)(factors + 2 * all);
    int8_t *multiples = (int8_t *)(scales + 2 * all);
    memset(scales, 0, 2 * all * sizeof *scales); /* the groups that pad a row count for nothing */
    return (struct workspace){
        {scales, scales + all, multiples, multiples + all}, {factors, factors + all}, stride};
}

INLINE struct groups groups_from(struct groups groups, size_t first)
{
    return (struct groups){groups.scales + first, groups.bases + first, groups.multiples + first,
                           groups.times + first};
}

INLINE struct scaling scaling_from(struct scaling scaling, size_t first)
{
    return (struct scaling){scaling.factors + first, scaling.offsets + first};
}

/* Leaves each group's span and offset in `scaling` as floats, and returns a bound on the row's weights. */
INLINE float measure_row(struct scaling scaling, struct groups groups, size_t count, enum dg_type type)
{
    struct format format = format_of(type);
    ints bounds = {0};
    for (size_t i = 0; i < count; i += FLOATS) {
        halves scales = *(const halves *)(groups.scales + i);
        floats span = (type == DG_MXFP4 ? from_brain_halves(scales) : from_halves(scales)) * format.reach;
        if (format.values == 256)
            span *= from_signed_bytes(groups.multiples + i);
        *(floats *)(scaling.factors + i) = span;
        floats bound = magnitude(span);
        if (format.affine) {
            floats base = from_halves(*(const halves *)(groups.bases + i));
            floats offset =
                format.values == 256 ? span - base * from_signed_bytes(groups.times + i) : span + base;
            *(floats *)(scaling.offsets + i) = offset;
            bound += magnitude(offset);
        }
        bounds = larger_ints(bounds, (ints)bound);
    }
    return bound_of(bounds);
}

INLINE void round_entries(uint32_t *entries, float rate, size_t count)
{
    for (size_t i = 0; i < count; i += FLOATS) {
        words rounded = (words)nearest(*(const floats *)(entries + i) * rate);
        *(words *)(entries + i) = rounded << 16 | (rounded & 0xffff);
    }
}

/* Fills the workspace's scaling and `units` for up to TILE_ROWS rows. */
INLINE void scale_rows(const struct workspace *space, float *units, const uint8_t *block, size_t blocks,
                       size_t rows, enum dg_type type)
{
    struct format format = format_of(type);
    struct groups groups = space->groups;
    size_t stride = space->stride;
    for (size_t row = 0; row < rows; row++) {
#pragma GCC unroll 2
        for (size_t i = 0; i < blocks; i++, block += format.bytes)
            gather(groups_from(groups, row * stride + i * (format.values / format.group)), block, type);
    }
    for (size_t row = 0; row < rows; row++)
        units[row] = measure_row(scaling_from(space->scaling, row * stride),
                                 groups_from(groups, row * stride), stride, type) *
                     (1.0F / (WEIGHT_LIMIT - 1)); /* the factor and the offset may both round up */
    for (size_t row = 0; row < rows; row++) {
        round_entries(space->scaling.factors + row * stride, 1 / units[row], stride);
        if (format.affine)
            round_entries(space->scaling.offsets + row * stride, 1 / units[row], stride);
    }
}

/* Unpacks whole blocks, `steps` vectors in all. Stores them in `out`, or if `in` is given, returns the sums
 * of their products with that instead. */
INLINE ints unpack(shorts *restrict out, const shorts *in, bool multiplies, const uint8_t *restrict block,
                   struct scaling scaling, size_t steps, size_t ahead, enum dg_type type)
{
    struct format format = format_of(type);
    ints sums = {0}, other_sums = {0};
#pragma GCC unroll 2
    for (size_t step = 0; step < steps; step += format.values / SHORTS, block += format.bytes) {
        UNROLL
        for (int line = 0; line < format.bytes; line += 64)
            __builtin_prefetch(block + ahead + line);
        UNROLL
        for (int i = 0; i < format.values; i += SHORTS) {
            shorts weights =
                multiply_high(codes_at(block, i, type), per_group(scaling.factors, i, format.group));
            if (format.affine)
                weights += per_group(scaling.offsets, i, format.group);
            if (multiplies) { /* in two chains by turns, since each addition waits for the last */
                ints next = add_products(weights, in[step + i / SHORTS], sums);
                sums = other_sums;
                other_sums = next;
            } else {
                out[step + i / SHORTS] = weights;
            }
        }
        scaling = scaling_from(scaling, format.values / format.group);
    }
    return sums + other_sums;
}

/* For a lone row of activations, as in decoding, weights never leave the registers. The sums are those that
 * run_tiles() would get. */
INLINE quad multiply_lone(const shorts *in, const struct workspace *space, const uint8_t *data,
                          size_t row_bytes, size_t steps, size_t rows, size_t ahead, enum dg_type type)
{
    struct format format = format_of(type);
    quad totals = {0};
    for (size_t from = 0; from < steps; from += CHUNK_STEPS) {
        floats sums[TILE_ROWS] = {0};
        for (size_t row = 0; row < rows; row++)
            sums[row] = as_floats(unpack(
                NULL, in + from, true, data + row * row_bytes + from * SHORTS / format.values * format.bytes,
                scaling_from(space->scaling, row * space->stride + from * SHORTS / format.group),
                MIN(CHUNK_STEPS, steps - from), ahead, type));
        totals += four_sums(sums[0], sums[1], sums[2], sums[3]);
    }
    return totals;
}

INLINE void multiply_as(const struct dg_simd_product *product, uint32_t first, uint32_t end, void *scratch,
                        enum dg_type type)
{
    struct format format = format_of(type);
    size_t columns = product->matrix->columns, blocks = columns / format.values;
    size_t row_bytes = blocks * format.bytes, ahead = TILE_ROWS * row_bytes + READ_AHEAD / 2;
    struct panel panel = panel_in(scratch, columns * sizeof(int16_t));
    struct workspace space =
        workspace_in(panel.weights + DG_PANEL_ROWS * panel.stride, columns / format.group);
    const uint8_t *data = dg_matrix_row(product->matrix, product->expert, first);
    const shorts *codes = (const shorts *)product->in.codes;

    for (panel.first = first; panel.first < end; panel.first += panel.rows) {
        panel.rows = MIN(panel_rows(product), end - panel.first);
        for (size_t done = 0, rows; done < panel.rows; done += rows, data += rows * row_bytes) {
            rows = MIN(TILE_ROWS, panel.rows - done);
            scale_rows(&space, panel.units + done, data, blocks, rows, type);
            if (product->count == 1) {
                size_t lone = picked(product, 0);
                quad totals = multiply_lone(codes + lone * panel.steps, &space, data, row_bytes, panel.steps,
                                            rows, ahead, type);
                put_totals(product->out + panel.first, &totals, &panel, product->in.units[lone]);
                continue;
            }
            for (size_t row = 0; row < rows; row++)
                unpack(panel.weights + (done + row) * panel.stride, NULL, false, data + row * row_bytes,
                       scaling_from(space.scaling, row * space.stride), panel.steps, ahead, type);
        }
        if (product->count > 1)
            multiply_panel(product, &panel, codes, product->in.units);
    }
}

#define EACH_TYPE(X) \
    X(Q4_0)          \
    X(Q4_1) X(Q5_0) X(Q5_1) X(Q8_0) X(IQ4_NL) X(MXFP4) X(Q2_K) X(Q3_K) X(Q4_K) X(Q5_K) X(Q6_K) X(IQ4_XS)
#define DEFINE(type)                                                                                 \
    static void multiply_##type(const struct dg_simd_product *product, uint32_t first, uint32_t end, \
                                void *scratch)                                                       \
    {                                                                                                \
        multiply_as(product, first, end, scratch, DG_##type);                                        \
    }
#define LIST(type) [DG_##type] = multiply_##type,

EACH_TYPE(DEFINE)

static void multiply(const struct dg_simd_product *product, uint32_t first, uint32_t end, void *scratch)
{
    static void (*const by_type[DG_TYPE_LIMIT])(const struct dg_simd_product *, uint32_t, uint32_t,
                                                void *) = {EACH_TYPE(LIST)};
    by_type[product->matrix->type](product, first, end, scratch);
}

static double race_integers(uint64_t rounds)
{
    return race(rounds) * SHORTS;
}

const struct dg_multiplier DG_ISA(integers) = {INTEGER_INSTRUCTION, encode, multiply, race_integers};

#endif
