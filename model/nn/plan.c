/* From a list as it was written to one that a device can run. */
#include <stdlib.h>

#include "base/sizes.h"
#include "model/nn/backend.h"

enum { FOLDED = UINT32_MAX }; /* as a kind */

static void count_readers(struct dg_nn_list *list)
{
    for (const struct dg_nn_op *op = list->ops; op < list->ops + list->count; op++)
        for (int i = 0; i < DG_NN_SOURCES; i++)
            if (op->sources[i].storage && op->sources[i].storage->life == DG_NN_TEMPORARY)
                op->sources[i].storage->readers++;
}

bool dg_nn_reads_state(const struct dg_nn_op *op)
{
    for (int i = 0; i < DG_NN_SOURCES; i++)
        if (op->sources[i].storage && op->sources[i].storage->life == DG_NN_STATE)
            return true;
    return false;
}

/* The operation that makes `x` for `map` alone, if it can do the map's work too, at the map's place in the
 * list. */
static struct dg_nn_op *maker_of(const struct dg_nn_list *list, const struct dg_nn_op *map,
                                 struct dg_nn_tensor x)
{
    if (!dg_nn_is_whole(x) || !x.storage->writer || x.storage->readers != 1)
        return NULL;
    struct dg_nn_op *maker = &list->ops[x.storage->writer - 1];
    uint32_t first_part = map->parts & -map->parts;
    if (maker->channels != map->channels || (first_part && maker->parts >= first_part) ||
        map->parts & DG_NN_GATHER || dg_nn_reads_state(maker))
        return NULL;
    if (maker->kind == DG_NN_PRODUCT)
        return map->parts & ~(DG_NN_PLUS | DG_NN_AFFINE) ? NULL : maker;
    bool both_have_widths = map->parts % DG_NN_ACTIVATE && maker->parts;
    return maker->kind == DG_NN_MAP && !(both_have_widths && maker->width != map->width) ? maker : NULL;
}

static void fold(struct dg_nn_op *map, struct dg_nn_op *maker)
{
    struct dg_nn_op both = *maker;
    both.parts |= map->parts;
    both.out = map->out;
    for (int i = 1; i < DG_NN_SOURCES; i++)
        if (map->sources[i].storage)
            both.sources[i] = map->sources[i];
    if (map->parts % DG_NN_ACTIVATE)
        both.width = map->width;
    if (map->parts & DG_NN_NORM)
        both.epsilon = map->epsilon;
    if (map->parts & DG_NN_ROPE)
        both.span = map->span;
    if (map->parts & DG_NN_ACTIVATE) {
        both.activation = map->activation;
        both.slope = map->slope;
    }
    if (map->parts & DG_NN_AFFINE) {
        both.scale = map->scale;
        both.shift = map->shift;
    }
    *map = both;
    maker->kind = FOLDED;
}

static void fuse(struct dg_nn_list *list)
{
    for (struct dg_nn_op *op = list->ops; op < list->ops + list->count; op++) {
        if (op->kind != DG_NN_MAP)
            continue;
        /* A sum or a product can go into either of its operands. The later one has less to wait for. */
        struct dg_nn_tensor *other = op->parts == DG_NN_PLUS ? &op->plus : &op->times;
        struct dg_nn_op *maker = maker_of(list, op, op->x), *second = maker_of(list, op, *other);
        if (second && (!maker || second > maker)) {
            *other = op->x;
            maker = second;
        }
        if (maker)
            fold(op, maker);
    }
}

static void lower(struct dg_nn_list *list)
{
    struct dg_nn_op *ops = list->ops;
    uint32_t count = list->count;
    list->ops = NULL;
    list->count = list->room = 0;
    /* Writers are places in the old list, and a tensor that is now made in parts gets no new one. */
    for (struct dg_nn_storage *storage = list->temporaries; storage; storage = storage->next)
        storage->writer = 0;
    for (uint32_t i = 0; i < count && !list->error.kind; i++)
        if (ops[i].kind != FOLDED && list->nn->backend->lower)
            list->nn->backend->lower(list, &ops[i]);
        else if (ops[i].kind != FOLDED)
            dg_nn_append(list, &ops[i]);
    free(ops);
}

static void drop_idle(struct dg_nn_list *list)
{
    uint32_t kept = 0;
    for (const struct dg_nn_op *op = list->ops; op < list->ops + list->count; op++)
        if (op->out.storage || op->extra.storage || op->kind == DG_NN_OUTPUT)
            list->ops[kept++] = *op;
    list->count = kept;
}

/* The first stage at which an operation's sources are ready and its targets free. The parts of a temporary
 * never overlap, so their writers need no order. */
static uint32_t earliest_stage(const struct dg_nn_op *op)
{
    uint32_t after = op->kind != DG_NN_INPUT; /* inputs have the first stage to themselves */
    for (int i = 0; i < DG_NN_SOURCES; i++)
        if (op->sources[i].storage)
            after = dg_max(after, op->sources[i].storage->written);
    for (int i = 0; i < DG_NN_TARGETS; i++) {
        const struct dg_nn_storage *target = op->targets[i].storage;
        if (target && target->life == DG_NN_STATE)
            after = dg_max(after, dg_max(target->written, target->read));
    }
    return after + 1;
}

/* Inputs come first on every device, since the caller may change them once a run has started. */
static void assign_stages(struct dg_nn_list *list)
{
    bool concurrent = list->nn->backend->concurrent && !list->profile;
    for (struct dg_nn_storage *state = list->nn->states; state; state = state->next)
        state->written = state->read = 0;
    for (uint32_t n = 0; n < list->count; n++) {
        struct dg_nn_op *op = &list->ops[n];
        op->stage = concurrent || op->kind == DG_NN_INPUT ? earliest_stage(op) : n + 2;
        for (int i = 0; i < DG_NN_SOURCES; i++)
            if (op->sources[i].storage)
                op->sources[i].storage->read = dg_max(op->sources[i].storage->read, op->stage);
        for (int i = 0; i < DG_NN_TARGETS; i++)
            if (op->targets[i].storage)
                op->targets[i].storage->written = dg_max(op->targets[i].storage->written, op->stage);
    }
}

static int by_stage(const void *a, const void *b)
{
    uint32_t first = ((const struct dg_nn_op *)a)->stage, second = ((const struct dg_nn_op *)b)->stage;
    return (first > second) - (first < second);
}

/* The temporaries that are in use, in the order of their places. */
struct live {
    struct dg_nn_storage **items;
    uint32_t count;
};

static uint64_t end_of(const struct dg_nn_storage *storage)
{
    uint64_t end = storage->place;
    dg_take(&end, storage->values * sizeof(float));
    return end;
}

static void forget_dead(struct live *live, uint32_t stage)
{
    uint32_t kept = 0;
    for (uint32_t i = 0; i < live->count; i++)
        if (dg_max(live->items[i]->read, live->items[i]->written) >= stage)
            live->items[kept++] = live->items[i];
    live->count = kept;
}

/* In the first gap that is wide enough. */
static void place(struct live *live, struct dg_nn_storage *storage, uint64_t start)
{
    uint32_t i = 0;
    storage->place = start;
    while (i < live->count && end_of(storage) > live->items[i]->place)
        storage->place = end_of(live->items[i++]);
    memmove(live->items + i + 1, live->items + i, (live->count++ - i) * sizeof(struct dg_nn_storage *));
    live->items[i] = storage;
    storage->placed = true;
}

static void place_temporaries(struct dg_nn_list *list)
{
    struct live live = {calloc((size_t)list->count * DG_NN_TARGETS, sizeof(struct dg_nn_storage *)), 0};
    if (!live.items) {
        dg_error_set(&list->error, DG_NO_MEMORY, "out of memory for a list of operations");
        return;
    }
    dg_take(&list->bytes, list->reserved);
    uint64_t start = list->bytes;
    for (const struct dg_nn_op *op = list->ops; op < list->ops + list->count; op++) {
        if (op > list->ops && op->stage != op[-1].stage)
            forget_dead(&live, op->stage);
        for (int i = 0; i < DG_NN_TARGETS; i++) {
            struct dg_nn_storage *storage = op->targets[i].storage;
            if (!storage || storage->life != DG_NN_TEMPORARY || storage->placed)
                continue;
            place(&live, storage, start);
            if (end_of(storage) > list->bytes)
                list->bytes = end_of(storage);
        }
    }
    free(live.items);
}

void dg_nn_plan(struct dg_nn_list *list)
{
    count_readers(list);
    if (list->nn->backend->fuses)
        fuse(list);
    lower(list);
    drop_idle(list);
    if (list->error.kind || !list->count)
        return;
    assign_stages(list);
    qsort(list->ops, list->count, sizeof *list->ops, by_stage);
    place_temporaries(list);
}

void dg_nn_settle(struct dg_nn_list *list, uint64_t memory)
{
    for (struct dg_nn_storage *storage = list->temporaries; storage; storage = storage->next)
        storage->address = memory + storage->place;
}
