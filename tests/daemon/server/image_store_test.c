/* The store's bound on memory, and what it forgets to keep it. */
#include "daemon/server/image_store.h"

#include <math.h>

#include "base/clock.h"
#include "tests/support/suite.h"

enum { KEPT = 3 };

static const struct dg_grid GRID = {2, 2};
static const struct dg_cache_space SPACE = {0};
static struct dg_image_store store;
static struct dg_fault fault;

/* The caller holds the image. */
static struct dg_stored_image put(uint8_t shade)
{
    struct dg_stored_image stored = {0};
    uint64_t id;
    if (!dg_image_store_begin(&store, SPACE, 1, 1, GRID, &id, &fault))
        ck_assert(!dg_image_store_add(&store, SPACE, id, (struct dg_pixels){(uint8_t[3]){shade}, 3}, &stored,
                                      &fault));
    ck_assert_uint_le(store.bytes, store.most_bytes);
    return stored;
}

static bool has(uint64_t id)
{
    struct dg_stored_image stored = {0};
    bool found = !dg_image_store_add(&store, SPACE, id, (struct dg_pixels){0}, &stored, &fault);
    dg_resized_image_release(stored.image);
    return found;
}

START_TEST(the_oldest_unused_image_makes_room)
{
    struct dg_stored_image images[KEPT];
    dg_image_store_init(&store, KEPT * dg_grid_bytes(GRID) + 3);
    for (int i = 0; i < KEPT; i++)
        images[i] = put((uint8_t)i);
    ck_assert(!put(KEPT).image && fault.code == DG_CODE_BUSY);

    dg_resized_image_release(images[1].image);
    dg_resized_image_release(images[2].image);
    ck_assert(has(images[1].id));
    struct dg_stored_image newest = put(KEPT);
    ck_assert(newest.image && has(images[0].id) && has(images[1].id));
    ck_assert(!has(images[2].id) && fault.code == DG_CODE_UNKNOWN_IMAGE);

    ck_assert(dg_image_store_begin(&store, SPACE, 96, 9600, GRID, &(uint64_t){0}, &fault));
    ck_assert_int_eq(fault.code, DG_CODE_TOO_LARGE);
    dg_image_store_destroy(&store);
    ck_assert_uint_eq(newest.image->holders, 1);
    dg_resized_image_release(newest.image);
    dg_resized_image_release(images[0].image);
}
END_TEST

START_TEST(an_image_expires_when_the_store_said_unless_it_is_in_use)
{
    dg_image_store_init(&store, KEPT * dg_grid_bytes(GRID));
    struct dg_stored_image held = put(0), idle = put(1);
    dg_resized_image_release(idle.image);
    double now_ms = dg_now_ms();
    now_ms += dg_image_store_expire(&store, now_ms) + 1;
    ck_assert_uint_eq(store.bytes, 2 * dg_grid_bytes(GRID));
    now_ms += dg_image_store_expire(&store, now_ms);
    ck_assert_uint_eq(store.bytes, dg_grid_bytes(GRID));
    dg_resized_image_release(held.image);
    ck_assert(isfinite(now_ms) && isinf(dg_image_store_expire(&store, now_ms)) && !store.bytes);
    dg_image_store_destroy(&store);
}
END_TEST

TEST_SUITE(image_store)
{
    tcase_add_test(tests, an_image_expires_when_the_store_said_unless_it_is_in_use);
    tcase_add_test(tests, the_oldest_unused_image_makes_room);
}
