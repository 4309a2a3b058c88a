/* The cache keeps the keys and values of tokens that have been encoded, so that a prompt which starts like
 * an earlier one pays only for the rest. The values are on the device; this file only gives out the
 * numbers of pages.
 *
 * A page holds DG_PAGE_TOKENS tokens. Full pages form a tree: each is found in a hash table by its space,
 * its parent, its tokens and its images, so two sequences share a page only if they agree on everything
 * before it too. An unused page stays until its room is needed, and the least recently used goes first.
 *
 * The model has two kinds of layer, so there are two pools. Global layers attend to the whole text, and
 * every page has room in the global pool. Sliding layers see only the last window, and their pages are far
 * larger, so a page keeps its sliding room for certain only while a sequence's window covers it. A prompt
 * can resume only where a whole window is still at hand. Eviction therefore favours the windows before
 * points, where the next request is likely to branch off, and before waypoints, which are spread evenly
 * through a long text.
 *
 * An image's soft tokens see one another, so a chunk never ends among them. Yet only whole pages are shared.
 * So a chunk whose last page ends inside an image runs on to the image's end, and this overhang is written to
 * a spare page and thrown away. The next chunk starts with those tokens again, as a prompt does that resumes
 * there. They get the same values, since all that they see of the image was computed with the whole of it.
 *
 * These hold between calls:
 *
 * - A sequence holds every page from its first to its last, and releases them last first. So the page that
 *   is evicted is always a leaf.
 * - A sequence's unfinished last page is its own, and is not in the tree.
 * - At most one sequence has claimed a page, so no batch writes a page twice.
 * - An unused page is cached if it was wholly encoded, and free if it was not.
 * - With a sliding pool of dg_kv_cache_sliding_need(), there is always sliding room to take. */
#include "daemon/engine/kv_cache.h"

#include <assert.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

#include "base/list.h"

/* What the sliding room of a page that no window covers is still good for. */
enum worth {
    SPARE,      /* part of no point */
    OLD_POINT,  /* a later request went on past it, or it is a waypoint in a long text */
    LAST_POINT, /* a point of the latest request to come this way */
    WORTH_COUNT,
};

/* Sliding room is taken from the page with the greatest age times this. */
static const uint64_t AGEING[WORTH_COUNT] = {64, 4, 1};

/* Waypoints lie at fixed positions, so they are the same for every turn of a conversation. Each request
 * renews the last few on its way, for an edit to fall back on when the points of earlier turns have gone. */
enum { WINDOWS_PER_WAYPOINT = 4, RENEWED_WAYPOINTS = 2 };

static const struct dg_cache_space NO_SPACE = {.user = UINT64_MAX};

/* What a full page holds. It has no padding. */
struct content {
    int32_t tokens[DG_PAGE_TOKENS];
    struct dg_image_hash images; /* of all those that it touches, and their places; zeros for none */
};

/* Its index is its number in the global pool. */
struct page {
    struct content content;
    struct dg_cache_space space;
    uint32_t parent;
    uint32_t next_in_bucket;
    uint32_t users, sliding_users;
    uint32_t sliding;              /* its number in the sliding pool, or DG_NO_PAGE */
    bool in_tree;                  /* else it is one sequence's unfinished last page */
    bool claimed;                  /* the coming batch writes it */
    bool encoded, sliding_encoded; /* all of it */
    enum worth worth;
    uint64_t idle_since;
    struct dg_link link, sliding_link; /* in a list only while unused */
};

struct dg_kv_cache {
    uint32_t window;
    struct page *pages;
    uint32_t *buckets, bucket_mask;
    struct dg_link free, cached; /* least recently used first; a page always comes before its parent */
    uint32_t *free_sliding;
    struct dg_link cached_sliding[WORTH_COUNT];
    bool spare_taken;
    uint64_t clock; /* counts sliding pages handed out */
    struct dg_kv_cache_usage usage;
};

uint32_t dg_kv_cache_sliding_need(uint32_t window, uint32_t sequences, uint32_t batch_rows)
{
    return sequences * (dg_pages_for(window) + 2) + dg_pages_for(batch_rows);
}

struct dg_kv_cache *dg_kv_cache_create(uint32_t global_pages, uint32_t sliding_pages, uint32_t window)
{
    struct dg_kv_cache *cache = calloc(1, sizeof *cache);
    if (!cache)
        return NULL;
    uint32_t buckets = 1;
    while (buckets < global_pages)
        buckets *= 2;
    cache->window = window;
    cache->bucket_mask = buckets - 1;
    cache->usage.global.total = global_pages;
    cache->usage.sliding.total = sliding_pages;
    cache->pages = calloc(global_pages, sizeof *cache->pages);
    cache->buckets = calloc(buckets, sizeof *cache->buckets);
    cache->free_sliding = calloc(sliding_pages, sizeof *cache->free_sliding);
    if (!cache->pages || !cache->buckets || !cache->free_sliding) {
        dg_kv_cache_destroy(cache);
        return NULL;
    }
    dg_kv_cache_clear(cache);
    return cache;
}

void dg_kv_cache_destroy(struct dg_kv_cache *cache)
{
    if (!cache)
        return;
    free(cache->pages);
    free(cache->buckets);
    free(cache->free_sliding);
    free(cache);
}

void dg_kv_cache_clear(struct dg_kv_cache *cache)
{
    struct dg_pool_usage *global = &cache->usage.global, *sliding = &cache->usage.sliding;
    *global = (struct dg_pool_usage){.total = global->total, .free = global->total};
    *sliding = (struct dg_pool_usage){.total = sliding->total, .free = sliding->total};
    dg_list_init(&cache->free);
    dg_list_init(&cache->cached);
    for (int worth = 0; worth < WORTH_COUNT; worth++)
        dg_list_init(&cache->cached_sliding[worth]);
    for (uint32_t i = 0; i < global->total; i++)
        dg_list_append(&cache->free, &cache->pages[i].link);
    for (uint32_t i = 0; i < sliding->total; i++)
        cache->free_sliding[i] = sliding->total - 1 - i;
    for (uint32_t i = 0; i <= cache->bucket_mask; i++)
        cache->buckets[i] = DG_NO_PAGE;
}

struct dg_kv_cache_usage dg_kv_cache_usage(const struct dg_kv_cache *cache)
{
    return cache->usage;
}

static struct page *page_at(const struct dg_kv_cache *cache, const struct dg_sequence *sequence,
                            uint32_t entry)
{
    return &cache->pages[sequence->global_pages[entry]];
}

/* The tree */

static struct content content_of(const struct dg_sequence *sequence, const int32_t *tokens, uint32_t entry)
{
    const struct dg_images *images = &sequence->images;
    uint32_t start = entry * DG_PAGE_TOKENS;
    struct content content = {0};
    memcpy(content.tokens, tokens + start, sizeof content.tokens);
    for (uint32_t i = dg_images_from(images, start);
         i < images->count && images->placed[i].span.start < start + DG_PAGE_TOKENS; i++)
        for (int word = 0; word < 2; word++)
            content.images.words[word] =
                (content.images.words[word] + images->placed[i].span.start) * 0x9e3779b97f4a7c15U +
                images->placed[i].image->hash.words[word];
    return content;
}

static uint32_t *bucket_of(const struct dg_kv_cache *cache, struct dg_cache_space space, uint32_t parent,
                           const struct content *content)
{
    /* The cache's address salts the hash, so that a client cannot choose collisions. */
    uint64_t hash = (uintptr_t)cache ^ (dg_cache_space_hash(space) * 0x9e3779b97f4a7c15U +
                                        ((uint64_t)parent << 32) + content->images.words[0]);
    for (int i = 0; i < DG_PAGE_TOKENS; i++) {
        hash = (hash + (uint32_t)content->tokens[i]) * 0x9e3779b97f4a7c15U;
        hash ^= hash >> 32;
    }
    return &cache->buckets[hash & cache->bucket_mask];
}

static uint32_t find_child(const struct dg_kv_cache *cache, struct dg_cache_space space, uint32_t parent,
                           const struct content *content)
{
    uint32_t index = *bucket_of(cache, space, parent, content);
    while (index != DG_NO_PAGE) {
        const struct page *page = &cache->pages[index];
        if (dg_cache_space_equal(page->space, space) && page->parent == parent &&
            !memcmp(&page->content, content, sizeof *content))
            break;
        index = page->next_in_bucket;
    }
    return index;
}

static void add_child(struct dg_kv_cache *cache, uint32_t index, struct dg_cache_space space, uint32_t parent,
                      const struct content *content)
{
    struct page *page = &cache->pages[index];
    uint32_t *bucket = bucket_of(cache, space, parent, content);
    page->content = *content;
    page->space = space;
    page->parent = parent;
    page->in_tree = true;
    page->next_in_bucket = *bucket;
    *bucket = index;
}

static void remove_leaf(struct dg_kv_cache *cache, struct page *page)
{
    uint32_t *slot = bucket_of(cache, page->space, page->parent, &page->content);
    while (&cache->pages[*slot] != page)
        slot = &cache->pages[*slot].next_in_bucket;
    *slot = page->next_in_bucket;
}

/* The sliding pool */

/* The first entry that a sequence still reads once `entry` whole pages are encoded. */
static uint32_t window_start(const struct dg_kv_cache *cache, uint32_t entry)
{
    uint32_t position = entry * DG_PAGE_TOKENS;
    return position < cache->window ? 0 : (position - cache->window + 1) / DG_PAGE_TOKENS;
}

static void shelve_sliding(struct dg_kv_cache *cache, struct page *page, enum worth worth)
{
    page->worth = worth;
    page->idle_since = cache->clock;
    dg_list_append(&cache->cached_sliding[worth], &page->sliding_link);
    cache->usage.sliding.cached++;
}

static void unshelve_sliding(struct dg_kv_cache *cache, struct page *page)
{
    dg_list_remove(&page->sliding_link);
    cache->usage.sliding.cached--;
}

static void free_sliding(struct dg_kv_cache *cache, struct page *page)
{
    cache->free_sliding[cache->usage.sliding.free++] = page->sliding;
    page->sliding = DG_NO_PAGE;
    page->sliding_encoded = false;
    page->worth = SPARE;
}

static void evict_sliding(struct dg_kv_cache *cache)
{
    struct page *victim = NULL;
    uint64_t greatest = 0;
    for (int worth = 0; worth < WORTH_COUNT; worth++) {
        if (dg_list_empty(&cache->cached_sliding[worth]))
            continue;
        struct page *oldest = DG_CONTAINER(cache->cached_sliding[worth].next, struct page, sliding_link);
        uint64_t age = (cache->clock - oldest->idle_since + 1) * AGEING[worth];
        if (age > greatest) {
            greatest = age;
            victim = oldest;
        }
    }
    assert(victim);
    unshelve_sliding(cache, victim);
    free_sliding(cache, victim);
}

static void hold_sliding(struct dg_kv_cache *cache, struct dg_sequence *sequence, uint32_t entry)
{
    struct page *page = page_at(cache, sequence, entry);
    if (page->sliding == DG_NO_PAGE) {
        if (!cache->usage.sliding.free)
            evict_sliding(cache);
        page->sliding = cache->free_sliding[--cache->usage.sliding.free];
        cache->clock++;
    } else if (!page->sliding_users) {
        unshelve_sliding(cache, page);
    }
    page->sliding_users++;
    sequence->sliding_pages[entry] = page->sliding;
}

static bool serves_point(const struct dg_kv_cache *cache, const struct dg_sequence *sequence, uint32_t entry)
{
    /* One page more than the window: the next prompt often parts a few tokens before the point. */
    for (int i = 0; i < DG_POINT_COUNT; i++) {
        uint32_t end = sequence->points[i] / DG_PAGE_TOKENS;
        if (entry < end && entry >= window_start(cache, end - 1))
            return true;
    }
    return false;
}

static bool serves_waypoint(const struct dg_kv_cache *cache, uint32_t entry)
{
    return entry / dg_pages_for(cache->window) % WINDOWS_PER_WAYPOINT == WINDOWS_PER_WAYPOINT - 1;
}

static void release_sliding(struct dg_kv_cache *cache, struct dg_sequence *sequence, uint32_t entry)
{
    struct page *page = page_at(cache, sequence, entry);
    if (serves_point(cache, sequence, entry))
        page->worth = LAST_POINT;
    else if (page->worth == SPARE && serves_waypoint(cache, entry))
        page->worth = OLD_POINT;
    sequence->sliding_pages[entry] = DG_NO_PAGE;
    if (--page->sliding_users)
        return;
    if (page->sliding_encoded)
        shelve_sliding(cache, page, page->worth);
    else
        free_sliding(cache, page);
}

/* Holds the entries from `from` up to `to`, and no others. `from` never moves back. */
static void hold_range(struct dg_kv_cache *cache, struct dg_sequence *sequence, uint32_t from, uint32_t to)
{
    for (uint32_t entry = sequence->held_from; entry < sequence->held_to; entry++)
        if (entry < from || entry >= to)
            release_sliding(cache, sequence, entry);
    for (uint32_t entry = MAX(from, sequence->held_to); entry < to; entry++)
        hold_sliding(cache, sequence, entry);
    sequence->held_from = from;
    sequence->held_to = to;
}

/* The window is held from the start of the position's page, so that the position can step back there. */
static void move_to(struct dg_kv_cache *cache, struct dg_sequence *sequence, uint32_t position)
{
    sequence->position = position;
    hold_range(cache, sequence, window_start(cache, position / DG_PAGE_TOKENS), dg_pages_for(position));
}

/* The global pool */

static void free_page(struct dg_kv_cache *cache, struct page *page)
{
    if (page->in_tree)
        remove_leaf(cache, page);
    if (page->sliding != DG_NO_PAGE) {
        unshelve_sliding(cache, page);
        free_sliding(cache, page);
    }
    dg_list_append(&cache->free, &page->link);
    cache->usage.global.free++;
}

static uint32_t new_page(struct dg_kv_cache *cache)
{
    if (!cache->usage.global.free) {
        assert(cache->usage.global.cached);
        cache->usage.global.cached--;
        cache->usage.evictions++;
        free_page(cache, DG_CONTAINER(dg_list_take(&cache->cached), struct page, link));
    }
    cache->usage.global.free--;
    struct page *page = DG_CONTAINER(dg_list_take(&cache->free), struct page, link);
    *page = (struct page){.users = 1, .sliding = DG_NO_PAGE};
    return (uint32_t)(page - cache->pages);
}

static void hold_page(struct dg_kv_cache *cache, struct page *page)
{
    if (page->users++)
        return;
    dg_list_remove(&page->link);
    cache->usage.global.cached--;
}

static void release_page(struct dg_kv_cache *cache, struct page *page)
{
    if (--page->users)
        return;
    if (page->encoded) {
        dg_list_append(&cache->cached, &page->link);
        cache->usage.global.cached++;
    } else {
        free_page(cache, page);
    }
}

/* Sequences */

static uint32_t parent_of(const struct dg_sequence *sequence, uint32_t entry)
{
    return entry ? sequence->global_pages[entry - 1] : DG_NO_PAGE;
}

bool dg_kv_cache_fits(const struct dg_kv_cache *cache, const struct dg_sequence *sequence,
                      const int32_t *tokens, uint32_t length)
{
    uint32_t available = cache->usage.global.free + cache->usage.global.cached;
    uint32_t entry = sequence->length / DG_PAGE_TOKENS;
    uint32_t needed = dg_pages_for(length) - entry;
    if (sequence->length % DG_PAGE_TOKENS)
        available++; /* its last page is either used or given back */
    for (uint32_t index = parent_of(sequence, entry); needed > available && entry < length / DG_PAGE_TOKENS;
         entry++) {
        struct content content = content_of(sequence, tokens, entry);
        index = find_child(cache, sequence->space, index, &content);
        if (index == DG_NO_PAGE || !cache->pages[index].users)
            break;
        needed--;
    }
    return needed <= available;
}

void dg_kv_cache_extend(struct dg_kv_cache *cache, struct dg_sequence *sequence, const int32_t *tokens,
                        uint32_t length)
{
    uint32_t owned = dg_pages_for(sequence->length);
    for (uint32_t entry = sequence->length / DG_PAGE_TOKENS; entry < dg_pages_for(length); entry++) {
        bool full = entry < length / DG_PAGE_TOKENS;
        struct content content = full ? content_of(sequence, tokens, entry) : (struct content){0};
        uint32_t parent = parent_of(sequence, entry);
        uint32_t known = full ? find_child(cache, sequence->space, parent, &content) : DG_NO_PAGE;
        if (known != DG_NO_PAGE) {
            if (entry < owned) {
                move_to(cache, sequence, MIN(sequence->position, entry * DG_PAGE_TOKENS));
                release_page(cache, page_at(cache, sequence, entry));
            }
            hold_page(cache, &cache->pages[known]);
            sequence->global_pages[entry] = known;
            sequence->points[DG_POINT_FORK] = (entry + 1) * DG_PAGE_TOKENS;
        } else {
            if (entry >= owned)
                sequence->global_pages[entry] = new_page(cache);
            if (full)
                add_child(cache, sequence->global_pages[entry], sequence->space, parent, &content);
        }
        if (entry >= owned)
            sequence->sliding_pages[entry] = DG_NO_PAGE;
    }
    sequence->length = length;
    dg_kv_cache_catch_up(cache, sequence);
}

void dg_kv_cache_catch_up(struct dg_kv_cache *cache, struct dg_sequence *sequence)
{
    uint32_t unbroken_from = sequence->held_from, reached = 0;
    uint32_t end = (sequence->length - sequence->encodes_last) / DG_PAGE_TOKENS;
    for (uint32_t entry = sequence->position / DG_PAGE_TOKENS; entry < end; entry++) {
        const struct page *page = page_at(cache, sequence, entry);
        if (!page->encoded)
            break;
        if (!page->sliding_encoded)
            unbroken_from = entry + 1;
        else if (unbroken_from <= window_start(cache, entry + 1))
            reached = entry + 1;
    }
    if (reached)
        move_to(cache, sequence, reached * DG_PAGE_TOKENS);
}

uint32_t dg_kv_cache_least_claim(const struct dg_sequence *sequence)
{
    uint32_t page_end = (sequence->position / DG_PAGE_TOKENS + 1) * DG_PAGE_TOKENS;
    const struct dg_image_span *image = dg_images_across(&sequence->images, page_end);
    return MAX(image ? dg_span_end(image) - sequence->position : 0, DG_PAGE_TOKENS);
}

/* Moves a chunk's end back, a page at a time, until it cuts no image that the spare page cannot finish. */
static uint32_t mind_images(struct dg_kv_cache *cache, struct dg_sequence *sequence, uint32_t end,
                            uint32_t limit)
{
    for (const struct dg_image_span *image;
         end > sequence->position && (image = dg_images_across(&sequence->images, end));
         end = image->start / DG_PAGE_TOKENS * DG_PAGE_TOKENS) {
        if (cache->spare_taken || dg_span_end(image) > MIN(limit, end + DG_PAGE_TOKENS))
            continue;
        cache->spare_taken = true;
        sequence->overhang = dg_span_end(image) - end;
        sequence->displaced = sequence->global_pages[end / DG_PAGE_TOKENS];
        sequence->global_pages[end / DG_PAGE_TOKENS] = cache->usage.global.total;
        sequence->sliding_pages[end / DG_PAGE_TOKENS] = cache->usage.sliding.total;
        break;
    }
    return end;
}

/* The claim's pages are the last that the sequence holds in the sliding pool. */
static void return_spare(struct dg_kv_cache *cache, struct dg_sequence *sequence)
{
    if (!sequence->overhang)
        return;
    sequence->global_pages[sequence->held_to] = sequence->displaced;
    sequence->sliding_pages[sequence->held_to] = DG_NO_PAGE;
    sequence->overhang = 0;
    cache->spare_taken = false;
}

/* A page that has lost only its sliding room, or whose last output is needed, is encoded again in place. It
 * gets the values that it had, up to rounding, so the sequences that share it are unharmed. */
uint32_t dg_kv_cache_claim(struct dg_kv_cache *cache, struct dg_sequence *sequence, uint32_t most)
{
    uint32_t end = sequence->position + most;
    end = end >= sequence->length ? sequence->length : end / DG_PAGE_TOKENS * DG_PAGE_TOKENS;
    uint32_t first = sequence->position / DG_PAGE_TOKENS, entry = first;
    while (entry < dg_pages_for(end) && !page_at(cache, sequence, entry)->claimed)
        entry++;
    end = mind_images(cache, sequence, MIN(end, entry * DG_PAGE_TOKENS), sequence->position + most);
    if (end <= sequence->position)
        return 0;
    for (entry = first; entry < dg_pages_for(end); entry++)
        page_at(cache, sequence, entry)->claimed = true;
    hold_range(cache, sequence, sequence->held_from, entry);
    return end - sequence->position;
}

void dg_kv_cache_advance(struct dg_kv_cache *cache, struct dg_sequence *sequence, uint32_t count)
{
    uint32_t end = sequence->position + count;
    return_spare(cache, sequence);
    for (uint32_t entry = sequence->position / DG_PAGE_TOKENS; entry < dg_pages_for(end); entry++) {
        struct page *page = page_at(cache, sequence, entry);
        page->claimed = false;
        if (entry < end / DG_PAGE_TOKENS)
            page->encoded = page->sliding_encoded = true;
    }
    move_to(cache, sequence, end);
}

uint32_t dg_kv_cache_exclusive(const struct dg_kv_cache *cache, const struct dg_sequence *sequence)
{
    uint32_t pages = dg_pages_for(sequence->length), entry = pages;
    while (entry && page_at(cache, sequence, entry - 1)->users == 1)
        entry--;
    return pages - entry;
}

/* Every other page is found through the first, which now belongs to no space. They all age out as usual. */
void dg_kv_cache_disown(struct dg_kv_cache *cache, const struct dg_sequence *sequence)
{
    if (sequence->length < DG_PAGE_TOKENS)
        return;
    struct page *first = page_at(cache, sequence, 0);
    remove_leaf(cache, first);
    add_child(cache, sequence->global_pages[0], NO_SPACE, DG_NO_PAGE, &(struct content){0});
}

/* Renews the sequence's own points, including those that it skipped over, and ages the others on its way. */
static void renew_points(struct dg_kv_cache *cache, const struct dg_sequence *sequence)
{
    uint32_t end = sequence->position / DG_PAGE_TOKENS;
    uint32_t recent = RENEWED_WAYPOINTS * WINDOWS_PER_WAYPOINT * dg_pages_for(cache->window);
    for (uint32_t entry = 0; entry < end; entry++) {
        struct page *page = page_at(cache, sequence, entry);
        if (!page->sliding_encoded || page->sliding_users)
            continue;
        bool own = serves_point(cache, sequence, entry);
        if (own || page->worth == LAST_POINT || (entry + recent >= end && serves_waypoint(cache, entry))) {
            unshelve_sliding(cache, page);
            shelve_sliding(cache, page, own ? LAST_POINT : OLD_POINT);
        }
    }
}

void dg_kv_cache_close(struct dg_kv_cache *cache, struct dg_sequence *sequence)
{
    return_spare(cache, sequence);
    sequence->points[DG_POINT_END] = sequence->position;
    hold_range(cache, sequence, sequence->held_to, sequence->held_to);
    renew_points(cache, sequence);
    for (uint32_t entry = dg_pages_for(sequence->length); entry--;)
        release_page(cache, page_at(cache, sequence, entry));
    *sequence = (struct dg_sequence){.global_pages = sequence->global_pages,
                                     .sliding_pages = sequence->sliding_pages};
}
