/* Products: in tiles of rows that were rounded to f16. */
#include "gpu/nn/lowering.h"

enum {
    WIDEST_LINEAR_TILE = 96, /* on an H200 a wider one is slower */
    TILE_OVERHEAD = 48,      /* what a step of a product costs apart from its columns, as a number of them */
};

_Static_assert(DG_NN_TAPS == DG_NN_MAX_TAPS, "the shader has room for every tap");

static struct dg_nn_tensor halves_for(struct dg_nn_list *list, struct dg_nn_tensor x)
{
    return dg_nn_temporary(list, x.rows, dg_round_up(x.channels, DG_STEP_VALUES) / 2 + 1);
}

/* The map that makes all of x, in whole rows, or NULL. */
static struct dg_nn_op *map_that_makes(const struct dg_nn_list *list, struct dg_nn_tensor x)
{
    struct dg_nn_op *maker =
        dg_nn_is_whole(x) && x.storage->writer ? &list->ops[x.storage->writer - 1] : NULL;
    bool fits =
        maker && maker->kind == DG_NN_MAP && maker->channels == x.channels && maker->width == x.channels;
    return fits ? maker : NULL;
}

/* `x` as a tiled product takes it. A map that makes x writes that too, and no f32 if only products read it.
 */
static struct dg_nn_tensor rounded(struct dg_nn_list *list, struct dg_nn_tensor x)
{
    struct dg_nn_storage *storage = x.storage;
    bool lasts = dg_nn_is_whole(x) && storage->life == DG_NN_TEMPORARY;
    struct dg_nn_op *maker = map_that_makes(list, x);
    if (maker && x.channels <= MAX_RUN) {
        if (!maker->extra.storage)
            maker->extra = halves_for(list, x);
        if (--storage->readers == 0)
            maker->out = DG_NN_NONE;
        return maker->extra;
    }
    if (lasts && storage->copy.rows == x.rows)
        return storage->copy;
    struct dg_nn_op op = {.kind = DG_NN_MAP,
                          .name = "rounding",
                          .x = x,
                          .rows = x.rows,
                          .channels = x.channels,
                          .width = x.channels};
    op.extra = halves_for(list, x);
    dg_gpu_nn_lower_map(list, &op);
    if (lasts)
        storage->copy = op.extra;
    return op.extra;
}

/* A tiled product has its rounded rows in place of `x`, as `picks`. */
void dg_gpu_nn_lower_product(struct dg_nn_list *list, struct dg_nn_op *op)
{
    if (dg_gpu_nn_lower_few_rows(list, op))
        return;
    op->picks = rounded(list, op->x);
    op->x.storage = NULL;
    dg_nn_append(list, op);
}

/* The workgroups that a compute unit gets take their turns. */
static uint32_t quickest_tile(const struct dg_gpu_nn *gpu, const struct dg_nn_op *op, uint32_t blocks)
{
    const uint32_t *tile = gpu->tuning.tiles;
    uint32_t best = *tile, least = UINT32_MAX;
    do {
        uint32_t turns =
            dg_ceil_div(dg_ceil_div(op->rows, *tile) * blocks, gpu->vulkan->features.compute_units);
        if (turns * (*tile + TILE_OVERHEAD) < least &&
            (*tile <= WIDEST_LINEAR_TILE || dg_nn_has_window(op))) {
            least = turns * (*tile + TILE_OVERHEAD);
            best = *tile;
        }
    } while (++tile < gpu->tuning.tiles + DG_NN_MAX_TILES && *tile);
    return best;
}

static struct dg_kernel product_kernel(const struct dg_nn_tuning *tuning, const struct dg_nn_op *op,
                                       enum dg_type type, uint32_t columns)
{
    struct dg_constants constants = {
        .type = type,
        .columns = columns,
        .epilogue = ragged_unless(!tuning->software && is_aligned(op->out) && is_aligned(op->plus))};
    constants.threads = tuning->teams * 32;
    constants.depth = DG_BITS(type) <= tuning->ahead_bits;
    constants.gathered = dg_nn_has_window(op);
    return (struct dg_kernel){&dg_nn_product_shader, constants};
}

static int want_other_sizes(struct dg_gpu_nn *gpu, const struct dg_nn_op *op, enum dg_type type,
                            struct dg_error *error)
{
    for (uint32_t i = 0; i < DG_NN_MAX_TILES && gpu->tuning.tiles[i]; i++) {
        struct dg_kernel kernel = product_kernel(&gpu->tuning, op, type, gpu->tuning.tiles[i]);
        if (dg_pipelines_want(gpu->pipelines, &kernel, error))
            return -1;
    }
    return dg_gpu_nn_want_few_rows(gpu, op, error);
}

int dg_gpu_nn_dispatch_product(struct dg_commands *commands, struct dg_gpu_nn *gpu, const struct dg_nn_op *op,
                               struct dg_error *error)
{
    struct dg_packed matrix = dg_gpu_nn_packed(op->layer);
    const struct dg_nn_window *window = &op->window;
    if (takes_few_rows(op)) {
        dg_gpu_nn_dispatch_few_rows(commands, gpu, op);
        return gpu->tuning.software ? 0 : want_other_sizes(gpu, op, matrix.type, error);
    }
    uint32_t input_stride = dg_round_up(op->x.channels, DG_STEP_VALUES);
    uint64_t inputs = dg_nn_address(op->picks);
    struct dg_nn_product_args args = {.weights = matrix.address,
                                      .inputs = inputs,
                                      .exponents =
                                          inputs + (uint64_t)op->x.rows * input_stride * sizeof(uint16_t),
                                      .bias = dg_nn_address(op->bias),
                                      .plus = dg_nn_address(op->plus),
                                      .outputs = dg_nn_address(op->out),
                                      .rows = op->rows,
                                      .channels = op->channels,
                                      .steps = matrix.steps,
                                      .input_stride = input_stride,
                                      .plus_stride = op->plus.stride,
                                      .output_stride = op->out.stride,
                                      .taps = op->layer->taps,
                                      .width = window->width,
                                      .height = window->height,
                                      .out_width = window->out_width,
                                      .kernel = window->kernel,
                                      .stride = window->stride,
                                      .dilation = window->dilation,
                                      .left = window->left,
                                      .top = window->top,
                                      .scale = op->scale,
                                      .shift = op->shift};
    uint32_t blocks = dg_ceil_div(matrix.strips, gpu->tuning.teams);
    uint32_t columns = quickest_tile(gpu, op, blocks);
    struct dg_kernel kernel = product_kernel(&gpu->tuning, op, matrix.type, columns);
    struct dg_grid grid = grid_of(dg_ceil_div(op->rows, columns), blocks);
    dg_commands_dispatch(commands, &kernel, grid, &args, sizeof args);
    return gpu->tuning.software ? 0 : want_other_sizes(gpu, op, matrix.type, error);
}
