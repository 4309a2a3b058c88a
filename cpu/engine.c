/* A CPU back end's life: its memory, and the operations of model/backend.h. */
#include "cpu/engine.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <time.h>

#include "cpu/host.h"

enum { CACHE_LINE = 64 };

/* Hands out consecutive arrays. Without `memory` it only counts. */
struct arena {
    char *memory;
    uint64_t used;
};

static void *carve(struct arena *arena, uint64_t count, uint64_t bytes_each)
{
    void *start = arena->memory ? arena->memory + arena->used : NULL;
    arena->used += (count * bytes_each + CACHE_LINE - 1) / CACHE_LINE * CACHE_LINE;
    return start;
}

static size_t larger(size_t a, size_t b)
{
    return a > b ? a : b;
}

size_t dg_widest_row(const struct dg_model *model)
{
    size_t widest =
        larger(larger(model->hidden, model->expert_count), larger(model->dense_width, model->expert_width));
    for (uint32_t i = 0; i < model->layer_count; i++)
        widest = larger(widest, (size_t)model->heads * model->layers[i].head_size);
    return widest;
}

/* Points the engine's arrays into `memory`, which may be NULL, and returns how many bytes they take. */
static uint64_t lay_out(struct dg_engine *engine, void *memory)
{
    const struct dg_model *model = engine->model;
    const struct dg_capacity *capacity = &engine->capacity;
    struct arena arena = {memory, 0};
    uint64_t rows = capacity->batch_rows, hidden_bytes = model->hidden * sizeof(float);

    engine->pools = carve(&arena, model->layer_count, sizeof *engine->pools);
    for (uint32_t i = 0; i < model->layer_count; i++) {
        const struct dg_layer *layer = &model->layers[i];
        uint64_t pages = layer->sliding ? capacity->sliding_pages : capacity->global_pages;
        uint64_t page_bytes = sizeof(float) * DG_PAGE_TOKENS * layer->kv_heads * layer->head_size;
        struct dg_pool pool;
        pool.keys = carve(&arena, pages, page_bytes);
        pool.values = carve(&arena, pages, page_bytes);
        if (memory)
            engine->pools[i] = pool;
    }
    engine->slots = carve(&arena, capacity->slots, model->canvas * hidden_bytes);
    engine->slot_widths = carve(&arena, capacity->slots, sizeof *engine->slot_widths);

    engine->tokens = carve(&arena, rows, sizeof *engine->tokens);
    engine->choices = carve(&arena, rows * model->experts_used, sizeof *engine->choices);
    engine->members = carve(&arena, rows, sizeof *engine->members);
    float **narrow[] = {&engine->residual, &engine->normed, &engine->branch, &engine->mixture};
    for (size_t i = 0; i < sizeof narrow / sizeof *narrow; i++)
        *narrow[i] = carve(&arena, rows, hidden_bytes);
    float **wide[] = {&engine->queries,  &engine->keys,  &engine->values,
                      &engine->attended, &engine->gates, &engine->ups};
    for (size_t i = 0; i < sizeof wide / sizeof *wide; i++)
        *wide[i] = carve(&arena, rows, dg_widest_row(model) * sizeof(float));
    uint32_t head_rows = capacity->output_rows < DG_HEAD_ROWS ? capacity->output_rows : DG_HEAD_ROWS;
    engine->logits = carve(&arena, head_rows, model->vocabulary * sizeof(float));
    engine->scratch = carve(&arena, engine->kernels->scratch_floats(model, capacity), sizeof(float));
    return arena.used;
}

/* Counts the weights too: they stay in the file, but every batch reads them, so they need room to stay
 * cached. */
static uint64_t footprint(const struct dg_backend *backend, const struct dg_model *model,
                          const struct dg_capacity *capacity)
{
    struct dg_engine plan = {
        .kernels = ((const struct dg_engine *)backend)->kernels, .model = model, .capacity = *capacity};
    return lay_out(&plan, NULL) + model->weight_bytes;
}

static int load(struct dg_backend *backend, const struct dg_model *model, const struct dg_capacity *capacity,
                dg_progress_fn *progress, void *user, struct dg_error *error)
{
    struct dg_engine *engine = (struct dg_engine *)backend;
    if (progress && !progress(user, model->weight_bytes, model->weight_bytes))
        return dg_fail(error, DG_CANCELLED, "the load was cancelled");
    engine->model = model;
    engine->capacity = *capacity;
    uint64_t bytes = lay_out(engine, NULL);

    /* A fresh mapping is all zeros, and a page of it costs nothing until it is written. */
    void *memory = bytes > SIZE_MAX / 2
                       ? MAP_FAILED
                       : mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (memory == MAP_FAILED)
        return dg_fail(error, DG_NO_MEMORY, "cannot reserve %" PRIu64 " MiB for the cache and activations",
                       bytes >> 20);
    engine->memory = memory;
    backend->host_bytes = lay_out(engine, memory);
    return 0;
}

static double now_ms(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec * 1e3 + (double)now.tv_nsec / 1e6;
}

void dg_cpu_book(struct dg_engine *engine, const char *stage)
{
    struct dg_profile *profile = engine->batch->profile;
    if (!profile)
        return;
    uint32_t i = 0;
    while (i < profile->kernel_count && strcmp(profile->kernels[i].name, stage) != 0)
        i++;
    if (i == profile->kernel_count)
        profile->kernels[profile->kernel_count++].name = stage;
    double now = now_ms();
    profile->kernels[i].calls++;
    profile->kernels[i].ms += now - engine->clock_ms;
    engine->clock_ms = now;
}

static int run(struct dg_backend *backend, const struct dg_batch *batch, struct dg_error *error)
{
    struct dg_engine *engine = (struct dg_engine *)backend;
    if (dg_batch_check(batch, engine->model, &engine->capacity, error))
        return -1;
    engine->batch = batch;
    engine->rows = 0;
    for (uint32_t i = 0; i < batch->segment_count; i++) {
        const struct dg_segment *segment = &batch->segments[i];
        if (segment->mode == DG_DENOISE && segment->conditioned &&
            engine->slot_widths[segment->slot] != segment->count)
            return dg_fail(error, DG_INVALID, "segment %u: slot %u holds no step of width %u", i,
                           segment->slot, segment->count);
        for (uint32_t index = 0; index < segment->count; index++)
            engine->tokens[engine->rows++] = (struct dg_token){segment, index};
    }
    if (batch->profile) {
        *batch->profile = (struct dg_profile){0};
        engine->clock_ms = now_ms();
    }
    dg_cpu_forward(engine);
    dg_cpu_head(engine);
    return 0;
}

static void close_engine(struct dg_backend *backend)
{
    struct dg_engine *engine = (struct dg_engine *)backend;
    if (engine->memory)
        munmap(engine->memory, backend->host_bytes);
    free(engine);
}

struct dg_backend *dg_cpu_open(const struct dg_cpu_kernels *kernels, struct dg_error *error)
{
    static const struct dg_backend_ops ops = {footprint, load, run, close_engine};
    struct dg_engine *engine = calloc(1, sizeof *engine);
    if (!engine) {
        dg_error_set(error, DG_NO_MEMORY, "out of memory");
        return NULL;
    }
    engine->kernels = kernels;
    engine->backend.ops = &ops;
    engine->backend.tier = kernels->tier;
    dg_host_describe(&engine->backend);
    return &engine->backend;
}
