#include "gpu/gemma/weights.h"

#include <math.h>
#include <stdlib.h>
#include <sys/param.h>

#include "base/sizes.h"
#include "model/gguf/gguf.h"

/* One walk over the weights serves to measure them, to list their kernels and to upload them. */
struct walk {
    uint64_t cursor;
    uint32_t host_experts;
    const struct dg_gpu_buffer *buffer;
    struct dg_upload *upload; /* or NULL */
    const uint32_t *order;    /* of the layer's experts, when uploading */
    bool types[DG_TYPE_LIMIT];
};

float dg_scale_for(double bound)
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
    float scale = dg_scale_for(largest * sqrt(size));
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

static struct dg_matrix one_expert(struct dg_matrix matrix, uint32_t expert)
{
    matrix.data += expert * matrix.stride;
    matrix.count = 1;
    return matrix;
}

static struct dg_packed place_experts(struct walk *walk, const struct dg_matrix *matrix,
                                      const struct dg_matrix *second, uint32_t count)
{
    struct dg_packed packed = dg_packed_slice(dg_packed_shape(matrix, second), 0, count);
    packed.address = dg_take(&walk->cursor, dg_packed_bytes(&packed));
    walk->types[packed.type] = true;
    for (uint32_t i = 0; walk->upload && i < count; i++) {
        struct dg_packed place = dg_packed_slice(packed, i, 1);
        struct dg_matrix pair[] = {one_expert(*matrix, walk->order[i]),
                                   one_expert(second ? *second : *matrix, walk->order[i])};
        dg_upload_matrix(walk->upload, &place, &pair[0], second ? &pair[1] : NULL);
    }
    return packed;
}

static void place_spill(struct walk *walk, struct dg_spill *spill, const struct dg_ffn *experts,
                        uint32_t count)
{
    spill->gate_up = place_experts(walk, &experts->gate, &experts->up, count);
    spill->down = place_experts(walk, &experts->down, NULL, count);
}

static uint64_t spill_bytes(const struct dg_layer *layer, uint32_t count)
{
    struct walk walk = {0};
    place_spill(&walk, &(struct dg_spill){0}, &layer->experts, count);
    return walk.cursor;
}

uint64_t dg_experts_bytes(const struct dg_model *model, uint32_t count)
{
    uint64_t most = 0;
    for (uint32_t i = 0; i < model->layer_count; i++)
        most = MAX(most, spill_bytes(&model->layers[i], count));
    return most;
}

struct dg_spill dg_landed(const struct dg_spill *spill, struct dg_landing landing, uint32_t count)
{
    struct dg_spill landed = {*landing.buffer, dg_packed_slice(spill->gate_up, 0, count),
                              dg_packed_slice(spill->down, 0, count)};
    landed.gate_up.address = dg_take(&landing.address, dg_packed_bytes(&landed.gate_up));
    landed.down.address = landing.address;
    return landed;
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
    layer->router_norm = place_gain(walk, source->router_norm, hidden);
    layer->query_norm = place_gain(walk, source->query_norm, source->head_size);
    layer->key_norm = place_gain(walk, source->key_norm, source->head_size);
    layer->rope_rates = place_floats(walk, source->rope_rates, source->head_size / 2, 1);

    layer->after_attention_gains = place_floats(walk, source->post_attention_norm, hidden, 1);
    layer->dense.norm = place_gain(walk, source->dense_norm, hidden);
    layer->experts.norm = place_gain(walk, source->expert_norm, hidden);
    place_floats(walk, source->expert_scales, model->expert_count, 1);

    layer->after_ffn_gains = place_floats(walk, source->post_dense_norm, hidden, 1);
    place_floats(walk, source->post_expert_norm, hidden, 1);
    place_floats(walk, source->post_ffn_norm, hidden, 1);

    place_projections(walk, layer, source);
    layer->output = place_matrix(walk, &source->output, NULL);
    layer->router = place_matrix(walk, &source->router, NULL);
    layer->folded_router =
        (struct dg_packed){.type = DG_F16, layer->router.rows, layer->router.strips, layer->output.steps, 1};
    layer->folded_router.address = dg_take(&walk->cursor, dg_packed_bytes(&layer->folded_router));
    layer->folded_scale = 1;
    place_ffn(walk, &layer->dense, &source->dense);
    const struct dg_ffn *experts = &source->experts;
    uint32_t resident = model->expert_count - walk->host_experts;
    layer->experts.gate_up = place_experts(walk, &experts->gate, &experts->up, resident);
    layer->experts.down = place_experts(walk, &experts->down, NULL, resident);
    layer->experts.hidden_scale = 1;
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

uint64_t dg_weights_footprint(const struct dg_model *model, uint32_t host_experts)
{
    struct walk walk = {.host_experts = host_experts};
    struct dg_weights weights;
    struct dg_gpu_layer layer;
    place_shared(&walk, &weights, model);
    for (uint32_t i = 0; i < model->layer_count; i++)
        place_layer(&walk, &layer, &model->layers[i], model);
    return walk.cursor;
}

uint64_t dg_weights_host_footprint(const struct dg_model *model, uint32_t host_experts)
{
    uint64_t bytes = 0;
    for (uint32_t i = 0; i < model->layer_count; i++)
        bytes += spill_bytes(&model->layers[i], host_experts);
    return bytes;
}

int dg_weights_describe(struct dg_weights *weights, const struct dg_model *model, uint32_t host_experts,
                        struct dg_pipelines *pipelines, struct dg_error *error)
{
    weights->layers = calloc(model->layer_count, sizeof *weights->layers);
    if (!weights->layers)
        return dg_fail(error, DG_NO_MEMORY, "out of memory for the list of layers");
    weights->layer_count = model->layer_count;
    weights->host_experts = host_experts;
    struct walk walk = {.host_experts = host_experts};
    for (uint32_t part = 0; part <= model->layer_count; part++)
        place_part(&walk, weights, model, part);
    for (uint32_t i = 0; i < model->layer_count; i++)
        place_spill(&walk, &weights->layers[i].experts.spill, &model->layers[i].experts, host_experts);
    for (enum dg_type type = 0; type < DG_TYPE_LIMIT; type++) {
        struct dg_kernel kernel = dg_pack_kernel(type);
        if (walk.types[type] && dg_pipelines_want(pipelines, &kernel, error))
            return -1;
    }
    return 0;
}

static struct dg_gpu_buffer *buffer_of(struct dg_weights *weights, uint32_t part)
{
    return part == weights->layer_count ? &weights->buffer : &weights->layers[part].buffer;
}

static int create_buffers(struct dg_weights *weights, const struct dg_model *model, struct dg_vulkan *device,
                          struct dg_error *error)
{
    for (uint32_t part = 0; part <= model->layer_count; part++) {
        struct walk measure = {.host_experts = weights->host_experts};
        place_part(&measure, weights, model, part);
        if (dg_gpu_buffer_create(buffer_of(weights, part), device, measure.cursor, DG_ON_DEVICE, error))
            return -1;
    }
    for (uint32_t i = 0; weights->host_experts && i < model->layer_count; i++)
        if (dg_gpu_buffer_create(&weights->layers[i].experts.spill.buffer, device,
                                 spill_bytes(&model->layers[i], weights->host_experts), DG_ON_HOST, error))
            return -1;
    return 0;
}

/* Packing writes a word here and a word there, which a bus does badly. So it too happens in the landing. */
static void upload_spill(struct dg_upload *upload, struct dg_spill *spill, const struct dg_ffn *experts,
                         const uint32_t *order, struct dg_landing landing)
{
    uint32_t total = spill->down.count;
    place_spill(
        &(struct walk){spill->buffer.address, .upload = landing.experts ? NULL : upload, .order = order},
        spill, experts, total);
    for (uint32_t first = 0; landing.experts && first < total; first += landing.experts) {
        struct dg_spill landed;
        place_spill(&(struct walk){landing.address, .upload = upload, .order = order + first}, &landed,
                    experts, dg_min(landing.experts, total - first));
        dg_upload_copy(upload, &spill->buffer, dg_packed_slice(spill->gate_up, first, 0).address,
                       landing.buffer, landed.gate_up.address, dg_packed_bytes(&landed.gate_up));
        dg_upload_copy(upload, &spill->buffer, dg_packed_slice(spill->down, first, 0).address, landing.buffer,
                       landed.down.address, dg_packed_bytes(&landed.down));
    }
}

int dg_weights_load(struct dg_weights *weights, const struct dg_model *model, const uint32_t *order,
                    struct dg_landing landing, struct dg_pipelines *pipelines, dg_progress_fn *progress,
                    void *user, struct dg_error *error)
{
    if (create_buffers(weights, model, pipelines->device, error))
        return -1;
    struct dg_upload *upload = dg_upload_begin(pipelines, model->weight_bytes, progress, user, error);
    if (!upload)
        return -1;
    /* Where the device's memory is the host's, the file's pages would be a second copy. */
    enum dg_gpu_kind kind = pipelines->device->features.info.kind;
    const struct dg_gguf *copy = kind == DG_GPU_INTEGRATED || kind == DG_GPU_SOFTWARE ? model->file : NULL;
    for (uint32_t part = 0; part <= model->layer_count; part++) {
        const struct dg_gpu_buffer *buffer = buffer_of(weights, part);
        const uint32_t *experts = order + (size_t)part * model->expert_count;
        place_part(&(struct walk){buffer->address, weights->host_experts, buffer, upload, .order = experts},
                   weights, model, part);
        if (part < model->layer_count)
            upload_spill(upload, &weights->layers[part].experts.spill, &model->layers[part].experts,
                         experts + model->expert_count - weights->host_experts, landing);
        dg_gguf_release(copy);
    }
    int status = dg_upload_end(upload);
    dg_gguf_release(copy);
    return status;
}

void dg_weights_free(struct dg_weights *weights, struct dg_vulkan *device)
{
    for (uint32_t i = 0; i < weights->layer_count; i++) {
        dg_gpu_buffer_destroy(&weights->layers[i].buffer, device);
        dg_gpu_buffer_destroy(&weights->layers[i].experts.spill.buffer, device);
    }
    dg_gpu_buffer_destroy(&weights->buffer, device);
    free(weights->layers);
}
