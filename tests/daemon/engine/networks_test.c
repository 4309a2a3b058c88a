/* The networks' jobs, turns and memory, with a network that computes nothing. */
#include "daemon/engine/networks.h"

#include <stdlib.h>

#include "base/clock.h"
#include "cpu/cpu.h"
#include "tests/support/suite.h"

enum { WORK_BYTES = 1000, BATCH = DG_NETWORK_COUNT, CHORES = 300 };

static const enum dg_priority NO_BATCH = DG_PRIORITY_COUNT;

struct chore {
    struct dg_net_job job;
    uint32_t steps, taken, releases, ends;
    enum dg_failure failure; /* of its last step */
    bool yields;             /* after every step */
};

static struct dg_network_file files[DG_NETWORK_COUNT];
static struct dg_network_status status[DG_NETWORK_COUNT];
static struct dg_device *device;
static struct dg_networks *networks;
static struct dg_link finished;
static enum dg_failure next_open_failure;
static int open_count;

/* A network is the place of its running job. */
static void *open_idler(struct dg_nn *nn, const struct dg_network_file *file, struct dg_error *error)
{
    (void)nn, (void)file;
    enum dg_failure failure = next_open_failure;
    next_open_failure = DG_OK;
    if (failure) {
        dg_error_set(error, failure, "as the test asked");
        return NULL;
    }
    open_count++;
    return calloc(1, sizeof(struct dg_net_job *));
}

static void close_idler(void *network)
{
    ck_assert_ptr_null(*(struct dg_net_job **)network);
    open_count--;
    free(network);
}

static int measure_idler(uint64_t *bytes, struct dg_nn *nn, void *network, struct dg_error *error)
{
    (void)nn, (void)network, (void)error;
    *bytes = WORK_BYTES;
    return 0;
}

static int step(struct dg_net_job *job, struct dg_nn *nn, void *network, struct dg_error *error)
{
    (void)nn;
    struct chore *chore = DG_CONTAINER(job, struct chore, job);
    struct dg_net_job **running = network;
    if (*running != (chore->taken && !chore->yields ? job : NULL))
        ck_abort_msg("two jobs share a network");
    *running = job;
    job->yields = chore->yields;
    if (++chore->taken < chore->steps)
        return 1;
    return chore->failure ? dg_fail(error, chore->failure, "as the test asked") : 0;
}

static void release(struct dg_net_job *job, struct dg_nn *nn, void *network)
{
    (void)nn;
    *(struct dg_net_job **)network = NULL;
    DG_CONTAINER(job, struct chore, job)->releases++;
}

static void start(uint64_t room)
{
    static const struct dg_network_kind IDLER = {
        .name = "idler", .open = open_idler, .close = close_idler, .measure = measure_idler};
    struct dg_error error;
    device = dg_cpu_open(&(struct dg_cpu_options){.tier = DG_REFERENCE_TIER}, &error);
    for (int id = 0; id < DG_NETWORK_COUNT; id++) {
        struct dg_gguf *file = dg_gguf_open(test_source_path("tests/data/tiny/tiny.gguf"), &error);
        ck_assert_msg(file && device, "%s", error.message);
        files[id] = (struct dg_network_file){.kind = &IDLER, .own = file, .gguf = file, .description = file};
        status[id] = (struct dg_network_status){0};
    }
    ck_assert_uint_eq(dg_networks_needs(files, device).bytes, WORK_BYTES);
    dg_list_init(&finished);
    networks = dg_networks_create(files, device, &(struct dg_memory_plan){.network_bytes = room}, 1, status);
    ck_assert_ptr_nonnull(networks);
}

static void stop(void)
{
    ck_assert(!dg_networks_busy(networks));
    dg_networks_destroy(networks);
    ck_assert_int_eq(open_count, 0);
    ck_assert_uint_eq(device->holders, 1);
    dg_device_release(device);
    for (int id = 0; id < DG_NETWORK_COUNT; id++)
        dg_gguf_close(files[id].own);
}

static void add(struct chore *chore, int network, enum dg_priority priority, uint32_t steps)
{
    static const struct dg_net_job_ops OPS = {step, release};
    *chore = (struct chore){
        .job = {.base.priority = priority, .ops = &OPS, .network = (enum dg_network_id)network},
        .steps = steps};
    dg_networks_add(networks, &chore->job, &finished);
}

/* Returns whose it was. */
static int turn(enum dg_priority batch)
{
    struct dg_error error;
    enum dg_network_id id = dg_networks_next_turn(networks, batch);
    if (id != DG_NETWORK_COUNT && dg_networks_step(networks, id, &error))
        dg_networks_fail_all(networks, &(struct dg_fault){.code = DG_CODE_DEVICE_LOST});
    for (struct dg_link *link; (link = dg_list_take(&finished));)
        DG_CONTAINER(link, struct chore, job.base.note.link)->ends++;
    return (int)id;
}

static void drain(void)
{
    do
        turn(NO_BATCH);
    while (dg_networks_busy(networks));
}

START_TEST(turns_go_by_priority_and_patience)
{
    static const struct {
        enum dg_priority job, batch;
        int steps; /* in 80 turns */
    } CASES[] = {{DG_NORMAL, DG_NORMAL, 40},      {DG_NORMAL, DG_INTERACTIVE, 20},
                 {DG_INTERACTIVE, DG_NORMAL, 60}, {DG_BACKGROUND, DG_INTERACTIVE, 10},
                 {DG_NORMAL, DG_BACKGROUND, 70},  {DG_INTERACTIVE, DG_INTERACTIVE, 40}};
    struct chore chore;
    int steps = 0;
    start(WORK_BYTES);
    add(&chore, 0, CASES[_i].job, 100);
    for (int i = 0; i < 80; i++)
        steps += turn(CASES[_i].batch) != BATCH;
    ck_assert_int_eq(steps, CASES[_i].steps);
    drain();
    stop();
}
END_TEST

START_TEST(a_network_loads_for_its_first_job_and_unloads_when_idle)
{
    struct chore chores[2];
    start(WORK_BYTES);
    ck_assert_int_eq(open_count, 0);
    next_open_failure = DG_INVALID;
    add(&chores[0], 0, DG_NORMAL, 2);
    drain();
    ck_assert_int_eq(chores[0].job.base.fault.code, DG_CODE_LOAD_FAILED);
    add(&chores[0], 0, DG_NORMAL, 2);
    add(&chores[1], 0, DG_NORMAL, 2);
    drain();
    ck_assert(status[0].loaded && status[0].loads == 1 && status[0].jobs == 2);
    double wait_ms = dg_networks_unload_idle(networks, dg_now_ms());
    ck_assert(wait_ms > 0 && status[0].loaded);
    ck_assert(dg_networks_unload_idle(networks, dg_now_ms() + wait_ms + 1) < 0);
    ck_assert(!status[0].loaded && !open_count);
    stop();
}
END_TEST

/* The floods are of users, or of one user's clients. They may run beside a flood of a higher priority. */
START_TEST(floods_take_turns_with_a_newcomer)
{
    enum { JOBS = 24 };
    static struct chore flood[JOBS], urgent[CHORES], other;
    uint32_t floods = 1 + _i % 3, begun = 0;
    bool by_user = _i / 3 % 2;
    start(WORK_BYTES);
    for (int i = 0; _i >= 6 && i < CHORES; i++)
        add(&urgent[i], 0, DG_INTERACTIVE, 1);
    for (uint32_t i = 0; i <= JOBS; i++) {
        while (i == JOBS && !flood[0].taken)
            turn(NO_BATCH);
        struct chore *chore = i < JOBS ? &flood[i] : &other;
        uint32_t sender = i < JOBS ? i % floods : floods;
        add(chore, 0, DG_NORMAL, 3);
        chore->job.base.user = by_user ? sender : 0;
        chore->job.base.client = by_user ? i : sender;
    }
    while (!other.ends)
        turn(NO_BATCH);
    for (int i = 0; i < JOBS; i++)
        begun += flood[i].taken != 0;
    ck_assert_uint_eq(begun, floods);
    ck_assert(_i < 6 || !urgent[CHORES - 1].taken);
    drain();
    stop();
}
END_TEST

/* The other job is for the same network, or for one that has no room beside it. */
START_TEST(a_long_job_lets_others_in_where_it_yields)
{
    struct chore lengthy, later, other;
    start(WORK_BYTES);
    add(&lengthy, 0, DG_NORMAL, 50);
    add(&later, 0, DG_NORMAL, 1);
    lengthy.yields = true;
    while (!lengthy.taken)
        turn(NO_BATCH);
    add(&other, _i, DG_NORMAL, 3);
    other.job.base.client = 1;
    while (!other.ends)
        turn(NO_BATCH);
    ck_assert_uint_le(lengthy.taken, 2);
    while (!lengthy.ends)
        turn(NO_BATCH);
    ck_assert(lengthy.taken == 50 && lengthy.releases == 50 && !later.taken);
    drain();
    stop();
}
END_TEST

START_TEST(a_network_without_room_is_held_up_until_the_running_job_ends)
{
    struct chore lengthy, other;
    start((1 + _i) * WORK_BYTES);
    add(&lengthy, 0, DG_NORMAL, 50);
    while (!lengthy.taken)
        turn(NO_BATCH);
    add(&other, 1, DG_NORMAL, 1);
    turn(NO_BATCH);
    ck_assert(dg_networks_held_up(networks, 1) == !_i && !dg_networks_held_up(networks, 0));
    drain();
    ck_assert(!dg_networks_held_up(networks, 1));
    stop();
}
END_TEST

/* As on a small card. Either of the two comes first, and the room would hold only one. */
START_TEST(the_tower_and_a_network_on_the_cpu_do_not_compete)
{
    struct chore lengthy, other;
    start(WORK_BYTES);
    status[DG_VISION].on_cpu = false;
    add(&lengthy, _i ? DG_VISION : DG_PICTURES, DG_NORMAL, 50);
    while (!lengthy.taken)
        turn(NO_BATCH);
    add(&other, _i ? DG_PICTURES : DG_VISION, DG_NORMAL, 3);
    while (!other.ends)
        turn(NO_BATCH);
    ck_assert_uint_le(lengthy.taken, 6);
    drain();
    add(&other, DG_SPEECH, DG_NORMAL, 1);
    drain();
    ck_assert(status[DG_VISION].loaded && status[DG_VISION].loads == 1 && !status[DG_PICTURES].loaded);
    stop();
}
END_TEST

/* Under any arrivals, cancels and failures, beside batches of any priority. */
START_TEST(every_job_ends_once_within_the_room)
{
    static struct chore chores[CHORES];
    uint64_t seed = 3 + _i;
    int fitting = 1 + _i % 2;
    start(fitting * WORK_BYTES);
    for (int added = 0, turns = 0; added < CHORES || dg_networks_busy(networks); turns++) {
        if (added < CHORES && test_random(&seed) % 6 == 0) {
            struct chore *chore = &chores[added++];
            add(chore, (int)(test_random(&seed) % DG_NETWORK_COUNT),
                (enum dg_priority)(test_random(&seed) % DG_PRIORITY_COUNT), 1 + test_random(&seed) % 5);
            chore->job.base.user = test_random(&seed) % 3;
            chore->failure = added % 97 == 0 ? DG_DEVICE_LOST : added % 11 == 0 ? DG_NO_MEMORY : DG_OK;
        }
        if (added > 2 && test_random(&seed) % 40 == 0) {
            chores[added - 1 - test_random(&seed) % 3].job.base.cancelled = true;
            dg_networks_drop_cancelled(networks);
        }
        turn((enum dg_priority)(test_random(&seed) % (DG_PRIORITY_COUNT + 1)));
        if (open_count > fitting || turns > 100 * CHORES)
            ck_abort_msg("%d networks are open after %d turns", open_count, turns);
    }
    drain();
    for (const struct chore *chore = chores; chore < chores + CHORES; chore++) {
        const struct dg_job *job = &chore->job.base;
        ck_assert(chore->ends == 1 && chore->releases == (chore->taken != 0));
        ck_assert(job->cancelled || job->fault.code == DG_CODE_DEVICE_LOST ||
                  (chore->taken == chore->steps && !job->fault.code == !chore->failure));
    }
    stop();
}
END_TEST

/* The plan has room for the weights, only for an offloaded tower, or for nothing. */
START_TEST(only_the_tower_stays_on_a_gpu_without_its_weights)
{
    struct dg_memory_plan plan = {.network_bytes = _i<2, .networks_on_host = _i> 0};
    struct dg_networks *placed =
        dg_networks_create(files, &(struct dg_device){.vulkan = true}, &plan, 1, status);
    ck_assert_ptr_nonnull(placed);
    ck_assert(status[DG_VISION].offloaded == (_i == 1) && status[DG_VISION].on_cpu == (_i == 2));
    ck_assert(!status[DG_PICTURES].offloaded && status[DG_PICTURES].on_cpu == (_i > 0));
    ck_assert(!status[DG_SPEECH].offloaded && status[DG_SPEECH].on_cpu == (_i > 0));
    dg_networks_destroy(placed);
}
END_TEST

TEST_SUITE(networks)
{
    tcase_add_loop_test(tests, only_the_tower_stays_on_a_gpu_without_its_weights, 0, 3);
    tcase_add_loop_test(tests, turns_go_by_priority_and_patience, 0, 6);
    tcase_add_test(tests, a_network_loads_for_its_first_job_and_unloads_when_idle);
    tcase_add_loop_test(tests, floods_take_turns_with_a_newcomer, 0, 12);
    tcase_add_loop_test(tests, a_long_job_lets_others_in_where_it_yields, 0, 2);
    tcase_add_loop_test(tests, a_network_without_room_is_held_up_until_the_running_job_ends, 0, 2);
    tcase_add_loop_test(tests, the_tower_and_a_network_on_the_cpu_do_not_compete, 0, 2);
    tcase_add_loop_test(tests, every_job_ends_once_within_the_room, 0, 4);
}
