/* Writing the image tokens of some pictures of one prompt, which share each reading of the weights. A
 * picture has two sequences: the prompt, and the same with pads for its text. */
#ifndef DG_MODEL_PICTURE_DRAWING_H
#define DG_MODEL_PICTURE_DRAWING_H

#include "model/picture/janus.h"

/* What these point to outlives the drawing. */
struct dg_drawing_params {
    const struct dg_janus_prompt *prompt;
    float guidance, temperature;
    uint32_t count;
    const float *uniforms; /* [count][side²]: a random number for each token */
    int32_t *tokens;       /* [count][side²]: the result */
};

/* Callers read the fields down to `guided`. */
struct dg_drawing {
    struct dg_drawing_params params; /* with the count that it took on */
    uint32_t prompt_done, tokens_done;
    float *logits; /* of the latest token: [count][sequences][codes], but for the first token only one
                      picture's */
    float *guided; /* [codes], of the last picture */

    struct dg_nn *nn;
    const struct dg_janus *janus;
    struct dg_nn_list *list;
    struct dg_llama_cache cache;
    struct dg_llama_pass pass;
    uint32_t sequences; /* of a picture: one if the guidance is 1 */
    float *picks;       /* the list's input of the latest tokens */
    bool running;       /* a run has begun */
};

/* Takes on as many of the pictures as fit the cache, and at least one. `list` is the drawing's until it is
 * closed, which it must be after a failure too. */
int dg_drawing_open(struct dg_drawing *drawing, struct dg_nn *nn, struct dg_nn_list *list,
                    const struct dg_janus *janus, const struct dg_drawing_params *params,
                    struct dg_error *error);
void dg_drawing_close(struct dg_drawing *drawing); /* leaves zeros, and accepts them */

/* One dg_nn_step(), and so at most one token. Returns 1 if more is left, 0 or -1. */
int dg_drawing_step(struct dg_drawing *drawing, struct dg_error *error);

/* The most that a drawing or a decoding takes of the device's memory. */
int dg_drawing_measure(uint64_t *bytes, struct dg_nn *nn, const struct dg_janus *janus,
                       struct dg_error *error);

/* What serves one request after another. */
struct dg_painter {
    struct dg_janus *janus;
    /* Or NULL. Allocating its memory takes longer than a GPU's decoding, so it stays until a cache needs the
     * room. */
    struct dg_nn_list *decoder;
};

#endif
