/* The life of a list: filling it, measuring it, and running it in steps. */
#include <stdlib.h>

#include "base/clock.h"
#include "model/nn/backend.h"

enum { STEP_MS = 25 }; /* after which a step starts no further piece */

struct dg_nn_list *dg_nn_list_open(struct dg_nn *nn, struct dg_error *error)
{
    struct dg_nn_list *list = calloc(1, nn->backend->list_size);
    if (!list) {
        dg_error_set(error, DG_NO_MEMORY, "out of memory for a list of operations");
        return NULL;
    }
    list->nn = nn;
    return list;
}

void dg_nn_list_clear(struct dg_nn_list *list)
{
    for (struct dg_nn_storage *storage = list->temporaries, *next; storage; storage = next) {
        next = storage->next;
        free(storage->held);
        free(storage);
    }
    *list =
        (struct dg_nn_list){.nn = list->nn, .ops = list->ops, .room = list->room, .profile = list->profile};
}

void dg_nn_list_close(struct dg_nn_list *list)
{
    if (!list)
        return;
    list->nn->backend->release(list);
    dg_nn_list_clear(list);
    free(list->ops);
    free(list);
}

bool dg_nn_redirect(struct dg_nn_list *list, const uint8_t *pixels, float *output)
{
    if (!list->prepared)
        return false;
    for (struct dg_nn_op *op = list->ops; op < list->ops + list->count; op++)
        if (op->kind == DG_NN_INPUT && op->span)
            op->from = pixels;
        else if (op->kind == DG_NN_OUTPUT)
            op->to = output;
    list->next = 0;
    return true;
}

void dg_nn_list_profile(struct dg_nn_list *list, struct dg_profile *profile)
{
    list->profile = profile;
}

struct dg_nn_tensor dg_nn_temporary(struct dg_nn_list *list, uint64_t rows, uint64_t channels)
{
    if (list->error.kind)
        return DG_NN_NONE;
    if (!rows || !channels || rows > DG_NN_MAX_ROWS || channels > DG_NN_MAX_VALUES / rows) {
        dg_error_set(&list->error, DG_UNSUPPORTED, "a tensor cannot have %llu rows of %llu values",
                     (unsigned long long)rows, (unsigned long long)channels);
        return DG_NN_NONE;
    }
    struct dg_nn_storage *storage = malloc(sizeof *storage);
    if (!storage) {
        dg_error_set(&list->error, DG_NO_MEMORY, "out of memory for a list of operations");
        return DG_NN_NONE;
    }
    *storage = (struct dg_nn_storage){.next = list->temporaries, .values = (uint32_t)(rows * channels)};
    list->temporaries = storage;
    return (struct dg_nn_tensor){storage, 0, (uint32_t)channels, (uint32_t)rows, (uint32_t)channels};
}

void dg_nn_append(struct dg_nn_list *list, const struct dg_nn_op *op)
{
    if (list->planned && !list->error.kind)
        dg_error_set(&list->error, DG_INTERNAL, "an operation was appended to a finished list");
    if (list->error.kind)
        return;
    if (list->count == list->room) {
        uint32_t room = list->room * 2 + 64;
        struct dg_nn_op *ops = realloc(list->ops, room * sizeof *ops);
        if (!ops) {
            dg_error_set(&list->error, DG_NO_MEMORY, "out of memory for a list of operations");
            return;
        }
        list->ops = ops;
        list->room = room;
    }
    list->ops[list->count++] = *op;
    if (dg_nn_is_whole(op->out) && op->out.storage->life == DG_NN_TEMPORARY)
        op->out.storage->writer = list->count;
}

static int finish(struct dg_nn_list *list, struct dg_error *error)
{
    if (dg_nn_check(list->nn, error))
        return -1;
    if (!list->planned && !list->error.kind)
        dg_nn_plan(list);
    list->planned = true;
    if (!list->error.kind)
        return 0;
    *error = list->error;
    return -1;
}

int dg_nn_measure(uint64_t *bytes, struct dg_nn_list *list, struct dg_error *error)
{
    if (finish(list, error))
        return -1;
    *bytes = list->bytes;
    return 0;
}

static int create_states(struct dg_nn *nn, const struct dg_nn_tensor *tensors, uint32_t count,
                         struct dg_error *error)
{
    for (uint32_t i = 0; i < count; i++) {
        struct dg_nn_storage *storage = tensors[i].storage;
        if (storage && storage->life == DG_NN_STATE && !storage->address &&
            nn->backend->create_state(nn, storage, error))
            return -1;
    }
    return 0;
}

/* Returns 1 while weights are left to load. */
static int prepare(struct dg_nn_list *list, struct dg_error *error)
{
    int left = dg_nn_load(list->nn, error);
    if (left)
        return left;
    for (const struct dg_nn_op *op = list->ops; op < list->ops + list->count; op++)
        if (create_states(list->nn, op->sources, DG_NN_SOURCES, error) ||
            create_states(list->nn, op->targets, DG_NN_TARGETS, error))
            return -1;
    if (list->nn->backend->prepare(list, error))
        return -1;
    list->prepared = true;
    return 0;
}

int dg_nn_step(struct dg_nn_list *list, struct dg_error *error)
{
    double start = dg_now_ms();
    if (finish(list, error))
        return -1;
    if (!list->count)
        return 0;
    int left = list->prepared ? 0 : prepare(list, error);
    if (left)
        return left;
    do
        left = list->nn->backend->run_piece(list, list->next++, error) ? -1 : list->next < list->pieces;
    while (left > 0 && dg_now_ms() - start < STEP_MS);
    if (left <= 0)
        list->next = 0;
    return left;
}

int dg_nn_run(struct dg_nn_list *list, struct dg_error *error)
{
    int left;
    do
        left = dg_nn_step(list, error);
    while (left > 0);
    return left;
}
