#include "gpu/gemma/tuning.h"

#include <string.h>

#include "base/sizes.h"

const uint32_t dg_size_limits[DG_SIZE_COUNT] = {64, 512, UINT32_MAX};

/* Teams, columns, depth, fill and narrowest: the fastest on an H100. */
static const struct dg_tile direct_tiles[DG_SIZE_COUNT][DG_ROLE_COUNT] = {
    {
        [DG_ROLE_QKV] = {4, 32, 2, 3, 0},
        [DG_ROLE_OUTPUT] = {4, 32, 2, 2, 0},
        [DG_ROLE_DENSE_UP] = {4, 16, 2, 0, 0},
        [DG_ROLE_DENSE_DOWN] = {4, 32, 1, 1, 0},
        [DG_ROLE_ROUTER] = {4, 16, 1, 2, 0},
        [DG_ROLE_EXPERT_UP] = {4, 32, 1, 0, 8},
        [DG_ROLE_EXPERT_DOWN] = {4, 32, 1, 0, 8},
        [DG_ROLE_HEAD] = {4, 64, 2, 0, 0},
        [DG_ROLE_ATTENTION] = {8, 8, 4, 1, 0},
        [DG_ROLE_WIDE_ATTENTION] = {8, 32, 2, 1, 0},
        [DG_ROLE_FLAT_ROWS] = {4, 64, 1, 4, 32},
    },
    {
        [DG_ROLE_QKV] = {4, 64, 2, 2, 0},
        [DG_ROLE_OUTPUT] = {4, 64, 2, 2, 0},
        [DG_ROLE_DENSE_UP] = {4, 128, 1, 0, 0},
        [DG_ROLE_DENSE_DOWN] = {4, 128, 1, 0, 0},
        [DG_ROLE_ROUTER] = {4, 16, 1, 2, 0},
        [DG_ROLE_EXPERT_UP] = {4, 64, 2, 4, 8},
        [DG_ROLE_EXPERT_DOWN] = {4, 64, 1, 6, 8},
        [DG_ROLE_HEAD] = {4, 128, 1, 0, 0},
        [DG_ROLE_ATTENTION] = {8, 32, 4, 1, 0},
        [DG_ROLE_WIDE_ATTENTION] = {8, 32, 2, 1, 0},
        [DG_ROLE_FLAT_ROWS] = {4, 128, 1, 4, 32},
    },
    {
        [DG_ROLE_QKV] = {4, 128, 1, 2, 0},
        [DG_ROLE_OUTPUT] = {4, 128, 1, 2, 0},
        [DG_ROLE_DENSE_UP] = {4, 128, 1, 0, 0},
        [DG_ROLE_DENSE_DOWN] = {4, 128, 1, 0, 0},
        [DG_ROLE_ROUTER] = {4, 32, 1, 3, 0},
        [DG_ROLE_EXPERT_UP] = {4, 128, 1, 4, 16},
        [DG_ROLE_EXPERT_DOWN] = {4, 128, 1, 2, 16},
        [DG_ROLE_HEAD] = {4, 128, 1, 0, 0},
        [DG_ROLE_ATTENTION] = {4, 32, 2, 2, 0},
        [DG_ROLE_WIDE_ATTENTION] = {8, 32, 2, 1, 0},
        [DG_ROLE_FLAT_ROWS] = {4, 128, 1, 4, 32},
    },
};

static bool attends(enum dg_role role)
{
    return role == DG_ROLE_ATTENTION || role == DG_ROLE_WIDE_ATTENTION;
}

static bool gathers(enum dg_role role)
{
    return role == DG_ROLE_EXPERT_UP || role == DG_ROLE_EXPERT_DOWN;
}

/* Attention keeps scores beside its sums, so more teams share out a head. */
static struct dg_tile attention_tile(const struct dg_features *features, enum dg_variant variant,
                                     enum dg_role role)
{
    bool few = dg_has_few_registers(features);
    struct dg_tile tile = dg_general_tile(features, variant, 1 + few);
    if (features->info.kind == DG_GPU_SOFTWARE)
        tile.columns = DG_NARROW_COLUMNS;
    else if (variant != DG_DIRECT)
        tile = (struct dg_tile){8, tile.columns, tile.depth, .fill = 2};
    if (variant != DG_STAGED || features->subgroup < 32)
        return tile;
    tile.depth = 2;
    tile.fill = 1;
    if (!dg_tile_is_legal(features, variant, role, tile))
        tile.columns = DG_NARROW_COLUMNS;
    return tile;
}

static struct dg_tile general_tile(const struct dg_features *features, enum dg_variant variant,
                                   enum dg_role role, uint32_t rows)
{
    if (attends(role))
        return attention_tile(features, variant, role);
    /* The router's weights are f32. */
    struct dg_tile tile = dg_general_tile(features, variant, role == DG_ROLE_ROUTER), larger = tile;
    if (gathers(role))
        tile.fill = 0;
    if (role == DG_ROLE_FLAT_ROWS) {
        tile.columns = dg_max(tile.columns, DG_NARROW_COLUMNS);
        tile.narrowest = DG_NARROW_COLUMNS;
    }
    if (variant != DG_STAGED || features->subgroup < 32 || role == DG_ROLE_ROUTER ||
        role == DG_ROLE_FLAT_ROWS)
        return tile;
    /* Staging a weight costs the same for any number of columns. */
    if (gathers(role)) {
        tile.fill = larger.fill = role == DG_ROLE_EXPERT_UP ? 4 : 6;
        larger.depth = role == DG_ROLE_EXPERT_UP ? 2 : 1;
    } else if (rows > tile.columns) {
        larger.columns *= 2;
    }
    return dg_tile_is_legal(features, variant, role, larger) ? larger : tile;
}

void dg_tuning_choose(struct dg_tuning *tuning, const struct dg_features *features, enum dg_variant variant)
{
    tuning->compute_units = features->compute_units;
    tuning->row_threads = features->info.kind == DG_GPU_SOFTWARE ? 64 : features->max_threads;
    tuning->cuts = variant != DG_DIRECT && features->info.kind != DG_GPU_SOFTWARE;
    memcpy(tuning->tiles, direct_tiles, sizeof direct_tiles);
    tuning->measured =
        variant == DG_DIRECT && (strstr(features->info.name, "H100") || strstr(features->info.name, "H200"));
    /* Mesa's drivers give each of 1,024 invocations too few registers for it. */
    tuning->sampler_threads = tuning->measured ? tuning->row_threads : dg_min(tuning->row_threads, 512);
    tuning->unquantised_columns = variant == DG_DIRECT && !dg_is_nvk(features)             ? UINT32_MAX
                                  : variant == DG_SCALAR && dg_has_few_registers(features) ? DG_MIN_COLUMNS
                                                                                           : 64;
    if (variant != DG_DIRECT)
        dg_tuning_choose_general(tuning, features, variant);
}

void dg_tuning_choose_general(struct dg_tuning *tuning, const struct dg_features *features,
                              enum dg_variant variant)
{
    for (uint32_t size = 0; size < DG_SIZE_COUNT; size++)
        for (enum dg_role role = 0; role < DG_ROLE_COUNT; role++)
            tuning->tiles[size][role] = general_tile(features, variant, role, dg_size_limits[size]);
}

/* The columns, and the staged variant's operands. The margin is for the small arrays beside them. */
static uint32_t shared_bytes(enum dg_variant variant, enum dg_role role, struct dg_tile tile)
{
    enum { MARGIN = 2048 };
    if (variant == DG_DIRECT && attends(role))
        return DG_ATTENTION_BYTES + tile.columns * 16 + MARGIN;
    uint32_t kept_queries = role == DG_ROLE_ATTENTION ? 2 : 0;
    uint32_t steps = attends(role) ? tile.teams / 2 + kept_queries : 2 * dg_max(tile.depth, 1);
    uint32_t words =
        (variant == DG_SCALAR && !attends(role)) || (variant == DG_PACKED && role == DG_ROLE_FLAT_ROWS)
            ? steps * 16
            : steps * 8 + 1;
    return tile.columns * words * 16 + (variant == DG_STAGED ? tile.teams * 32 * 80 : 0) + MARGIN;
}

bool dg_tile_is_legal(const struct dg_features *features, enum dg_variant variant, enum dg_role role,
                      struct dg_tile tile)
{
    uint32_t unit = dg_fewest_columns(features, variant);
    uint32_t most_columns = attends(role) ? tile.teams * 8 : dg_is_portable(variant) ? 64 : 128;
    uint32_t most_depth = dg_is_portable(variant) ? 1 : variant == DG_DIRECT && attends(role) ? 4 : 2;
    return (tile.teams == 4 || tile.teams == 8) && tile.columns >= unit && tile.columns % unit == 0 &&
           tile.columns <= most_columns && tile.depth >= (variant == DG_DIRECT) && tile.depth <= most_depth &&
           (role != DG_ROLE_EXPERT_UP || tile.narrowest >= unit) &&
           shared_bytes(variant, role, tile) <= features->properties.limits.maxComputeSharedMemorySize;
}

uint32_t dg_size_of(uint32_t rows)
{
    uint32_t size = 0;
    while (rows > dg_size_limits[size])
        size++;
    return size;
}

struct dg_tile dg_tile_for(const struct dg_tuning *tuning, enum dg_role role, uint32_t rows)
{
    uint32_t size = dg_size_of(rows);
    struct dg_tile tile = tuning->tiles[size][role];
    if (tuning->decodes && rows <= DG_VECTOR_ROWS) {
        if (role < DG_ROLE_HEAD) {
            tile = DG_VECTOR_TILE;
            tile.depth = role == DG_ROLE_ROUTER ? 1 : tile.depth;
            return tile;
        }
        if (attends(role))
            tile.columns = dg_min(tile.columns, tuning->tiles[size][DG_ROLE_ATTENTION].columns);
        /* The head has rows enough to fill any device, and the sampler needs its peaks. */
        if (role == DG_ROLE_HEAD)
            tile.columns = dg_min(tile.columns, DG_NARROW_COLUMNS);
    }
    if (role == DG_ROLE_EXPERT_DOWN) {
        tile.columns = tuning->tiles[size][DG_ROLE_EXPERT_UP].columns;
        tile.narrowest = tuning->tiles[size][DG_ROLE_EXPERT_UP].narrowest;
    }
    if (tuning->unquantised && !attends(role))
        tile.columns = dg_min(tile.columns, dg_max(tuning->unquantised_columns, tile.narrowest));
    return tile;
}
