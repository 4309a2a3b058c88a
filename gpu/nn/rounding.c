/* A tiled product takes its rows as f16: see nn_map.comp. Where it can, the operation that makes them writes
 * that, and no f32 if only products read them. */
#include "gpu/nn/lowering.h"

static struct dg_nn_tensor halves_for(struct dg_nn_list *list, struct dg_nn_tensor x)
{
    return dg_nn_temporary(list, x.rows, dg_round_up(x.channels, DG_STEP_VALUES) / 2 + 1);
}

/* The map that makes all of x, in whole rows, or NULL. */
static struct dg_nn_op *map_that_makes(const struct dg_nn_list *list, struct dg_nn_tensor x)
{
    struct dg_nn_op *map = maker_of(list, x);
    return map && map->kind == DG_NN_MAP && map->width == x.channels && x.channels <= MAX_RUN ? map : NULL;
}

/* The map that should write what `map` makes as f16. A norm that follows another map's joins that, which
 * spares a pass over the rows. */
static struct dg_nn_op *rounder_for(const struct dg_nn_list *list, struct dg_nn_op *map)
{
    struct dg_nn_op *before = map_that_makes(list, map->x);
    if (map->parts != (DG_NN_NORM | DG_NN_GAIN) || map->gain.storage->life != DG_NN_TABLE || !before ||
        !(before->parts & DG_NN_NORM) || before->epsilon != map->epsilon || before->alpha.storage ||
        before->extra.storage)
        return map;
    before->parts |= DG_NN_RENORM;
    before->alpha = map->gain;
    return before;
}

/* A gate or attention has only a part of each row, so it must know a bound to write it as f16. */
static bool can_round(const struct dg_nn_op *op)
{
    if (op && op->kind == DG_NN_PRODUCT)
        return op->partner && !takes_few_rows(op) && op->activation != DG_NN_SIGMOID;
    return op && (op->kind == DG_NN_ATTENTION || op->kind == MERGE) && op->parts & DG_NN_NORM &&
           op->channels % DG_STEP_VALUES == 0;
}

/* A merge follows the attention that wrote the other tiles. */
static struct dg_nn_tensor round_in(struct dg_nn_op *maker, struct dg_nn_tensor halves)
{
    for (struct dg_nn_op *op = maker - (maker->kind == MERGE); op <= maker; op++) {
        op->parts |= DG_NN_HALVES;
        op->out = halves;
    }
    return halves;
}

struct dg_nn_tensor dg_gpu_nn_rounded(struct dg_nn_list *list, struct dg_nn_tensor x)
{
    struct dg_nn_storage *storage = x.storage;
    bool lasts = dg_nn_is_whole(x) && storage->life == DG_NN_TEMPORARY;
    struct dg_nn_op *maker = map_that_makes(list, x);
    if (maker && !(maker->parts & DG_NN_RENORM)) {
        if (storage->copy.rows != x.rows)
            storage->copy = rounder_for(list, maker)->extra = halves_for(list, x);
        if (--storage->readers == 0)
            maker->out = DG_NN_NONE;
        return storage->copy;
    }
    if (lasts && storage->readers == 1 && can_round(maker_of(list, x)))
        return round_in(maker_of(list, x), halves_for(list, x));
    if (lasts && storage->copy.rows == x.rows)
        return storage->copy;
    struct dg_nn_op op = {.kind = DG_NN_MAP,
                          .name = "rounding",
                          .x = x,
                          .rows = x.rows,
                          .channels = x.channels,
                          .width = x.channels};
    op.extra = halves_for(list, x);
    dg_gpu_nn_lower_map(list, &op);
    if (lasts && !storage->copy.storage)
        storage->copy = op.extra;
    return op.extra;
}
