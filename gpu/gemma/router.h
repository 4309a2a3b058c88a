/* The router's scores, without a stage of their own.
 *
 * Its input is the residual x, plus attention's output W a times a gain g, each with a norm's factor. Those
 * factors are numbers, so they can come after the router's product R. A score is then a sum of two terms, R x
 * and (R g W) a, and neither has to wait for W a. The folded router R g W is worked out at load, in f32. */
#ifndef DG_GPU_GEMMA_ROUTER_H
#define DG_GPU_GEMMA_ROUTER_H

#include "gpu/gemma/weights.h"

/* Notes the kernels that folding needs. */
int dg_router_describe(const struct dg_weights *weights, struct dg_pipelines *pipelines,
                       struct dg_error *error);

/* Fills each layer's `folded_router` and `folded_scale`, once the weights are loaded. */
int dg_router_fold(struct dg_weights *weights, const struct dg_model *model, struct dg_pipelines *pipelines,
                   struct dg_error *error);

#endif
