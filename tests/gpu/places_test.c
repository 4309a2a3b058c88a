/* The policy for a small card, without a device. */
#include <math.h>
#include <string.h>

#include "gpu/gemma/places.h"
#include "tests/support/suite.h"

enum { EXPERTS = 128, RESIDENT = 48, POPULAR = 40, ROWS = 256, BLOCK_STEPS = 16 };

static uint32_t experts[EXPERTS], places[EXPERTS];
static float heat[EXPERTS];
static const struct dg_places layer = {EXPERTS, RESIDENT, experts, places, heat};

/* The experts from `first` on are popular, and a few others get a stray pick. Returns the popular ones
 * missed. */
static uint32_t step(uint64_t *seed, uint32_t first, uint32_t learned_rows, uint32_t *swaps)
{
    uint32_t picks[EXPERTS] = {0}, missed = 0;
    for (uint32_t i = first; i < first + POPULAR; i++) {
        picks[places[i]] = 1 + test_random(seed) % 80;
        missed += places[i] >= RESIDENT;
    }
    for (int i = 0; i < 4; i++)
        picks[test_random(seed) % EXPERTS]++;
    struct dg_split split;
    dg_places_learn(&layer, picks, learned_rows);
    dg_places_split(&split, &layer, picks, learned_rows, &(struct dg_early){0},
                    (struct dg_expert_costs){.bus = 1});
    for (uint32_t i = 0; i < split.swaps; i++) {
        ck_assert_uint_lt(split.victims[i], RESIDENT);
        dg_places_swap(&layer, split.missed[split.count - 1 - i], split.victims[i]);
    }
    *swaps += split.swaps;
    for (uint32_t i = 0; split.swaps && i < EXPERTS; i++)
        ck_assert_uint_eq(places[experts[i]], i);
    return missed;
}

START_TEST(the_card_follows_the_popular_experts_and_no_prompt)
{
    uint64_t seed = _i;
    uint32_t swaps = 0;
    dg_places_sort(&layer);
    for (uint32_t first = 80; first > 0; first -= 40) {
        for (int i = 0; i < BLOCK_STEPS; i++)
            step(&seed, first, ROWS, &swaps);
        swaps = 0;
        for (int i = 0; i < 500; i++)
            step(&seed, 0, 0, &swaps);
        ck_assert_uint_eq(swaps, 0);
        for (int i = 0; i < BLOCK_STEPS; i++)
            ck_assert_uint_eq(step(&seed, first, ROWS, &swaps), 0);
        ck_assert_uint_lt(swaps, BLOCK_STEPS);
    }
}
END_TEST

static double finish_ms(const struct dg_split *split, uint32_t helped, const uint32_t *picks,
                        struct dg_expert_costs costs)
{
    double busy = 0;
    for (uint32_t i = 0; i < helped; i++)
        busy += costs.processor + costs.per_row * picks[split->missed[i]];
    return fmax(busy, helped < split->count ? costs.bus_start + costs.bus * (split->count - helped) : 0);
}

START_TEST(no_other_split_ends_sooner)
{
    uint64_t seed = _i;
    uint32_t picks[EXPERTS] = {0}, missed = 0;
    for (uint32_t i = test_random(&seed) % 200; i > 0; i--) {
        uint32_t place = test_random(&seed) % EXPERTS;
        missed += place >= RESIDENT && !picks[place];
        picks[place] += 1 + test_random(&seed) % 3;
    }
    struct dg_expert_costs costs = {1 + test_random(&seed) % 20, test_random(&seed) % 20,
                                    1 + test_random(&seed) % 20, test_random(&seed) % 5};
    struct dg_split split;
    dg_places_sort(&layer);
    dg_places_split(&split, &layer, picks, 0, &(struct dg_early){0}, costs);
    ck_assert_uint_eq(split.count, missed);
    for (uint32_t i = 1; i < split.count; i++)
        ck_assert_uint_le(picks[split.missed[i - 1]], picks[split.missed[i]]);
    for (uint32_t helped = 0; helped <= split.count; helped++)
        ck_assert_double_le(finish_ms(&split, split.helped, picks, costs),
                            finish_ms(&split, helped, picks, costs));
}
END_TEST

START_TEST(the_hottest_come_early_and_no_miss_is_lost)
{
    uint64_t seed = _i;
    uint32_t picks[EXPERTS], seen[EXPERTS] = {0}, most = test_random(&seed) % 12;
    memset(heat, 0, sizeof heat);
    dg_places_sort(&layer);
    ck_assert_uint_eq(dg_places_foresee(&layer, DG_MOST_EARLY).count, 0);
    for (uint32_t i = 0; i < EXPERTS; i++) {
        picks[i] = test_random(&seed) % 3;
        heat[i] = (float)(test_random(&seed) % 1000) / 400;
    }
    struct dg_early early = dg_places_foresee(&layer, most);
    ck_assert_uint_eq(early.count, most < DG_MOST_EARLY ? most : DG_MOST_EARLY);
    bool is_early[EXPERTS] = {false};
    for (uint32_t i = 0; i < early.count; i++)
        is_early[early.places[i]] = true;
    for (uint32_t place = RESIDENT; early.count && place < EXPERTS; place++)
        ck_assert(is_early[place] || heat[place] <= heat[early.places[early.count - 1]]);

    struct dg_split split;
    dg_places_split(&split, &layer, picks, _i % 2 * ROWS, &early, (struct dg_expert_costs){1, 1, 1, 1});
    for (uint32_t i = 0; i < split.count; i++) {
        seen[split.missed[i]]++;
        if (i < split.count - split.swaps)
            ck_assert_int_eq(is_early[split.missed[i]], i < split.foreseen);
    }
    for (uint32_t place = 0; place < EXPERTS; place++)
        ck_assert_uint_eq(seen[place], place >= RESIDENT && picks[place]);
}
END_TEST

TEST_SUITE(places)
{
    tcase_add_loop_test(tests, the_hottest_come_early_and_no_miss_is_lost, 1, 20);
    tcase_add_loop_test(tests, the_card_follows_the_popular_experts_and_no_prompt, 1, 3);
    tcase_add_loop_test(tests, no_other_split_ends_sooner, 1, 30);
}
