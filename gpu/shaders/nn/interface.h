/* What the host and the layer runtime's shaders agree on. Strides count values. */
#ifndef DG_GPU_SHADERS_NN_INTERFACE_H
#define DG_GPU_SHADERS_NN_INTERFACE_H

#include "gpu/shaders/common/interface.h"

#ifndef VULKAN
extern const struct dg_shader dg_nn_attention_shader, dg_nn_clear_shader, dg_nn_few_rows_shader,
    dg_nn_heads_shader, dg_nn_lstm_shader, dg_nn_map_shader, dg_nn_moments_shader, dg_nn_part_moments_shader,
    dg_nn_patches_shader, dg_nn_plain_attention_shader, dg_nn_product_shader, dg_nn_row_attention_shader,
    dg_nn_signal_shader;
#endif

/* Beside those of enum dg_nn_part, a kernel's `epilogue` may have these. */
#define DG_NN_FLOATS (1u << 11) /* a map writes its result as f32 */
#define DG_NN_HALVES (1u << 12) /* and as a product's input: see nn_map.comp */
#define DG_NN_RAGGED (1u << 13) /* some quads of values are not whole, or not aligned */
#define DG_NN_RENORM (1u << 14) /* a map norms its result before it rounds it, with `alpha` as the gain */
#define DG_NN_MERGE (1u << 15)  /* attention only adds up its parts */
#define DG_NN_PACKED_SUMS (1u << 16) /* a product writes, or a norm reads, what pack_sums() makes */
#define DG_NN_ACTIVATION_SHIFT 20u   /* above which a gate has its activation */

#define DG_NN_UNWRITTEN 0x40000000u /* the f32 2, which no LSTM gives */

#define DG_NN_TAPS 16u
#define DG_NN_BLOCK 32u                         /* rows of a head that attention scales and loads together */
#define DG_NN_PART_QUADS(slots) ((slots)*8 + 2) /* that a thread of attention leaves to be merged */
#define DG_NN_MOMENT_CHANNELS 64u               /* that a workgroup adds up */

/* Too long for push constants, which hold its address. */
struct dg_nn_map_args {
    uint64_t x, picks, gain, bias, turns, alpha, times, plus, places, outputs, halves;
    uint32_t x_stride, picks_stride, turns_stride, times_stride, plus_stride, places_stride, output_stride;
    uint32_t rows, runs, width, span; /* a row has `runs` runs of `width` channels */
    uint32_t last_x, last_output, pick_count;
    uint32_t parts, activation, lanes; /* threads that share a run: a power of two */
    float epsilon, slope, scale, shift;
    uint32_t unused;
};

struct dg_nn_product_args {
    uint64_t weights, partner, inputs, exponents, bias, plus, outputs;
    uint32_t rows, channels, steps;
    uint32_t input_stride, plus_stride, output_stride;
    uint32_t taps, width, height, out_width, kernel, stride, dilation, left,
        top; /* as in struct dg_nn_window */
    float scale, shift;
};

/* `partners` are the weights of a gate's second layer, or else `weights` again. */
struct dg_nn_few_rows_args {
    uint64_t weights, partners, inputs, gain, bias, turns, plus, places, outputs;
    uint32_t rows, channels, steps;
    uint32_t input_stride, plus_stride, output_stride, last_output;
    uint32_t parts, span, activation;
    float epsilon, scale, shift;
};

/* A part's moments are [2][channels]: means, and sums of squared distances from them. */
struct dg_nn_moments_args {
    uint64_t x, parts, gain, bias, outputs;
    uint32_t x_stride, rows, part_rows, channels, width;
    float epsilon;
};

struct dg_nn_heads_args {
    uint64_t x, gain, turns, halves, units;
    uint32_t x_stride, turns_stride, rows, heads, head_size;
    float epsilon;
};

/* It takes what nn_heads.comp made. */
struct dg_nn_tiled_attention_args {
    uint64_t queries, keys, values, outputs;
    uint64_t query_units, key_units, value_units, partial;
    uint32_t rows, key_count, head_size, heads, heads_per_key, chunks;
    uint32_t first_query_block, query_blocks; /* of a head */
    uint32_t whole_tiles, parts;
    float scale;
};

struct dg_nn_attention_args {
    uint64_t queries, keys, values, outputs, ranges;
    uint32_t query_stride, key_stride, value_stride, range_stride;
    uint32_t rows, key_count, head_size, heads, heads_per_key, chunks;
    float scale;
};

struct dg_nn_patches_args {
    uint64_t pixels, outputs;
    uint32_t rows, across, side;
};

struct dg_nn_lstm_args {
    uint64_t weights, gates, outputs;
    uint32_t gate_stride, rows, cells, patience;
};

/* `rows` are those of x, `channels` of the result, and `width` of the table. */
struct dg_nn_signal_args {
    uint64_t x, table, weights, outputs;
    uint32_t x_stride, rows, channels, width, span, items;
    float scale, shift, epsilon;
};

struct dg_nn_clear_args {
    uint64_t values;
    uint32_t count, word;
};

#endif
