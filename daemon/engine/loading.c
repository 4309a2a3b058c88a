/* A failed load is tried again a few times, ever more rarely, since a balancer sends no job to a daemon that
 * has failed. After that only a job or a reload tries it. */
#include "daemon/engine/loading.h"

#include <stdlib.h>

#include "base/clock.h"
#include "daemon/common/log.h"
#include "daemon/engine/device_choice.h"
#include "daemon/engine/placement.h"

enum { LOAD_REPORT_MS = 100, FIRST_RETRY_MS = 10000, MOST_RETRIES = 5 };

static bool report_loading(void *user, uint64_t done, uint64_t total)
{
    struct dg_engine *engine = user;
    double now = dg_now_ms();
    bool tuning = engine->backend && engine->backend->tuning;
    if (tuning && !engine->status.tuning)
        dg_log("tuning the kernels for this GPU, which takes up to a minute, once");
    engine->status.tuning = tuning;
    if (now - engine->last_report_ms >= LOAD_REPORT_MS) {
        engine->last_report_ms = now;
        engine->status.load_done = done;
        engine->status.load_total = total;
        dg_engine_collect(engine, 0);
        dg_engine_publish(engine);
        DG_EACH (link, &engine->arrivals) {
            if (DG_CONTAINER(link, struct dg_note, link)->kind == DG_NOTE_JOB)
                dg_job_report(dg_job_of(link), DG_STAGE_LOADING, done, total);
        }
    }
    return !dg_engine_interrupted(engine);
}

void dg_engine_unload(struct dg_engine *engine)
{
    dg_scheduler_destroy(engine->scheduler);
    dg_networks_destroy(engine->networks);
    dg_soft_cache_destroy(engine->soft_cache);
    if (engine->backend)
        engine->backend->ops->close(engine->backend);
    engine->scheduler = NULL;
    engine->networks = NULL;
    engine->soft_cache = NULL;
    engine->backend = NULL;
    engine->status.state = engine->status.failure[0] ? DG_ENGINE_FAILED : DG_ENGINE_IDLE;
}

static int open_and_load(struct dg_engine *engine, bool retunes, struct dg_error *error)
{
    struct dg_engine_status *status = &engine->status;
    const struct dg_model *model = engine->files->model;
    if (dg_model_files_check_unchanged(engine->files, error))
        return -1;
    struct dg_backend *backend = engine->backend =
        dg_place(&status->plan, &engine->settings, engine->files, error);
    if (!backend)
        return -1;
    dg_log("device: %s, %s tier", backend->device->name, backend->device->tier);
    status->state = DG_ENGINE_LOADING;
    snprintf(status->device, sizeof status->device, "%s", backend->device->name);
    snprintf(status->fallback, sizeof status->fallback, "%s", backend->device->fallback);
    status->total_bytes = backend->device->total_bytes;
    status->accelerated = backend->device->accelerated;
    dg_memory_plan_log(&status->plan, backend, model);
    snprintf(status->tier, sizeof status->tier, "%s", backend->device->tier);
    dg_engine_publish(engine);
    backend->retune = retunes;
    if (dg_device_add_helper(backend, model, &status->plan.capacity, &engine->settings, error) ||
        backend->ops->load(backend, model, &status->plan.capacity, report_loading, engine, error) ||
        dg_model_files_check_unchanged(engine->files, error))
        return -1;
    engine->networks = dg_networks_create(engine->files->networks, backend->device, &status->plan,
                                          engine->settings.threads, status->networks);
    engine->soft_cache = dg_soft_cache_create(engine->networks, model->hidden);
    if (engine->networks && engine->soft_cache)
        engine->scheduler =
            dg_scheduler_create(&status->plan.capacity, model->window, &engine->finished, &status->totals);
    if (!engine->scheduler)
        return dg_fail(error, DG_NO_MEMORY, "no memory for the cache's tables");
    dg_scheduler_set_supplier(engine->scheduler, dg_soft_cache_supply, engine->soft_cache);
    return 0;
}

static int load(struct dg_engine *engine, bool retunes, struct dg_fault *fault)
{
    double start = dg_now_ms();
    struct dg_error error;
    if (engine->status.state != DG_ENGINE_FAILED) /* which lasts until there is a plan */
        engine->status.state = DG_ENGINE_LOADING;
    engine->last_report_ms = 0;
    report_loading(engine, 0, engine->files->model->weight_bytes);
    if (open_and_load(engine, retunes, &error)) {
        dg_engine_unload(engine);
        return dg_refuse_for(fault, &error);
    }
    engine->status.state = DG_ENGINE_READY;
    engine->status.failure[0] = '\0';
    engine->status.loads++;
    engine->status.load_done = engine->status.load_total;
    engine->last_work_ms = dg_now_ms();
    dg_log("ready: %s, loaded in %.1f s", engine->files->model->name, (engine->last_work_ms - start) / 1e3);
    return 0;
}

/* Takes up the model's file as it is now. The jobs that were made from the old one then turn out stale. */
static int reopen(struct dg_engine *engine, struct dg_fault *fault)
{
    struct dg_error error;
    struct dg_load_command *command = calloc(1, sizeof *command);
    if (!command)
        return dg_refuse_for_memory(fault);
    command->files = dg_model_files_open_at_rest(&engine->settings, &error);
    if (!command->files) {
        free(command);
        return dg_refuse(fault, DG_CODE_INTERNAL,
                         "the model's file has changed, and cannot be used yet: %.400s", error.message);
    }
    dg_log("%s has changed, and was opened again", command->files->path);
    engine->files = command->files;
    command->note.kind = DG_NOTE_COMMAND;
    command->files_taken = true;
    dg_mailbox_post(engine->outbox, &command->note);
    return 0;
}

/* Where an earlier load worked, a lack of memory or a lost device may pass, and keeps its code. */
static void note_failure(struct dg_engine *engine, struct dg_fault *fault)
{
    if (!engine->status.loads || fault->code == DG_CODE_BAD_REQUEST || fault->code == DG_CODE_UNSUPPORTED)
        fault->code = DG_CODE_LOAD_FAILED;
    if (!engine->status.failure[0])
        engine->retries = 0;
    snprintf(engine->status.failure, sizeof engine->status.failure, "%s", fault->message);
    engine->status.state = DG_ENGINE_FAILED;
    engine->failed_ms = dg_now_ms();
}

/* A service whose first load fails stays, so that it can say why and take a reload. Just after boot it stops
 * for want of a device, since only a new start lets a late driver's files into its sandbox. */
static bool outlives(const struct dg_engine *engine, const struct dg_fault *fault)
{
    return engine->status.loads ||
           (engine->is_service && !(fault->code == DG_CODE_UNSUPPORTED && dg_device_may_be_late()));
}

void dg_engine_load_for_jobs(struct dg_engine *engine)
{
    struct dg_fault fault;
    bool changed =
        engine->follows_file && dg_model_files_check_unchanged(engine->files, &(struct dg_error){0});
    if ((!(changed && reopen(engine, &fault)) && !load(engine, false, &fault)) ||
        dg_engine_interrupted(engine))
        return;
    bool stays = outlives(engine, &fault);
    note_failure(engine, &fault);
    if (stays) {
        dg_log_error("cannot load: %s", fault.message);
        dg_engine_refuse_arrivals(engine, &fault, false);
    } else {
        engine->failure = fault;
        engine->stopping = true;
    }
}

/* A GPU's driver may have come up, or been mended, since the load. Each command looks only once. */
static bool finds_gpu(const struct dg_engine *engine, struct dg_load_command *command)
{
    bool wants_gpu = engine->settings.device == DG_DEVICE_AUTO || engine->status.fallback[0];
    if (!wants_gpu || engine->status.accelerated)
        return false;
    if (!command->sought_gpu) {
        struct dg_backend *backend =
            dg_place(&(struct dg_memory_plan){0}, &command->settings, engine->files, &(struct dg_error){0});
        command->sought_gpu = true;
        command->found_gpu = backend && backend->device->accelerated;
        if (backend)
            backend->ops->close(backend);
    }
    return command->found_gpu;
}

static bool keeps_backend(const struct dg_engine *engine, struct dg_load_command *command)
{
    return command->files && !command->tunes && engine->backend &&
           dg_model_files_same_file(engine->files, command->files) &&
           dg_settings_load_alike(&engine->settings, &command->settings) && !finds_gpu(engine, command);
}

bool dg_engine_disturbs_jobs(const struct dg_engine *engine, struct dg_load_command *command)
{
    return !keeps_backend(engine, command) ||
           command->settings.exact_conditioning != engine->settings.exact_conditioning;
}

/* If the new settings fail, the old ones stay, and the next job loads them again. */
static void reload(struct dg_engine *engine, struct dg_load_command *command)
{
    const struct dg_model_files *old_files = engine->files;
    struct dg_settings old_settings = engine->settings;
    bool same_file = dg_model_files_same_file(old_files, command->files);
    bool kept = keeps_backend(engine, command);
    engine->settings = command->settings;
    if (kept)
        return;
    dg_engine_unload(engine);
    struct dg_memory_plan old_plan = engine->status.plan;
    engine->files = same_file ? old_files : command->files;
    if (load(engine, command->tunes, &command->fault)) {
        dg_log_error("cannot reload: %s", command->fault.message);
        engine->files = old_files;
        engine->settings = old_settings;
        engine->status.plan = old_plan;
    }
    command->files_taken = engine->files != old_files;
}

void dg_engine_run_command(struct dg_engine *engine, struct dg_load_command *command)
{
    if (command->files) {
        reload(engine, command);
    } else if (engine->backend) {
        dg_engine_unload(engine);
        dg_log("unloaded on request");
    } else {
        engine->retries = MOST_RETRIES; /* the device is wanted for something else */
    }
    dg_engine_publish(engine);
    dg_mailbox_post(engine->outbox, &command->note);
}

bool dg_engine_await_retry(struct dg_engine *engine)
{
    if (engine->status.state != DG_ENGINE_FAILED || engine->retries >= MOST_RETRIES)
        return false;
    double left_ms = engine->failed_ms + (FIRST_RETRY_MS << engine->retries) - dg_now_ms();
    if (left_ms > 0) {
        dg_engine_collect(engine, left_ms);
    } else {
        engine->retries++;
        dg_engine_load_for_jobs(engine);
    }
    return true;
}
