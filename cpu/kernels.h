/* The three operations that take nearly all the time. A CPU back end is a set of these; the forward pass
 * around them is shared. In each, a row's result must not depend on which other rows come with it. */
#ifndef DG_CPU_KERNELS_H
#define DG_CPU_KERNELS_H

#include "model/backend.h"

/* One layer's attention for one segment, whose own keys and values are already in place. */
struct dg_attention {
    const struct dg_model *model;
    const struct dg_layer *layer;
    const struct dg_segment *segment;
    const float *queries;                 /* [count][H][d] */
    const float *own_keys, *own_values;   /* [count][G][d] */
    const float *pool_keys, *pool_values; /* [pages][DG_PAGE_TOKENS][G][d] */
};

/* `scratch` holds scratch_floats() values, which need not last from one call to the next. */
struct dg_cpu_kernels {
    const char *tier;
    size_t (*scratch_floats)(const struct dg_model *model, const struct dg_capacity *capacity);

    /* out [count][rows] = in [count][columns] times the transpose of matrix number `expert`. */
    void (*multiply)(float *out, const float *in, const struct dg_matrix *matrix, uint32_t expert,
                     uint32_t count, float *scratch);

    /* out [count][columns] = weights [count][rows] times the matrix: weighted sums of its rows. */
    void (*blend)(float *out, const float *weights, const struct dg_matrix *matrix, uint32_t count,
                  float *scratch);

    /* out is [count][H][d]. */
    void (*attend)(float *out, const struct dg_attention *attention, float *scratch);
};

/* Returns NULL on failure. `kernels` outlives the back end. */
struct dg_backend *dg_cpu_open(const struct dg_cpu_kernels *kernels, struct dg_error *error);

/* The most values that a token has at any point before the head: the largest of D, H d, F, X and N. */
size_t dg_widest_row(const struct dg_model *model);

/* A softmax term this far below the largest counts as 0: all of them together stay below f32's resolution,
 * and their products would be subnormal, which is slow. */
#define DG_NEGLIGIBLE_LOG (-50.0F)

static inline const uint8_t *dg_matrix_row(const struct dg_matrix *matrix, uint32_t expert, uint32_t row)
{
    return matrix->data + expert * matrix->stride + row * dg_type_bytes(matrix->type, matrix->columns);
}

/* Where a position's keys, or values, begin in a layer's pool, in floats. */
static inline size_t dg_pool_offset(const struct dg_layer *layer, const struct dg_segment *segment,
                                    uint32_t position)
{
    size_t page =
        (layer->sliding ? segment->sliding_pages : segment->global_pages)[position / DG_PAGE_TOKENS];
    return (page * DG_PAGE_TOKENS + position % DG_PAGE_TOKENS) * layer->kv_heads * layer->head_size;
}

#endif
