#include "gpu/weights.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "gpu/sizes.h"

enum { BOUND_THREADS = 256 };

/* One walk over the weights serves to measure them, to list their kernels and to upload them. */
struct walk {
    uint64_t cursor;
    const struct dg_buffer *buffer;
    struct dg_upload *upload; /* or NULL */
    bool types[DG_TYPE_LIMIT];
};

/* The power of two that brings `bound` to between 2^14 and 2^15. */
static float scale_for(double bound)
{
    int exponent;
    if (!(bound > 0) || isinf(bound))
        return 1;
    frexp(bound, &exponent);
    return ldexpf(1, exponent < -5 ? 20 : 15 - exponent);
}

static uint64_t place_floats(struct walk *walk, const float *values, uint32_t count, float scale)
{
    uint64_t address = dg_take(&walk->cursor, count * sizeof(float));
    if (walk->upload)
        dg_upload_floats(walk->upload, walk->buffer, address, values, count, scale);
    return address;
}

/* No value of a normed vector exceeds sqrt(size) times its gain, even after RoPE has turned it. */
static struct dg_gain place_gain(struct walk *walk, const float *values, uint32_t size)
{
    float largest = 0;
    for (uint32_t i = 0; walk->upload && i < size; i++)
        largest = fmaxf(largest, fabsf(values[i]));
    float scale = scale_for(largest * sqrt(size));
    return (struct dg_gain){place_floats(walk, values, size, scale), scale};
}

static struct dg_packed place_matrix(struct walk *walk, const struct dg_matrix *matrix,
                                     const struct dg_matrix *second)
{
    struct dg_packed packed = dg_packed_shape(matrix, second);
    packed.address = dg_take(&walk->cursor, dg_packed_bytes(&packed));
    walk->types[packed.type] = true;
    if (walk->upload)
        dg_upload_matrix(walk->upload, &packed, matrix, second);
    return packed;
}

static void place_ffn(struct walk *walk, struct dg_gpu_ffn *ffn, const struct dg_ffn *source)
{
    ffn->gate_up = place_matrix(walk, &source->gate, &source->up);
    ffn->down = place_matrix(walk, &source->down, NULL);
    ffn->hidden_scale = 1;
}

static void place_projections(struct walk *walk, struct dg_gpu_layer *layer, const struct dg_layer *source)
{
    const struct dg_matrix *matrices[] = {&source->query, &source->key, &source->value};
    layer->projection_count = 0;
    for (uint32_t i = 0; i < 3 && matrices[i]->data; i++) {
        struct dg_packed *last = i ? &layer->projections[layer->projection_count - 1] : NULL;
        if (!last || last->type != matrices[i]->type) {
            layer->projections[layer->projection_count++] = place_matrix(walk, matrices[i], NULL);
            continue;
        }
        walk->cursor = last->address + dg_packed_bytes(last);
        struct dg_packed joined = place_matrix(walk, matrices[i], NULL);
        walk->cursor = last->address;
        last->rows += joined.rows;
        last->strips += joined.strips;
        dg_take(&walk->cursor, dg_packed_bytes(last));
    }
}

/* Gains that one kernel reads together lie one after another: D floats are a whole number of alignments. */
static void place_layer(struct walk *walk, struct dg_gpu_layer *layer, const struct dg_layer *source,
                        const struct dg_model *model)
{
    uint32_t hidden = model->hidden;
    layer->attention_norm = place_gain(walk, source->attention_norm, hidden);
    layer->query_norm = place_gain(walk, source->query_norm, source->head_size);
    layer->key_norm = place_gain(walk, source->key_norm, source->head_size);
    layer->rope_rates = place_floats(walk, source->rope_rates, source->head_size / 2, 1);
    layer->expert_scales = place_floats(walk, source->expert_scales, model->expert_count, 1);

    layer->after_attention_gains = place_floats(walk, source->post_attention_norm, hidden, 1);
    layer->dense.norm = place_gain(walk, source->dense_norm, hidden);
    layer->router_norm = place_gain(walk, source->router_norm, hidden);
    layer->experts.norm = place_gain(walk, source->expert_norm, hidden);

    layer->after_ffn_gains = place_floats(walk, source->post_dense_norm, hidden, 1);
    place_floats(walk, source->post_expert_norm, hidden, 1);
    place_floats(walk, source->post_ffn_norm, hidden, 1);

    place_projections(walk, layer, source);
    layer->output = place_matrix(walk, &source->output, NULL);
    layer->router = place_matrix(walk, &source->router, NULL);
    place_ffn(walk, &layer->dense, &source->dense);
    place_ffn(walk, &layer->experts, &source->experts);
}

static void place_shared(struct walk *walk, struct dg_weights *weights, const struct dg_model *model)
{
    weights->output_norm = place_gain(walk, model->output_norm, model->hidden);
    weights->head = weights->embedding = place_matrix(walk, &model->embedding, NULL);
    if (model->head.data != model->embedding.data)
        weights->head = place_matrix(walk, &model->head, NULL);
    if (model->canvas) {
        weights->conditioning.norm = place_gain(walk, model->conditioning_norm, model->hidden);
        place_ffn(walk, &weights->conditioning, &model->conditioning);
    }
}

/* Part i is layer i, and the last part is what no layer owns. Each has a buffer. */
static void place_part(struct walk *walk, struct dg_weights *weights, const struct dg_model *model,
                       uint32_t part)
{
    if (part == model->layer_count)
        place_shared(walk, weights, model);
    else
        place_layer(walk, &weights->layers[part], &model->layers[part], model);
}

uint64_t dg_weights_footprint(const struct dg_model *model)
{
    struct walk walk = {0};
    struct dg_weights weights;
    struct dg_gpu_layer layer;
    place_shared(&walk, &weights, model);
    for (uint32_t i = 0; i < model->layer_count; i++)
        place_layer(&walk, &layer, &model->layers[i], model);
    return walk.cursor;
}

/* The FFNs of all layers and then that of self-conditioning; NULL past the last. */
static struct dg_gpu_ffn *ffn_at(struct dg_weights *weights, uint32_t index)
{
    if (index < 2 * weights->layer_count)
        return index % 2 ? &weights->layers[index / 2].experts : &weights->layers[index / 2].dense;
    return index == 2 * weights->layer_count && weights->conditioning.gate_up.count ? &weights->conditioning
                                                                                    : NULL;
}

static struct dg_kernel bound_kernel(const struct dg_gpu_ffn *ffn)
{
    return (struct dg_kernel){DG_SHADER_BOUND, {.threads = BOUND_THREADS, .type = ffn->gate_up.type}};
}

int dg_weights_describe(struct dg_weights *weights, const struct dg_model *model,
                        struct dg_pipelines *pipelines, struct dg_error *error)
{
    weights->layers = calloc(model->layer_count, sizeof *weights->layers);
    if (!weights->layers)
        return dg_fail(error, DG_NO_MEMORY, "out of memory for the list of layers");
    weights->layer_count = model->layer_count;
    struct walk walk = {0};
    for (uint32_t part = 0; part <= model->layer_count; part++)
        place_part(&walk, weights, model, part);
    for (enum dg_type type = 0; type < DG_TYPE_LIMIT; type++) {
        struct dg_kernel kernel = dg_pack_kernel(type);
        if (walk.types[type] && dg_pipelines_want(pipelines, &kernel, error))
            return -1;
    }
    const struct dg_gpu_ffn *ffn;
    for (uint32_t i = 0; (ffn = ffn_at(weights, i)); i++) {
        struct dg_kernel kernel = bound_kernel(ffn);
        if (dg_pipelines_want(pipelines, &kernel, error))
            return -1;
    }
    return 0;
}

static int find_hidden_scales(struct dg_weights *weights, uint32_t hidden, struct dg_pipelines *pipelines,
                              struct dg_error *error)
{
    struct dg_device *device = pipelines->device;
    struct dg_buffer bounds = {0}, copy = {0};
    struct dg_program program = {0};
    struct dg_gpu_ffn *ffn;
    uint64_t size = (2 * weights->layer_count + 1) * sizeof(float);
    int status = -1;
    if (dg_buffer_create(&bounds, device, size, DG_ON_DEVICE, error) ||
        dg_buffer_create(&copy, device, size, DG_ON_HOST, error))
        goto done;
    memset(copy.map, 0, size);

    /* One FFN a submission, so that none is long on a slow device. */
    for (uint32_t i = 0; (ffn = ffn_at(weights, i)); i++) {
        struct dg_kernel kernel = bound_kernel(ffn);
        struct dg_bound_args args = {ffn->gate_up.address, ffn->norm.address,
                                     bounds.address + i * sizeof(float), ffn->gate_up.steps};
        dg_program_reset(&program);
        dg_program_copy(&program, &bounds, bounds.address, &copy, copy.address, size);
        dg_program_stage(&program, "bound");
        dg_program_dispatch(&program, &kernel, (struct dg_grid){ffn->gate_up.strips, ffn->gate_up.count, 1},
                            &args, sizeof args);
        dg_program_stage(&program, "read back");
        dg_program_copy(&program, &copy, copy.address, &bounds, bounds.address, size);
        if (dg_program_run(&program, pipelines, error))
            goto done;
        double lengths = ((const float *)copy.map)[i];
        ffn->hidden_scale = scale_for(lengths * hidden / ffn->norm.scale / ffn->norm.scale);
    }
    status = 0;
done:
    dg_program_destroy(&program, device);
    dg_buffer_destroy(&bounds, device);
    dg_buffer_destroy(&copy, device);
    return status;
}

static struct dg_buffer *buffer_of(struct dg_weights *weights, uint32_t part)
{
    return part == weights->layer_count ? &weights->buffer : &weights->layers[part].buffer;
}

int dg_weights_load(struct dg_weights *weights, const struct dg_model *model, struct dg_pipelines *pipelines,
                    dg_progress_fn *progress, void *user, struct dg_error *error)
{
    for (uint32_t part = 0; part <= model->layer_count; part++) {
        struct walk measure = {0};
        place_part(&measure, weights, model, part);
        if (dg_buffer_create(buffer_of(weights, part), pipelines->device, measure.cursor, DG_ON_DEVICE,
                             error))
            return -1;
    }
    struct dg_upload *upload = dg_upload_begin(pipelines, model->weight_bytes, progress, user, error);
    if (!upload)
        return -1;
    for (uint32_t part = 0; part <= model->layer_count; part++) {
        const struct dg_buffer *buffer = buffer_of(weights, part);
        place_part(&(struct walk){.cursor = buffer->address, .buffer = buffer, .upload = upload}, weights,
                   model, part);
    }
    return dg_upload_end(upload) ? -1 : find_hidden_scales(weights, model->hidden, pipelines, error);
}

void dg_weights_free(struct dg_weights *weights, struct dg_device *device)
{
    for (uint32_t part = 0; part <= weights->layer_count; part++)
        dg_buffer_destroy(buffer_of(weights, part), device);
    free(weights->layers);
}
