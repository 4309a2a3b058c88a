#include "model/picture/llama.h"

#include <math.h>
#include <string.h>

#include "base/sizes.h"
#include "model/gguf/quant.h"

enum { MAX_WIDTH = 1 << 16, MAX_HEADS = 256, MAX_HEAD_SIZE = 512, MAX_VOCABULARY = 1 << 22 };
enum { STATE_VALUES = 1 << 27 }; /* unless one layer has more */

static int read_shape(struct dg_llama_shape *s, const struct dg_gguf *file, struct dg_error *error)
{
    if (dg_gguf_u32(&s->layers, file, "llama.block_count", 1, DG_LLAMA_MAX_LAYERS, error) ||
        dg_gguf_u32(&s->width, file, "llama.embedding_length", 1, MAX_WIDTH, error) ||
        dg_gguf_u32(&s->ffn_width, file, "llama.feed_forward_length", 1, MAX_WIDTH, error) ||
        dg_gguf_u32(&s->vocabulary, file, "llama.vocab_size", 1, MAX_VOCABULARY, error) ||
        dg_gguf_u32(&s->heads, file, "llama.attention.head_count", 1, MAX_HEADS, error) ||
        dg_gguf_u32(&s->kv_heads, file, "llama.attention.head_count_kv", 1, s->heads, error) ||
        dg_gguf_u32(&s->head_size, file, "llama.attention.key_length", 2, MAX_HEAD_SIZE, error) ||
        dg_gguf_float(&s->epsilon, file, "llama.attention.layer_norm_rms_epsilon", error) ||
        dg_gguf_float(&s->rope_base, file, "llama.rope.freq_base", error))
        return -1;
    if (s->heads % s->kv_heads || s->head_size % 2)
        return dg_fail(error, DG_INVALID, "%u heads of %u values cannot share %u KV heads", s->heads,
                       s->head_size, s->kv_heads);
    if (s->epsilon <= 0 || s->rope_base <= 0)
        return dg_fail(error, DG_INVALID, "the Llama's epsilon or its base for RoPE is not positive");
    return 0;
}

static struct dg_llama_layer declare_layer(struct dg_nn *nn, const struct dg_gguf *file,
                                           const struct dg_llama_shape *s, uint32_t i)
{
    struct dg_nn_shape queries = {.inputs = s->width, .outputs = s->heads * s->head_size};
    struct dg_nn_shape keys = {.inputs = s->width, .outputs = s->kv_heads * s->head_size};
    struct dg_nn_shape out = {.inputs = queries.outputs, .outputs = s->width};
    struct dg_nn_shape wider = {.inputs = s->width, .outputs = s->ffn_width};
    struct dg_nn_shape narrower = {.inputs = s->ffn_width, .outputs = s->width};
    return (struct dg_llama_layer){
        .attention_norm = dg_nn_table(nn, file, 1, s->width, "layers.%u.input_layernorm.weight", i),
        .ffn_norm = dg_nn_table(nn, file, 1, s->width, "layers.%u.post_attention_layernorm.weight", i),
        .q = dg_nn_layer(nn, file, queries, "layers.%u.self_attn.q_proj", i),
        .k = dg_nn_layer(nn, file, keys, "layers.%u.self_attn.k_proj", i),
        .v = dg_nn_layer(nn, file, keys, "layers.%u.self_attn.v_proj", i),
        .out = dg_nn_layer(nn, file, out, "layers.%u.self_attn.o_proj", i),
        .gate = dg_nn_layer(nn, file, wider, "layers.%u.mlp.gate_proj", i),
        .up = dg_nn_layer(nn, file, wider, "layers.%u.mlp.up_proj", i),
        .down = dg_nn_layer(nn, file, narrower, "layers.%u.mlp.down_proj", i),
    };
}

int dg_llama_declare(struct dg_llama *llama, struct dg_nn *nn, const struct dg_gguf *file,
                     struct dg_error *error)
{
    const struct dg_llama_shape *s = &llama->shape;
    if (read_shape(&llama->shape, file, error))
        return -1;
    const struct dg_gguf_tensor *table = dg_gguf_tensor(file, "embed_tokens.weight");
    if (!table || !table->data || table->shape[0] != s->width || table->shape[1] != s->vocabulary)
        return dg_fail(error, DG_INVALID, "the tensor embed_tokens.weight does not have %u rows of %u values",
                       s->vocabulary, s->width);
    llama->embeddings = (struct dg_matrix){table->data, table->type, s->width, s->vocabulary, 1, 0};
    llama->norm = dg_nn_table(nn, file, 1, s->width, "norm.weight");
    for (uint32_t i = 0; i < s->layers; i++)
        llama->layers[i] = declare_layer(nn, file, s, i);
    return 0;
}

struct dg_nn_tensor dg_llama_embed(struct dg_nn_list *list, const struct dg_llama *llama, const int32_t *ids,
                                   uint32_t count)
{
    const struct dg_matrix *table = &llama->embeddings;
    struct dg_nn_tensor x;
    float *values = dg_nn_own_input(list, &x, count, table->columns);
    for (size_t i = 0; values && i < count; i++)
        dg_dequantize(values + i * table->columns, dg_matrix_row(table, 0, ids[i]), table->type,
                      table->columns);
    return x;
}

void dg_llama_cache_open(struct dg_llama_cache *cache, struct dg_nn *nn, const struct dg_llama *llama,
                         uint32_t sequences, uint32_t capacity)
{
    const struct dg_llama_shape *s = &llama->shape;
    uint32_t rows = sequences * capacity, width = s->kv_heads * s->head_size;
    *cache = (struct dg_llama_cache){
        .capacity = capacity, .rows = rows, .layers = dg_max(STATE_VALUES / width / rows, 1)};
    for (uint32_t i = 0, first = 0; first < s->layers; i++, first += cache->layers) {
        cache->keys[i] = dg_nn_state(nn, dg_min(cache->layers, s->layers - first) * rows, width);
        cache->values[i] = dg_nn_state(nn, cache->keys[i].rows, width);
    }
}

void dg_llama_cache_close(struct dg_llama_cache *cache, struct dg_nn *nn)
{
    for (uint32_t i = 0; i < DG_LLAMA_MAX_LAYERS; i++) {
        dg_nn_drop(nn, cache->keys[i]);
        dg_nn_drop(nn, cache->values[i]);
    }
    *cache = (struct dg_llama_cache){0};
}

/* Stores x in each run of `span` rows. */
static void remember(struct dg_nn_list *list, struct dg_nn_tensor state, uint32_t span,
                     struct dg_nn_tensor places, struct dg_nn_tensor x)
{
    for (uint32_t first = 0; first < state.rows; first += span)
        dg_nn_store(list, dg_nn_rows(list, state, first, span), places, x);
}

static struct dg_nn_tensor last_positions(struct dg_nn_list *list, const struct dg_llama_pass *pass,
                                          struct dg_nn_tensor x)
{
    if (pass->length == 1)
        return x;
    struct dg_nn_tensor picks;
    float *rows = dg_nn_own_input(list, &picks, pass->sequences, 1);
    for (uint32_t i = 0; rows && i < pass->sequences; i++)
        rows[i] = (float)((i + 1) * pass->length - 1);
    return dg_nn_gather(list, x, picks);
}

struct dg_nn_tensor dg_llama_append(struct dg_nn_list *list, const struct dg_llama *llama,
                                    const struct dg_llama_cache *cache, struct dg_llama_pass *pass,
                                    struct dg_nn_tensor x)
{
    const struct dg_llama_shape *s = &llama->shape;
    uint32_t rows = pass->sequences * pass->length, span = pass->sequences * cache->capacity;
    struct dg_nn_tensor places, ranges, turns;
    pass->places = dg_nn_own_input(list, &places, rows, 1);
    pass->ranges = dg_nn_own_input(list, &ranges, rows, 2);
    pass->turns = dg_nn_own_input(list, &turns, rows, s->head_size);
    for (uint32_t i = 0; i < s->layers; i++) {
        const struct dg_llama_layer *layer = &llama->layers[i];
        struct dg_nn_tensor a = dg_nn_rms_norm(list, x, s->width, layer->attention_norm, s->epsilon);
        struct dg_nn_tensor q = dg_nn_rope(list, dg_nn_linear(list, layer->q, a), turns, s->head_size);
        struct dg_nn_tensor k = dg_nn_rope(list, dg_nn_linear(list, layer->k, a), turns, s->head_size);
        uint32_t state = i / cache->layers, first = i % cache->layers * cache->rows;
        struct dg_nn_tensor keys = dg_nn_rows(list, cache->keys[state], first, cache->rows);
        struct dg_nn_tensor values = dg_nn_rows(list, cache->values[state], first, cache->rows);
        remember(list, keys, span, places, k);
        remember(list, values, span, places, dg_nn_linear(list, layer->v, a));
        a = dg_nn_attention(list, q, keys, values, s->head_size, 1 / sqrtf((float)s->head_size), ranges);
        x = dg_nn_add(list, x, dg_nn_linear(list, layer->out, a));

        a = dg_nn_rms_norm(list, x, s->width, layer->ffn_norm, s->epsilon);
        struct dg_nn_tensor gate = dg_nn_activate(list, DG_NN_SILU, dg_nn_linear(list, layer->gate, a));
        a = dg_nn_multiply(list, gate, dg_nn_linear(list, layer->up, a));
        x = dg_nn_add(list, x, dg_nn_linear(list, layer->down, a));
    }
    return dg_nn_rms_norm(list, last_positions(list, pass, x), s->width, llama->norm, s->epsilon);
}

void dg_llama_seek(const struct dg_llama_pass *pass, const struct dg_llama *llama,
                   const struct dg_llama_cache *cache, uint32_t first)
{
    if (!pass->turns) /* the list has failed, as its run will say */
        return;
    size_t head = llama->shape.head_size;
    for (size_t row = 0; row < (size_t)pass->sequences * pass->length; row++) {
        uint32_t start = (uint32_t)row / pass->length * cache->capacity, along = row % pass->length;
        pass->places[row] = (float)(start + first + along);
        pass->ranges[2 * row] = (float)start;
        pass->ranges[2 * row + 1] = pass->places[row] + 1;
        if (start)
            memcpy(pass->turns + row * head, pass->turns + along * head, head * sizeof(float));
        else
            dg_nn_turns(pass->turns + row * head, (uint32_t)head, first + along, llama->shape.rope_base);
    }
}
