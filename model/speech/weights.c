/* Finds Kokoro's weights in a file. The names are those that client/pull/convert/speech.c gives. */
#include "model/speech/weights.h"

#include <stdarg.h>
#include <stdio.h>

#include "model/speech/voices.h"

enum {
    WIDTH = DG_KOKORO_WIDTH,
    STYLED = WIDTH + DG_KOKORO_STYLE,
    EMBEDDING = 128,
    ALBERT = 768,
    ALBERT_FFN = 2048,
    BODY = 1024,
    RESIDUAL = 64,
    CURVES = 2,
    HARMONICS = 9,
};

struct source {
    struct dg_nn *nn;
    const struct dg_gguf *file;
};

struct name {
    char text[96];
};

__attribute__((format(printf, 1, 2))) static struct name named(const char *format, ...)
{
    struct name name;
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(name.text, sizeof name.text, format, arguments);
    va_end(arguments);
    return name;
}

static const struct dg_nn_layer *layer(struct source from, struct dg_nn_shape shape, struct name name)
{
    return dg_nn_layer(from.nn, from.file, shape, "%s", name.text);
}

static struct dg_nn_shape linear(uint32_t inputs, uint32_t outputs)
{
    return (struct dg_nn_shape){.inputs = inputs, .outputs = outputs, .bias = true};
}

/* One that keeps the number of rows. */
static struct dg_nn_shape conv(uint32_t inputs, uint32_t outputs, uint32_t kernel, uint32_t dilation)
{
    return (struct dg_nn_shape){
        inputs, outputs, true, kernel, .dilation = dilation, .padding = dilation * (kernel - 1) / 2};
}

static struct dg_nn_shape strided(uint32_t inputs, uint32_t outputs, uint32_t kernel, uint32_t stride,
                                  uint32_t padding)
{
    return (struct dg_nn_shape){inputs, outputs, true, kernel, .stride = stride, .padding = padding};
}

static struct dg_nn_tensor table(struct source from, uint32_t rows, uint32_t channels, struct name name)
{
    return dg_nn_table(from.nn, from.file, rows, channels, "%s", name.text);
}

static struct dg_kokoro_norm norm(struct source from, uint32_t channels, struct name name)
{
    return (struct dg_kokoro_norm){table(from, 1, channels, named("%s.weight", name.text)),
                                   table(from, 1, channels, named("%s.bias", name.text))};
}

static const struct dg_nn_layer *styled_norm(struct source from, uint32_t channels, struct name name)
{
    return layer(from, linear(DG_KOKORO_STYLE, 2 * channels), named("%s.fc", name.text));
}

static struct dg_kokoro_lstm lstm(struct source from, uint32_t inputs, struct name name)
{
    struct dg_nn_shape recurrent = {.inputs = WIDTH / 2, .outputs = 4 * WIDTH};
    return (struct dg_kokoro_lstm){layer(from, linear(inputs, 4 * WIDTH), name),
                                   layer(from, recurrent, named("%s.recurrent", name.text))};
}

static struct dg_kokoro_block block(struct source from, uint32_t inputs, uint32_t outputs, bool pools,
                                    struct name name)
{
    struct dg_nn_shape pool = strided(inputs, inputs, 3, 2, 1),
                       shortcut = {.inputs = inputs, .outputs = outputs};
    pool.groups = inputs;
    pool.transposed = true;
    pool.output_padding = 1;
    return (struct dg_kokoro_block){
        .norm = {styled_norm(from, inputs, named("%s.norm1", name.text)),
                 styled_norm(from, outputs, named("%s.norm2", name.text))},
        .conv = {layer(from, conv(inputs, outputs, 3, 1), named("%s.conv1", name.text)),
                 layer(from, conv(outputs, outputs, 3, 1), named("%s.conv2", name.text))},
        .pool = pools ? layer(from, pool, named("%s.pool", name.text)) : NULL,
        .shortcut = inputs != outputs ? layer(from, shortcut, named("%s.conv1x1", name.text)) : NULL,
    };
}

static struct dg_kokoro_snakes snakes(struct source from, uint32_t channels, uint32_t kernel,
                                      struct name name)
{
    struct dg_kokoro_snakes all;
    for (uint32_t pair = 0; pair < 3; pair++)
        for (uint32_t half = 0; half < 2; half++)
            all.pairs[pair][half] = (struct dg_kokoro_snake){
                styled_norm(from, channels, named("%s.adain%u.%u", name.text, half + 1, pair)),
                layer(from, conv(channels, channels, kernel, half ? 1 : 2 * pair + 1),
                      named("%s.convs%u.%u", name.text, half + 1, pair)),
                table(from, 1, channels, named("%s.alpha%u.%u", name.text, half + 1, pair)),
            };
    return all;
}

static struct dg_kokoro_albert albert(struct source from)
{
    struct dg_nn_shape square = linear(ALBERT, ALBERT);
    return (struct dg_kokoro_albert){
        .words = table(from, DG_SYMBOL_IDS, EMBEDDING, named("bert.embeddings.word_embeddings.weight")),
        .positions =
            table(from, DG_PASS_SYMBOLS + 2, EMBEDDING, named("bert.embeddings.position_embeddings.weight")),
        .types = table(from, 2, EMBEDDING, named("bert.embeddings.token_type_embeddings.weight")),
        .first_norm = norm(from, EMBEDDING, named("bert.embeddings.LayerNorm")),
        .attention_norm = norm(from, ALBERT, named("bert.layer.attention.LayerNorm")),
        .ffn_norm = norm(from, ALBERT, named("bert.layer.full_layer_layer_norm")),
        .widen = layer(from, linear(EMBEDDING, ALBERT), named("bert.encoder.embedding_hidden_mapping_in")),
        .query = layer(from, square, named("bert.layer.attention.query")),
        .key = layer(from, square, named("bert.layer.attention.key")),
        .value = layer(from, square, named("bert.layer.attention.value")),
        .dense = layer(from, square, named("bert.layer.attention.dense")),
        .up = layer(from, linear(ALBERT, ALBERT_FFN), named("bert.layer.ffn")),
        .down = layer(from, linear(ALBERT_FFN, ALBERT), named("bert.layer.ffn_output")),
        .narrow = layer(from, linear(ALBERT, WIDTH), named("bert_encoder")),
    };
}

static void declare_encoders(struct dg_kokoro *w, struct source from)
{
    w->albert = albert(from);
    for (uint32_t i = 0; i < 3; i++) {
        w->duration.lstms[i] = lstm(from, STYLED, named("predictor.text_encoder.lstms.%u", 2 * i));
        w->duration.norms[i] = styled_norm(from, WIDTH, named("predictor.text_encoder.lstms.%u", 2 * i + 1));
        w->text.convs[i] = layer(from, conv(WIDTH, WIDTH, 5, 1), named("text_encoder.cnn.%u.cnn.%u.0", i, i));
        w->text.norms[i] = norm(from, WIDTH, named("text_encoder.cnn.%u.cnn.%u.1", i, i));
    }
    w->duration.last = lstm(from, STYLED, named("predictor.lstm"));
    w->duration.projection =
        layer(from, linear(WIDTH, DG_KOKORO_DURATIONS), named("predictor.duration_proj.linear_layer"));
    w->text.embedding = table(from, DG_SYMBOL_IDS, WIDTH, named("text_encoder.embedding.weight"));
    w->text.lstm = lstm(from, WIDTH, named("text_encoder.lstm"));
}

static struct dg_kokoro_curve curve(struct source from, const char *name)
{
    return (struct dg_kokoro_curve){
        .blocks = {block(from, WIDTH, WIDTH, false, named("%s.0", name)),
                   block(from, WIDTH, WIDTH / 2, true, named("%s.1", name)),
                   block(from, WIDTH / 2, WIDTH / 2, false, named("%s.2", name))},
        .projection = layer(from, linear(WIDTH / 2, 1), named("%s_proj", name)),
        .halve = layer(from, strided(1, 1, 3, 2, 1), named("%s_conv", name)),
    };
}

static void declare_body(struct dg_kokoro *w, struct source from)
{
    w->shared = lstm(from, STYLED, named("shared"));
    w->pitch = curve(from, "F0");
    w->energy = curve(from, "N");
    w->residual = layer(from, linear(WIDTH, RESIDUAL), named("asr_res.asr_res.0"));
    w->encode = block(from, WIDTH + CURVES, BODY, false, named("encode"));
    for (uint32_t i = 0; i < 4; i++)
        w->decode[i] =
            block(from, BODY + RESIDUAL + CURVES, i == 3 ? WIDTH : BODY, i == 3, named("decode.%u", i));
}

static void declare_generator(struct dg_kokoro *w, struct source from)
{
    for (uint32_t i = 0; i < 2; i++) {
        struct dg_kokoro_round *round = &w->rounds[i];
        uint32_t channels = WIDTH / 2 >> i, factor = i ? 6 : 10;
        struct dg_nn_shape up = strided(2 * channels, channels, 2 * factor, factor, factor / 2);
        up.transposed = true;
        round->up = layer(from, up, named("generator.ups.%u", i));
        round->source_conv = layer(
            from, i ? linear(DG_SPECTRUM_VALUES, channels) : strided(DG_SPECTRUM_VALUES, channels, 12, 6, 3),
            named("generator.noise_convs.%u", i));
        round->source = snakes(from, channels, i ? 11 : 7, named("generator.noise_res.%u", i));
        for (uint32_t j = 0; j < 3; j++)
            round->branches[j] =
                snakes(from, channels, 3 + 4 * j, named("generator.resblocks.%u", 3 * i + j));
    }
    w->harmonics = table(from, 1, HARMONICS, named("generator.m_source.l_linear.weight"));
    w->source_bias = table(from, 1, 1, named("generator.m_source.l_linear.bias"));
    w->post = layer(from, conv(WIDTH / 4, DG_SPECTRUM_VALUES, 7, 1), named("generator.conv_post"));
}

int dg_kokoro_declare(struct dg_kokoro *weights, struct dg_nn *nn, const struct dg_gguf *file,
                      struct dg_error *error)
{
    struct source from = {nn, file};
    declare_encoders(weights, from);
    declare_body(weights, from);
    declare_generator(weights, from);
    return dg_nn_check(nn, error);
}
