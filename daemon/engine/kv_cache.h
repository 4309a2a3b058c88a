/* The KV cache's bookkeeping: which page of the back end holds which tokens. Engine thread only.
 *
 * Full pages form a tree for each space, keyed by their tokens and images, so sequences with a common prefix
 * have the same pages. A page enters the tree before it is encoded; whichever sequence gets there first
 * encodes it for all. Every page has room in the global pool. It has room in the sliding pool only while some
 * sequence's window covers it, and afterwards until that room is needed. */
#ifndef DG_DAEMON_ENGINE_KV_CACHE_H
#define DG_DAEMON_ENGINE_KV_CACHE_H

#include "daemon/engine/cache_space.h"
#include "daemon/engine/image.h"

struct dg_kv_cache;

/* Positions from which a later request is likely to go another way. Their windows are kept longest. */
enum dg_point { DG_POINT_HINT, DG_POINT_FORK, DG_POINT_PROMPT, DG_POINT_END, DG_POINT_COUNT };

/* One request's path through the cache. The caller supplies `space`, `images` and the tables, and zeroes the
 * rest. */
struct dg_sequence {
    struct dg_cache_space space;
    struct dg_images images;                /* borrowed */
    uint32_t *global_pages, *sliding_pages; /* as a segment wants them, with room for the whole context */
    uint32_t length;                        /* tokens that have pages */
    uint32_t position;                      /* of those, how many are encoded */
    uint32_t held_from, held_to;            /* the entries of `sliding_pages` that are in use */
    uint32_t points[DG_POINT_COUNT];        /* the caller may set the hint and the prompt's end */
    bool encodes_last; /* set by a caller that needs the last token's output, which no page keeps */

    /* From a claim until it has been encoded: the soft tokens that follow it and finish an image, and the
     * page that the spare one has displaced for them. */
    uint32_t overhang, displaced;
};

struct dg_pool_usage {
    uint32_t total, free, cached; /* the rest is in use */
};

struct dg_kv_cache_usage {
    struct dg_pool_usage global, sliding;
    uint64_t evictions; /* of global pages */
};

static inline uint32_t dg_pages_for(uint32_t tokens)
{
    return (tokens + DG_PAGE_TOKENS - 1) / DG_PAGE_TOKENS;
}

/* The sliding pool with which `sequences` can be open at once and dg_kv_cache_claim() never runs out. */
uint32_t dg_kv_cache_sliding_need(uint32_t window, uint32_t sequences, uint32_t batch_rows);

/* For images, each of the back end's pools needs a spare page after these. */
struct dg_kv_cache *dg_kv_cache_create(uint32_t global_pages, uint32_t sliding_pages, uint32_t window);
void dg_kv_cache_destroy(struct dg_kv_cache *cache);
/* Forgets everything. No sequence may be open. */
void dg_kv_cache_clear(struct dg_kv_cache *cache);
struct dg_kv_cache_usage dg_kv_cache_usage(const struct dg_kv_cache *cache);

/* Whether there are pages for the sequence to grow to `length` tokens. `tokens` starts at position 0. */
bool dg_kv_cache_fits(const struct dg_kv_cache *cache, const struct dg_sequence *sequence,
                      const int32_t *tokens, uint32_t length);
/* Grows the sequence, which must fit, and catches up. Its position may step back to the start of a page. */
void dg_kv_cache_extend(struct dg_kv_cache *cache, struct dg_sequence *sequence, const int32_t *tokens,
                        uint32_t length);
/* Moves the position past whatever is encoded already, as far as a whole window is at hand. With
 * `encodes_last` it stays short of the last page. */
void dg_kv_cache_catch_up(struct dg_kv_cache *cache, struct dg_sequence *sequence);

/* The `most` that is sure to get the sequence further, if it is the first of a batch to claim. */
uint32_t dg_kv_cache_least_claim(const struct dg_sequence *sequence);
/* Takes the pages for encoding up to `most` more tokens in the coming batch. Returns how many tokens that
 * is: it ends with a page or with the sequence, and short of any page that another has claimed. The segment
 * must go on for the sequence's `overhang`, which is within `most` too. */
uint32_t dg_kv_cache_claim(struct dg_kv_cache *cache, struct dg_sequence *sequence, uint32_t most);
/* Records that the claimed tokens were encoded. After a failed batch, close every sequence and clear. */
void dg_kv_cache_advance(struct dg_kv_cache *cache, struct dg_sequence *sequence, uint32_t count);

/* The sequence's pages may hold wrong values: no later one gets them, or any that share its first. */
void dg_kv_cache_disown(struct dg_kv_cache *cache, const struct dg_sequence *sequence);

/* How many global pages closing the sequence would make available. */
uint32_t dg_kv_cache_exclusive(const struct dg_kv_cache *cache, const struct dg_sequence *sequence);
/* Leaves what was encoded in the cache, and the sequence empty. */
void dg_kv_cache_close(struct dg_kv_cache *cache, struct dg_sequence *sequence);

#endif
