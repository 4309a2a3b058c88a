/* What passes between the engine and its caller, besides jobs. */
#ifndef DG_DAEMON_ENGINE_ENGINE_TYPES_H
#define DG_DAEMON_ENGINE_ENGINE_TYPES_H

#include "daemon/common/settings.h"
#include "daemon/engine/memory_plan.h"
#include "daemon/engine/model_files.h"
#include "daemon/engine/networks.h"
#include "daemon/engine/scheduler.h"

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

/* The caller keeps one for each client. It stays in place while it holds. */
struct dg_pause {
    struct dg_link link;
    uint64_t client;
    bool holds;
};

typedef void dg_observer_fn(void *user, const struct dg_batch *batch);

#endif
