/* The piece of a product that one workgroup takes, and the rules for its size that hold on any device. */
#ifndef DG_GPU_MATMUL_TILE_H
#define DG_GPU_MATMUL_TILE_H

#include "gpu/vulkan/features.h"
#include "gpu/vulkan/kernel.h"

enum {
    DG_MIN_COLUMNS = 8,
    DG_NARROW_COLUMNS = 16, /* the fewest that every variant can take */
    DG_MIN_BLOCK_ROWS = 64,
    DG_MAX_BLOCK_ROWS = 512
};

struct dg_tile {
    uint32_t teams, columns; /* as in struct dg_constants */
    uint32_t depth;          /* likewise: for matmul.comp 0, 1, or on the matrix tier 2 */
    /* Workgroups that a compute unit runs at once. A product splits its depth to make whole waves of them,
     * and experts take turns of about one wave. With 0 there is no split, and one turn. */
    uint32_t fill;
    uint32_t narrowest; /* of the experts' tiles, which go down by halves from `columns` */
};

/* One column is no tile: such a product goes to matvec.comp. */
static inline bool dg_is_vector(struct dg_tile tile)
{
    return tile.columns == 1;
}

#define DG_VECTOR_TILE ((struct dg_tile){.teams = 8, .columns = 1, .depth = 2, .fill = 3})

bool dg_has_few_registers(const struct dg_features *features);

/* Mesa's driver for NVIDIA, whose compiler needs a few more registers than NVIDIA's own. */
bool dg_is_nvk(const struct dg_features *features);

/* A tile's columns are a multiple of this. */
uint32_t dg_fewest_columns(const struct dg_features *features, enum dg_variant variant);

/* A tile that suits a device that nobody has timed. Each of `halvings` is for something as large as the sums
 * that the kernel keeps in registers beside them. */
struct dg_tile dg_general_tile(const struct dg_features *features, enum dg_variant variant,
                               uint32_t halvings);

/* Into how many parts, from 1 to `most`, to split the depth of a product that has `workgroups` otherwise. */
uint32_t dg_parts_for(uint32_t compute_units, struct dg_tile tile, uint32_t workgroups, uint32_t most);

#endif
