/* A job for one of the networks on the layer runtime. It takes no seat and no page, and each network runs
 * one at a time. A method's job embeds this struct, and sends its events with dg_job_post(). */
#ifndef DG_DAEMON_ENGINE_NET_JOB_H
#define DG_DAEMON_ENGINE_NET_JOB_H

#include "daemon/common/settings.h"
#include "daemon/engine/job.h"
#include "model/nn/nn.h"

struct dg_net_job;

/* Both run on the engine thread, and get the runtime and what the open() of the network's kind returned. */
struct dg_net_job_ops {
    /* Does about 30 ms of work, such as one dg_nn_step(). Returns 1 if more is left, 0, or -1. A job that
     * sets its own `fault` ends too. */
    int (*step)(struct dg_net_job *job, struct dg_nn *nn, void *network, struct dg_error *error);
    /* Frees its own lists and states. Called when a job that has had a step yields, or ends in any way. */
    void (*release)(struct dg_net_job *job, struct dg_nn *nn, void *network);
};

struct dg_net_job {
    struct dg_job base;
    const struct dg_net_job_ops *ops;
    enum dg_network_id network;
    bool yields; /* set by a step after which nothing of the job is in the network, so others may go first */

    /* The engine's own. */
    struct dg_link *finished; /* where it goes when it ends */
};

static inline struct dg_net_job *dg_net_job_of(const struct dg_job *job)
{
    return DG_CONTAINER(job, struct dg_net_job, base);
}

#endif
