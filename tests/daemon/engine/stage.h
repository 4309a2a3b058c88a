/* A scheduler and a back end without the engine's thread, so that a test moves them one batch at a time. */
#ifndef DG_TESTS_DAEMON_ENGINE_STAGE_H
#define DG_TESTS_DAEMON_ENGINE_STAGE_H

#include "daemon/engine/scheduler.h"
#include "tests/support/arena.h"
#include "tests/support/suite.h"

/* In a probe's text, a run of one id from here on is an image. Its job has the token 0 there. */
enum { STAGE_IMAGE = 1 << 20 };

struct stage {
    struct test_arena arena; /* holds the probes */
    const struct dg_model *model;
    struct dg_backend *backend;
    bool on_ledger;
    struct dg_scheduler *scheduler;
    struct dg_link finished;
    struct dg_totals totals;
    struct dg_batch batch; /* the last */
    uint64_t batches, encoded_rows, encoded_images;
    uint32_t supplied;  /* images that have their vectors now */
    bool tower_held_up; /* so that no more get them */
    uint64_t seed;
};

/* A job that makes `blocks` blocks of `steps` steps. Its canvases and its reply depend only on their place
 * and on `variant`. On the ledger it checks every step's digest; elsewhere it keeps its last step's logits.
 * With width 0, a block is one token and has one step. */
struct probe {
    struct dg_text_job job;
    struct stage *stage;
    uint32_t blocks, steps, variant;

    uint32_t block, step;
    uint64_t digest;
    int32_t *canvas;
    float *uniforms, *logits;
    struct dg_row *rows;
    int32_t *text; /* the prompt and the reply so far */
    uint32_t length;
    bool ended;
    uint64_t first_step_batch, last_batch;
};

/* The real model's window and canvas, for the ledger. */
const struct dg_model *stage_real_shape(void);

/* Opens the ledger if `backend` is NULL. The sliding pool is the least allowed, plus `spare_sliding` pages.
 */
void stage_open(struct stage *stage, struct dg_backend *backend, const struct dg_model *model,
                struct dg_capacity capacity, uint32_t spare_sliding);
/* Runs what is left, and checks that every page is then free or cached. */
void stage_close(struct stage *stage);

/* `count` tokens, of which the first `kept` are from `prefix` and the rest random. */
int32_t *stage_text(struct stage *stage, const int32_t *prefix, uint32_t kept, uint32_t count);

/* One block of two steps, at normal priority. Change its fields, then add it. */
struct probe *stage_probe(struct stage *stage, const int32_t *prompt, uint32_t count);
struct probe *stage_add(struct probe *probe);
/* Adds it and runs until nothing is left. */
struct probe *stage_run(struct probe *probe);

/* Runs one batch, and returns whether there was one, or will be once its images are ready. */
bool stage_step(struct stage *stage);
void stage_drain(struct stage *stage);
void stage_cancel(struct probe *probe);

/* The rows of a step, and the tokens of a block. */
uint32_t probe_rows(const struct probe *probe);

/* The canvas of a step at `position`; step `steps` gives the block that is committed. */
void probe_canvas(const struct probe *probe, uint32_t position, uint32_t step, int32_t *canvas);

#endif
