/* The device does one thing at a time: a batch, or a step of one network. Those that have work take turns.
 * The higher priority goes first, equals alternate, and a lower one gets a turn when its patience runs out.
 * A network has the highest priority of its jobs, since one that has begun runs until it ends or yields.
 *
 * A network is loaded by the first steps of a job, so a load is shared out and cancelled like any work. The
 * memory plan leaves room for the largest. Others stay loaded beside it while they fit, and the least
 * recently used makes way. One that is in the middle of a job does not: the newcomer waits for that job, and
 * lends it its priority. */
#include "daemon/engine/networks.h"

#include <assert.h>
#include <stdlib.h>
#include <sys/param.h>

#include "base/clock.h"
#include "base/size_text.h"
#include "cpu/cpu.h"
#include "daemon/common/log.h"
#include "model/vision/resize.h"

enum { IDLE_MS = 600000, CONTENDERS = DG_NETWORK_COUNT + 1 /* the last is the batch */ };

struct network {
    const struct dg_network_file *file;
    struct dg_network_status *status;
    struct dg_nn *nn; /* both NULL until its load begins */
    void *opened;
    uint64_t bytes, work_bytes; /* of its weights and of its largest job; 0 until it is first opened */
    double used_ms;

    struct dg_link waiting;
    struct dg_net_job *running;              /* or NULL */
    bool stepped;                            /* `running` has had a step of its own */
    uint32_t passed_over[DG_PRIORITY_COUNT]; /* jobs that have begun while one of this priority waited */
};

struct dg_networks {
    struct dg_device *device;
    uint64_t room; /* what they may take together */
    uint32_t threads;
    struct network all[DG_NETWORK_COUNT];
    uint64_t turns, last_turn[CONTENDERS];
};

/* Loading */

static void unload(struct network *network)
{
    if (network->opened)
        network->file->kind->close(network->opened);
    dg_nn_close(network->nn);
    network->opened = NULL;
    network->nn = NULL;
    network->status->loaded = false;
    network->status->bytes = 0;
}

/* Takes over the hold on `device`. It takes none of the device's memory yet. */
static int open_on(struct network *network, struct dg_device *device, struct dg_error *error)
{
    const struct dg_network_kind *kind = network->file->kind;
    network->nn = device && device->vulkan ? dg_gpu_nn_open(device, error) : dg_cpu_nn_open(device, error);
    if (network->nn && network->status->offloaded)
        dg_nn_offload(network->nn);
    network->opened = network->nn ? kind->open(network->nn, network->file, error) : NULL;
    if (!network->opened || dg_nn_check(network->nn, error) ||
        kind->measure(&network->work_bytes, network->nn, network->opened, error))
        return -1;
    network->bytes = dg_nn_bytes(network->nn);
    return 0;
}

/* One that fails here counts for nothing, and fails again for its first job. */
static struct network measured(const struct dg_network_file *file, struct dg_device *device, bool offloaded)
{
    struct network network = {.file = file, .status = &(struct dg_network_status){.offloaded = offloaded}};
    bool opens = file->description && !open_on(&network, dg_device_hold(device), &(struct dg_error){0});
    unload(&network);
    return opens ? (struct network){.bytes = network.bytes, .work_bytes = network.work_bytes}
                 : (struct network){0};
}

struct dg_network_needs dg_networks_needs(const struct dg_network_file files[DG_NETWORK_COUNT],
                                          struct dg_device *device)
{
    struct dg_network_needs needs = {.image_tokens = files[DG_VISION].description ? DG_MAX_IMAGE_TOKENS : 0};
    for (int id = 0; id < DG_NETWORK_COUNT; id++) {
        struct network network = measured(&files[id], device, false);
        needs.bytes = MAX(needs.bytes, network.bytes + network.work_bytes);
    }
    if (device->vulkan) {
        struct network tower = measured(&files[DG_VISION], device, true);
        needs.offloaded_bytes = tower.work_bytes;
        needs.host_bytes = tower.bytes;
    }
    return needs;
}

/* One that has left the GPU takes none of the room there, so it and the tower never wait for each other. */
static bool competes(const struct network *other, const struct network *network)
{
    return other != network && other->nn && other->status->on_cpu == network->status->on_cpu;
}

/* Whether the network fits beside those that are running, or with `idle_too` beside all that are loaded. */
static bool fits(const struct dg_networks *networks, const struct network *network, bool idle_too)
{
    uint64_t others = 0;
    for (const struct network *other = networks->all; other < networks->all + DG_NETWORK_COUNT; other++)
        if (competes(other, network) && (other->running || idle_too))
            others += other->bytes + other->work_bytes;
    return !others || others + network->bytes + network->work_bytes <= networks->room;
}

static void make_room(struct dg_networks *networks, const struct network *network)
{
    while (!fits(networks, network, true)) {
        struct network *victim = NULL;
        for (struct network *other = networks->all; other < networks->all + DG_NETWORK_COUNT; other++)
            if (competes(other, network) && !other->running && (!victim || other->used_ms < victim->used_ms))
                victim = other;
        if (!victim)
            return;
        dg_log("%s makes way for %s", victim->file->kind->name, network->file->kind->name);
        unload(victim);
    }
}

static int check_unchanged(const struct network *network, struct dg_error *error)
{
    struct dg_error cause;
    if (!dg_gguf_check_unchanged(network->file->gguf, &cause))
        return 0;
    return dg_fail(error, DG_INVALID, "%.200s; once it is whole, run `dgemma reload`", cause.message);
}

static struct dg_device *hold_device(const struct dg_networks *networks, const struct network *network,
                                     struct dg_error *error)
{
    bool leaves_gpu = network->status->on_cpu && networks->device->vulkan;
    return leaves_gpu ? dg_cpu_open(&(struct dg_cpu_options){.threads = networks->threads}, error)
                      : dg_device_hold(networks->device);
}

static int load_more(struct network *network, struct dg_error *error)
{
    int more = dg_nn_load(network->nn, error);
    if (more)
        return more;
    if (check_unchanged(network, error))
        return -1;
    network->status->loaded = true;
    network->status->bytes = network->bytes;
    network->status->loads++;
    dg_log("loaded %s: %s%s", network->file->kind->name, dg_size_text(network->bytes).text,
           network->status->on_cpu      ? ", on the CPU"
           : network->status->offloaded ? ", in host memory"
                                        : "");
    return 0;
}

double dg_networks_unload_idle(struct dg_networks *networks, double now_ms)
{
    double soonest_ms = DG_FOREVER;
    for (struct network *network = networks->all; network < networks->all + DG_NETWORK_COUNT; network++) {
        if (!network->nn || network->running || !dg_list_empty(&network->waiting))
            continue;
        double left_ms = network->used_ms + IDLE_MS - now_ms;
        if (left_ms <= 0) {
            unload(network);
            dg_log("unloaded %s, which was idle", network->file->kind->name);
        } else if (soonest_ms < 0 || left_ms < soonest_ms) {
            soonest_ms = left_ms;
        }
    }
    return soonest_ms;
}

struct dg_networks *dg_networks_create(const struct dg_network_file files[DG_NETWORK_COUNT],
                                       struct dg_device *device, const struct dg_memory_plan *plan,
                                       uint32_t threads, struct dg_network_status status[DG_NETWORK_COUNT])
{
    struct dg_networks *networks = malloc(sizeof *networks);
    if (!networks)
        return NULL;
    *networks = (struct dg_networks){.device = device, .room = plan->network_bytes, .threads = threads};
    for (int id = 0; id < DG_NETWORK_COUNT; id++) {
        networks->all[id] = (struct network){.file = &files[id], .status = &status[id]};
        dg_list_init(&networks->all[id].waiting);
        status[id].offloaded = plan->networks_on_host && plan->network_bytes && id == DG_VISION;
        status[id].on_cpu = (plan->networks_on_host && !status[id].offloaded) || !device->vulkan;
    }
    return networks;
}

void dg_networks_destroy(struct dg_networks *networks)
{
    for (int id = 0; networks && id < DG_NETWORK_COUNT; id++)
        unload(&networks->all[id]);
    free(networks);
}

/* Jobs */

void dg_networks_add(struct dg_networks *networks, struct dg_net_job *job, struct dg_link *finished)
{
    struct network *network = &networks->all[job->network];
    uint64_t position = network->running != NULL;
    DG_EACH (link, &network->waiting) {
        position += dg_job_of(link)->priority <= job->base.priority;
    }
    job->finished = finished;
    dg_list_append(&network->waiting, &job->base.note.link);
    if (position)
        dg_job_report(&job->base, DG_STAGE_QUEUED, 0, position);
}

void dg_networks_withdraw(struct dg_networks *networks, uint64_t client, struct dg_link *out)
{
    for (struct network *network = networks->all; network < networks->all + DG_NETWORK_COUNT; network++) {
        if (network->running && network->running->base.client == client)
            continue;
        DG_EACH (link, &network->waiting) {
            if (dg_job_of(link)->client != client || !dg_job_of(link)->outbox)
                continue;
            dg_list_remove(link);
            dg_list_append(out, link);
        }
    }
}

/* If it yields, the job waits again, ahead of its client's other jobs. */
static void stop_running(struct network *network, bool yields)
{
    struct dg_net_job *job = network->running;
    if (network->stepped)
        job->ops->release(job, network->nn, network->opened);
    network->running = NULL;
    network->stepped = job->yields = false;
    /* In a ring, appending to the first link puts it before that one. */
    dg_list_append(yields ? network->waiting.next : job->finished, &job->base.note.link);
    dg_job_end_turn(&job->base, &network->waiting);
}

/* Ends all its jobs with the fault, or without one those that are cancelled. */
static void end_jobs(struct network *network, const struct dg_fault *fault)
{
    if (network->running && fault)
        network->running->base.fault = *fault;
    if (network->running && (fault || network->running->base.cancelled))
        stop_running(network, false);
    DG_EACH (link, &network->waiting) {
        struct dg_net_job *job = dg_net_job_of(dg_job_of(link));
        if (!fault && !job->base.cancelled)
            continue;
        if (fault)
            job->base.fault = *fault;
        dg_list_remove(link);
        dg_list_append(job->finished, link);
    }
}

void dg_networks_fail_all(struct dg_networks *networks, const struct dg_fault *fault)
{
    for (int id = 0; id < DG_NETWORK_COUNT; id++)
        end_jobs(&networks->all[id], fault);
}

void dg_networks_drop_cancelled(struct dg_networks *networks)
{
    dg_networks_fail_all(networks, NULL);
}

/* DG_PRIORITY_COUNT if it has no job. */
static enum dg_priority priority_of(const struct network *network)
{
    enum dg_priority top = network->running ? network->running->base.priority : DG_PRIORITY_COUNT;
    DG_EACH (link, &network->waiting) {
        top = MIN(top, dg_job_of(link)->priority);
    }
    return top;
}

bool dg_networks_busy(const struct dg_networks *networks)
{
    for (int id = 0; id < DG_NETWORK_COUNT; id++)
        if (priority_of(&networks->all[id]) != DG_PRIORITY_COUNT)
            return true;
    return false;
}

/* Begins the first job of the highest priority, or of a lower one whose patience has run out. */
static void begin_next(struct network *network)
{
    struct dg_job *first[DG_PRIORITY_COUNT] = {NULL}, *next = NULL;
    DG_EACH (link, &network->waiting) {
        if (!first[dg_job_of(link)->priority])
            first[dg_job_of(link)->priority] = dg_job_of(link);
    }
    for (enum dg_priority priority = 0; priority < DG_PRIORITY_COUNT; priority++) {
        uint32_t *passed_over = &network->passed_over[priority];
        if (!first[priority])
            *passed_over = 0;
        else if ((*passed_over)++ >= dg_patience(priority) || !next)
            next = first[priority];
    }
    assert(next);
    network->passed_over[next->priority] = 0;
    dg_list_remove(&next->note.link);
    network->running = dg_net_job_of(next);
    if (!network->status->loaded)
        dg_job_report(next, DG_STAGE_LOADING, 0, network->bytes);
}

/* Turns */

/* A network that has been opened knows its size, and cannot begin while others' jobs leave it no room. */
static bool lacks_room(const struct dg_networks *networks, const struct network *network)
{
    return !network->running && !fits(networks, network, false);
}

bool dg_networks_held_up(const struct dg_networks *networks, enum dg_network_id id)
{
    return lacks_room(networks, &networks->all[id]);
}

enum dg_network_id dg_networks_next_turn(struct dg_networks *networks, enum dg_priority batch)
{
    enum dg_priority priorities[CONTENDERS] = {[DG_NETWORK_COUNT] = batch}, lent = DG_PRIORITY_COUNT;
    bool held_up[CONTENDERS] = {false};
    for (int id = 0; id < DG_NETWORK_COUNT; id++) {
        priorities[id] = priority_of(&networks->all[id]);
        held_up[id] = lacks_room(networks, &networks->all[id]);
        if (held_up[id])
            lent = MIN(lent, priorities[id]);
    }
    int chosen = DG_NETWORK_COUNT;
    uint64_t lowest = UINT64_MAX;
    for (int i = 0; i < CONTENDERS; i++) {
        if (priorities[i] == DG_PRIORITY_COUNT)
            networks->last_turn[i] = networks->turns; /* patience counts from when it has work */
        if (priorities[i] == DG_PRIORITY_COUNT || held_up[i])
            continue;
        enum dg_priority priority =
            i < DG_NETWORK_COUNT && networks->all[i].running ? MIN(priorities[i], lent) : priorities[i];
        if (networks->turns - networks->last_turn[i] >= dg_patience(priority))
            priority = DG_INTERACTIVE;
        uint64_t rank = (uint64_t)priority << 60 | networks->last_turn[i];
        if (rank < lowest) {
            lowest = rank;
            chosen = i;
        }
    }
    networks->last_turn[chosen] = ++networks->turns;
    return (enum dg_network_id)chosen;
}

static void fail_load(struct network *network, const struct dg_error *error)
{
    struct dg_fault cause, fault;
    dg_fault_from_error(&cause, error);
    bool may_pass = error->kind == DG_NO_MEMORY || error->kind == DG_DEVICE_LOST;
    dg_fault_set(&fault, may_pass ? cause.code : DG_CODE_LOAD_FAILED, "cannot load %s: %.450s",
                 network->file->kind->name, cause.message);
    dg_log_error("%s", fault.message);
    end_jobs(network, &fault);
    unload(network);
}

static int step_load(struct dg_networks *networks, struct network *network, struct dg_error *error)
{
    if (!network->nn &&
        (check_unchanged(network, error) || open_on(network, hold_device(networks, network, error), error)))
        return -1;
    if (lacks_room(networks, network)) { /* which only opening it could show */
        unload(network);
        return 0;
    }
    make_room(networks, network);
    if (!network->running)
        begin_next(network);
    return load_more(network, error) < 0 ? -1 : 0;
}

static int step_job(struct network *network, struct dg_error *error)
{
    if (!network->running)
        begin_next(network);
    struct dg_net_job *job = network->running;
    if (job->base.started_ms == 0)
        job->base.started_ms = job->base.prompt_done_ms = dg_now_ms();
    job->base.stage = DG_STAGE_GENERATING;
    network->stepped = true;
    int more = job->ops->step(job, network->nn, network->opened, error);
    struct dg_error change;
    if (check_unchanged(network, &change)) /* a step may read weights from the file */
        dg_fault_set(&job->base.fault, DG_CODE_LOAD_FAILED, "%s: %.450s", network->file->kind->name,
                     change.message);
    if (more < 0)
        dg_fault_from_error(&job->base.fault, error);
    network->status->jobs += !more && !job->base.fault.code;
    if (more <= 0 || job->base.fault.code)
        stop_running(network, false);
    else if (job->yields)
        stop_running(network, true);
    return more < 0 ? -1 : 0;
}

int dg_networks_step(struct dg_networks *networks, enum dg_network_id id, struct dg_error *error)
{
    struct network *network = &networks->all[id];
    bool loading = !network->status->loaded;
    int result = loading ? step_load(networks, network, error) : step_job(network, error);
    network->used_ms = dg_now_ms();
    if (result && loading)
        fail_load(network, error);
    bool spoilt =
        result && (error->kind == DG_DEVICE_LOST || (error->kind == DG_INTERNAL && !network->status->on_cpu));
    return spoilt ? -1 : 0;
}
