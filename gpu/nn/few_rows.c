/* Linear layers on few rows, which nn_few_rows.comp runs together with the maps on either side. Such a
 * product may have the parts NORM and GAIN, which come before it, and any from ROPE on. With TIMES it is a
 * gate, and multiplies by the product of `partner` with the same x. */
#include "gpu/nn/lowering.h"

enum { FEW_ROWS = 8, BEFORE = DG_NN_NORM | DG_NN_GAIN };

static bool could_take_few_rows(const struct dg_gpu_nn *gpu, const struct dg_nn_op *op)
{
    return !dg_nn_has_window(op) && op->layer->shape.inputs % DG_STEP_VALUES == 0 &&
           DG_BITS(dg_gpu_nn_packed(op->layer).type) <= gpu->tuning.few_bits;
}

bool dg_gpu_nn_lower_few_rows(struct dg_nn_list *list, struct dg_nn_op *op)
{
    if (op->rows > FEW_ROWS || !could_take_few_rows(gpu_of(list), op) || !is_aligned(op->x))
        return false;
    struct dg_nn_op *norm = maker_of(list, op->x);
    if (norm && norm->kind == DG_NN_MAP && (norm->parts | DG_NN_GAIN) == BEFORE &&
        norm->width == norm->channels && is_aligned(norm->x) && is_aligned(norm->gain)) {
        if (--op->x.storage->readers == 0)
            norm->out = DG_NN_NONE;
        op->x = norm->x;
        op->gain = norm->gain;
        op->epsilon = norm->epsilon;
        op->parts |= norm->parts;
    }
    dg_nn_append(list, op);
    return true;
}

/* The product that makes `x` for one reader, and does nothing after its bias. */
static struct dg_nn_op *bare_product(const struct dg_nn_list *list, struct dg_nn_tensor x)
{
    struct dg_nn_op *maker = maker_of(list, x);
    return maker && takes_few_rows(maker) && x.storage->readers == 1 && !(maker->parts & ~BEFORE) ? maker
                                                                                                  : NULL;
}

static bool is_same(struct dg_nn_tensor a, struct dg_nn_tensor b)
{
    return !memcmp(&a, &b, sizeof a);
}

static bool can_gate(const struct dg_nn_op *gate, const struct dg_nn_op *partner)
{
    return partner && !partner->bias.storage && is_same(gate->x, partner->x) &&
           is_same(gate->gain, partner->gain) && gate->parts == partner->parts &&
           gate->epsilon == partner->epsilon &&
           dg_gpu_nn_packed(gate->layer).type == dg_gpu_nn_packed(partner->layer).type;
}

static bool can_turn(const struct dg_nn_op *product, const struct dg_nn_op *map)
{
    return !product->bias.storage && !(map->parts & DG_NN_TIMES) && map->span % 8 == 0 &&
           map->turns.stride == map->span && is_aligned(map->turns);
}

bool dg_gpu_nn_fold_into_few_rows(struct dg_nn_list *list, const struct dg_nn_op *map)
{
    struct dg_nn_op *product = bare_product(list, map->x), *partner = bare_product(list, map->times);
    if (!product || map->parts % DG_NN_ROPE || map->activation >= DG_NN_LEAKY_RELU ||
        map->places.stride > 1 || (map->parts & DG_NN_ROPE && !can_turn(product, map)) ||
        (map->parts & DG_NN_TIMES && !can_gate(product, partner)))
        return false;
    struct dg_nn_op both = *map;
    both.kind = DG_NN_PRODUCT;
    both.name = product->name;
    both.parts |= product->parts;
    both.x = product->x;
    both.gain = product->gain;
    both.bias = product->bias;
    both.epsilon = product->epsilon;
    both.layer = product->layer;
    both.window = product->window;
    both.times = product->out = DG_NN_NONE;
    if (partner) {
        both.partner = partner->layer;
        partner->out = DG_NN_NONE;
    }
    dg_nn_append(list, &both);
    return true;
}

/* The order of a row's sums does not depend on the number of rows. The products that follow a norm are wide,
 * or run side by side. Any other may have too few workgroups for the device, and so has larger ones. */
static struct dg_kernel kernel_for(const struct dg_gpu_nn *gpu, const struct dg_nn_op *op, uint32_t rows,
                                   bool normed)
{
    const struct dg_nn_tuning *tuning = &gpu->tuning;
    enum dg_type type = dg_gpu_nn_packed(op->layer).type;
    uint32_t columns = gpu->pipelines->variant == DG_DIRECT || rows > 4 ? FEW_ROWS : dg_round_up(rows, 2);
    bool aligned = !tuning->software && is_aligned(op->out) && is_aligned(op->plus);
    return (struct dg_kernel){&dg_nn_few_rows_shader,
                              {.threads = tuning->few_threads * (normed ? 1 : tuning->few_lone_factor),
                               .type = type,
                               .columns = dg_min(columns, tuning->few_rows),
                               .depth = DG_BITS(type) > 16 ? 1 : tuning->few_depth,
                               .epilogue = ragged_unless(aligned),
                               .width = tuning->few_outputs}};
}

int dg_gpu_nn_want_few_rows(struct dg_gpu_nn *gpu, const struct dg_nn_op *op, struct dg_error *error)
{
    for (uint32_t rows = 2; could_take_few_rows(gpu, op) && rows <= gpu->tuning.few_rows; rows *= 2)
        for (int normed = 0; normed < 2; normed++) {
            struct dg_kernel kernel = kernel_for(gpu, op, rows, normed);
            if (dg_pipelines_want(gpu->pipelines, &kernel, error))
                return -1;
        }
    return 0;
}

void dg_gpu_nn_dispatch_few_rows(struct dg_commands *commands, const struct dg_gpu_nn *gpu,
                                 const struct dg_nn_op *op)
{
    struct dg_nn_few_rows_args args = {.weights = op->layer->address,
                                       .partners = (op->partner ? op->partner : op->layer)->address,
                                       .inputs = dg_nn_address(op->x),
                                       .gain = dg_nn_address(op->gain),
                                       .bias = dg_nn_address(op->bias),
                                       .turns = dg_nn_address(op->turns),
                                       .plus = dg_nn_address(op->plus),
                                       .places = dg_nn_address(op->places),
                                       .outputs = dg_nn_address(op->out),
                                       .rows = op->rows,
                                       .channels = op->channels,
                                       .steps = op->x.channels / DG_STEP_VALUES,
                                       .input_stride = op->x.stride,
                                       .plus_stride = op->plus.stride,
                                       .output_stride = op->out.stride,
                                       .last_output = op->out.rows - 1,
                                       .parts = op->parts,
                                       .span = op->span,
                                       .activation = op->activation,
                                       .epsilon = op->epsilon,
                                       .scale = op->scale,
                                       .shift = op->shift};
    struct dg_kernel kernel = kernel_for(gpu, op, op->rows, op->parts & DG_NN_NORM);
    uint32_t columns = kernel.constants.columns, outputs = kernel.constants.width / (op->partner ? 2 : 1);
    dg_commands_dispatch(commands, &kernel,
                         grid_of(dg_ceil_div(op->channels, outputs), dg_ceil_div(op->rows, columns)), &args,
                         sizeof args);
}
