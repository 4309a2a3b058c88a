/* What the files that choose kernels share. An operation is first lowered, which appends it to the list with
 * any that must come before it. Once the list has its memory, each is dispatched. */
#ifndef DG_GPU_NN_LOWERING_H
#define DG_GPU_NN_LOWERING_H

#include "base/sizes.h"
#include "gpu/nn/state.h"

enum { CLEAR = DG_NN_OWN_KINDS, PART_MOMENTS, HEADS, TRANSPOSED_HEADS, MERGE, FETCH, PATCHES };

enum {
    MAX_GRID = 65535,
    MAX_RUN = 1 << 15,  /* channels that are normed or rounded together */
    MAX_HEAD = 1 << 10, /* for RoPE, and for attention to ranges */
};

/* maps.c */
void dg_gpu_nn_lower_map(struct dg_nn_list *list, const struct dg_nn_op *op);
void dg_gpu_nn_dispatch_map(struct dg_commands *commands, struct dg_gpu_nn_list *list,
                            const struct dg_nn_op *op);

/* few_rows.c. The first two return false, having done nothing, for an operation that does not suit. */
bool dg_gpu_nn_lower_few_rows(struct dg_nn_list *list, struct dg_nn_op *op);
bool dg_gpu_nn_fold_into_few_rows(struct dg_nn_list *list, const struct dg_nn_op *map);
int dg_gpu_nn_want_few_rows(struct dg_gpu_nn *gpu, const struct dg_nn_op *op, struct dg_error *error);
void dg_gpu_nn_dispatch_few_rows(struct dg_commands *commands, const struct dg_gpu_nn *gpu,
                                 const struct dg_nn_op *op);

/* rounding.c */
struct dg_nn_tensor dg_gpu_nn_rounded(struct dg_nn_list *list, struct dg_nn_tensor x);

/* products.c. The first returns false, having done nothing, for a map that does not suit. */
bool dg_gpu_nn_fold_gate(struct dg_nn_list *list, const struct dg_nn_op *map);
void dg_gpu_nn_pack_source(struct dg_nn_list *list, struct dg_nn_op *map);
void dg_gpu_nn_lower_product(struct dg_nn_list *list, struct dg_nn_op *op);
int dg_gpu_nn_dispatch_product(struct dg_commands *commands, struct dg_gpu_nn *gpu, const struct dg_nn_op *op,
                               struct dg_error *error);

/* attention.c */
void dg_gpu_nn_dispatch_heads(struct dg_commands *commands, const struct dg_gpu_nn *gpu,
                              const struct dg_nn_op *op);
void dg_gpu_nn_lower_attention(struct dg_nn_list *list, struct dg_nn_op *op);
int dg_gpu_nn_dispatch_attention(struct dg_commands *commands, const struct dg_gpu_nn *gpu,
                                 const struct dg_nn_op *op, struct dg_error *error);

static inline struct dg_gpu_nn *gpu_of(const struct dg_nn_list *list)
{
    return (struct dg_gpu_nn *)list->nn;
}

/* Of a lowered operation. Other products have their x rounded. */
static inline bool takes_few_rows(const struct dg_nn_op *op)
{
    return op->kind == DG_NN_PRODUCT && op->x.storage;
}

/* The operation that makes all of `x` in that shape, if it could as well run later. */
static inline struct dg_nn_op *maker_of(const struct dg_nn_list *list, struct dg_nn_tensor x)
{
    struct dg_nn_op *maker =
        dg_nn_is_whole(x) && x.storage->writer ? &list->ops[x.storage->writer - 1] : NULL;
    return maker && maker->channels == x.channels && !dg_nn_reads_state(maker) ? maker : NULL;
}

static inline bool is_aligned(struct dg_nn_tensor x)
{
    return (x.offset | x.stride | x.channels) % 4 == 0;
}

static inline uint32_t ragged_unless(bool aligned)
{
    return aligned ? 0 : DG_NN_RAGGED;
}

/* Packed sums take half the room of their values. */
static inline uint32_t packed_sums_if(struct dg_nn_tensor x)
{
    return x.stride && x.stride < x.channels ? DG_NN_PACKED_SUMS : 0;
}

/* See workgroup_number(). */
static inline struct dg_grid grid_of(uint32_t count, uint32_t y)
{
    uint32_t z = dg_ceil_div(count, MAX_GRID);
    return (struct dg_grid){dg_ceil_div(count, z), y, z};
}

static inline void refuse_above(struct dg_nn_list *list, const struct dg_nn_op *op, uint32_t size,
                                uint32_t most)
{
    if (size > most && !list->error.kind)
        dg_error_set(&list->error, DG_UNSUPPORTED,
                     "the network's %s has a size of %u, and a GPU takes %u at most", op->name, size, most);
}

#endif
