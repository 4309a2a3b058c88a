/* The engine thread: owns the back end, loads and unloads it, and runs batches and the networks' steps. It
 * takes jobs and commands in the order given, and never waits for a client. Call these functions from one
 * other thread.
 */
#ifndef DG_DAEMON_ENGINE_ENGINE_H
#define DG_DAEMON_ENGINE_ENGINE_H

#include "daemon/common/settings.h"
#include "daemon/engine/memory_plan.h"
#include "daemon/engine/model_files.h"
#include "daemon/engine/networks.h"
#include "daemon/engine/scheduler.h"

struct dg_engine;

enum dg_engine_state { DG_ENGINE_LOADING, DG_ENGINE_READY, DG_ENGINE_IDLE, DG_ENGINE_FAILED };

/* A snapshot. It is taken before a job or a command is handed back, so whoever holds the result finds it
 * counted here. */
struct dg_engine_status {
    enum dg_engine_state state;
    bool busy, accelerated;
    const char *draining; /* "reload" or "unload" while one waits for running jobs; else NULL */
    uint64_t load_done, load_total;
    bool tuning;                /* the load's second part, whose progress is in milliseconds */
    char device[256], tier[32]; /* empty until a device has been opened */
    char fallback[512];         /* the back end's */
    char failure[512];          /* why the latest load failed, until one succeeds */
    uint64_t total_bytes, device_bytes, host_bytes;
    struct dg_memory_plan plan; /* the latest; zeros before the first */
    struct dg_kv_cache_usage cache;
    struct dg_expert_counts experts; /* since the load */
    struct dg_totals totals;
    struct dg_network_status networks[DG_NETWORK_COUNT];
    uint64_t loads, batches;   /* that succeeded */
    double device_ms, host_ms; /* spent in batches, and between those that follow one another */
    double step_ms;            /* a moving mean over the batches that held only steps */
};

/* Runs once the jobs before it have finished, and those after it wait; but a reload that changes nothing for
 * them runs at once. */
struct dg_load_command {
    struct dg_note note;
    struct dg_model_files *files; /* NULL to unload; else load these under `settings` */
    struct dg_settings settings;
    atomic_bool withdrawn;
    bool tunes;                 /* load again in any case, and time the kernels anew */
    bool sought_gpu, found_gpu; /* the engine's own */

    bool files_taken; /* the engine uses `files` from now on, and is done with the old ones */
    struct dg_fault fault;
};

enum dg_engine_role {
    DG_ENGINE_PROGRAM,   /* loads at once, and stops if that fails */
    DG_ENGINE_SERVICE,   /* loads at once, and stays if that fails */
    DG_ENGINE_ON_DEMAND, /* a service that loads for its first job */
};

/* The caller keeps the files alive while the engine uses them. Returns NULL on failure. */
struct dg_engine *dg_engine_start(const struct dg_settings *settings, const struct dg_model_files *files,
                                  enum dg_engine_role role, struct dg_mailbox *outbox,
                                  struct dg_error *error);

/* Each comes back through the outbox, with the `owner` of its note unchanged. Not after dg_engine_stop(). */
void dg_engine_submit(struct dg_engine *engine, struct dg_job *job);
void dg_engine_command(struct dg_engine *engine, struct dg_load_command *command);

/* Ends a submitted job before the next batch or step. */
void dg_engine_cancel(struct dg_engine *engine, struct dg_job *job);
/* Fails a submitted command, unless it has begun. */
void dg_engine_withdraw(struct dg_engine *engine, struct dg_load_command *command);

/* The caller's, for one client. It stays in place while it holds. */
struct dg_pause {
    struct dg_link link;
    uint64_t client;
    bool holds;
};

/* While a client is paused, its networks' jobs neither begin nor go on after they have yielded. Nothing waits
 * for them, not even a command. */
void dg_engine_pause(struct dg_engine *engine, struct dg_pause *pause, bool holds);

/* Loads the model without a job, unless a load has failed. */
void dg_engine_preload(struct dg_engine *engine);

/* With true, the engine fails its running jobs, frees the device and rings the outbox, after which
 * dg_engine_sleeps() holds. It then does nothing until it is told false. */
void dg_engine_sleep(struct dg_engine *engine, bool sleeps);
bool dg_engine_sleeps(struct dg_engine *engine);

/* From now on the engine opens the model's file again when a load finds it changed in place. It hands the new
 * files over in a command without an owner, which the receiver frees. */
void dg_engine_follow_file(struct dg_engine *engine);

void dg_engine_status(struct dg_engine *engine, struct dg_engine_status *status);

/* Whether the engine waits for work, or has moved on since `*pulse` was set here. */
bool dg_engine_advances(struct dg_engine *engine, uint64_t *pulse);

/* While `observer` is not NULL, batches are profiled and then shown to it, on the engine thread. */
typedef void dg_observer_fn(void *user, const struct dg_batch *batch);
void dg_engine_observe(struct dg_engine *engine, dg_observer_fn *observer, void *user);

/* Has the engine fail all that it holds, free the device, and post DG_NOTE_STOPPED. */
void dg_engine_stop(struct dg_engine *engine);

/* After DG_NOTE_STOPPED: posts back whatever was submitted too late, and frees the engine. Returns 0, or -1
 * with `fault` filled if it stopped because its first load failed. */
int dg_engine_join(struct dg_engine *engine, struct dg_fault *fault);

#endif
