/* A small random model on the back end under test, for suites that judge what is reported for a row. */
#ifndef DG_TESTS_FIXTURE_H
#define DG_TESTS_FIXTURE_H

#include "tests/backend/subjects.h"
#include "tests/support/rig.h"

enum { VOCABULARY = 1021 };

/* Allows for a device's exp() and the order of its sums. */
#define SLACK 1e-3

extern struct test_rig rig;

/* Models last until fixture_finish(). In the second, every logit is 0. */
struct dg_model *fixture_model(void);
struct dg_model *fixture_tied_model(void);

/* Gives an F16 matrix its own copy of its data, with a NaN in one row. */
void fixture_poison(struct dg_matrix *matrix, size_t row);

/* Opens `rig` on subject_of(index), for three sequences. False if the test is skipped. */
bool fixture_start(int index, const struct dg_model *model);
void fixture_finish(void);

#endif
