#include "gpu/gemma/router.h"

#include <math.h>

enum { FOLD_THREADS = 128 };

/* Both hold the largest folded value so far, and then the router's rows as f32. */
struct scratch {
    struct dg_gpu_buffer host, device;
    struct dg_commands commands;
};

enum { ROWS_AT = 16 };

static struct dg_kernel fold_kernel(const struct dg_gpu_layer *layer)
{
    return (struct dg_kernel){&dg_fold_shader, {.threads = FOLD_THREADS, .type = layer->output.type}};
}

int dg_router_describe(const struct dg_weights *weights, struct dg_pipelines *pipelines,
                       struct dg_error *error)
{
    for (uint32_t i = 0; i < weights->layer_count; i++) {
        struct dg_kernel kernel = fold_kernel(&weights->layers[i]);
        if (dg_pipelines_want(pipelines, &kernel, error))
            return -1;
    }
    return 0;
}

static void write_rows(float *rows, const struct dg_layer *layer)
{
    const struct dg_matrix *router = &layer->router;
    float factor = 1 / sqrtf((float)router->columns);
    for (uint32_t expert = 0; expert < router->rows; expert++, rows += router->columns) {
        dg_dequantize(rows, dg_matrix_row(router, 0, expert), router->type, router->columns);
        for (uint32_t i = 0; i < router->columns; i++)
            rows[i] *= layer->router_norm[i] * layer->post_attention_norm[i] * factor;
    }
}

/* With a `scale` of 0 it uploads the rows, and only finds the largest value. */
static int multiply(struct scratch *scratch, const struct dg_gpu_layer *layer, float scale,
                    struct dg_pipelines *pipelines, struct dg_error *error)
{
    struct dg_commands *commands = &scratch->commands;
    const struct dg_gpu_buffer *host = &scratch->host, *device = &scratch->device;
    const struct dg_packed *folded = &layer->folded_router;
    struct dg_kernel kernel = fold_kernel(layer);
    struct dg_fold_args args = {device->address + ROWS_AT, layer->output.address, folded->address,
                                device->address,           layer->output.rows,    scale};
    dg_commands_reset(commands);
    if (scale == 0)
        dg_commands_copy(commands, device, device->address, host, host->address, host->size);
    dg_commands_stage(commands, "fold");
    dg_commands_dispatch(commands, &kernel, (struct dg_grid){folded->steps, folded->strips, 1}, &args,
                         sizeof args);
    dg_commands_stage(commands, "read back");
    dg_commands_copy(commands, host, host->address, device, device->address, sizeof(float));
    return dg_commands_run(commands, pipelines, error);
}

int dg_router_fold(struct dg_weights *weights, const struct dg_model *model, struct dg_pipelines *pipelines,
                   struct dg_error *error)
{
    struct scratch scratch = {0};
    size_t size = ROWS_AT + sizeof(float) * weights->layers[0].router.strips * DG_STRIP_ROWS * model->hidden;
    bool failed = dg_gpu_buffer_create(&scratch.host, pipelines->device, size, DG_ON_HOST, error) ||
                  dg_gpu_buffer_create(&scratch.device, pipelines->device, size, DG_ON_DEVICE, error);
    for (uint32_t i = 0; !failed && i < model->layer_count; i++) {
        struct dg_gpu_layer *layer = &weights->layers[i];
        const float *peak = memset(scratch.host.map, 0, size);
        write_rows((float *)(scratch.host.map + ROWS_AT), &model->layers[i]);
        failed = multiply(&scratch, layer, 0, pipelines, error);
        layer->folded_scale = dg_scale_for(*peak);
        failed = failed || multiply(&scratch, layer, layer->folded_scale, pipelines, error);
    }
    dg_commands_destroy(&scratch.commands, pipelines->device);
    dg_gpu_buffer_destroy(&scratch.host, pipelines->device);
    dg_gpu_buffer_destroy(&scratch.device, pipelines->device);
    return failed ? -1 : 0;
}
