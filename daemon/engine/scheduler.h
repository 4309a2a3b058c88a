/* Decides which jobs hold cache pages, and what goes into each batch. scheduler.c explains the first, and
 * batch_builder.c the second. Engine thread only. */
#ifndef DG_DAEMON_ENGINE_SCHEDULER_H
#define DG_DAEMON_ENGINE_SCHEDULER_H

#include "daemon/engine/kv_cache.h"
#include "daemon/engine/text_job.h"

struct dg_scheduler;

/* Running totals, which outlive a scheduler. */
struct dg_totals {
    uint64_t prompt_tokens, cached_tokens, output_tokens, steps, preemptions;
};

/* Gives `vectors`, now or in a later call, to the job's images between two positions, and takes them from its
 * others. It may set the job's fault. */
typedef void dg_supply_fn(void *user, struct dg_text_job *job, uint32_t from, uint32_t to);

/* With `image_rows`, a batch has so many beyond the largest image, and each pool has a spare page. */
enum { DG_ROWS_BESIDE_IMAGE = 2 * DG_PAGE_TOKENS };

/* `capacity` has a slot and two segments for each seat, and the sliding pages that dg_kv_cache_sliding_need()
 * asks for. Jobs that have ended are appended to `finished`. Returns NULL when memory runs out. */
struct dg_scheduler *dg_scheduler_create(const struct dg_capacity *capacity, uint32_t window,
                                         struct dg_link *finished, struct dg_totals *totals);
/* Accepts NULL. No job may be left. */
void dg_scheduler_destroy(struct dg_scheduler *scheduler);

/* Before any job with an image is added. */
void dg_scheduler_set_supplier(struct dg_scheduler *scheduler, dg_supply_fn *supply, void *user);

/* Says whether the supplier can make no vectors for now. Meanwhile a job that lacks some holds no seat. */
void dg_scheduler_hold_up_images(struct dg_scheduler *scheduler, bool held_up);

/* The job has passed dg_text_job_check_context() and dg_text_job_check_images(). */
void dg_scheduler_add(struct dg_scheduler *scheduler, struct dg_text_job *job);
void dg_scheduler_drop_cancelled(struct dg_scheduler *scheduler);
bool dg_scheduler_busy(const struct dg_scheduler *scheduler);

/* Seats whoever can be, and returns the priority of the next batch, or DG_PRIORITY_COUNT if there is none. */
enum dg_priority dg_scheduler_priority(struct dg_scheduler *scheduler);

/* Sets the batch's segments, and returns whether there are any. If so, the next call must be one of the two
 * below. */
bool dg_scheduler_plan(struct dg_scheduler *scheduler, struct dg_batch *batch);
void dg_scheduler_absorb(struct dg_scheduler *scheduler);
/* Fails the batch's jobs and empties the cache, which the batch may have spoilt. Other jobs carry on. */
void dg_scheduler_fail_batch(struct dg_scheduler *scheduler, const struct dg_fault *fault);

/* Has the jobs send what their last steps left to tell. Call it before the planned batch runs, or during it.
 */
void dg_scheduler_tell(struct dg_scheduler *scheduler);

void dg_scheduler_fail_all(struct dg_scheduler *scheduler, const struct dg_fault *fault);

struct dg_kv_cache_usage dg_scheduler_cache_usage(const struct dg_scheduler *scheduler);

#endif
