/* What the files of the fast back end share. Each kind of operation has a function that says how many values
 * of scratch it needs, which it then finds in `extra`, and one that runs it. */
#ifndef DG_CPU_NN_FAST_STATE_H
#define DG_CPU_NN_FAST_STATE_H

#include "cpu/nn/host.h"
#include "cpu/runtime/matmul.h"

/* What an operation's tasks are given. */
struct dg_nn_task {
    const struct dg_cpu_device *cpu;
    const struct dg_nn_op *op;
    uint32_t rows, outputs; /* in a task */
};

/* rows.c */
void dg_fast_nn_map(const struct dg_cpu_device *cpu, const struct dg_nn_op *op);
uint64_t dg_fast_nn_moments_scratch(const struct dg_nn_op *op);
void dg_fast_nn_moments(const struct dg_cpu_device *cpu, const struct dg_nn_op *op);
void dg_fast_nn_signal(const struct dg_cpu_device *cpu, const struct dg_nn_op *op);

/* products.c. A layer's `held` is its panels, unless it is multiplied where it lies. */
uint64_t dg_fast_nn_layer_bytes(const struct dg_nn *nn, const struct dg_nn_layer *layer);
int dg_fast_nn_load_layer(const struct dg_cpu_device *cpu, struct dg_nn_layer *layer, struct dg_error *error);
uint64_t dg_fast_nn_product_scratch(const struct dg_cpu_device *cpu, const struct dg_nn_op *op);
void dg_fast_nn_product(const struct dg_cpu_device *cpu, const struct dg_nn_op *op);
uint64_t dg_fast_nn_lstm_scratch(const struct dg_nn_op *op);
void dg_fast_nn_lstm(const struct dg_cpu_device *cpu, const struct dg_nn_op *op);

static inline bool dg_has_narrow_panels(const struct dg_nn_layer *layer)
{
    return layer->source.type != DG_F32;
}

/* winograd.c, for some of the products with panels */
bool dg_winograd_suits(const struct dg_nn_op *op);
uint64_t dg_winograd_scratch(const struct dg_cpu_device *cpu, const struct dg_nn_op *op);
void dg_winograd_convolve(const struct dg_cpu_device *cpu, const struct dg_nn_op *op);

/* attention.c */
uint64_t dg_fast_nn_attention_scratch(const struct dg_cpu_device *cpu, const struct dg_nn_op *op);
void dg_fast_nn_attention(const struct dg_cpu_device *cpu, const struct dg_nn_op *op);

/* NULL for a tensor that is left out. */
static inline const float *dg_nn_optional_row(struct dg_nn_tensor x, size_t row)
{
    return x.storage ? dg_nn_row(x, row) : NULL;
}

#endif
