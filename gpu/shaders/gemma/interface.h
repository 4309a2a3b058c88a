/* What the host and Gemma's shaders agree on. */
#ifndef DG_GPU_SHADERS_GEMMA_INTERFACE_H
#define DG_GPU_SHADERS_GEMMA_INTERFACE_H

#include "gpu/shaders/matmul/interface.h"

#ifndef VULKAN
extern const struct dg_shader dg_after_attention_shader, dg_after_ffn_shader, dg_attention_shader,
    dg_bound_shader, dg_condition_flat_shader, dg_condition_read_shader, dg_condition_write_shader,
    dg_embed_shader, dg_fold_shader, dg_heads_shader, dg_merge_shader, dg_rank_shader, dg_sample_shader,
    dg_truncate_shader;
#endif

/* Marks a page of the canvases' scratch pool in a page list. */
#define DG_CANVAS_PAGE 0x80000000u
/* Marks a row's token as the number of one of the batch's vectors. */
#define DG_SOFT_TOKEN 0x80000000u
#define DG_GROUP_TOKENS 8u

/* What the direct variant's attention may fill of shared memory with exponentials and queries. */
#define DG_ATTENTION_BYTES (44u * 1024u)

/* A row self-conditions on a list of at most this many tokens if they hold nearly all its mass. */
#define DG_PEAKED_TOKENS 128u

/* One token of a batch. */
struct dg_token_row {
    uint32_t token;
    uint32_t denoising;
    uint32_t state;  /* row of the slots to self-condition on, or DG_NONE */
    uint32_t result; /* index among the rows with outputs, or DG_NONE */
};

/* DG_GROUP_TOKENS places of one page. Those before `begin` are kept and those from `end` on are cleared. */
struct dg_page_group {
    uint32_t row, position; /* of place 0; `row` wraps below zero when that place is not in the batch */
    uint32_t begin, end;
    uint32_t index; /* within the page */
    uint32_t global_page, sliding_page;
};

/* Queries that one workgroup attends for: a column is one token and one of the heads sharing a KV head.
 * Keys are numbered from the start of the page list. Token i of the segment sees those from
 * low + i * causal up to high + i * rising, but none from hole_begin up to hole_end. */
struct dg_query_tile {
    uint32_t row; /* the segment's first */
    uint32_t first_column, columns;
    uint32_t list, first_page, end_page;
    int32_t low, high, causal, rising, hole_begin, hole_end;
};

/* What is asked of a row with outputs. */
struct dg_request_row {
    float temperature, uniform_draw;
    uint32_t top_k; /* these two are 0 where they keep all */
    float top_p;
    uint32_t state; /* row of the slots to fill, or DG_NONE */
    uint32_t candidates;
    uint32_t chosen; /* where its ids start in the batch's lists, or DG_NONE for the likeliest */
};

/* What the sampler leaves for the kernels after it. A token's weight is exp((logit - top) / temperature). */
struct dg_distribution {
    float top, total;
    uint32_t is_flat; /* if not, the list below stands for it */
    uint32_t count;
    uint32_t tokens[DG_PEAKED_TOKENS];
    float weights[DG_PEAKED_TOKENS];
};

/* The head takes this many rows at a time, which bounds the logits. */
#define DG_HEAD_ROWS 256u
/* The sampler keeps a value for each chunk of logits in shared memory. */
#define DG_MAX_VOCABULARY 524288u
#define DG_CHUNK_WORDS (DG_MAX_VOCABULARY / DG_STEP_VALUES / 32u)

/* The flat rows of one pass of the head, in no order, and a bit for each chunk of tokens that one of them
 * needs. */
struct dg_flat_rows {
    uint32_t count, rows[DG_HEAD_ROWS], needed[DG_CHUNK_WORDS];
};

struct dg_bound_args {
    uint64_t weights, gain, bound;
    uint32_t steps;
};

struct dg_fold_args {
    uint64_t router, output_matrix, folded, peak;
    uint32_t hidden;
    float scale;
};

struct dg_condition_read_args {
    uint64_t rows, states, normed;
};

struct dg_embed_args {
    uint64_t rows, embedding, vectors, conditioning, residual;
    uint64_t gains, normed, router_input; /* as in dg_after_ffn_args */
    uint32_t parts, part_stride;
    float epsilon;
};

struct dg_heads_args {
    uint64_t groups, projected, query_gain, key_gain, rates, queries, pages, canvas_pages;
    uint32_t heads, kv_heads, sliding, stride, parts, part_stride;
    float epsilon;
};

struct dg_attention_args {
    uint64_t tiles, lists, queries, pages, canvas_pages, log_totals;
    uint64_t partial, attended; /* the same if there is one part */
    uint64_t arrivals;          /* a counter for each head of each row, or 0 if merge.comp follows */
    uint32_t heads, kv_heads, parts, part_stride; /* in heads */
    float scale;
};

/* Picks and lists go by an expert's place, which is its number unless some experts are on the host. */
struct dg_after_attention_args {
    uint64_t projected, residual;
    uint64_t gains; /* [3][D]: after attention, then before the dense FFN and the experts. The experts' scales
                       follow */
    uint64_t normed; /* [2][R][D], for those two */
    uint64_t scores; /* the parts of one term, and then of the other */
    uint64_t picks, pick_weights, counts, lists;
    uint64_t places, host_picks, host_inputs; /* if SPILLS; the last is 0 if the host wants none */
    uint32_t parts, residual_parts, attended_parts;
    uint32_t widest, too_few;
    uint32_t resident; /* the places on the device, which are the first */
    float epsilon;
};

struct dg_after_ffn_args {
    uint64_t rows, dense, experts, pick_weights, residual;
    uint64_t gains;      /* [3][D]: after the dense FFN, the experts and both */
    uint64_t next_gains; /* [2][D]: before attention and the router; after the last layer, only the head's */
    uint64_t normed, router_input;
    uint64_t picks, helped_rows,
        helped; /* if SPILLS: each pick's row of the processor's f32 results, or DG_NONE */
    uint32_t resident;
    uint32_t parts, part_stride, last_layer;
    float epsilon, encoder_scale, decoder_scale;
};

struct dg_sample_args {
    uint64_t requests, logits, peaks, distributions;
    uint64_t results, flat_rows, flat_weights; /* sample.comp, truncate.comp */
    uint64_t lists, candidates;                /* rank.comp */
    uint32_t vocabulary, stride, exact;
    float cap;
};

struct dg_condition_flat_args {
    uint64_t flat_rows, flat_weights, embedding, mixed;
    uint32_t rows, last_strip;
    uint32_t chunk_shift; /* a chunk has 2 to this power steps of tokens */
    uint32_t widest, too_few;
};

struct dg_condition_write_args {
    uint64_t requests, distributions, embedding, mixed, gain, states;
    uint32_t parts, part_stride;
    float epsilon;
};

#endif
