/* For count-spills: takes the layer runtime's networks through their work, with no weights and no results. */
#ifndef DG_TESTS_GPU_HOLLOW_NETWORKS_H
#define DG_TESTS_GPU_HOLLOW_NETWORKS_H

#include "model/nn/nn.h"

/* The list's back end must touch no weight, input or output. Returns 1, 0 if the file has no such network, or
 * -1. */
int run_hollow_network(struct dg_nn_list *list, const struct dg_gguf *file, struct dg_error *error);

#endif
