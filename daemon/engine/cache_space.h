/* Requests share what is cached, such as pages and images, only within one cache space. */
#ifndef DG_DAEMON_ENGINE_CACHE_SPACE_H
#define DG_DAEMON_ENGINE_CACHE_SPACE_H

#include <stdbool.h>
#include <stdint.h>
#include <string.h>

/* It has no padding. */
struct dg_cache_space {
    uint64_t user;
    uint64_t name[3]; /* the start of its SHA-256; zeros for the space that the user's clients start in */
};

static inline bool dg_cache_space_equal(struct dg_cache_space a, struct dg_cache_space b)
{
    return !memcmp(&a, &b, sizeof a);
}

/* For tables in which a collision costs only time. */
static inline uint64_t dg_cache_space_hash(struct dg_cache_space space)
{
    return space.user ^ space.name[0];
}

#endif
