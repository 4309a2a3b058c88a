/* The memory plan: how a device's memory is divided between batches, the context and the cache. */
#ifndef DG_DAEMON_ENGINE_MEMORY_PLAN_H
#define DG_DAEMON_ENGINE_MEMORY_PLAN_H

#include "model/gemma/backend.h"

struct dg_memory_plan {
    struct dg_capacity capacity;
    uint64_t budget;     /* what the daemon may take */
    uint64_t bytes;      /* what it will */
    uint64_t host_bytes; /* and at least, for experts on the host */

    uint32_t
        favoured_experts; /* of each layer's, those kept on the device at the cost of a shorter context */

    uint64_t network_bytes; /* of the budget, set aside for the other networks */
    bool networks_on_host;  /* their weights, for which the GPU has no room */
};

/* What the other networks ask of a plan. */
struct dg_network_needs {
    uint64_t bytes;                       /* for the largest of them */
    uint32_t image_tokens;                /* of the largest image that a batch should hold, or 0 */
    uint64_t offloaded_bytes, host_bytes; /* for the vision tower alone, with its weights in host memory */
};

/* `vram` and `context` are the settings, 0 where left to the plan. Returns 0, or -1 with `error` filled. */
int dg_memory_plan_make(struct dg_memory_plan *plan, const struct dg_backend *backend,
                        const struct dg_model *model, uint64_t vram, uint32_t context,
                        struct dg_error *error);

/* Makes that plan again, from the same arguments, with room for the other networks. */
void dg_memory_plan_add_networks(struct dg_memory_plan *plan, const struct dg_backend *backend,
                                 const struct dg_model *model, uint64_t vram, uint32_t context,
                                 struct dg_network_needs needs);

void dg_memory_plan_log(const struct dg_memory_plan *plan, const struct dg_backend *backend,
                        const struct dg_model *model);

#endif
