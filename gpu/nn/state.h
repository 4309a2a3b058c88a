/* The layer runtime on a GPU. */
#ifndef DG_GPU_NN_STATE_H
#define DG_GPU_NN_STATE_H

#include "gpu/matmul/upload.h"
#include "gpu/shaders/nn/interface.h"
#include "model/nn/backend.h"

enum { DG_NN_MAX_TILES = 5 };

/* The sizes of kernels that suit the device. */
struct dg_nn_tuning {
    bool software;                    /* compiling is slow, so one kernel should do for many cases */
    uint32_t tiles[DG_NN_MAX_TILES];  /* the columns that a product's tile may have; unused ones are 0 */
    uint32_t gated_tile;              /* the columns of a gate's, or 0 where there are no registers for one */
    uint32_t teams;                   /* of a product */
    uint32_t ahead_bits;              /* the widest weights that it has registers to load ahead */
    uint32_t few_bits;                /* the widest weights that nn_few_rows.comp has registers for */
    uint32_t plain_keys, plain_quads; /* of nn_plain_attention.comp; 0 where the tiled kernel runs instead */
    uint32_t resident; /* workgroups of nn_attention.comp that the device runs at once, or 0 if unknown */
    uint32_t few_threads, few_depth, few_rows, few_outputs; /* of a workgroup of nn_few_rows.comp */
    uint32_t few_lone_factor; /* of those threads, for a product that follows no norm */
    uint32_t row_quads;       /* that a thread of a map keeps, unless a run is too wide for that */
    uint32_t row_threads, attention_threads, lstm_threads;
    uint32_t lstm_patience; /* how often a workgroup looks for another's result */
    double piece_work;      /* multiply-adds after which a run may rest */
};

/* The weights that one call of dg_nn_load() brought. */
struct dg_nn_shipment {
    struct dg_nn_shipment *next;
    struct dg_gpu_buffer buffer;
};

/* The `held` of a table or a state is its buffer. */
struct dg_gpu_nn {
    struct dg_nn nn;
    struct dg_vulkan *vulkan;
    struct dg_pipelines *pipelines;
    struct dg_nn_tuning tuning;
    struct dg_nn_shipment *shipments;
};

/* A piece is one or more of these. Each is recorded when it first runs, while the device works on the one
 * before. */
struct dg_nn_submission {
    struct dg_commands commands;
    uint32_t piece;
    bool recorded;
};

/* Both buffers start with the arguments of the list's maps, which each run copies with its inputs. After them
 * `memory` has the temporaries, and `staging` the inputs and outputs, in the list's order. */
struct dg_gpu_nn_list {
    struct dg_nn_list list;
    struct dg_gpu_buffer memory, staging;
    uint32_t maps; /* whose arguments have been written */
    struct dg_nn_submission *submissions;
    uint32_t submission_count, submission_room;
};

/* weights.c */
struct dg_packed dg_gpu_nn_packed(const struct dg_nn_layer *layer);
/* If so, loading finds its `longest_row`. */
bool dg_gpu_nn_could_gate(const struct dg_gpu_nn *gpu, const struct dg_nn_layer *layer);
uint64_t dg_gpu_nn_layer_bytes(const struct dg_nn *nn, const struct dg_nn_layer *layer);
int dg_gpu_nn_load(struct dg_nn *nn, struct dg_error *error);

/* kernels.c */
void dg_gpu_nn_dispatch_clear(struct dg_commands *commands, uint64_t address, uint32_t count, uint32_t word);
void dg_gpu_nn_lower(struct dg_nn_list *list, struct dg_nn_op *op);

/* Adds a lowered operation that is no input or output. It also asks for the kernels that other numbers of
 * rows would need, so that all are compiled at once. */
int dg_gpu_nn_dispatch(struct dg_commands *commands, struct dg_gpu_nn_list *list, const struct dg_nn_op *op,
                       struct dg_error *error);

#endif
