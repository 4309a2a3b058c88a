/* Gives seated jobs the soft tokens of their images: from memory if they are recent, and otherwise from the
 * tower. Engine thread only. */
#ifndef DG_DAEMON_ENGINE_SOFT_TOKENS_H
#define DG_DAEMON_ENGINE_SOFT_TOKENS_H

#include "daemon/engine/networks.h"
#include "daemon/engine/text_job.h"

struct dg_soft_cache;

/* `width` is the language model's. Returns NULL when memory runs out. */
struct dg_soft_cache *dg_soft_cache_create(struct dg_networks *networks, uint32_t width);
/* Accepts NULL. The scheduler and the networks have no job left. */
void dg_soft_cache_destroy(struct dg_soft_cache *cache);

/* The scheduler's dg_supply_fn, with a cache for its `user`. */
void dg_soft_cache_supply(void *user, struct dg_text_job *job, uint32_t from, uint32_t to);

/* Between turns: takes in what the tower has made, stops what nobody waits for, and forgets the oldest. */
void dg_soft_cache_tidy(struct dg_soft_cache *cache);

#endif
