/* The engine thread: owns the back end, loads and unloads it, and runs batches and the networks' steps. It
 * takes jobs and commands in the order given, and never waits for a client. Call these functions from one
 * other thread.
 */
#ifndef DG_DAEMON_ENGINE_ENGINE_H
#define DG_DAEMON_ENGINE_ENGINE_H

#include "daemon/engine/engine_types.h"

struct dg_engine;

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
void dg_engine_observe(struct dg_engine *engine, dg_observer_fn *observer, void *user);

/* Has the engine fail all that it holds, free the device, and post DG_NOTE_STOPPED. */
void dg_engine_stop(struct dg_engine *engine);

/* After DG_NOTE_STOPPED: posts back whatever was submitted too late, and frees the engine. Returns 0, or -1
 * with `fault` filled if it stopped because its first load failed. */
int dg_engine_join(struct dg_engine *engine, struct dg_fault *fault);

#endif
