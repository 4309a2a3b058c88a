/* Brings missed experts over the bus, and multiplies them on the device. experts.c has the whole scheme. */
#ifndef DG_GPU_GEMMA_BUS_H
#define DG_GPU_GEMMA_BUS_H

#include "gpu/gemma/state.h"

/* One layer of one batch. */
struct dg_spilled_layer {
    struct dg_gpu *gpu;
    const struct dg_batch_shape *shape;
    uint32_t index, rows;
    const struct dg_gpu_ffn *ffn;
    struct dg_places places;
    uint32_t counts[DG_MAX_EXPERTS]; /* of picks, by place */
    struct dg_split split;
    struct dg_ticket fetched; /* the last of the rounds that race the processor */
    int status;               /* of dg_bus_send() */
    struct dg_error *error;
};

static inline void *dg_on_host(const struct dg_gpu_buffer *buffer, uint64_t address)
{
    return buffer->map + (address - buffer->address);
}

static inline uint64_t dg_expert_bytes(const struct dg_packed *packed)
{
    struct dg_packed one = dg_packed_slice(*packed, 0, 1);
    return dg_packed_bytes(&one);
}

static inline struct dg_places dg_places_of(const struct dg_gpu *gpu, uint32_t layer)
{
    const struct dg_experts *experts = &gpu->experts;
    size_t count = gpu->model->expert_count, at = layer * count;
    return (struct dg_places){count, count - gpu->capacity.host_experts, experts->order + at,
                              (uint32_t *)dg_on_host(&experts->exchange, experts->places) + at,
                              experts->heat + at};
}

/* Of the picks of one round's experts. */
uint64_t dg_bus_list_bytes(uint32_t experts, uint32_t rows);

/* Submits a layer's share for the bus, its swaps, and the guesses for the next. Takes a dg_spilled_layer, and
 * sets its `status`. */
void dg_bus_send(void *user);

/* Starts on the likeliest misses of the layer at `index`, in the time that the last one's swaps leave. */
int dg_bus_guess(struct dg_gpu *gpu, const struct dg_batch_shape *shape, uint32_t index, uint32_t swaps,
                 struct dg_error *error);

/* For when a layer's picks are known: the bus should just have brought its early experts. */
void dg_bus_fit_guesses(struct dg_gpu *gpu);

/* Starts a landing's worth of copies, for timing. */
int dg_bus_fill_landing(struct dg_gpu *gpu, const struct dg_spill *spill, struct dg_ticket *done,
                        struct dg_error *error);

#endif
