#include "gpu/product.h"

#include "gpu/sizes.h"

enum { MIN_PART_STEPS = 2, MAX_PARTS = 8 };

uint32_t dg_block_rows(struct dg_tile tile)
{
    return tile.teams * tile.strips * DG_STRIP_ROWS;
}

uint32_t dg_product_parts(const struct dg_tuning *tuning, struct dg_tile tile, uint32_t columns,
                          uint32_t rows, uint32_t steps, uint64_t room)
{
    if (dg_is_vector(tile))
        return 1;
    uint32_t workgroups = dg_ceil_div(columns, tile.columns) * dg_ceil_div(rows, dg_block_rows(tile));
    uint32_t most = dg_min(dg_min(steps / dg_max(tile.depth, MIN_PART_STEPS), MAX_PARTS),
                           (uint32_t)(room / columns / rows));
    return dg_parts_for(tuning, tile, workgroups, most);
}

/* Two rounds of weights must fit the registers. */
static uint32_t depth_for(uint32_t depth, enum dg_type type)
{
    return dg_min(depth, DG_BITS(type) > 8 ? 1 : DG_BITS(type) == 8 ? 2 : 4);
}

void dg_product_dispatch(struct dg_program *program, const struct dg_product *product)
{
    const struct dg_packed *matrix = product->matrix;
    struct dg_tile tile = product->tile;
    bool gathered = product->picks_per_input != 0;
    struct dg_kernel kernel = {dg_is_vector(tile) ? DG_SHADER_MATVEC : DG_SHADER_MATMUL,
                               {.threads = tile.teams * 32,
                                .type = matrix->type,
                                .strips = tile.strips,
                                .columns = tile.columns,
                                .depth = depth_for(tile.depth, matrix->type),
                                .epilogue = product->epilogue,
                                .gathered = gathered}};
    struct dg_matmul_args args = {.weights = matrix->address,
                                  .inputs = product->inputs,
                                  .outputs = product->outputs,
                                  .tiles = product->tiles,
                                  .peaks = product->peaks,
                                  .spilled = product->spilled,
                                  .resident = matrix->count,
                                  .rows = matrix->rows,
                                  .strips = matrix->strips,
                                  .steps = matrix->steps,
                                  .columns = product->columns,
                                  .output_stride = product->output_stride,
                                  .part_stride = product->columns * product->output_stride,
                                  .tile_words = product->tile_words,
                                  .picks_per_input = product->picks_per_input,
                                  .scale = 1 / product->input_scale,
                                  .output_scale = product->output_scale};
    uint32_t blocks = dg_ceil_div(matrix->rows, dg_block_rows(tile));
    struct dg_grid grid = {dg_ceil_div(product->columns, tile.columns), blocks, dg_max(product->parts, 1)};
    if (dg_is_vector(tile))
        grid = (struct dg_grid){product->columns, matrix->strips, 1};
    else if (gathered)
        grid = (struct dg_grid){blocks, product->columns, 1};
    dg_program_dispatch(program, &kernel, grid, &args, sizeof args);
}
