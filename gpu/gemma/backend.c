/* The back-end interface, on top of the rest of gpu/. */
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

#include "base/size_text.h"
#include "base/sizes.h"
#include "gpu/gemma/experts.h"
#include "gpu/gemma/f16_scales.h"
#include "gpu/gemma/forward.h"
#include "gpu/gemma/router.h"
#include "gpu/gemma/tuner.h"
#include "gpu/gpu.h"

static struct dg_workspace_needs needs_of(const struct dg_backend *backend, const struct dg_model *model,
                                          const struct dg_capacity *capacity)
{
    struct dg_geometries geometries;
    struct dg_error reported_by_load;
    dg_geometries_find(&geometries, model, &reported_by_load);
    struct dg_workspace_needs needs = {model, capacity,
                                       .table_bytes = dg_tables_limit(&geometries, model, capacity)};
    dg_experts_need(&needs, &((const struct dg_gpu *)backend)->vulkan->features);
    return needs;
}

/* What the driver keeps on the card for the process: its context, the pipelines and the command buffers. */
enum { DRIVER_BYTES = 128 << 20 };

/* The KV pools are made when the upload is over. */
static uint64_t footprint(const struct dg_backend *backend, const struct dg_model *model,
                          const struct dg_capacity *capacity)
{
    const struct dg_features *features = &((const struct dg_gpu *)backend)->vulkan->features;
    struct dg_workspace_needs needs = needs_of(backend, model, capacity);
    /* A pool is one buffer, so one that is too large must count as not fitting. */
    uint64_t excess =
        dg_largest_pool(model, capacity) > features->max_allocation ? backend->device->total_bytes : 0;
    return excess + (backend->device->accelerated ? DRIVER_BYTES : 0) +
           dg_weights_footprint(model, capacity->host_experts) + dg_workspace_footprint(&needs) +
           MAX(dg_upload_footprint(model->weight_bytes), dg_pools_footprint(model, capacity));
}

static uint64_t host_footprint(const struct dg_backend *backend, const struct dg_model *model,
                               const struct dg_capacity *capacity)
{
    struct dg_workspace_needs needs = needs_of(backend, model, capacity);
    return dg_weights_host_footprint(model, capacity->host_experts) + dg_experts_host_footprint(&needs);
}

static int check_host_room(const struct dg_gpu *gpu, struct dg_error *error)
{
    const struct dg_features *features = &gpu->vulkan->features;
    uint64_t bytes = host_footprint(&gpu->backend, gpu->model, &gpu->capacity);
    if (bytes && features->host_heap == features->heap)
        bytes += footprint(&gpu->backend, gpu->model, &gpu->capacity);
    if (bytes <= features->host_free_bytes)
        return 0;
    return dg_fail(error, DG_NO_MEMORY,
                   "not enough memory: with the experts that do not fit on %.200s, the model needs %s of "
                   "host memory, but the driver has %s free",
                   features->info.name, dg_size_text(bytes).text,
                   dg_size_text(features->host_free_bytes).text);
}

/* Compiles every kernel that a batch of any size can use, so that no request waits for the compiler. */
static int compile_kernels(struct dg_gpu *gpu, struct dg_error *error)
{
    struct dg_commands commands = {0};
    for (uint32_t size = 0; size <= DG_SIZE_COUNT; size++) {
        uint32_t rows = dg_min(size < DG_SIZE_COUNT ? dg_size_limits[size] : DG_VECTOR_ROWS,
                               gpu->capacity.batch_rows),
                 canvas_rows = gpu->model->canvas ? rows : 0;
        struct dg_batch_shape shape = {.rows = rows,
                                       .live_rows = rows,
                                       .conditioned_rows = canvas_rows,
                                       .results = dg_min(rows, DG_HEAD_ROWS),
                                       .keeps_state = canvas_rows != 0,
                                       .ranks = true,
                                       .truncates = !canvas_rows};
        for (uint32_t i = 0; i < gpu->geometries.count; i++)
            shape.attention[i].parts = UINT16_MAX; /* so many that merging is a stage */
        dg_forward(&commands, gpu, &shape);
    }
    bool failed =
        dg_commands_want(&commands, gpu->pipelines, error) || dg_pipelines_compile(gpu->pipelines, error);
    dg_commands_destroy(&commands, gpu->vulkan);
    dg_pipelines_save(gpu->pipelines);
    return failed ? -1 : 0;
}

static int load(struct dg_backend *backend, const struct dg_model *model, const struct dg_capacity *capacity,
                dg_progress_fn *progress, void *user, struct dg_error *error)
{
    struct dg_gpu *gpu = (struct dg_gpu *)backend;
    struct dg_vulkan *device = gpu->vulkan;
    gpu->model = model;
    gpu->capacity = *capacity;
    gpu->tuning.decodes = !model->canvas;
    gpu->tuning.unquantised = DG_BITS(model->embedding.type) > 8;
    if (model->vocabulary > DG_MAX_VOCABULARY)
        return dg_fail(error, DG_UNSUPPORTED,
                       "the model has %u tokens, and the GPU back end takes at most %u", model->vocabulary,
                       DG_MAX_VOCABULARY);
    if (dg_geometries_find(&gpu->geometries, model, error) || check_host_room(gpu, error))
        return -1;
    struct dg_workspace_needs needs = needs_of(backend, model, capacity);
    struct dg_workspace *work = &gpu->workspace;
    uint64_t results = capacity->output_rows;
    bool tunes = dg_tuner_recall(gpu);
    if (dg_weights_describe(&gpu->weights, model, capacity->host_experts, gpu->pipelines, error) ||
        dg_f16_scales_describe(&gpu->weights, gpu->pipelines, error) ||
        dg_router_describe(&gpu->weights, gpu->pipelines, error) ||
        dg_workspace_describe(work, &needs, error) || compile_kernels(gpu, error) ||
        dg_workspace_create(work, device, &needs, error) || dg_experts_open(gpu, &needs, error) ||
        dg_weights_load(&gpu->weights, model, gpu->experts.order, work->landings[0], gpu->pipelines, progress,
                        user, error) ||
        dg_f16_scales_find(&gpu->weights, model->hidden, work->landings[0], gpu->pipelines, error) ||
        dg_router_fold(&gpu->weights, model, gpu->pipelines, error) || dg_experts_measure(gpu, error) ||
        dg_pools_create(work, device, &needs, error) ||
        dg_gpu_buffer_create(&gpu->tables, device, needs.table_bytes, DG_ON_HOST, error) ||
        dg_gpu_buffer_create(&gpu->results, device, results * sizeof(struct dg_result_row), DG_ON_HOST,
                             error) ||
        dg_gpu_buffer_create(&gpu->candidates, device, results * DG_MAX_TOP * sizeof(struct dg_candidate),
                             DG_ON_HOST, error))
        return -1;
    if (tunes && (dg_tuner_run(gpu, DG_TUNING_MS, progress, user, error) || compile_kernels(gpu, error)))
        return -1;
    backend->device_bytes = device->device_bytes;
    backend->host_bytes = device->host_bytes;
    return 0;
}

static int execute(struct dg_gpu *gpu, struct dg_commands *commands, const struct dg_batch_shape *shape,
                   const struct dg_batch *batch, struct dg_error *error)
{
    if (gpu->capacity.host_experts)
        return dg_experts_run(gpu, commands, shape, batch, error);
    if (dg_commands_submit(commands, gpu->vulkan, error))
        return -1;
    if (batch->meanwhile)
        batch->meanwhile(batch->user);
    return dg_commands_wait(commands, gpu->vulkan, error);
}

static int run_kept(struct dg_gpu *gpu, const struct dg_batch_shape *shape, const struct dg_batch *batch,
                    struct dg_error *error)
{
    struct dg_kept_commands *kept = gpu->kept, *oldest = gpu->kept;
    for (; kept < gpu->kept + DG_KEPT_LISTS; kept++) {
        if (kept->last_use && !memcmp(&kept->shape, shape, sizeof *shape))
            break;
        if (kept->last_use < oldest->last_use)
            oldest = kept;
    }
    if (kept == gpu->kept + DG_KEPT_LISTS) {
        kept = oldest;
        kept->last_use = 0;
        kept->shape = *shape;
        dg_commands_reset(&kept->commands);
        dg_forward(&kept->commands, gpu, shape);
        if (dg_commands_record(&kept->commands, gpu->pipelines, false, error))
            return -1;
    }
    kept->last_use = ++gpu->batch_count;
    return execute(gpu, &kept->commands, shape, batch, error);
}

/* In a layer that routes, on average. Routing has counted the picks of the experts on the device. */
static double experts_touched(const struct dg_gpu *gpu, const struct dg_batch_shape *shape, uint64_t missed)
{
    const struct dg_model *model = gpu->model;
    const uint32_t *counts = (const uint32_t *)gpu->tables.map;
    uint64_t touched = missed, layers = model->layer_count - !shape->live_rows;
    for (uint32_t i = 0; i < layers; i++, counts += model->expert_count + 1)
        for (uint32_t place = 0; place < model->expert_count - gpu->capacity.host_experts; place++)
            touched += counts[place] != 0;
    return (double)touched / (double)MAX(layers, 1);
}

/* For a batch that is timed, or whose logits are read. */
static int run_inspected(struct dg_gpu *gpu, const struct dg_batch_shape *shape, const struct dg_batch *batch,
                         struct dg_error *error)
{
    struct dg_profile *profile = batch->profile;
    uint64_t missed = gpu->backend.experts.missed;
    struct dg_commands commands = {0};
    uint64_t logit_bytes = (uint64_t)shape->results * gpu->workspace.logit_stride * sizeof(float);
    if (shape->reads_logits &&
        dg_gpu_buffer_create(&gpu->logits, gpu->vulkan, logit_bytes, DG_ON_HOST, error))
        return -1;
    dg_forward(&commands, gpu, shape);
    dg_commands_stage(&commands, "tables");
    dg_commands_copy(&commands, &gpu->tables, gpu->tables.address, &gpu->workspace.buffer,
                     gpu->workspace.tables, dg_tables_at(0, gpu->model, shape).flat_rows);
    bool failed = dg_commands_record(&commands, gpu->pipelines, profile != NULL, error) ||
                  execute(gpu, &commands, shape, batch, error);
    if (!failed && profile) {
        *profile = (struct dg_profile){.experts_touched =
                                           experts_touched(gpu, shape, gpu->backend.experts.missed - missed)};
        failed = dg_commands_profile(profile, &commands, gpu->vulkan, error);
    }
    dg_commands_destroy(&commands, gpu->vulkan);
    return failed ? -1 : 0;
}

static void deliver(const struct dg_gpu *gpu, const struct dg_segment *segment, uint32_t output,
                    size_t result)
{
    const struct dg_model *model = gpu->model;
    segment->rows[output] = ((const struct dg_result_row *)gpu->results.map)[result].row;
    if (segment->candidate_count)
        memcpy(segment->candidates + (size_t)output * segment->candidate_count,
               (const struct dg_candidate *)gpu->candidates.map + result * DG_MAX_TOP,
               segment->candidate_count * sizeof(struct dg_candidate));
    if (!segment->logits)
        return;
    const float *raw = (const float *)gpu->logits.map + result * gpu->workspace.logit_stride;
    for (uint32_t token = 0; token < model->vocabulary; token++)
        segment->logits[(size_t)output * model->vocabulary + token] =
            model->logit_cap * tanhf(raw[token] / model->logit_cap);
}

static int run(struct dg_backend *backend, const struct dg_batch *batch, struct dg_error *error)
{
    struct dg_gpu *gpu = (struct dg_gpu *)backend;
    if (dg_batch_check(batch, gpu->model, &gpu->capacity, error))
        return -1;
    struct dg_batch_context context = {gpu->model, &gpu->geometries, &gpu->tuning, gpu->workspace.part_rows};
    struct dg_batch_shape shape;
    dg_tables_encode(&shape, gpu->tables.map, batch, &context);
    int status = batch->profile || shape.reads_logits ? run_inspected(gpu, &shape, batch, error)
                                                      : run_kept(gpu, &shape, batch, error);
    size_t result = 0;
    for (uint32_t i = 0; status == 0 && i < batch->segment_count; i++)
        for (uint32_t output = 0; output < batch->segments[i].outputs; output++)
            deliver(gpu, &batch->segments[i], output, result++);
    dg_gpu_buffer_destroy(&gpu->logits, gpu->vulkan);
    return status;
}

static void close_gpu(struct dg_backend *backend)
{
    struct dg_gpu *gpu = (struct dg_gpu *)backend;
    struct dg_vulkan *device = gpu->vulkan;
    vkDeviceWaitIdle(device->handle);
    for (uint32_t i = 0; i < DG_KEPT_LISTS; i++)
        dg_commands_destroy(&gpu->kept[i].commands, device);
    dg_gpu_buffer_destroy(&gpu->tables, device);
    dg_gpu_buffer_destroy(&gpu->results, device);
    dg_gpu_buffer_destroy(&gpu->candidates, device);
    dg_experts_close(gpu);
    if (backend->helper)
        backend->helper->close(backend->helper);
    dg_workspace_free(&gpu->workspace, device);
    dg_weights_free(&gpu->weights, device);
    dg_device_release(backend->device);
    free(gpu);
}

struct dg_backend *dg_gpu_gemma_open(struct dg_device *device, struct dg_error *error)
{
    static const struct dg_backend_ops ops = {footprint, load, run, close_gpu, host_footprint};
    if (!device)
        return NULL;
    struct dg_gpu *gpu = calloc(1, sizeof *gpu);
    if (!gpu) {
        dg_error_set(error, DG_NO_MEMORY, "out of memory for the GPU back end");
        dg_device_release(device);
        return NULL;
    }
    gpu->backend =
        (struct dg_backend){&ops, device, .spills = true, .copies_weights = true, .overlaps = true};
    gpu->vulkan = &((struct dg_gpu_device *)device)->vulkan;
    gpu->pipelines = &((struct dg_gpu_device *)device)->pipelines;
    dg_tuning_choose(&gpu->tuning, &gpu->vulkan->features, gpu->pipelines->variant);
    return &gpu->backend;
}
