/* Compiles the kernels that some model files need on the best device, and prints what its driver says of
 * them. It is for scripts/check-spills.py, whose devices compute nothing. So the variant is taken on trust,
 * no weight is loaded, and commands only name their kernels, which are compiled together at the end.
 *
 * usage: count-spills SHADER_REGEX FILE... >JSON_LINES */
#include <inttypes.h>
#include <regex.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "gpu/gemma/state.h"
#include "gpu/gpu.h"
#include "gpu/matmul/variant.h"
#include "gpu/nn/state.h"
#include "tests/gpu/hollow_networks.h"

enum { MAX_EXTENSIONS = 16, MAX_STATISTICS = 64, BATCH_ROWS = 1024, PAGES = BATCH_ROWS / DG_PAGE_TOKENS };

static struct dg_error error;
static bool loads_gemma;

static void require(bool ok)
{
    if (ok)
        return;
    fprintf(stderr, "count-spills: %s\n", error.message);
    exit(EXIT_FAILURE);
}

/* NOLINTBEGIN(bugprone-reserved-identifier, cert-dcl37-c, cert-dcl51-cpp): the linker's names */
__typeof__(vkCreateDevice) __real_vkCreateDevice, __wrap_vkCreateDevice;
__typeof__(vkCreateComputePipelines) __real_vkCreateComputePipelines, __wrap_vkCreateComputePipelines;
__typeof__(dg_pipelines_compile) __real_dg_pipelines_compile, __wrap_dg_pipelines_compile;
__typeof__(dg_commands_run) __wrap_dg_commands_run;
__typeof__(dg_variant_choose) __wrap_dg_variant_choose;

VkResult __wrap_vkCreateDevice(VkPhysicalDevice physical, const VkDeviceCreateInfo *asked,
                               const VkAllocationCallbacks *allocator, VkDevice *device)
{
    const char *names[MAX_EXTENSIONS] = {VK_KHR_PIPELINE_EXECUTABLE_PROPERTIES_EXTENSION_NAME};
    memcpy(names + 1, asked->ppEnabledExtensionNames, asked->enabledExtensionCount * sizeof *names);
    VkPhysicalDevicePipelineExecutablePropertiesFeaturesKHR feature = {
        DG_VK_TYPE(PHYSICAL_DEVICE_PIPELINE_EXECUTABLE_PROPERTIES_FEATURES_KHR), (void *)asked->pNext,
        VK_TRUE};
    VkDeviceCreateInfo create = *asked;
    create.pNext = &feature;
    create.enabledExtensionCount++;
    create.ppEnabledExtensionNames = names;
    return __real_vkCreateDevice(physical, &create, allocator, device);
}

/* Pipelines are made one at a time. */
VkResult __wrap_vkCreateComputePipelines(VkDevice device, VkPipelineCache cache, uint32_t count,
                                         const VkComputePipelineCreateInfo *asked,
                                         const VkAllocationCallbacks *allocator, VkPipeline *pipeline)
{
    VkComputePipelineCreateInfo create = *asked;
    create.flags |= VK_PIPELINE_CREATE_CAPTURE_STATISTICS_BIT_KHR;
    return __real_vkCreateComputePipelines(device, cache, count, &create, allocator, pipeline);
}

/* Ends the load of a language model, which has named all its kernels by now. */
int __wrap_dg_pipelines_compile(struct dg_pipelines *pipelines, struct dg_error *failure)
{
    (void)pipelines;
    if (!loads_gemma)
        return 0;
    loads_gemma = false;
    return dg_fail(failure, DG_CANCELLED, "no kernel is compiled yet");
}

int __wrap_dg_commands_run(struct dg_commands *commands, struct dg_pipelines *pipelines,
                           struct dg_error *failure)
{
    return dg_commands_want(commands, pipelines, failure);
}

int __wrap_dg_variant_choose(struct dg_pipelines *pipelines, const struct dg_gpu_options *options,
                             struct dg_error *failure)
{
    (void)options;
    dg_variant_set(pipelines, dg_variant_best(pipelines->device));
    pipelines->matrix.order_a = pipelines->matrix.order_b = pipelines->matrix.order_sum = 0x76543210;
    struct dg_kernel layout = {&dg_layout_shader, {.threads = 32}};
    return pipelines->variant == DG_DIRECT ? dg_pipelines_want(pipelines, &layout, failure) : 0;
}
/* NOLINTEND(bugprone-reserved-identifier, cert-dcl37-c, cert-dcl51-cpp) */

/* With every expert on the card, and with one of each layer on the host. */
static void want_gemma(struct dg_device *device, const char *path)
{
    struct dg_model *model = dg_model_open(path, &error);
    require(model != NULL);
    struct dg_capacity capacity = {.batch_rows = BATCH_ROWS,
                                   .output_rows = 1,
                                   .segments = 1,
                                   .context = BATCH_ROWS,
                                   .slots = 1,
                                   .global_pages = PAGES,
                                   .sliding_pages = PAGES};
    for (; capacity.host_experts <= 1; capacity.host_experts++) {
        struct dg_backend *backend = dg_gpu_gemma_open(dg_device_hold(device), &error);
        require(backend != NULL);
        loads_gemma = true;
        backend->ops->load(backend, model, &capacity, NULL, NULL, &error);
        require(!loads_gemma);
        backend->ops->close(backend);
    }
    dg_model_close(model);
}

static int pretend_to_load(struct dg_nn *nn, struct dg_error *failure)
{
    for (struct dg_nn_storage *table = nn->tables; table; table = table->next)
        table->address = 1;
    for (struct dg_nn_layer *layer = nn->layers; layer; layer = layer->next) {
        struct dg_kernel pack = dg_pack_kernel(dg_gpu_nn_packed(layer).type);
        if (dg_pipelines_want(((struct dg_gpu_nn *)nn)->pipelines, &pack, failure))
            return -1;
        layer->loaded = true;
    }
    return 0;
}

static int pretend_to_run(struct dg_nn_list *list, uint32_t piece, struct dg_error *failure)
{
    (void)list, (void)piece, (void)failure;
    return 0;
}

/* False if the file has no network of the layer runtime. */
static bool want_network(struct dg_device *device, const char *path)
{
    struct dg_gguf *file = dg_gguf_open(path, &error);
    require(file != NULL);
    struct dg_nn *nn = dg_gpu_nn_open(dg_device_hold(device), &error);
    require(nn != NULL);
    struct dg_nn_backend hollow = *nn->backend;
    hollow.load = pretend_to_load;
    hollow.run_piece = pretend_to_run;
    nn->backend = &hollow;
    struct dg_nn_list *list = dg_nn_list_open(nn, &error);
    require(list != NULL);
    int ran = run_hollow_network(list, file, &error);
    require(ran >= 0);
    dg_nn_list_close(list);
    dg_nn_close(nn);
    dg_gguf_close(file);
    return ran;
}

static void keep_shaders(struct dg_pipelines *pipelines, const regex_t *names)
{
    uint32_t kept = 0;
    for (uint32_t i = 0; i < pipelines->count; i++)
        if (!regexec(names, pipelines->items[i].kernel.shader->name, 0, NULL, 0))
            pipelines->items[kept++] = pipelines->items[i];
    pipelines->count = kept;
}

static void print_pipeline(const struct dg_pipelines *pipelines, const struct dg_pipeline *pipeline)
{
    static const char *const variants[] = {"direct", "staged", "packed", "scalar"};
    VkDevice device = pipelines->device->handle;
    PFN_vkGetPipelineExecutableStatisticsKHR get =
        (PFN_vkGetPipelineExecutableStatisticsKHR)vkGetDeviceProcAddr(device,
                                                                      "vkGetPipelineExecutableStatisticsKHR");
    VkPipelineExecutableInfoKHR executable = {DG_VK_TYPE(PIPELINE_EXECUTABLE_INFO_KHR),
                                              .pipeline = pipeline->handle};
    VkPipelineExecutableStatisticKHR statistics[MAX_STATISTICS];
    uint32_t count = MAX_STATISTICS;
    for (uint32_t i = 0; i < count; i++)
        statistics[i] = (VkPipelineExecutableStatisticKHR){DG_VK_TYPE(PIPELINE_EXECUTABLE_STATISTIC_KHR)};
    require(dg_vk_check(&error, "reading statistics", get(device, &executable, &count, statistics)) == 0);

    const struct dg_constants *constants = &pipeline->kernel.constants;
    printf("{\"variant\": \"%s\", \"shader\": \"%s\", \"constants\": \"type %u, %u threads, %u columns, "
           "depth %u, epilogue %u, gathered %u, width %u\"",
           variants[pipelines->variant], pipeline->kernel.shader->name, constants->type, constants->threads,
           constants->columns, constants->depth, constants->epilogue, constants->gathered, constants->width);
    for (uint32_t i = 0; i < count; i++)
        if (statistics[i].format == VK_PIPELINE_EXECUTABLE_STATISTIC_FORMAT_UINT64_KHR)
            printf(", \"%s\": %" PRIu64, statistics[i].name, statistics[i].value.u64);
    puts("}");
}

int main(int argc, char **argv)
{
    regex_t names;
    dg_error_set(&error, DG_INVALID, "usage: count-spills SHADER_REGEX FILE...");
    require(argc > 2 && !regcomp(&names, argv[1], REG_EXTENDED | REG_NOSUB));
    struct dg_device *device = dg_gpu_open(&(struct dg_gpu_options){.index = DG_GPU_BEST}, &error);
    require(device != NULL);
    struct dg_gpu_device *gpu = (struct dg_gpu_device *)device;
    gpu->vulkan.features.host_free_bytes = UINT64_MAX;
    for (int i = 2; i < argc; i++)
        if (!want_network(device, argv[i]))
            want_gemma(device, argv[i]);
    struct dg_pipelines *pipelines = &gpu->pipelines;
    keep_shaders(pipelines, &names);
    require(!__real_dg_pipelines_compile(pipelines, &error));
    for (uint32_t i = 0; i < pipelines->count; i++)
        print_pipeline(pipelines, &pipelines->items[i]);
    dg_device_release(device);
    regfree(&names);
    return EXIT_SUCCESS;
}
