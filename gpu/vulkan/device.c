#include "gpu/vulkan/device.h"

#include <stdlib.h>

#include "base/clock.h"
#include "base/size_text.h"

enum { AWAKE_MS = 3 }; /* waking from a wait in the kernel takes as long as some of a layer's stages */

static bool is_better(const struct dg_gpu_info *a, const struct dg_gpu_info *b)
{
    if (!a->lacking != !b->lacking)
        return !a->lacking;
    if (a->kind != b->kind)
        return a->kind < b->kind;
    return a->total_bytes != b->total_bytes ? a->total_bytes > b->total_bytes : a->matrix > b->matrix;
}

uint32_t dg_gpu_best(const struct dg_gpu_info *devices, uint32_t count)
{
    uint32_t best = 0;
    for (uint32_t i = 1; i < count; i++)
        if (is_better(&devices[i], &devices[best]))
            best = i;
    return best;
}

static int choose(struct dg_vulkan *device, const struct dg_gpu_options *options, struct dg_error *error)
{
    struct dg_features listed[DG_MAX_GPUS];
    uint32_t count = dg_features_list(listed, device->instance, error);
    if (count == 0)
        return -1;
    struct dg_gpu_info infos[DG_MAX_GPUS];
    for (uint32_t i = 0; i < count; i++)
        infos[i] = listed[i].info;
    uint32_t index = options->index == DG_GPU_BEST ? dg_gpu_best(infos, count) : (uint32_t)options->index;
    if (index >= count)
        return dg_fail(error, DG_UNSUPPORTED, "there is no Vulkan device %u: the last is %u", index,
                       count - 1);

    device->features = listed[index];
    const struct dg_gpu_info *info = &device->features.info;
    if (info->lacking)
        return dg_fail(error, DG_UNSUPPORTED, "%s lacks %s", info->name, info->lacking);
    if (options->tier == DG_TIER_MATRIX && !info->matrix)
        return dg_fail(error, DG_UNSUPPORTED, "%s has no matrix tier: %s", info->name,
                       device->features.shape.m ? "this build's glslc was too old for cooperative matrices"
                                                : "its driver offers no cooperative matrices of f16");
    device->matrices = info->matrix && options->tier != DG_TIER_PORTABLE;
    return 0;
}

static uint32_t family_count(const struct dg_vulkan *device)
{
    return 1 + (device->features.copy_family != device->features.queue_family);
}

static int create_logical(struct dg_vulkan *device, struct dg_error *error)
{
    static const char *const matrix_extension = VK_KHR_COOPERATIVE_MATRIX_EXTENSION_NAME;
    static const float priority = 1;
    VkBool32 matrices = device->matrices;
    VkPhysicalDeviceCooperativeMatrixFeaturesKHR matrix_features = {
        DG_VK_TYPE(PHYSICAL_DEVICE_COOPERATIVE_MATRIX_FEATURES_KHR), .cooperativeMatrix = VK_TRUE};
    VkPhysicalDeviceVulkan13Features f13 = {
        DG_VK_TYPE(PHYSICAL_DEVICE_VULKAN_1_3_FEATURES), .pNext = matrices ? &matrix_features : NULL,
        .subgroupSizeControl = VK_TRUE, .computeFullSubgroups = VK_TRUE, .maintenance4 = VK_TRUE};
    VkPhysicalDeviceVulkan12Features f12 = {DG_VK_TYPE(PHYSICAL_DEVICE_VULKAN_1_2_FEATURES),
                                            .pNext = device->features.subgroup_control ? &f13 : NULL,
                                            .bufferDeviceAddress = VK_TRUE,
                                            .timelineSemaphore = VK_TRUE,
                                            .shaderFloat16 = device->features.half_arithmetic,
                                            .vulkanMemoryModel = matrices,
                                            .vulkanMemoryModelDeviceScope = matrices};
    VkPhysicalDeviceFeatures core = {.shaderInt64 = VK_TRUE};
    VkDeviceQueueCreateInfo queues[DG_QUEUE_COUNT];
    for (int i = 0; i < DG_QUEUE_COUNT; i++)
        queues[i] =
            (VkDeviceQueueCreateInfo){DG_VK_TYPE(DEVICE_QUEUE_CREATE_INFO),
                                      .queueFamilyIndex = i == DG_COPY_QUEUE ? device->features.copy_family
                                                                             : device->features.queue_family,
                                      .queueCount = 1, .pQueuePriorities = &priority};
    VkDeviceCreateInfo create = {DG_VK_TYPE(DEVICE_CREATE_INFO),
                                 .pNext = &f12,
                                 .queueCreateInfoCount = family_count(device),
                                 .pQueueCreateInfos = queues,
                                 .enabledExtensionCount = matrices,
                                 .ppEnabledExtensionNames = &matrix_extension,
                                 .pEnabledFeatures = &core};
    return DG_VK_MAKE(error, device->handle, vkCreateDevice, device->features.physical, &create, NULL);
}

static int open_queue(struct dg_queue *queue, VkDevice device, uint32_t family, struct dg_error *error)
{
    vkGetDeviceQueue(device, family, 0, &queue->handle);
    VkCommandPoolCreateInfo pool = {DG_VK_TYPE(COMMAND_POOL_CREATE_INFO),
                                    .flags = VK_COMMAND_POOL_CREATE_RESET_COMMAND_BUFFER_BIT,
                                    .queueFamilyIndex = family};
    VkSemaphoreTypeCreateInfo type = {DG_VK_TYPE(SEMAPHORE_TYPE_CREATE_INFO),
                                      .semaphoreType = VK_SEMAPHORE_TYPE_TIMELINE};
    VkSemaphoreCreateInfo timeline = {DG_VK_TYPE(SEMAPHORE_CREATE_INFO), .pNext = &type};
    if (DG_VK_MAKE(error, queue->pool, vkCreateCommandPool, device, &pool, NULL))
        return -1;
    return DG_VK_MAKE(error, queue->timeline, vkCreateSemaphore, device, &timeline, NULL);
}

int dg_vulkan_open(struct dg_vulkan *device, const struct dg_gpu_options *options, struct dg_error *error)
{
    if (options->cache_folder && !(device->cache_folder = strdup(options->cache_folder)))
        return dg_fail(error, DG_NO_MEMORY, "out of memory for the cache folder's name");
    if (dg_instance_create(&device->instance, error) || choose(device, options, error) ||
        create_logical(device, error) ||
        open_queue(&device->queues[DG_COMPUTE_QUEUE], device->handle, device->features.queue_family, error))
        return -1;
    return open_queue(&device->queues[DG_COPY_QUEUE], device->handle, device->features.copy_family, error);
}

void dg_vulkan_close(struct dg_vulkan *device)
{
    if (device->handle) {
        vkDeviceWaitIdle(device->handle);
        for (int i = 0; i < DG_QUEUE_COUNT; i++) {
            vkDestroyCommandPool(device->handle, device->queues[i].pool, NULL);
            vkDestroySemaphore(device->handle, device->queues[i].timeline, NULL);
        }
        vkDestroyDevice(device->handle, NULL);
    }
    if (device->instance)
        vkDestroyInstance(device->instance, NULL);
    free(device->cache_folder);
}

bool dg_ticket_is_done(const struct dg_vulkan *device, struct dg_ticket ticket)
{
    uint64_t done;
    return vkGetSemaphoreCounterValue(device->handle, device->queues[ticket.queue].timeline, &done) ==
               VK_SUCCESS &&
           done >= ticket.number;
}

int dg_ticket_wait(struct dg_vulkan *device, struct dg_ticket ticket, struct dg_error *error)
{
    VkSemaphore timeline = device->queues[ticket.queue].timeline;
    uint64_t done = 0;
    double sleep_ms = dg_now_ms() + (device->features.info.kind == DG_GPU_SOFTWARE ? 0 : AWAKE_MS);
    while (done < ticket.number && dg_now_ms() < sleep_ms)
        if (DG_VK(error, vkGetSemaphoreCounterValue, device->handle, timeline, &done))
            return -1;
    VkSemaphoreWaitInfo wait = {DG_VK_TYPE(SEMAPHORE_WAIT_INFO), .semaphoreCount = 1,
                                .pSemaphores = &timeline, .pValues = &ticket.number};
    return done < ticket.number ? DG_VK(error, vkWaitSemaphores, device->handle, &wait, UINT64_MAX) : 0;
}

int dg_vulkan_drain(struct dg_vulkan *device, struct dg_error *error)
{
    if (vkDeviceWaitIdle(device->handle) != VK_SUCCESS)
        error->kind = DG_DEVICE_LOST;
    return -1;
}

static int back_with_memory(struct dg_gpu_buffer *buffer, const struct dg_vulkan *device,
                            enum dg_placement placement, struct dg_error *error)
{
    VkMemoryRequirements needs;
    vkGetBufferMemoryRequirements(device->handle, buffer->handle, &needs);
    int type = dg_memory_type(&device->features, needs.memoryTypeBits, placement);
    if (type < 0)
        return dg_fail(error, DG_UNSUPPORTED, "%s has no memory for storage buffers",
                       device->features.info.name);
    VkMemoryAllocateFlagsInfo flags = {DG_VK_TYPE(MEMORY_ALLOCATE_FLAGS_INFO),
                                       .flags = VK_MEMORY_ALLOCATE_DEVICE_ADDRESS_BIT};
    VkMemoryAllocateInfo allocate = {DG_VK_TYPE(MEMORY_ALLOCATE_INFO), .pNext = &flags,
                                     .allocationSize = needs.size, .memoryTypeIndex = (uint32_t)type};
    if (DG_VK_MAKE(error, buffer->memory, vkAllocateMemory, device->handle, &allocate, NULL) ||
        DG_VK(error, vkBindBufferMemory, device->handle, buffer->handle, buffer->memory, 0))
        return -1;
    if (placement == DG_ON_DEVICE)
        return 0;
    buffer->cached =
        device->features.memory.memoryTypes[type].propertyFlags & VK_MEMORY_PROPERTY_HOST_CACHED_BIT;
    void *map;
    if (DG_VK(error, vkMapMemory, device->handle, buffer->memory, 0, VK_WHOLE_SIZE, 0, &map))
        return -1;
    buffer->map = map;
    return 0;
}

int dg_gpu_buffer_create(struct dg_gpu_buffer *buffer, struct dg_vulkan *device, uint64_t size,
                         enum dg_placement placement, struct dg_error *error)
{
    *buffer = (struct dg_gpu_buffer){0};
    if (size > device->features.max_allocation)
        return dg_fail(error, DG_NO_MEMORY, "a buffer of %s is needed, but %s allows at most %s",
                       dg_size_text(size).text, device->features.info.name,
                       dg_size_text(device->features.max_allocation).text);
    uint32_t families[] = {device->features.queue_family, device->features.copy_family};
    VkBufferCreateInfo create = {
        DG_VK_TYPE(BUFFER_CREATE_INFO),
        .size = size ? size : 1,
        .usage = VK_BUFFER_USAGE_STORAGE_BUFFER_BIT | VK_BUFFER_USAGE_SHADER_DEVICE_ADDRESS_BIT |
                 VK_BUFFER_USAGE_TRANSFER_SRC_BIT | VK_BUFFER_USAGE_TRANSFER_DST_BIT,
        .sharingMode = family_count(device) > 1 ? VK_SHARING_MODE_CONCURRENT : VK_SHARING_MODE_EXCLUSIVE,
        .queueFamilyIndexCount = family_count(device),
        .pQueueFamilyIndices = families};
    if (DG_VK_MAKE(error, buffer->handle, vkCreateBuffer, device->handle, &create, NULL) ||
        back_with_memory(buffer, device, placement, error)) {
        dg_gpu_buffer_destroy(buffer, device);
        return -1;
    }
    VkBufferDeviceAddressInfo address = {DG_VK_TYPE(BUFFER_DEVICE_ADDRESS_INFO), .buffer = buffer->handle};
    buffer->address = vkGetBufferDeviceAddress(device->handle, &address);
    buffer->size = size;
    *(buffer->map ? &device->host_bytes : &device->device_bytes) += size;
    return 0;
}

void dg_gpu_buffer_destroy(struct dg_gpu_buffer *buffer, struct dg_vulkan *device)
{
    if (!buffer->handle)
        return;
    vkDestroyBuffer(device->handle, buffer->handle, NULL);
    vkFreeMemory(device->handle, buffer->memory, NULL);
    *(buffer->map ? &device->host_bytes : &device->device_bytes) -= buffer->size;
    *buffer = (struct dg_gpu_buffer){0};
}
