/* The scheduler's inside, shared by its two halves: scheduler.c gives out seats and batch_builder.c fills
 * batches. */
#ifndef DG_DAEMON_ENGINE_SCHEDULER_INTERNAL_H
#define DG_DAEMON_ENGINE_SCHEDULER_INTERNAL_H

#include "daemon/engine/scheduler.h"

/* What a running job holds. A seat's index in the array is the number of its self-conditioning slot on the
 * device. */
struct dg_seat {
    struct dg_text_job *job; /* NULL if the seat is free */
    struct dg_sequence sequence;
    struct dg_text_job tail; /* stands in for a finished job while the end of its reply is encoded */

    uint64_t rank;       /* the lowest goes first within a priority */
    uint32_t steps;      /* since the job sat down */
    bool between_blocks; /* losing the seat now wastes no step */
    bool sheltered;      /* its job has starved, and keeps it until it has finished a block */

    /* Its part in the planned batch. */
    bool ready;              /* no image keeps it out */
    uint32_t encoding;       /* without the sequence's overhang */
    struct dg_segment *step; /* or NULL */
};

struct dg_scheduler {
    struct dg_capacity capacity;
    struct dg_kv_cache *cache;
    struct dg_link *finished;
    struct dg_totals *totals;
    uint64_t batches;
    dg_supply_fn *supply;
    void *supplier;
    bool images_held_up;

    struct dg_seat *seats; /* [capacity.slots] */
    uint32_t *page_tables;
    uint32_t occupied;
    struct dg_link waiting[DG_PRIORITY_COUNT];
    uint64_t last_seated[DG_PRIORITY_COUNT], last_served[DG_PRIORITY_COUNT]; /* in batches */
    bool seating_due;
    double interactive_until_ms; /* until then, expect more interactive jobs */

    struct dg_seat **order;      /* [capacity.slots] scratch */
    struct dg_segment *segments; /* [capacity.segments] */
    struct dg_image_span *spans; /* [capacity.image_rows] */
    uint32_t span_count;
};

/* Within a priority, whoever was served longest ago goes first. A rank counts half batches, so that a job
 * seated after batch n goes ahead of those served in it, and behind those left out of it. */
static inline uint64_t dg_rank_when_seated(uint64_t batches)
{
    return 2 * batches;
}

static inline uint64_t dg_rank_when_served(uint64_t batch)
{
    return 2 * batch + 1;
}

static inline bool dg_seat_holds_tail(const struct dg_seat *seat)
{
    return seat->job == &seat->tail;
}

/* Whether the images that a batch may begin, when it encodes from `position`, have their vectors. */
bool dg_has_vectors(const struct dg_scheduler *scheduler, const struct dg_images *images, uint32_t position);

/* Seats as many waiting jobs as may be, supplies their images, and tells the rest their positions. */
void dg_seats_fill(struct dg_scheduler *scheduler);

/* Acts on what the seat's job made of its step. */
void dg_seat_end_step(struct dg_scheduler *scheduler, struct dg_seat *seat, enum dg_next next);

/* Takes note that the sequence has moved on, after the job itself encoded `encoded` tokens. */
void dg_seat_track_prompt(struct dg_scheduler *scheduler, struct dg_seat *seat, uint32_t encoded);

/* Frees the seat. Its job is finished, or goes back to its queue. */
void dg_seat_finish(struct dg_scheduler *scheduler, struct dg_seat *seat);
void dg_seat_preempt(struct dg_scheduler *scheduler, struct dg_seat *seat);

#endif
