#include "tests/backend/fixture.h"

#include <math.h>
#include <string.h>

#include "tests/support/random_model.h"

struct test_rig rig;
static struct test_arena arena;

struct dg_model *fixture_model(void)
{
    struct test_recipe recipe = test_recipe();
    recipe.vocabulary = VOCABULARY;
    return test_random_model(&arena, &recipe);
}

struct dg_model *fixture_tied_model(void)
{
    struct dg_model *model = fixture_model();
    model->output_norm = test_alloc(&arena, model->hidden, sizeof(float));
    return model;
}

void fixture_poison(struct dg_matrix *matrix, size_t row)
{
    uint16_t *halves = memcpy(test_alloc(&arena, matrix->stride, 1), matrix->data, matrix->stride);
    halves[row * matrix->columns] = dg_float_to_half(NAN);
    matrix->data = (const uint8_t *)halves;
}

bool fixture_start(int index, const struct dg_model *model)
{
    struct dg_backend *backend = subject_open(subject_of(index));
    if (backend)
        test_rig_open(&rig, backend, model, 3, 64, 64);
    return backend != NULL;
}

void fixture_finish(void)
{
    if (rig.backend)
        test_rig_close(&rig);
    rig.backend = NULL;
    test_arena_free(&arena);
}
