/* What the prefix cache keeps, at the real model's sizes and in about the pools of a 24 GB card. */
#include "tests/daemon/engine/stage.h"

enum { WINDOW_PAGES = 34, SPARE_WINDOWS = 4 };

static struct stage stage;

static void open_stage(uint32_t context)
{
    struct dg_capacity capacity = {.batch_rows = 2048,
                                   .output_rows = 1024,
                                   .context = context,
                                   .slots = 4,
                                   .global_pages = dg_pages_for(context)};
    stage_open(&stage, NULL, stage_real_shape(), capacity, SPARE_WINDOWS * WINDOW_PAGES);
}

static struct probe *ask(const int32_t *prefix, uint32_t kept, uint32_t count)
{
    return stage_run(stage_probe(&stage, stage_text(&stage, prefix, kept, count), count));
}

static uint32_t encoded(const struct probe *probe)
{
    return probe->job.base.prompt_tokens - probe->job.base.cached_tokens;
}

START_TEST(alternating_conversations_stay_cached)
{
    enum { TURN = 300, DROPPED_THOUGHT = 4 };
    open_stage(65536);
    struct probe *last[] = {ask(NULL, 0, 8192), ask(NULL, 0, 8200)};
    for (int turn = 0; turn < 20; turn++) {
        struct probe **own = &last[turn % 2];
        uint32_t kept = (*own)->job.base.prompt_tokens - DROPPED_THOUGHT;
        *own = ask((*own)->text, kept, kept + TURN);
        ck_assert_uint_lt(encoded(*own), TURN + DG_PAGE_TOKENS);
    }
    stage_close(&stage);
}
END_TEST

START_TEST(a_finished_reply_is_kept)
{
    open_stage(65536);
    struct probe *first = ask(NULL, 0, 3000);
    ck_assert_uint_lt(encoded(ask(first->text, first->length, first->length + 10)), 10 + DG_PAGE_TOKENS);
    stage_close(&stage);
}
END_TEST

/* Alone, and with so many strangers between the turns that only waypoints last. */
START_TEST(an_edit_resumes_from_the_nearest_point)
{
    enum { TURN = 900 };
    open_stage(65536);
    struct probe *last = ask(NULL, 0, 2000);
    while (last->length < 8192) {
        last = ask(last->text, last->length, last->length + TURN - 256);
        if (_i)
            ask(NULL, 0, 1500);
    }
    struct probe *edit = ask(last->text, last->length - 2000, last->length);
    ck_assert_uint_ge(edit->job.base.cached_tokens, _i ? 4096 : last->length - 2000 - TURN);
    stage_close(&stage);
}
END_TEST

START_TEST(a_long_text_is_resumed_from_a_waypoint)
{
    open_stage(65536);
    struct probe *whole = ask(NULL, 0, 40000);
    ck_assert_uint_eq(ask(whole->text, 34000, 34100)->job.base.cached_tokens, 32768);
    stage_close(&stage);
}
END_TEST

START_TEST(the_system_turn_outlasts_a_long_prompt)
{
    open_stage(65536);
    struct probe *first = stage_probe(&stage, stage_text(&stage, NULL, 0, 30000), 30000);
    first->job.branch = 3000;
    stage_run(first);
    ck_assert_uint_lt(encoded(ask(first->text, 3000, 3100)), 100 + DG_PAGE_TOKENS);
    stage_close(&stage);
}
END_TEST

START_TEST(an_agent_keeps_its_history_beside_an_editor)
{
    open_stage(65536);
    struct probe *agent = ask(NULL, 0, 6000);
    struct probe *files[] = {ask(NULL, 0, 3000), ask(NULL, 0, 3000), ask(NULL, 0, 3000)};
    for (int turn = 0; turn < 50; turn++) {
        for (int keystroke = 0; keystroke < 5; keystroke++)
            ck_assert_uint_lt(encoded(ask(files[turn % 3]->text, 2980, 3000)), 20 + DG_PAGE_TOKENS);
        agent = ask(agent->text, agent->length, agent->length + 600);
        ck_assert_uint_lt(encoded(agent), 600 + DG_PAGE_TOKENS);
    }
    stage_close(&stage);
}
END_TEST

START_TEST(users_share_nothing)
{
    open_stage(8192);
    struct probe *first = ask(NULL, 0, 1024);
    struct probe *other = stage_probe(&stage, first->text, 1024);
    other->job.cache_space.user = 1;
    ck_assert_uint_eq(stage_run(other)->job.base.cached_tokens, 0);
    ck_assert_uint_eq(ask(first->text, 1024, 1024)->job.base.cached_tokens, 1024);
    stage_close(&stage);
}
END_TEST

START_TEST(the_least_recently_used_text_goes_first)
{
    open_stage(4096);
    struct probe *renewed = ask(NULL, 0, 1024), *newer = ask(NULL, 0, 1024);
    ask(renewed->text, 1024, 1024);
    ask(NULL, 0, 2560);
    ck_assert_uint_eq(ask(renewed->text, 1024, 1024)->job.base.cached_tokens, 1024);
    ck_assert_uint_eq(ask(newer->text, 1024, 1024)->job.base.cached_tokens, 0);
    stage_close(&stage);
}
END_TEST

START_TEST(a_common_prefix_is_encoded_once)
{
    enum { PREFIX = 20000, OWN = 100, REQUESTS = 8 };
    open_stage(32768);
    const int32_t *prefix = stage_text(&stage, NULL, 0, PREFIX);
    for (int i = 0; i < REQUESTS; i++) {
        struct probe *probe =
            stage_probe(&stage, stage_text(&stage, prefix, PREFIX, PREFIX + OWN), PREFIX + OWN);
        probe->job.base.priority = (enum dg_priority)(i % DG_PRIORITY_COUNT);
        probe->job.width = 1;
        stage_add(probe);
    }
    stage_drain(&stage);
    ck_assert_uint_eq(stage.encoded_rows, PREFIX + REQUESTS * OWN);
    stage_close(&stage);
}
END_TEST

START_TEST(cancelling_keeps_what_was_encoded)
{
    open_stage(32768);
    struct probe *cancelled = stage_add(stage_probe(&stage, stage_text(&stage, NULL, 0, 20000), 20000));
    for (int i = 0; i < 3; i++)
        stage_step(&stage);
    stage_cancel(cancelled);
    ck_assert(cancelled->ended && !stage_step(&stage));
    uint64_t encoded_before = stage.encoded_rows;
    ck_assert_uint_eq(ask(cancelled->text, 20000, 20000)->job.base.cached_tokens, encoded_before);
    stage_close(&stage);
}
END_TEST

TEST_SUITE(cache)
{
    tcase_add_test(tests, alternating_conversations_stay_cached);
    tcase_add_test(tests, a_finished_reply_is_kept);
    tcase_add_loop_test(tests, an_edit_resumes_from_the_nearest_point, 0, 2);
    tcase_add_test(tests, a_long_text_is_resumed_from_a_waypoint);
    tcase_add_test(tests, the_system_turn_outlasts_a_long_prompt);
    tcase_add_test(tests, an_agent_keeps_its_history_beside_an_editor);
    tcase_add_test(tests, users_share_nothing);
    tcase_add_test(tests, the_least_recently_used_text_goes_first);
    tcase_add_test(tests, a_common_prefix_is_encoded_once);
    tcase_add_test(tests, cancelling_keeps_what_was_encoded);
}
