/* A logical device, its queues and its buffers. */
#ifndef DG_GPU_VULKAN_DEVICE_H
#define DG_GPU_VULKAN_DEVICE_H

#include "gpu/vulkan/features.h"

enum dg_queue_kind { DG_COMPUTE_QUEUE, DG_COPY_QUEUE, DG_QUEUE_COUNT };

/* On a device without copy engines, both kinds have the same handle. */
struct dg_queue {
    VkQueue handle;
    VkCommandPool pool;
    VkSemaphore timeline; /* counts the tickets that are done */
    uint64_t tickets;     /* given out so far */
};

/* Stands for some work on a queue, and all that came before it there. Zeros stand for none. */
struct dg_ticket {
    enum dg_queue_kind queue;
    uint64_t number;
};

struct dg_vulkan {
    VkInstance instance;
    struct dg_features features;
    bool matrices; /* cooperative matrices are enabled */
    VkDevice handle;
    struct dg_queue queues[DG_QUEUE_COUNT];
    char *cache_folder; /* or NULL */
    uint64_t device_bytes, host_bytes;
};

/* `device` starts zeroed, and needs closing even after a failure. */
int dg_vulkan_open(struct dg_vulkan *device, const struct dg_gpu_options *options, struct dg_error *error);
void dg_vulkan_close(struct dg_vulkan *device);

/* For a failure, in `error`, that may leave work using its buffers. Waits for all of it, or else counts the
 * device as lost. Returns -1. */
int dg_vulkan_drain(struct dg_vulkan *device, struct dg_error *error);

/* False too if the device cannot say, which the next wait then reports. */
bool dg_ticket_is_done(const struct dg_vulkan *device, struct dg_ticket ticket);

/* For short waits, which it spends awake. */
int dg_ticket_wait(struct dg_vulkan *device, struct dg_ticket ticket, struct dg_error *error);

struct dg_gpu_buffer {
    VkBuffer handle;
    VkDeviceMemory memory;
    uint64_t address, size;
    uint8_t *map; /* on the host only; coherent */
    bool cached;  /* the processor reads `map` as fast as its own memory */
};

int dg_gpu_buffer_create(struct dg_gpu_buffer *buffer, struct dg_vulkan *device, uint64_t size,
                         enum dg_placement placement, struct dg_error *error);

/* Accepts a zeroed buffer, and leaves one. */
void dg_gpu_buffer_destroy(struct dg_gpu_buffer *buffer, struct dg_vulkan *device);

#endif
