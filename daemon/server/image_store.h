/* One Unix user's images, resized: those of requests under way, and recent ones, which a client may name by
 * their ids. It bounds their memory. Any thread. Functions that return int give 0, or -1 with a fault. */
#ifndef DG_DAEMON_SERVER_IMAGE_STORE_H
#define DG_DAEMON_SERVER_IMAGE_STORE_H

#include <pthread.h>

#include "base/list.h"
#include "daemon/common/fault.h"
#include "daemon/engine/cache_space.h"
#include "daemon/engine/image.h"

struct dg_image_store {
    pthread_mutex_t lock;
    struct dg_link entries; /* least recently used first */
    size_t bytes, most_bytes;
};

/* Whole rows of 8-bit RGB. */
struct dg_pixels {
    const uint8_t *bytes;
    size_t size;
};

/* How far an image has come. */
struct dg_stored_image {
    uint64_t id; /* it may change with the last rows, if the store has that image already */
    uint32_t rows;
    struct dg_grid grid;
    struct dg_resized_image *image; /* NULL until it is whole; then the caller holds it */
};

void dg_image_store_init(struct dg_image_store *store, size_t most_bytes);
void dg_image_store_destroy(struct dg_image_store *store);

/* Makes room for an image of that size, which becomes `grid`. Ids mean nothing in another cache space. */
int dg_image_store_begin(struct dg_image_store *store, struct dg_cache_space space, uint32_t width,
                         uint32_t height, struct dg_grid grid, uint64_t *id, struct dg_fault *fault);

/* Adds the next rows, or with none only looks the image up. Either keeps it for longer. */
int dg_image_store_add(struct dg_image_store *store, struct dg_cache_space space, uint64_t id,
                       struct dg_pixels rows, struct dg_stored_image *stored, struct dg_fault *fault);

/* Forgets the images that have long been unused. Returns how soon to call again, or INFINITY if none is left.
 */
double dg_image_store_expire(struct dg_image_store *store, double now_ms);

#endif
