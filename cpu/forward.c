/* The layers, in f32. Everything but attention treats the rows of a batch alike, whatever their segment. */
#include <math.h>
#include <string.h>

#include "cpu/engine.h"

void dg_cpu_norm(float *out, const float *in, const float *gain, float epsilon, size_t length, size_t count)
{
    for (; count--; in += length, out += length) {
        double squares = 0;
        for (size_t i = 0; i < length; i++)
            squares += (double)in[i] * in[i];
        float scale = (float)(1 / sqrt(squares / (double)length + epsilon));
        for (size_t i = 0; i < length; i++)
            out[i] = in[i] * scale * (gain ? gain[i] : 1);
    }
}

/* For all R rows of D values. */
static void norm(const struct dg_engine *engine, float *out, const float *in, const float *gain)
{
    dg_cpu_norm(out, in, gain, engine->model->epsilon, engine->model->hidden, engine->rows);
}

static void project(const struct dg_engine *engine, float *out, const float *in,
                    const struct dg_matrix *matrix)
{
    engine->kernels->multiply(out, in, matrix, 0, engine->rows, engine->scratch);
}

static void add(float *sum, const float *values, float weight, size_t count)
{
    for (size_t i = 0; i < count; i++)
        sum[i] += weight * values[i];
}

static void scale(float *values, float factor, size_t count)
{
    for (size_t i = 0; i < count; i++)
        values[i] *= factor;
}

/* The tanh form, by (1 + tanh u) / 2 = 1 / (1 + exp(-2u)). */
static float gelu(float x)
{
    return x / (1 + expf(-2 * 0.7978845608F * (x + 0.044715F * x * x * x)));
}

/* Replaces `count` rows of D values by their image. */
static void feed_forward(const struct dg_engine *engine, float *rows, const struct dg_ffn *ffn,
                         uint32_t expert, uint32_t count)
{
    engine->kernels->multiply(engine->gates, rows, &ffn->gate, expert, count, engine->scratch);
    engine->kernels->multiply(engine->ups, rows, &ffn->up, expert, count, engine->scratch);
    for (size_t i = 0; i < (size_t)count * ffn->gate.rows; i++)
        engine->gates[i] = gelu(engine->gates[i]) * engine->ups[i];
    engine->kernels->multiply(rows, engine->gates, &ffn->down, expert, count, engine->scratch);
}

/* `rows` are the segment's, [count][D]. */
static void embed(const struct dg_engine *engine, float *rows, const struct dg_segment *segment)
{
    const struct dg_model *model = engine->model;
    size_t hidden = model->hidden, count = segment->count;
    for (size_t i = 0; i < count; i++)
        dg_dequantize(rows + i * hidden, dg_matrix_row(&model->embedding, 0, segment->tokens[i]),
                      model->embedding.type, hidden);
    scale(rows, sqrtf((float)hidden), count * hidden);
    if (segment->mode == DG_ENCODE)
        return;

    if (segment->conditioned) {
        float *signal = engine->branch;
        memcpy(signal, engine->slots + hidden * model->canvas * segment->slot,
               count * hidden * sizeof *signal);
        scale(signal, sqrtf((float)hidden), count * hidden);
        dg_cpu_norm(signal, signal, model->conditioning_norm, model->epsilon, hidden, count);
        feed_forward(engine, signal, &model->conditioning, 0, count);
        add(rows, signal, 1, count * hidden);
    }
    dg_cpu_norm(rows, rows, NULL, model->epsilon, hidden, count);
}

/* Turns element i of each head together with element i + d/2. */
static void rotate(float *heads, uint32_t count, const struct dg_layer *layer, uint32_t position)
{
    size_t half = layer->head_size / 2;
    for (size_t i = 0; i < half; i++) {
        float angle = (float)position * layer->rope_rates[i], cosine = cosf(angle), sine = sinf(angle);
        for (size_t h = 0; h < count; h++) {
            float *pair = heads + h * layer->head_size + i;
            float low = pair[0], high = pair[half];
            pair[0] = low * cosine - high * sine;
            pair[half] = high * cosine + low * sine;
        }
    }
}

/* Makes every row's queries, keys and values, and stores those of encoded rows in their pages. */
static void make_heads(const struct dg_engine *engine, const struct dg_layer *layer,
                       const struct dg_pool *pool)
{
    size_t rows = engine->rows, size = layer->head_size, kv_width = layer->kv_heads * size;
    uint32_t heads = engine->model->heads;
    float epsilon = engine->model->epsilon;
    norm(engine, engine->normed, engine->residual, layer->attention_norm);
    project(engine, engine->queries, engine->normed, &layer->query);
    project(engine, engine->keys, engine->normed, &layer->key);
    if (layer->sliding)
        project(engine, engine->values, engine->normed, &layer->value);
    else /* the raw key, before its norm and rotation */
        memcpy(engine->values, engine->keys, rows * kv_width * sizeof(float));
    dg_cpu_norm(engine->queries, engine->queries, layer->query_norm, epsilon, size, rows * heads);
    dg_cpu_norm(engine->keys, engine->keys, layer->key_norm, epsilon, size, rows * layer->kv_heads);
    dg_cpu_norm(engine->values, engine->values, NULL, epsilon, size, rows * layer->kv_heads);

    for (size_t row = 0; row < rows; row++) {
        const struct dg_segment *segment = engine->tokens[row].segment;
        uint32_t position = segment->start + engine->tokens[row].index;
        rotate(engine->queries + row * heads * size, heads, layer, position);
        rotate(engine->keys + row * kv_width, layer->kv_heads, layer, position);
        if (segment->mode == DG_ENCODE) {
            size_t offset = dg_pool_offset(layer, segment, position);
            memcpy(pool->keys + offset, engine->keys + row * kv_width, kv_width * sizeof(float));
            memcpy(pool->values + offset, engine->values + row * kv_width, kv_width * sizeof(float));
        }
    }
}

static void add_attention(const struct dg_engine *engine, const struct dg_layer *layer,
                          const struct dg_pool *pool)
{
    size_t width = (size_t)engine->model->heads * layer->head_size;
    size_t kv_width = (size_t)layer->kv_heads * layer->head_size;
    for (size_t row = 0; row < engine->rows; row += engine->tokens[row].segment->count) {
        struct dg_attention attention = {
            .model = engine->model,
            .layer = layer,
            .segment = engine->tokens[row].segment,
            .queries = engine->queries + row * width,
            .own_keys = engine->keys + row * kv_width,
            .own_values = engine->values + row * kv_width,
            .pool_keys = pool->keys,
            .pool_values = pool->values,
        };
        engine->kernels->attend(engine->attended + row * width, &attention, engine->scratch);
    }
    project(engine, engine->branch, engine->attended, &layer->output);
    norm(engine, engine->branch, engine->branch, layer->post_attention_norm);
    add(engine->residual, engine->branch, 1, (size_t)engine->rows * engine->model->hidden);
}

/* The `used` best experts, the lower index on a tie, weighted by a softmax over those alone. */
static void choose_experts(struct dg_choice *choices, const float *scores, uint32_t count, uint32_t used)
{
    bool taken[DG_MAX_EXPERTS] = {false};
    float total = 0;
    for (uint32_t i = 0; i < used; i++) {
        uint32_t best = 0;
        for (uint32_t expert = 0; expert < count; expert++)
            if (!taken[expert] && (taken[best] || scores[expert] > scores[best]))
                best = expert;
        taken[best] = true;
        choices[i].expert = best;
        choices[i].weight = expf(scores[best] - scores[choices[0].expert]);
        total += choices[i].weight;
    }
    for (uint32_t i = 0; i < used; i++)
        choices[i].weight /= total;
}

static void route(const struct dg_engine *engine, const struct dg_layer *layer)
{
    const struct dg_model *model = engine->model;
    float *scores = engine->gates;
    norm(engine, engine->normed, engine->residual, layer->router_norm);
    scale(engine->normed, 1 / sqrtf((float)model->hidden), (size_t)engine->rows * model->hidden);
    project(engine, scores, engine->normed, &layer->router);
    for (size_t row = 0; row < engine->rows; row++)
        choose_experts(engine->choices + row * model->experts_used, scores + row * model->expert_count,
                       model->expert_count, model->experts_used);
}

/* Adds to `mixture` one expert's output for the rows of `normed` that chose it. Returns whether any did. */
static bool add_expert(const struct dg_engine *engine, const struct dg_layer *layer, uint32_t expert)
{
    size_t hidden = engine->model->hidden, used = engine->model->experts_used, count = 0;
    for (size_t i = 0; i < engine->rows * used; i++) {
        if (engine->choices[i].expert != expert)
            continue;
        memcpy(engine->branch + count * hidden, engine->normed + i / used * hidden, hidden * sizeof(float));
        engine->members[count++] = (struct dg_member){i / used, engine->choices[i].weight};
    }
    if (!count)
        return false;
    feed_forward(engine, engine->branch, &layer->experts, expert, count);
    for (size_t i = 0; i < count; i++)
        add(engine->mixture + engine->members[i].row * hidden, engine->branch + i * hidden,
            engine->members[i].weight * layer->expert_scales[expert], hidden);
    return true;
}

/* Fills `mixture`, and returns how many experts ran. */
static uint32_t mix_experts(const struct dg_engine *engine, const struct dg_layer *layer)
{
    route(engine, layer);
    norm(engine, engine->normed, engine->residual, layer->expert_norm);
    memset(engine->mixture, 0, (size_t)engine->rows * engine->model->hidden * sizeof(float));
    uint32_t touched = 0;
    for (uint32_t expert = 0; expert < engine->model->expert_count; expert++)
        touched += add_expert(engine, layer, expert);
    norm(engine, engine->mixture, engine->mixture, layer->post_expert_norm);
    return touched;
}

/* Adds the dense network to `mixture` and the two to the residual, which the layer's scalar then scales. */
static void finish_layer(const struct dg_engine *engine, const struct dg_layer *layer)
{
    size_t hidden = engine->model->hidden;
    norm(engine, engine->branch, engine->residual, layer->dense_norm);
    feed_forward(engine, engine->branch, &layer->dense, 0, engine->rows);
    norm(engine, engine->branch, engine->branch, layer->post_dense_norm);
    add(engine->branch, engine->mixture, 1, engine->rows * hidden);
    norm(engine, engine->branch, engine->branch, layer->post_ffn_norm);
    add(engine->residual, engine->branch, 1, engine->rows * hidden);
    for (size_t row = 0; row < engine->rows; row++) {
        bool encoded = engine->tokens[row].segment->mode == DG_ENCODE;
        scale(engine->residual + row * hidden, encoded ? layer->encoder_scale : layer->decoder_scale, hidden);
    }
}

void dg_cpu_forward(struct dg_engine *engine)
{
    const struct dg_model *model = engine->model;
    bool has_outputs = false;
    for (size_t row = 0; row < engine->rows; row += engine->tokens[row].segment->count) {
        embed(engine, engine->residual + row * model->hidden, engine->tokens[row].segment);
        has_outputs |= engine->tokens[row].segment->outputs > 0;
    }
    dg_cpu_book(engine, "embedding");

    uint32_t touched = 0, done = 0;
    for (; done < model->layer_count; done++) {
        const struct dg_layer *layer = &model->layers[done];
        make_heads(engine, layer, &engine->pools[done]);
        dg_cpu_book(engine, "qkv");
        if (!has_outputs && done + 1 == model->layer_count)
            break;
        add_attention(engine, layer, &engine->pools[done]);
        dg_cpu_book(engine, "attention");
        touched += mix_experts(engine, layer);
        dg_cpu_book(engine, "experts");
        finish_layer(engine, layer);
        dg_cpu_book(engine, "dense");
    }
    if (engine->batch->profile && done)
        engine->batch->profile->experts_touched = (double)touched / done;
}
