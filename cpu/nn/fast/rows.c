/* Maps, and the moments of group norms. */
#include <math.h>

#include "base/sizes.h"
#include "cpu/nn/fast/state.h"

enum { TASK_VALUES = 1 << 14, MIN_PART_ROWS = 128, MAX_PARTS = 256 };

static void turn(float *out, const float *in, const float *turns, size_t width, size_t span)
{
    size_t half = span / 2;
    for (size_t first = 0; first < width; first += span) {
        for (size_t i = first; i < first + half; i++) {
            float low = in[i], high = in[i + half];
            out[i] = low * turns[i] - high * turns[i + half];
            out[i + half] = high * turns[i] + low * turns[i + half];
        }
    }
}

/* The parts that work on `width` channels. Each after the first works in place, as the later parts do. */
static void map_run(float *out, const float *in, const struct dg_nn_task *task, size_t row)
{
    const struct dg_layer_kernels *kernels = task->cpu->isa->layers;
    const struct dg_nn_op *op = task->op;
    size_t width = op->width;
    if (op->parts & DG_NN_CENTRE) {
        kernels->combine(out, in, NULL, NULL, 1, -kernels->sum(in, width) / (float)width, width);
        in = out;
    }
    if (op->parts & DG_NN_NORM) {
        float factor = 1 / sqrtf(kernels->dot(in, in, width) / (float)width + op->epsilon);
        kernels->combine(out, in, NULL, NULL, factor, 0, width);
        in = out;
    }
    if (op->parts & (DG_NN_GAIN | DG_NN_BIAS)) {
        kernels->combine(out, in, dg_nn_optional_row(op->gain, 0), dg_nn_optional_row(op->bias, 0), 1, 0,
                         width);
        in = out;
    }
    if (op->parts & DG_NN_ROPE)
        turn(out, in, dg_nn_row(op->turns, row), width, op->span);
}

static void activate(float *out, const float *in, const struct dg_layer_kernels *kernels,
                     const struct dg_nn_op *op)
{
    dg_activation_fn *const plain[] = {[DG_NN_GELU_TANH] = kernels->gelu_tanh,
                                       [DG_NN_GELU_ERF] = kernels->gelu_erf,
                                       [DG_NN_SILU] = kernels->silu,
                                       [DG_NN_SIGMOID] = kernels->sigmoid,
                                       [DG_NN_TANH] = kernels->tanh};
    if (op->activation < DG_NN_LEAKY_RELU)
        plain[op->activation](out, in, op->channels);
    else if (op->activation == DG_NN_LEAKY_RELU)
        kernels->leaky_relu(out, in, op->slope, op->channels);
    else
        kernels->snake(out, in, dg_nn_row(op->alpha, 0), op->channels);
}

static const float *picked(const struct dg_nn_op *op, size_t row, size_t pick)
{
    return dg_nn_row(op->x, dg_nn_index(dg_nn_row(op->picks, row)[pick], op->x.rows - 1));
}

static void map_row(const struct dg_nn_task *task, size_t row)
{
    const struct dg_layer_kernels *kernels = task->cpu->isa->layers;
    const struct dg_nn_op *op = task->op;
    size_t place =
        op->parts & DG_NN_SCATTER ? dg_nn_index(*dg_nn_row(op->places, row), op->out.rows - 1) : row;
    float *out = dg_nn_row(op->out, place);
    const float *in = op->parts & DG_NN_GATHER ? picked(op, row, 0) : dg_nn_row(op->x, row);
    for (size_t pick = 1; pick < op->picks.channels; pick++, in = out)
        kernels->combine(out, in, NULL, picked(op, row, pick), 1, 0, op->channels);
    if (op->parts & (DG_NN_ACTIVATE - DG_NN_CENTRE)) {
        for (size_t first = 0; first < op->channels; first += op->width)
            map_run(out + first, in + first, task, row);
        in = out;
    }
    if (op->parts & DG_NN_ACTIVATE) {
        activate(out, in, kernels, op);
        in = out;
    }
    if (in != out || op->parts & (DG_NN_TIMES | DG_NN_PLUS | DG_NN_AFFINE))
        kernels->combine(out, in, dg_nn_optional_row(op->times, row), dg_nn_optional_row(op->plus, row),
                         op->scale, op->shift, op->channels);
}

static void map_rows(void *user, uint32_t index, uint32_t worker)
{
    const struct dg_nn_task *task = user;
    (void)worker;
    for (uint32_t row = index * task->rows; row < dg_min((index + 1) * task->rows, task->op->rows); row++)
        map_row(task, row);
}

void dg_fast_nn_map(const struct dg_cpu_device *cpu, const struct dg_nn_op *op)
{
    struct dg_nn_task task = {cpu, op, .rows = dg_ceil_div(TASK_VALUES, op->channels)};
    dg_thread_pool_run(cpu->pool, dg_ceil_div(op->rows, task.rows), map_rows, &task);
}

/* Each part of the rows adds up distances from its first row, so that a large mean costs no digits. Its
 * scratch is [2][channels]: their sums, and their squares. */

static uint32_t part_rows(const struct dg_nn_op *op)
{
    return dg_max(dg_ceil_div(op->x.rows, MAX_PARTS), MIN_PART_ROWS);
}

uint64_t dg_fast_nn_moments_scratch(const struct dg_nn_op *op)
{
    return (uint64_t)dg_ceil_div(op->x.rows, part_rows(op)) * 2 * op->channels;
}

static float *sums_of(const struct dg_nn_op *op, size_t part)
{
    return dg_nn_row(op->extra, 0) + part * 2 * op->channels;
}

static void add_up_part(void *user, uint32_t part, uint32_t worker)
{
    const struct dg_nn_task *task = user;
    const struct dg_nn_op *op = task->op;
    (void)worker;
    float *sums = memset(sums_of(op, part), 0, sizeof(float) * 2 * op->channels);
    uint32_t first = part * task->rows;
    for (uint32_t row = first; row < dg_min(first + task->rows, op->x.rows); row++)
        task->cpu->isa->layers->add_moments(sums, sums + op->channels, dg_nn_row(op->x, row),
                                            dg_nn_row(op->x, first), op->channels);
}

static void join_parts(const struct dg_nn_task *task, size_t first)
{
    const struct dg_nn_op *op = task->op;
    double origin = dg_nn_row(op->x, 0)[first], sum = 0, squares = 0;
    for (uint32_t part = 0, row = 0; row < op->x.rows; part++, row += task->rows) {
        const float *sums = sums_of(op, part), *origins = dg_nn_row(op->x, row);
        double rows = dg_min(task->rows, op->x.rows - row);
        for (size_t c = first; c < first + op->width; c++) {
            double moved = origins[c] - origin;
            sum += sums[c] + rows * moved;
            squares += sums[op->channels + c] + moved * (2.0 * sums[c] + rows * moved);
        }
    }
    double count = (double)op->x.rows * op->width, variance = (squares - sum * sum / count) / count;
    double factor = 1 / sqrt((variance < 0 ? 0 : variance) + op->epsilon), mean = origin + sum / count;
    for (size_t c = first; c < first + op->width; c++) {
        double own = op->gain.storage ? factor * dg_nn_row(op->gain, 0)[c] : factor;
        dg_nn_row(op->out, 0)[c] = (float)own;
        dg_nn_row(op->out, 1)[c] = (float)((op->bias.storage ? dg_nn_row(op->bias, 0)[c] : 0) - mean * own);
    }
}

void dg_fast_nn_moments(const struct dg_cpu_device *cpu, const struct dg_nn_op *op)
{
    struct dg_nn_task task = {cpu, op, .rows = part_rows(op)};
    dg_thread_pool_run(cpu->pool, dg_ceil_div(op->x.rows, task.rows), add_up_part, &task);
    for (size_t first = 0; first < op->channels; first += op->width)
        join_parts(&task, first);
}

enum { SIGNAL_ROWS = 1024 }; /* in a task */

static void signal_rows(void *user, uint32_t index, uint32_t worker)
{
    (void)worker;
    const struct dg_nn_op *op = ((const struct dg_nn_task *)user)->op;
    dg_host_signal(op, index * SIGNAL_ROWS, dg_min((index + 1) * SIGNAL_ROWS, op->rows));
}

void dg_fast_nn_signal(const struct dg_cpu_device *cpu, const struct dg_nn_op *op)
{
    dg_thread_pool_run(cpu->pool, dg_ceil_div(op->rows, SIGNAL_ROWS), signal_rows,
                       &(struct dg_nn_task){.op = op});
}
