/* The scheduler decides which jobs run. A job needs a seat to run: one of the device's self-conditioning
 * slots, and cache pages for all of its tokens. Until then it waits in the queue of its priority. Higher
 * priorities are seated first, and within one the user and then the client that hold the fewest seats, equals
 * in turn. A job may take the seat of one with a lower priority, which goes back to its queue and later
 * starts its open block over from whatever the cache has kept.
 *
 * Nobody waits for ever. A queue that has stood still for long is starving, and goes first. Its job may
 * take the seat of any job that has had its time slice, and is then sheltered: others cannot take its seat
 * until it has finished a block. So is a job that keeps losing seats with nothing to show for them.
 * Waiting is counted in batches, so the rules hold on a device of any speed.
 *
 * The vision tower may be held up by another network's job, for as long as a drawing takes. A job that needs
 * it then stands aside: it waits in its queue, and others pass it until its next images have been made.
 *
 * When a job ends, its seat may stay with a tail: the reply's last whole pages, which are encoded at the
 * lowest priority for the conversation's next turn. Any job may take a tail's seat.
 *
 * Between calls, each job is in exactly one of a queue, a seat and the list of finished jobs. A seated
 * job's sequence has pages for all of its tokens, so a batch never runs out of them. Whatever may let
 * another job sit down sets `seating_due`. */
#include "daemon/engine/scheduler_internal.h"

#include <stdlib.h>
#include <sys/param.h>

#include "base/clock.h"
#include "daemon/common/log.h"

enum {
    STARVING_BATCHES = 64,    /* a queue that has stood still so long goes first */
    DESPERATE_BATCHES = 1024, /* and after so long it bars the way until there is room for it */
    MOST_SETBACKS = 3,        /* a job that has lost so many seats in vain keeps the next */
    TIME_SLICE_STEPS = 256,   /* what a job may run before a starving one takes its seat */
    TIME_SLICE_TOKENS = 2048, /* the same for a job that goes left to right, whose steps are far shorter */
    INTERACTIVE_MEMORY_MS = 30000,
};

struct dg_scheduler *dg_scheduler_create(const struct dg_capacity *capacity, uint32_t window,
                                         struct dg_link *finished, struct dg_totals *totals)
{
    struct dg_scheduler *scheduler = malloc(sizeof *scheduler);
    if (!scheduler)
        return NULL;
    size_t entries = dg_pages_for(capacity->context);
    uint32_t spare = capacity->image_rows != 0;
    *scheduler = (struct dg_scheduler){
        .capacity = *capacity,
        .finished = finished,
        .totals = totals,
        .cache = dg_kv_cache_create(capacity->global_pages - spare, capacity->sliding_pages - spare, window),
        .seats = calloc(capacity->slots, sizeof *scheduler->seats),
        .page_tables = calloc(2 * entries * capacity->slots, sizeof *scheduler->page_tables),
        .order = calloc(capacity->slots, sizeof *scheduler->order),
        .segments = calloc(capacity->segments, sizeof *scheduler->segments),
        .spans = calloc(capacity->image_rows + 1, sizeof *scheduler->spans),
    };
    if (!capacity->usual_rows)
        scheduler->capacity.usual_rows = capacity->batch_rows;
    if (!scheduler->cache || !scheduler->seats || !scheduler->page_tables || !scheduler->order ||
        !scheduler->segments || !scheduler->spans) {
        dg_scheduler_destroy(scheduler);
        return NULL;
    }
    for (uint32_t i = 0; i < capacity->slots; i++) {
        scheduler->seats[i].sequence.global_pages = scheduler->page_tables + 2 * entries * i;
        scheduler->seats[i].sequence.sliding_pages = scheduler->page_tables + 2 * entries * i + entries;
    }
    for (int priority = 0; priority < DG_PRIORITY_COUNT; priority++)
        dg_list_init(&scheduler->waiting[priority]);
    return scheduler;
}

void dg_scheduler_destroy(struct dg_scheduler *scheduler)
{
    if (!scheduler)
        return;
    dg_kv_cache_destroy(scheduler->cache);
    free(scheduler->seats);
    free(scheduler->page_tables);
    free(scheduler->order);
    free(scheduler->segments);
    free(scheduler->spans);
    free(scheduler);
}

void dg_scheduler_set_supplier(struct dg_scheduler *scheduler, dg_supply_fn *supply, void *user)
{
    scheduler->supply = supply;
    scheduler->supplier = user;
}

void dg_scheduler_hold_up_images(struct dg_scheduler *scheduler, bool held_up)
{
    scheduler->images_held_up = held_up;
}

struct dg_kv_cache_usage dg_scheduler_cache_usage(const struct dg_scheduler *scheduler)
{
    return dg_kv_cache_usage(scheduler->cache);
}

bool dg_scheduler_busy(const struct dg_scheduler *scheduler)
{
    for (int priority = 0; priority < DG_PRIORITY_COUNT; priority++)
        if (!dg_list_empty(&scheduler->waiting[priority]))
            return true;
    return scheduler->occupied > 0;
}

static void enqueue(struct dg_scheduler *scheduler, struct dg_text_job *job)
{
    job->waiting_since = scheduler->batches;
    dg_list_append(&scheduler->waiting[job->base.priority], &job->base.note.link);
    scheduler->seating_due = true;
}

void dg_scheduler_add(struct dg_scheduler *scheduler, struct dg_text_job *job)
{
    if (job->base.priority == DG_INTERACTIVE)
        scheduler->interactive_until_ms = dg_now_ms() + INTERACTIVE_MEMORY_MS;
    job->base.stage = DG_STAGE_LOADING; /* until it has been told its position */
    enqueue(scheduler, job);
}

/* Leaving a seat */

static void supply(const struct dg_scheduler *scheduler, struct dg_text_job *job, uint32_t from, uint32_t to)
{
    if (job && job->images.count)
        scheduler->supply(scheduler->supplier, job, from, to);
}

static void finish_job(struct dg_scheduler *scheduler, struct dg_text_job *job)
{
    supply(scheduler, job, 0, 0);
    scheduler->totals->output_tokens += job->base.output_tokens;
    dg_list_append(scheduler->finished, &job->base.note.link);
    scheduler->seating_due = true;
}

/* Returns the job, or NULL for a tail. */
static struct dg_text_job *vacate(struct dg_scheduler *scheduler, struct dg_seat *seat)
{
    struct dg_text_job *job = dg_seat_holds_tail(seat) ? NULL : seat->job;
    supply(scheduler, job, 0, 0);
    dg_kv_cache_close(scheduler->cache, &seat->sequence);
    dg_tokens_free(&seat->tail.tokens);
    seat->job = NULL;
    seat->encoding = 0;
    seat->step = NULL;
    scheduler->occupied--;
    scheduler->seating_due = true;
    return job;
}

void dg_seat_finish(struct dg_scheduler *scheduler, struct dg_seat *seat)
{
    struct dg_text_job *job = vacate(scheduler, seat);
    if (job)
        finish_job(scheduler, job);
}

/* A job that is seated in every pause never goes hungry, yet may never get further: its open block starts
 * over, and its pages may be evicted meanwhile. */
static void count_setback(const struct dg_seat *seat)
{
    struct dg_text_job *job = seat->job;
    job->setbacks += seat->steps ? !seat->between_blocks : seat->sequence.position <= job->furthest;
    job->furthest = MAX(job->furthest, seat->sequence.position);
}

void dg_seat_preempt(struct dg_scheduler *scheduler, struct dg_seat *seat)
{
    count_setback(seat);
    struct dg_text_job *job = vacate(scheduler, seat);
    if (!job)
        return;
    scheduler->totals->preemptions++;
    enqueue(scheduler, job);
}

static void end_jobs(struct dg_scheduler *scheduler, const struct dg_fault *fault_for_all)
{
    for (uint32_t i = 0; i < scheduler->capacity.slots; i++) {
        struct dg_seat *seat = &scheduler->seats[i];
        if (!seat->job || !(fault_for_all || seat->job->base.cancelled))
            continue;
        if (fault_for_all)
            seat->job->base.fault = *fault_for_all;
        dg_seat_finish(scheduler, seat);
    }
    for (int priority = 0; priority < DG_PRIORITY_COUNT; priority++) {
        DG_EACH (link, &scheduler->waiting[priority]) {
            struct dg_text_job *job = dg_text_job_of(dg_job_of(link));
            if (!(fault_for_all || job->base.cancelled))
                continue;
            if (fault_for_all)
                job->base.fault = *fault_for_all;
            dg_list_remove(link);
            finish_job(scheduler, job);
        }
    }
}

void dg_scheduler_drop_cancelled(struct dg_scheduler *scheduler)
{
    end_jobs(scheduler, NULL);
}

void dg_scheduler_fail_all(struct dg_scheduler *scheduler, const struct dg_fault *fault)
{
    end_jobs(scheduler, fault);
    dg_kv_cache_clear(scheduler->cache);
}

/* Holding a seat */

void dg_seat_track_prompt(struct dg_scheduler *scheduler, struct dg_seat *seat, uint32_t encoded)
{
    struct dg_text_job *job = seat->job;
    if (dg_seat_holds_tail(seat) || job->base.prompt_done_ms != 0)
        return;
    uint32_t position = seat->sequence.position, done = MIN(position, job->base.prompt_tokens);
    if (job->base.stage == DG_STAGE_PROMPT && done == job->base.prompt_done)
        return;
    job->encoded_tokens += encoded;
    job->base.cached_tokens = MIN(done, position - MIN(position, job->encoded_tokens));
    job->base.prompt_done = done;
    dg_job_report(&job->base, DG_STAGE_PROMPT, done, job->base.prompt_tokens);
    if (done < job->base.prompt_tokens)
        return;
    job->base.prompt_done_ms = dg_now_ms();
    scheduler->totals->prompt_tokens += job->base.prompt_tokens;
    scheduler->totals->cached_tokens += job->base.cached_tokens;
}

static bool fits(const struct dg_scheduler *scheduler, const struct dg_sequence *sequence,
                 const struct dg_text_job *job)
{
    return dg_kv_cache_fits(scheduler->cache, sequence, job->tokens.ids, (uint32_t)job->tokens.count);
}

static void open_block(struct dg_scheduler *scheduler, struct dg_seat *seat)
{
    struct dg_text_job *job = seat->job;
    uint32_t length = (uint32_t)job->tokens.count;
    dg_kv_cache_extend(scheduler->cache, &seat->sequence, job->tokens.ids, length);
    job->ops->begin(job, scheduler->capacity.context - length);
    seat->between_blocks = true;
}

/* The next turn of a conversation repeats this reply, so its whole pages are worth encoding meanwhile. */
static void leave_tail(struct dg_scheduler *scheduler, struct dg_seat *seat)
{
    struct dg_text_job *job = seat->job;
    job->tokens.count -= job->tokens.count % DG_PAGE_TOKENS;
    if (job->base.fault.code || job->tokens.count <= seat->sequence.length ||
        !fits(scheduler, &seat->sequence, job)) {
        dg_seat_finish(scheduler, seat);
        return;
    }
    seat->sequence.encodes_last = false;
    dg_kv_cache_extend(scheduler->cache, &seat->sequence, job->tokens.ids, (uint32_t)job->tokens.count);
    if (seat->sequence.position == seat->sequence.length ||
        dg_images_from(&job->images, seat->sequence.position) < job->images.count) {
        dg_seat_finish(scheduler, seat);
        return;
    }
    seat->sequence.images = (struct dg_images){0};
    seat->tail = (struct dg_text_job){.tokens = job->tokens, .base.priority = DG_BACKGROUND};
    seat->job = &seat->tail;
    job->tokens = (struct dg_tokens){0};
    finish_job(scheduler, job);
}

void dg_seat_end_step(struct dg_scheduler *scheduler, struct dg_seat *seat, enum dg_next next)
{
    struct dg_text_job *job = seat->job;
    seat->steps++;
    seat->between_blocks = next == DG_NEXT_COMMIT;
    if (next == DG_NEXT_FINISH || job->base.fault.code) {
        leave_tail(scheduler, seat);
    } else if (next == DG_NEXT_COMMIT) {
        job->setbacks = 0;
        if (dg_has_canvas(job) ||
            seat->steps % DG_PAGE_TOKENS == 0) { /* left to right, a page counts as a block */
            seat->sheltered = false;
            scheduler->seating_due = true;
        }
        if (fits(scheduler, &seat->sequence, job))
            open_block(scheduler, seat);
        else
            dg_seat_preempt(scheduler, seat);
    }
}

/* Getting a seat */

/* The seats of the job's user, and then those of its client, as one number to compare. */
static uint64_t seats_held(const struct dg_scheduler *scheduler, const struct dg_text_job *job)
{
    uint64_t of_user = 0, of_client = 0;
    for (uint32_t i = 0; i < scheduler->capacity.slots; i++) {
        const struct dg_seat *seat = &scheduler->seats[i];
        if (!seat->job || dg_seat_holds_tail(seat))
            continue;
        of_user += seat->job->base.user == job->base.user;
        of_client += seat->job->base.client == job->base.client;
    }
    return of_user << 32 | of_client;
}

/* The earliest job of those who hold the fewest seats, or NULL. */
static struct dg_text_job *next_in_queue(const struct dg_scheduler *scheduler, enum dg_priority priority)
{
    struct dg_text_job *next = NULL;
    uint64_t fewest = UINT64_MAX;
    DG_EACH (link, &scheduler->waiting[priority]) {
        struct dg_text_job *job = dg_text_job_of(dg_job_of(link));
        if (job->stands_aside || (next && job->base.client == next->base.client))
            continue;
        uint64_t seats = seats_held(scheduler, job);
        if (seats < fewest) {
            fewest = seats;
            next = job;
        }
        if (!fewest)
            break;
    }
    return next;
}

/* For how many batches the job's queue has stood still with the job in it. */
static uint64_t hunger(const struct dg_scheduler *scheduler, const struct dg_text_job *job)
{
    return scheduler->batches - MAX(job->waiting_since, scheduler->last_seated[job->base.priority]);
}

static bool may_displace(const struct dg_scheduler *scheduler, const struct dg_text_job *job,
                         const struct dg_seat *seat)
{
    if (!seat->job)
        return false;
    if (dg_seat_holds_tail(seat))
        return true;
    if (seat->sheltered)
        return false;
    if (job->base.priority < seat->job->base.priority)
        return true;
    return hunger(scheduler, job) >= STARVING_BATCHES && seat->between_blocks &&
           seat->steps >= (dg_has_canvas(seat->job) ? TIME_SLICE_STEPS : TIME_SLICE_TOKENS);
}

/* The greater, the less is lost by emptying the seat. */
static uint64_t expendability(const struct dg_seat *seat)
{
    uint64_t rank = dg_seat_holds_tail(seat) ? DG_PRIORITY_COUNT : seat->job->base.priority;
    return rank << 32 | (UINT32_MAX - seat->sequence.position);
}

/* Empties one seat for the job, but only if emptying all that it may would be sure to make room. */
static bool displace_one(struct dg_scheduler *scheduler, const struct dg_text_job *job, bool has_pages)
{
    struct dg_pool_usage pool = dg_kv_cache_usage(scheduler->cache).global;
    uint32_t obtainable = pool.free + pool.cached;
    struct dg_seat *victim = NULL;
    for (uint32_t i = 0; i < scheduler->capacity.slots; i++) {
        struct dg_seat *seat = &scheduler->seats[i];
        if (!may_displace(scheduler, job, seat))
            continue;
        if (!has_pages)
            obtainable += dg_kv_cache_exclusive(scheduler->cache, &seat->sequence);
        if (!victim || expendability(seat) > expendability(victim))
            victim = seat;
    }
    if (!victim ||
        !(has_pages || dg_seat_holds_tail(victim) || obtainable >= dg_pages_for((uint32_t)job->tokens.count)))
        return false;
    dg_seat_preempt(scheduler, victim);
    return true;
}

static bool try_to_seat(struct dg_scheduler *scheduler, struct dg_text_job *job)
{
    for (;;) {
        bool has_pages =
            fits(scheduler, &(struct dg_sequence){.space = job->cache_space, .images = job->images}, job);
        if (has_pages && scheduler->occupied < scheduler->capacity.slots)
            break;
        if (!displace_one(scheduler, job, has_pages))
            return false;
    }
    struct dg_seat *seat = scheduler->seats;
    while (seat->job)
        seat++;
    dg_list_remove(&job->base.note.link);
    dg_job_end_turn(&job->base, &scheduler->waiting[job->base.priority]);
    scheduler->occupied++;
    seat->job = job;
    seat->steps = 0;
    seat->rank = dg_rank_when_seated(scheduler->batches);
    seat->sequence.space = job->cache_space;
    seat->sequence.images = job->images;
    seat->sheltered = hunger(scheduler, job) >= STARVING_BATCHES || job->setbacks >= MOST_SETBACKS;
    seat->sequence.encodes_last = !dg_has_canvas(job);
    seat->sequence.points[DG_POINT_HINT] = job->branch;
    seat->sequence.points[DG_POINT_PROMPT] = job->base.prompt_tokens;
    scheduler->last_seated[job->base.priority] = scheduler->batches;
    if (job->base.started_ms == 0)
        job->base.started_ms = dg_now_ms();
    open_block(scheduler, seat);
    dg_seat_track_prompt(scheduler, seat, 0);
    return true;
}

/* Nobody overtakes a job that lacks room, or small jobs could keep a large one out for ever. */
static bool seat_next(struct dg_scheduler *scheduler)
{
    struct dg_text_job *first = NULL, *hungriest = NULL;
    for (int priority = 0; priority < DG_PRIORITY_COUNT; priority++) {
        struct dg_text_job *job = next_in_queue(scheduler, (enum dg_priority)priority);
        if (!first)
            first = job;
        if (job && (!hungriest || hunger(scheduler, job) > hunger(scheduler, hungriest)))
            hungriest = job;
    }
    if (!first || !hungriest)
        return false;
    if (hungriest != first && hunger(scheduler, hungriest) >= STARVING_BATCHES) {
        if (try_to_seat(scheduler, hungriest))
            return true;
        if (hunger(scheduler, hungriest) >= DESPERATE_BATCHES)
            return false;
    }
    return try_to_seat(scheduler, first);
}

static void report_queue_positions(struct dg_scheduler *scheduler)
{
    uint64_t position = 0;
    for (int priority = 0; priority < DG_PRIORITY_COUNT; priority++) {
        DG_EACH (link, &scheduler->waiting[priority]) {
            position++;
            if (dg_job_of(link)->stage != DG_STAGE_QUEUED)
                dg_job_report(dg_job_of(link), DG_STAGE_QUEUED, 0, position);
        }
    }
}

/* Images */

bool dg_has_vectors(const struct dg_scheduler *scheduler, const struct dg_images *images, uint32_t position)
{
    for (uint32_t i = dg_images_from(images, position);
         i < images->count && images->placed[i].span.start < position + scheduler->capacity.usual_rows; i++)
        if (!images->placed[i].span.vectors)
            return false;
    return true;
}

/* Asks for the images of the job's next batch, and returns whether it has them. */
static bool supply_batch(const struct dg_scheduler *scheduler, struct dg_text_job *job, uint32_t position)
{
    supply(scheduler, job, position, position + scheduler->capacity.usual_rows);
    return dg_has_vectors(scheduler, &job->images, position);
}

static void supply_seats(struct dg_scheduler *scheduler)
{
    for (struct dg_seat *seat = scheduler->seats; seat < scheduler->seats + scheduler->capacity.slots;
         seat++) {
        struct dg_text_job *job = seat->job;
        if (!job || !job->images.count)
            continue;
        bool ready = supply_batch(scheduler, job, seat->sequence.position);
        if (job->base.fault.code) {
            dg_seat_finish(scheduler, seat);
        } else if (!ready && scheduler->images_held_up) {
            job->stands_aside = true;
            job->resumes_at = seat->sequence.position;
            dg_seat_preempt(scheduler, seat);
        }
    }
}

/* Each keeps its images from then until it is seated, so that a second drawing cannot send it back. */
static void supply_those_aside(struct dg_scheduler *scheduler)
{
    for (int priority = 0; priority < DG_PRIORITY_COUNT; priority++) {
        DG_EACH (link, &scheduler->waiting[priority]) {
            struct dg_text_job *job = dg_text_job_of(dg_job_of(link));
            if (!job->stands_aside)
                continue;
            job->stands_aside = !supply_batch(scheduler, job, job->resumes_at);
            scheduler->seating_due |= !job->stands_aside;
            if (job->base.fault.code) {
                dg_list_remove(link);
                finish_job(scheduler, job);
            }
        }
    }
}

void dg_seats_fill(struct dg_scheduler *scheduler)
{
    do {
        if (scheduler->seating_due) {
            while (seat_next(scheduler)) {
            }
            report_queue_positions(scheduler);
            scheduler->seating_due = false;
        }
        supply_seats(scheduler);
        supply_those_aside(scheduler);
    } while (scheduler->seating_due);
}
