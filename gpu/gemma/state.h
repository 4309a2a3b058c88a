/* All that Gemma's back end holds on a GPU. */
#ifndef DG_GPU_GEMMA_STATE_H
#define DG_GPU_GEMMA_STATE_H

#include "gpu/gemma/places.h"
#include "gpu/gemma/tables.h"
#include "gpu/gemma/weights.h"
#include "gpu/gemma/workspace.h"

enum { DG_KEPT_LISTS = 16 };

/* What the device writes for the host. */
struct dg_result_row {
    struct dg_row row;
    uint32_t padding;
};

/* Experts that cross the bus together, into one landing. */
struct dg_round {
    struct dg_commands fetch, multiply;
    struct dg_ticket fetched, multiplied;
};

/* Copies that run on into the next layer, and so take two lists by turns. */
struct dg_transfers {
    struct dg_commands lists[2];
    struct dg_ticket done[2];
    uint32_t turn;
};

/* See experts.c. */
struct dg_experts {
    uint32_t *order; /* [L][N]: the expert in each place */
    float *heat;     /* [L][N] */

    /* The rest is only for experts on the host. The device reads and writes these in `exchange`. */
    struct dg_gpu_buffer exchange;
    uint64_t places;      /* [L][N]: each expert's place */
    uint64_t picks;       /* [R][k]: places */
    uint64_t inputs;      /* half [R][D], of the rows that missed */
    uint64_t helped_rows; /* [R][k]: see dg_after_ffn_args */
    uint64_t helped;      /* f32 [DG_MOST_HELPED_PICKS][D] */
    uint64_t lists;       /* each round's */

    struct dg_round *rounds; /* the last is for the early ones */
    uint32_t round_count;
    struct dg_transfers swaps, guesses;
    struct dg_early early; /* of the next layer */

    struct dg_expert_costs costs; /* for a byte of an expert */
    /* Both follow the machine, by whichever of two parties finished first. */
    double slowness;     /* of the processor, over `costs` */
    uint32_t early_room; /* the experts that the bus has time for between two layers */
};

struct dg_gpu {
    struct dg_backend backend; /* first, so that a pointer to it is one to this */
    struct dg_vulkan *vulkan;  /* these two are its device's */
    struct dg_pipelines *pipelines;
    struct dg_tuning tuning;

    const struct dg_model *model;
    struct dg_capacity capacity;
    struct dg_geometries geometries;
    struct dg_weights weights;
    struct dg_workspace workspace;
    struct dg_experts experts;

    /* On the host. */
    struct dg_gpu_buffer tables;
    struct dg_gpu_buffer results;    /* struct dg_result_row [output_rows] */
    struct dg_gpu_buffer candidates; /* struct dg_candidate [output_rows][DG_MAX_TOP] */
    struct dg_gpu_buffer logits;     /* only while a batch asks for them */

    struct dg_kept_commands {
        struct dg_batch_shape shape;
        struct dg_commands commands;
        uint64_t last_use; /* 0 if it holds nothing */
    } kept[DG_KEPT_LISTS];
    uint64_t batch_count;
};

#endif
