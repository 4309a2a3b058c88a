/* Resizing against Pillow, and the tower on each device against transformers. */
#include "model/vision/tower.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/paths.h"
#include "base/sizes.h"
#include "client/pull/convert/converter.h"
#include "cpu/cpu.h"
#include "model/gemma/model.h"
#include "model/nn/backend.h"
#include "tests/backend/subjects.h"
#include "tests/support/rig.h"
#include "tests/vision/cases.h"

static struct test_arena arena;

/* As scripts/dgtools/tower_oracle.py draws it. */
static uint8_t *pattern(uint32_t width, uint32_t height)
{
    uint8_t *pixels = test_alloc(&arena, (size_t)width * height, 3), *at = pixels;
    for (uint32_t y = 0; y < height; y++)
        for (uint32_t x = 0; x < width; x++)
            for (uint32_t colour = 0; colour < 3; colour++)
                *at++ = (uint8_t)(x * (colour + 2) + y * (5 - colour) + (x / 13 ^ y / 9) * 71);
    return pixels;
}

static uint8_t *resize(struct dg_grid *grid, const char *folder, const json_t *sample)
{
    struct dg_error error;
    const json_t *upright = json_object_get(sample, "upright"), *size = json_object_get(sample, "resized");
    uint32_t width = number_at(upright, 0), height = number_at(upright, 1);
    *grid = dg_image_grid(width, height, number_in(sample, "budget"));
    ck_assert_uint_eq(grid->columns * DG_CELL_PIXELS, number_at(size, 0));
    ck_assert_uint_eq(grid->rows * DG_CELL_PIXELS, number_at(size, 1));
    uint8_t *resized = test_alloc(&arena, dg_grid_bytes(*grid), 1);
    uint8_t *decoded = json_object_get(sample, "file") ? decode_case(folder, sample).pixels : NULL;
    const uint8_t *pixels = decoded ? decoded : pattern(width, height);
    ck_assert_int_eq(dg_image_resize(resized, *grid, pixels, width, height, &error), 0);
    free(decoded);
    ck_assert_uint_eq(crc32_of(resized, dg_grid_bytes(*grid)), number_in(sample, "resized_crc32"));
    return resized;
}

struct runner {
    struct dg_gguf *file;
    struct dg_tower_shape shape;
    struct dg_nn *nn;
    struct dg_tower *tower;
    struct dg_nn_list *list;
};

static struct runner open_runner(const char *path, const struct subject *subject, struct dg_device *device)
{
    struct dg_error error;
    struct runner runner = {.file = dg_gguf_open(path, &error)};
    ck_assert_msg(runner.file && !dg_tower_describe(&runner.shape, runner.file, &error), "%s", error.message);
    runner.nn = (subject->gpu ? dg_gpu_nn_open : dg_cpu_nn_open)(dg_device_hold(device), &error);
    runner.tower = runner.nn ? dg_tower_open(runner.nn, runner.file, &error) : NULL;
    runner.list = runner.tower ? dg_nn_list_open(runner.nn, &error) : NULL;
    ck_assert_msg(runner.list, "%s", error.message);
    return runner;
}

/* Published weights go through the converter first. */
static struct runner open_tower(const char *path, const struct subject *subject, struct dg_device *device)
{
    if (!strstr(path, ".safetensors"))
        return open_runner(path, subject, device);
    struct dg_error error;
    char folder[PATH_MAX], converted[PATH_MAX];
    ck_assert(dg_path(folder, "%.*s", (int)(basename(path) - path), path) &&
              dg_path(converted, "%s/dgemma-tower-%d.gguf", P_tmpdir, getpid()));
    ck_assert_msg(!dg_vision_converter.convert(folder, converted, &error), "%s", error.message);
    struct runner runner = open_runner(converted, subject, device);
    unlink(converted);
    return runner;
}

static void close_runner(struct runner *runner)
{
    dg_nn_list_close(runner->list);
    dg_tower_close(runner->tower);
    dg_nn_close(runner->nn);
    dg_gguf_close(runner->file);
}

static const float *read_expected(const char *path, size_t count)
{
    float *values = test_alloc(&arena, count + 1, sizeof *values);
    FILE *file = fopen(path, "rb");
    ck_assert_ptr_nonnull(file);
    ck_assert_uint_eq(fread(values, sizeof *values, count + 1, file), count);
    fclose(file);
    return values;
}

static void compare(const struct subject *subject, struct dg_device *device, const char *folder,
                    const json_t *sample)
{
    struct dg_error error;
    struct dg_grid grid;
    if (json_object_get(sample, "alpha") &&
        !strcmp(json_string_value(json_object_get(sample, "alpha")), "drop"))
        return; /* the rule that was not chosen */
    const uint8_t *pixels = resize(&grid, folder, sample);
    if (!json_object_get(sample, "soft"))
        return;
    struct runner runner = open_tower(path_of(folder, sample, "tower"), subject, device);
    size_t width = runner.shape.output_width, step = number_in(sample, "soft_step");
    size_t kept = dg_ceil_div(grid.columns * grid.rows, (uint32_t)step);
    float *soft = test_alloc(&arena, (size_t)grid.columns * grid.rows * width, sizeof *soft);
    const float *expected = read_expected(path_of(folder, sample, "soft"), kept * width);
    ck_assert_msg(!dg_tower_append(runner.list, runner.tower, soft, pixels, grid, &error) &&
                      !dg_nn_run(runner.list, &error),
                  "%s", error.message);
    close_runner(&runner);
    for (size_t row = 1; row < kept; row++)
        memmove(soft + row * width, soft + row * step * width, width * sizeof *soft);
    judge(subject, json_string_value(json_object_get(sample, "name")), "rel_rms",
          test_distance(soft, expected, kept, width).whole, subject->exact ? 1e-4 : 2e-3);
}

/* The largest budget takes minutes on the reference and on lavapipe, so there it runs only if DG_BACKEND
 * asks. */
static uint32_t largest_budget(const struct subject *subject, const struct dg_device *device)
{
    if (!test_runs_all())
        return 140;
    return subject == &subjects[FAST] || device->accelerated || getenv("DG_BACKEND") ? DG_MAX_IMAGE_TOKENS
                                                                                     : 280;
}

static void compare_all(const struct subject *subject, const char *folder)
{
    struct dg_device *device = subject_open_device(subject);
    if (!device)
        return;
    json_t *cases = read_cases(folder), *images = json_object_get(cases, "images");
    ck_assert_uint_gt(json_array_size(images), 0);
    for (size_t i = 0; i < json_array_size(images); i++) {
        if (number_in(json_array_get(images, i), "budget") <= largest_budget(subject, device))
            compare(subject, device, folder, json_array_get(images, i));
        test_arena_free(&arena);
    }
    json_decref(cases);
    dg_device_release(device);
}

START_TEST(matches_transformers)
{
    compare_all(subject_of(_i), test_source_path("tests/data/tiny-vision"));
}

START_TEST(conforms)
{
    if (test_has_conformance("the vision tower"))
        compare_all(subject_of(_i), test_conformance_path("vision"));
}

START_TEST(sizes_conform)
{
    if (!test_has_conformance("the sizes of images"))
        return;
    json_t *cases = read_cases(test_conformance_path("vision")), *sizes = json_object_get(cases, "sizes");
    ck_assert_uint_gt(json_array_size(sizes), 0);
    for (size_t i = 0; i < json_array_size(sizes); i++) {
        const json_t *size = json_array_get(sizes, i);
        struct dg_grid grid = dg_image_grid(number_at(size, 0), number_at(size, 1), number_at(size, 2));
        ck_assert_uint_eq(grid.columns * DG_CELL_PIXELS, number_at(size, 3));
        ck_assert_uint_eq(grid.rows * DG_CELL_PIXELS, number_at(size, 4));
    }
    json_decref(cases);
}

START_TEST(grids_keep_to_their_budget)
{
    uint64_t seed = 1;
    for (int i = 0; i < 100000; i++) {
        uint32_t width = 1 + test_random(&seed) % (2U << i % 17),
                 height = 1 + test_random(&seed) % (2U << i % 19);
        uint32_t budget = 70U << i % 5;
        struct dg_grid grid = dg_image_grid(width, height, budget);
        if (!dg_is_image_budget(budget) || grid.columns * grid.rows > budget ||
            3 * grid.columns * grid.rows < budget)
            ck_abort_msg("%u by %u gives %u by %u of %u", width, height, grid.columns, grid.rows, budget);
    }
    ck_assert(!dg_is_image_budget(0) && !dg_is_image_budget(210) && !dg_is_image_budget(2240));
}

START_TEST(a_flat_colour_stays)
{
    static const uint8_t colour[] = {255, 0, 77};
    uint64_t seed = 2;
    for (int i = 0; i < 30; i++) {
        struct dg_error error;
        uint32_t width = 1 + test_random(&seed) % (i % 3 ? 200 : 4), height = 1 + test_random(&seed) % 700;
        struct dg_grid grid = {1 + test_random(&seed) % 3, 1 + test_random(&seed) % 3};
        uint8_t *pixels = test_alloc(&arena, (size_t)width * height, 3);
        uint8_t *resized = test_alloc(&arena, dg_grid_bytes(grid), 1);
        for (size_t at = 0; at < (size_t)width * height * 3; at++)
            pixels[at] = colour[at % 3];
        ck_assert_int_eq(dg_image_resize(resized, grid, pixels, width, height, &error), 0);
        ck_assert(!memcmp(resized, colour, 3) && !memcmp(resized, resized + 3, dg_grid_bytes(grid) - 3));
    }
    test_arena_free(&arena);
}

static struct dg_image_span see(struct runner *runner, const char *folder, const json_t *image,
                                uint32_t budget)
{
    struct dg_error error;
    struct dg_buffer bytes = {0};
    struct dg_image picture;
    FILE *file = fopen(path_of(folder, image, "file"), "rb");
    ck_assert_ptr_nonnull(file);
    bytes.size = fread(dg_buffer_reserve(&bytes, 1 << 20), 1, 1 << 20, file);
    fclose(file);
    ck_assert_int_eq(dg_image_decode(&picture, dg_buffer_view(&bytes), &error), 0);
    struct dg_grid grid = dg_image_grid(picture.width, picture.height, budget);
    uint8_t *pixels = test_alloc(&arena, dg_grid_bytes(grid), 1);
    float *soft =
        test_alloc(&arena, (size_t)grid.columns * grid.rows * runner->shape.output_width, sizeof *soft);
    dg_nn_list_clear(runner->list);
    ck_assert_msg(!dg_image_resize(pixels, grid, picture.pixels, picture.width, picture.height, &error) &&
                      !dg_tower_append(runner->list, runner->tower, soft, pixels, grid, &error) &&
                      !dg_nn_run(runner->list, &error),
                  "%s", error.message);
    free(picture.pixels);
    dg_buffer_free(&bytes);
    return (struct dg_image_span){number_in(image, "start"), grid.columns * grid.rows, soft};
}

/* Only rows inside an image show that global layers stay causal, and the protocol cannot read those. */
static void compare_rows(const struct subject *subject, struct dg_device *device, const char *folder,
                         const json_t *sample)
{
    enum { MOST_IMAGES = 2 };
    const json_t *ids = json_object_get(sample, "tokens"), *rows = json_object_get(sample, "rows");
    const json_t *images = json_object_get(sample, "images");
    uint32_t length = (uint32_t)json_array_size(ids);
    struct dg_error error;
    struct dg_model *model = dg_model_open(path_of(folder, sample, "model"), &error);
    ck_assert(model && json_array_size(images) <= MOST_IMAGES);
    struct runner runner = open_runner(path_of(folder, sample, "tower"), subject, device);
    struct dg_image_span spans[MOST_IMAGES];
    for (size_t i = 0; i < json_array_size(images); i++)
        spans[i] = see(&runner, folder, json_array_get(images, i), number_in(sample, "budget"));
    close_runner(&runner);

    struct test_rig rig;
    test_rig_open(&rig, subject_open(subject), model, 1, length, length);
    struct test_sequence sequence = test_sequence(&rig);
    int32_t *tokens = test_alloc(&arena, length, sizeof *tokens);
    for (uint32_t i = 0; i < length; i++)
        tokens[i] = (int32_t)number_at(ids, i);
    struct dg_segment segment = test_encoding(&sequence, tokens, length, length);
    segment.images = spans;
    segment.image_count = (uint32_t)json_array_size(images);
    test_run(&rig, &segment, 1);
    size_t count = json_array_size(rows), size = model->vocabulary;
    for (size_t i = 0; i < count; i++)
        memmove(segment.logits + i * size, segment.logits + number_at(rows, i) * size, size * sizeof(float));
    struct test_distance distance = test_distance(
        segment.logits, read_expected(path_of(folder, sample, "logits"), count * size), count, size);
    judge(subject, json_string_value(json_object_get(sample, "name")),
          subject->exact ? "rel_rms" : "median row", subject->exact ? distance.whole : distance.median,
          subject->exact ? 1e-4 : 1e-2);
    test_rig_close(&rig);
    dg_model_close(model);
    test_arena_free(&arena);
}

START_TEST(the_mask_conforms)
{
    struct dg_device *device =
        test_has_conformance("the mask of images") ? subject_open_device(subject_of(_i)) : NULL;
    if (!device)
        return;
    char folder[PATH_MAX];
    snprintf(folder, sizeof folder, "%s", test_conformance_path("vision"));
    json_t *all = read_cases(folder), *cases = json_object_get(all, "cases");
    size_t compared = 0;
    for (size_t i = 0; i < json_array_size(cases) && (!compared || test_runs_all()); i++) {
        if (json_object_get(json_array_get(cases, i), "rows")) {
            compare_rows(subject_of(_i), device, folder, json_array_get(cases, i));
            compared++;
        }
    }
    ck_assert_uint_gt(compared, 0);
    json_decref(all);
    dg_device_release(device);
}

/* Each image's result is that of a new list, after one of the same grid, one that was given up, and others.
 */
START_TEST(a_list_serves_one_image_after_another)
{
    static const struct dg_grid grids[] = {{2, 1}, {2, 1}, {2, 1}, {1, 2}, {2, 1}};
    struct dg_error error;
    struct dg_device *device = subject_open_device(subject_of(_i));
    if (!device)
        return;
    struct runner runner =
        open_runner(test_source_path("tests/data/tiny-vision/tiny-vision.gguf"), subject_of(_i), device);
    struct dg_seeing seeing = {.tower = runner.tower, .list = dg_nn_list_open(runner.nn, &error)};
    size_t bytes = 2 * sizeof(float) * runner.shape.output_width;
    for (uint32_t i = 0; i < sizeof grids / sizeof *grids; i++) {
        const uint8_t *pixels = pattern(100 + i, 100);
        float *soft = test_alloc(&arena, bytes, 1), *fresh = test_alloc(&arena, bytes, 1);
        ck_assert_int_eq(dg_seeing_begin(&seeing, soft, pixels, grids[i], &error), 0);
        if (i == 1) {
            ck_assert_int_eq(runner.nn->backend->run_piece(seeing.list, seeing.list->next++, &error), 0);
            continue;
        }
        dg_nn_list_clear(runner.list);
        ck_assert(!dg_nn_run(seeing.list, &error) &&
                  !dg_tower_append(runner.list, runner.tower, fresh, pixels, grids[i], &error) &&
                  !dg_nn_run(runner.list, &error));
        ck_assert(soft[0] != 0 && !memcmp(soft, fresh, bytes));
    }
    dg_nn_list_close(seeing.list);
    close_runner(&runner);
    dg_device_release(device);
    test_arena_free(&arena);
}

START_TEST(refuses_what_it_cannot_run)
{
    struct dg_error error;
    struct dg_device *device = subject_open_device(&subjects[REFERENCE]);
    struct runner runner = open_runner(test_source_path("tests/data/tiny-vision/tiny-vision.gguf"),
                                       &subjects[REFERENCE], device);
    struct dg_grid grid = {1, runner.shape.longest_side + 1};
    uint64_t bytes;
    ck_assert_int_eq(dg_tower_append(runner.list, runner.tower, NULL, pattern(1, 1), grid, &error), -1);
    ck_assert_ptr_nonnull(strstr(error.message, "positions for 53"));
    ck_assert(!dg_tower_append(runner.list, runner.tower, NULL, NULL, grid, &error) &&
              !dg_nn_measure(&bytes, runner.list, &error) && bytes > 0);
    struct dg_gguf *text = dg_gguf_open(test_source_path("tests/data/tiny/tiny.gguf"), &error);
    ck_assert(!dg_tower_is_inside(text) && !dg_tower_open(runner.nn, text, &error));
    ck_assert_str_eq(error.message, "the file holds no vision tower");
    dg_gguf_close(text);
    close_runner(&runner);
    dg_device_release(device);
    test_arena_free(&arena);
}

TEST_SUITE(tower)
{
    add_for_subjects(tests, matches_transformers, REFERENCE, 1);
    add_for_subjects(tests, conforms, test_runs_all() ? REFERENCE : FAST, 1);
    add_for_subjects(tests, the_mask_conforms, test_runs_all() ? REFERENCE : FAST, 1);
    add_for_subjects(tests, a_list_serves_one_image_after_another, REFERENCE, 1);
    tcase_add_test(tests, sizes_conform);
    tcase_add_test(tests, grids_keep_to_their_budget);
    tcase_add_test(tests, a_flat_colour_stays);
    tcase_add_test(tests, refuses_what_it_cannot_run);
}
