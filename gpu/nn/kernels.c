/* Sends each operation to its kernels, and has the simple ones. */
#include "gpu/nn/lowering.h"

enum { MOMENT_THREADS = 128, MIN_PART_ROWS = 64, MAX_PARTS = 512 };
enum { CLEAR_THREADS = 128, CLEAR_WORKGROUPS = 1024, SIGNAL_THREADS = 128, PATCH_THREADS = 128 };

/* Moments. `span` is the rows of a part, and the second kernel has the parts as `picks`. */

static void lower_moments(struct dg_nn_list *list, struct dg_nn_op *op)
{
    op->span = dg_max(dg_ceil_div(op->x.rows, MAX_PARTS), MIN_PART_ROWS);
    struct dg_nn_op first = {.kind = PART_MOMENTS, .name = op->name, .x = op->x, .span = op->span};
    op->picks = first.out =
        dg_nn_temporary(list, 2 * (uint64_t)dg_ceil_div(op->x.rows, op->span), op->channels);
    dg_nn_append(list, &first);
    dg_nn_append(list, op);
}

static void dispatch_moments(struct dg_commands *commands, const struct dg_nn_op *op)
{
    bool is_first = op->kind == PART_MOMENTS;
    struct dg_nn_moments_args args = {.x = dg_nn_address(op->x),
                                      .parts = dg_nn_address(is_first ? op->out : op->picks),
                                      .gain = dg_nn_address(op->gain),
                                      .bias = dg_nn_address(op->bias),
                                      .outputs = dg_nn_address(op->out),
                                      .x_stride = op->x.stride,
                                      .rows = op->x.rows,
                                      .part_rows = op->span,
                                      .channels = op->x.channels,
                                      .width = op->width,
                                      .epsilon = op->epsilon};
    struct dg_kernel kernel = {
        is_first ? &dg_nn_part_moments_shader : &dg_nn_moments_shader,
        {.threads = MOMENT_THREADS, .epilogue = ragged_unless(!is_first || is_aligned(op->x))}};
    struct dg_grid grid = is_first
                              ? grid_of(dg_ceil_div(args.channels, DG_NN_MOMENT_CHANNELS), op->out.rows / 2)
                              : grid_of(args.channels / op->width, 1);
    dg_commands_dispatch(commands, &kernel, grid, &args, sizeof args);
}

void dg_gpu_nn_dispatch_clear(struct dg_commands *commands, uint64_t address, uint32_t count, uint32_t word)
{
    struct dg_nn_clear_args args = {address, count, word};
    struct dg_grid grid = {dg_min(dg_ceil_div(count, CLEAR_THREADS), CLEAR_WORKGROUPS), 1, 1};
    dg_commands_dispatch(commands, &(struct dg_kernel){&dg_nn_clear_shader, {.threads = CLEAR_THREADS}}, grid,
                         &args, sizeof args);
}

/* An LSTM reads its own result, as `plus`, which is first marked as unwritten. */

static void lower_lstm(struct dg_nn_list *list, struct dg_nn_op *op)
{
    dg_nn_append(list, &(struct dg_nn_op){.kind = CLEAR, .name = "clearing", .out = op->out});
    op->plus = op->out;
    dg_nn_append(list, op);
}

static void dispatch_lstm(struct dg_commands *commands, const struct dg_gpu_nn *gpu,
                          const struct dg_nn_op *op)
{
    struct dg_packed matrix = dg_gpu_nn_packed(op->layer);
    struct dg_nn_lstm_args args = {.weights = matrix.address,
                                   .gates = dg_nn_address(op->x),
                                   .outputs = dg_nn_address(op->out),
                                   .gate_stride = op->x.stride,
                                   .rows = op->rows,
                                   .cells = op->width,
                                   .patience = gpu->tuning.lstm_patience};
    struct dg_kernel kernel = {&dg_nn_lstm_shader,
                               {.threads = dg_min(gpu->tuning.lstm_threads, 4 * matrix.steps * 32),
                                .type = matrix.type,
                                .depth = 1,
                                .width = matrix.steps * DG_STEP_VALUES}};
    dg_commands_dispatch(commands, &kernel, (struct dg_grid){op->width / DG_STRIP_ROWS, 2, 1}, &args,
                         sizeof args);
}

static void dispatch_signal(struct dg_commands *commands, const struct dg_nn_op *op)
{
    struct dg_nn_signal_args args = {
        .x = dg_nn_address(op->x),
        .table = dg_nn_address(op->turns),
        .weights = dg_nn_address(op->gain),
        .outputs = dg_nn_address(op->out),
        .x_stride = op->x.stride,
        .rows = op->x.rows,
        .channels = op->channels,
        .width = op->turns.channels,
        .span = op->span,
        .items = op->kind == DG_NN_PHASES ? op->channels : op->rows * dg_ceil_div(op->channels, 2),
        .scale = op->scale,
        .shift = op->shift,
        .epsilon = op->epsilon};
    struct dg_kernel kernel = {&dg_nn_signal_shader,
                               {.threads = SIGNAL_THREADS, .epilogue = op->kind - DG_NN_PHASES}};
    dg_commands_dispatch(commands, &kernel, grid_of(dg_ceil_div(args.items, SIGNAL_THREADS), 1), &args,
                         sizeof args);
}

/* An image crosses as it is, with four bytes in the place of a value. */

static void lower_patches(struct dg_nn_list *list, struct dg_nn_op *op)
{
    struct dg_nn_op bytes = *op;
    bytes.channels /= sizeof(float);
    op->x = bytes.out = dg_nn_temporary(list, bytes.rows, bytes.channels);
    op->kind = PATCHES;
    op->name = "patches";
    dg_nn_append(list, &bytes);
    dg_nn_append(list, op);
}

static void dispatch_patches(struct dg_commands *commands, const struct dg_nn_op *op)
{
    struct dg_nn_patches_args args = {dg_nn_address(op->x), dg_nn_address(op->out), op->rows, op->width,
                                      op->span};
    dg_commands_dispatch(commands, &(struct dg_kernel){&dg_nn_patches_shader, {.threads = PATCH_THREADS}},
                         grid_of(op->rows, 1), &args, sizeof args);
}

static void lower_map(struct dg_nn_list *list, struct dg_nn_op *op)
{
    if (dg_gpu_nn_fold_into_few_rows(list, op) || dg_gpu_nn_fold_gate(list, op))
        return;
    dg_gpu_nn_pack_source(list, op);
    dg_gpu_nn_lower_map(list, op);
}

void dg_gpu_nn_lower(struct dg_nn_list *list, struct dg_nn_op *op)
{
    if (op->kind == DG_NN_MAP)
        lower_map(list, op);
    else if (op->kind == DG_NN_PRODUCT)
        dg_gpu_nn_lower_product(list, op);
    else if (op->kind == DG_NN_MOMENTS)
        lower_moments(list, op);
    else if (op->kind == DG_NN_ATTENTION)
        dg_gpu_nn_lower_attention(list, op);
    else if (op->kind == DG_NN_LSTM)
        lower_lstm(list, op);
    else if (op->kind == DG_NN_INPUT && op->span)
        lower_patches(list, op);
    else
        dg_nn_append(list, op);
}

int dg_gpu_nn_dispatch(struct dg_commands *commands, struct dg_gpu_nn_list *list, const struct dg_nn_op *op,
                       struct dg_error *error)
{
    struct dg_gpu_nn *gpu = gpu_of(&list->list);
    if (op->kind == DG_NN_PRODUCT)
        return dg_gpu_nn_dispatch_product(commands, gpu, op, error);
    if (op->kind == DG_NN_ATTENTION || op->kind == MERGE)
        return dg_gpu_nn_dispatch_attention(commands, gpu, op, error);
    if (op->kind == DG_NN_MAP)
        dg_gpu_nn_dispatch_map(commands, list, op);
    else if (op->kind == DG_NN_MOMENTS || op->kind == PART_MOMENTS)
        dispatch_moments(commands, op);
    else if (op->kind == HEADS || op->kind == TRANSPOSED_HEADS)
        dg_gpu_nn_dispatch_heads(commands, gpu, op);
    else if (op->kind == PATCHES)
        dispatch_patches(commands, op);
    else if (op->kind == FETCH)
        dg_commands_copy(commands, &list->memory, dg_nn_address(op->out), op->layer->held, op->layer->address,
                         op->out.channels * sizeof(float));
    else if (op->kind == CLEAR)
        dg_gpu_nn_dispatch_clear(commands, dg_nn_address(op->out), op->out.storage->values, DG_NN_UNWRITTEN);
    else if (op->kind == DG_NN_LSTM)
        dispatch_lstm(commands, gpu, op);
    else
        dispatch_signal(commands, op);
    return 0;
}
