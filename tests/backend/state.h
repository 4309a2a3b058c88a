/* Self-conditioning state, which no interface shows: what it should be, and what a Vulkan back end holds.
 * A state is [rows][D]: each row's expected embedding, normed for the self-conditioning FFN. */
#ifndef DG_TESTS_STATE_H
#define DG_TESTS_STATE_H

#include "tests/support/rig.h"

/* In double precision, over the whole vocabulary. */
float *state_from_logits(struct test_rig *rig, const float *logits, uint32_t rows, float temperature);

float *gpu_state(const struct test_sequence *sequence, uint32_t rows);
void set_gpu_state(const struct test_sequence *sequence, const float *state, uint32_t rows);

#endif
