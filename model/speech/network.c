/* A row is a symbol at first, then a frame, and in the generator a step of its spectrum. */
#include "model/speech/network.h"

#include <math.h>

enum { WIDTH = DG_KOKORO_WIDTH, STYLE = DG_KOKORO_STYLE, ALBERT_LAYERS = 12 };
enum { HOP = 5, LEAST_VOICED_HZ = 10 };

static const float epsilon = 1e-5F, albert_epsilon = 1e-12F;

/* A list, with the half of the voice that its norms follow. */
struct styled {
    struct dg_nn_list *list;
    struct dg_nn_tensor style;
};

static struct styled for_sound(struct dg_nn_list *list, const struct dg_kokoro_values *values)
{
    return (struct styled){list, dg_nn_input(list, values->style, 1, STYLE)};
}

static struct styled for_prosody(struct dg_nn_list *list, const struct dg_kokoro_values *values)
{
    return (struct styled){list, dg_nn_input(list, values->style + STYLE, 1, STYLE)};
}

static struct dg_nn_tensor tap(struct dg_nn_list *list, const struct dg_kokoro_values *values,
                               const char *name, struct dg_nn_tensor x)
{
    return values->tap ? values->tap(list, name, x) : x;
}

/* The gain's 1 is in the layer's bias. */
static struct dg_kokoro_norm norm_of_style(struct styled s, const struct dg_nn_layer *layer)
{
    struct dg_nn_tensor both = dg_nn_linear(s.list, layer, s.style);
    uint32_t half = both.channels / 2;
    return (struct dg_kokoro_norm){dg_nn_channels(s.list, both, 0, half),
                                   dg_nn_channels(s.list, both, half, half)};
}

static struct dg_nn_tensor instance_norm(struct styled s, const struct dg_nn_layer *layer,
                                         struct dg_nn_tensor x)
{
    struct dg_kokoro_norm norm = norm_of_style(s, layer);
    return dg_nn_group_norm(s.list, x, x.channels, norm.gain, norm.bias, epsilon);
}

static struct dg_nn_tensor layer_norm(struct dg_nn_list *list, struct dg_kokoro_norm norm,
                                      struct dg_nn_tensor x, float small)
{
    return dg_nn_layer_norm(list, x, norm.gain, norm.bias, small);
}

static struct dg_nn_tensor lstm(struct dg_nn_list *list, struct dg_kokoro_lstm cells, struct dg_nn_tensor x)
{
    return dg_nn_lstm(list, cells.recurrent, dg_nn_linear(list, cells.input, x));
}

static struct dg_nn_tensor beside(struct dg_nn_list *list, struct dg_nn_tensor a, struct dg_nn_tensor b)
{
    return dg_nn_join(list, (struct dg_nn_tensor[]){a, b}, 2);
}

/* Symbols */

/* One layer's weights serve every layer. */
static struct dg_nn_tensor albert(struct dg_nn_list *list, const struct dg_kokoro_albert *w,
                                  struct dg_nn_tensor ids)
{
    struct dg_nn_tensor x = dg_nn_gather(list, w->words, ids);
    x = dg_nn_add(list, x, dg_nn_rows(list, w->positions, 0, ids.rows));
    x = dg_nn_add(list, x, dg_nn_rows(list, w->types, 0, 1));
    x = dg_nn_linear(list, w->widen, layer_norm(list, w->first_norm, x, albert_epsilon));
    for (int i = 0; i < ALBERT_LAYERS; i++) {
        struct dg_nn_tensor q = dg_nn_linear(list, w->query, x), k = dg_nn_linear(list, w->key, x);
        struct dg_nn_tensor v = dg_nn_linear(list, w->value, x);
        struct dg_nn_tensor change =
            dg_nn_attention(list, q, k, v, DG_KOKORO_HEAD, 1 / sqrtf(DG_KOKORO_HEAD), DG_NN_NONE);
        x = dg_nn_add(list, x, dg_nn_linear(list, w->dense, change));
        x = layer_norm(list, w->attention_norm, x, albert_epsilon);
        change = dg_nn_activate(list, DG_NN_GELU_TANH, dg_nn_linear(list, w->up, x));
        x = dg_nn_add(list, x, dg_nn_linear(list, w->down, change));
        x = layer_norm(list, w->ffn_norm, x, albert_epsilon);
    }
    return dg_nn_linear(list, w->narrow, x);
}

void dg_kokoro_append_timing(struct dg_nn_list *list, const struct dg_kokoro *weights,
                             struct dg_kokoro_values *values)
{
    struct styled s = for_prosody(list, values);
    struct dg_nn_tensor ids = dg_nn_input(list, values->ids, values->count, 1);
    struct dg_nn_tensor x = albert(list, &weights->albert, ids);
    x = beside(list, tap(list, values, "bert", x), s.style);
    for (int i = 0; i < 3; i++) {
        struct dg_kokoro_norm norm = norm_of_style(s, weights->duration.norms[i]);
        x = beside(list, layer_norm(list, norm, lstm(list, weights->duration.lstms[i], x), epsilon), s.style);
    }
    dg_nn_output(list, values->prosody, x);
    x = dg_nn_linear(list, weights->duration.projection, lstm(list, weights->duration.last, x));
    dg_nn_output(list, values->durations,
                 tap(list, values, "length", dg_nn_activate(list, DG_NN_SIGMOID, x)));
}

static struct dg_nn_tensor encode_text(struct dg_nn_list *list, const struct dg_kokoro *weights,
                                       struct dg_nn_tensor ids)
{
    struct dg_nn_tensor x = dg_nn_gather(list, weights->text.embedding, ids);
    for (int i = 0; i < 3; i++) {
        x = layer_norm(list, weights->text.norms[i], dg_nn_conv(list, weights->text.convs[i], x), epsilon);
        x = dg_nn_leaky_relu(list, x, 0.2F);
    }
    return lstm(list, weights->text.lstm, x);
}

/* Frames */

static struct dg_nn_tensor each_row_twice(struct dg_nn_list *list, struct dg_nn_tensor x)
{
    return dg_nn_reshape(list, beside(list, x, x), 2 * x.rows, x.channels);
}

static struct dg_nn_tensor block(struct styled s, const struct dg_kokoro_block *w, struct dg_nn_tensor x)
{
    struct dg_nn_list *list = s.list;
    struct dg_nn_tensor change = dg_nn_leaky_relu(list, instance_norm(s, w->norm[0], x), 0.2F);
    if (w->shortcut)
        x = dg_nn_linear(list, w->shortcut, x);
    if (w->pool) {
        change = dg_nn_conv(list, w->pool, change);
        x = each_row_twice(list, x);
    }
    change = instance_norm(s, w->norm[1], dg_nn_conv(list, w->conv[0], change));
    change = dg_nn_conv(list, w->conv[1], dg_nn_leaky_relu(list, change, 0.2F));
    return dg_nn_affine(list, dg_nn_add(list, change, x), (float)M_SQRT1_2, 0);
}

static struct dg_nn_tensor curve(struct styled s, const struct dg_kokoro_curve *w, struct dg_nn_tensor x)
{
    for (int i = 0; i < 3; i++)
        x = block(s, &w->blocks[i], x);
    return dg_nn_linear(s.list, w->projection, x);
}

static struct dg_nn_tensor body(struct styled s, const struct dg_kokoro *weights, struct dg_nn_tensor text,
                                struct dg_nn_tensor pitch, struct dg_nn_tensor energy)
{
    struct dg_nn_list *list = s.list;
    pitch = dg_nn_conv(list, weights->pitch.halve, pitch);
    energy = dg_nn_conv(list, weights->energy.halve, energy);
    struct dg_nn_tensor residual = dg_nn_linear(list, weights->residual, text);
    struct dg_nn_tensor x =
        block(s, &weights->encode, dg_nn_join(list, (struct dg_nn_tensor[]){text, pitch, energy}, 3));
    for (int i = 0; i < 4; i++)
        x = block(s, &weights->decode[i],
                  dg_nn_join(list, (struct dg_nn_tensor[]){x, residual, pitch, energy}, 4));
    return x;
}

/* The generator */

static struct dg_nn_tensor snake(struct styled s, const struct dg_kokoro_snake *w, struct dg_nn_tensor x)
{
    return dg_nn_conv(s.list, w->conv, dg_nn_snake(s.list, instance_norm(s, w->norm, x), w->alpha));
}

static struct dg_nn_tensor snakes(struct styled s, const struct dg_kokoro_snakes *w, struct dg_nn_tensor x)
{
    for (int i = 0; i < 3; i++)
        x = dg_nn_add(s.list, x, snake(s, &w->pairs[i][1], snake(s, &w->pairs[i][0], x)));
    return x;
}

/* Puts a copy of row 1 before row 0. */
static struct dg_nn_tensor reflect(struct dg_nn_list *list, struct dg_nn_tensor x)
{
    struct dg_nn_tensor picks;
    float *pick = dg_nn_own_input(list, &picks, x.rows + 1, 1);
    for (uint32_t row = 0; pick && row <= x.rows; row++)
        pick[row] = row ? (float)(row - 1) : 1;
    return dg_nn_gather(list, x, picks);
}

static struct dg_nn_tensor source(struct dg_nn_list *list, const struct dg_kokoro *weights,
                                  struct dg_nn_tensor pitch)
{
    struct dg_nn_tensor x = dg_nn_harmonics(list, pitch, dg_nn_affine(list, weights->harmonics, 0.1F, 0),
                                            DG_FRAME_SAMPLES / 2, DG_SAMPLE_RATE, LEAST_VOICED_HZ);
    return dg_nn_activate(list, DG_NN_TANH, dg_nn_add(list, x, weights->source_bias));
}

static struct dg_nn_tensor generate(struct styled s, const struct dg_kokoro *weights, struct dg_nn_tensor x,
                                    struct dg_nn_tensor spectrum)
{
    struct dg_nn_list *list = s.list;
    for (int i = 0; i < 2; i++) {
        const struct dg_kokoro_round *w = &weights->rounds[i];
        x = dg_nn_conv(list, w->up, dg_nn_leaky_relu(list, x, 0.1F));
        if (i)
            x = reflect(list, x);
        x = dg_nn_add(list, x, snakes(s, &w->source, dg_nn_conv(list, w->source_conv, spectrum)));
        struct dg_nn_tensor sum = snakes(s, &w->branches[0], x);
        for (int j = 1; j < 3; j++)
            sum = dg_nn_add(list, sum, snakes(s, &w->branches[j], x));
        x = dg_nn_affine(list, sum, 1.0F / 3, 0);
    }
    return dg_nn_conv(list, weights->post, dg_nn_leaky_relu(list, x, 0.01F));
}

void dg_kokoro_append_sound(struct dg_nn_list *list, const struct dg_kokoro *weights,
                            struct dg_kokoro_values *values)
{
    struct styled s = for_prosody(list, values);
    struct dg_nn_tensor places = dg_nn_input(list, values->places, values->frames, 1);
    /* The gates' inputs are the same for all frames of a symbol. */
    struct dg_nn_tensor x = dg_nn_input(list, values->prosody, values->count, WIDTH + STYLE);
    x = dg_nn_gather(list, dg_nn_linear(list, weights->shared.input, x), places);
    x = dg_nn_lstm(list, weights->shared.recurrent, x);
    struct dg_nn_tensor pitch = curve(s, &weights->pitch, x);
    struct dg_nn_tensor energy = tap(list, values, "N", curve(s, &weights->energy, x));

    s = for_sound(list, values);
    x = tap(list, values, "text",
            encode_text(list, weights, dg_nn_input(list, values->ids, values->count, 1)));
    x = tap(list, values, "body", body(s, weights, dg_nn_gather(list, x, places), pitch, energy));
    struct dg_nn_tensor sines =
        tap(list, values, "source", source(list, weights, tap(list, values, "F0", pitch)));
    x = generate(s, weights, x, tap(list, values, "har", dg_nn_stft(list, sines, DG_SPECTRUM_WINDOW, HOP)));
    x = dg_nn_inverse_stft(list, tap(list, values, "post", x), HOP);
    dg_nn_output(list, values->wave, tap(list, values, "wave", x));
}
