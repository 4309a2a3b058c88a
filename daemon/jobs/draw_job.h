/* The job behind `draw`: pictures from a prompt, or one from a grid of image tokens. */
#ifndef DG_DAEMON_JOBS_DRAW_JOB_H
#define DG_DAEMON_JOBS_DRAW_JOB_H

#include "daemon/engine/net_job.h"
#include "model/picture/janus.h"

/* Copied. Without `tokens` the grid is the model's own, and picture i is drawn with seed + i. */
struct dg_draw_job_params {
    struct dg_janus_prompt prompt;
    uint64_t seed;
    float guidance, temperature;
    uint32_t count, rows, columns;
    const int32_t *tokens; /* [rows][columns] to decode, or NULL */
};

/* Returns a job that lacks only the submitter's fields, or NULL when memory runs out. Adds what the job takes
 * to `*bytes`. */
struct dg_net_job *dg_draw_job_create(const struct dg_janus_description *description,
                                      const struct dg_draw_job_params *params, size_t *bytes);

#endif
