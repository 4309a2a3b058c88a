#include "gpu/gemma/bus.h"

#include <math.h>
#include <string.h>

#include "base/sizes.h"
#include "gpu/gemma/forward.h"

enum { WORD = 4 };

/* Counts, lists and the list of widest tiles, as matmul/interface.h has them. For matvec.comp, each pick's
 * expert. */
uint64_t dg_bus_list_bytes(uint32_t experts, uint32_t rows)
{
    uint64_t words = experts + 1 + (uint64_t)experts * (rows + rows / DG_MIN_COLUMNS + 1);
    return (words + (uint64_t)DG_VECTOR_ROWS * DG_MAX_EXPERTS_USED) * WORD;
}

static void copy_expert(struct dg_commands *commands, const struct dg_spill *to, uint32_t to_index,
                        const struct dg_spill *from, uint32_t from_index)
{
    dg_commands_copy(commands, &to->buffer, dg_packed_slice(to->gate_up, to_index, 1).address, &from->buffer,
                     dg_packed_slice(from->gate_up, from_index, 1).address, dg_expert_bytes(&to->gate_up));
    dg_commands_copy(commands, &to->buffer, dg_packed_slice(to->down, to_index, 1).address, &from->buffer,
                     dg_packed_slice(from->down, from_index, 1).address, dg_expert_bytes(&to->down));
}

static int send(struct dg_gpu *gpu, struct dg_commands *commands, struct dg_ticket after,
                struct dg_ticket *done, struct dg_error *error)
{
    if (dg_commands_record(commands, gpu->pipelines, false, error))
        return -1;
    return dg_commands_send(commands, gpu->vulkan, after, done, error);
}

static struct dg_commands *next_list(struct dg_transfers *transfers)
{
    struct dg_commands *list = &transfers->lists[transfers->turn ^= 1];
    dg_commands_reset(list);
    return list;
}

static int send_list(struct dg_gpu *gpu, struct dg_transfers *transfers, struct dg_ticket after,
                     struct dg_error *error)
{
    struct dg_ticket *done = &transfers->done[transfers->turn];
    if (dg_ticket_wait(gpu->vulkan, *done, error))
        return -1;
    return send(gpu, &transfers->lists[transfers->turn], after, done, error);
}

/* Does for some missed experts what route.glsl does for those on the device. `slots` gives each place's
 * number among these `count`, or DG_NONE. Returns the words that it used. */
static uint32_t write_lists(uint32_t *words, const struct dg_spilled_layer *layer, const uint32_t *slots,
                            uint32_t count)
{
    const struct dg_experts *experts = &layer->gpu->experts;
    const uint32_t *picks = dg_on_host(&experts->exchange, experts->picks);
    struct dg_tile tile = dg_tile_for(&layer->gpu->tuning, DG_ROLE_EXPERT_UP, layer->rows);
    uint32_t total = layer->rows * layer->gpu->model->experts_used, too_few = dg_too_few(tile, tile.columns);
    uint32_t *counts = memset(words, 0, (count + 1) * sizeof *words), *lists = words + count + 1;
    for (uint32_t pick = 0; pick < total; pick++) {
        uint32_t slot = slots[picks[pick]];
        if (dg_is_vector(tile)) {
            lists[pick] = slot;
        } else if (slot != DG_NONE) {
            uint32_t index = counts[slot]++;
            lists[slot * layer->rows + index] = pick;
            if (index % tile.columns == too_few)
                lists[count * layer->rows + counts[count]++] = (index - too_few) * DG_EXPERT_SPAN + slot;
        }
    }
    return count + 1 + (dg_is_vector(tile) ? total : count * layer->rows + counts[count]);
}

/* Follows a round's copies, which begin when `after` is done, with its lists and its products. */
static int finish_round(struct dg_spilled_layer *layer, struct dg_round *round, uint32_t side,
                        const struct dg_spill *landed, const uint32_t *slots, struct dg_ticket after)
{
    struct dg_gpu *gpu = layer->gpu;
    struct dg_experts *experts = &gpu->experts;
    uint32_t most = gpu->workspace.landings[0].experts, listed = 0;
    for (uint32_t place = layer->places.resident; place < layer->places.count; place++)
        listed += slots[place] == DG_NONE ? 0 : layer->counts[place];
    uint64_t lists =
        experts->lists + (round - experts->rounds) * dg_bus_list_bytes(most, gpu->capacity.batch_rows);
    uint64_t words = write_lists(dg_on_host(&experts->exchange, lists), layer, slots, landed->down.count);
    if (most) {
        uint64_t landed_lists = gpu->workspace.landed_lists[side];
        dg_commands_copy(&round->fetch, &landed->buffer, landed_lists, &experts->exchange, lists,
                         words * WORD);
        lists = landed_lists;
        if (send(gpu, &round->fetch, after, &round->fetched, layer->error))
            return -1;
    }
    uint64_t after_counts = lists + (uint64_t)(landed->down.count + 1) * WORD;
    dg_commands_reset(&round->multiply);
    dg_forward_missed(&round->multiply, gpu, layer->shape, layer->index, landed,
                      (struct dg_gathering){after_counts, lists, after_counts, .most_listed = listed});
    return send(gpu, &round->multiply, round->fetched, &round->multiplied, layer->error);
}

/* Sends the missed experts from `first` to before `end`, through the landing on one `side`. */
static int send_round(struct dg_spilled_layer *layer, uint32_t index, uint32_t side, uint32_t first,
                      uint32_t end)
{
    struct dg_round *round = &layer->gpu->experts.rounds[index];
    struct dg_landing landing = layer->gpu->workspace.landings[side];
    const struct dg_spill *spill = &layer->ffn->spill;
    struct dg_spill landed = landing.experts ? dg_landed(spill, landing, end - first) : *spill;
    uint32_t slots[DG_MAX_EXPERTS];
    memset(slots, 0xff, sizeof slots);
    dg_commands_reset(&round->fetch);
    for (uint32_t i = first; i < end; i++) {
        uint32_t place = layer->split.missed[i], on_the_host = place - layer->places.resident;
        slots[place] = landing.experts ? i - first : on_the_host;
        if (landing.experts)
            copy_expert(&round->fetch, &landed, slots[place], spill, on_the_host);
    }
    int status = finish_round(layer, round, side, &landed, slots,
                              index < 2 ? (struct dg_ticket){0} : round[-2].multiplied);
    layer->fetched = round->fetched;
    return status;
}

static struct dg_round *early_round(const struct dg_experts *experts)
{
    return &experts->rounds[experts->round_count - 1];
}

static int send_foreseen(struct dg_spilled_layer *layer)
{
    struct dg_gpu *gpu = layer->gpu;
    const struct dg_early *early = &gpu->experts.early;
    struct dg_round *round = early_round(&gpu->experts);
    struct dg_spill landed =
        dg_landed(&layer->ffn->spill, gpu->workspace.landings[DG_EARLY_LANDING], early->count);
    uint32_t slots[DG_MAX_EXPERTS];
    memset(slots, 0xff, sizeof slots);
    for (uint32_t i = 0; i < early->count; i++)
        for (uint32_t n = 0; n < layer->split.foreseen; n++)
            slots[early->places[i]] =
                layer->split.missed[n] == early->places[i] ? i : slots[early->places[i]];
    dg_commands_reset(&round->fetch);
    return finish_round(layer, round, DG_EARLY_LANDING, &landed, slots, (struct dg_ticket){0});
}

int dg_bus_guess(struct dg_gpu *gpu, const struct dg_batch_shape *shape, uint32_t index, uint32_t swaps,
                 struct dg_error *error)
{
    struct dg_experts *experts = &gpu->experts;
    struct dg_landing landing = gpu->workspace.landings[DG_EARLY_LANDING];
    experts->early.count = 0;
    if (isinf(experts->costs.bus_start))
        return 0;
    if (index == gpu->model->layer_count || !dg_routed_rows(gpu, shape, index) ||
        swaps >= experts->early_room)
        return 0;
    struct dg_places places = dg_places_of(gpu, index);
    experts->early = dg_places_foresee(&places, dg_min(experts->early_room - swaps, landing.experts));
    if (!experts->early.count)
        return 0;
    const struct dg_spill *spill = &gpu->weights.layers[index].experts.spill;
    struct dg_spill landed = dg_landed(spill, landing, experts->early.count);
    struct dg_commands *copies = next_list(&experts->guesses);
    for (uint32_t i = 0; i < experts->early.count; i++)
        copy_expert(copies, &landed, i, spill, experts->early.places[i] - places.resident);
    return send_list(gpu, &experts->guesses, early_round(experts)->multiplied, error);
}

/* The experts that stay are the last of the last round, which has `count`. */
static int send_swaps(struct dg_spilled_layer *layer, uint32_t round, uint32_t count)
{
    struct dg_gpu *gpu = layer->gpu;
    struct dg_experts *experts = &gpu->experts;
    const struct dg_split *split = &layer->split;
    const uint32_t *last = &split->missed[split->count - 1];
    struct dg_commands *copies = next_list(&experts->swaps);
    struct dg_spill landed = dg_landed(&layer->ffn->spill, gpu->workspace.landings[0], count);
    struct dg_spill card = {gpu->weights.layers[layer->index].buffer, layer->ffn->gate_up, layer->ffn->down};
    for (uint32_t i = 0; i < split->swaps; i++)
        copy_expert(copies, &layer->ffn->spill, *(last - i) - layer->places.resident, &card,
                    split->victims[i]);
    dg_commands_stage(copies, "promote");
    for (uint32_t i = 0; i < split->swaps; i++)
        copy_expert(copies, &card, split->victims[i], &landed, count - 1 - i);
    if (send_list(gpu, &experts->swaps, experts->rounds[round].multiplied, layer->error))
        return -1;
    for (uint32_t i = 0; i < split->swaps; i++)
        dg_places_swap(&layer->places, *(last - i), split->victims[i]);
    gpu->backend.experts.swapped += split->swaps;
    return 0;
}

/* The first round is the short one, so that the last holds all that stay, and the second landing may be
 * smaller than the first. */
void dg_bus_send(void *user)
{
    struct dg_spilled_layer *layer = user;
    const struct dg_split *split = &layer->split;
    uint32_t first = split->foreseen + split->helped, fetched = split->count - first;
    uint32_t most = layer->gpu->workspace.landings[0].experts;
    uint32_t each = most ? most : DG_MAX_EXPERTS, rounds = dg_ceil_div(fetched, each);
    layer->status = split->foreseen ? send_foreseen(layer) : 0;
    for (uint32_t i = 0; i < rounds && !layer->status; i++) {
        uint32_t end = split->count - (rounds - 1 - i) * each;
        layer->status = send_round(layer, i, (rounds - 1 - i) % 2, first, end);
        first = end;
    }
    if (split->swaps && !layer->status)
        layer->status = send_swaps(layer, rounds - 1, dg_min(fetched, each));
    if (!layer->status)
        layer->status = dg_bus_guess(layer->gpu, layer->shape, layer->index + 1, split->swaps, layer->error);
}

void dg_bus_fit_guesses(struct dg_gpu *gpu)
{
    struct dg_experts *experts = &gpu->experts;
    if (experts->early.count && !dg_ticket_is_done(gpu->vulkan, experts->guesses.done[experts->guesses.turn]))
        experts->early_room = dg_max(experts->early.count - 1, 1);
    else if (experts->early.count == experts->early_room)
        experts->early_room++;
}

int dg_bus_fill_landing(struct dg_gpu *gpu, const struct dg_spill *spill, struct dg_ticket *done,
                        struct dg_error *error)
{
    struct dg_landing landing = gpu->workspace.landings[0];
    struct dg_spill landed = dg_landed(spill, landing, landing.experts);
    struct dg_commands *fetch = &gpu->experts.rounds[0].fetch;
    dg_commands_reset(fetch);
    for (uint32_t i = 0; i < landing.experts; i++)
        copy_expert(fetch, &landed, i, spill, i);
    return send(gpu, fetch, (struct dg_ticket){0}, done, error);
}
