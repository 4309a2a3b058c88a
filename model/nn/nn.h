/* The layer runtime, on which every network but Gemma is written, once for all devices.
 *
 * A network first declares its weights, which costs nothing until they are loaded. For each job it appends
 * operations to a list, and the device runs that list, once or many times:
 *
 *     up = dg_nn_layer(nn, file, (struct dg_nn_shape){.inputs = 64, .outputs = 256}, "blk.%u.up", i);
 *     ...
 *     x = dg_nn_input(list, values, rows, 64);
 *     x = dg_nn_add(list, x, dg_nn_linear(list, down, dg_nn_activate(list, DG_NN_SILU, dg_nn_linear(list, up,
 * x)))); dg_nn_output(list, results, x); if (dg_nn_run(list, error)) ...
 *
 * Declaring and appending report no failure. The first one is kept, later calls give empty results, and
 * dg_nn_check() or the run returns it. Every shape is checked, so sizes may come from a file.
 *
 * Write each formula as it stands. A result that is used once is not stored, where the next operation can
 * work on it in passing; operations that do not depend on one another may run at once; and the memory of a
 * tensor that is no longer needed is used again. No kernel is compiled for a number of rows.
 *
 * dg_cpu_nn_open() and dg_gpu_nn_open() make a runtime. One thread at a time uses it and its lists. */
#ifndef DG_MODEL_NN_NN_H
#define DG_MODEL_NN_NN_H

#include "model/device.h"
#include "model/gguf/gguf.h"

struct dg_nn;       /* one network's weights on one device */
struct dg_nn_layer; /* a matrix or a convolution's filters, with any bias */
struct dg_nn_list;

/* A view of f32 values [rows][channels]. A row is a token, a step in time or a pixel. Row numbers are f32
 * values too, and one that is out of range counts as the nearest that is not. Pass it by value, and read only
 * `rows` and `channels`. A zeroed one stands for an optional argument that is left out. */
struct dg_nn_tensor {
    struct dg_nn_storage *storage;
    uint32_t offset, stride; /* in values */
    uint32_t rows, channels;
};

#define DG_NN_NONE ((struct dg_nn_tensor){0})

enum {
    DG_NN_MAX_ROWS = 1 << 24,
    DG_NN_MAX_VALUES = 1 << 30, /* in a tensor */
    DG_NN_MAX_TAPS = 16,        /* rows that a convolution reads for one of its results */
};

/* A runtime without a device, on which weights can only be declared and checked. NULL on failure. */
struct dg_nn *dg_nn_open_dry(struct dg_error *error);

/* Close its lists first. Accepts NULL. */
void dg_nn_close(struct dg_nn *nn);

/* Weights. They last as long as `nn`, and their file must too. */

/* A linear layer sets only the first three. Elsewhere 0 means 1, but for the paddings. */
struct dg_nn_shape {
    uint32_t inputs, outputs; /* channels */
    bool bias;
    uint32_t kernel, stride, padding, dilation, groups;
    bool square;     /* two-dimensional, with the same kernel, stride, padding and dilation both ways */
    bool transposed; /* one-dimensional: y[stride·t + dilation·j − padding] += w[j]·x[t] */
    uint32_t output_padding; /* further rows at the end of a transposed convolution's result */
};

/* The tensors NAME.weight and, with `bias`, NAME.bias. Weights are in PyTorch's order, slowest first:
 * [outputs][inputs / groups][kernel]([kernel]), or if transposed [inputs][outputs / groups][kernel]. They may
 * have any type, and devices other than the reference may round them to f16. */
__attribute__((format(printf, 4, 5))) const struct dg_nn_layer *
dg_nn_layer(struct dg_nn *nn, const struct dg_gguf *file, struct dg_nn_shape shape, const char *name, ...);

/* The tensor of exactly that name, as f32: a vector if `rows` is 1. A large table of which a job needs few
 * rows is better left in the file, for dg_dequantize() and dg_nn_input(). */
__attribute__((format(printf, 5, 6))) struct dg_nn_tensor dg_nn_table(struct dg_nn *nn,
                                                                      const struct dg_gguf *file,
                                                                      uint32_t rows, uint32_t channels,
                                                                      const char *name, ...);

/* The same two, for tensors that the caller found or made. Only their data has to last. */
const struct dg_nn_layer *dg_nn_layer_of(struct dg_nn *nn, const struct dg_gguf_tensor *weight,
                                         const struct dg_gguf_tensor *bias, struct dg_nn_shape shape);
struct dg_nn_tensor dg_nn_table_of(struct dg_nn *nn, const struct dg_gguf_tensor *tensor, uint32_t rows,
                                   uint32_t channels);

/* A tensor that lists write with dg_nn_store(), and that outlives them: a KV cache, say. It starts as zeros,
 * and takes memory from the first run that uses it until it is dropped. Clear those lists before dropping it.
 */
struct dg_nn_tensor dg_nn_state(struct dg_nn *nn, uint32_t rows, uint32_t channels);
void dg_nn_drop(struct dg_nn *nn, struct dg_nn_tensor state); /* accepts DG_NN_NONE */

/* Returns -1 if a declaration failed. The message names the tensor. */
int dg_nn_check(const struct dg_nn *nn, struct dg_error *error);

/* What the weights and states take of the device's memory once all are loaded. */
uint64_t dg_nn_bytes(const struct dg_nn *nn);

/* Keeps the layers in host memory. A GPU then fetches each into a list's memory as it is needed, which suits
 * a network that reads its weights once for many rows. Call it before loading or measuring. */
void dg_nn_offload(struct dg_nn *nn);

/* Loads some of the weights. Returns 1 if more are left, 0 or -1. A run loads whatever is left, first. */
int dg_nn_load(struct dg_nn *nn, struct dg_error *error);

/* Lists. */

struct dg_nn_list *dg_nn_list_open(struct dg_nn *nn, struct dg_error *error); /* NULL on failure */
void dg_nn_list_close(struct dg_nn_list *list);                               /* accepts NULL */

/* Forgets the operations, their tensors, any failure and any run that was begun. The device's memory is kept,
 * so this is much quicker than a new list. */
void dg_nn_list_clear(struct dg_nn_list *list);

/* Readies a list that has run before, and has one image and one output, for other memory of theirs. It
 * forgets any run that was begun. Returns false, having done nothing, if the list has not run. */
bool dg_nn_redirect(struct dg_nn_list *list, const uint8_t *pixels, float *output);

/* Each run adds its times to `profile`, by operation, and is slower for it. Call it while the list is empty.
 */
void dg_nn_list_profile(struct dg_nn_list *list, struct dg_profile *profile);

/* After any of the next three, nothing can be appended until the list is cleared. */

/* The device memory that running the list takes, beside dg_nn_bytes(). It loads and allocates none. */
int dg_nn_measure(uint64_t *bytes, struct dg_nn_list *list, struct dg_error *error);

/* Works for about 30 ms. Returns 1 if more is left, 0 once the outputs are written, or -1. After 0 or -1 the
 * next call starts again, and reads the inputs anew. Other lists may run between steps. */
int dg_nn_step(struct dg_nn_list *list, struct dg_error *error);

/* All the steps that are left. Returns 0 or -1. */
int dg_nn_run(struct dg_nn_list *list, struct dg_error *error);

/* In and out. */

/* `values` [rows][channels] is read as each run starts, so one list can serve every position of a sequence.
 * It may be NULL in a list that is only measured, and so may an output. */
struct dg_nn_tensor dg_nn_input(struct dg_nn_list *list, const float *values, uint32_t rows,
                                uint32_t channels);

/* An input from an RGB image of bytes, cut into `across` by `down` patches with an even `side`. A row is a
 * patch, as [colour][y][x] from 0 to 255, and they go line by line. */
struct dg_nn_tensor dg_nn_patches(struct dg_nn_list *list, const uint8_t *pixels, uint32_t across,
                                  uint32_t down, uint32_t side);

/* An input whose memory the list owns. Returns that, zeroed, for the caller to fill; NULL on failure. */
float *dg_nn_own_input(struct dg_nn_list *list, struct dg_nn_tensor *input, uint32_t rows, uint32_t channels);

/* `values` [rows][channels] has been written when a run ends. */
void dg_nn_output(struct dg_nn_list *list, float *values, struct dg_nn_tensor x);

/* Moving values. The first three are views, which cost nothing. */

struct dg_nn_tensor dg_nn_rows(struct dg_nn_list *list, struct dg_nn_tensor x, uint32_t first,
                               uint32_t count);
struct dg_nn_tensor dg_nn_channels(struct dg_nn_list *list, struct dg_nn_tensor x, uint32_t first,
                                   uint32_t count);
struct dg_nn_tensor dg_nn_reshape(struct dg_nn_list *list, struct dg_nn_tensor x, uint32_t rows,
                                  uint32_t channels);

/* The channels of all the parts, side by side. A part of one row is repeated for every row. */
struct dg_nn_tensor dg_nn_join(struct dg_nn_list *list, const struct dg_nn_tensor *parts, uint32_t count);

/* Row r is the sum of the rows of x that row r of `picks` names. With one pick a row it looks up, repeats or
 * reflects; with several it pools. */
struct dg_nn_tensor dg_nn_gather(struct dg_nn_list *list, struct dg_nn_tensor x, struct dg_nn_tensor picks);

/* Row r of x goes to row places[r] of a state or of a view of one, or without `places` to row r. Places
 * differ. Operations appended later see it. */
void dg_nn_store(struct dg_nn_list *list, struct dg_nn_tensor state, struct dg_nn_tensor places,
                 struct dg_nn_tensor x);

/* Products. Sums are f32. A GPU may round x to f16, scaled by its measured peak, so no value is too large. */

struct dg_nn_tensor dg_nn_linear(struct dg_nn_list *list, const struct dg_nn_layer *layer,
                                 struct dg_nn_tensor x);

/* Along the rows, with zeros for padding. */
struct dg_nn_tensor dg_nn_conv(struct dg_nn_list *list, const struct dg_nn_layer *layer,
                               struct dg_nn_tensor x);

/* For a `square` layer. The rows of x and of the result are pixels, line by line; x has `width` to a line. */
struct dg_nn_tensor dg_nn_conv2d(struct dg_nn_list *list, const struct dg_nn_layer *layer,
                                 struct dg_nn_tensor x, uint32_t width);

/* Norms. `gain` and `bias` are single rows, and optional. They may be computed, as from a style. Variances
 * are divided by the count. */

/* x / sqrt(mean x² + ε) · gain over each run of `width` channels: a head, or the row. `gain` has that width.
 */
struct dg_nn_tensor dg_nn_rms_norm(struct dg_nn_list *list, struct dg_nn_tensor x, uint32_t width,
                                   struct dg_nn_tensor gain, float epsilon);

/* (x − mean) / sqrt(variance + ε) · gain + bias, over each row. */
struct dg_nn_tensor dg_nn_layer_norm(struct dg_nn_list *list, struct dg_nn_tensor x, struct dg_nn_tensor gain,
                                     struct dg_nn_tensor bias, float epsilon);

/* The same over all rows of each of `groups` runs of channels. With a group a channel it is instance norm. */
struct dg_nn_tensor dg_nn_group_norm(struct dg_nn_list *list, struct dg_nn_tensor x, uint32_t groups,
                                     struct dg_nn_tensor gain, struct dg_nn_tensor bias, float epsilon);

/* Value by value. */

enum dg_nn_activation {
    DG_NN_GELU_TANH, /* Gemma's and ALBERT's */
    DG_NN_GELU_ERF,
    DG_NN_SILU,
    DG_NN_SIGMOID,
    DG_NN_TANH,
    DG_NN_LEAKY_RELU, /* these two have a parameter, and their own calls */
    DG_NN_SNAKE,
};

struct dg_nn_tensor dg_nn_activate(struct dg_nn_list *list, enum dg_nn_activation activation,
                                   struct dg_nn_tensor x);
struct dg_nn_tensor dg_nn_leaky_relu(struct dg_nn_list *list, struct dg_nn_tensor x, float slope);

/* x + sin²(α·x) / α, where α is a single row. */
struct dg_nn_tensor dg_nn_snake(struct dg_nn_list *list, struct dg_nn_tensor x, struct dg_nn_tensor alpha);

/* `b` has a's shape, or is a single row. */
struct dg_nn_tensor dg_nn_add(struct dg_nn_list *list, struct dg_nn_tensor a, struct dg_nn_tensor b);
struct dg_nn_tensor dg_nn_multiply(struct dg_nn_list *list, struct dg_nn_tensor a, struct dg_nn_tensor b);

/* scale · x + shift */
struct dg_nn_tensor dg_nn_affine(struct dg_nn_list *list, struct dg_nn_tensor x, float scale, float shift);

/* Sequences. */

/* RoPE. In each run of `span` channels, element i turns with element i + span/2. `turns` [rows][head size]
 * serves every head of its row. Each of its spans holds the cosines and then the sines, as dg_nn_turns()
 * writes them. A head is one span, or one for each axis of a picture. */
struct dg_nn_tensor dg_nn_rope(struct dg_nn_list *list, struct dg_nn_tensor x, struct dg_nn_tensor turns,
                               uint32_t span);

/* Fills one span, for the angles position · base^(−2i/span). */
void dg_nn_turns(float *turns, uint32_t span, uint32_t position, double base);

/* softmax(scale · q·k) v, with scale > 0, for each head of `head_size` channels. k and v may have fewer
 * heads, each shared by neighbouring heads of q. Without `ranges` every row sees every key. With `ranges`
 * [rows][2], row r sees the keys from ranges[r][0] to before ranges[r][1], and gets zeros if there are none.
 * That gives a causal mask, and several sequences in one KV state, and costs only the keys that are seen. */
struct dg_nn_tensor dg_nn_attention(struct dg_nn_list *list, struct dg_nn_tensor q, struct dg_nn_tensor k,
                                    struct dg_nn_tensor v, uint32_t head_size, float scale,
                                    struct dg_nn_tensor ranges);

enum { DG_NN_MAX_LSTM = 512 };

/* An LSTM of H cells in both directions, from h = c = 0, as ONNX has it. `gates` [rows][8H] is W x plus both
 * biases, from dg_nn_linear(): i, o, f and g forwards, then the same backwards. `recurrent` is R, as a linear
 * layer from H to 8H with no bias. H is a multiple of 32 up to DG_NN_MAX_LSTM. Gives [rows][2H]: h forwards,
 * then h backwards. */
struct dg_nn_tensor dg_nn_lstm(struct dg_nn_list *list, const struct dg_nn_layer *recurrent,
                               struct dg_nn_tensor gates);

/* Sound, in f32 on every device. It has one channel, and a row is a sample. */

/* The sum of the harmonics of `pitch` [rows][1], in Hz, by the row `weights`; 0 where the pitch is at most
 * `least`. A row lasts `step` samples, and phases are straight between the rows' middles. They grow to
 * millions of radians in f32, and round as onnxruntime's do. */
struct dg_nn_tensor dg_nn_harmonics(struct dg_nn_list *list, struct dg_nn_tensor pitch,
                                    struct dg_nn_tensor weights, uint32_t step, uint32_t rate, float least);

enum { DG_NN_MAX_WINDOW = 64 };

/* The Fourier transform under an even Hann window, centred on every `hop`-th sample, with the ends reflected.
 * A row has window/2 + 1 magnitudes, and then their angles. Parts within rounding of 0 count as 0 in those.
 */
struct dg_nn_tensor dg_nn_stft(struct dg_nn_list *list, struct dg_nn_tensor x, uint32_t window, uint32_t hop);

/* The way back, as iSTFTNet has it: from logarithms of magnitudes, and values whose sines are the angles. The
 * windows overlap, and nothing is divided by their sum. */
struct dg_nn_tensor dg_nn_inverse_stft(struct dg_nn_list *list, struct dg_nn_tensor x, uint32_t hop);

#endif
