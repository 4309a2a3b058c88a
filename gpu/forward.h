/* The commands of one batch, from its tables to its results. */
#ifndef DG_GPU_FORWARD_H
#define DG_GPU_FORWARD_H

#include "gpu/state.h"

void dg_forward(struct dg_program *program, const struct dg_gpu *gpu, const struct dg_batch_shape *shape);

#endif
