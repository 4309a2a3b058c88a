#include "daemon/engine/engine_state.h"

static struct dg_load_command *command_of(struct dg_note *note)
{
    return DG_CONTAINER(note, struct dg_load_command, note);
}

struct dg_load_command *dg_engine_next_command(struct dg_engine *engine)
{
    if (dg_list_empty(&engine->arrivals))
        return NULL;
    struct dg_note *note = DG_CONTAINER(engine->arrivals.next, struct dg_note, link);
    return note->kind == DG_NOTE_COMMAND ? command_of(note) : NULL;
}

bool dg_engine_busy(const struct dg_engine *engine)
{
    return engine->scheduler && (dg_scheduler_busy(engine->scheduler) || dg_networks_busy(engine->networks));
}

bool dg_engine_interrupted(const struct dg_engine *engine)
{
    return engine->stopping || engine->must_unload;
}

void dg_engine_publish(struct dg_engine *engine)
{
    struct dg_engine_status *status = &engine->status;
    status->busy = dg_engine_busy(engine);
    struct dg_load_command *next = dg_engine_next_command(engine);
    status->draining = !next || !status->busy ? NULL : next->files ? "reload" : "unload";
    status->cache =
        engine->scheduler ? dg_scheduler_cache_usage(engine->scheduler) : (struct dg_kv_cache_usage){0};
    status->device_bytes = engine->backend ? engine->backend->device_bytes : 0;
    status->host_bytes = engine->backend ? engine->backend->host_bytes : 0;
    for (int id = 0; id < DG_NETWORK_COUNT; id++)
        *(status->networks[id].on_cpu || status->networks[id].offloaded ? &status->host_bytes
                                                                        : &status->device_bytes) +=
            status->networks[id].bytes;
    status->experts = engine->backend ? engine->backend->experts : (struct dg_expert_counts){0};
    pthread_mutex_lock(&engine->lock);
    engine->published = *status;
    pthread_mutex_unlock(&engine->lock);
    engine->pulse++;
    for (struct dg_link *link; (link = dg_list_take(&engine->finished));)
        dg_job_return(dg_job_of(link));
}

void dg_engine_set_paused_aside(struct dg_engine *engine)
{
    if (!engine->networks)
        return;
    pthread_mutex_lock(&engine->lock);
    DG_EACH (link, &engine->pauses) {
        dg_networks_withdraw(engine->networks, DG_CONTAINER(link, struct dg_pause, link)->client,
                             &engine->paused);
    }
    pthread_mutex_unlock(&engine->lock);
}

/* Under the lock. */
static bool stays_paused(const struct dg_engine *engine, const struct dg_job *job)
{
    DG_EACH (link, &engine->pauses) {
        if (DG_CONTAINER(link, struct dg_pause, link)->client == job->client)
            return !job->cancelled;
    }
    return false;
}

static void resume_jobs(struct dg_engine *engine)
{
    struct dg_link *first = engine->arrivals.next;
    pthread_mutex_lock(&engine->lock);
    DG_EACH (link, &engine->paused) {
        if (stays_paused(engine, dg_job_of(link)))
            continue;
        dg_list_remove(link);
        dg_list_append(first, link); /* in a ring, that puts it before `first` */
    }
    pthread_mutex_unlock(&engine->lock);
}

void dg_engine_collect(struct dg_engine *engine, double wait_ms)
{
    engine->waiting = wait_ms != 0;
    bool rung = dg_mailbox_collect(&engine->inbox, &engine->arrivals, wait_ms);
    engine->waiting = false;
    if (!rung)
        return;
    resume_jobs(engine);
    if (engine->scheduler) {
        dg_scheduler_drop_cancelled(engine->scheduler);
        dg_networks_drop_cancelled(engine->networks);
    }
    DG_EACH (link, &engine->arrivals) {
        struct dg_note *note = DG_CONTAINER(link, struct dg_note, link);
        if (note->kind == DG_NOTE_JOB && dg_job_of(link)->cancelled) {
            dg_list_remove(link);
            dg_list_append(&engine->finished, link);
        } else if (note->kind == DG_NOTE_COMMAND && command_of(note)->withdrawn) {
            dg_list_remove(link);
            dg_fault_set(&command_of(note)->fault, DG_CODE_BAD_REQUEST, "it was withdrawn");
            dg_mailbox_post(engine->outbox, note);
        }
    }
}

void dg_engine_refuse_arrivals(struct dg_engine *engine, const struct dg_fault *fault, bool all)
{
    DG_EACH (link, &engine->arrivals) {
        struct dg_note *note = DG_CONTAINER(link, struct dg_note, link);
        if (note->kind == DG_NOTE_COMMAND && !all)
            break;
        dg_list_remove(link);
        if (note->kind == DG_NOTE_COMMAND) {
            command_of(note)->fault = *fault;
            dg_mailbox_post(engine->outbox, note);
        } else {
            dg_job_of(link)->fault = *fault;
            dg_list_append(&engine->finished, link);
        }
    }
    dg_engine_publish(engine);
}
