/* Maps, which nn_map.comp runs. */
#include "gpu/nn/lowering.h"

_Static_assert(DG_NN_FLOATS == 2 * DG_NN_SCATTER, "the shader's own parts follow the others");
_Static_assert(sizeof(struct dg_nn_map_args) % 16 == 0, "each map's arguments are aligned");

static bool needs_whole_runs(const struct dg_nn_op *op)
{
    return op->parts & (DG_NN_NORM | DG_NN_ROPE) || op->extra.storage;
}

void dg_gpu_nn_lower_map(struct dg_nn_list *list, const struct dg_nn_op *op)
{
    refuse_above(list, op, op->width,
                 op->parts & DG_NN_ROPE ? MAX_HEAD
                 : needs_whole_runs(op) ? MAX_RUN
                                        : DG_NN_MAX_ROWS);
    list->reserved += sizeof(struct dg_nn_map_args);
    dg_nn_append(list, op);
}

static uint32_t parts_of(const struct dg_nn_op *op)
{
    const struct dg_nn_tensor quads[] = {op->x, op->gain, op->bias, op->alpha, op->times, op->plus, op->out};
    bool aligned = op->width % 4 == 0;
    for (size_t i = 0; i < sizeof quads / sizeof *quads; i++)
        aligned &= is_aligned(quads[i]);
    return op->parts | (op->out.storage ? DG_NN_FLOATS : 0) | (op->extra.storage ? DG_NN_HALVES : 0) |
           packed_sums_if(op->x) | ragged_unless(aligned);
}

void dg_gpu_nn_dispatch_map(struct dg_commands *commands, struct dg_gpu_nn_list *list,
                            const struct dg_nn_op *op)
{
    const struct dg_nn_tuning *tuning = &gpu_of(&list->list)->tuning;
    uint32_t quads = dg_ceil_div(op->extra.storage ? dg_round_up(op->width, DG_STEP_VALUES) : op->width, 4);
    uint32_t lanes = 1, runs = op->channels / op->width, parts = parts_of(op);
    while (lanes < tuning->row_threads && lanes * tuning->row_quads < quads)
        lanes *= 2;
    uint32_t depth = needs_whole_runs(op) ? dg_ceil_div(quads, lanes) : tuning->row_quads;
    struct dg_kernel kernel = {&dg_nn_map_shader,
                               {.threads = tuning->row_threads, .depth = depth, .epilogue = parts}};
    if (tuning->software && depth <= tuning->row_quads) {
        kernel.constants.depth = depth = tuning->row_quads;
        kernel.constants.epilogue |= DG_NN_PACKED_SUMS | DG_NN_RENORM | (DG_NN_RAGGED - 1);
    }
    size_t offset = list->maps++ * sizeof(struct dg_nn_map_args);
    *(struct dg_nn_map_args *)(list->staging.map + offset) =
        (struct dg_nn_map_args){.x = dg_nn_address(op->x),
                                .picks = dg_nn_address(op->picks),
                                .gain = dg_nn_address(op->gain),
                                .bias = dg_nn_address(op->bias),
                                .turns = dg_nn_address(op->turns),
                                .alpha = dg_nn_address(op->alpha),
                                .times = dg_nn_address(op->times),
                                .plus = dg_nn_address(op->plus),
                                .places = dg_nn_address(op->places),
                                .outputs = dg_nn_address(op->out),
                                .halves = dg_nn_address(op->extra),
                                .x_stride = op->x.stride,
                                .picks_stride = op->picks.stride,
                                .turns_stride = op->turns.stride,
                                .times_stride = op->times.stride,
                                .plus_stride = op->plus.stride,
                                .places_stride = op->places.stride,
                                .output_stride = op->out.stride,
                                .rows = op->rows,
                                .runs = runs,
                                .width = op->width,
                                .span = op->span,
                                .last_x = op->x.rows - 1,
                                .last_output = op->out.rows - 1,
                                .pick_count = op->picks.channels,
                                .parts = parts,
                                .activation = op->activation,
                                .lanes = lanes,
                                .epsilon = op->epsilon,
                                .slope = op->slope,
                                .scale = op->scale,
                                .shift = op->shift};
    uint64_t address = list->memory.address + offset;
    struct dg_grid grid =
        grid_of(dg_ceil_div(op->rows * runs, tuning->row_threads / lanes), dg_ceil_div(quads, lanes * depth));
    dg_commands_dispatch(commands, &kernel, grid, &address, sizeof address);
}
