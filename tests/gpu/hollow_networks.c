#include "tests/gpu/hollow_networks.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/sizes.h"
#include "model/nn/backend.h"
#include "model/picture/drawing.h"
#include "model/speech/network.h"
#include "model/vision/tower.h"

/* A product of few rows has other kernels, and so have the maps before it. So each job runs in both sizes. */
enum { FEW = 2, MANY = 32, LEAST_NARROWED = 1 << 12 /* as the converter has it */ };

static bool makes_up_weights;

static struct dg_gguf_tensor made_up(uint64_t rows, uint64_t columns)
{
    return (struct dg_gguf_tensor){.shape = {columns, rows, 1, 1},
                                   .type = rows * columns < LEAST_NARROWED ? DG_F32 : DG_F16,
                                   .data = (const uint8_t *)"never read"};
}

/* NOLINTBEGIN(bugprone-reserved-identifier, cert-dcl37-c, cert-dcl51-cpp): the linker's names */
__typeof__(dg_nn_layer) __real_dg_nn_layer, __wrap_dg_nn_layer;
__typeof__(dg_nn_table) __real_dg_nn_table, __wrap_dg_nn_table;

const struct dg_nn_layer *__wrap_dg_nn_layer(struct dg_nn *nn, const struct dg_gguf *file,
                                             struct dg_nn_shape shape, const char *name, ...)
{
    char whole[256];
    va_list arguments;
    va_start(arguments, name);
    vsnprintf(whole, sizeof whole, name, arguments);
    va_end(arguments);
    if (!makes_up_weights)
        return __real_dg_nn_layer(nn, file, shape, "%s", whole);
    uint32_t rows = shape.transposed ? shape.inputs : shape.outputs,
             channels = (shape.transposed ? shape.outputs : shape.inputs) / dg_max(shape.groups, 1);
    struct dg_gguf_tensor weight = made_up(rows, (uint64_t)channels * dg_max(shape.kernel, 1)),
                          bias = made_up(1, shape.outputs);
    return dg_nn_layer_of(nn, &weight, &bias, shape);
}

struct dg_nn_tensor __wrap_dg_nn_table(struct dg_nn *nn, const struct dg_gguf *file, uint32_t rows,
                                       uint32_t channels, const char *name, ...)
{
    char whole[256];
    va_list arguments;
    va_start(arguments, name);
    vsnprintf(whole, sizeof whole, name, arguments);
    va_end(arguments);
    struct dg_gguf_tensor table = made_up(rows, channels);
    return makes_up_weights ? dg_nn_table_of(nn, &table, rows, channels)
                            : __real_dg_nn_table(nn, file, rows, channels, "%s", whole);
}
/* NOLINTEND(bugprone-reserved-identifier, cert-dcl37-c, cert-dcl51-cpp) */

static int run_and_clear(struct dg_nn_list *list, struct dg_error *error)
{
    int status = dg_nn_run(list, error);
    dg_nn_list_clear(list);
    return status;
}

static bool see(struct dg_nn_list *list, const struct dg_gguf *file, uint32_t size, struct dg_error *error)
{
    struct dg_tower *tower = dg_tower_open(list->nn, file, error);
    bool failed = !tower || dg_tower_append(list, tower, NULL, NULL, (struct dg_grid){size, 1}, error) ||
                  run_and_clear(list, error);
    dg_tower_close(tower);
    return !failed;
}

/* The second token's list serves all the later ones. */
static bool draw(struct dg_nn_list *list, const struct dg_gguf *file, uint32_t size, struct dg_error *error)
{
    static float uniforms[DG_JANUS_CONTEXT];
    static int32_t tokens[DG_JANUS_CONTEXT];
    struct dg_janus_prompt prompt = {.length = size};
    struct dg_drawing_params params = {&prompt,    .guidance = 2, .temperature = 1,
                                       .count = 1, uniforms,      tokens};
    struct dg_drawing drawing = {0};
    struct dg_janus *janus = dg_janus_open(list->nn, file, error);
    bool failed = !janus || dg_drawing_open(&drawing, list->nn, list, janus, &params, error);
    while (!failed && drawing.tokens_done < 2)
        failed = dg_drawing_step(&drawing, error) < 0;
    dg_drawing_close(&drawing);
    if (!failed) {
        struct dg_nn_tensor x = dg_vq_middle(list, &janus->vq, NULL, 1, size);
        dg_nn_output(list, NULL, dg_vq_enlarge(list, &janus->vq, x, size));
        failed = run_and_clear(list, error);
    }
    free(janus);
    return !failed;
}

static bool speak(struct dg_nn_list *list, const struct dg_gguf *file, uint32_t size, struct dg_error *error)
{
    __typeof__(dg_kokoro_append_sound) *const parts[] = {dg_kokoro_append_timing, dg_kokoro_append_sound};
    struct dg_kokoro weights;
    static struct dg_kokoro_values values;
    values.count = values.frames = size;
    makes_up_weights = true;
    bool failed = dg_kokoro_declare(&weights, list->nn, file, error);
    makes_up_weights = false;
    for (size_t i = 0; !failed && i < sizeof parts / sizeof *parts; i++) {
        parts[i](list, &weights, &values);
        failed = run_and_clear(list, error);
    }
    return !failed;
}

int run_hollow_network(struct dg_nn_list *list, const struct dg_gguf *file, struct dg_error *error)
{
    struct dg_gguf_string kind;
    if (dg_gguf_string(&kind, file, "general.architecture", error))
        return -1;
    __typeof__(see) *job = dg_gguf_equals(kind, "clip")                   ? see
                           : dg_gguf_equals(kind, DG_JANUS_ARCHITECTURE)  ? draw
                           : dg_gguf_equals(kind, DG_SPEECH_ARCHITECTURE) ? speak
                                                                          : NULL;
    return !job ? 0 : job(list, file, FEW, error) && job(list, file, MANY, error) ? 1 : -1;
}
