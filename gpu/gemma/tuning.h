/* The size of each product's tiles, by variant and by the size of the batch. */
#ifndef DG_GPU_GEMMA_TUNING_H
#define DG_GPU_GEMMA_TUNING_H

#include "gpu/matmul/tile.h"
#include "gpu/shaders/gemma/interface.h"

enum dg_role {
    DG_ROLE_QKV,
    DG_ROLE_OUTPUT,
    DG_ROLE_DENSE_UP,
    DG_ROLE_DENSE_DOWN,
    DG_ROLE_ROUTER,
    DG_ROLE_EXPERT_UP,
    DG_ROLE_EXPERT_DOWN, /* its widths are always those of DG_ROLE_EXPERT_UP */
    DG_ROLE_HEAD,        /* all before it are the layers' matrices */
    DG_ROLE_ATTENTION,
    DG_ROLE_WIDE_ATTENTION, /* heads of 512 */
    DG_ROLE_FLAT_ROWS,
    DG_ROLE_COUNT,
};

enum { DG_SIZE_COUNT = 3, DG_VECTOR_ROWS = 4 };

/* The most rows of each size of batch. */
extern const uint32_t dg_size_limits[DG_SIZE_COUNT];

struct dg_tuning {
    struct dg_tile tiles[DG_SIZE_COUNT][DG_ROLE_COUNT];
    bool measured;    /* these tiles were chosen on this very kind of device */
    bool decodes;     /* left to right: batches of up to DG_VECTOR_ROWS get kernels of their own */
    bool unquantised; /* such weights take more registers, which leaves room for `unquantised_columns` */
    bool cuts; /* larger batches go in many submissions, since Linux resets a GPU whose job takes seconds */
    uint32_t compute_units;
    uint32_t row_threads; /* the most for a kernel that has a workgroup to a row */
    uint32_t sampler_threads, unquantised_columns;
};

void dg_tuning_choose(struct dg_tuning *tuning, const struct dg_features *features, enum dg_variant variant);
void dg_tuning_choose_general(struct dg_tuning *tuning, const struct dg_features *features,
                              enum dg_variant variant);

/* Whether a role's kernel can be built with this tile. */
bool dg_tile_is_legal(const struct dg_features *features, enum dg_variant variant, enum dg_role role,
                      struct dg_tile tile);

uint32_t dg_size_of(uint32_t rows);
struct dg_tile dg_tile_for(const struct dg_tuning *tuning, enum dg_role role, uint32_t rows);

#endif
