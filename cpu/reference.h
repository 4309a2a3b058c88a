/* The plain f32 back end, against which every kernel is judged. */
#ifndef DG_CPU_REFERENCE_H
#define DG_CPU_REFERENCE_H

#include "model/backend.h"

/* Returns NULL on failure. */
struct dg_backend *dg_reference_open(struct dg_error *error);

/* What the reference reports for one row of `size` capped logits. */
struct dg_row dg_reference_row(const float *logits, uint32_t size, float temperature, float uniform);

#endif
