/* The engine's inside, as its parts share it. Calls run one way: engine.c, loading.c, and then this. Engine
 * thread only. */
#ifndef DG_DAEMON_ENGINE_ENGINE_STATE_H
#define DG_DAEMON_ENGINE_ENGINE_STATE_H

#include "daemon/engine/engine_types.h"
#include "daemon/engine/soft_tokens.h"

struct dg_observation {
    dg_observer_fn *observer;
    void *user;
};

struct dg_engine {
    pthread_t thread;
    struct dg_mailbox inbox, *outbox;
    atomic_bool stopping, waiting, follows_file, asleep;
    atomic_bool must_load, must_unload; /* the engine thread clears these */
    _Atomic uint64_t pulse;             /* rises with each batch and each report of a load */

    pthread_mutex_t lock; /* for these three */
    struct dg_engine_status published;
    struct dg_observation requested;
    struct dg_link pauses; /* that hold */

    /* The rest is the engine thread's. */
    struct dg_settings settings;
    const struct dg_model_files *files;
    struct dg_backend *backend; /* all NULL while unloaded */
    struct dg_scheduler *scheduler;
    struct dg_networks *networks;
    struct dg_soft_cache *soft_cache;
    struct dg_link arrivals; /* notes that wait for a load or behind a command */
    struct dg_link paused;   /* jobs that arrive again when their clients' pauses end */
    struct dg_link finished; /* jobs to return once the status counts them */
    struct dg_engine_status status;
    double last_work_ms, last_report_ms;
    double last_batch_end_ms; /* 0 after a pause */
    struct dg_note stopped;
    bool is_service;
    struct dg_fault failure; /* of the first load, if that stops the engine */
    uint32_t retries;        /* since a load last succeeded */
    double failed_ms;
};

/* The first of the arrivals, if that is a command. */
struct dg_load_command *dg_engine_next_command(struct dg_engine *engine);

bool dg_engine_busy(const struct dg_engine *engine);

/* Whether something cannot wait for jobs or for a load. */
bool dg_engine_interrupted(const struct dg_engine *engine);

/* Publishes the status, and then returns the finished jobs. */
void dg_engine_publish(struct dg_engine *engine);

/* Waits up to `wait_ms` for the inbox, adds its notes to the arrivals, and ends what has been cancelled.
 * Paused jobs that may go on become the first arrivals. */
void dg_engine_collect(struct dg_engine *engine, double wait_ms);

/* Takes the jobs of paused clients out of the networks' queues. */
void dg_engine_set_paused_aside(struct dg_engine *engine);

/* Fails the jobs that have arrived, up to the first command; or with `all`, everything. */
void dg_engine_refuse_arrivals(struct dg_engine *engine, const struct dg_fault *fault, bool all);

#endif
