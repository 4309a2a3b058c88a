/* Random mixes of requests, branches, cancels and evictions in small pools, against uncached runs. */
#include <math.h>
#include <sys/param.h>

#include "tests/backend/subjects.h"
#include "tests/daemon/engine/ledger.h"
#include "tests/daemon/engine/stage.h"
#include "tests/support/random_model.h"
#include "tests/support/rig.h"

enum { LEDGER_RUNS = 300, LEDGER_PROBES = 60, MODEL_PROBES = 24, MODEL_CONTEXT = 256 };
enum { DIFFUSION, LEFT_TO_RIGHT, KINDS };

static uint32_t below(struct stage *stage, uint32_t bound)
{
    return test_random(&stage->seed) % bound;
}

static uint32_t largest_image; /* 0 in runs without any */

/* Puts images into the new part of a text, often side by side. Sometimes changes an old one for another. */
static void add_images(struct stage *stage, int32_t *text, uint32_t kept, uint32_t length)
{
    uint32_t changed = kept && !below(stage, 4) ? below(stage, kept) : kept;
    for (uint32_t i = changed; i < kept; i++)
        text[i] ^= text[i] >= STAGE_IMAGE;
    for (uint32_t at = kept + 1 + below(stage, 60); at < length;
         at += 1 + below(stage, 2) * below(stage, 90)) {
        int32_t id = STAGE_IMAGE + (int32_t)below(stage, 4);
        for (uint32_t count = below(stage, 3) ? 1 + below(stage, largest_image) : largest_image;
             count && at < length; count--)
            text[at++] = id;
    }
    if (text[length - 1] >= STAGE_IMAGE)
        text[length - 1] = 1;
}

/* A new text, a repeat, a continuation or a branch of an earlier one. */
static struct probe *random_probe(struct stage *stage, struct probe **earlier, size_t count, uint32_t context)
{
    /* Logits are judged by their median row, which takes a fair number of rows. */
    uint32_t canvas = stage->model->canvas;
    uint32_t width = canvas ? canvas - below(stage, stage->on_ledger ? canvas : canvas / 2) : 0;
    uint32_t blocks = 1 + below(stage, canvas ? 3 : 70);
    uint32_t most = context - blocks * MAX(width, 1), length = 1 + below(stage, most), kept = 0;
    const struct probe *parent =
        count && below(stage, 5) ? earlier[count - 1 - below(stage, MIN(count, 4))] : NULL;
    if (parent) {
        uint32_t ends[] = {parent->job.base.prompt_tokens, parent->length, 1 + below(stage, parent->length)};
        uint32_t end = ends[below(stage, 3)], added = below(stage, 2) * below(stage, 80);
        kept = MIN(end, most);
        length = MIN(kept + added, most);
    }
    int32_t *text = stage_text(stage, parent ? parent->text : NULL, kept, length);
    if (largest_image)
        add_images(stage, text, kept, length);
    struct probe *probe = stage_probe(stage, text, length);
    probe->job.width = width;
    probe->job.base.priority = (enum dg_priority)below(stage, DG_PRIORITY_COUNT);
    probe->job.base.user = below(stage, 8) == 0;
    probe->job.cache_space.user = probe->job.base.user;
    probe->job.base.client = below(stage, 4);
    probe->job.branch = below(stage, length);
    probe->blocks = blocks;
    probe->steps = canvas ? 1 + below(stage, 3) : 1;
    probe->variant = below(stage, 2);
    return probe;
}

/* The least that the memory plan would give. */
static void allow_images(struct dg_capacity *capacity, uint32_t largest)
{
    largest_image = largest;
    if (!largest)
        return;
    capacity->usual_rows = capacity->batch_rows;
    capacity->image_rows = capacity->batch_rows = MAX(capacity->batch_rows, largest + DG_ROWS_BESIDE_IMAGE);
}

static void run_mix(struct stage *stage, struct probe **probes, size_t count, uint32_t context)
{
    for (size_t i = 0; i < count; i++) {
        probes[i] = stage_add(random_probe(stage, probes, i, context));
        for (uint32_t batches = below(stage, 3) * below(stage, stage->model->canvas ? 6 : 40); batches;
             batches--)
            stage_step(stage);
        if (!below(stage, 6))
            stage_cancel(probes[i - below(stage, MIN(i + 1, 3))]);
        stage->tower_held_up = largest_image && !below(stage, 3);
    }
    stage->tower_held_up = false;
    stage_drain(stage);
    for (size_t i = 0; i < count; i++) {
        const struct probe *probe = probes[i];
        ck_assert(probe->ended &&
                  (probe->block == probe->blocks || probe->job.base.cancelled || probe->job.base.fault.code));
    }
}

static int fail_now_and_then(const struct dg_batch *batch, struct dg_error *error)
{
    static uint64_t seed = 1;
    (void)batch;
    return test_random(&seed) % 50 ? 0 : dg_fail(error, DG_NO_MEMORY, "out of memory");
}

START_TEST(every_step_sees_exactly_its_own_text)
{
    uint64_t seed = 7, evictions = 0, preemptions = 0, cached = 0, images = 0;
    const int runs = _i == LEFT_TO_RIGHT ? LEDGER_RUNS / 3 : LEDGER_RUNS;
    for (int run = 0; run < runs; run++) {
        struct dg_model model = *stage_real_shape();
        model.window = 1 + test_random(&seed) % 130;
        model.canvas = _i == LEFT_TO_RIGHT ? 0 : 1 + test_random(&seed) % 70;
        struct dg_capacity capacity = {.output_rows = MAX(model.canvas, 1) * (1 + run % 3),
                                       .slots = 1 + run % 5};
        capacity.batch_rows = model.canvas + DG_PAGE_TOKENS + test_random(&seed) % 200;
        capacity.context = 220 + test_random(&seed) % 500;
        capacity.global_pages = dg_pages_for(capacity.context) + run % 4 * 9;
        allow_images(&capacity, run % 11 < 6 ? 0 : 1 + test_random(&seed) % 200);
        struct stage stage;
        struct probe *probes[LEDGER_PROBES];
        stage_open(&stage, NULL, &model, capacity, run % 7 < 4 ? 0 : 10);
        stage.seed = seed;
        if (run % 10 == 9)
            ((struct ledger *)stage.backend)->before = fail_now_and_then;
        run_mix(&stage, probes, LEDGER_PROBES, capacity.context);
        evictions += dg_scheduler_cache_usage(stage.scheduler).evictions;
        preemptions += stage.totals.preemptions;
        images += stage.encoded_images;
        cached += stage.totals.cached_tokens;
        stage_close(&stage);
    }
    ck_assert(evictions > LEDGER_RUNS && preemptions > LEDGER_RUNS && cached > LEDGER_RUNS * 1000);
    ck_assert_uint_gt(images, LEDGER_RUNS * 10);
}
END_TEST

/* Rivals of any size and priority come for ever, in bursts with pauses between them. The patient jobs must
 * end all the same, and none may go long without a block. */
START_TEST(every_job_advances_under_any_arrivals)
{
    enum { RUNS = 120, PATIENT = 3, RIVALS = 8, MOST_BATCHES_A_BLOCK = 6000 };
    uint64_t seed = 11;
    for (int run = 0; run < RUNS; run++) {
        struct dg_model model = *stage_real_shape();
        model.window = 1 + test_random(&seed) % 130;
        model.canvas = _i == LEFT_TO_RIGHT ? 0 : 16;
        struct dg_capacity capacity = {.batch_rows = 64, .context = 512, .slots = 1 + run % 3};
        capacity.output_rows = MAX(model.canvas, 1) * (1 + run % 2);
        capacity.global_pages = dg_pages_for(capacity.context) + run % 5 / 3 * 20;
        allow_images(&capacity, run % 11 < 7 ? 0 : 150);
        struct stage stage;
        stage_open(&stage, NULL, &model, capacity, 0);
        stage.seed = seed;

        struct probe *patient[PATIENT], *rivals[RIVALS] = {0};
        uint64_t advanced[PATIENT] = {0};
        uint32_t blocks[PATIENT] = {0}, left = PATIENT;
        for (int i = 0; i < PATIENT; i++) {
            uint32_t length = 1 + below(&stage, 450);
            int32_t *text = stage_text(&stage, NULL, 0, length);
            if (largest_image)
                add_images(&stage, text, 0, length);
            patient[i] = stage_probe(&stage, text, length);
            patient[i]->job.base.priority = (enum dg_priority)below(&stage, DG_PRIORITY_COUNT);
            patient[i]->job.base.client = below(&stage, 3);
            patient[i]->blocks = 2;
            patient[i]->steps = model.canvas ? 8 + below(&stage, 16) : 1;
            stage_add(patient[i]);
        }
        uint32_t burst = 1 + below(&stage, RIVALS), pause = below(&stage, 6), quiet = 0;
        uint32_t longest = run % 4 ? 480 : 40,
                 priorities = 1 + run % 7 / 5 * below(&stage, DG_PRIORITY_COUNT);
        while (left) {
            bool all_ended = true;
            for (uint32_t i = 0; i < burst; i++)
                all_ended &= !rivals[i] || rivals[i]->ended;
            quiet = all_ended ? quiet + 1 : 0;
            for (uint32_t i = 0; i < burst && (quiet > pause || !pause); i++) {
                if (rivals[i] && !rivals[i]->ended)
                    continue;
                uint32_t length = 1 + below(&stage, longest);
                rivals[i] = stage_probe(&stage, stage_text(&stage, NULL, 0, length), length);
                rivals[i]->job.base.priority = (enum dg_priority)below(&stage, priorities);
                rivals[i]->job.base.user = below(&stage, 2);
                rivals[i]->job.base.client = below(&stage, 6);
                stage_add(rivals[i]);
            }
            stage_step(&stage);
            left = 0;
            for (int i = 0; i < PATIENT; i++) {
                if (patient[i]->ended || patient[i]->block > blocks[i])
                    advanced[i] = stage.batches;
                blocks[i] = patient[i]->block;
                left += !patient[i]->ended;
                if (stage.batches - advanced[i] > MOST_BATCHES_A_BLOCK)
                    ck_abort_msg("job %d of run %d starves", i, run);
            }
        }
        stage_close(&stage);
    }
}
END_TEST

/* The probe's last step again: alone, in fresh pages, with all before it encoded in one piece. */
static const float *uncached_logits(struct test_rig *rig, const struct probe *probe)
{
    uint32_t width = probe->job.width, start = probe->length - width;
    const float *logits = NULL;
    test_rig_reset(rig);
    struct test_sequence sequence = test_sequence(rig);
    if (!width)
        return test_encode(&sequence, probe->text, start - 1, 1);
    test_encode(&sequence, probe->text, start, 0);
    for (uint32_t step = 0; step < probe->steps; step++) {
        probe_canvas(probe, start, step, probe->canvas);
        logits = test_denoise(&sequence, probe->canvas, width, 1, step > 0);
    }
    return logits;
}

START_TEST(logits_agree_with_uncached_runs)
{
    const struct subject *subject = subject_of(_i);
    struct dg_backend *backend = subject_open(subject);
    if (!backend)
        return;
    struct test_arena arena = {0};
    struct test_recipe recipe = test_recipe();
    recipe.window = 40;
    if (variant_of(_i) == LEFT_TO_RIGHT)
        recipe.canvas = 0;
    /* Rounding can tip a close choice of experts, which conditioning then spreads over the whole canvas. */
    if (!subject->exact)
        recipe.experts_used = recipe.expert_count;
    const struct dg_model *model = test_random_model(&arena, &recipe);
    struct stage stage;
    struct probe *probes[MODEL_PROBES];
    struct dg_capacity capacity = {
        .batch_rows = 96, .output_rows = 96, .context = MODEL_CONTEXT, .slots = 3, .global_pages = 12};
    allow_images(&capacity, 0);
    stage_open(&stage, backend, model, capacity, 0);
    run_mix(&stage, probes, MODEL_PROBES, MODEL_CONTEXT);
    ck_assert(stage.totals.cached_tokens && dg_scheduler_cache_usage(stage.scheduler).evictions);

    struct test_rig rig;
    test_rig_open(&rig, subject_open(subject), model, 1, MODEL_CONTEXT, MODEL_CONTEXT);
    rig.exact_conditioning = true;
    double worst = 0;
    for (size_t i = 0; i < MODEL_PROBES; i++) {
        if (probes[i]->block < probes[i]->blocks)
            continue;
        struct test_distance distance = test_distance(probes[i]->logits, uncached_logits(&rig, probes[i]),
                                                      probe_rows(probes[i]), model->vocabulary);
        worst = fmax(worst, subject->exact ? distance.whole : distance.median);
    }
    judge(subject, "cached and batched against fresh", subject->exact ? "rel_rms" : "median row", worst,
          subject->exact ? 1e-5 : 2e-3);
    test_rig_close(&rig);
    stage_close(&stage);
    test_arena_free(&arena);
}
END_TEST

TEST_SUITE(mixes)
{
    tcase_add_loop_test(tests, every_step_sees_exactly_its_own_text, 0, KINDS);
    tcase_add_loop_test(tests, every_job_advances_under_any_arrivals, 0, KINDS);
    add_for_subjects(tests, logits_agree_with_uncached_runs, REFERENCE, KINDS);
}
