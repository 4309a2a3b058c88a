/* Which experts a small card keeps, and who multiplies the rest. Only decisions are here; experts.c acts on
 * them.
 *
 * Each layer has N places, of which the first `resident` are on the device and the others in host memory.
 * Every expert is in exactly one, so moving one in moves another out. An expert's heat is what missing it
 * would have cost in recent steps. Only rows that are being written count, so no prompt, however long,
 * changes it. */
#ifndef DG_GPU_GEMMA_PLACES_H
#define DG_GPU_GEMMA_PLACES_H

#include "model/gemma/expert_helper.h"

/* In a layer, in one batch. Their way out uses the bus while the next layer attends. */
enum { DG_MOST_SWAPS = 4 };

/* Of a layer, that cross the bus before its picks are known. */
enum { DG_MOST_EARLY = 8 };

/* One layer's. The arrays are the owner's. */
struct dg_places {
    uint32_t count, resident;
    uint32_t *experts; /* [place] */
    uint32_t *places;  /* [expert] */
    float *heat;       /* [expert] */
};

/* Gives the hottest experts the first places. */
void dg_places_sort(const struct dg_places *layer);
void dg_places_swap(const struct dg_places *layer, uint32_t first, uint32_t second);

/* `picks` has, for each place, how many of the batch's `rows` rows with outputs picked it. */
void dg_places_learn(const struct dg_places *layer, const uint32_t *picks, uint32_t rows);

/* Places on the host. */
struct dg_early {
    uint32_t places[DG_MOST_EARLY], count;
};

/* The hottest on the host, up to `most`, of those that were picked lately. */
struct dg_early dg_places_foresee(const struct dg_places *layer, uint32_t most);

/* What this machine takes for one expert, in ms. */
struct dg_expert_costs {
    double bus, bus_start;     /* the second is paid once in a layer */
    double processor, per_row; /* 0 if it cannot help */
};

struct dg_split {
    /* Places on the host that were picked. The first `foreseen` have come early, the next `helped` go to the
     * processor, and the rest over the bus. */
    uint32_t missed[DG_MAX_EXPERTS];
    uint32_t count, foreseen, helped;
    /* The last `swaps` of them stay on the device, in these places. */
    uint32_t victims[DG_MOST_SWAPS];
    uint32_t swaps;
};

/* `picks` counts all the batch's rows here, and `learned_rows` is as for dg_places_learn(). */
void dg_places_split(struct dg_split *split, const struct dg_places *layer, const uint32_t *picks,
                     uint32_t learned_rows, const struct dg_early *early, struct dg_expert_costs costs);

#endif
