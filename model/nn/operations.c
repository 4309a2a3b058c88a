/* The calls that append operations: each checks its shapes, and says what it is in the terms of backend.h. */
#include <assert.h>
#include <math.h>
#include <stdlib.h>

#include "base/sizes.h"
#include "model/nn/backend.h"

/* Whether to go on. `x` is the operation's first argument. */
static bool fits(struct dg_nn_list *list, const char *name, struct dg_nn_tensor x, bool condition)
{
    if (x.storage && condition)
        return !list->error.kind;
    if (!list->error.kind)
        dg_error_set(&list->error, DG_INVALID,
                     "the network's sizes do not fit its %s of %u rows of %u values", name, x.rows,
                     x.channels);
    return false;
}

static bool has_shape(struct dg_nn_tensor x, uint32_t rows, uint32_t channels)
{
    return x.storage && x.rows == rows && x.channels == channels;
}

static bool is_optional_row(struct dg_nn_tensor x, uint32_t channels)
{
    return !x.storage || has_shape(x, 1, channels);
}

static bool divides(uint32_t part, uint32_t whole)
{
    return part && whole % part == 0;
}

/* Appends it with a new tensor for its result. */
static struct dg_nn_tensor emit(struct dg_nn_list *list, struct dg_nn_op *op)
{
    op->out = dg_nn_temporary(list, op->rows, op->channels);
    dg_nn_append(list, op);
    return op->out;
}

static struct dg_nn_op map_of(const char *name, struct dg_nn_tensor x, uint32_t parts)
{
    return (struct dg_nn_op){.kind = DG_NN_MAP,
                             .parts = parts,
                             .name = name,
                             .x = x,
                             .rows = x.rows,
                             .channels = x.channels,
                             .width = x.channels,
                             .scale = 1};
}

static struct dg_nn_tensor emit_if(struct dg_nn_list *list, struct dg_nn_op *op, bool condition)
{
    return fits(list, op->name, op->x, condition) ? emit(list, op) : DG_NN_NONE;
}

/* The same values, with no gaps between rows. */
static struct dg_nn_tensor packed(struct dg_nn_list *list, struct dg_nn_tensor x)
{
    struct dg_nn_op op = map_of("copy", x, 0);
    return x.stride == x.channels ? x : emit(list, &op);
}

static struct dg_nn_tensor repeated(struct dg_nn_tensor x, uint32_t rows)
{
    if (x.rows == 1 && rows > 1) {
        x.rows = rows;
        x.stride = 0;
    }
    return x;
}

struct dg_nn_tensor dg_nn_input(struct dg_nn_list *list, const float *values, uint32_t rows,
                                uint32_t channels)
{
    return emit(
        list, &(struct dg_nn_op){
                  .kind = DG_NN_INPUT, .name = "input", .rows = rows, .channels = channels, .from = values});
}

struct dg_nn_tensor dg_nn_patches(struct dg_nn_list *list, const uint8_t *pixels, uint32_t across,
                                  uint32_t down, uint32_t side)
{
    assert(side % 2 == 0);
    return emit(list, &(struct dg_nn_op){.kind = DG_NN_INPUT,
                                         .name = "input",
                                         .rows = across * down,
                                         .channels = 3 * side * side,
                                         .width = across,
                                         .span = side,
                                         .from = pixels});
}

float *dg_nn_own_input(struct dg_nn_list *list, struct dg_nn_tensor *input, uint32_t rows, uint32_t channels)
{
    *input = dg_nn_input(list, NULL, rows, channels);
    if (list->error.kind)
        return NULL;
    float *values = calloc(input->storage->values, sizeof *values);
    if (!values)
        dg_error_set(&list->error, DG_NO_MEMORY, "out of memory for a network's input");
    list->ops[list->count - 1].from = input->storage->held = values;
    return values;
}

void dg_nn_output(struct dg_nn_list *list, float *values, struct dg_nn_tensor x)
{
    if (!fits(list, "output", x, true))
        return;
    struct dg_nn_op op = {.kind = DG_NN_OUTPUT, .name = "output", .rows = x.rows, .channels = x.channels};
    op.x = packed(list, x);
    op.to = values;
    dg_nn_append(list, &op);
}

struct dg_nn_tensor dg_nn_rows(struct dg_nn_list *list, struct dg_nn_tensor x, uint32_t first, uint32_t count)
{
    if (!fits(list, "choice of rows", x, count && (uint64_t)first + count <= x.rows))
        return DG_NN_NONE;
    return (struct dg_nn_tensor){x.storage, x.offset + first * x.stride, x.stride, count, x.channels};
}

struct dg_nn_tensor dg_nn_channels(struct dg_nn_list *list, struct dg_nn_tensor x, uint32_t first,
                                   uint32_t count)
{
    if (!fits(list, "choice of channels", x, count && (uint64_t)first + count <= x.channels))
        return DG_NN_NONE;
    return (struct dg_nn_tensor){x.storage, x.offset + first, x.rows > 1 ? x.stride : count, x.rows, count};
}

struct dg_nn_tensor dg_nn_reshape(struct dg_nn_list *list, struct dg_nn_tensor x, uint32_t rows,
                                  uint32_t channels)
{
    if (!fits(list, "reshaping", x,
              rows <= DG_NN_MAX_ROWS && (uint64_t)rows * channels == (uint64_t)x.rows * x.channels))
        return DG_NN_NONE;
    x = packed(list, x);
    return (struct dg_nn_tensor){x.storage, x.offset, channels, rows, channels};
}

struct dg_nn_tensor dg_nn_join(struct dg_nn_list *list, const struct dg_nn_tensor *parts, uint32_t count)
{
    uint32_t rows = 0, first = 0;
    uint64_t channels = 0;
    for (uint32_t i = 0; i < count; i++) {
        rows = dg_max(rows, parts[i].rows);
        channels += parts[i].channels;
    }
    struct dg_nn_tensor joined = dg_nn_temporary(list, rows, channels);
    for (uint32_t i = 0; i < count; first += parts[i++].channels) {
        struct dg_nn_op op = map_of("join", repeated(parts[i], rows), 0);
        if (!fits(list, op.name, op.x, op.rows == rows))
            return DG_NN_NONE;
        op.out = dg_nn_channels(list, joined, first, op.channels);
        dg_nn_append(list, &op);
    }
    return joined;
}

struct dg_nn_tensor dg_nn_gather(struct dg_nn_list *list, struct dg_nn_tensor x, struct dg_nn_tensor picks)
{
    struct dg_nn_op op = map_of("gather", x, DG_NN_GATHER);
    op.picks = picks;
    op.rows = picks.rows;
    return emit_if(list, &op, picks.storage);
}

void dg_nn_store(struct dg_nn_list *list, struct dg_nn_tensor state, struct dg_nn_tensor places,
                 struct dg_nn_tensor x)
{
    struct dg_nn_op op = map_of("store", x, places.storage ? DG_NN_SCATTER : 0);
    if (!fits(list, op.name, x,
              state.storage && state.storage->life == DG_NN_STATE && state.channels == x.channels &&
                  x.rows <= state.rows && (!places.storage || has_shape(places, x.rows, 1))))
        return;
    if (x.storage == state.storage) {
        struct dg_nn_op copy = map_of("copy", x, 0);
        op.x = emit(list, &copy);
    }
    op.places = places;
    op.out = state;
    dg_nn_append(list, &op);
}

static struct dg_nn_tensor product(struct dg_nn_list *list, const char *name, const struct dg_nn_layer *layer,
                                   struct dg_nn_tensor x, struct dg_nn_window window, uint64_t rows)
{
    struct dg_nn_op op = {.kind = DG_NN_PRODUCT,
                          .name = name,
                          .x = x,
                          .bias = layer->bias,
                          .rows = (uint32_t)rows,
                          .channels = layer->outputs,
                          .scale = 1,
                          .layer = layer,
                          .window = window};
    return emit_if(list, &op, x.channels == layer->shape.inputs && rows && rows <= DG_NN_MAX_ROWS);
}

struct dg_nn_tensor dg_nn_linear(struct dg_nn_list *list, const struct dg_nn_layer *layer,
                                 struct dg_nn_tensor x)
{
    if (!fits(list, "linear layer", x, layer && layer->taps == 1 && !layer->shape.transposed))
        return DG_NN_NONE;
    return product(list, "linear", layer, x, (struct dg_nn_window){x.rows, 1, x.rows, 1, 1, 1, 0, 0}, x.rows);
}

/* How many places a kernel has along `length`. */
static uint32_t positions(const struct dg_nn_shape *shape, uint32_t length)
{
    uint32_t padded = length + 2 * shape->padding, reach = shape->dilation * (shape->kernel - 1) + 1;
    return padded < reach ? 0 : (padded - reach) / shape->stride + 1;
}

static struct dg_nn_tensor spread(struct dg_nn_list *list, const struct dg_nn_layer *layer,
                                  struct dg_nn_tensor x)
{
    const struct dg_nn_shape *shape = &layer->shape;
    int64_t end = (int64_t)(x.rows - 1) * shape->stride + (int64_t)shape->dilation * (shape->kernel - 1) + 1 +
                  shape->output_padding - shape->padding;
    if (!fits(list, "transposed convolution", x, end > shape->padding && end <= DG_NN_MAX_ROWS))
        return DG_NN_NONE;
    uint32_t rows = dg_ceil_div((uint32_t)end, shape->stride);
    struct dg_nn_window window = {x.rows, 1, rows, layer->taps, 1, 1, layer->taps - 1, 0};
    x = product(list, "transposed convolution", layer, x, window, rows);
    x = dg_nn_reshape(list, x, rows * shape->stride, shape->outputs);
    return dg_nn_rows(list, x, shape->padding, (uint32_t)end - shape->padding);
}

struct dg_nn_tensor dg_nn_conv(struct dg_nn_list *list, const struct dg_nn_layer *layer,
                               struct dg_nn_tensor x)
{
    if (!fits(list, "convolution", x, layer && !layer->shape.square))
        return DG_NN_NONE;
    const struct dg_nn_shape *shape = &layer->shape;
    if (shape->transposed)
        return spread(list, layer, x);
    uint32_t rows = positions(shape, x.rows);
    struct dg_nn_window window = {x.rows,         1, rows, shape->kernel, shape->stride, shape->dilation,
                                  shape->padding, 0};
    return product(list, "convolution", layer, x, window, rows);
}

struct dg_nn_tensor dg_nn_conv2d(struct dg_nn_list *list, const struct dg_nn_layer *layer,
                                 struct dg_nn_tensor x, uint32_t width)
{
    if (!fits(list, "convolution", x, layer && layer->shape.square && divides(width, x.rows)))
        return DG_NN_NONE;
    const struct dg_nn_shape *shape = &layer->shape;
    struct dg_nn_window window = {width,         x.rows / width,  positions(shape, width), shape->kernel,
                                  shape->stride, shape->dilation, shape->padding,          shape->padding};
    return product(list, "convolution", layer, x, window,
                   (uint64_t)window.out_width * positions(shape, window.height));
}

static struct dg_nn_tensor row_norm(struct dg_nn_list *list, struct dg_nn_op *op, struct dg_nn_tensor gain,
                                    struct dg_nn_tensor bias, float epsilon)
{
    op->parts |= DG_NN_NORM | (gain.storage ? DG_NN_GAIN : 0) | (bias.storage ? DG_NN_BIAS : 0);
    op->gain = gain;
    op->bias = bias;
    op->epsilon = epsilon;
    return emit_if(list, op,
                   divides(op->width, op->channels) && is_optional_row(gain, op->width) &&
                       is_optional_row(bias, op->width));
}

struct dg_nn_tensor dg_nn_rms_norm(struct dg_nn_list *list, struct dg_nn_tensor x, uint32_t width,
                                   struct dg_nn_tensor gain, float epsilon)
{
    struct dg_nn_op op = map_of(width < x.channels ? "head norm" : "RMS norm", x, 0);
    op.width = width;
    return row_norm(list, &op, gain, DG_NN_NONE, epsilon);
}

struct dg_nn_tensor dg_nn_layer_norm(struct dg_nn_list *list, struct dg_nn_tensor x, struct dg_nn_tensor gain,
                                     struct dg_nn_tensor bias, float epsilon)
{
    struct dg_nn_op op = map_of("layer norm", x, DG_NN_CENTRE);
    return row_norm(list, &op, gain, bias, epsilon);
}

struct dg_nn_tensor dg_nn_group_norm(struct dg_nn_list *list, struct dg_nn_tensor x, uint32_t groups,
                                     struct dg_nn_tensor gain, struct dg_nn_tensor bias, float epsilon)
{
    struct dg_nn_op op = map_of("group norm", x, DG_NN_GAIN | DG_NN_BIAS);
    if (!fits(list, op.name, x,
              divides(groups, x.channels) && is_optional_row(gain, x.channels) &&
                  is_optional_row(bias, x.channels)))
        return DG_NN_NONE;
    struct dg_nn_tensor moments = emit(list, &(struct dg_nn_op){.kind = DG_NN_MOMENTS,
                                                                .name = "moments",
                                                                .x = x,
                                                                .gain = gain,
                                                                .bias = bias,
                                                                .rows = 2,
                                                                .channels = x.channels,
                                                                .width = x.channels / groups,
                                                                .epsilon = epsilon});
    op.gain = dg_nn_rows(list, moments, 0, 1);
    op.bias = dg_nn_rows(list, moments, 1, 1);
    return emit(list, &op);
}

struct dg_nn_tensor dg_nn_activate(struct dg_nn_list *list, enum dg_nn_activation activation,
                                   struct dg_nn_tensor x)
{
    struct dg_nn_op op = map_of("activation", x, DG_NN_ACTIVATE);
    op.activation = activation;
    return emit_if(list, &op, activation < DG_NN_LEAKY_RELU);
}

struct dg_nn_tensor dg_nn_leaky_relu(struct dg_nn_list *list, struct dg_nn_tensor x, float slope)
{
    struct dg_nn_op op = map_of("activation", x, DG_NN_ACTIVATE);
    op.activation = DG_NN_LEAKY_RELU;
    op.slope = slope;
    return emit_if(list, &op, true);
}

struct dg_nn_tensor dg_nn_snake(struct dg_nn_list *list, struct dg_nn_tensor x, struct dg_nn_tensor alpha)
{
    struct dg_nn_op op = map_of("activation", x, DG_NN_ACTIVATE);
    op.activation = DG_NN_SNAKE;
    op.alpha = alpha;
    return emit_if(list, &op, has_shape(alpha, 1, x.channels));
}

struct dg_nn_tensor dg_nn_add(struct dg_nn_list *list, struct dg_nn_tensor a, struct dg_nn_tensor b)
{
    struct dg_nn_op op = map_of("addition", a, DG_NN_PLUS);
    op.plus = repeated(b, a.rows);
    return emit_if(list, &op, has_shape(op.plus, a.rows, a.channels));
}

struct dg_nn_tensor dg_nn_multiply(struct dg_nn_list *list, struct dg_nn_tensor a, struct dg_nn_tensor b)
{
    struct dg_nn_op op = map_of("multiplication", a, DG_NN_TIMES);
    op.times = repeated(b, a.rows);
    return emit_if(list, &op, has_shape(op.times, a.rows, a.channels));
}

struct dg_nn_tensor dg_nn_affine(struct dg_nn_list *list, struct dg_nn_tensor x, float scale, float shift)
{
    struct dg_nn_op op = map_of("scaling", x, DG_NN_AFFINE);
    op.scale = scale;
    op.shift = shift;
    return emit_if(list, &op, true);
}

struct dg_nn_tensor dg_nn_rope(struct dg_nn_list *list, struct dg_nn_tensor x, struct dg_nn_tensor turns,
                               uint32_t span)
{
    struct dg_nn_op op = map_of("RoPE", x, DG_NN_ROPE);
    op.turns = turns;
    op.width = turns.channels;
    op.span = span;
    return emit_if(list, &op,
                   turns.rows == x.rows && divides(op.width, x.channels) && divides(span, op.width) &&
                       span % 2 == 0);
}

void dg_nn_turns(float *turns, uint32_t span, uint32_t position, double base)
{
    for (uint32_t i = 0; i < span / 2; i++) {
        double angle = position * pow(base, -2.0 * i / span);
        turns[i] = (float)cos(angle);
        turns[span / 2 + i] = (float)sin(angle);
    }
}

struct dg_nn_tensor dg_nn_attention(struct dg_nn_list *list, struct dg_nn_tensor q, struct dg_nn_tensor k,
                                    struct dg_nn_tensor v, uint32_t head_size, float scale,
                                    struct dg_nn_tensor ranges)
{
    struct dg_nn_op op = {.kind = DG_NN_ATTENTION,
                          .name = "attention",
                          .queries = q,
                          .keys = k,
                          .values = v,
                          .ranges = ranges,
                          .rows = q.rows,
                          .channels = q.channels,
                          .width = head_size,
                          .scale = scale};
    return emit_if(list, &op,
                   scale > 0 && has_shape(v, k.rows, k.channels) && divides(head_size, k.channels) &&
                       divides(k.channels, q.channels) && (!ranges.storage || has_shape(ranges, q.rows, 2)));
}

struct dg_nn_tensor dg_nn_lstm(struct dg_nn_list *list, const struct dg_nn_layer *recurrent,
                               struct dg_nn_tensor gates)
{
    uint32_t cells = gates.channels / 8;
    struct dg_nn_op op = {.kind = DG_NN_LSTM,
                          .name = "LSTM",
                          .x = gates,
                          .rows = gates.rows,
                          .channels = 2 * cells,
                          .width = cells,
                          .layer = recurrent};
    return emit_if(list, &op,
                   recurrent && dg_nn_layer_is_plain(recurrent) && !recurrent->shape.bias &&
                       gates.channels % (8 * 32) == 0 && cells <= DG_NN_MAX_LSTM &&
                       recurrent->shape.inputs == cells && recurrent->outputs == gates.channels);
}

struct dg_nn_tensor dg_nn_harmonics(struct dg_nn_list *list, struct dg_nn_tensor pitch,
                                    struct dg_nn_tensor weights, uint32_t step, uint32_t rate, float least)
{
    struct dg_nn_op op = {.kind = DG_NN_PHASES,
                          .name = "harmonics",
                          .x = pitch,
                          .rows = pitch.rows,
                          .channels = weights.channels,
                          .span = step,
                          .scale = (float)rate,
                          .shift = least};
    op.turns =
        emit_if(list, &op, pitch.channels == 1 && weights.rows == 1 && step <= DG_NN_MAX_ROWS / pitch.rows);
    op.kind = DG_NN_SINES;
    op.gain = weights;
    op.rows *= step;
    op.channels = 1;
    return emit(list, &op);
}

/* The first and the last bin are real, and stand for no mirror image. */
static struct dg_nn_tensor fourier(struct dg_nn_list *list, struct dg_nn_op *op, uint32_t window)
{
    uint32_t bins = window / 2 + 1;
    float *table = dg_nn_own_input(list, &op->turns, 2 * bins, window);
    for (uint32_t at = 0; table && at < bins * window; at++) {
        uint32_t bin = at / window, j = at % window;
        bool real = bin == 0 || bin == bins - 1;
        double size = pow(sin(M_PI * j / window), 2), angle = 2 * M_PI * bin * j / window;
        if (op->kind == DG_NN_INVERSE_STFT)
            size *= (real ? 1.0 : 2.0) / window;
        table[at] = (float)(size * cos(angle));
        table[bins * window + at] = real ? 0 : (float)(-size * sin(angle));
    }
    return emit(list, op);
}

static bool is_window(uint32_t window, uint32_t hop)
{
    return window % 2 == 0 && window <= DG_NN_MAX_WINDOW && hop && hop <= window;
}

struct dg_nn_tensor dg_nn_stft(struct dg_nn_list *list, struct dg_nn_tensor x, uint32_t window, uint32_t hop)
{
    struct dg_nn_op op = {
        .kind = DG_NN_STFT, .name = "STFT", .x = x, .channels = window + 2, .span = hop, .epsilon = 2e-7F};
    if (!fits(list, op.name, x, x.channels == 1 && x.rows > window / 2 && is_window(window, hop)))
        return DG_NN_NONE;
    op.rows = x.rows / hop + 1;
    return fourier(list, &op, window);
}

struct dg_nn_tensor dg_nn_inverse_stft(struct dg_nn_list *list, struct dg_nn_tensor x, uint32_t hop)
{
    struct dg_nn_op op = {.kind = DG_NN_INVERSE_STFT,
                          .name = "inverse STFT",
                          .x = x,
                          .rows = (x.rows - 1) * hop,
                          .channels = 1,
                          .span = hop};
    return fits(list, op.name, x, is_window(x.channels - 2, hop)) ? fourier(list, &op, x.channels - 2)
                                                                  : DG_NN_NONE;
}

double dg_nn_work(const struct dg_nn_op *op)
{
    double results = (double)op->rows * op->channels;
    switch (op->kind) {
    case DG_NN_PRODUCT:
        return results * op->layer->taps * op->x.channels * (op->partner ? 2 : 1);
    case DG_NN_ATTENTION:
        return results * 2 * op->keys.rows;
    case DG_NN_LSTM:
        return results * 4 * op->width;
    default:
        return results;
    }
}
