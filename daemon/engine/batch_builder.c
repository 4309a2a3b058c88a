/* Fills each batch from the seated jobs, and hands out what it computed. A batch is one pass over the
 * weights, so the more jobs share it the cheaper it is for each; but nothing can interrupt it. So a batch
 * has a budget of work as well as of rows, which is smaller when an interactive job may have to wait for
 * it.
 *
 * The budget goes to the highest priority that has a seat, and there first to whoever was served longest
 * ago. A lower priority gets a small share in every few batches. While any job of the top priority is
 * generating, prompts get only a part of the budget, so that a long one does not stall the replies.
 *
 * An image is never cut, so to the first job it counts as a page, and may take the batch past its usual rows.
 * A seat whose next images have no soft tokens yet sits out, until the tower has made them.
 *
 * A seat adds at most two segments: tokens to encode, and then a step, if that leaves none to encode. The
 * first job gets a page or a step whatever it costs, so no batch is empty. Seats do not change between
 * planning a batch and absorbing it, which is why `order` can be kept from one to the other. */
#include <assert.h>
#include <math.h>
#include <sys/param.h>

#include "base/clock.h"
#include "daemon/common/log.h"
#include "daemon/engine/scheduler_internal.h"

/* Work is counted in rows at the start of a context, which take about 25 µs each on an H100. Attention makes
 * a row cost one more for every so many tokens before it. */
static const double TOKENS_PER_EXTRA_ROW = 43000;

enum {
    FULL_WORK = 3000,          /* a batch of about 75 ms */
    GENTLE_WORK = 1152,        /* about 30 ms, where an interactive job may have to wait for it */
    SHARED_WORK = 512,         /* for prompts, while others wait on their steps */
    LOWER_PRIORITY_WORK = 256, /* for a job of a lower priority */
};

/* What the batch can still take. */
struct room {
    uint32_t rows, output_rows;
    uint32_t spare_rows; /* for an image */
    double work, prompt_work;
};

static uint32_t pending(const struct dg_seat *seat)
{
    return seat->sequence.length - seat->sequence.position;
}

/* Whether it is in the middle of its reply, with at most a block to commit. */
static bool is_generating(const struct dg_seat *seat)
{
    return seat->job->base.steps && pending(seat) <= seat->job->width + DG_PAGE_TOKENS;
}

static bool is_ready(const struct dg_scheduler *scheduler, const struct dg_seat *seat)
{
    return dg_has_vectors(scheduler, &seat->sequence.images, seat->sequence.position);
}

static struct dg_segment *add_segment(struct dg_scheduler *scheduler, struct dg_batch *batch,
                                      const struct dg_seat *seat, uint32_t start)
{
    struct dg_segment *segment = &scheduler->segments[batch->segment_count++];
    *segment = (struct dg_segment){.start = start,
                                   .global_pages = seat->sequence.global_pages,
                                   .sliding_pages = seat->sequence.sliding_pages,
                                   .slot = DG_NO_SLOT,
                                   .temperature = 1};
    return segment;
}

/* Returns its rows. */
static uint32_t add_encoding(struct dg_scheduler *scheduler, struct dg_batch *batch, struct dg_seat *seat,
                             uint32_t most)
{
    seat->encoding = dg_kv_cache_claim(scheduler->cache, &seat->sequence, most);
    if (!seat->encoding)
        return 0;
    struct dg_segment *segment = add_segment(scheduler, batch, seat, seat->sequence.position);
    segment->mode = DG_ENCODE;
    segment->count = seat->encoding + seat->sequence.overhang;
    segment->tokens = seat->job->tokens.ids + segment->start;
    segment->images = scheduler->spans + scheduler->span_count;
    const struct dg_images *images = &seat->sequence.images;
    for (uint32_t i = dg_images_from(images, segment->start);
         i < images->count && images->placed[i].span.start < segment->start + segment->count; i++)
        scheduler->spans[scheduler->span_count + segment->image_count++] = images->placed[i].span;
    scheduler->span_count += segment->image_count;
    return segment->count;
}

/* Without a canvas, the step is part of the seat's encoding, which was added just before. */
static void add_step(struct dg_scheduler *scheduler, struct dg_batch *batch, struct dg_seat *seat)
{
    assert(dg_has_canvas(seat->job) || seat->encoding);
    if (dg_has_canvas(seat->job))
        add_segment(scheduler, batch, seat, seat->sequence.length)->slot =
            (uint32_t)(seat - scheduler->seats);
    seat->step = &scheduler->segments[batch->segment_count - 1];
    seat->job->ops->fill(seat->job, seat->step);
}

/* Adds as much of the seat's work as there is room for, and returns whether that is any. With `insist`, a
 * page or a step goes in whatever work it is, so that the dearest job still moves. */
static bool serve(struct dg_scheduler *scheduler, struct dg_batch *batch, struct dg_seat *seat,
                  struct room *room, bool insist)
{
    double row_work = 1 + seat->sequence.position / TOKENS_PER_EXTRA_ROW;
    bool generating = is_generating(seat);
    bool rides = !dg_has_canvas(seat->job) && !dg_seat_holds_tail(seat); /* its step, on its last token */
    if (pending(seat)) {
        double work = generating ? room->work : MIN(room->work, room->prompt_work);
        uint32_t least = insist ? dg_kv_cache_least_claim(&seat->sequence) : 0;
        uint32_t most = (uint32_t)MAX(work / row_work, least);
        uint32_t lacking = least > DG_PAGE_TOKENS ? least - MIN(least, room->rows) : 0;
        if (rides && !room->output_rows)
            most = MIN(most, pending(seat) - 1);
        uint32_t rows =
            add_encoding(scheduler, batch, seat, MIN(most, room->rows + MIN(lacking, room->spare_rows)));
        room->spare_rows -= rows - MIN(rows, room->rows);
        room->rows -= MIN(rows, room->rows);
        room->work -= rows * row_work;
        room->prompt_work -= generating ? 0 : rows * row_work;
    }
    uint32_t width = seat->job->width;
    bool affordable = rides || width * row_work <= room->work || (insist && seat->encoding <= DG_PAGE_TOKENS);
    if (!dg_seat_holds_tail(seat) && seat->encoding == pending(seat) && affordable &&
        width <= MIN(room->rows, room->output_rows)) {
        add_step(scheduler, batch, seat);
        room->rows -= width;
        room->output_rows -= MAX(width, 1);
        room->work -= width * row_work;
    }
    if (!seat->encoding && !seat->step)
        return false;
    seat->rank = dg_rank_when_served(scheduler->batches + 1);
    scheduler->last_served[seat->job->base.priority] = scheduler->batches + 1;
    return true;
}

/* Whether all that it needs is one row, for its next token. */
static bool is_decoding(const struct dg_seat *seat)
{
    return !dg_has_canvas(seat->job) && seat->job->base.steps && pending(seat) == 1;
}

static bool goes_before(const struct dg_seat *a, const struct dg_seat *b)
{
    if (a->ready != b->ready)
        return a->ready;
    return a->job->base.priority != b->job->base.priority ? a->job->base.priority < b->job->base.priority
                                                          : a->rank < b->rank;
}

/* Returns how many are ready, and those come first. */
static uint32_t sort_seats(struct dg_scheduler *scheduler)
{
    uint32_t count = 0, ready = 0;
    for (uint32_t i = 0; i < scheduler->capacity.slots; i++) {
        struct dg_seat *seat = &scheduler->seats[i];
        if (!seat->job)
            continue;
        seat->ready = is_ready(scheduler, seat);
        ready += seat->ready;
        uint32_t place = count++;
        for (; place && goes_before(seat, scheduler->order[place - 1]); place--)
            scheduler->order[place] = scheduler->order[place - 1];
        scheduler->order[place] = seat;
    }
    return ready;
}

/* Serves one job of each lower priority that has run out of patience. */
static void serve_lower_priorities(struct dg_scheduler *scheduler, struct dg_batch *batch, uint32_t ready,
                                   struct room *room)
{
    bool present[DG_PRIORITY_COUNT] = {false};
    present[scheduler->order[0]->job->base.priority] = true;
    for (uint32_t i = 1; i < ready; i++) {
        enum dg_priority priority = scheduler->order[i]->job->base.priority;
        if (present[priority])
            continue;
        present[priority] = true;
        if (scheduler->batches - scheduler->last_served[priority] < dg_patience(priority))
            continue;
        struct room share = {room->rows, room->output_rows, room->spare_rows, LOWER_PRIORITY_WORK,
                             LOWER_PRIORITY_WORK};
        serve(scheduler, batch, scheduler->order[i], &share, true);
        room->rows = share.rows;
        room->spare_rows = share.spare_rows;
        room->output_rows = share.output_rows;
        room->work -= LOWER_PRIORITY_WORK - share.work;
    }
    for (int priority = 0; priority < DG_PRIORITY_COUNT; priority++)
        if (!present[priority])
            scheduler->last_served[priority] = scheduler->batches + 1;
}

enum dg_priority dg_scheduler_priority(struct dg_scheduler *scheduler)
{
    enum dg_priority top = DG_PRIORITY_COUNT;
    dg_seats_fill(scheduler);
    for (uint32_t i = 0; i < scheduler->capacity.slots; i++)
        if (scheduler->seats[i].job && is_ready(scheduler, &scheduler->seats[i]))
            top = MIN(top, scheduler->seats[i].job->base.priority);
    return top;
}

bool dg_scheduler_plan(struct dg_scheduler *scheduler, struct dg_batch *batch)
{
    batch->segments = scheduler->segments;
    batch->segment_count = scheduler->span_count = 0;
    dg_seats_fill(scheduler);
    uint32_t ready = sort_seats(scheduler);
    if (!ready)
        return false;

    enum dg_priority top = scheduler->order[0]->job->base.priority;
    bool gentle = top != DG_NORMAL || dg_now_ms() < scheduler->interactive_until_ms;
    struct room room = {.rows = scheduler->capacity.usual_rows,
                        .spare_rows = scheduler->capacity.batch_rows - scheduler->capacity.usual_rows,
                        .output_rows = scheduler->capacity.output_rows,
                        .work = gentle ? GENTLE_WORK : FULL_WORK,
                        .prompt_work = FULL_WORK};
    uint32_t peers = 0;
    for (; peers < ready && scheduler->order[peers]->job->base.priority == top; peers++)
        if (is_generating(scheduler->order[peers]))
            room.prompt_work = SHARED_WORK;

    serve_lower_priorities(scheduler, batch, ready, &room);
    /* Single rows go first, or a long prompt would crowd them out of every other batch. */
    for (uint32_t i = 0; i < peers; i++)
        if (is_decoding(scheduler->order[i]))
            serve(scheduler, batch, scheduler->order[i], &room, true);
    for (uint32_t i = 0; i < peers; i++)
        if (!is_decoding(scheduler->order[i]))
            serve(scheduler, batch, scheduler->order[i], &room, i == 0);
    assert(batch->segment_count);
    scheduler->batches++;
    return true;
}

void dg_scheduler_tell(struct dg_scheduler *scheduler)
{
    for (uint32_t i = 0; i < scheduler->occupied; i++) {
        struct dg_text_job *job = scheduler->order[i]->job;
        if (!dg_seat_holds_tail(scheduler->order[i]) && job->ops->tell)
            job->ops->tell(job);
    }
}

static bool has_nan(const struct dg_segment *step)
{
    for (uint32_t row = 0; row < step->outputs; row++)
        if (isnan(step->rows[row].entropy))
            return true;
    return false;
}

void dg_scheduler_absorb(struct dg_scheduler *scheduler)
{
    uint32_t count = scheduler->occupied;
    struct dg_seat **seats = scheduler->order;
    for (uint32_t i = 0; i < count; i++)
        if (seats[i]->encoding)
            dg_kv_cache_advance(scheduler->cache, &seats[i]->sequence, seats[i]->encoding);
    /* Those who share a prefix take hold of its window before any page is given away. */
    for (uint32_t i = 0; i < count; i++) {
        dg_kv_cache_catch_up(scheduler->cache, &seats[i]->sequence);
        dg_seat_track_prompt(scheduler, seats[i], seats[i]->encoding);
        seats[i]->encoding = 0;
    }
    for (uint32_t i = 0; i < count; i++) {
        struct dg_seat *seat = seats[i];
        if (seat->step) {
            if (has_nan(seat->step)) /* the job fails by itself, but its prompt must not fail for good */
                dg_kv_cache_disown(scheduler->cache, &seat->sequence);
            seat->step = NULL;
            seat->job->base.stage = DG_STAGE_GENERATING;
            seat->job->base.steps++;
            scheduler->totals->steps++;
            dg_seat_end_step(scheduler, seat, seat->job->ops->absorb(seat->job));
        } else if (dg_seat_holds_tail(seat) && !pending(seat)) {
            dg_seat_finish(scheduler, seat);
        }
    }
}

void dg_scheduler_fail_batch(struct dg_scheduler *scheduler, const struct dg_fault *fault)
{
    for (uint32_t i = 0; i < scheduler->capacity.slots; i++) {
        struct dg_seat *seat = &scheduler->seats[i];
        if (seat->encoding || seat->step) {
            seat->job->base.fault = *fault;
            dg_seat_finish(scheduler, seat);
        } else if (seat->job) {
            dg_seat_preempt(scheduler, seat);
        }
    }
    dg_kv_cache_clear(scheduler->cache);
}
