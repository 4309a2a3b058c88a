/* Stands in where the build has no libgpu.a. */
#include "gpu/gpu.h"

uint32_t dg_gpu_list(struct dg_gpu_info devices[DG_MAX_GPUS])
{
    (void)devices;
    return 0;
}

struct dg_backend *dg_gpu_open(const struct dg_gpu_options *options, struct dg_error *error)
{
    (void)options;
    dg_error_set(error, DG_UNSUPPORTED, "this build has no Vulkan back end");
    return NULL;
}
