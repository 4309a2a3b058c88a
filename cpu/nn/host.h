/* What the processor's two back ends of the layer runtime share: tensors in the host's memory, and a run that
 * takes one operation after another. */
#ifndef DG_CPU_NN_HOST_H
#define DG_CPU_NN_HOST_H

#include "model/nn/backend.h"

struct dg_host_list {
    struct dg_nn_list list;
    void *memory;
    uint64_t size;
};

/* For any kind of operation but inputs and outputs. */
typedef void dg_compute_fn(struct dg_nn *nn, const struct dg_nn_op *op);

static inline float *dg_nn_row(struct dg_nn_tensor x, size_t row)
{
    return (float *)(uintptr_t)dg_nn_address(x) + row * x.stride; /* NOLINT(performance-no-int-to-ptr) */
}

/* Aligned for any vector. Returns NULL with `error` filled. */
void *dg_host_allocate(uint64_t bytes, struct dg_error *error);

/* Takes a hold on `device`. Returns NULL on failure. */
struct dg_nn *dg_host_open(const struct dg_nn_backend *backend, struct dg_device *device,
                           struct dg_error *error);

int dg_host_load_tables(struct dg_nn *nn, struct dg_error *error);
int dg_host_run_piece(struct dg_nn_list *list, uint32_t piece, dg_compute_fn *compute);

/* signal.c: those rows of the result, for the kinds from DG_NN_PHASES on. */
void dg_host_signal(const struct dg_nn_op *op, uint32_t first, uint32_t end);

/* As in struct dg_nn_backend. Closing frees each layer's `held` too. */
int dg_host_create_state(struct dg_nn *nn, struct dg_nn_storage *state, struct dg_error *error);
void dg_host_destroy_state(struct dg_nn *nn, struct dg_nn_storage *state);
void dg_host_close(struct dg_nn *nn);
int dg_host_prepare(struct dg_nn_list *list, struct dg_error *error);
void dg_host_release(struct dg_nn_list *list);

#endif
