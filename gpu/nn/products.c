/* Products: in tiles of rows that were rounded to f16. */
#include "gpu/nn/lowering.h"

enum {
    WIDEST_LINEAR_TILE = 96, /* on an H200 a wider one is slower */
    TILE_OVERHEAD = 48,      /* what a step of a product costs apart from its columns, as a number of them */
    FEWEST_PACKED_ROWS = 32, /* above what nn_few_rows.comp takes, which may do the norm itself */
};

/* The sources of a tiled product that hold its matrices, if the network is offloaded. */
enum { FETCHED = DG_NN_SOURCES - 1, FETCHED_PARTNER = FETCHED - 2 };

_Static_assert(DG_NN_TAPS == DG_NN_MAX_TAPS, "the shader has room for every tap");

/* A copy of an offloaded matrix, which every tile reads again. It waits for the product's rows, so that few
 * such copies are on the device at a time. */
static struct dg_nn_tensor fetched(struct dg_nn_list *list, const struct dg_nn_op *product)
{
    struct dg_nn_op op = {.kind = FETCH, .name = "fetch", .picks = product->picks, .layer = product->layer};
    op.out = dg_nn_temporary(list, 1, dg_gpu_nn_layer_bytes(list->nn, op.layer) / sizeof(float));
    dg_nn_append(list, &op);
    return op.out;
}

static uint64_t weights_of(const struct dg_nn_layer *layer, struct dg_nn_tensor fetched)
{
    return fetched.storage ? dg_nn_address(fetched) : layer->address;
}

/* A tiled product has its rounded rows in place of `x`, as `picks`. */
void dg_gpu_nn_lower_product(struct dg_nn_list *list, struct dg_nn_op *op)
{
    if (dg_gpu_nn_lower_few_rows(list, op))
        return;
    op->picks = dg_gpu_nn_rounded(list, op->x);
    op->x.storage = NULL;
    if (list->nn->offloaded)
        op->sources[FETCHED] = fetched(list, op);
    dg_nn_append(list, op);
}

/* The tiled product that makes `x` for one reader, and does nothing else. */
static struct dg_nn_op *bare_product(const struct dg_nn_list *list, struct dg_nn_tensor x)
{
    struct dg_nn_op *op = maker_of(list, x);
    bool bare = op && op->kind == DG_NN_PRODUCT && !takes_few_rows(op) && x.storage->readers == 1 &&
                !op->parts && !op->bias.storage && !dg_nn_has_window(op);
    return bare ? op : NULL;
}

/* An FFN's gate and up products have the same rows, so one kernel makes both and multiplies them. */
bool dg_gpu_nn_fold_gate(struct dg_nn_list *list, const struct dg_nn_op *map)
{
    struct dg_nn_op *gate = bare_product(list, map->x), *up = bare_product(list, map->times);
    if (map->parts != (DG_NN_ACTIVATE | DG_NN_TIMES) || map->activation >= DG_NN_LEAKY_RELU || !gate || !up ||
        !dg_gpu_nn_could_gate(gpu_of(list), gate->layer) || !dg_gpu_nn_could_gate(gpu_of(list), up->layer) ||
        gate->picks.storage != up->picks.storage ||
        dg_gpu_nn_packed(gate->layer).type != dg_gpu_nn_packed(up->layer).type)
        return false;
    struct dg_nn_op both = *gate;
    both.name = "gated linear";
    both.parts = map->parts;
    both.activation = map->activation;
    both.partner = up->layer;
    both.sources[FETCHED_PARTNER] = up->sources[FETCHED];
    both.out = map->out;
    gate->out = up->out = DG_NN_NONE;
    dg_nn_append(list, &both);
    return true;
}

/* An RMS norm waits for memory, so a product that only it reads writes half as much. */
void dg_gpu_nn_pack_source(struct dg_nn_list *list, struct dg_nn_op *map)
{
    struct dg_nn_op *product = bare_product(list, map->x);
    if (!product || map->parts % DG_NN_GAIN != DG_NN_NORM || map->width % 8 || map->rows < FEWEST_PACKED_ROWS)
        return;
    map->x = dg_nn_temporary(list, map->rows, map->channels / 2);
    map->x.channels = map->channels;
    product->out = map->x;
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
    if (op->partner && !takes_few_rows(op)) {
        bool aligned = op->parts & DG_NN_HALVES ? op->channels % 4 == 0 : is_aligned(op->out);
        constants.epilogue = ragged_unless(aligned) | op->parts | op->activation << DG_NN_ACTIVATION_SHIFT;
    }
    constants.epilogue |= packed_sums_if(op->out);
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
    struct dg_nn_product_args args = {
        .weights = weights_of(op->layer, op->sources[FETCHED]),
        .partner = op->partner ? weights_of(op->partner, op->sources[FETCHED_PARTNER]) : 0,
        .inputs = inputs,
        .exponents = inputs + (uint64_t)op->x.rows * input_stride * sizeof(uint16_t),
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
    if (op->partner && op->parts & DG_NN_HALVES) {
        /* An input is below 2^15 units, and |activation(x)| <= |x|. */
        args.output_stride = dg_round_up(op->channels, DG_STEP_VALUES);
        args.scale = op->layer->longest_row * op->partner->longest_row * (float)op->x.channels * 0x1p30F;
    }
    uint32_t blocks = dg_ceil_div(matrix.strips, gpu->tuning.teams);
    uint32_t columns = op->partner ? gpu->tuning.gated_tile : quickest_tile(gpu, op, blocks);
    struct dg_kernel kernel = product_kernel(&gpu->tuning, op, matrix.type, columns);
    struct dg_grid grid = grid_of(dg_ceil_div(op->rows, columns), blocks);
    dg_commands_dispatch(commands, &kernel, grid, &args, sizeof args);
    return gpu->tuning.software || op->partner ? 0 : want_other_sizes(gpu, op, matrix.type, error);
}
