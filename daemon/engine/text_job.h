/* A job for the language model: tokens to encode, and then steps. It is all that the scheduler sees. Each
 * method's job embeds this struct, and says through its operations what a step is.
 *
 * A job with a canvas denoises `width` rows in each step. A job without one goes left to right: its step is
 * the output of its last token, so it has at least one token, and it never answers DG_NEXT_STEP. */
#ifndef DG_DAEMON_ENGINE_TEXT_JOB_H
#define DG_DAEMON_ENGINE_TEXT_JOB_H

#include "daemon/engine/cache_space.h"
#include "daemon/engine/image.h"
#include "daemon/engine/job.h"
#include "model/gemma/backend.h"
#include "model/text/tokens.h"

/* What follows a step. */
enum dg_next {
    DG_NEXT_STEP,   /* another step */
    DG_NEXT_COMMIT, /* `tokens` has grown: encode the new ones, then begin a block */
    DG_NEXT_FINISH, /* with `fault` set or not. Tokens added now are encoded later, for the cache alone */
};

struct dg_text_job;

struct dg_text_job_ops {
    /* Starts the block that follows `tokens`, or starts it over, and sets `width` to at most `room`. */
    void (*begin)(struct dg_text_job *job, uint32_t room);
    /* Describes the next step, of `width` rows. The start, the pages and the slot are set by the caller.
     * Without a canvas so are the mode and the tokens, and the job asks for the one output. */
    void (*fill)(struct dg_text_job *job, struct dg_segment *segment);
    /* Reads the step's outputs. */
    enum dg_next (*absorb)(struct dg_text_job *job);
    /* Sends what the last step left to tell, perhaps while the next one runs. May be NULL. */
    void (*tell)(struct dg_text_job *job);
};

struct dg_text_job {
    struct dg_job base;
    const struct dg_text_job_ops *ops;

    /* Set before submission. */
    struct dg_cache_space cache_space;
    struct dg_tokens tokens;  /* the prompt, and then the reply so far */
    struct dg_images images;  /* of the prompt */
    uint32_t branch;          /* a position at which other prompts are likely to part from this one, or 0 */
    uint32_t width;           /* rows of the next step's canvas, or 0 if there is none */
    uint32_t assumed_context; /* what the prompt was cut to fit, or 0 */

    /* The scheduler's own. */
    uint32_t encoded_tokens; /* of the prompt, by this job itself */
    uint64_t waiting_since;  /* in batches */
    uint32_t furthest;       /* the most tokens that it had encoded when it lost a seat */
    uint32_t setbacks;       /* seats lost with nothing to show for them, since its last block */
    bool stands_aside; /* it is queued, but takes no seat until it has the images that follow `resumes_at` */
    uint32_t resumes_at;
};

/* Takes over `prompt`, and leaves it empty. Tokens added to the job later count as the start of its reply. */
void dg_text_job_set_prompt(struct dg_text_job *job, struct dg_tokens *prompt);

void dg_text_job_free_prompt(struct dg_text_job *job); /* with the reply and the images */

/* Refuses a job whose prompt and first canvas, or first token, exceed `context`. */
int dg_text_job_check_context(struct dg_text_job *job, uint32_t context);

/* Refuses a job with an image of more than `most` soft tokens. */
int dg_text_job_check_images(struct dg_text_job *job, uint32_t most);

static inline bool dg_has_canvas(const struct dg_text_job *job)
{
    return job->width != 0;
}

/* Whether the segment is a step alone, with no text to encode besides. */
static inline bool dg_segment_is_step(const struct dg_segment *segment)
{
    return segment->outputs == segment->count;
}

static inline struct dg_text_job *dg_text_job_of(const struct dg_job *job)
{
    return DG_CONTAINER(job, struct dg_text_job, base);
}

#endif
