/* Memory plans for the real model's sizes on cards of several sizes. */
#include "daemon/engine/memory_plan.h"

#include <string.h>

#include "tests/daemon/engine/ledger.h"
#include "tests/daemon/engine/stage.h"

#define GIB ((uint64_t)1 << 30)

static struct dg_memory_plan plan;
static struct dg_error error;
static bool spills;

static int make(uint64_t card, uint64_t vram, uint32_t context)
{
    const struct dg_model *model = stage_real_shape();
    struct dg_backend *backend = &ledger_open()->backend;
    backend->spills = spills;
    backend->device->total_bytes = card;
    backend->device->free_bytes = card - GIB / 2;
    int result = dg_memory_plan_make(&plan, backend, model, vram, context, &error);
    const struct dg_capacity *capacity = &plan.capacity;
    if (!result) {
        ck_assert_uint_eq(backend->ops->footprint(backend, model, capacity), plan.bytes);
        ck_assert_uint_le(plan.bytes, vram ? vram : backend->device->free_bytes - GIB);
        ck_assert_uint_le(plan.bytes, backend->device->free_bytes);
        ck_assert_uint_ge(capacity->global_pages, dg_pages_for(capacity->context));
        ck_assert(capacity->sliding_pages >=
                      dg_kv_cache_sliding_need(model->window, capacity->slots, capacity->batch_rows) ||
                  capacity->sliding_pages == capacity->global_pages);
        ck_assert(!context || capacity->context == context);
    }
    backend->ops->close(backend);
    return result;
}

START_TEST(a_24_gb_card_runs_at_full_speed)
{
    static const struct {
        uint64_t vram;
        uint32_t context;
    } CASES[] = {{21 * GIB, 8192}, {22 * GIB, 65536}, {0, 0}};
    spills = true;
    ck_assert_int_eq(make(24 * GIB, CASES[_i].vram, CASES[_i].context), 0);
    ck_assert_uint_eq(plan.capacity.batch_rows, 2048);
    ck_assert_uint_eq(plan.capacity.host_experts, 0);
    ck_assert_uint_ge(plan.capacity.slots, 6);
    ck_assert_uint_ge(plan.capacity.context, _i ? 65536 : 8192);
}
END_TEST

START_TEST(a_huge_card_is_not_filled)
{
    ck_assert_int_eq(make(140 * GIB, 0, 0), 0);
    ck_assert_uint_eq(plan.capacity.context, 262144);
    ck_assert_uint_lt(plan.bytes, 44 * GIB);
}
END_TEST

START_TEST(every_budget_is_kept_or_refused_with_its_sizes)
{
    bool fitted = false;
    for (uint64_t vram = 16 * GIB; vram < 30 * GIB; vram += GIB / 16) {
        if (!make(26 * GIB, vram, _i * 16384)) {
            fitted = true;
            continue;
        }
        ck_assert(!fitted && vram < 18 * GIB);
        ck_assert_int_eq(error.kind, DG_NO_MEMORY);
        ck_assert_ptr_nonnull(strstr(error.message, "--vram allows"));
    }
    ck_assert(fitted);
}
END_TEST

START_TEST(a_small_card_keeps_as_many_experts_as_fit)
{
    spills = true;
    for (uint64_t vram = 6 * GIB; vram < 20 * GIB; vram += GIB / 16) {
        ck_assert_int_eq(make(24 * GIB, vram, _i * 16384), 0);
        ck_assert_uint_ge(plan.capacity.context, 8192);
        ck_assert(vram > 16 * GIB || plan.capacity.host_experts);
        if (!plan.capacity.host_experts)
            continue;
        ck_assert_uint_lt(vram, 18 * GIB);
        ck_assert_uint_lt(vram - plan.bytes, LEDGER_EXPERT_BYTES);
        ck_assert_uint_eq(plan.capacity.batch_rows, 2048);
    }
    ck_assert_int_eq(make(24 * GIB, 2 * GIB, _i * 16384), -1);
    ck_assert_ptr_nonnull(strstr(error.message, "its experts on the host needs"));
    ck_assert_ptr_nonnull(strstr(error.message, "--vram allows 2.0 GiB"));
}
END_TEST

START_TEST(a_short_context_comes_with_the_price_of_a_longer_one)
{
    int short_plans = 0;
    spills = true;
    for (uint64_t vram = 15 * GIB; vram < 20 * GIB; vram += GIB / 16) {
        ck_assert_int_eq(make(24 * GIB, vram, 0), 0);
        uint32_t favoured = plan.favoured_experts;
        ck_assert_int_eq(favoured > 0, plan.capacity.context < 32768);
        if (!favoured)
            continue;
        short_plans++;
        ck_assert_uint_eq(plan.capacity.host_experts, 0);
        ck_assert_int_eq(make(24 * GIB, vram, 32768), 0);
        ck_assert_uint_eq(plan.capacity.host_experts, favoured);
        ck_assert_uint_eq(plan.capacity.batch_rows, 2048);
        ck_assert_int_eq(make(24 * GIB, vram, 8192), 0);
        ck_assert_uint_eq(plan.favoured_experts, 0);
    }
    ck_assert_int_gt(short_plans, 0);
}
END_TEST

START_TEST(a_processor_with_20_gib_free_takes_the_model)
{
    struct dg_backend *backend = &ledger_open()->backend;
    backend->device->accelerated = false;
    backend->device->free_bytes = 20 * GIB;
    ck_assert_int_eq(dg_memory_plan_make(&plan, backend, stage_real_shape(), 0, 0, &error), 0);
    ck_assert_uint_eq(plan.budget, 18 * GIB);
    backend->ops->close(backend);
}
END_TEST

START_TEST(impossible_contexts_are_refused)
{
    ck_assert_int_eq(make(80 * GIB, 0, 262145), -1);
    ck_assert_ptr_nonnull(strstr(error.message, "262144"));
    ck_assert_int_eq(make(80 * GIB, 0, 256), -1);
    ck_assert_int_eq(make(80 * GIB, 0, 257), 0);
}
END_TEST

/* With a host that lends plenty, and with one that lends less than the tower's weights. */
START_TEST(networks_get_room_only_where_it_costs_no_expert)
{
    const struct dg_model *model = stage_real_shape();
    const struct dg_network_needs needs = {.bytes = 2 * GIB,
                                           .image_tokens = 1120,
                                           .offloaded_bytes = GIB / 4,
                                           .host_bytes = _i ? 33 * GIB : GIB};
    struct dg_backend *backend = &ledger_open()->backend;
    bool seen[2] = {false};
    backend->spills = backend->device->vulkan = true;
    for (uint64_t vram = 6 * GIB; vram <= 23 * GIB; vram += GIB / 4) {
        ck_assert_int_eq(dg_memory_plan_make(&plan, backend, model, vram, 0, &error), 0);
        dg_memory_plan_add_networks(&plan, backend, model, vram, 0, needs);
        const struct dg_capacity *capacity = &plan.capacity;
        ck_assert_uint_le(backend->ops->footprint(backend, model, capacity) + plan.network_bytes, vram);
        ck_assert_uint_eq(plan.network_bytes, !plan.networks_on_host ? needs.bytes : _i ? 0 : GIB / 4);
        ck_assert(plan.networks_on_host || !capacity->host_experts);
        ck_assert_uint_ge(capacity->image_rows,
                          (capacity->usual_rows > 512 ? 1120 : 280) + DG_ROWS_BESIDE_IMAGE);
        seen[plan.networks_on_host] = true;
    }
    ck_assert(seen[false] && seen[true] && !plan.networks_on_host);
    backend->ops->close(backend);
}
END_TEST

START_TEST(an_offloaded_tower_takes_no_memory_that_experts_need)
{
    const struct dg_model *model = stage_real_shape();
    const struct dg_network_needs needs = {
        .bytes = 2 * GIB, .image_tokens = 1120, .offloaded_bytes = GIB / 4, .host_bytes = GIB};
    struct dg_backend *backend = &ledger_open()->backend;
    bool seen[2] = {false};
    backend->spills = backend->device->vulkan = true;
    for (uint64_t lent = 6 * GIB; lent <= 12 * GIB; lent += GIB / 8) {
        backend->device->host_free_bytes = lent;
        if (dg_memory_plan_make(&plan, backend, model, 11 * GIB, 0, &error))
            continue;
        dg_memory_plan_add_networks(&plan, backend, model, 11 * GIB, 0, needs);
        ck_assert_uint_le(plan.host_bytes + (plan.network_bytes ? needs.host_bytes : 0), lent);
        ck_assert(!plan.network_bytes || plan.capacity.context >= 8192);
        seen[plan.network_bytes > 0] = true;
    }
    ck_assert(seen[false] && seen[true]);
    backend->ops->close(backend);
}
END_TEST

TEST_SUITE(plan)
{
    tcase_add_loop_test(tests, networks_get_room_only_where_it_costs_no_expert, 0, 2);
    tcase_add_test(tests, an_offloaded_tower_takes_no_memory_that_experts_need);
    tcase_add_loop_test(tests, a_24_gb_card_runs_at_full_speed, 0, 3);
    tcase_add_test(tests, a_huge_card_is_not_filled);
    tcase_add_loop_test(tests, every_budget_is_kept_or_refused_with_its_sizes, 0, 2);
    tcase_add_loop_test(tests, a_small_card_keeps_as_many_experts_as_fit, 0, 2);
    tcase_add_test(tests, a_short_context_comes_with_the_price_of_a_longer_one);
    tcase_add_test(tests, a_processor_with_20_gib_free_takes_the_model);
    tcase_add_test(tests, impossible_contexts_are_refused);
}
