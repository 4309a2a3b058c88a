#include "cpu/nn/host.h"

#include <assert.h>
#include <stdlib.h>

#include "base/clock.h"
#include "base/size_text.h"

enum { ALIGNMENT = 64 };

void *dg_host_allocate(uint64_t bytes, struct dg_error *error)
{
    void *memory = aligned_alloc(ALIGNMENT, (bytes / ALIGNMENT + 1) * ALIGNMENT);
    if (!memory)
        dg_error_set(error, DG_NO_MEMORY, "out of memory for %s of a network", dg_size_text(bytes).text);
    return memory;
}

struct dg_nn *dg_host_open(const struct dg_nn_backend *backend, struct dg_device *device,
                           struct dg_error *error)
{
    struct dg_nn *nn = malloc(sizeof *nn);
    if (!nn) {
        dg_error_set(error, DG_NO_MEMORY, "out of memory for a network");
        return NULL;
    }
    *nn = (struct dg_nn){.backend = backend, .device = dg_device_hold(device)};
    return nn;
}

int dg_host_load_tables(struct dg_nn *nn, struct dg_error *error)
{
    for (struct dg_nn_storage *table = nn->tables; table; table = table->next) {
        if (table->address)
            continue;
        if (table->source.type == DG_F32 && table->source.rows * table->source.columns == table->values) {
            table->address = (uintptr_t)table->source.data;
            continue;
        }
        table->held = dg_host_allocate(table->values * sizeof(float), error);
        if (!table->held)
            return -1;
        dg_nn_table_values(table->held, table);
        table->address = (uintptr_t)table->held;
    }
    return 0;
}

int dg_host_create_state(struct dg_nn *nn, struct dg_nn_storage *state, struct dg_error *error)
{
    (void)nn;
    state->held = calloc(state->values, sizeof(float));
    state->address = (uintptr_t)state->held;
    return state->held ? 0 : dg_fail(error, DG_NO_MEMORY, "out of memory for a network's state");
}

void dg_host_destroy_state(struct dg_nn *nn, struct dg_nn_storage *state)
{
    (void)nn;
    free(state->held);
}

void dg_host_close(struct dg_nn *nn)
{
    for (struct dg_nn_layer *layer = nn->layers; layer; layer = layer->next)
        free(layer->held);
    for (struct dg_nn_storage *table = nn->tables; table; table = table->next)
        free(table->held);
    free(nn);
}

int dg_host_prepare(struct dg_nn_list *list, struct dg_error *error)
{
    struct dg_host_list *host = (struct dg_host_list *)list;
    if (host->size < list->bytes) {
        dg_host_release(list);
        host->memory = dg_host_allocate(list->bytes, error);
        if (!host->memory)
            return -1;
        host->size = list->bytes;
    }
    dg_nn_settle(list, (uintptr_t)host->memory);
    list->pieces = list->count;
    return 0;
}

void dg_host_release(struct dg_nn_list *list)
{
    struct dg_host_list *host = (struct dg_host_list *)list;
    free(host->memory);
    host->memory = NULL;
    host->size = 0;
}

static size_t bytes_of(const struct dg_nn_op *op)
{
    return (size_t)op->rows * op->channels * sizeof(float);
}

static void cut_patches(float *value, const struct dg_nn_op *op)
{
    size_t side = op->span, stride = op->width * side * 3;
    assert(value);
    for (size_t row = 0; row < op->rows; row++) {
        const uint8_t *corner =
            (const uint8_t *)op->from + (row / op->width * stride + row % op->width * 3) * side;
        for (size_t colour = 0; colour < 3; colour++)
            for (size_t y = 0; y < side; y++)
                for (size_t x = 0; x < side; x++)
                    *value++ = corner[y * stride + x * 3 + colour];
    }
}

static void take_input(const struct dg_nn_op *op)
{
    if (op->span)
        cut_patches(dg_nn_row(op->out, 0), op);
    else
        memcpy(dg_nn_row(op->out, 0), op->from, bytes_of(op));
}

int dg_host_run_piece(struct dg_nn_list *list, uint32_t piece, dg_compute_fn *compute)
{
    const struct dg_nn_op *op = &list->ops[piece];
    double start = dg_now_ms();
    if (piece == 0)
        for (const struct dg_nn_op *in = op; in < list->ops + list->count && in->kind == DG_NN_INPUT; in++)
            take_input(in);
    if (op->kind == DG_NN_OUTPUT)
        memcpy(op->to, dg_nn_row(op->x, 0), bytes_of(op));
    else if (op->kind != DG_NN_INPUT)
        compute(list->nn, op);
    if (list->profile)
        dg_profile_add(list->profile, op->name, dg_now_ms() - start);
    return 0;
}
