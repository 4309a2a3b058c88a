#include "gpu/gemma/places.h"

#include <math.h>
#include <stdlib.h>

#include "base/sizes.h"

/* Heat halves in three steps of a canvas, or in 48 tokens of a left-to-right model. */
enum { HALF_LIFE_ROWS = 768, LEAST_ROWS = 16 };

/* A miss costs 1, and more with many rows, until the bus is the cheaper way. */
enum { ROWS_A_COST = 8, MOST_COST = 3 };

/* A swap costs a crossing of the bus. One stray pick must not be worth that, or experts would go to and fro.
 */
#define WORTH_A_SWAP 1.5F

/* Below this heat, an expert is picked in too few steps to be fetched on the chance. */
#define WORTH_A_GUESS 0.4F

static float decay_for(uint32_t rows)
{
    return exp2f(-(float)dg_max(rows, LEAST_ROWS) / HALF_LIFE_ROWS);
}

static int hotter_first(const void *left, const void *right, void *heat)
{
    uint32_t a = *(const uint32_t *)left, b = *(const uint32_t *)right;
    float difference = ((const float *)heat)[b] - ((const float *)heat)[a];
    return difference != 0 ? (difference > 0) - (difference < 0) : (a > b) - (a < b);
}

void dg_places_sort(const struct dg_places *layer)
{
    for (uint32_t i = 0; i < layer->count; i++)
        layer->experts[i] = i;
    qsort_r(layer->experts, layer->count, sizeof *layer->experts, hotter_first, layer->heat);
    for (uint32_t i = 0; i < layer->count; i++)
        layer->places[layer->experts[i]] = i;
}

void dg_places_swap(const struct dg_places *layer, uint32_t first, uint32_t second)
{
    uint32_t a = layer->experts[first], b = layer->experts[second];
    layer->experts[layer->places[a] = second] = a;
    layer->experts[layer->places[b] = first] = b;
}

void dg_places_learn(const struct dg_places *layer, const uint32_t *picks, uint32_t rows)
{
    float decay = decay_for(rows);
    for (uint32_t place = 0; rows && place < layer->count; place++) {
        float cost = picks[place] ? fminf(1 + (float)picks[place] / ROWS_A_COST, MOST_COST) : 0;
        float *heat = &layer->heat[layer->experts[place]];
        *heat = fmaxf(*heat * decay + cost * (1 - decay), 1e-30F); /* subnormals are slow */
    }
}

static float heat_at(const struct dg_places *layer, uint32_t place)
{
    return layer->heat[layer->experts[place]];
}

struct dg_early dg_places_foresee(const struct dg_places *layer, uint32_t most)
{
    uint32_t warm[DG_MAX_EXPERTS], count = 0;
    for (uint32_t place = layer->resident; place < layer->count; place++)
        if (heat_at(layer, place) >= WORTH_A_GUESS)
            warm[count++] = layer->experts[place];
    qsort_r(warm, count, sizeof *warm, hotter_first, layer->heat);
    struct dg_early early = {.count = dg_min(count, dg_min(most, DG_MOST_EARLY))};
    for (uint32_t i = 0; i < early.count; i++)
        early.places[i] = layer->places[warm[i]];
    return early;
}

/* The coldest place on the device that is not yet a victim, or `resident` if all are. */
static uint32_t find_victim(const struct dg_split *split, const struct dg_places *layer)
{
    uint32_t victim = layer->resident;
    for (uint32_t place = 0; place < layer->resident; place++) {
        bool taken = false;
        for (uint32_t i = 0; i < split->swaps; i++)
            taken |= split->victims[i] == place;
        if (!taken && (victim == layer->resident || heat_at(layer, place) < heat_at(layer, victim)))
            victim = place;
    }
    return victim;
}

/* Moves the hottest of the missed to the end of their list. */
static void choose_swaps(struct dg_split *split, const struct dg_places *layer, float margin)
{
    for (; split->swaps < dg_min(split->count, DG_MOST_SWAPS); split->swaps++) {
        uint32_t *last = &split->missed[split->count - 1 - split->swaps], *hottest = last;
        for (uint32_t *missed = split->missed; missed < last; missed++)
            hottest = heat_at(layer, *missed) > heat_at(layer, *hottest) ? missed : hottest;
        uint32_t victim = find_victim(split, layer), place = *hottest;
        if (victim == layer->resident || heat_at(layer, place) <= heat_at(layer, victim) + margin)
            return;
        *hottest = *last;
        *last = place;
        split->victims[split->swaps] = victim;
    }
}

/* Moves those that came early to the start of the list. One that is to stay crosses again, with the others.
 */
static void find_foreseen(struct dg_split *split, const struct dg_early *early)
{
    for (uint32_t i = 0; i < split->count - split->swaps; i++) {
        for (uint32_t n = 0; n < early->count; n++) {
            if (split->missed[i] != early->places[n])
                continue;
            split->missed[i] = split->missed[split->foreseen];
            split->missed[split->foreseen++] = early->places[n];
            break;
        }
    }
}

static int fewer_picks_first(const void *left, const void *right, void *picks)
{
    uint32_t a = *(const uint32_t *)left, b = *(const uint32_t *)right;
    int difference = (int)((const uint32_t *)picks)[a] - (int)((const uint32_t *)picks)[b];
    return difference ? difference : (int)a - (int)b;
}

/* The two work at once, so the processor takes experts for as long as it would still be the first to finish.
 */
void dg_places_split(struct dg_split *split, const struct dg_places *layer, const uint32_t *picks,
                     uint32_t learned_rows, const struct dg_early *early, struct dg_expert_costs costs)
{
    split->count = split->foreseen = split->helped = split->swaps = 0;
    for (uint32_t place = layer->resident; place < layer->count; place++)
        if (picks[place])
            split->missed[split->count++] = place;
    if (learned_rows)
        choose_swaps(split, layer, WORTH_A_SWAP * (1 - decay_for(learned_rows)));
    find_foreseen(split, early);
    uint32_t *rest = split->missed + split->foreseen, count = split->count - split->foreseen;
    uint32_t open = count - split->swaps, helped_picks = 0;
    qsort_r(rest, open, sizeof *rest, fewer_picks_first, (void *)picks);
    for (double busy = 0; costs.processor > 0 && split->helped < open; split->helped++) {
        uint32_t rows = picks[rest[split->helped]];
        busy += costs.processor + costs.per_row * rows;
        helped_picks += rows;
        if (helped_picks > DG_MOST_HELPED_PICKS ||
            busy > costs.bus_start + costs.bus * (count - split->helped))
            break;
    }
}
