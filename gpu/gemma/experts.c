/* In each layer three parties work at once: the card on the experts that it has, the bus on missed ones with
 * many rows, and the processor on those with few.
 *
 * The recorded list pauses after routing. While the card goes on with its own experts, the host reads the
 * picks and splits the missed ones (places.h). Those for the bus go in rounds, through two landings by
 * turns, and each round gets products of its own. The processor leaves its results in host memory, where
 * after_ffn.comp takes them. Only then is the next layer submitted, so the device never waits for anything
 * that is not already under way.
 *
 * While the next layer attends, the bus would be idle. So it brings that layer's likeliest misses early, into
 * a third landing.
 *
 * An expert that has crossed the bus can stay: a cold one leaves for its place on the host, and it takes that
 * one's. The table of places changes when the copies are submitted, and a batch ends only when they are done.
 * So between batches the table is true, even after a failure. */
#include "gpu/gemma/experts.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/clock.h"
#include "base/sizes.h"
#include "gpu/gemma/bus.h"
#include "gpu/gemma/forward.h"
#include "gpu/vulkan/cache_file.h"

enum { LANDING_EXPERTS = 12, WORD = 4, HALF = 2 };

/* Measuring takes the best of a few tries on this many experts, with one row each and with several. */
enum { TRIES = 6, MEASURED_EXPERTS = 12, MEASURED_ROWS = 5 };

/* From the last copy's end to that of its products, and the submissions before the first. */
#define BUS_START_MS 0.08

/* Other programs, and the bus, take memory's bandwidth from the processor. */
#define SLOWNESS_STEP 1.02
#define MOST_SLOWNESS 4.0

/* Memory */

/* An integrated GPU reads the host's memory as fast as its own, so it needs no landing. */
void dg_experts_need(struct dg_workspace_needs *needs, const struct dg_features *features)
{
    bool lands = features->info.kind != DG_GPU_INTEGRATED;
    needs->landing_experts = lands ? dg_min(needs->capacity->host_experts, LANDING_EXPERTS) : 0;
    needs->list_bytes =
        needs->landing_experts ? dg_bus_list_bytes(needs->landing_experts, needs->capacity->batch_rows) : 0;
}

/* Returns the size. */
static uint64_t lay_out(struct dg_experts *experts, const struct dg_workspace_needs *needs)
{
    const struct dg_model *model = needs->model;
    uint64_t cursor = experts->exchange.address, rows = needs->capacity->batch_rows;
    uint32_t spilled = needs->capacity->host_experts,
             each = needs->landing_experts ? needs->landing_experts : spilled;
    experts->round_count = dg_ceil_div(spilled, each) + 1;
    experts->places = dg_take(&cursor, (uint64_t)model->layer_count * model->expert_count * WORD);
    experts->picks = dg_take(&cursor, rows * model->experts_used * WORD);
    experts->inputs = dg_take(&cursor, dg_max(rows, MEASURED_ROWS) * (uint64_t)model->hidden * HALF);
    experts->helped_rows = dg_take(&cursor, rows * model->experts_used * WORD);
    experts->helped = dg_take(&cursor, (uint64_t)DG_MOST_HELPED_PICKS * model->hidden * WORD);
    experts->lists = dg_take(&cursor, experts->round_count * dg_bus_list_bytes(each, rows));
    return cursor - experts->exchange.address;
}

uint64_t dg_experts_host_footprint(const struct dg_workspace_needs *needs)
{
    return needs->capacity->host_experts ? lay_out(&(struct dg_experts){0}, needs) : 0;
}

/* Quants of one model pick alike, and so share their heat. */
static struct dg_cache_name heat_name(const struct dg_model *model)
{
    struct dg_cache_name name;
    snprintf(name.text, sizeof name.text, "experts-%llx-%u",
             (unsigned long long)dg_checksum(model->name, strlen(model->name)), model->canvas);
    return name;
}

static size_t heat_bytes(const struct dg_model *model)
{
    return sizeof(float) * model->layer_count * model->expert_count;
}

static void recall_heat(struct dg_gpu *gpu)
{
    size_t size = 0;
    float *saved = dg_cache_read(gpu->vulkan, heat_name(gpu->model), &size);
    for (size_t i = 0; saved && size == heat_bytes(gpu->model) && i < size / sizeof *saved; i++)
        gpu->experts.heat[i] = isfinite(saved[i]) ? saved[i] : 0;
    free(saved);
}

int dg_experts_open(struct dg_gpu *gpu, const struct dg_workspace_needs *needs, struct dg_error *error)
{
    const struct dg_model *model = gpu->model;
    struct dg_experts *experts = &gpu->experts;
    size_t count = (size_t)model->layer_count * model->expert_count;
    experts->order = calloc(count, sizeof *experts->order);
    experts->heat = calloc(count, sizeof *experts->heat);
    if (!experts->order || !experts->heat)
        return dg_fail(error, DG_NO_MEMORY, "out of memory for the experts' places");
    for (size_t i = 0; i < count; i++)
        experts->order[i] = i % model->expert_count;
    if (!gpu->capacity.host_experts)
        return 0;
    if (dg_gpu_buffer_create(&experts->exchange, gpu->vulkan, lay_out(experts, needs), DG_ON_HOST, error))
        return -1;
    memset(experts->exchange.map, 0, lay_out(experts, needs));
    experts->rounds = calloc(experts->round_count, sizeof *experts->rounds);
    if (!experts->rounds)
        return dg_fail(error, DG_NO_MEMORY, "out of memory for the experts' rounds");
    for (uint32_t i = 0; i < experts->round_count; i++)
        experts->rounds[i].fetch.queue = DG_COPY_QUEUE;
    for (int i = 0; i < 2; i++)
        experts->swaps.lists[i].queue = experts->guesses.lists[i].queue = DG_COPY_QUEUE;
    experts->slowness = 1;
    experts->early_room = DG_MOST_EARLY / 2;
    recall_heat(gpu);
    for (uint32_t i = 0; i < model->layer_count; i++) {
        struct dg_places places = dg_places_of(gpu, i);
        dg_places_sort(&places);
    }
    return 0;
}

void dg_experts_close(struct dg_gpu *gpu)
{
    struct dg_experts *experts = &gpu->experts;
    if (gpu->backend.experts.touched)
        dg_cache_write(gpu->vulkan, heat_name(gpu->model), experts->heat, heat_bytes(gpu->model));
    for (uint32_t i = 0; experts->rounds && i < experts->round_count; i++) {
        dg_commands_destroy(&experts->rounds[i].fetch, gpu->vulkan);
        dg_commands_destroy(&experts->rounds[i].multiply, gpu->vulkan);
    }
    for (int i = 0; i < 2; i++) {
        dg_commands_destroy(&experts->swaps.lists[i], gpu->vulkan);
        dg_commands_destroy(&experts->guesses.lists[i], gpu->vulkan);
    }
    dg_gpu_buffer_destroy(&experts->exchange, gpu->vulkan);
    free(experts->rounds);
    free(experts->order);
    free(experts->heat);
}

/* The processor */

static struct dg_helped_expert helped_expert(const struct dg_spill *spill, uint32_t index, uint32_t first,
                                             uint32_t count)
{
    return (struct dg_helped_expert){
        dg_on_host(&spill->buffer, dg_packed_slice(spill->gate_up, index, 1).address),
        dg_on_host(&spill->buffer, dg_packed_slice(spill->down, index, 1).address), first, count};
}

static struct dg_expert_work work_for(const struct dg_gpu *gpu, const struct dg_gpu_ffn *ffn)
{
    const struct dg_experts *experts = &gpu->experts;
    return (struct dg_expert_work){
        ffn->gate_up.type, ffn->down.type, .inputs = dg_on_host(&experts->exchange, experts->inputs),
        .input_scale = ffn->norm.scale, .outputs = dg_on_host(&experts->exchange, experts->helped)};
}

static bool can_help(const struct dg_gpu *gpu, const struct dg_gpu_ffn *ffn)
{
    return gpu->backend.helper && gpu->workspace.landings[0].experts && ffn->spill.buffer.cached &&
           DG_BITS(ffn->gate_up.type) <= 8 && DG_BITS(ffn->down.type) <= 8;
}

/* The processor has just finished. */
static void weigh_parties(const struct dg_spilled_layer *layer)
{
    double *slowness = &layer->gpu->experts.slowness;
    *slowness *= dg_ticket_is_done(layer->gpu->vulkan, layer->fetched) ? SLOWNESS_STEP : 1 / SLOWNESS_STEP;
    *slowness = fmin(fmax(*slowness, 1 / MOST_SLOWNESS), MOST_SLOWNESS);
}

static int multiply_missed(struct dg_spilled_layer *layer)
{
    struct dg_gpu *gpu = layer->gpu;
    const uint32_t *picks = dg_on_host(&gpu->experts.exchange, gpu->experts.picks),
                   used = gpu->model->experts_used;
    uint32_t *helped_rows = dg_on_host(&gpu->experts.exchange, gpu->experts.helped_rows);
    struct dg_helped_expert helped[DG_MAX_EXPERTS];
    uint32_t next[DG_MAX_EXPERTS], rows[DG_MOST_HELPED_PICKS];
    struct dg_expert_work work = work_for(gpu, layer->ffn);
    memset(next, 0xff, sizeof next);
    for (; work.expert_count < layer->split.helped; work.expert_count++) {
        uint32_t place = layer->split.missed[layer->split.foreseen + work.expert_count];
        helped[work.expert_count] = helped_expert(&layer->ffn->spill, place - layer->places.resident,
                                                  work.pick_count, layer->counts[place]);
        next[place] = work.pick_count;
        work.pick_count += layer->counts[place];
    }
    for (uint32_t pick = 0; pick < layer->rows * used; pick++) {
        helped_rows[pick] = next[picks[pick]];
        if (next[picks[pick]] != DG_NONE)
            rows[next[picks[pick]]++] = pick / used;
    }
    work.experts = helped;
    work.rows = rows;
    work.meanwhile = dg_bus_send;
    work.user = layer;
    if (work.expert_count)
        gpu->backend.helper->run(gpu->backend.helper, &work);
    else
        dg_bus_send(layer);
    if (work.expert_count && layer->fetched.number)
        weigh_parties(layer);
    return layer->status;
}

/* A batch */

static struct dg_expert_costs costs_for(const struct dg_gpu *gpu, const struct dg_gpu_ffn *ffn)
{
    struct dg_expert_costs each = gpu->experts.costs;
    double bytes = (double)(dg_expert_bytes(&ffn->gate_up) + dg_expert_bytes(&ffn->down));
    double slowed = can_help(gpu, ffn) ? bytes * gpu->experts.slowness : 0;
    return (struct dg_expert_costs){each.bus * bytes, each.bus_start, each.processor * slowed,
                                    each.per_row * slowed};
}

static int run_layer(struct dg_gpu *gpu, const struct dg_batch_shape *shape, uint32_t index,
                     struct dg_error *error)
{
    struct dg_spilled_layer layer = {gpu,
                                     shape,
                                     index,
                                     dg_routed_rows(gpu, shape, index),
                                     &gpu->weights.layers[index].experts,
                                     dg_places_of(gpu, index),
                                     .error = error};
    const struct dg_token_row *rows =
        dg_on_host(&gpu->tables, dg_tables_at(gpu->tables.address, gpu->model, shape).rows);
    const uint32_t *picks = dg_on_host(&gpu->experts.exchange, gpu->experts.picks),
                   used = gpu->model->experts_used;
    uint32_t written[DG_MAX_EXPERTS] = {0};
    for (uint32_t pick = 0; pick < layer.rows * used; pick++) {
        gpu->backend.experts.touched += !layer.counts[picks[pick]]++;
        written[picks[pick]] += rows[pick / used].result != DG_NONE;
    }
    uint32_t learned_rows = gpu->workspace.landings[0].experts && !gpu->backend.tuning ? shape->results : 0;
    dg_places_learn(&layer.places, written, learned_rows);
    dg_places_split(&layer.split, &layer.places, layer.counts, learned_rows, &gpu->experts.early,
                    costs_for(gpu, layer.ffn));
    gpu->backend.experts.missed += layer.split.count;
    gpu->backend.experts.foreseen += layer.split.foreseen;
    gpu->backend.experts.helped += layer.split.helped;
    dg_bus_fit_guesses(gpu);
    return layer.split.count ? multiply_missed(&layer) : dg_bus_guess(gpu, shape, index + 1, 0, error);
}

/* The head writes over the landings, so the list's last part waits for the swaps. */
static int run_parts(struct dg_gpu *gpu, struct dg_commands *commands, const struct dg_batch_shape *shape,
                     const struct dg_batch *batch, struct dg_error *error)
{
    const struct dg_ticket none = {0};
    struct dg_ticket done;
    if (dg_bus_guess(gpu, shape, 0, 0, error))
        return -1;
    /* The host is busy from the first layer to the last, and the last step's draft should not wait for that.
     */
    if (batch->meanwhile)
        batch->meanwhile(batch->user);
    for (uint32_t i = 0; i < gpu->model->layer_count && dg_routed_rows(gpu, shape, i); i++)
        if (dg_commands_send(commands, gpu->vulkan, none, &done, error) ||
            dg_commands_send(commands, gpu->vulkan, none, NULL, error) ||
            dg_ticket_wait(gpu->vulkan, done, error) || run_layer(gpu, shape, i, error))
            return -1;
    struct dg_ticket copied = {DG_COPY_QUEUE, gpu->vulkan->queues[DG_COPY_QUEUE].tickets};
    if (dg_commands_send(commands, gpu->vulkan, copied, &done, error))
        return -1;
    return dg_ticket_wait(gpu->vulkan, done, error);
}

int dg_experts_run(struct dg_gpu *gpu, struct dg_commands *commands, const struct dg_batch_shape *shape,
                   const struct dg_batch *batch, struct dg_error *error)
{
    if (run_parts(gpu, commands, shape, batch, error) == 0)
        return 0;
    commands->sent = 0;
    return dg_vulkan_drain(gpu->vulkan, error);
}

/* Measuring */

static void do_nothing(void *user)
{
    (void)user;
}

/* Sets `ms` to the time of a landing's worth of copies, or else to that of the processor on `rows` rows while
 * they run, since the two share the host's memory. */
static int time_layer(double *ms, struct dg_gpu *gpu, const struct dg_gpu_ffn *ffn, uint32_t rows,
                      struct dg_error *error)
{
    struct dg_landing landing = gpu->workspace.landings[0];
    struct dg_helped_expert helped[MEASURED_EXPERTS];
    uint32_t first_rows[MEASURED_EXPERTS * MEASURED_ROWS] = {0}, total = ffn->spill.down.count;
    struct dg_expert_work work = work_for(gpu, ffn);
    work.experts = helped;
    work.rows = first_rows;
    work.meanwhile = do_nothing;
    for (; work.expert_count < dg_min(total, MEASURED_EXPERTS); work.expert_count++, work.pick_count += rows)
        helped[work.expert_count] =
            helped_expert(&ffn->spill, total - 1 - work.expert_count, work.pick_count, rows);
    struct dg_ticket done;
    if (dg_bus_fill_landing(gpu, &ffn->spill, &done, error))
        return -1;
    double start = dg_now_ms();
    if (rows)
        gpu->backend.helper->run(gpu->backend.helper, &work);
    double helped_ms = dg_now_ms() - start;
    if (dg_ticket_wait(gpu->vulkan, done, error))
        return -1;
    double each = rows ? helped_ms / work.expert_count : (dg_now_ms() - start) / landing.experts;
    *ms = fmin(*ms, each / (double)(dg_expert_bytes(&ffn->gate_up) + dg_expert_bytes(&ffn->down)));
    return 0;
}

/* Each try takes another layer, which the processor's caches do not hold. */
int dg_experts_measure(struct dg_gpu *gpu, struct dg_error *error)
{
    static const uint32_t rows[] = {0, 1, MEASURED_ROWS};
    double ms[] = {INFINITY, INFINITY, INFINITY};
    for (uint32_t i = 0; i < 3 * TRIES; i++) {
        const struct dg_gpu_ffn *ffn = &gpu->weights.layers[i % gpu->model->layer_count].experts;
        if (can_help(gpu, ffn) && time_layer(&ms[i % 3], gpu, ffn, rows[i % 3], error))
            return dg_vulkan_drain(gpu->vulkan, error);
    }
    if (isinf(ms[0] + ms[1] + ms[2]))
        return 0;
    double per_row = fmin(fmax(ms[2] - ms[1], 0) / (MEASURED_ROWS - 1), ms[1] / 2);
    /* A device in software gets its copies at once, but multiplies far more slowly than the kernels here. */
    double start = gpu->backend.device->accelerated ? BUS_START_MS : INFINITY;
    gpu->experts.costs = (struct dg_expert_costs){ms[0], start, ms[1] - per_row, per_row};
    return 0;
}
