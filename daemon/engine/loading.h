/* Loads, reloads and unloads the engine's model. Engine thread only. */
#ifndef DG_DAEMON_ENGINE_LOADING_H
#define DG_DAEMON_ENGINE_LOADING_H

#include "daemon/engine/engine_state.h"

/* If it fails, so do the jobs that wait for it. */
void dg_engine_load_for_jobs(struct dg_engine *engine);

/* No job may be left. It may be unloaded already. */
void dg_engine_unload(struct dg_engine *engine);

/* Whether the command must wait until the running jobs have finished. */
bool dg_engine_disturbs_jobs(const struct dg_engine *engine, struct dg_load_command *command);
/* Runs it, and hands it back. */
void dg_engine_run_command(struct dg_engine *engine, struct dg_load_command *command);

/* Returns false unless a failed load is to be tried again. Then it does that, or waits until it is due or
 * something arrives. */
bool dg_engine_await_retry(struct dg_engine *engine);

#endif
