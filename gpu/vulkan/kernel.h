/* A kernel: a shader, and the constants that specialise it. */
#ifndef DG_GPU_VULKAN_KERNEL_H
#define DG_GPU_VULKAN_KERNEL_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "model/gguf/quant.h"

/* How a shader multiplies matrices: see product.glsl. The first two make up the matrix tier. */
enum dg_variant { DG_DIRECT, DG_STAGED, DG_PACKED, DG_SCALAR, DG_VARIANT_COUNT };

static inline bool dg_is_portable(enum dg_variant variant)
{
    return variant >= DG_PACKED;
}

/* gpu/module.am makes one of these for each shader, named dg_NAME_shader. */
struct dg_shader {
    const char *name;
    struct dg_spirv {
        const uint32_t *words;
        size_t bytes;
    } variants[DG_VARIANT_COUNT]; /* DG_SCALAR stands in for any that a shader lacks */
};

/* Constant i of common.glsl is word i of struct dg_constants and then of struct dg_matrix_constants. */
struct dg_constants {
    uint32_t threads;
    uint32_t type;               /* of the packed matrix */
    uint32_t columns;            /* that a team multiplies */
    uint32_t depth;              /* how far ahead loads run; 0 takes the fewest registers */
    uint32_t epilogue, gathered; /* see matmul.comp */
    uint32_t width;              /* of a row, a head or a chunk of logits */
    uint32_t chunks;             /* in a row of logits; for nn_heads.comp, RoPE's span */
    uint32_t key_width;          /* see pages.glsl */
    uint32_t heads_per_key, experts_used, expert_count;
};

struct dg_matrix_constants {
    uint32_t subgroup, m, n, k;           /* the staged variant's shapes */
    uint32_t order_a, order_b, order_sum; /* see product_direct.glsl */
};

struct dg_kernel {
    const struct dg_shader *shader;
    struct dg_constants constants;
};

#endif
