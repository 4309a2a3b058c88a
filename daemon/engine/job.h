/* A request as the engine and the server see it: whose it is, how urgent, how far it has come and how it
 * ended. What it computes is in a struct that embeds this one, dg_text_job or dg_net_job. From submission
 * until its note comes back a job belongs to the engine thread; others may touch only its atomic fields. */
#ifndef DG_DAEMON_ENGINE_JOB_H
#define DG_DAEMON_ENGINE_JOB_H

#include <stdatomic.h>
#include <stdint.h>

#include "daemon/common/fault.h"
#include "daemon/engine/mailbox.h"

enum dg_priority { DG_INTERACTIVE, DG_NORMAL, DG_BACKGROUND, DG_PRIORITY_COUNT };
enum dg_stage { DG_STAGE_LOADING, DG_STAGE_QUEUED, DG_STAGE_PROMPT, DG_STAGE_GENERATING, DG_STAGE_COUNT };

/* Both end in NULL. */
extern const char *const DG_PRIORITY_NAMES[DG_PRIORITY_COUNT + 1];
extern const char *const DG_STAGE_NAMES[DG_STAGE_COUNT + 1];

/* How many turns a priority sits out while a higher one has work. */
static inline uint32_t dg_patience(enum dg_priority priority)
{
    return priority == DG_BACKGROUND ? 7 : priority == DG_NORMAL ? 3 : 0;
}

struct dg_job;
struct dg_model_files;

struct dg_job_ops {
    /* The engine's last call, however the job ended. Sets `finish` unless there is a fault. */
    void (*conclude)(struct dg_job *job);
    /* The submitter's calls, once the job is back. */
    void (*pack_result)(const struct dg_job *job, struct dg_buffer *out);
    void (*free)(struct dg_job *job);
};

struct dg_job {
    struct dg_note note; /* its link also serves the engine's queues */
    const struct dg_job_ops *ops;

    /* Set by the submitter. */
    enum { DG_TEXT_JOB, DG_NET_JOB } kind;
    const struct dg_model_files *files; /* that it was made for */
    uint32_t user;
    uint64_t client; /* the device is shared out fairly between users, then clients */
    enum dg_priority priority;
    bool stream;
    uint64_t id; /* for events */

    atomic_bool cancelled;

    /* The engine's own. A time is 0 until it has come. */
    struct dg_mailbox *outbox;
    double submitted_ms, started_ms, prompt_done_ms, finished_ms;

    /* Progress, as `status` and a result's `usage` show it. A count that does not apply stays 0. */
    uint32_t prompt_tokens; /* fixed before submission */
    _Atomic enum dg_stage stage;
    _Atomic uint32_t prompt_done, cached_tokens, output_tokens, steps;

    /* The outcome. */
    bool stale;          /* the model was changed first, or the context has shrunk: make the job again */
    bool may_start_over; /* it failed because the model's file changed, or the machine went to sleep */
    const char *finish;
    struct dg_fault fault;
};

/* Starts an event of `fields` fields besides `id` and `type`, for the caller to pack. */
void dg_pack_event(struct dg_buffer *out, uint64_t id, const char *type, size_t fields);

/* Sends a packed event to the submitter and leaves the buffer empty. If memory has run out, the job gets a
 * fault, which the scheduler acts on after the job's next step. */
void dg_job_post(struct dg_job *job, enum dg_note_kind kind, struct dg_buffer *event);

/* Records the stage and tells a streaming client. */
void dg_job_report(struct dg_job *job, enum dg_stage stage, uint64_t done, uint64_t total);

/* The job has had its turn. In a queue of jobs, those of its user and priority go to the back, and those of
 * its client last. So users take turns, and so do each user's clients. */
void dg_job_end_turn(const struct dg_job *job, struct dg_link *queue);

/* Concludes the job and hands it back. */
void dg_job_return(struct dg_job *job);

/* The `usage` and `timing` fields of a result. */
void dg_job_pack_usage_and_timing(const struct dg_job *job, uint32_t blocks, struct dg_buffer *out);

static inline struct dg_job *dg_job_of(struct dg_link *link)
{
    return DG_CONTAINER(link, struct dg_job, note.link);
}

#endif
