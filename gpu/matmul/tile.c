#include "gpu/matmul/tile.h"

#include <string.h>

#include "base/sizes.h"

/* Vulkan does not say how many registers an invocation has, but devices with narrow subgroups have about 128,
 * and the others 256. */
bool dg_has_few_registers(const struct dg_features *features)
{
    return features->subgroup < 32 && features->info.kind != DG_GPU_SOFTWARE;
}

bool dg_is_nvk(const struct dg_features *features)
{
    return !strncmp(features->info.driver, "NVK ", 4);
}

uint32_t dg_fewest_columns(const struct dg_features *features, enum dg_variant variant)
{
    return variant == DG_STAGED ? features->shape.n : DG_MIN_COLUMNS;
}

/* Sums live in registers. On a processor, small tiles and few kinds of them compile much sooner. */
struct dg_tile dg_general_tile(const struct dg_features *features, enum dg_variant variant, uint32_t halvings)
{
    bool few = dg_has_few_registers(features);
    uint32_t fewest = dg_fewest_columns(features, variant);
    uint32_t columns = (dg_is_portable(variant) ? 32 : 64) >> (halvings + few);
    return (struct dg_tile){.teams = 4,
                            .columns =
                                features->info.kind == DG_GPU_SOFTWARE ? fewest : dg_max(columns, fewest),
                            .depth = !few,
                            .fill = variant == DG_PACKED ? 4 : 2,
                            .narrowest = variant == DG_DIRECT ? DG_NARROW_COLUMNS : fewest};
}

uint32_t dg_parts_for(uint32_t compute_units, struct dg_tile tile, uint32_t workgroups, uint32_t most)
{
    return dg_max(dg_min(tile.fill * compute_units / workgroups, most), 1);
}
