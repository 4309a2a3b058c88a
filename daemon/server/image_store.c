/* The filter goes across and then down, with bytes between. So rows are narrowed as they arrive, and the
 * largest photograph never takes more than a few tens of megabytes here. Resizing happens outside the lock,
 * on an entry that is marked as busy. */
#include "daemon/server/image_store.h"

#include <math.h>
#include <stdlib.h>

#include "base/clock.h"
#include "daemon/common/unique.h"

enum { PIXEL_BYTES = 3, KEPT_MS = 600000 };

struct entry {
    struct dg_link link;
    struct dg_cache_space space;
    uint64_t id;
    double used_ms;
    size_t bytes; /* as the store counts it */
    bool busy;

    uint32_t width, height, rows;
    struct dg_grid grid;
    uint32_t kept_width;
    uint8_t *kept;                  /* [height][kept_width] pixels, until all rows are there */
    struct dg_resized_image *image; /* from then on */
};

static struct entry *entry_of(struct dg_link *link)
{
    return DG_CONTAINER(link, struct entry, link);
}

static void forget(struct dg_image_store *store, struct entry *entry)
{
    store->bytes -= entry->bytes;
    dg_list_remove(&entry->link);
    dg_resized_image_release(entry->image);
    free(entry->kept);
    free(entry);
}

static bool is_in_use(const struct entry *entry)
{
    return entry->busy || (entry->image && entry->image->holders > 1);
}

static void touch(struct dg_image_store *store, struct entry *entry)
{
    entry->used_ms = dg_now_ms();
    dg_list_remove(&entry->link);
    dg_list_append(&store->entries, &entry->link);
}

void dg_image_store_init(struct dg_image_store *store, size_t most_bytes)
{
    *store = (struct dg_image_store){.lock = PTHREAD_MUTEX_INITIALIZER, .most_bytes = most_bytes};
    dg_list_init(&store->entries);
}

void dg_image_store_destroy(struct dg_image_store *store)
{
    DG_EACH (link, &store->entries) {
        forget(store, entry_of(link));
    }
    pthread_mutex_destroy(&store->lock);
}

double dg_image_store_expire(struct dg_image_store *store, double now_ms)
{
    double left_ms = INFINITY;
    pthread_mutex_lock(&store->lock);
    DG_EACH (link, &store->entries) {
        struct entry *entry = entry_of(link);
        if (is_in_use(entry)) {
            left_ms = fmin(left_ms, KEPT_MS);
        } else if (entry->used_ms + KEPT_MS <= now_ms) {
            forget(store, entry);
        } else {
            left_ms = fmin(left_ms, entry->used_ms + KEPT_MS - now_ms);
            break;
        }
    }
    pthread_mutex_unlock(&store->lock);
    return left_ms;
}

static int admit(struct dg_image_store *store, struct entry *entry, struct dg_fault *fault)
{
    DG_EACH (link, &store->entries) {
        if (store->bytes + entry->bytes > store->most_bytes && !is_in_use(entry_of(link)))
            forget(store, entry_of(link));
    }
    if (store->bytes + entry->bytes > store->most_bytes)
        return dg_refuse(
            fault, DG_CODE_BUSY,
            "this user's requests already hold %zu MiB of resized images; send fewer at once, or "
            "lower image_tokens",
            store->bytes >> 20);
    store->bytes += entry->bytes;
    touch(store, entry);
    return 0;
}

int dg_image_store_begin(struct dg_image_store *store, struct dg_cache_space space, uint32_t width,
                         uint32_t height, struct dg_grid grid, uint64_t *id, struct dg_fault *fault)
{
    uint32_t kept_width = dg_image_narrowed_width(width, height, grid);
    size_t bytes = (size_t)kept_width * height * PIXEL_BYTES + dg_grid_bytes(grid);
    if (bytes > store->most_bytes)
        return dg_refuse(fault, DG_CODE_TOO_LARGE, "an image of %u by %u pixels takes over %zu MiB to resize",
                         width, height, store->most_bytes >> 20);
    struct entry *entry = malloc(sizeof *entry);
    if (!entry)
        return dg_refuse_for_memory(fault);
    *id = dg_unique_number() >> 11; /* for clients whose numbers are doubles */
    *entry = (struct entry){.space = space,
                            .id = *id,
                            .bytes = bytes,
                            .width = width,
                            .height = height,
                            .grid = grid,
                            .kept_width = kept_width};
    dg_list_init(&entry->link);
    pthread_mutex_lock(&store->lock);
    int result = admit(store, entry, fault);
    pthread_mutex_unlock(&store->lock);
    if (result)
        free(entry);
    return result;
}

/* Finds the entry, and marks it as busy if there are rows for it. */
static struct entry *take(struct dg_image_store *store, struct dg_cache_space space, uint64_t id, size_t size,
                          struct dg_fault *fault)
{
    DG_EACH (link, &store->entries) {
        struct entry *entry = entry_of(link);
        if (entry->id != id || !dg_cache_space_equal(entry->space, space))
            continue;
        size_t row_bytes = (size_t)entry->width * PIXEL_BYTES;
        if (entry->busy) {
            dg_fault_set(fault, DG_CODE_BAD_REQUEST, "the image's earlier rows have not been answered yet");
            return NULL;
        }
        if (size % row_bytes || size / row_bytes > entry->height - entry->rows) {
            dg_fault_set(fault, DG_CODE_BAD_REQUEST, "pixels has %zu bytes, and must be up to %u rows of %zu",
                         size, entry->height - entry->rows, row_bytes);
            return NULL;
        }
        entry->busy = size != 0;
        return entry;
    }
    dg_fault_set(fault, DG_CODE_UNKNOWN_IMAGE, "the daemon no longer has the image %llu; send it again",
                 (unsigned long long)id);
    return NULL;
}

static int append_rows(struct entry *entry, struct dg_pixels rows, struct dg_error *error)
{
    size_t kept_bytes = (size_t)entry->kept_width * PIXEL_BYTES;
    uint32_t count = (uint32_t)(rows.size / PIXEL_BYTES / entry->width);
    const uint8_t *whole = rows.bytes;
    uint32_t whole_width = entry->width;
    if (count < entry->height) {
        if (!entry->kept && !(entry->kept = malloc(kept_bytes * entry->height)))
            return dg_fail(error, DG_NO_MEMORY, "no memory for an image");
        if (dg_image_narrow(entry->kept + entry->rows * kept_bytes, entry->kept_width, rows.bytes,
                            entry->width, count, error))
            return -1;
        whole = entry->kept;
        whole_width = entry->kept_width;
    }
    entry->rows += count;
    if (entry->rows < entry->height)
        return 0;
    entry->image = dg_resized_image_create(entry->grid);
    if (!entry->image)
        return dg_fail(error, DG_NO_MEMORY, "no memory for an image");
    if (dg_image_resize(entry->image->pixels, entry->grid, whole, whole_width, entry->height, error))
        return -1;
    dg_resized_image_seal(entry->image);
    free(entry->kept);
    entry->kept = NULL;
    return 0;
}

/* Returns the entry that stands for an image that has just become whole. */
static struct entry *settle(struct dg_image_store *store, struct entry *entry)
{
    store->bytes -= entry->bytes - dg_grid_bytes(entry->grid);
    entry->bytes = dg_grid_bytes(entry->grid);
    DG_EACH (link, &store->entries) {
        struct entry *twin = entry_of(link);
        if (twin != entry && !twin->busy && twin->image && dg_cache_space_equal(twin->space, entry->space) &&
            dg_image_hash_equal(twin->image->hash, entry->image->hash)) {
            forget(store, entry);
            return twin;
        }
    }
    return entry;
}

/* Gives up the lock for the work. An entry that fails is forgotten, and NULL returned. */
static struct entry *grow(struct dg_image_store *store, struct entry *entry, struct dg_pixels rows,
                          struct dg_fault *fault)
{
    struct dg_error error;
    pthread_mutex_unlock(&store->lock);
    int result = append_rows(entry, rows, &error);
    pthread_mutex_lock(&store->lock);
    entry->busy = false;
    if (!result)
        return entry->image ? settle(store, entry) : entry;
    dg_fault_from_error(fault, &error);
    forget(store, entry);
    return NULL;
}

int dg_image_store_add(struct dg_image_store *store, struct dg_cache_space space, uint64_t id,
                       struct dg_pixels rows, struct dg_stored_image *stored, struct dg_fault *fault)
{
    pthread_mutex_lock(&store->lock);
    struct entry *entry = take(store, space, id, rows.size, fault);
    uint32_t height = entry ? entry->height : 0; /* a twin may have come at another size */
    if (entry && rows.size)
        entry = grow(store, entry, rows, fault);
    if (entry) {
        touch(store, entry);
        *stored = (struct dg_stored_image){entry->id, entry->image ? height : entry->rows, entry->grid,
                                           entry->image ? dg_resized_image_hold(entry->image) : NULL};
    }
    pthread_mutex_unlock(&store->lock);
    return entry ? 0 : -1;
}
