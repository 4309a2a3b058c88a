/* The tower runs on demand. A job is seated first, and the KV cache says how much of its prompt is encoded
 * already. Only the images that its next batch may reach get their soft tokens. So a conversation pays the
 * tower for its new images alone, however many it has, and a prompt's vectors are never all in memory.
 *
 * Each entry is one image of one cache space. It is its own job for the tower, so requests for one image
 * share the work, and cancelling one of them does not disturb the others. */
#include "daemon/engine/soft_tokens.h"

#include <stdlib.h>
#include <sys/param.h>

#include "model/vision/tower.h"

static const size_t KEPT_BYTES = 128 << 20; /* about 40 images, beside those that jobs hold */

struct dg_soft_tokens {
    struct dg_link link;
    struct dg_net_job job;
    struct dg_resized_image *image; /* NULL once the job has ended */
    bool listed;                    /* the tower's list holds its work */
    struct dg_cache_space space;
    struct dg_image_hash hash;
    uint32_t holders;
    size_t bytes;
    float vectors[];
};

struct dg_soft_cache {
    struct dg_networks *networks;
    uint32_t width;
    struct dg_link entries; /* least recently used first */
    struct dg_link ended;   /* jobs that the tower has handed back */
};

/* The tower's job */

static struct dg_soft_tokens *entry_of(const struct dg_net_job *job)
{
    return DG_CONTAINER(job, struct dg_soft_tokens, job);
}

static int step(struct dg_net_job *job, struct dg_nn *nn, void *network, struct dg_error *error)
{
    (void)nn;
    struct dg_soft_tokens *soft = entry_of(job);
    struct dg_seeing *seeing = network;
    if (!soft->listed &&
        dg_seeing_begin(seeing, soft->vectors, soft->image->pixels, soft->image->grid, error))
        return -1;
    soft->listed = true;
    return dg_nn_step(seeing->list, error);
}

static void release(struct dg_net_job *job, struct dg_nn *nn, void *network)
{
    (void)job, (void)nn, (void)network; /* the list is kept for the next image */
}

/* Entries */

static bool is_spoilt(const struct dg_soft_tokens *soft)
{
    return soft->job.base.fault.code || soft->job.base.cancelled;
}

static struct dg_soft_tokens *find(struct dg_soft_cache *cache, struct dg_cache_space space,
                                   struct dg_image_hash hash)
{
    DG_EACH (link, &cache->entries) {
        struct dg_soft_tokens *soft = DG_CONTAINER(link, struct dg_soft_tokens, link);
        if (dg_cache_space_equal(soft->space, space) && dg_image_hash_equal(soft->hash, hash) &&
            !is_spoilt(soft))
            return soft;
    }
    return NULL;
}

static struct dg_soft_tokens *begin(struct dg_soft_cache *cache, const struct dg_text_job *job,
                                    const struct dg_placed_image *placed)
{
    static const struct dg_net_job_ops OPS = {step, release};
    size_t bytes = (size_t)placed->span.count * cache->width * sizeof(float);
    struct dg_soft_tokens *soft = malloc(sizeof *soft + bytes);
    if (!soft)
        return NULL;
    *soft = (struct dg_soft_tokens){.job = {.base = {.kind = DG_NET_JOB,
                                                     .user = job->base.user,
                                                     .client = job->base.client,
                                                     .priority = job->base.priority},
                                            .ops = &OPS,
                                            .network = DG_VISION},
                                    .image = dg_resized_image_hold(placed->image),
                                    .space = job->cache_space,
                                    .hash = placed->image->hash,
                                    .bytes = bytes};
    dg_list_append(&cache->entries, &soft->link);
    dg_networks_add(cache->networks, &soft->job, &cache->ended);
    return soft;
}

static void forget(struct dg_soft_tokens *soft)
{
    dg_list_remove(&soft->link);
    dg_resized_image_release(soft->image);
    free(soft);
}

static void hold(struct dg_soft_cache *cache, struct dg_text_job *job, struct dg_placed_image *placed)
{
    if (!placed->soft) {
        placed->soft = find(cache, job->cache_space, placed->image->hash);
        if (!placed->soft)
            placed->soft = begin(cache, job, placed);
        if (!placed->soft) {
            (void)dg_refuse_for_memory(&job->base.fault);
            return;
        }
        placed->soft->holders++;
    }
    struct dg_job *making = &placed->soft->job.base;
    making->priority = MIN(making->priority, job->base.priority);
    if (making->fault.code)
        job->base.fault = making->fault;
    else if (!placed->soft->image)
        placed->span.vectors = placed->soft->vectors;
}

static void let_go(struct dg_soft_cache *cache, struct dg_placed_image *placed)
{
    placed->soft->holders--;
    dg_list_remove(&placed->soft->link);
    dg_list_append(&cache->entries, &placed->soft->link);
    placed->soft = NULL;
    placed->span.vectors = NULL;
}

void dg_soft_cache_supply(void *user, struct dg_text_job *job, uint32_t from, uint32_t to)
{
    for (uint32_t i = 0; i < job->images.count; i++) {
        struct dg_placed_image *placed = &job->images.placed[i];
        if (placed->span.start < to && dg_span_end(&placed->span) > from)
            hold(user, job, placed);
        else if (placed->soft)
            let_go(user, placed);
    }
}

void dg_soft_cache_tidy(struct dg_soft_cache *cache)
{
    size_t unheld_bytes = 0;
    bool cancels = false;
    DG_EACH (link, &cache->entries) {
        struct dg_soft_tokens *soft = DG_CONTAINER(link, struct dg_soft_tokens, link);
        if (soft->holders)
            continue;
        unheld_bytes += soft->bytes;
        if (soft->image) {
            soft->job.base.cancelled = true;
            cancels = true;
        }
    }
    if (cancels)
        dg_networks_drop_cancelled(cache->networks);
    for (struct dg_link *link; (link = dg_list_take(&cache->ended));) {
        struct dg_soft_tokens *soft = entry_of(dg_net_job_of(dg_job_of(link)));
        dg_resized_image_release(soft->image);
        soft->image = NULL;
    }
    DG_EACH (link, &cache->entries) {
        struct dg_soft_tokens *soft = DG_CONTAINER(link, struct dg_soft_tokens, link);
        if (!soft->holders && (is_spoilt(soft) || unheld_bytes > KEPT_BYTES)) {
            unheld_bytes -= soft->bytes;
            forget(soft);
        }
    }
}

struct dg_soft_cache *dg_soft_cache_create(struct dg_networks *networks, uint32_t width)
{
    struct dg_soft_cache *cache = malloc(sizeof *cache);
    if (!cache)
        return NULL;
    *cache = (struct dg_soft_cache){.networks = networks, .width = width};
    dg_list_init(&cache->entries);
    dg_list_init(&cache->ended);
    return cache;
}

void dg_soft_cache_destroy(struct dg_soft_cache *cache)
{
    if (!cache)
        return;
    DG_EACH (link, &cache->entries) {
        forget(DG_CONTAINER(link, struct dg_soft_tokens, link));
    }
    free(cache);
}
