/* Self-conditioning state, which no interface shows. */
#ifndef DG_TESTS_STATE_H
#define DG_TESTS_STATE_H

#include "tests/backend/subjects.h"
#include "tests/support/rig.h"

/* Leaves in the sequence's slot what a step with these logits should, worked out in double precision. */
void set_state(const struct subject *subject, const struct test_sequence *sequence, const float *logits,
               uint32_t rows, float temperature);

#endif
