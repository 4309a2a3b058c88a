/* The engine is the one thread that uses the device. Its loop collects jobs and commands from the inbox,
 * hands the jobs to the scheduler or to the networks, and runs one batch or one step. With nothing to do it
 * waits, and unloads the model if that lasts too long, or before the machine sleeps. The next job loads it
 * again.
 *
 * Arrivals are taken in order. A command that would disturb running jobs waits for them, and whatever
 * arrived after it waits too. A job that was made from a model which has since been replaced comes back as
 * stale, and its submitter makes it again.
 *
 * A client that is behind with its reading is paused. Its networks' jobs are set aside between their passes,
 * and the engine carries on as if it had not got them. When the pause ends they arrive again.
 *
 * These hold between batches:
 *
 * - Each job and each command goes back through the outbox exactly once, also when the engine stops, and
 *   only after a status that counts it has been published.
 * - The back end, the scheduler and the networks exist together, or none does.
 * - A failed batch fails its own jobs and empties the cache. If the back end is spoilt, it fails every job
 *   that has been admitted and unloads the model. So does a network's step that loses the device.
 * - The engine never waits for a client. It shares only the mailboxes, the fields under `lock`, and atomic
 *   fields. */
#include "daemon/engine/engine.h"

#include <stdlib.h>
#include <string.h>

#include "base/clock.h"
#include "daemon/common/log.h"
#include "daemon/engine/loading.h"

enum { LONGEST_SLEEP_MS = 60000 }; /* in case no word of waking comes; the clock stands still in sleep */
static const double STEP_MEAN_WEIGHT = 0.125;

static void admit_text(struct dg_engine *engine, struct dg_text_job *job)
{
    uint32_t context = engine->status.plan.capacity.context;
    uint32_t image_rows = engine->status.plan.capacity.image_rows;
    job->base.stale = job->base.files != engine->files || job->assumed_context > context;
    if (job->base.stale || dg_text_job_check_context(job, context) ||
        dg_text_job_check_images(job, image_rows ? image_rows - DG_ROWS_BESIDE_IMAGE : 0))
        dg_list_append(&engine->finished, &job->base.note.link);
    else
        dg_scheduler_add(engine->scheduler, job);
}

/* A job that was paused outlives a change of the other files, since it cannot be made again. */
static void admit_net(struct dg_engine *engine, struct dg_net_job *job)
{
    const struct dg_network_file *file = &engine->files->networks[job->network];
    if (dg_network_file_same(file, &job->base.files->networks[job->network])) {
        dg_networks_add(engine->networks, job, &engine->finished);
        return;
    }
    if (job->base.started_ms == 0)
        job->base.stale = true;
    else
        dg_fault_set(&job->base.fault, DG_CODE_LOAD_FAILED,
                     "the %s network was replaced while this request waited for its client",
                     file->kind->name);
    dg_list_append(&engine->finished, &job->base.note.link);
}

static void admit(struct dg_engine *engine, struct dg_job *job)
{
    if (job->kind == DG_NET_JOB)
        admit_net(engine, dg_net_job_of(job));
    else
        admit_text(engine, dg_text_job_of(job));
}

static void take_arrivals(struct dg_engine *engine)
{
    while (!dg_list_empty(&engine->arrivals) && !dg_engine_interrupted(engine)) {
        struct dg_load_command *command = dg_engine_next_command(engine);
        if (command) {
            if (dg_engine_busy(engine) && dg_engine_disturbs_jobs(engine, command))
                return;
            dg_list_remove(&command->note.link);
            dg_engine_run_command(engine, command);
        } else if (engine->scheduler) {
            admit(engine, dg_job_of(dg_list_take(&engine->arrivals)));
        } else {
            dg_engine_load_for_jobs(engine);
        }
    }
}

static void count_batch(struct dg_engine *engine, const struct dg_batch *batch, double start, double end)
{
    struct dg_engine_status *status = &engine->status;
    status->batches++;
    status->device_ms += end - start;
    if (engine->last_batch_end_ms != 0)
        status->host_ms += start - engine->last_batch_end_ms;
    engine->last_work_ms = engine->last_batch_end_ms = end;
    for (uint32_t i = 0; i < batch->segment_count; i++)
        if (!dg_segment_is_step(&batch->segments[i]))
            return;
    status->step_ms += (end - start - status->step_ms) * (status->step_ms == 0 ? 1 : STEP_MEAN_WEIGHT);
}

static void fail_admitted(struct dg_engine *engine, const struct dg_fault *fault)
{
    dg_scheduler_fail_all(engine->scheduler, fault);
    dg_networks_fail_all(engine->networks, fault);
}

static void let_finished_start_over(struct dg_engine *engine)
{
    DG_EACH (link, &engine->finished) {
        dg_job_of(link)->may_start_over = true;
    }
}

static void recover(struct dg_engine *engine, const struct dg_error *error, bool backend_is_spoilt)
{
    struct dg_fault fault;
    dg_fault_from_error(&fault, error);
    dg_log_error("a batch failed: %s", error->message);
    if (backend_is_spoilt) {
        fail_admitted(engine, &fault);
        dg_engine_unload(engine);
        return;
    }
    if (fault.code == DG_CODE_BAD_REQUEST) /* requests are checked long before */
        fault.code = DG_CODE_INTERNAL;
    dg_scheduler_fail_batch(engine->scheduler, &fault);
}

static void tell(void *scheduler)
{
    dg_scheduler_tell(scheduler);
}

static void run_batch(struct dg_engine *engine)
{
    pthread_mutex_lock(&engine->lock);
    struct dg_observation observation = engine->requested;
    pthread_mutex_unlock(&engine->lock);

    struct dg_profile profile;
    struct dg_batch batch = {.exact_conditioning = engine->settings.exact_conditioning,
                             .meanwhile = tell,
                             .user = engine->scheduler};
    if (observation.observer) {
        profile = (struct dg_profile){0};
        batch.profile = &profile;
    }
    if (!dg_scheduler_plan(engine->scheduler, &batch))
        return;
    dg_engine_publish(engine);
    if (!engine->backend->overlaps)
        tell(engine->scheduler);

    struct dg_error error;
    double start = dg_now_ms();
    if (engine->backend->ops->run(engine->backend, &batch, &error)) {
        recover(engine, &error, error.kind == DG_DEVICE_LOST || error.kind == DG_INTERNAL);
        return;
    }
    if (!engine->backend->copies_weights && dg_model_files_check_unchanged(engine->files, &error)) {
        recover(engine, &error, true);
        let_finished_start_over(engine);
        return;
    }
    count_batch(engine, &batch, start, dg_now_ms());
    if (observation.observer)
        observation.observer(observation.user, &batch);
    dg_scheduler_absorb(engine->scheduler);
}

static void run_step(struct dg_engine *engine, enum dg_network_id id)
{
    struct dg_error error;
    dg_engine_publish(engine);
    double start = dg_now_ms();
    int result = dg_networks_step(engine->networks, id, &error);
    engine->last_work_ms = dg_now_ms();
    engine->last_batch_end_ms = 0;
    engine->status.device_ms += engine->last_work_ms - start;
    if (result)
        recover(engine, &error, true);
}

static void take_turn(struct dg_engine *engine)
{
    dg_networks_unload_idle(engine->networks, dg_now_ms());
    dg_soft_cache_tidy(engine->soft_cache);
    dg_scheduler_hold_up_images(engine->scheduler, dg_networks_held_up(engine->networks, DG_VISION));
    enum dg_network_id id = dg_networks_next_turn(engine->networks, dg_scheduler_priority(engine->scheduler));
    if (id == DG_NETWORK_COUNT)
        run_batch(engine);
    else
        run_step(engine, id);
}

/* Waits for something to arrive, and frees the device if that takes too long. */
static void rest(struct dg_engine *engine)
{
    engine->last_batch_end_ms = 0;
    if (dg_engine_await_retry(engine))
        return;
    if (engine->soft_cache)
        dg_soft_cache_tidy(engine->soft_cache);
    double networks_ms =
        engine->networks ? dg_networks_unload_idle(engine->networks, dg_now_ms()) : DG_FOREVER;
    dg_engine_publish(engine);
    if (!engine->backend || !engine->settings.idle_unload_s) {
        dg_engine_collect(engine, networks_ms);
        return;
    }
    double left_ms = engine->last_work_ms + engine->settings.idle_unload_s * 1e3 - dg_now_ms();
    if (left_ms > 0) {
        dg_engine_collect(engine, networks_ms > 0 && networks_ms < left_ms ? networks_ms : left_ms);
        return;
    }
    dg_engine_unload(engine);
    dg_log("unloaded after %u s without work", engine->settings.idle_unload_s);
}

/* Sleep waits only a few seconds, so running jobs end at once. New ones wait until the machine has woken. */
static void sleep_through(struct dg_engine *engine)
{
    dg_engine_publish(engine);
    if (engine->backend) {
        struct dg_fault fault;
        dg_fault_set(&fault, DG_CODE_DEVICE_LOST, "the machine went to sleep");
        fail_admitted(engine, &fault);
        let_finished_start_over(engine);
        dg_log("unloading, since the machine is about to sleep");
    }
    dg_engine_unload(engine);
    dg_engine_publish(engine);
    engine->must_unload = false;
    dg_mailbox_post(engine->outbox, NULL);
    double end_ms = dg_now_ms() + LONGEST_SLEEP_MS;
    for (double left_ms;
         engine->asleep && !dg_engine_interrupted(engine) && (left_ms = end_ms - dg_now_ms()) > 0;) {
        dg_engine_collect(engine, left_ms);
        dg_engine_publish(engine);
    }
}

static void refuse_everything(struct dg_engine *engine)
{
    struct dg_fault fault = engine->failure;
    if (!fault.code)
        (void)dg_refuse_for_shutdown(&fault);
    if (engine->scheduler)
        fail_admitted(engine, &fault);
    dg_engine_collect(engine, 0);
    dg_list_move(&engine->arrivals, &engine->paused);
    dg_engine_refuse_arrivals(engine, &fault, true);
}

static void *run(void *user)
{
    struct dg_engine *engine = user;
    while (!engine->stopping) {
        dg_engine_collect(engine, 0);
        if (engine->must_unload) {
            sleep_through(engine);
            continue;
        }
        if (atomic_exchange(&engine->must_load, false) && !engine->backend &&
            engine->status.state != DG_ENGINE_FAILED)
            dg_engine_load_for_jobs(engine);
        take_arrivals(engine);
        dg_engine_set_paused_aside(engine);
        if (dg_engine_busy(engine)) {
            take_turn(engine);
            continue;
        }
        dg_engine_publish(engine);
        if (!dg_engine_interrupted(engine) && !engine->must_load && dg_list_empty(&engine->arrivals))
            rest(engine);
    }
    refuse_everything(engine);
    dg_engine_unload(engine);
    dg_mailbox_post(engine->outbox, &engine->stopped);
    return NULL;
}

/* The other thread's side */

static void destroy(struct dg_engine *engine)
{
    dg_mailbox_destroy(&engine->inbox);
    pthread_mutex_destroy(&engine->lock);
    free(engine);
}

struct dg_engine *dg_engine_start(const struct dg_settings *settings, const struct dg_model_files *files,
                                  enum dg_engine_role role, struct dg_mailbox *outbox, struct dg_error *error)
{
    struct dg_engine *engine = malloc(sizeof *engine);
    if (!engine) {
        dg_error_set(error, DG_NO_MEMORY, "no memory for the engine");
        return NULL;
    }
    enum dg_engine_state state = role == DG_ENGINE_ON_DEMAND ? DG_ENGINE_IDLE : DG_ENGINE_LOADING;
    *engine = (struct dg_engine){.outbox = outbox,
                                 .must_load = state == DG_ENGINE_LOADING,
                                 .published.state = state,
                                 .status.state = state,
                                 .lock = PTHREAD_MUTEX_INITIALIZER,
                                 .settings = *settings,
                                 .files = files,
                                 .is_service = role != DG_ENGINE_PROGRAM,
                                 .stopped.kind = DG_NOTE_STOPPED};
    dg_mailbox_init(&engine->inbox, NULL, NULL);
    dg_list_init(&engine->pauses);
    dg_list_init(&engine->arrivals);
    dg_list_init(&engine->paused);
    dg_list_init(&engine->finished);
    int cause = pthread_create(&engine->thread, NULL, run, engine);
    if (!cause)
        return engine;
    dg_error_set(error, DG_NO_MEMORY, "cannot start the engine's thread: %s", strerror(cause));
    destroy(engine);
    return NULL;
}

void dg_engine_submit(struct dg_engine *engine, struct dg_job *job)
{
    job->note.kind = DG_NOTE_JOB;
    job->outbox = engine->outbox;
    job->stage = DG_STAGE_QUEUED;
    job->submitted_ms = dg_now_ms();
    dg_mailbox_post(&engine->inbox, &job->note);
}

void dg_engine_command(struct dg_engine *engine, struct dg_load_command *command)
{
    command->note.kind = DG_NOTE_COMMAND;
    dg_mailbox_post(&engine->inbox, &command->note);
}

void dg_engine_cancel(struct dg_engine *engine, struct dg_job *job)
{
    job->cancelled = true;
    dg_mailbox_post(&engine->inbox, NULL);
}

void dg_engine_withdraw(struct dg_engine *engine, struct dg_load_command *command)
{
    command->withdrawn = true;
    dg_mailbox_post(&engine->inbox, NULL);
}

void dg_engine_pause(struct dg_engine *engine, struct dg_pause *pause, bool holds)
{
    if (holds == pause->holds)
        return;
    pause->holds = holds;
    pthread_mutex_lock(&engine->lock);
    if (holds)
        dg_list_append(&engine->pauses, &pause->link);
    else
        dg_list_remove(&pause->link);
    pthread_mutex_unlock(&engine->lock);
    dg_mailbox_post(&engine->inbox, NULL);
}

void dg_engine_preload(struct dg_engine *engine)
{
    engine->must_load = true;
    dg_mailbox_post(&engine->inbox, NULL);
}

void dg_engine_sleep(struct dg_engine *engine, bool sleeps)
{
    engine->asleep = sleeps;
    if (sleeps)
        engine->must_unload = true;
    dg_mailbox_post(&engine->inbox, NULL);
}

bool dg_engine_sleeps(struct dg_engine *engine)
{
    return engine->asleep && !engine->must_unload;
}

void dg_engine_follow_file(struct dg_engine *engine)
{
    engine->follows_file = true;
}

void dg_engine_status(struct dg_engine *engine, struct dg_engine_status *status)
{
    pthread_mutex_lock(&engine->lock);
    *status = engine->published;
    pthread_mutex_unlock(&engine->lock);
}

bool dg_engine_advances(struct dg_engine *engine, uint64_t *pulse)
{
    uint64_t before = *pulse;
    *pulse = engine->pulse;
    return engine->waiting || *pulse != before;
}

void dg_engine_observe(struct dg_engine *engine, dg_observer_fn *observer, void *user)
{
    pthread_mutex_lock(&engine->lock);
    engine->requested = (struct dg_observation){observer, user};
    pthread_mutex_unlock(&engine->lock);
}

void dg_engine_stop(struct dg_engine *engine)
{
    engine->stopping = true;
    dg_mailbox_post(&engine->inbox, NULL);
}

int dg_engine_join(struct dg_engine *engine, struct dg_fault *fault)
{
    pthread_join(engine->thread, NULL);
    refuse_everything(engine);
    *fault = engine->failure;
    destroy(engine);
    return fault->code ? -1 : 0;
}
