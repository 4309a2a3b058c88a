/* The model's weights on the device.
 *
 * Products take f16 inputs. So that none overflows, whatever the text, each input has a bound that follows
 * from the weights alone, and is stored times a power of two that brings that bound just inside f16's range.
 */
#ifndef DG_GPU_GEMMA_WEIGHTS_H
#define DG_GPU_GEMMA_WEIGHTS_H

#include "gpu/matmul/upload.h"
#include "gpu/shaders/gemma/interface.h"
#include "model/gemma/backend.h"

/* The weights of a norm, already times `scale`. */
struct dg_gain {
    uint64_t address;
    float scale;
};

/* The experts of a layer for which the device has no room. */
struct dg_spill {
    struct dg_gpu_buffer buffer; /* on the host */
    struct dg_packed gate_up, down;
};

/* Room on the device through which they pass, a few at a time. */
struct dg_landing {
    const struct dg_gpu_buffer *buffer;
    uint64_t address;
    uint32_t experts; /* 0 where products read them in place */
};

/* Where the first `count` in a landing lie. */
struct dg_spill dg_landed(const struct dg_spill *spill, struct dg_landing landing, uint32_t count);

struct dg_gpu_ffn {
    struct dg_gain norm;
    struct dg_packed gate_up, down;
    struct dg_spill spill; /* counts of 0 if all is on the device */
    float hidden_scale;
};

struct dg_gpu_layer {
    struct dg_gpu_buffer buffer;
    struct dg_gain attention_norm, query_norm, key_norm, router_norm;
    uint64_t after_attention_gains, after_ffn_gains, rope_rates;
    struct dg_packed projections[3]; /* query, key and value; neighbours of one type are joined */
    uint32_t projection_count;
    struct dg_packed output, router;
    struct dg_packed folded_router; /* see router.h; its values are times `folded_scale` */
    float folded_scale;
    struct dg_gpu_ffn dense, experts;
};

struct dg_weights {
    struct dg_gpu_buffer buffer;
    struct dg_packed embedding, head;
    struct dg_gain output_norm;
    struct dg_gpu_ffn conditioning;
    struct dg_gpu_layer *layers;
    uint32_t layer_count, host_experts;
};

/* The power of two that brings `bound` to between 2^14 and 2^15. */
float dg_scale_for(double bound);

/* The bytes on the device, and on the host. */
uint64_t dg_weights_footprint(const struct dg_model *model, uint32_t host_experts);
uint64_t dg_weights_host_footprint(const struct dg_model *model, uint32_t host_experts);

/* The most that so many experts of any one layer take. */
uint64_t dg_experts_bytes(const struct dg_model *model, uint32_t count);

/* Fills in the types and shapes, which is enough to know the kernels, and notes those that loading needs.
 * `weights` starts zeroed, and needs freeing even after a failure. */
int dg_weights_describe(struct dg_weights *weights, const struct dg_model *model, uint32_t host_experts,
                        struct dg_pipelines *pipelines, struct dg_error *error);
/* `order`, [L][N], has the expert for each place. Leaves each `hidden_scale` to dg_f16_scales_find(), and
 * each `folded_router` to dg_router_fold(). */
int dg_weights_load(struct dg_weights *weights, const struct dg_model *model, const uint32_t *order,
                    struct dg_landing landing, struct dg_pipelines *pipelines, dg_progress_fn *progress,
                    void *user, struct dg_error *error);
void dg_weights_free(struct dg_weights *weights, struct dg_vulkan *device);

#endif
