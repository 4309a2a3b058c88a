#include "cpu/nn/fast/backend.h"

#include <stdlib.h>

#include "base/clock.h"
#include "cpu/nn/fast/state.h"

enum { LOAD_MS = 25 };

static const struct dg_cpu_device *cpu_of(const struct dg_nn *nn)
{
    return (const struct dg_cpu_device *)nn->device;
}

static int load(struct dg_nn *nn, struct dg_error *error)
{
    double start = dg_now_ms();
    for (struct dg_nn_layer *layer = nn->layers; layer; layer = layer->next) {
        if (layer->loaded)
            continue;
        if (dg_fast_nn_load_layer(cpu_of(nn), layer, error))
            return -1;
        layer->loaded = true;
        if (dg_now_ms() - start > LOAD_MS)
            return 0;
    }
    return dg_host_load_tables(nn, error);
}

static void add_scratch(struct dg_nn_list *list, struct dg_nn_op *op)
{
    const struct dg_cpu_device *cpu = cpu_of(list->nn);
    uint64_t values = op->kind == DG_NN_PRODUCT     ? dg_fast_nn_product_scratch(cpu, op)
                      : op->kind == DG_NN_MOMENTS   ? dg_fast_nn_moments_scratch(op)
                      : op->kind == DG_NN_ATTENTION ? dg_fast_nn_attention_scratch(cpu, op)
                      : op->kind == DG_NN_LSTM      ? dg_fast_nn_lstm_scratch(op)
                                                    : 0;
    if (values)
        op->extra = dg_nn_temporary(list, 1, values);
    dg_nn_append(list, op);
}

static void compute(struct dg_nn *nn, const struct dg_nn_op *op)
{
    static void (*const runners[DG_NN_PHASES])(const struct dg_cpu_device *, const struct dg_nn_op *) = {
        [DG_NN_MAP] = dg_fast_nn_map,
        [DG_NN_PRODUCT] = dg_fast_nn_product,
        [DG_NN_MOMENTS] = dg_fast_nn_moments,
        [DG_NN_ATTENTION] = dg_fast_nn_attention,
        [DG_NN_LSTM] = dg_fast_nn_lstm};
    (op->kind < DG_NN_PHASES ? runners[op->kind] : dg_fast_nn_signal)(cpu_of(nn), op);
}

static int run_piece(struct dg_nn_list *list, uint32_t piece, struct dg_error *error)
{
    (void)error;
    return dg_host_run_piece(list, piece, compute);
}

struct dg_nn *dg_fast_nn_open(struct dg_cpu_device *cpu, struct dg_error *error)
{
    static const struct dg_nn_backend backend = {.list_size = sizeof(struct dg_host_list),
                                                 .fuses = true,
                                                 .layer_bytes = dg_fast_nn_layer_bytes,
                                                 .load = load,
                                                 .create_state = dg_host_create_state,
                                                 .destroy_state = dg_host_destroy_state,
                                                 .close = dg_host_close,
                                                 .lower = add_scratch,
                                                 .prepare = dg_host_prepare,
                                                 .run_piece = run_piece,
                                                 .release = dg_host_release};
    return dg_host_open(&backend, &cpu->device, error);
}
