/* Times the layer runtime on stand-ins for the costly parts of each network, at their real sizes.
 * Usage: measure-nn cpu|matrix|portable NETWORK SIZE [NETWORK SIZE]... */
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/clock.h"
#include "cpu/cpu.h"
#include "gpu/gpu.h"
#include "model/gguf/quant.h"
#include "model/nn/nn.h"

#define SHAPE(...) ((struct dg_nn_shape){.inputs = __VA_ARGS__})

enum { POOL_VALUES = 1 << 24, MAX_WEIGHTS = 1024, TIMING_MS = 100 };

/* Every tensor is cut from the same random values. A network declares its weights the first time that it is
 * appended, and finds them in order after that. */
static struct {
    struct dg_nn *nn;
    struct dg_nn_list *list;
    float floats[POOL_VALUES], results[POOL_VALUES];
    uint16_t halves[POOL_VALUES], blocks[POOL_VALUES];
    struct weight {
        const struct dg_nn_layer *layer;
        struct dg_nn_tensor tensor;
    } weights[MAX_WEIGHTS], *next;
    bool quantised;
} b;

static void fill_pools(void)
{
    uint64_t state = 1;
    for (size_t i = 0; i < POOL_VALUES; i++) {
        state = state * 6364136223846793005U + 1;
        b.floats[i] = (float)(state >> 48) / 32768 - 1;
        b.halves[i] = (uint16_t)(state >> 40 & 0x83ff) | 0x2400; /* ±1/64 to ±1/32 */
        b.blocks[i] = i % 17 ? (uint16_t)(state >> 32) : 0x0c00;
    }
}

static struct dg_nn_tensor vector(uint32_t channels)
{
    struct dg_gguf_tensor tensor = {.shape = {channels, 1, 1, 1}, .data = (void *)b.floats};
    if (!b.next->tensor.rows)
        b.next->tensor = dg_nn_table_of(b.nn, &tensor, 1, channels);
    return b.next++->tensor;
}

static const struct dg_nn_layer *layer(struct dg_nn_shape shape)
{
    uint64_t taps = shape.kernel ? shape.kernel * (shape.square ? shape.kernel : 1) : 1;
    struct dg_gguf_tensor bias = {.shape = {shape.outputs, 1, 1, 1}, .data = (void *)b.floats};
    struct dg_gguf_tensor weight = {.shape = {taps, shape.transposed ? shape.outputs : shape.inputs,
                                              shape.transposed ? shape.inputs : shape.outputs, 1},
                                    .type = b.quantised ? DG_Q8_0 : DG_F16,
                                    .data = (void *)(b.quantised ? b.blocks : b.halves)};
    if (!b.next->layer)
        b.next->layer = dg_nn_layer_of(b.nn, &weight, &bias, shape);
    return b.next++->layer;
}

static struct dg_nn_tensor input(uint32_t rows, uint32_t channels)
{
    return dg_nn_input(b.list, b.floats, rows, channels);
}

static struct dg_nn_tensor linear(struct dg_nn_tensor x, uint32_t outputs)
{
    return dg_nn_linear(b.list, layer(SHAPE(x.channels, outputs)), x);
}

static struct dg_nn_tensor norm(struct dg_nn_tensor x, uint32_t width)
{
    return dg_nn_rms_norm(b.list, x, width, vector(width), 1e-6F);
}

static struct dg_nn_tensor ffn(struct dg_nn_tensor x, uint32_t width, enum dg_nn_activation activation)
{
    x = norm(x, x.channels);
    struct dg_nn_tensor gate = dg_nn_activate(b.list, activation, linear(x, width));
    return linear(dg_nn_multiply(b.list, gate, linear(x, width)), x.channels);
}

static struct dg_nn_tensor tower_layers(uint32_t tokens, uint32_t layers)
{
    struct dg_nn_tensor x = linear(input(9 * tokens, 768), 1152), turns = input(x.rows, 72);
    for (uint32_t i = 0; i < layers; i++) {
        struct dg_nn_tensor u = norm(x, 1152);
        struct dg_nn_tensor q = dg_nn_rope(b.list, norm(linear(u, 1152), 72), turns, 36);
        struct dg_nn_tensor k = dg_nn_rope(b.list, norm(linear(u, 1152), 72), turns, 36);
        u = dg_nn_attention(b.list, q, k, dg_nn_rms_norm(b.list, linear(u, 1152), 72, DG_NN_NONE, 1e-6F), 72,
                            1, DG_NN_NONE);
        x = dg_nn_add(b.list, x, norm(linear(u, 1152), 1152));
        x = dg_nn_add(b.list, x, norm(ffn(x, 4304, DG_NN_GELU_TANH), 1152));
    }
    return linear(dg_nn_gather(b.list, x, input(tokens, 9)), 2816);
}

static struct dg_nn_tensor tower(uint32_t tokens)
{
    return tower_layers(tokens, 27);
}

static struct dg_nn_tensor tower_layer(uint32_t tokens)
{
    return tower_layers(tokens, 1);
}

static struct dg_nn_tensor snake_conv(struct dg_nn_tensor x, uint32_t kernel, uint32_t dilation)
{
    x = dg_nn_group_norm(b.list, x, x.channels, vector(x.channels), vector(x.channels), 1e-5F);
    x = dg_nn_snake(b.list, x, vector(x.channels));
    return dg_nn_conv(
        b.list, layer(SHAPE(x.channels, x.channels, true, kernel, 1, dilation * (kernel / 2), dilation)), x);
}

static struct dg_nn_tensor snake_block(struct dg_nn_tensor x, uint32_t kernel)
{
    for (uint32_t dilation = 1; dilation <= 5; dilation += 2)
        x = dg_nn_add(b.list, x, snake_conv(snake_conv(x, kernel, dilation), kernel, 1));
    return x;
}

/* Kokoro's generator, which is nine tenths of its work. */
static struct dg_nn_tensor generator(uint32_t seconds)
{
    struct dg_nn_tensor x = input(80 * seconds, 512);
    for (uint32_t stride = 10; stride >= 6; stride -= 4) {
        struct dg_nn_shape up = {x.channels, x.channels / 2,    true, 2 * stride, stride,
                                 stride / 2, .transposed = true};
        x = dg_nn_conv(b.list, layer(up), dg_nn_leaky_relu(b.list, x, 0.1F));
        x = dg_nn_add(b.list, x, snake_block(x, stride == 10 ? 7 : 11));
        struct dg_nn_tensor sum = snake_block(x, 3);
        sum = dg_nn_add(b.list, sum, snake_block(x, 7));
        x = dg_nn_affine(b.list, dg_nn_add(b.list, sum, snake_block(x, 11)), 1.0F / 3, 0);
    }
    return dg_nn_conv(b.list, layer(SHAPE(128, 22, true, 7, 1, 3)), dg_nn_leaky_relu(b.list, x, 0.01F));
}

static struct dg_nn_tensor lstm(uint32_t rows)
{
    struct dg_nn_tensor gates = linear(input(rows, 640), 2048);
    return dg_nn_lstm(b.list, layer(SHAPE(256, 2048)), gates);
}

static struct dg_nn_tensor cached(struct dg_nn_tensor x, struct dg_nn_tensor places, uint32_t rows)
{
    if (!b.next->tensor.rows)
        b.next->tensor = dg_nn_state(b.nn, rows, x.channels);
    dg_nn_store(b.list, b.next->tensor, places, x);
    return b.next++->tensor;
}

/* One token of Janus's Llama, half way through a picture. */
static struct dg_nn_tensor llama(uint32_t rows)
{
    enum { KEYS = 320 };
    struct dg_nn_tensor x = input(rows, 2048), turns = input(rows, 128), ranges, places;
    float *range = dg_nn_own_input(b.list, &ranges, rows, 2),
          *place = dg_nn_own_input(b.list, &places, rows, 1);
    for (size_t row = 0; range && place && row < rows; row++) {
        range[2 * row] = (float)(row * KEYS);
        range[2 * row + 1] = range[2 * row] + KEYS;
        place[row] = range[2 * row + 1] - 1;
    }
    for (int i = 0; i < 24; i++) {
        struct dg_nn_tensor a = norm(x, 2048), q = dg_nn_rope(b.list, linear(a, 2048), turns, 128);
        struct dg_nn_tensor k = cached(dg_nn_rope(b.list, linear(a, 2048), turns, 128), places, rows * KEYS);
        struct dg_nn_tensor v = cached(linear(a, 2048), places, rows * KEYS);
        x = dg_nn_add(b.list, x, linear(dg_nn_attention(b.list, q, k, v, 128, 0.088F, ranges), 2048));
        x = dg_nn_add(b.list, x, ffn(x, 5632, DG_NN_SILU));
    }
    x = dg_nn_activate(b.list, DG_NN_GELU_ERF, linear(norm(x, 2048), 2048));
    struct dg_nn_tensor halves[2] = {linear(x, 8192), linear(x, 8192)};
    return dg_nn_join(b.list, halves, 2);
}

static struct dg_nn_tensor llama_q8(uint32_t rows)
{
    b.quantised = true;
    return llama(rows);
}

static struct dg_nn_tensor square_conv(struct dg_nn_tensor x, uint32_t outputs, uint32_t side)
{
    return dg_nn_conv2d(b.list, layer(SHAPE(x.channels, outputs, true, 3, 1, 1, .square = true)), x, side);
}

static struct dg_nn_tensor normed_conv(struct dg_nn_tensor x, uint32_t outputs, uint32_t side)
{
    x = dg_nn_group_norm(b.list, x, 32, vector(x.channels), vector(x.channels), 1e-6F);
    return square_conv(dg_nn_activate(b.list, DG_NN_SILU, x), outputs, side);
}

/* Janus's decoder, from a grid of `side`. */
static struct dg_nn_tensor decoder(uint32_t side)
{
    static const uint32_t levels[] = {512, 256, 256, 128, 128};
    struct dg_nn_tensor x = square_conv(input(side * side, 256), 512, side);
    for (int level = 0;; level++) {
        for (int block = 0; block < (level ? 3 : 5); block++) {
            struct dg_nn_tensor y = normed_conv(normed_conv(x, levels[level], side), levels[level], side);
            x = dg_nn_add(b.list, x.channels == y.channels ? x : linear(x, y.channels), y);
            if (level || !block)
                continue;
            y = dg_nn_attention(b.list, linear(x, 512), linear(x, 512), linear(x, 512), 512, 0.044F,
                                DG_NN_NONE);
            x = dg_nn_add(b.list, x, linear(y, 512));
        }
        if (level == 4)
            return normed_conv(x, 3, side);
        side *= 2;
        x = square_conv(dg_nn_gather(b.list, x, input(side * side, 1)), x.channels, side);
    }
}

static const struct network {
    const char *name, *unit;
    struct dg_nn_tensor (*append)(uint32_t size);
} networks[] = {{"tower", "tokens", tower},
                {"tower-layer", "tokens", tower_layer},
                {"generator", "seconds", generator},
                {"lstm", "rows", lstm},
                {"llama", "rows", llama},
                {"llama-q8", "rows", llama_q8},
                {"decoder", "cells a side", decoder}};

/* Returns how long it took. */
static double run(void)
{
    struct dg_error error;
    double start = dg_now_ms();
    if (dg_nn_run(b.list, &error)) {
        fprintf(stderr, "%s\n", error.message);
        exit(EXIT_FAILURE);
    }
    return dg_now_ms() - start;
}

static double append_and_run(const struct network *network, uint32_t size, struct dg_profile *profile)
{
    double start = dg_now_ms();
    dg_nn_list_clear(b.list);
    dg_nn_list_profile(b.list, profile);
    b.next = b.weights;
    dg_nn_output(b.list, b.results, network->append(size));
    run();
    return dg_now_ms() - start;
}

static void measure(const struct network *network, uint32_t size)
{
    memset(b.weights, 0, sizeof b.weights);
    b.quantised = false;
    double first = append_and_run(network, size, NULL), anew = append_and_run(network, size, NULL),
           best = anew;
    for (double start = dg_now_ms() - anew; dg_now_ms() - start < TIMING_MS;)
        best = fmin(best, run());
    struct dg_error error;
    uint64_t bytes = 0;
    dg_nn_measure(&bytes, b.list, &error);
    printf("%s, %u %s: %.2f ms; %.2f as a new list, %.0f with loading; %.0f + %.0f MB\n", network->name, size,
           network->unit, best, anew, first, (double)dg_nn_bytes(b.nn) / 1e6, (double)bytes / 1e6);
    struct dg_profile profile = {0};
    append_and_run(network, size, &profile);
    for (uint32_t i = 0; i < profile.kernel_count; i++)
        printf("    %-24s %4u %9.3f ms\n", profile.kernels[i].name, profile.kernels[i].calls,
               profile.kernels[i].ms);
    fflush(stdout);
}

int main(int count, char **words)
{
    if (count < 4 || count % 2) {
        fputs("Usage: measure-nn cpu|matrix|portable NETWORK SIZE [NETWORK SIZE]...\n", stderr);
        for (size_t n = 0; n < sizeof networks / sizeof *networks; n++)
            fprintf(stderr, "    %-12s in %s\n", networks[n].name, networks[n].unit);
        return EXIT_FAILURE;
    }
    struct dg_error error;
    struct dg_gpu_options gpu = {.index = DG_GPU_BEST,
                                 .tier = strcmp(words[1], "matrix") ? DG_TIER_PORTABLE : DG_TIER_MATRIX};
    struct dg_device *device = strcmp(words[1], "cpu") ? dg_gpu_open(&gpu, &error)
                                                       : dg_cpu_open(&(struct dg_cpu_options){0}, &error);
    if (device)
        printf("%s, %s\n", device->name, device->tier);
    fill_pools();
    bool works = device;
    for (int i = 2; works && i < count; i += 2) {
        b.nn = (device->vulkan ? dg_gpu_nn_open : dg_cpu_nn_open)(dg_device_hold(device), &error);
        b.list = b.nn ? dg_nn_list_open(b.nn, &error) : NULL;
        works = b.list;
        for (size_t n = 0; works && n < sizeof networks / sizeof *networks; n++)
            if (!strcmp(words[i], networks[n].name))
                measure(&networks[n], (uint32_t)strtoul(words[i + 1], NULL, 10));
        dg_nn_list_close(b.list);
        dg_nn_close(b.nn);
    }
    dg_device_release(device);
    if (!works)
        fprintf(stderr, "%s\n", error.message);
    return works ? EXIT_SUCCESS : EXIT_FAILURE;
}
