#include "tests/daemon/engine/stage.h"

#include <string.h>

#include "model/gemma/block_sampler.h"
#include "tests/daemon/engine/ledger.h"

const struct dg_model *stage_real_shape(void)
{
    static struct dg_layer layers[] = {{.sliding = true}, {.sliding = false}};
    static const struct dg_model model = {.weight_bytes = 17300000000,
                                          .layer_count = 2,
                                          .vocabulary = 262144,
                                          .window = 1024,
                                          .context = 262144,
                                          .canvas = 256,
                                          .expert_count = 128,
                                          .layers = layers};
    return &model;
}

/* Probes */

static struct probe *probe_of(struct dg_text_job *job)
{
    return DG_CONTAINER(job, struct probe, job);
}

uint32_t probe_rows(const struct probe *probe)
{
    return probe->job.width ? probe->job.width : 1;
}

void probe_canvas(const struct probe *probe, uint32_t position, uint32_t step, int32_t *canvas)
{
    for (uint32_t i = 0; i < probe_rows(probe); i++)
        canvas[i] = dg_random_token(probe->variant, 0, step, position + i, probe->stage->model->vocabulary);
}

static void begin(struct dg_text_job *job, uint32_t room)
{
    struct probe *probe = probe_of(job);
    ck_assert_uint_ge(room, probe_rows(probe));
    probe->step = 0;
    probe->digest = ledger_digest(0, probe->text, probe->length);
}

static void fill(struct dg_text_job *job, struct dg_segment *segment)
{
    struct probe *probe = probe_of(job);
    probe_canvas(probe, probe->length, probe->step, probe->canvas);
    if (job->width) {
        segment->mode = DG_DENOISE;
        segment->count = job->width;
        segment->tokens = probe->canvas;
    }
    segment->outputs = probe_rows(probe);
    segment->conditioned = probe->step > 0;
    segment->uniforms = probe->uniforms;
    segment->rows = probe->rows;
    segment->logits = probe->logits;
}

static enum dg_next absorb(struct dg_text_job *job)
{
    struct probe *probe = probe_of(job);
    if (!probe->first_step_batch)
        probe->first_step_batch = probe->stage->batches;
    probe->last_batch = probe->stage->batches;
    probe->digest = ledger_digest(probe->digest, probe->canvas, job->width);
    if (probe->stage->on_ledger && probe->rows[0].best != (int32_t)(probe->digest >> 33))
        ck_abort_msg("a step saw the wrong text or the wrong conditioning");
    if (++probe->step < probe->steps)
        return DG_NEXT_STEP;
    probe_canvas(probe, probe->length, probe->steps, probe->text + probe->length);
    dg_tokens_add(&job->tokens, probe->text + probe->length, probe_rows(probe));
    probe->length += probe_rows(probe);
    return ++probe->block < probe->blocks ? DG_NEXT_COMMIT : DG_NEXT_FINISH;
}

struct probe *stage_probe(struct stage *stage, const int32_t *prompt, uint32_t count)
{
    static const struct dg_text_job_ops OPS = {.begin = begin, .fill = fill, .absorb = absorb};
    struct probe *probe = test_alloc(&stage->arena, 1, sizeof *probe);
    *probe = (struct probe){
        .job = {.base = {.priority = DG_NORMAL, .prompt_tokens = count},
                .ops = &OPS,
                .width = stage->model->canvas},
        .stage = stage,
        .blocks = 1,
        .steps = stage->model->canvas ? 2 : 1,
        .length = count,
    };
    dg_tokens_add(&probe->job.tokens, prompt, count);
    return probe;
}

static void place_images(struct probe *probe)
{
    struct test_arena *arena = &probe->stage->arena;
    struct dg_images *images = &probe->job.images;
    for (uint32_t start = 0, end; start < probe->length; start = end) {
        int32_t id = probe->text[start];
        for (end = start + 1; id >= STAGE_IMAGE && probe->text[end] == id;)
            end++;
        if (id < STAGE_IMAGE)
            continue;
        if (!images->placed)
            images->placed = test_alloc(arena, probe->length, sizeof *images->placed);
        struct dg_resized_image *image = test_alloc(arena, 1, sizeof *image + sizeof(float));
        image->hash = (struct dg_image_hash){{(uint64_t)id, end - start}};
        memcpy(image->pixels, &(float){(float)id}, sizeof(float));
        images->placed[images->count++] =
            (struct dg_placed_image){.image = image, .span = {.start = start, .count = end - start}};
        memset(probe->job.tokens.ids + start, 0, (end - start) * sizeof id);
    }
}

/* A tower that takes its time, and now and then fails. */
static void supply(void *user, struct dg_text_job *job, uint32_t from, uint32_t to)
{
    struct stage *stage = user;
    for (uint32_t i = 0; i < job->images.count; i++) {
        struct dg_image_span *span = &job->images.placed[i].span;
        uint32_t luck = stage->tower_held_up ? UINT32_MAX : test_random(&stage->seed) % 1000;
        stage->supplied -= span->vectors != NULL;
        if (span->start >= to || dg_span_end(span) <= from)
            span->vectors = NULL;
        else if (!luck)
            job->base.fault.code = DG_CODE_OUT_OF_MEMORY;
        else if (luck < 300)
            span->vectors = (const void *)job->images.placed[i].image->pixels;
        stage->supplied += span->vectors != NULL;
    }
}

struct probe *stage_add(struct probe *probe)
{
    struct stage *stage = probe->stage;
    size_t width = probe_rows(probe);
    probe->canvas = test_alloc(&stage->arena, width, sizeof *probe->canvas);
    probe->uniforms = test_alloc(&stage->arena, width, sizeof *probe->uniforms);
    probe->rows = test_alloc(&stage->arena, width, sizeof *probe->rows);
    probe->text = test_alloc(&stage->arena, probe->length + probe->blocks * width, sizeof *probe->text);
    memcpy(probe->text, probe->job.tokens.ids, probe->length * sizeof *probe->text);
    place_images(probe);
    if (!stage->on_ledger)
        probe->logits = test_alloc(&stage->arena, width * stage->model->vocabulary, sizeof *probe->logits);
    dg_scheduler_add(stage->scheduler, &probe->job);
    return probe;
}

struct probe *stage_run(struct probe *probe)
{
    stage_drain(stage_add(probe)->stage);
    ck_assert(probe->ended);
    return probe;
}

/* The stage */

void stage_open(struct stage *stage, struct dg_backend *backend, const struct dg_model *model,
                struct dg_capacity capacity, uint32_t spare_sliding)
{
    struct dg_error error;
    *stage = (struct stage){.model = model,
                            .backend = backend ? backend : &ledger_open()->backend,
                            .on_ledger = !backend,
                            .seed = 1};
    capacity.segments = 2 * capacity.slots;
    capacity.sliding_pages =
        dg_kv_cache_sliding_need(model->window, capacity.slots, capacity.batch_rows) + spare_sliding;
    capacity.global_pages += capacity.image_rows != 0;
    capacity.sliding_pages += capacity.image_rows != 0;
    ck_assert_msg(!stage->backend->ops->load(stage->backend, model, &capacity, NULL, NULL, &error), "%s",
                  error.message);
    dg_list_init(&stage->finished);
    stage->scheduler = dg_scheduler_create(&capacity, model->window, &stage->finished, &stage->totals);
    ck_assert_ptr_nonnull(stage->scheduler);
    dg_scheduler_set_supplier(stage->scheduler, supply, stage);
}

void stage_close(struct stage *stage)
{
    stage_drain(stage);
    ck_assert(!dg_scheduler_busy(stage->scheduler) && !stage->supplied);
    struct dg_kv_cache_usage usage = dg_scheduler_cache_usage(stage->scheduler);
    ck_assert_uint_eq(usage.global.free + usage.global.cached, usage.global.total);
    ck_assert_uint_eq(usage.sliding.free + usage.sliding.cached, usage.sliding.total);
    dg_scheduler_destroy(stage->scheduler);
    stage->backend->ops->close(stage->backend);
    test_arena_free(&stage->arena);
}

int32_t *stage_text(struct stage *stage, const int32_t *prefix, uint32_t kept, uint32_t count)
{
    int32_t *text = test_alloc(&stage->arena, count, sizeof *text);
    for (uint32_t i = 0; i < count; i++)
        text[i] = i < kept ? prefix[i] : (int32_t)(test_random(&stage->seed) % stage->model->vocabulary);
    return text;
}

static void collect(struct stage *stage)
{
    for (struct dg_link *link; (link = dg_list_take(&stage->finished));) {
        struct probe *probe = probe_of(dg_text_job_of(dg_job_of(link)));
        ck_assert(!probe->ended);
        probe->ended = true;
        dg_tokens_free(&probe->job.tokens);
    }
}

bool stage_step(struct stage *stage)
{
    struct dg_error error;
    struct dg_fault fault;
    stage->batch.exact_conditioning = true;
    dg_scheduler_hold_up_images(stage->scheduler, stage->tower_held_up);
    if (!dg_scheduler_plan(stage->scheduler, &stage->batch)) {
        collect(stage);
        return dg_scheduler_busy(stage->scheduler);
    }
    stage->batches++;
    for (uint32_t i = 0; i < stage->batch.segment_count; i++)
        stage->encoded_images += stage->batch.segments[i].image_count;
    for (uint32_t i = 0; i < stage->batch.segment_count; i++)
        if (stage->batch.segments[i].mode == DG_ENCODE)
            stage->encoded_rows += stage->batch.segments[i].count;
    if (!stage->backend->ops->run(stage->backend, &stage->batch, &error)) {
        dg_scheduler_absorb(stage->scheduler);
    } else {
        ck_assert_msg(stage->on_ledger, "%s", error.message);
        dg_fault_from_error(&fault, &error);
        dg_scheduler_fail_batch(stage->scheduler, &fault);
    }
    collect(stage);
    return true;
}

void stage_drain(struct stage *stage)
{
    while (stage_step(stage)) {
    }
}

void stage_cancel(struct probe *probe)
{
    probe->job.base.cancelled = true;
    dg_scheduler_drop_cancelled(probe->stage->scheduler);
    collect(probe->stage);
}
