/* Who goes when, at the real model's sizes. */
#include "tests/daemon/engine/stage.h"

enum { LONG_REPLY = 40 };

static struct stage stage;

static void open_stage(uint32_t context, uint32_t seats)
{
    struct dg_capacity capacity = {.batch_rows = 2048,
                                   .output_rows = 1024,
                                   .context = context,
                                   .slots = seats,
                                   .global_pages = dg_pages_for(context)};
    stage_open(&stage, NULL, stage_real_shape(), capacity, 0);
}

static struct probe *make(enum dg_priority priority, uint32_t prompt, uint32_t blocks)
{
    struct probe *probe = stage_probe(&stage, stage_text(&stage, NULL, 0, prompt), prompt);
    probe->job.base.priority = priority;
    probe->blocks = blocks;
    probe->steps = 16;
    return probe;
}

static struct probe *start(enum dg_priority priority, uint32_t prompt, uint32_t blocks)
{
    return stage_add(make(priority, prompt, blocks));
}

static void step(int batches)
{
    while (batches--)
        ck_assert(stage_step(&stage));
}

/* What the last batch would take on an H100. */
static double batch_ms(void)
{
    double ms = 5;
    for (uint32_t i = 0; i < stage.batch.segment_count; i++)
        ms += stage.batch.segments[i].count * (0.030 + 0.0007 * stage.batch.segments[i].start / 1000);
    return ms;
}

START_TEST(prompts_and_commits_ride_with_the_next_step)
{
    open_stage(8192, 4);
    struct probe *probe = stage_run(make(DG_NORMAL, 2500, 3));
    ck_assert_uint_eq(probe->first_step_batch, 2);
    ck_assert_uint_eq(probe->last_batch, 1 + 3 * 16);
    stage_close(&stage);
}
END_TEST

START_TEST(four_canvases_share_their_batches)
{
    open_stage(8192, 4);
    for (int i = 0; i < 4; i++)
        start(DG_NORMAL, 100, 2);
    step(5);
    ck_assert_uint_eq(stage.batch.segment_count, 4);
    stage_drain(&stage);
    ck_assert_uint_le(stage.batches, 2 * 16 + 2);
    stage_close(&stage);
}
END_TEST

/* With a seat free, with none, and with too few pages. */
START_TEST(interactive_goes_into_the_next_batch)
{
    open_stage(32768, _i == 1 ? 1 : 4);
    struct probe *background = start(DG_BACKGROUND, _i == 2 ? 32500 : 30000, 1);
    step(10);
    ck_assert_double_le(batch_ms(), 40);
    struct probe *interactive = start(DG_INTERACTIVE, 512, 1);
    step(1);
    ck_assert_uint_eq(interactive->first_step_batch, stage.batches);
    ck_assert_double_le(batch_ms(), 30);
    stage_drain(&stage);
    ck_assert(background->ended);
    ck_assert_uint_lt(stage.encoded_rows, 32500 + 2000);
    stage_close(&stage);
}
END_TEST

START_TEST(a_long_prompt_slows_a_reply_but_little)
{
    open_stage(65536, 4);
    struct probe *reply = start(DG_NORMAL, 100, 2);
    step(2);
    start(DG_NORMAL, 30000, 1);
    while (!reply->ended) {
        step(1);
        ck_assert_uint_eq(reply->last_batch, stage.batches);
        ck_assert_double_le(batch_ms(), 37);
    }
    stage_close(&stage);
}
END_TEST

START_TEST(batches_stay_short_at_the_longest_context)
{
    open_stage(262144, 4);
    struct probe *probe = start(DG_NORMAL, 262144 - 256, 1);
    while (stage_step(&stage))
        ck_assert_double_le(batch_ms(), 100);
    ck_assert_uint_eq(probe->length, 262144);
    stage_close(&stage);
}
END_TEST

/* Interactive jobs always wait for the seats, or for the pages that the others need. */
START_TEST(no_priority_starves)
{
    enum { FLOOD = 6 };
    open_stage(8192, _i ? 4 : 2);
    struct probe *flood[FLOOD] = {0};
    struct probe *normal = start(DG_NORMAL, _i ? 7500 : 500, 2),
                 *background = start(DG_BACKGROUND, _i ? 7500 : 500, 2);
    while (!normal->ended || !background->ended) {
        for (int i = 0; i < FLOOD; i++) {
            if (flood[i] && !flood[i]->ended)
                continue;
            flood[i] = make(DG_INTERACTIVE, 300, 1);
            flood[i]->steps = 3 + i;
            stage_add(flood[i]);
        }
        step(1);
        ck_assert_uint_lt(stage.batches, _i ? 5000 : 1000);
    }
    stage_close(&stage);
}
END_TEST

/* On one seat, with pauses shorter than a block. A long prompt that keeps its pages goes on giving way. */
START_TEST(keystrokes_cost_a_reply_only_a_few_blocks)
{
    open_stage(32768, 1);
    struct probe *reply = start(DG_NORMAL, _i ? 30000 : 100, 2);
    int keys = 0;
    for (step(4); !reply->ended; keys++) {
        bool reading = !reply->job.base.steps && keys < 5;
        struct probe *key = start(DG_INTERACTIVE, 20, 1);
        step(1);
        ck_assert(!reading || key->first_step_batch);
        while (!key->ended)
            step(1);
        for (int pause = 0; pause < 4; pause++)
            stage_step(&stage);
        ck_assert_int_lt(keys, _i ? 30 : 10);
    }
    stage_close(&stage);
}
END_TEST

START_TEST(one_client_cannot_crowd_out_another)
{
    open_stage(8192, 2);
    for (int i = 0; i < 50; i++)
        start(DG_NORMAL, 50, 1);
    step(3);
    struct probe *other = make(DG_NORMAL, 50, 1);
    other->job.base.client = 1;
    ck_assert_uint_le(stage_run(other)->first_step_batch, 16 + 2);
    stage_close(&stage);
}
END_TEST

/* The floods are of users, or of one user's clients. Each could fill the seats. */
START_TEST(floods_take_turns_with_a_newcomer)
{
    enum { FLOODS = 2, JOBS = 20 * FLOODS };
    struct probe *probe;
    open_stage(8192, 1);
    for (uint32_t i = 0; i <= JOBS; i++) {
        probe = make(DG_NORMAL, 50, 1);
        probe->job.base.client = i < JOBS ? i % FLOODS : FLOODS;
        probe->job.base.user = _i ? 0 : (uint32_t)probe->job.base.client;
        stage_add(probe);
    }
    stage_drain(&stage);
    ck_assert_uint_le(probe->first_step_batch, FLOODS * 16 + 1);
    stage_close(&stage);
}
END_TEST

/* Requests with images hold all the seats, or all the pages, and more of them wait. */
START_TEST(text_goes_on_while_the_tower_is_held_up)
{
    enum { LOOKERS = 5, LENGTH = 1000 };
    struct dg_capacity capacity = {.batch_rows = 2048,
                                   .image_rows = 2048,
                                   .output_rows = 1024,
                                   .context = 2048,
                                   .slots = _i ? 4 : 2,
                                   .global_pages = dg_pages_for(_i ? 2048 : 8192)};
    struct probe *lookers[LOOKERS];
    stage_open(&stage, NULL, stage_real_shape(), capacity, 0);
    stage.tower_held_up = true;
    for (int i = 0; i < LOOKERS; i++) {
        lookers[i] = make(DG_INTERACTIVE, LENGTH, 1);
        lookers[i]->job.tokens.ids[1] = STAGE_IMAGE + i;
        stage_add(lookers[i]);
    }
    step(1);
    struct probe *text = start(DG_NORMAL, LENGTH, 1);
    step(17);
    ck_assert(text->ended);
    stage_cancel(lookers[0]);
    stage.tower_held_up = false;
    stage_drain(&stage);
    for (int i = 1; i < LOOKERS; i++)
        ck_assert_uint_eq(lookers[i]->block, 1);
    stage_close(&stage);
}
END_TEST

START_TEST(long_replies_take_turns_with_a_newcomer)
{
    open_stage(32768, 1);
    struct probe *first = start(DG_NORMAL, 50, LONG_REPLY);
    step(3);
    struct probe *second = stage_run(make(DG_NORMAL, 50, 1));
    ck_assert_uint_lt(second->last_batch, 300);
    ck_assert_uint_eq(first->job.base.steps, LONG_REPLY * 16);
    stage_close(&stage);
}
END_TEST

START_TEST(replies_that_outgrow_the_pool_wait_and_finish)
{
    open_stage(4096, 4);
    struct probe *probes[4];
    for (int i = 0; i < 4; i++)
        probes[i] = start(DG_NORMAL, 500, 14);
    stage_drain(&stage);
    ck_assert_uint_gt(stage.totals.preemptions, 0);
    for (int i = 0; i < 4; i++)
        ck_assert_uint_eq(probes[i]->block, 14);
    stage_close(&stage);
}
END_TEST

START_TEST(left_to_right_replies_share_every_batch_even_beside_a_long_prompt)
{
    enum { REPLIES = 5, TOKENS = 70 };
    struct dg_model model = *stage_real_shape();
    model.canvas = 0;
    struct stage own;
    stage_open(&own, NULL, &model,
               (struct dg_capacity){
                   .batch_rows = 128, .output_rows = 64, .context = 16384, .slots = 8, .global_pages = 600},
               0);
    struct probe *reader = stage_add(stage_probe(&own, stage_text(&own, NULL, 0, 12000), 12000)),
                 *replies[REPLIES];
    for (int i = 0; i < REPLIES; i++) {
        replies[i] = stage_probe(&own, stage_text(&own, NULL, 0, 10), 10);
        replies[i]->blocks = TOKENS;
        stage_add(replies[i]);
    }
    stage_drain(&own);
    for (int i = 0; i < REPLIES; i++) {
        ck_assert_uint_eq(replies[i]->last_batch - replies[i]->first_step_batch, TOKENS - 1);
        ck_assert_uint_lt(replies[i]->last_batch, reader->first_step_batch);
    }
    ck_assert_uint_eq(own.encoded_rows, 12000 + REPLIES * (10 + TOKENS - 1));
    stage_close(&own);
}
END_TEST

TEST_SUITE(scheduler)
{
    tcase_add_test(tests, left_to_right_replies_share_every_batch_even_beside_a_long_prompt);
    tcase_add_test(tests, prompts_and_commits_ride_with_the_next_step);
    tcase_add_test(tests, four_canvases_share_their_batches);
    tcase_add_loop_test(tests, interactive_goes_into_the_next_batch, 0, 3);
    tcase_add_test(tests, a_long_prompt_slows_a_reply_but_little);
    tcase_add_test(tests, batches_stay_short_at_the_longest_context);
    tcase_add_loop_test(tests, no_priority_starves, 0, 2);
    tcase_add_loop_test(tests, keystrokes_cost_a_reply_only_a_few_blocks, 0, 2);
    tcase_add_test(tests, one_client_cannot_crowd_out_another);
    tcase_add_loop_test(tests, floods_take_turns_with_a_newcomer, 0, 2);
    tcase_add_loop_test(tests, text_goes_on_while_the_tower_is_held_up, 0, 2);
    tcase_add_test(tests, long_replies_take_turns_with_a_newcomer);
    tcase_add_test(tests, replies_that_outgrow_the_pool_wait_and_finish);
}
