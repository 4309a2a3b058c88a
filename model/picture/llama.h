/* A Llama without its head, over any number of sequences that keep in step. */
#ifndef DG_MODEL_PICTURE_LLAMA_H
#define DG_MODEL_PICTURE_LLAMA_H

#include "model/gguf/matrix.h"
#include "model/nn/nn.h"

enum { DG_LLAMA_MAX_LAYERS = 128 };

struct dg_llama_shape {
    uint32_t layers, width, ffn_width, vocabulary, heads, kv_heads, head_size;
    float epsilon, rope_base;
};

struct dg_llama {
    struct dg_llama_shape shape;
    struct dg_matrix embeddings; /* left in the file */
    struct dg_nn_tensor norm;
    struct dg_llama_layer {
        struct dg_nn_tensor attention_norm, ffn_norm;
        const struct dg_nn_layer *q, *k, *v, *out, *gate, *up, *down;
    } layers[DG_LLAMA_MAX_LAYERS];
};

/* Reads the sizes and declares the weights. dg_nn_check() says whether those are all there. */
int dg_llama_declare(struct dg_llama *llama, struct dg_nn *nn, const struct dg_gguf *file,
                     struct dg_error *error);

/* An input of the embeddings of `ids`, which are below the vocabulary's size. */
struct dg_nn_tensor dg_llama_embed(struct dg_nn_list *list, const struct dg_llama *llama, const int32_t *ids,
                                   uint32_t count);

/* A device takes about a millisecond to allocate a state, so `layers` of them share one, each with `rows`. Of
 * those, sequence s has the rows from s · capacity on. */
struct dg_llama_cache {
    uint32_t capacity, rows, layers;
    struct dg_nn_tensor keys[DG_LLAMA_MAX_LAYERS], values[DG_LLAMA_MAX_LAYERS];
};

void dg_llama_cache_open(struct dg_llama_cache *cache, struct dg_nn *nn, const struct dg_llama *llama,
                         uint32_t sequences, uint32_t capacity);
void dg_llama_cache_close(struct dg_llama_cache *cache,
                          struct dg_nn *nn); /* leaves zeros, and accepts them */

/* One list's work: `length` positions of each of the cache's first `sequences`. Its keys and values are
 * copied to any further sequences, in turn, so a prompt that they share is read once. */
struct dg_llama_pass {
    uint32_t sequences, length;
    float *places, *ranges, *turns; /* the list's inputs */
};

/* From x, [sequences][length][width], to the normed state of each sequence's last position. */
struct dg_nn_tensor dg_llama_append(struct dg_nn_list *list, const struct dg_llama *llama,
                                    const struct dg_llama_cache *cache, struct dg_llama_pass *pass,
                                    struct dg_nn_tensor x);

/* Before each run: says at which position the pass starts. */
void dg_llama_seek(const struct dg_llama_pass *pass, const struct dg_llama *llama,
                   const struct dg_llama_cache *cache, uint32_t first);

#endif
