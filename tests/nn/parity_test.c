/* Every device against the reference, on odd sizes. */
#include <math.h>
#include <stdlib.h>

#include "cpu/cpu.h"
#include "cpu/runtime/isa.h"
#include "tests/backend/subjects.h"
#include "tests/nn/net.h"

#define SHAPE(...) ((struct dg_nn_shape){.inputs = __VA_ARGS__})

/* Limits on a row's RMS error, relative to its own size: all in f32, and with f16 into a product. */
#define EXACT 2e-5
#define ROUNDED 2e-3

static struct dg_nn_tensor linear(struct net *net, enum dg_type type, struct dg_nn_tensor x, uint32_t outputs)
{
    return dg_nn_linear(net->list, net_layer(net, type, SHAPE(x.channels, outputs, .bias = outputs % 3)), x);
}

/* Rows of sizes from 10^-12 to 10^12, far beyond f16 both ways. */
static struct dg_nn_tensor wild_input(struct net *net, uint32_t rows, uint32_t channels)
{
    float *values = net_values(net, (size_t)rows * channels, 1);
    for (uint32_t row = 0; row < rows; row++)
        for (uint32_t c = 0; c < channels; c++)
            values[row * channels + c] *= powf(10, (float)(row * 7 % 25) - 12);
    return dg_nn_input(net->list, values, rows, channels);
}

static struct dg_nn_tensor numbers(struct net *net, uint32_t rows, uint32_t channels, uint32_t limit)
{
    struct dg_nn_tensor tensor;
    float *values = dg_nn_own_input(net->list, &tensor, rows, channels);
    for (uint32_t i = 0; i < rows * channels; i++)
        values[i] = (float)(test_random(&net->seed) % (limit + 2)) - 1; /* one past each end */
    return tensor;
}

static struct dg_nn_tensor turns(struct net *net, uint32_t rows, uint32_t head, uint32_t span)
{
    struct dg_nn_tensor tensor;
    float *values = dg_nn_own_input(net->list, &tensor, rows, head);
    for (uint32_t at = 0; at < rows * head; at += span)
        dg_nn_turns(values + at, span, at % 41, 100);
    return tensor;
}

static void maps_of(struct net *net, uint32_t rows, uint32_t head, uint32_t heads)
{
    struct dg_nn_list *list = net->list;
    uint32_t width = head * heads;
    struct dg_nn_tensor x = net_input(net, rows, width, 6), y = net_input(net, rows, width, 1);
    struct dg_nn_tensor gain = net_vector(net, width), bias = net_vector(net, width);
    for (enum dg_nn_activation activation = 0; activation < DG_NN_LEAKY_RELU; activation++)
        net_result(net, "activation", dg_nn_activate(list, activation, x));
    net_result(net, "small tanh", dg_nn_activate(list, DG_NN_TANH, dg_nn_affine(list, x, 1e-4F, 0)));
    net_result(net, "small alpha", dg_nn_snake(list, x, dg_nn_affine(list, gain, 1e-4F, 0)));
    net_result(net, "snake", dg_nn_snake(list, dg_nn_rms_norm(list, x, head, DG_NN_NONE, 1e-6F), gain));
    net_result(net, "leaky layer norm",
               dg_nn_leaky_relu(list, dg_nn_layer_norm(list, x, gain, bias, 0.1F), 0.2F));
    net_result(net, "residual", dg_nn_add(list, y, dg_nn_rms_norm(list, x, width, gain, 1e-6F)));
    struct dg_nn_tensor gated = dg_nn_multiply(list, dg_nn_activate(list, DG_NN_SILU, x), y);
    net_result(net, "chain", dg_nn_affine(list, dg_nn_add(list, gated, bias), 0.5F, 1));
    net_result(net, "reversed chain",
               dg_nn_multiply(list, dg_nn_add(list, dg_nn_affine(list, x, 2, 1), y), gain));
    struct dg_nn_tensor normed = dg_nn_rms_norm(list, x, head, net_vector(net, head), 1e-6F);
    net_result(net, "RoPE of two axes", dg_nn_rope(list, normed, turns(net, rows, head, head / 2), head / 2));
    normed = dg_nn_rms_norm(list, x, width, gain, 1e-6F);
    net_result(net, "RoPE", dg_nn_rope(list, normed, turns(net, rows, head, head), head));
    net_result(net, "pool", dg_nn_affine(list, dg_nn_gather(list, x, numbers(net, 7, 9, rows)), 0.25F, 0));
}

static void maps(struct net *net)
{
    maps_of(net, 37, 72, 3);
    maps_of(net, 2, 12, 43);
}

static void odd_maps(struct net *net)
{
    struct dg_nn_list *list = net->list;
    struct dg_nn_tensor x = net_input(net, 5, 2231, 3), one = net_input(net, 5, 1, 1);
    struct dg_nn_tensor view = dg_nn_rows(list, dg_nn_channels(list, x, 3, 30), 1, 3);
    net_result(net, "wide", dg_nn_activate(list, DG_NN_GELU_ERF, x));
    net_result(net, "wide norm", dg_nn_layer_norm(list, x, net_vector(net, 2231), DG_NN_NONE, 1e-5F));
    net_result(net, "view", view);
    net_result(net, "reshaped view", dg_nn_reshape(list, view, 10, 9));
    net_result(net, "odd RoPE", dg_nn_rope(list, view, turns(net, 3, 10, 10), 10));
    net_result(net, "join", dg_nn_join(list, (struct dg_nn_tensor[]){one, net_vector(net, 7), x, one}, 4));
    net_result(net, "patches",
               dg_nn_patches(list, (uint8_t *)net_values(net, (size_t)5 * 3 * 27, 1), 5, 3, 6));
    net_result(net, "gather", dg_nn_gather(list, view, numbers(net, 300, 1, 3)));
}

static void group_norms(struct net *net)
{
    struct dg_nn_list *list = net->list;
    struct dg_nn_tensor x = dg_nn_affine(list, net_input(net, 333, 70, 1), 1, 8);
    struct dg_nn_tensor style = net_input(net, 1, 140, 1);
    struct dg_nn_tensor gain = dg_nn_affine(list, dg_nn_channels(list, style, 0, 70), 1, 1);
    net_result(net, "instance",
               dg_nn_group_norm(list, x, 70, gain, dg_nn_channels(list, style, 70, 70), 1e-5F));
    net_result(net, "group",
               dg_nn_activate(list, DG_NN_SILU, dg_nn_group_norm(list, x, 7, gain, gain, 0.5F)));
    net_result(net, "aligned",
               dg_nn_group_norm(list, net_input(net, 67, 96, 9), 32, DG_NN_NONE, DG_NN_NONE, 0));
}

static void linears(struct net *net)
{
    struct dg_nn_list *list = net->list;
    struct dg_nn_tensor x = net_input(net, 141, 128, 1), normed = dg_nn_rms_norm(list, x, 128, DG_NN_NONE, 0);
    net_result(net, "odd", linear(net, DG_F16, net_input(net, 19, 77, 1), 131));
    net_result(net, "half a block", linear(net, DG_F16, net_input(net, 33, 80, 1), 36));
    net_result(net, "wild", linear(net, DG_F16, wild_input(net, 25, 64), 48));
    net_result(net, "view", linear(net, DG_F16, dg_nn_channels(list, dg_nn_rows(list, x, 5, 3), 1, 64), 40));
    net_result(net, "residual",
               dg_nn_affine(list, dg_nn_add(list, x, linear(net, DG_F16, normed, 128)), 0.7F, 1));
    net_result(net, "shared input", linear(net, DG_F16, normed, 22));
    net_result(net, "reshaped input", linear(net, DG_F16, dg_nn_reshape(list, normed, 282, 64), 22));
    struct dg_nn_tensor gate = dg_nn_activate(list, DG_NN_GELU_TANH, linear(net, DG_F16, x, 100));
    net_result(net, "gated",
               linear(net, DG_F16, dg_nn_multiply(list, gate, linear(net, DG_F16, x, 100)), 64));
    struct dg_nn_tensor few =
        dg_nn_rms_norm(list, wild_input(net, 11, 2240), 2240, net_vector(net, 2240), 0.5F);
    struct dg_nn_tensor state = dg_nn_state(net->nn, 12, 40);
    net_result(net, "few normed rows", linear(net, DG_F16, few, 70));
    dg_nn_store(list, dg_nn_channels(list, state, 2, 36), DG_NN_NONE, linear(net, DG_F16, few, 36));
    net_result(net, "stored", state);
    for (uint32_t rows = 1; rows <= 9; rows += rows < 3 ? 1 : 2)
        net_result(net, "few rows",
                   dg_nn_add(list, linear(net, DG_F16, wild_input(net, rows, 64 * (1 + rows * 7)), 48 + rows),
                             net_input(net, 1, 48 + rows, 1e-12F)));
}

/* A GPU does each of these in one kernel, if the layers have no bias. */
static void few_rows_of(struct net *net, uint32_t rows, bool bias)
{
    struct dg_nn_list *list = net->list;
    struct dg_nn_tensor x = net_input(net, rows, 2240, 3), places, state = dg_nn_state(net->nn, 20, 72);
    struct dg_nn_tensor normed = dg_nn_rms_norm(list, x, 2240, net_vector(net, 2240), 0.5F), y[7];
    for (int i = 0; i < 7; i++)
        y[i] = dg_nn_linear(list, net_layer(net, DG_F16, SHAPE(2240, i < 3 ? 72 : 37, bias)),
                            i < 6 ? normed : x);
    float *place = dg_nn_own_input(list, &places, rows, 1);
    for (uint32_t row = 0; row < rows; row++)
        place[row] = (float)(21 - 3 * row);
    dg_nn_store(list, state, places, dg_nn_rope(list, y[0], turns(net, rows, 24, 24), 24));
    net_result(net, "turned and stored", state);
    net_result(net, "turned", dg_nn_rope(list, y[1], turns(net, rows, 8, 8), 8));
    net_result(net, "activated", dg_nn_affine(list, dg_nn_activate(list, DG_NN_GELU_ERF, y[2]), 2, 1));
    struct dg_nn_tensor gated = dg_nn_multiply(list, dg_nn_activate(list, DG_NN_SILU, y[3]), y[4]);
    net_result(net, "gated", dg_nn_add(list, gated, net_input(net, rows, 37, 1)));
    net_result(net, "gated by another input", dg_nn_multiply(list, y[5], y[6]));
    if (bias)
        net_result(net, "norm", normed);
}

static void few_rows(struct net *net)
{
    few_rows_of(net, 2, false);
    few_rows_of(net, 7, false);
    few_rows_of(net, 3, true);
}

static void types(struct net *net)
{
    static const enum dg_type listed[] = {DG_F32, DG_BF16, DG_Q8_0};
    for (size_t i = 0; i < sizeof listed / sizeof *listed; i++) {
        net_result(net, "tile", linear(net, listed[i], net_input(net, 21, 96, 1), 44));
        net_result(net, "few rows", linear(net, listed[i], net_input(net, 2, 192, 1), 44));
        const struct dg_nn_layer *filters = net_layer(net, listed[i], SHAPE(32, 20, .kernel = 3));
        net_result(net, "convolution", dg_nn_conv(net->list, filters, net_input(net, 9, 32, 1)));
    }
}

static void convolutions(struct net *net)
{
    static const struct {
        const char *name;
        struct dg_nn_shape shape;
    } listed[] = {
        {"plain", {70, 37, true, .kernel = 3}},
        {"padding", {128, 64, true, .kernel = 11, .padding = 5}},
        {"stride", {22, 40, true, .kernel = 12, .stride = 6, .padding = 3}},
        {"dilation", {33, 20, false, .kernel = 7, .padding = 15, .dilation = 5}},
        {"groups", {36, 24, true, .kernel = 3, .padding = 1, .groups = 4}},
        {"one input", {1, 24, true, .kernel = 3, .stride = 2, .padding = 1}},
        {"one tap", {64, 24, true, .stride = 3, .padding = 2}},
        {"transposed", {40, 18, true, .kernel = 20, .stride = 10, .padding = 5, .transposed = true}},
        {"transposed groups", {67, 67, true, 3, 2, 1, .groups = 67, .transposed = true, .output_padding = 1}},
        {"transposed dilation", {12, 20, true, 4, 3, 2, 2, 2, .transposed = true}},
        {"square", {66, 19, true, .kernel = 3, .padding = 1, .square = true}},
        {"square with all", {12, 20, true, 3, 2, 3, 2, 2, .square = true}},
    };
    struct dg_nn_list *list = net->list;
    for (size_t i = 0; i < sizeof listed / sizeof *listed; i++) {
        const struct dg_nn_layer *layer = net_layer(net, DG_F16, listed[i].shape);
        struct dg_nn_tensor x = net_input(net, 13 * 11, listed[i].shape.inputs, 1);
        net_result(net, listed[i].name,
                   listed[i].shape.square ? dg_nn_conv2d(list, layer, x, 13) : dg_nn_conv(list, layer, x));
    }
    const struct dg_nn_layer *layer = net_layer(net, DG_F16, SHAPE(40, 40, .kernel = 3, .padding = 1));
    struct dg_nn_tensor x = wild_input(net, 31, 40);
    net_result(net, "wild", dg_nn_add(list, x, dg_nn_conv(list, layer, dg_nn_leaky_relu(list, x, 0.1F))));
}

/* Enough rows for the processor's other way to convolve, and for several of its tasks. */
static void long_convolutions(struct net *net)
{
    static const struct dg_nn_shape listed[] = {{37, 70, true, .kernel = 3, .padding = 1},
                                                {16, 19, false, .kernel = 7, .dilation = 3},
                                                {8, 40, true, .kernel = 11, .padding = 27, .dilation = 5},
                                                {8, 10, true, 12, 3, 4, .groups = 2, .transposed = true}};
    for (uint32_t i = 0; i < sizeof listed / sizeof *listed; i++) {
        const struct dg_nn_layer *layer = net_layer(net, i == 1 ? DG_F32 : DG_F16, listed[i]);
        struct dg_nn_tensor x =
            dg_nn_conv(net->list, layer, net_input(net, 210 + 401 * i, listed[i].inputs, 1));
        if (i % 2 == 0)
            x = dg_nn_affine(net->list, dg_nn_add(net->list, x, net_input(net, x.rows, x.channels, 1)), 2, 1);
        net_result(net, "convolution", x);
    }
}

static void attend(struct net *net, uint32_t rows, uint32_t keys, uint32_t head, float size,
                   struct dg_nn_tensor ranges)
{
    struct dg_nn_list *list = net->list;
    struct dg_nn_tensor q = net_input(net, rows, 4 * head, size),
                        kv = net_input(net, keys, 4 * head, 1 / size);
    struct dg_nn_tensor k = dg_nn_channels(list, kv, 0, 2 * head),
                        v = dg_nn_channels(list, kv, 2 * head, 2 * head);
    net_result(net, "attention", dg_nn_attention(list, q, k, v, head, 6 / sqrtf((float)head), ranges));
}

static void attention(struct net *net)
{
    attend(net, 133, 75, 72, 1, DG_NN_NONE);
    attend(net, 3, 1, 72, 1e8F, DG_NN_NONE);
    attend(net, 9, 65, 70, 1e-8F, DG_NN_NONE);

    /* Later keys outscore earlier ones by far, and their values shrink. */
    struct dg_nn_tensor q, k;
    float *queries = dg_nn_own_input(net->list, &q, 5, 72), *keys = dg_nn_own_input(net->list, &k, 200, 72);
    float *values = net_values(net, (size_t)200 * 72, 1);
    for (size_t row = 0; row < 200; row++) {
        queries[row % 5 * 72] = (float)(row % 5) / 8;
        keys[row * 72] = (float)row;
        for (size_t i = 0; i < 72; i++)
            values[row * 72 + i] *= exp2f((float)row / -8);
    }
    net_result(net, "rising scores",
               dg_nn_attention(net->list, q, k, dg_nn_input(net->list, values, 200, 72), 72, 1, DG_NN_NONE));
}

static void other_heads(struct net *net)
{
    attend(net, 40, 33, 5, 1, DG_NN_NONE);
    attend(net, 35, 70, 64, 1, DG_NN_NONE);
    attend(net, 35, 70, 200, 1, DG_NN_NONE);
}

static struct dg_nn_tensor normed(struct net *net, struct dg_nn_tensor x, uint32_t width)
{
    return dg_nn_rms_norm(net->list, x, width, net_vector(net, width), 1e-6F);
}

static void attend_with_maps(struct net *net, uint32_t rows, uint32_t head, uint32_t span)
{
    struct dg_nn_list *list = net->list;
    struct dg_nn_tensor angles = turns(net, rows, head, span);
    struct dg_nn_tensor q = linear(net, DG_F16, net_input(net, rows, 16, 9), 3 * head);
    q = dg_nn_rope(list, normed(net, q, head), angles, span);
    struct dg_nn_tensor k = dg_nn_rope(list, net_input(net, rows, 3 * head, 1), angles, span);
    struct dg_nn_tensor v = dg_nn_rms_norm(list, wild_input(net, rows, 3 * head), head, DG_NN_NONE, 1e-6F);
    net_result(net, "heads", dg_nn_attention(list, q, k, v, head, 0.2F, DG_NN_NONE));
}

/* So few queries that a GPU shares out their keys. The results go straight into a product. */
static void attend_to_many_keys(struct net *net)
{
    struct dg_nn_list *list = net->list;
    for (uint32_t keys = 20; keys < 1000; keys += 400) {
        struct dg_nn_tensor q = net_input(net, 37, 64, 2), k = net_input(net, keys, 64, 2);
        struct dg_nn_tensor v = dg_nn_rms_norm(list, net_input(net, keys, 64, 5), 32, DG_NN_NONE, 1e-6F);
        struct dg_nn_tensor x = dg_nn_attention(list, q, k, v, 32, 0.3F, DG_NN_NONE);
        net_result(net, "many keys", keys < 500 ? linear(net, DG_F16, x, 20) : x);
    }
}

static void feed_forward(struct net *net, struct dg_nn_tensor x, uint32_t width)
{
    struct dg_nn_list *list = net->list;
    struct dg_nn_tensor up = dg_nn_linear(list, net_layer(net, DG_F16, SHAPE(x.channels, width)), x);
    struct dg_nn_tensor gate = dg_nn_linear(list, net_layer(net, DG_F16, SHAPE(x.channels, width)), x);
    x = dg_nn_multiply(list, up, dg_nn_activate(list, DG_NN_GELU_TANH, gate));
    net_result(net, "FFN", dg_nn_linear(list, net_layer(net, DG_F16, SHAPE(width, 40)), x));
}

/* What a GPU joins into one kernel, and the same where another reader still needs the value between. */
/* A small device takes attention in slices, so no one operation makes the rows of the product after it. */
static void sliced_layers(struct net *net)
{
    for (int layer = 0; layer < 4; layer++) {
        struct dg_nn_tensor x = normed(net, net_input(net, 300, 64, 1), 64);
        x = dg_nn_attention(net->list, x, net_input(net, 300, 64, 1), x, 32, 0.3F, DG_NN_NONE);
        net_result(net, "projected", linear(net, DG_F16, x, 20));
    }
}

static void chains(struct net *net)
{
    struct dg_nn_list *list = net->list;
    attend_with_maps(net, 45, 72, 36);
    attend_with_maps(net, 33, 10, 10);
    attend_to_many_keys(net);
    for (int shared = 0; shared < 2; shared++) {
        struct dg_nn_tensor x =
            dg_nn_add(list, net_input(net, 42, 96, 1), normed(net, wild_input(net, 42, 96), 96));
        struct dg_nn_tensor u = normed(net, x, 96), halves[2];
        for (int i = 0; i < 2; i++) {
            halves[i] = dg_nn_linear(list, net_layer(net, shared ? DG_F16 : DG_Q8_0, SHAPE(96, 150)), u);
            if (shared)
                net_result(net, "reshaped", linear(net, DG_F16, dg_nn_reshape(list, u, 63, 64), 20));
        }
        net_result(net, "gated",
                   dg_nn_multiply(list, dg_nn_activate(list, DG_NN_SILU, halves[0]), halves[1]));
        net_result(net, "before the norm", linear(net, DG_F16, x, 20));
        if (shared) {
            net_result(net, "normed", u);
            net_result(net, "up", halves[1]);
        }
    }
    net_result(net, "norm of a product", normed(net, linear(net, DG_F16, wild_input(net, 41, 64), 144), 72));
    feed_forward(net, wild_input(net, 25, 64), 176);
    feed_forward(net, net_input(net, 77, 64, 3), 131);

    /* One channel holds nearly all of a row, which leaves the hidden values far below their bound. */
    float *lopsided = net_values(net, (size_t)11 * 1152, 1);
    for (size_t row = 0; row < 11; row++)
        lopsided[row * 1153] = 520;
    feed_forward(net, dg_nn_input(list, lopsided, 11, 1152), 1168);
}

static void caches(struct net *net)
{
    struct dg_nn_list *list = net->list;
    attend(net, 12, 150, 128, 1, numbers(net, 12, 2, 150));
    attend(net, 12, 40, 10, 1, numbers(net, 12, 2, 40));
    static const float places[] = {9, 2, 5};
    struct dg_nn_tensor state = dg_nn_state(net->nn, 11, 64), x = net_input(net, 3, 64, 1);
    struct dg_nn_tensor before = dg_nn_affine(list, dg_nn_rows(list, state, 1, 3), 1, 1);
    dg_nn_store(list, dg_nn_rows(list, state, 1, 10), DG_NN_NONE, dg_nn_affine(list, x, 3, 0));
    dg_nn_store(list, state, dg_nn_input(list, places, 3, 1), dg_nn_rope(list, x, turns(net, 3, 32, 32), 32));
    dg_nn_store(list, dg_nn_rows(list, state, 2, 2), DG_NN_NONE, dg_nn_rows(list, state, 1, 2));
    net_result(net, "before", dg_nn_add(list, before, x));
    net_result(net, "state", state);
}

static void lstms(struct net *net)
{
    for (uint32_t cells = 32; cells <= 288; cells *= 3)
        net_result(net, "LSTM",
                   dg_nn_lstm(net->list, net_layer(net, DG_F16, SHAPE(cells, 8 * cells)),
                              net_input(net, 23, 8 * cells, 2)));
}

/* A negative pitch makes nearly a turn a sample, so the phases are soon large. */
static void signals(struct net *net)
{
    struct dg_nn_list *list = net->list;
    struct dg_nn_tensor sound =
        dg_nn_harmonics(list, net_input(net, 35, 1, 400), net_vector(net, 9), 300, 24000, 10);
    net_result(net, "harmonics", dg_nn_reshape(list, sound, 1, sound.rows));
    net_result(net, "STFT", dg_nn_stft(list, dg_nn_channels(list, net_input(net, 77, 2, 1), 1, 1), 20, 5));
    sound = dg_nn_affine(list, net_input(net, 30, 1, 1), 0, -0.03F);
    net_result(net, "STFT of a constant", dg_nn_stft(list, sound, 12, 4));
    sound = dg_nn_inverse_stft(list, net_input(net, 411, 14, 3), 5);
    net_result(net, "inverse STFT", dg_nn_reshape(list, sound, 41, 50));
}

static void offloaded(struct net *net)
{
    dg_nn_offload(net->nn);
    types(net);
    chains(net);
}

static const struct sample {
    const char *name;
    void (*build)(struct net *net);
    double limit;
} samples[] = {
    {"convolutions", convolutions, ROUNDED},
    {"maps", maps, EXACT},
    {"linear layers", linears, ROUNDED},
    {"long convolutions", long_convolutions, ROUNDED},
    {"attention", attention, ROUNDED},
    {"group norms", group_norms, EXACT},
    {"caches", caches, EXACT},
    {"LSTMs", lstms, EXACT},
    {"few rows", few_rows, EXACT},
    {"signals", signals, EXACT},
    {"odd maps", odd_maps, EXACT},
    {"types", types, ROUNDED},
    {"other heads", other_heads, ROUNDED},
    {"chains", chains, ROUNDED},
    {"sliced layers", sliced_layers, ROUNDED},
    {"offloaded", offloaded, ROUNDED},
};

enum { SAMPLES = sizeof samples / sizeof *samples };

static double worst_row(const struct result *result, const struct result *expected)
{
    double worst = 0;
    for (size_t row = 0; row < expected->rows; row++) {
        double squares = 1e-60, errors = 0;
        for (size_t i = row * expected->channels; i < (row + 1) * expected->channels; i++) {
            squares += pow(expected->values[i], 2);
            errors += pow((double)result->values[i] - expected->values[i], 2);
        }
        worst = isnan(errors) ? INFINITY : fmax(worst, sqrt(errors / squares));
    }
    return worst;
}

static void compare(const struct subject *subject, struct dg_device *device, const struct sample *sample)
{
    struct dg_error error;
    struct net nets[2];
    net_open(&nets[0], dg_cpu_nn_open(
                           dg_cpu_open(&(struct dg_cpu_options){.tier = DG_REFERENCE_TIER}, &error), &error));
    net_open(&nets[1], (subject->gpu ? dg_gpu_nn_open : dg_cpu_nn_open)(dg_device_hold(device), &error));
    for (int i = 0; i < 2; i++) {
        sample->build(&nets[i]);
        net_run(&nets[i]);
    }
    double worst = 0;
    for (uint32_t i = 0; i < nets[0].count; i++) {
        double found = worst_row(&nets[1].results[i], &nets[0].results[i]);
        ck_assert_msg(found <= sample->limit, "%s, %s: result %u (%s) is off by %g", device->tier,
                      sample->name, i, nets[0].results[i].name, found);
        worst = fmax(worst, found);
    }
    judge(subject, sample->name, device->tier, worst, sample->limit);
    net_close(&nets[0]);
    net_close(&nets[1]);
}

START_TEST(processors_agree)
{
    struct dg_error error;
    for (const struct dg_isa *isa = DG_ISAS; isa->name; isa++) {
        if (!isa->runs_here())
            continue;
        struct dg_device *device =
            dg_cpu_open(&(struct dg_cpu_options){.threads = 3, .tier = isa->name}, &error);
        ck_assert_msg(device, "%s", error.message);
        compare(&subjects[FAST], device, &samples[_i]);
        dg_device_release(device);
    }
}

static void compare_gpu(const struct subject *subject, int count)
{
    struct dg_error error;
    struct dg_device *device =
        dg_gpu_open(&(struct dg_gpu_options){.index = DG_GPU_BEST, .tier = subject->tier}, &error);
    if (!device) {
        ck_assert_msg(error.kind == DG_UNSUPPORTED && !getenv("DG_BACKEND"), "%s", error.message);
        test_skip("%s (%s)", subject->name, error.message);
        return;
    }
    for (int i = 0; i < count; i++)
        compare(subject, device, &samples[i]);
    dg_device_release(device);
}

START_TEST(gpus_agree)
{
    compare_gpu(subject_of(_i), SAMPLES);
}

/* Lavapipe compiles slowly, so every run takes only the first sample, which has the most in it. */
START_TEST(the_matrix_tier_convolves)
{
    compare_gpu(&(struct subject){.name = "matrix", .gpu = true, .tier = DG_TIER_MATRIX}, 1);
}

TEST_SUITE(nn_parity)
{
    tcase_add_loop_test(tests, processors_agree, 0, SAMPLES);
    add_for_gpus(tests, gpus_agree, 1);
    if (!test_runs_all() && !getenv("DG_BACKEND"))
        tcase_add_test(tests, the_matrix_tier_convolves);
}
