/* Everything on the device but the weights: KV pages, self-conditioning slots and a batch's intermediates. */
#ifndef DG_GPU_GEMMA_WORKSPACE_H
#define DG_GPU_GEMMA_WORKSPACE_H

#include "gpu/gemma/weights.h"
#include "model/gemma/backend.h"

/* The most parts into which the sum for flat rows splits the vocabulary. */
enum { DG_FLAT_PARTS = 24 };

/* The first two take turns. */
enum { DG_EARLY_LANDING = 2, DG_LANDINGS };

/* Device addresses. Sizes are for R rows; "parts" buffers hold `part_rows` rows over all their parts. */
struct dg_workspace {
    struct dg_gpu_buffer buffer;
    struct dg_gpu_buffer *pages; /* [L] */
    uint32_t layer_count;
    uint32_t part_rows, logit_stride;
    uint64_t projected_room, scores_room; /* in values; the second is for each of two terms */

    uint64_t tables;       /* see tables.h */
    uint64_t states;       /* half [slots][C][D] */
    uint64_t canvas_pages; /* of one layer at a time */
    uint64_t residual;     /* f32 [R][D] */
    uint64_t normed;       /* half [2][R][D] */
    uint64_t router_input; /* half [R][D] */

    /* While the layers run. */
    uint64_t projected;                      /* parts: queries, keys and values; then attention's output */
    uint64_t queries, attended;              /* half [R][H][d] */
    uint64_t partial, log_totals;            /* parts of `attended`, and f32 parts of [R][H] */
    uint64_t dense_hidden, dense_output;     /* half [R][F], parts of [R][D] */
    uint64_t scores, picks, pick_weights;    /* parts of [R][N], then [R][k] each */
    uint64_t pick_lists;                     /* see interface.h */
    uint64_t expert_hidden, expert_output;   /* half [R][k][X], sums [R][k][D] */
    struct dg_landing landings[DG_LANDINGS]; /* one fills while the other is multiplied */
    uint64_t landed_lists[DG_LANDINGS];      /* the picks of the experts in each */

    /* While the head runs, in the same memory. */
    uint64_t logits, peaks, distributions, flat_weights;
    uint64_t mixed; /* parts of [rows][D] */
};

/* What decides the layout. */
struct dg_workspace_needs {
    const struct dg_model *model;
    const struct dg_capacity *capacity;
    uint64_t table_bytes;
    uint32_t landing_experts;
    uint64_t list_bytes; /* for each landing */
};

/* Without the KV pages, and those alone. */
uint64_t dg_workspace_footprint(const struct dg_workspace_needs *needs);
uint64_t dg_pools_footprint(const struct dg_model *model, const struct dg_capacity *capacity);

/* How many of a key's dimensions a page keeps: see pages.glsl. */
uint32_t dg_key_width(const struct dg_layer *layer);

/* The bytes of the layer that has the most in its KV pages. */
uint64_t dg_largest_pool(const struct dg_model *model, const struct dg_capacity *capacity);

/* `workspace` starts zeroed, and needs freeing even after a failure. Describing it allocates nothing on the
 * device. */
int dg_workspace_describe(struct dg_workspace *workspace, const struct dg_workspace_needs *needs,
                          struct dg_error *error);
int dg_workspace_create(struct dg_workspace *workspace, struct dg_vulkan *device,
                        const struct dg_workspace_needs *needs, struct dg_error *error);
int dg_pools_create(struct dg_workspace *workspace, struct dg_vulkan *device,
                    const struct dg_workspace_needs *needs, struct dg_error *error);
void dg_workspace_free(struct dg_workspace *workspace, struct dg_vulkan *device);

#endif
