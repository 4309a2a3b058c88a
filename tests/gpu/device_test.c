/* What is particular to the Vulkan back end: choosing a device, its memory, its cache file, its use of the
 * API. */
#include <glob.h>
#include <limits.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "gpu/gemma/state.h"
#include "gpu/matmul/variant.h"
#include "gpu/vulkan/vulkan.h"
#include "tests/backend/subjects.h"
#include "tests/support/random_model.h"
#include "tests/support/rig.h"

#define VALIDATION_LAYER "VK_LAYER_KHRONOS_validation"

START_TEST(a_device_that_is_not_there_is_named)
{
    struct dg_gpu_info devices[DG_MAX_GPUS];
    uint32_t count = dg_gpu_list(devices);
    struct dg_error error;
    ck_assert_ptr_null(dg_gpu_open(&(struct dg_gpu_options){.index = (int)count}, &error));
    ck_assert_int_eq(error.kind, DG_UNSUPPORTED);
    ck_assert_msg(strstr(error.message, "no Vulkan") != NULL, "%s", error.message);
}
END_TEST

START_TEST(devices_rank_by_use_kind_memory_and_tier)
{
    static const struct dg_gpu_info best_first[] = {
        {.kind = DG_GPU_DISCRETE, .total_bytes = 16},
        {.kind = DG_GPU_DISCRETE, .total_bytes = 8, .matrix = true},
        {.kind = DG_GPU_DISCRETE, .total_bytes = 8},
        {.kind = DG_GPU_INTEGRATED, .total_bytes = 64, .matrix = true},
        {.kind = DG_GPU_SOFTWARE, .total_bytes = 128},
        {.kind = DG_GPU_DISCRETE, .total_bytes = 24, .lacking = "Vulkan 1.2"}};
    enum { COUNT = sizeof best_first / sizeof *best_first };
    for (uint32_t i = 0; i < COUNT; i++)
        for (uint32_t j = 0; j < COUNT; j++)
            ck_assert_uint_eq(dg_gpu_best((struct dg_gpu_info[]){best_first[i], best_first[j]}, 2), j < i);
}
END_TEST

/* Loads a small model and runs every kernel on it. Returns the best token of the last step's first row. */
static int32_t exercise(struct dg_backend *backend)
{
    struct test_arena arena = {0};
    struct test_recipe recipe = test_recipe();
    const struct dg_model *model = test_random_model(&arena, &recipe);
    struct test_rig rig;
    struct dg_gpu *gpu = (struct dg_gpu *)backend;
    gpu->tuning.cuts = true;
    test_rig_open(&rig, backend, model, 1, 400, 64);
    uint32_t compiled_at_load = gpu->pipelines->count;
    ck_assert_uint_le(backend->device_bytes, backend->ops->footprint(backend, model, &rig.capacity));

    struct test_sequence sequence = test_sequence(&rig);
    test_encode(&sequence, test_tokens(&rig, 300), 300, 0);
    struct dg_segment canvas;
    for (int step = 0; step < 3; step++) {
        canvas = test_canvas(&sequence, test_tokens(&rig, model->canvas), model->canvas, 4, step > 0);
        canvas.candidate_count = 3;
        canvas.candidates = test_alloc(&arena, (size_t)model->canvas * 3, sizeof *canvas.candidates);
        if (step > 0)
            canvas.logits = NULL;
        test_run(&rig, &canvas, 1);
    }
    ck_assert_uint_eq(gpu->pipelines->count, compiled_at_load);
    int32_t best = canvas.rows[0].best;
    ck_assert_int_eq(canvas.candidates[0].token, best);
    test_rig_close(&rig);
    test_arena_free(&arena);
    return best;
}

START_TEST(a_batch_cut_into_submissions_gives_the_same_logits)
{
    enum { PROMPT = 150 };
    struct dg_backend *backend = subject_open(subject_of(_i));
    if (!backend)
        return;
    struct dg_gpu *gpu = (struct dg_gpu *)backend;
    struct test_arena arena = {0};
    struct test_recipe recipe = test_recipe();
    const struct dg_model *model = test_random_model(&arena, &recipe);
    struct test_rig rig;
    test_rig_open(&rig, backend, model, 1, PROMPT, PROMPT);
    gpu->tuning.compute_units = 1; /* so that global attention is several slices */
    gpu->tuning.cuts = true;
    struct test_sequence sequence = test_sequence(&rig);
    const int32_t *tokens = test_tokens(&rig, PROMPT);
    const float *cut = test_encode(&sequence, tokens, PROMPT, PROMPT);

    sequence.length = 0;
    struct dg_segment kept = test_encoding(&sequence, tokens, PROMPT, 1);
    kept.logits = NULL;
    test_run(&rig, &kept, 1);
    ck_assert_uint_gt(gpu->kept[0].commands.submissions, model->layer_count + 1);

    gpu->tuning.cuts = false;
    sequence.length = 0;
    const float *whole = test_encode(&sequence, tokens, PROMPT, PROMPT);
    double distance = test_distance(cut, whole, PROMPT, model->vocabulary).whole;
    test_rig_close(&rig);
    test_arena_free(&arena);
    judge(subject_of(_i), "many submissions against one", "rel_rms", distance, 0);
}
END_TEST

/* Which tile a pick falls in must not matter. Three experts each get all of a batch's rows; nine differ. */
START_TEST(experts_give_the_same_logits_in_tiles_of_any_width)
{
    static const uint32_t lengths[] = {1, 8, 9, 16, 17, 32, 33, 40, 41, 48, 49, 64, 75};
    enum { LENGTHS = sizeof lengths / sizeof *lengths, LONGEST = 75 };
    struct dg_backend *backend = subject_open(subject_of(_i));
    if (!backend)
        return;
    struct dg_gpu *gpu = (struct dg_gpu *)backend;
    struct test_arena arena = {0};
    struct test_recipe recipe = test_recipe();
    recipe.expert_count = variant_of(_i) ? 9 : 3;
    recipe.experts_used = 3;
    const struct dg_model *model = test_random_model(&arena, &recipe);
    struct test_rig rig;
    gpu->tuning.compute_units = 1; /* so that the widths take turns */
    test_rig_open(&rig, backend, model, 1, LONGEST, LONGEST);
    struct test_sequence sequence = test_sequence(&rig);
    const int32_t *tokens = test_tokens(&rig, LONGEST);
    const float *usual[LENGTHS];
    for (size_t i = 0; i < LENGTHS; i++, sequence.length = 0)
        usual[i] = test_encode(&sequence, tokens, lengths[i], lengths[i]);

    uint32_t narrowest = dg_fewest_columns(&gpu->vulkan->features, gpu->pipelines->variant);
    for (uint32_t size = 0; size < DG_SIZE_COUNT; size++)
        for (enum dg_role role = DG_ROLE_EXPERT_UP; role <= DG_ROLE_EXPERT_DOWN; role++)
            gpu->tuning.tiles[size][role] = (struct dg_tile){4, 32, 1, 1, narrowest};
    double worst = 0;
    for (size_t i = 0; i < LENGTHS; i++, sequence.length = 0) {
        const float *logits = test_encode(&sequence, tokens, lengths[i], lengths[i]);
        worst = fmax(worst, test_distance(logits, usual[i], lengths[i], model->vocabulary).whole);
    }
    test_rig_close(&rig);
    test_arena_free(&arena);
    judge(subject_of(_i), "experts in other tiles", "rel_rms", worst, 0);
}
END_TEST

/* A conditioned step with flat rows, which takes every kind of product. */
static const float *second_step(struct test_rig *rig, const int32_t *tokens, uint32_t prompt, uint32_t canvas)
{
    rig->sequence_count = 0;
    struct test_sequence sequence = test_sequence(rig);
    test_encode(&sequence, tokens, prompt, 0);
    test_denoise(&sequence, tokens, canvas, 4, false);
    return test_denoise(&sequence, tokens, canvas, 4, true);
}

/* The variants are pairs of types, which between them have every way of packing a step. */
START_TEST(how_far_loads_run_ahead_changes_nothing)
{
    static const enum dg_type types[][2] = {{DG_Q6_K, DG_Q5_0}, {DG_Q4_K, DG_Q8_0}};
    enum { PROMPT = 150 };
    struct dg_backend *backend = subject_open(subject_of(_i));
    if (!backend)
        return;
    struct dg_gpu *gpu = (struct dg_gpu *)backend;
    if (gpu->pipelines->variant == DG_PACKED) /* it has one depth: at 0 it multiplies in f32 */
        dg_variant_set(gpu->pipelines, DG_SCALAR);
    struct test_arena arena = {0};
    struct test_recipe recipe = test_recipe();
    recipe.type = types[variant_of(_i)][0];
    recipe.fallback = types[variant_of(_i)][1];
    recipe.global.head_size = variant_of(_i) ? 512 : 128;
    recipe.dense_width = 160;
    struct test_rig rig;
    for (uint32_t size = 0; size < DG_SIZE_COUNT; size++)
        for (enum dg_role role = 0; role < DG_ROLE_COUNT; role++)
            gpu->tuning.tiles[size][role].fill = 0; /* a split of the depth would round in other places */
    test_rig_open(&rig, backend, test_random_model(&arena, &recipe), 1, PROMPT + recipe.canvas, PROMPT);
    const int32_t *tokens = test_tokens(&rig, PROMPT);
    const float *usual = second_step(&rig, tokens, PROMPT, recipe.canvas);
    double worst = 0;
    for (uint32_t depth = 0; depth <= 2; depth += 2) {
        for (uint32_t i = 0; i < DG_SIZE_COUNT * DG_ROLE_COUNT; i++) {
            struct dg_tile *tile = &gpu->tuning.tiles[i / DG_ROLE_COUNT][i % DG_ROLE_COUNT], other = *tile;
            other.depth = depth;
            if (dg_tile_is_legal(&gpu->vulkan->features, gpu->pipelines->variant, i % DG_ROLE_COUNT, other))
                *tile = other;
        }
        for (uint32_t i = 0; i < DG_KEPT_LISTS; i++)
            gpu->kept[i].last_use = 0;
        const float *logits = second_step(&rig, tokens, PROMPT, recipe.canvas);
        worst = fmax(worst, test_distance(logits, usual, recipe.canvas, recipe.vocabulary).whole);
    }
    test_rig_close(&rig);
    test_arena_free(&arena);
    judge(subject_of(_i), "tiles of other depths", "rel_rms", worst, 0);
}
END_TEST

/* Lavapipe takes the packed variant only if it is made to. The gain takes hidden values past f16's range. */
START_TEST(the_packed_variant_agrees_with_the_scalar_one)
{
    static const enum dg_type types[][2] = {{DG_Q4_K, DG_Q5_0}, {DG_IQ4_XS, DG_Q8_0}, {DG_Q6_K, DG_Q5_1}};
    enum { PROMPT = 40 };
    struct test_arena arena = {0};
    struct test_recipe recipe = test_recipe();
    recipe.type = types[_i][0];
    recipe.fallback = types[_i][1];
    recipe.experts_used = recipe.expert_count;
    recipe.gain = _i == 1 ? 300 : 1;
    struct test_rig rigs[2];
    const float *logits[2];
    const int32_t *tokens = NULL;
    for (int i = 0; i < 2; i++) {
        struct dg_error error;
        struct dg_gpu_options options = {.index = DG_GPU_BEST, .tier = DG_TIER_PORTABLE};
        struct dg_gpu_device *device = (struct dg_gpu_device *)dg_gpu_open(&options, &error);
        if (!device || !device->vulkan.features.half_arithmetic || device->vulkan.features.subgroup < 8) {
            dg_device_release((struct dg_device *)device);
            test_skip("the packed variant (no device has f16 in subgroups of 8)");
            return;
        }
        ck_assert_msg(!dg_variant_try(&device->pipelines, i ? DG_PACKED : DG_SCALAR, &error), "%s",
                      error.message);
        test_rig_open(&rigs[i], dg_gpu_gemma_open(&device->device, &error),
                      test_random_model(&arena, &recipe), 1, PROMPT, PROMPT);
        tokens = tokens ? tokens : test_tokens(&rigs[i], PROMPT);
        struct test_sequence sequence = test_sequence(&rigs[i]);
        logits[i] = test_encode(&sequence, tokens, PROMPT, PROMPT);
    }
    double distance = test_distance(logits[1], logits[0], PROMPT, recipe.vocabulary).median;
    test_rig_close(&rigs[0]);
    test_rig_close(&rigs[1]);
    test_arena_free(&arena);
    judge(&(struct subject){.name = "packed"}, dg_type_info(recipe.type)->name, "median row", distance, 5e-3);
}
END_TEST

/* The host can read only mapped memory, and the tables in it go the other way. */
static uint64_t readable_bytes;

static void note_readable_bytes(void *backend)
{
    const struct dg_gpu *gpu = backend;
    readable_bytes = gpu->vulkan->host_bytes - gpu->tables.size;
}

START_TEST(a_step_reads_back_under_a_kilobyte_a_row)
{
    struct dg_backend *backend = subject_open(subject_of(_i));
    if (!backend)
        return;
    struct test_arena arena = {0};
    struct test_recipe recipe = test_recipe();
    recipe.vocabulary = 2048;
    struct test_rig rig;
    test_rig_open(&rig, backend, test_random_model(&arena, &recipe), 1, 64, 64);
    struct test_sequence sequence = test_sequence(&rig);
    struct dg_segment canvas =
        test_canvas(&sequence, test_tokens(&rig, recipe.canvas), recipe.canvas, 1, false);
    struct dg_batch batch = {
        .segments = &canvas, .segment_count = 1, .meanwhile = note_readable_bytes, .user = backend};
    struct dg_error error;
    ck_assert_int_eq(backend->ops->run(backend, &batch, &error), 0);
    ck_assert_uint_gt(readable_bytes, (uint64_t)recipe.canvas * recipe.vocabulary * sizeof(float));
    canvas.logits = NULL;
    ck_assert_int_eq(backend->ops->run(backend, &batch, &error), 0);
    ck_assert_uint_lt(readable_bytes, (uint64_t)rig.capacity.output_rows * 1024);
    test_rig_close(&rig);
    test_arena_free(&arena);
}
END_TEST

static bool has_validation_layer(void)
{
    VkLayerProperties layers[64];
    uint32_t count = sizeof layers / sizeof *layers;
    vkEnumerateInstanceLayerProperties(&count, layers);
    for (uint32_t i = 0; i < count; i++)
        if (strcmp(layers[i].layerName, VALIDATION_LAYER) == 0)
            return true;
    test_skip("Vulkan validation (the layer is not installed)");
    return false;
}

START_TEST(validation_is_silent)
{
    char log[] = "/tmp/dgemma-validation-XXXXXX";
    if (!has_validation_layer())
        return;
    ck_assert_int_eq(close(mkstemp(log)), 0);
    unlink(log); /* so that it exists afterwards only if the layer ran */
    setenv("VK_INSTANCE_LAYERS", VALIDATION_LAYER, 1);
    setenv("VK_KHRONOS_VALIDATION_VALIDATE_SYNC", "true", 1);
    setenv("VK_KHRONOS_VALIDATION_REPORT_FLAGS", "error,warn", 1);
    setenv("VK_KHRONOS_VALIDATION_DEBUG_ACTION", "VK_DBG_LAYER_ACTION_LOG_MSG", 1);
    setenv("VK_KHRONOS_VALIDATION_LOG_FILENAME", log, 1);
    struct dg_backend *backend = subject_open(subject_of(_i));
    if (backend)
        exercise(backend);

    char complaints[2048] = "";
    FILE *file = fopen(log, "r");
    unlink(log);
    ck_assert_msg(file != NULL, "the validation layer did not run");
    size_t length = fread(complaints, 1, sizeof complaints - 1, file);
    fclose(file);
    ck_assert_msg(length == 0, "%s", complaints);
}
END_TEST

START_TEST(a_damaged_pipeline_cache_is_replaced)
{
    char folder[] = "/tmp/dgemma-cache-XXXXXX", pattern[PATH_MAX];
    struct dg_error error;
    struct dg_gpu_options options = {.index = DG_GPU_BEST, .tier = subject_of(_i)->tier};
    struct dg_backend *backend = subject_open(subject_of(_i));
    if (!backend)
        return;
    backend->ops->close(backend);
    options.cache_folder = mkdtemp(folder);
    int32_t best = exercise(dg_gpu_gemma_open(dg_gpu_open(&options, &error), &error));

    glob_t files;
    struct stat status;
    snprintf(pattern, sizeof pattern, "%s/*", folder);
    ck_assert_int_eq(glob(pattern, 0, NULL, &files), 0);
    ck_assert_uint_eq(files.gl_pathc, 1);
    ck_assert_int_eq(truncate(files.gl_pathv[0], 20), 0);
    ck_assert_int_eq(exercise(dg_gpu_gemma_open(dg_gpu_open(&options, &error), &error)), best);
    ck_assert_int_eq(stat(files.gl_pathv[0], &status), 0);
    ck_assert_int_gt(status.st_size, 20);
    unlink(files.gl_pathv[0]);
    globfree(&files);
    rmdir(folder);
}
END_TEST

TEST_SUITE(device)
{
    tcase_add_test(tests, a_device_that_is_not_there_is_named);
    tcase_add_test(tests, devices_rank_by_use_kind_memory_and_tier);
    add_for_gpus(tests, a_batch_cut_into_submissions_gives_the_same_logits, 1);
    add_for_gpus(tests, experts_give_the_same_logits_in_tiles_of_any_width, 2);
    add_for_gpus(tests, how_far_loads_run_ahead_changes_nothing, 2);
    if (test_runs_all())
        tcase_add_loop_test(tests, the_packed_variant_agrees_with_the_scalar_one, 0, 3);
    add_for_gpus(tests, a_step_reads_back_under_a_kilobyte_a_row, 1);
    add_for_gpus(tests, validation_is_silent, 1);
    add_for_gpus(tests, a_damaged_pipeline_cache_is_replaced, 1);
}
