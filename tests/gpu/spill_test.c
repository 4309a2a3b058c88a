/* Experts in host memory give the results of experts on the device: bit for bit, however they move, unless
 * the processor multiplies them. */
#include <stdlib.h>
#include <string.h>

#include "cpu/cpu.h"
#include "gpu/gemma/state.h"
#include "tests/backend/subjects.h"
#include "tests/cpu/weights.h"
#include "tests/support/random_model.h"
#include "tests/support/rig.h"

enum { EXPERTS = 40, PROMPT = 41, BATCH_ROWS = 40, STEPS = 3 };

struct spilling {
    uint32_t host_experts; /* 30 take three rounds, the first of them short */
    enum dg_gpu_kind kind;
    double processor_share; /* its speed over that of the bus; 0 for no help */
    bool warm;              /* as if all had been picked lately, so that some come early */
};

static struct dg_features *features_of(struct dg_backend *backend)
{
    return &((struct dg_gpu *)backend)->vulkan->features;
}

static void load_spilling(struct test_rig *rig, struct dg_device *device, const struct dg_model *model,
                          struct spilling how)
{
    struct dg_error error;
    struct dg_backend *backend = dg_gpu_gemma_open(dg_device_hold(device), &error);
    enum dg_gpu_kind kind = features_of(backend)->info.kind;
    features_of(backend)->info.kind = how.kind;
    if (how.processor_share > 0)
        ck_assert_int_eq(
            dg_cpu_help(backend, model, dg_cpu_open(&(struct dg_cpu_options){.threads = 3}, &error), &error),
            0);
    test_rig_describe(rig, backend, model, 1, PROMPT + STEPS + model->canvas, BATCH_ROWS);
    rig->capacity.host_experts = how.host_experts;
    test_rig_load(rig);
    ck_assert_uint_le(backend->device_bytes, backend->ops->footprint(backend, model, &rig->capacity));
    features_of(backend)->info.kind = kind;

    struct dg_expert_costs *costs = &((struct dg_gpu *)backend)->experts.costs;
    ck_assert_int_eq(costs->bus > 0 && costs->processor > 0, backend->helper != NULL);
    if (backend->helper)
        *costs = (struct dg_expert_costs){.bus = 1, .processor = 1 / how.processor_share};
    for (uint32_t i = 0; how.warm && i < model->layer_count * EXPERTS; i++)
        ((struct dg_gpu *)backend)->experts.heat[i] = 1;
}

/* A prompt, whose last token is a batch of its own, and a few steps. Returns the logits of the last. */
static float *logits_with(struct test_arena *arena, struct dg_expert_counts *counts, struct dg_device *device,
                          const struct dg_model *model, struct spilling how)
{
    struct test_rig rig;
    load_spilling(&rig, device, model, how);
    const struct dg_pipelines *pipelines = ((struct dg_gpu *)rig.backend)->pipelines;
    uint32_t compiled_at_load = pipelines->count, width = model->canvas ? model->canvas : 1;
    struct test_sequence sequence = test_sequence(&rig);
    test_encode(&sequence, test_tokens(&rig, PROMPT), PROMPT, 0);
    ck_assert_uint_eq(rig.backend->experts.swapped, 0);

    const int32_t *tokens = test_tokens(&rig, width);
    const float *last = NULL;
    for (int step = 0; step < STEPS; step++)
        last = model->canvas ? test_denoise(&sequence, tokens, width, 1, false)
                             : test_encode(&sequence, tokens, 1, 1);
    size_t bytes = sizeof *last * width * model->vocabulary;
    float *logits = memcpy(test_alloc(arena, bytes, 1), last, bytes);
    ck_assert_uint_eq(pipelines->count, compiled_at_load);
    *counts = rig.backend->experts;
    test_rig_close(&rig);
    return logits;
}

static const struct dg_model *make_model(struct test_arena *arena, uint32_t canvas)
{
    struct test_recipe recipe = test_recipe();
    recipe.expert_count = EXPERTS;
    recipe.experts_used = 3;
    recipe.expert_width = 96; /* not whole steps */
    recipe.type = DG_Q8_0;
    recipe.canvas = canvas;
    return test_random_model(arena, &recipe);
}

/* One device serves all cases, so that they share its kernels. */
static void compare_placements(const struct subject *subject, uint32_t canvas)
{
    static const struct spilling cases[] = {
        {1, DG_GPU_DISCRETE, 0, false},       {30, DG_GPU_DISCRETE, 0, true},
        {EXPERTS, DG_GPU_DISCRETE, 0, false}, {30, DG_GPU_INTEGRATED, 0, true},
        {30, DG_GPU_DISCRETE, 1, true},       {EXPERTS, DG_GPU_DISCRETE, 1000, false}};
    struct dg_backend *backend = subject_open(subject);
    if (!backend)
        return;
    struct test_arena arena = {0};
    struct dg_expert_counts counts;
    const struct dg_model *model = make_model(&arena, canvas);
    const float *resident = logits_with(&arena, &counts, backend->device, model, (struct spilling){0});
    for (size_t i = 0; i < sizeof cases / sizeof *cases; i++) {
        struct spilling how = cases[i];
        const float *spilled = logits_with(&arena, &counts, backend->device, model, how);
        struct test_distance distance =
            test_distance(spilled, resident, canvas ? canvas : 1, model->vocabulary);
        if (how.host_experts == 30)
            ck_assert_int_eq(counts.swapped > 0, how.kind == DG_GPU_DISCRETE);
        ck_assert_int_eq(counts.foreseen > 0, how.warm && how.kind == DG_GPU_DISCRETE);
        if (counts.helped)
            judge(subject, "experts on the processor", "median_row", distance.median, 3e-3);
        else
            judge(subject, "experts on the host against resident", "rel_rms", distance.whole, 0);
        ck_assert_int_eq(counts.helped > 0, how.processor_share > 0 && dg_isa_find(NULL)->packed);
    }
    backend->ops->close(backend);
    test_arena_free(&arena);
}

START_TEST(a_canvas_gets_the_same_results)
{
    compare_placements(subject_of(_i), 16);
}
END_TEST

START_TEST(decoding_gets_the_same_results)
{
    compare_placements(subject_of(_i), 0);
}
END_TEST

START_TEST(the_next_load_starts_with_the_experts_that_were_in_use)
{
    char folder[] = "/tmp/dgemma-heat-XXXXXX";
    struct dg_backend *backend = subject_open(subject_of(_i));
    if (!backend)
        return;
    struct test_arena arena = {0};
    struct dg_expert_counts first, second;
    struct spilling how = {EXPERTS / 4, DG_GPU_DISCRETE, 0, false};
    const struct dg_model *model = make_model(&arena, 4);
    ((struct dg_gpu *)backend)->vulkan->cache_folder = strdup(mkdtemp(folder));
    const float *before = logits_with(&arena, &first, backend->device, model, how);
    const float *after = logits_with(&arena, &second, backend->device, model, how);
    ck_assert_uint_gt(first.swapped, 0);
    ck_assert_uint_eq(second.swapped, 0);
    ck_assert_uint_lt(second.missed, first.missed);
    ck_assert_mem_eq(before, after, sizeof *before * model->canvas * model->vocabulary);
    backend->ops->close(backend);
    test_arena_free(&arena);
    test_remove_folder(folder);
}
END_TEST

enum { COLUMNS = 512, STEP_COUNT = COLUMNS / DG_STEP_VALUES };

/* With a single 1 among zeros as each input, the products are the weights. */
static void check_strip(const struct dg_packed_kernels *kernels, const uint8_t *strip,
                        const struct dg_matrix *matrix)
{
    static struct dg_coded_step in[COLUMNS][STEP_COUNT];
    static float out[COLUMNS][DG_STRIP_ROWS];
    for (size_t column = 0; column < COLUMNS; column++) {
        float values[COLUMNS] = {0};
        values[column] = 1;
        for (size_t step = 0; step < STEP_COUNT; step++)
            kernels->encode(&in[column][step], values + step * DG_STEP_VALUES, 1);
    }
    kernels->multiply(*out, DG_STRIP_ROWS, *in, COLUMNS, strip, STEP_COUNT, matrix->type);
    float weights[DG_STRIP_ROWS][COLUMNS], turned[DG_STRIP_ROWS][COLUMNS];
    dg_dequantize(*weights, matrix->data, matrix->type, (size_t)DG_STRIP_ROWS * COLUMNS);
    for (size_t i = 0; i < (size_t)DG_STRIP_ROWS * COLUMNS; i++)
        turned[i / COLUMNS][i % COLUMNS] = out[i % COLUMNS][i / COLUMNS];
    double distance = test_distance(*turned, *weights, DG_STRIP_ROWS, COLUMNS).whole;
    ck_assert_msg(distance < 1e-6, "%s is off by %g", dg_type_info(matrix->type)->name, distance);
}

START_TEST(the_processor_reads_every_type_as_the_device_packs_it)
{
    struct dg_backend *backend = subject_open(subject_of(_i));
    if (!backend)
        return;
    struct dg_gpu *gpu = (struct dg_gpu *)backend;
    struct dg_error error;
    struct dg_gpu_buffer buffer;
    static uint8_t blocks[2 * DG_STRIP_ROWS * COLUMNS];
    ck_assert_int_eq(dg_gpu_buffer_create(&buffer, gpu->vulkan, sizeof blocks, DG_ON_HOST, &error), 0);
    for (enum dg_type type = 0; type < DG_TYPE_LIMIT; type++) {
        if (!dg_type_info(type) || dg_type_info(type)->block_values < 2)
            continue;
        fill_weights(blocks, type, (size_t)DG_STRIP_ROWS * COLUMNS);
        struct dg_matrix matrix = {blocks, type, COLUMNS, DG_STRIP_ROWS, .count = 1};
        struct dg_packed packed = dg_packed_shape(&matrix, NULL);
        packed.address = buffer.address;
        struct dg_upload *upload = dg_upload_begin(gpu->pipelines, sizeof blocks, NULL, NULL, &error);
        dg_upload_matrix(upload, &packed, &matrix, NULL);
        ck_assert_msg(dg_upload_end(upload) == 0, "%s", error.message);
        for (const struct dg_isa *isa = DG_ISAS; isa->name; isa++)
            if (isa->packed && isa->runs_here())
                check_strip(isa->packed, buffer.map, &matrix);
    }
    dg_gpu_buffer_destroy(&buffer, gpu->vulkan);
    backend->ops->close(backend);
}
END_TEST

START_TEST(a_full_host_is_named_with_both_sizes)
{
    struct dg_backend *backend = subject_open(subject_of(_i));
    if (!backend)
        return;
    struct test_arena arena = {0};
    struct test_rig rig;
    struct dg_error error;
    test_rig_describe(&rig, backend, make_model(&arena, 16), 1, 64, 64);
    rig.capacity.host_experts = EXPERTS;
    features_of(backend)->host_heap = features_of(backend)->heap + 1;
    features_of(backend)->host_free_bytes = 12345;
    ck_assert_int_eq(backend->ops->load(backend, rig.model, &rig.capacity, NULL, NULL, &error), -1);
    ck_assert_int_eq(error.kind, DG_NO_MEMORY);
    ck_assert_msg(strstr(error.message, "iB of host memory") && strstr(error.message, "has 12.1 KiB free"),
                  "%s", error.message);
    test_rig_close(&rig);
    test_arena_free(&arena);
}
END_TEST

TEST_SUITE(spill)
{
    add_always_for_one_gpu(tests, a_canvas_gets_the_same_results);
    add_for_gpus(tests, decoding_gets_the_same_results, 1);
    add_for_gpus(tests, the_next_load_starts_with_the_experts_that_were_in_use, 1);
    add_for_gpus(tests, the_processor_reads_every_type_as_the_device_packs_it, 1);
    add_for_gpus(tests, a_full_host_is_named_with_both_sizes, 1);
}
