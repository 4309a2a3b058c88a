#include "gpu/method.h"

#include <math.h>
#include <stdio.h>
#include <string.h>

#include "gpu/product.h"

/* The trial is five steps deep: several rounds of any depth, the last of them short. */
enum { ROWS = 64, DEPTH = 320, COLUMNS = 21, BLOCK_VALUES = 32, HELD = 16, DIRECT_SHARED_BYTES = 49152 };

/* All that a trial reads and writes, in one host buffer. */
struct trial {
    uint16_t half_indices[256];
    float float_indices[256];
    uint32_t held[32][HELD];
    uint8_t packed[ROWS * DEPTH * 2];
    uint16_t inputs[COLUMNS][DEPTH];
    float outputs[COLUMNS][ROWS], peaks[COLUMNS];
};

#define ADDRESS_OF(buffer, field) ((buffer)->address + offsetof(struct trial, field))

struct q8_block {
    uint16_t scale;
    int8_t values[BLOCK_VALUES];
};

/* The row * 16 + column that the direct method wants value i of a lane to be: A, then B, then the sums. */
static uint32_t wanted_index(uint32_t lane, uint32_t i)
{
    uint32_t g = lane / 4, pair = lane % 4 * 2 + i % 2;
    if (i < 8)
        return (g + i / 2 % 2 * 8) * 16 + pair + i / 4 * 8;
    if (i < 12)
        return (pair + i / 2 % 2 * 8) * 16 + g;
    return (g + i / 2 % 2 * 8) * 16 + pair;
}

/* Finds the element that holds each of `count` values from `first`. It must be the same in every lane. */
static bool find_order(uint32_t *order, const struct trial *trial, uint32_t first, uint32_t count)
{
    *order = 0;
    for (uint32_t i = 0; i < count; i++) {
        uint32_t element = 0;
        while (element + 1 < count && trial->held[0][first + element] != wanted_index(0, first + i))
            element++;
        for (uint32_t lane = 0; lane < 32; lane++)
            if (trial->held[lane][first + element] != wanted_index(lane, first + i))
                return false;
        *order |= element << 4 * i;
    }
    return true;
}

static int discover_layout(struct dg_pipelines *pipelines, struct dg_program *program,
                           const struct dg_gpu_buffer *buffer, struct dg_error *error)
{
    struct trial *trial = (struct trial *)buffer->map;
    for (uint32_t i = 0; i < 256; i++) {
        trial->float_indices[i] = (float)i;
        trial->half_indices[i] = dg_float_to_half((float)i);
    }
    struct dg_layout_args args = {ADDRESS_OF(buffer, half_indices), ADDRESS_OF(buffer, held)};
    dg_program_dispatch(program, &(struct dg_kernel){DG_SHADER_LAYOUT, {.threads = 32}},
                        (struct dg_grid){1, 1, 1}, &args, sizeof args);
    if (dg_program_run(program, pipelines, error))
        return -1;
    dg_program_reset(program);
    struct dg_matrix_constants *matrix = &pipelines->matrix;
    if (!find_order(&matrix->order_a, trial, 0, 8) || !find_order(&matrix->order_b, trial, 8, 4) ||
        !find_order(&matrix->order_sum, trial, 12, 4))
        return dg_fail(error, DG_UNSUPPORTED, "its matrices keep their values in other lanes");
    return 0;
}

static int small_integer(uint32_t a, uint32_t b)
{
    return (int)((a * 2654435761U + b * b * 40503U + a * b) >> 7 & 63) - 32;
}

/* The integers are small, so any right method gets every sum exactly. The scale is a subnormal f16, as many
 * in real files are. */
static int check_product(struct dg_pipelines *pipelines, struct dg_program *program,
                         const struct dg_gpu_buffer *buffer, struct dg_error *error)
{
    const float scale = 0x1p-16F;
    struct trial *trial = (struct trial *)buffer->map;
    struct q8_block blocks[ROWS][DEPTH / BLOCK_VALUES];
    for (uint32_t k = 0; k < DEPTH; k++) {
        for (uint32_t row = 0; row < ROWS; row++) {
            blocks[row][k / BLOCK_VALUES].scale = dg_float_to_half(scale);
            blocks[row][k / BLOCK_VALUES].values[k % BLOCK_VALUES] = (int8_t)small_integer(row, k);
        }
        for (uint32_t column = 0; column < COLUMNS; column++)
            trial->inputs[column][k] = dg_float_to_half((float)small_integer(ROWS + column, k));
    }
    struct dg_matrix matrix = {(const uint8_t *)blocks, DG_Q8_0, .columns = DEPTH, .rows = ROWS, .count = 1};
    struct dg_packed packed = dg_packed_shape(&matrix, NULL);
    packed.address = ADDRESS_OF(buffer, packed);
    struct dg_upload *upload = dg_upload_begin(pipelines, sizeof blocks, NULL, NULL, error);
    if (!upload)
        return -1;
    dg_upload_matrix(upload, &packed, &matrix, NULL);
    if (dg_upload_end(upload))
        return -1;

    struct dg_tuning tuning = {0};
    dg_tuning_choose(&tuning, &pipelines->device->survey, pipelines->method);
    dg_product_dispatch(program, &(struct dg_product){.matrix = &packed,
                                                      .tile = dg_tile_for(&tuning, DG_ROLE_HEAD, COLUMNS),
                                                      .epilogue = DG_PEAKS,
                                                      .peaks = ADDRESS_OF(buffer, peaks),
                                                      .columns = COLUMNS,
                                                      .inputs = ADDRESS_OF(buffer, inputs),
                                                      .outputs = ADDRESS_OF(buffer, outputs),
                                                      .output_stride = ROWS,
                                                      .input_scale = scale});
    if (dg_program_run(program, pipelines, error))
        return -1;
    for (uint32_t i = 0; i < COLUMNS * ROWS; i++) {
        int expected = 0;
        for (uint32_t k = 0; k < DEPTH; k++)
            expected += small_integer(i % ROWS, k) * small_integer(ROWS + i / ROWS, k);
        if (!(fabsf(trial->outputs[i / ROWS][i % ROWS] - (float)expected) < 0.5F))
            return dg_fail(error, DG_UNSUPPORTED, "it got a known product wrong");
    }
    return 0;
}

static int try_method(struct dg_pipelines *pipelines, enum dg_method method, struct dg_error *error)
{
    const struct dg_survey *survey = &pipelines->device->survey;
    dg_pipelines_clear(pipelines);
    pipelines->method = method;
    pipelines->matrix = (struct dg_matrix_constants){
        .subgroup = survey->subgroup, .m = survey->shape.m, .n = survey->shape.n, .k = survey->shape.k};
    struct dg_gpu_buffer buffer;
    struct dg_program program = {0};
    if (dg_gpu_buffer_create(&buffer, pipelines->device, sizeof(struct trial), DG_ON_HOST, error))
        return -1;
    memset(buffer.map, 0, sizeof(struct trial));
    bool failed = (method == DG_DIRECT && discover_layout(pipelines, &program, &buffer, error)) ||
                  check_product(pipelines, &program, &buffer, error);
    dg_program_destroy(&program, pipelines->device);
    dg_gpu_buffer_destroy(&buffer, pipelines->device);
    return failed ? -1 : 0;
}

int dg_method_choose(struct dg_pipelines *pipelines, const struct dg_gpu_options *options,
                     struct dg_error *error)
{
    static const char *const names[] = {"the matrix tier's direct method", "the matrix tier",
                                        "the portable tier"};
    const struct dg_survey *survey = &pipelines->device->survey;
    bool direct =
        survey->narrow_shape && survey->properties.limits.maxComputeSharedMemorySize >= DIRECT_SHARED_BYTES;
    enum dg_method first = !pipelines->device->matrices ? DG_SCALAR : direct ? DG_DIRECT : DG_STAGED;
    enum dg_method last = options->tier == DG_TIER_MATRIX ? DG_STAGED : DG_SCALAR;
    for (enum dg_method method = first; method <= last; method++) {
        struct dg_error cause;
        if (method != first && options->log)
            options->log(error->message);
        if (try_method(pipelines, method, &cause) == 0)
            return 0;
        dg_error_set(error, cause.kind, "%s cannot run %s: %s", survey->info.name, names[method],
                     cause.message);
        if (cause.kind == DG_DEVICE_LOST || cause.kind == DG_NO_MEMORY)
            break;
    }
    return -1;
}
