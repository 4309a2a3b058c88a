/* The state of a CPU back end, and the passes over it. R is the number of tokens in a batch. */
#ifndef DG_CPU_ENGINE_H
#define DG_CPU_ENGINE_H

#include "cpu/kernels.h"

enum { DG_HEAD_ROWS = 256 }; /* rows whose logits are held at a time */

/* A row of the batch. */
struct dg_token {
    const struct dg_segment *segment;
    uint32_t index; /* in its segment */
};

struct dg_choice {
    uint32_t expert;
    float weight;
};

/* A row that chose the expert being run. */
struct dg_member {
    uint32_t row;
    float weight;
};

struct dg_pool {
    float *keys, *values; /* [pages][DG_PAGE_TOKENS][G][d] */
};

struct dg_engine {
    struct dg_backend backend; /* first, so that one pointer serves for both */
    const struct dg_cpu_kernels *kernels;
    const struct dg_model *model;
    struct dg_capacity capacity;
    void *memory; /* one mapping, which holds all the arrays below */

    /* What lasts from batch to batch. */
    struct dg_pool *pools; /* [L] */
    float *slots;          /* [slots][C][D]: the mean embedding under each row's last distribution */
    uint32_t *slot_widths; /* [slots]: 0 until written */

    const struct dg_batch *batch;
    uint32_t rows;                             /* R */
    struct dg_token *tokens;                   /* [R] */
    struct dg_choice *choices;                 /* [R][k] */
    struct dg_member *members;                 /* [R] */
    float *residual;                           /* [R][D] */
    float *normed, *branch, *mixture;          /* [R][D] */
    float *queries, *keys, *values, *attended; /* [R][at most dg_widest_row()] */
    float *gates, *ups;                        /* the same */
    float *logits;                             /* [DG_HEAD_ROWS][V] */
    float *scratch;                            /* the kernels' */
    double clock_ms;                           /* when the last profiled stage ended */
};

/* Runs the layers on engine->tokens: writes the pages, and leaves the last layer's output in `residual`. */
void dg_cpu_forward(struct dg_engine *engine);

/* From `residual`, fills every segment's results and slot. */
void dg_cpu_head(struct dg_engine *engine);

/* RMS norm of `count` rows; `out` may be `in`, and `gain` may be NULL. */
void dg_cpu_norm(float *out, const float *in, const float *gain, float epsilon, size_t length, size_t count);

/* Books the time since the last call under `stage`, if the batch is profiled. */
void dg_cpu_book(struct dg_engine *engine, const char *stage);

#endif
