/* Kokoro's weights, as the layer runtime holds them. Its sizes are fixed. */
#ifndef DG_MODEL_SPEECH_WEIGHTS_H
#define DG_MODEL_SPEECH_WEIGHTS_H

#include "model/nn/nn.h"

enum {
    DG_SPECTRUM_WINDOW = 20,
    DG_SPECTRUM_VALUES = DG_SPECTRUM_WINDOW + 2,
    DG_KOKORO_WIDTH = 512,
    DG_KOKORO_STYLE = 128,    /* half of a voice's row: first the sound's, then the prosody's */
    DG_KOKORO_HEAD = 64,      /* of ALBERT */
    DG_KOKORO_DURATIONS = 50, /* the sum of their sigmoids is a symbol's frames */
};

struct dg_kokoro_norm {
    struct dg_nn_tensor gain, bias;
};

struct dg_kokoro_lstm {
    const struct dg_nn_layer *input, *recurrent;
};

/* A residual block. Each `norm` makes a gain and a bias of the style. With a `pool` it doubles the rows. */
struct dg_kokoro_block {
    const struct dg_nn_layer *norm[2], *conv[2];
    const struct dg_nn_layer *pool, *shortcut; /* optional */
};

/* Three residual pairs of convolutions, each behind a norm and a snake. */
struct dg_kokoro_snakes {
    struct dg_kokoro_snake {
        const struct dg_nn_layer *norm, *conv;
        struct dg_nn_tensor alpha;
    } pairs[3][2];
};

struct dg_kokoro {
    struct dg_kokoro_albert {
        struct dg_nn_tensor words, positions, types;
        struct dg_kokoro_norm first_norm, attention_norm, ffn_norm;
        const struct dg_nn_layer *widen, *query, *key, *value, *dense, *up, *down, *narrow;
    } albert;
    struct {
        struct dg_kokoro_lstm lstms[3], last;
        const struct dg_nn_layer *norms[3], *projection;
    } duration;
    struct {
        struct dg_nn_tensor embedding;
        const struct dg_nn_layer *convs[3];
        struct dg_kokoro_norm norms[3];
        struct dg_kokoro_lstm lstm;
    } text;
    struct dg_kokoro_lstm shared;
    struct dg_kokoro_curve {
        struct dg_kokoro_block blocks[3];
        const struct dg_nn_layer *projection, *halve;
    } pitch, energy;
    struct dg_kokoro_block encode, decode[4];
    const struct dg_nn_layer *residual, *post;
    struct dg_kokoro_round {
        const struct dg_nn_layer *up, *source_conv;
        struct dg_kokoro_snakes source, branches[3];
    } rounds[2];
    struct dg_nn_tensor harmonics, source_bias; /* the weight of each in the source */
};

/* Checks and declares the weights, and loads none. `nn` and `file` must outlive them. */
int dg_kokoro_declare(struct dg_kokoro *weights, struct dg_nn *nn, const struct dg_gguf *file,
                      struct dg_error *error);

#endif
