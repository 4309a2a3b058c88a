/* Runs the jobs of the networks beside the language model, and decides whether one of them or a batch has the
 * device next. Engine thread only. */
#ifndef DG_DAEMON_ENGINE_NETWORKS_H
#define DG_DAEMON_ENGINE_NETWORKS_H

#include "daemon/engine/memory_plan.h"
#include "daemon/engine/net_job.h"
#include "daemon/engine/network_files.h"

struct dg_networks;

/* What `status` shows of one. The counts outlive the networks. */
struct dg_network_status {
    bool loaded, on_cpu;
    bool offloaded; /* it runs on a GPU, with its weights in host memory */
    uint64_t bytes; /* of its weights, while it is loaded */
    uint64_t loads, jobs;
};

/* What the usable networks would take, with their largest jobs. */
struct dg_network_needs dg_networks_needs(const struct dg_network_file files[DG_NETWORK_COUNT],
                                          struct dg_device *device);

/* All that it is given outlives it. `threads` is the setting. Returns NULL when memory runs out. */
struct dg_networks *dg_networks_create(const struct dg_network_file files[DG_NETWORK_COUNT],
                                       struct dg_device *device, const struct dg_memory_plan *plan,
                                       uint32_t threads, struct dg_network_status status[DG_NETWORK_COUNT]);
/* Accepts NULL. No job may be left. */
void dg_networks_destroy(struct dg_networks *networks);

/* Its network is usable. The job is appended to `finished` once it has ended. */
void dg_networks_add(struct dg_networks *networks, struct dg_net_job *job, struct dg_link *finished);
/* Moves the client's waiting jobs to the end of `out`, to be added again. Those behind a running job of the
 * client stay, so that they keep their order if it yields. So do the tower's, which have no outbox and may
 * serve other clients too. */
void dg_networks_withdraw(struct dg_networks *networks, uint64_t client, struct dg_link *out);
void dg_networks_drop_cancelled(struct dg_networks *networks);
void dg_networks_fail_all(struct dg_networks *networks, const struct dg_fault *fault);
bool dg_networks_busy(const struct dg_networks *networks);

/* Whether the network cannot begin a job until another network's job has left it room. */
bool dg_networks_held_up(const struct dg_networks *networks, enum dg_network_id id);

/* `batch` is the priority that a batch would have, or DG_PRIORITY_COUNT if it would be empty. Returns the
 * network whose turn it is, or DG_NETWORK_COUNT if it is the batch's. */
enum dg_network_id dg_networks_next_turn(struct dg_networks *networks, enum dg_priority batch);

/* One step of that network's job, or of its load. A failure ends only jobs of that network. Returns -1, with
 * `error` filled, if it has also spoilt the device. */
int dg_networks_step(struct dg_networks *networks, enum dg_network_id id, struct dg_error *error);

/* Unloads those that have long been idle. Returns how soon to call again, or DG_FOREVER. */
double dg_networks_unload_idle(struct dg_networks *networks, double now_ms);

#endif
