/* A remedy is offered only if the plan succeeds on the machine as the remedy would leave it. */
#include "daemon/engine/placement.h"

#include <sys/param.h>

#include "base/size_text.h"
#include "daemon/common/log.h"
#include "daemon/engine/device_choice.h"
#include "daemon/engine/networks.h"
#include "daemon/engine/pci_gpus.h"
#include "model/gemma/outline.h"
#include "model/vision/resize.h"

enum { TTM_PAGE_BYTES = 4096, MOST_RAM_GIB = 1024 };

static const uint64_t GIB = 1 << 30;
static const uint64_t BARE_SYSTEM_BYTES = (uint64_t)3 << 29; /* of RAM, with all programs closed */
static const uint64_t BARE_DESKTOP_BYTES = 1 << 29;          /* likewise, of a GPU's memory */

/* All that a plan depends on, as it is or as it might be. */
struct conditions {
    const struct dg_model *model;
    uint64_t vram;
    uint32_t context;
    bool may_use_cpu;
    uint64_t ram_free_bytes, gpu_free_bytes, lent_bytes;
};

static uint64_t less(uint64_t bytes, uint64_t part)
{
    return bytes - MIN(part, bytes);
}

int dg_machine_open(struct dg_machine *machine, const struct dg_settings *settings, struct dg_error *error)
{
    struct dg_backend *backend = dg_device_choose(settings, error);
    if (!backend)
        return -1;
    *machine = (struct dg_machine){.settings = settings, .host = dg_cpu_host()};
    if (backend->device->vulkan) {
        machine->gpu = backend;
        machine->gpu_free_bytes = backend->device->free_bytes;
        machine->lent_bytes = backend->device->host_free_bytes;
    } else {
        machine->cpu = backend;
        machine->host.free_bytes = backend->device->free_bytes;
    }
    return 0;
}

void dg_machine_reclaim(struct dg_machine *machine, uint64_t device_bytes, uint64_t host_bytes)
{
    const struct dg_device *gpu = machine->gpu ? machine->gpu->device : NULL;
    uint64_t ram_bytes = host_bytes + (gpu && gpu->integrated ? device_bytes : 0);
    machine->host.free_bytes = MIN(machine->host.free_bytes + ram_bytes, machine->host.total_bytes);
    if (!gpu)
        return;
    machine->gpu_free_bytes = MIN(machine->gpu_free_bytes + device_bytes, gpu->total_bytes);
    machine->lent_bytes += host_bytes;
}

void dg_machine_close(struct dg_machine *machine, const struct dg_backend *kept)
{
    if (machine->gpu && machine->gpu != kept)
        machine->gpu->ops->close(machine->gpu);
    if (machine->cpu && machine->cpu != kept)
        machine->cpu->ops->close(machine->cpu);
}

/* Planning */

static bool plan_on_gpu(struct dg_memory_plan *plan, struct dg_machine *machine, struct conditions given,
                        struct dg_error *error)
{
    struct dg_device *device = machine->gpu->device;
    /* What a driver lends cannot be paged out, and it offers that without regard to other programs. */
    uint64_t spare_bytes = less(given.ram_free_bytes, MIN(GIB, given.ram_free_bytes / 8));
    device->free_bytes = given.gpu_free_bytes;
    device->host_free_bytes = device->one_heap ? given.gpu_free_bytes : MIN(given.lent_bytes, spare_bytes);
    return !dg_memory_plan_make(plan, machine->gpu, given.model, given.vram, given.context, error);
}

static bool plan_on_cpu(struct dg_memory_plan *plan, struct dg_machine *machine, struct conditions given,
                        struct dg_error *error)
{
    if (!machine->cpu)
        machine->cpu = dg_device_choose(
            &(struct dg_settings){.device = DG_DEVICE_CPU, .threads = machine->settings->threads}, error);
    if (!machine->cpu)
        return false;
    machine->cpu->device->free_bytes = given.ram_free_bytes;
    return !dg_memory_plan_make(plan, machine->cpu, given.model, given.vram, given.context, error);
}

static bool would_load(struct dg_machine *machine, struct conditions given)
{
    struct dg_memory_plan plan;
    struct dg_error ignored;
    return (machine->gpu && plan_on_gpu(&plan, machine, given, &ignored)) ||
           (given.may_use_cpu && plan_on_cpu(&plan, machine, given, &ignored));
}

/* Remedies */

static const char *mend_settings(struct dg_machine *machine, struct conditions now)
{
    struct conditions shorter = now, unlimited = now;
    shorter.context = 0;
    if (now.context && would_load(machine, shorter))
        return "lower `context`, or leave it out";
    unlimited.vram = 0;
    if (now.vram && would_load(machine, unlimited))
        return "raise `vram`, or leave it out";
    unlimited.context = 0;
    return now.vram && now.context && would_load(machine, unlimited) ? "leave out `vram` and `context`"
                                                                     : NULL;
}

static struct conditions with_programs_closed(const struct dg_machine *machine, struct conditions now)
{
    now.ram_free_bytes = MAX(now.ram_free_bytes, less(machine->host.total_bytes, BARE_SYSTEM_BYTES));
    if (machine->gpu)
        now.gpu_free_bytes =
            MAX(now.gpu_free_bytes, less(machine->gpu->device->total_bytes, BARE_DESKTOP_BYTES));
    return now;
}

/* amdgpu lends half of the RAM unless told otherwise. Returns the least limit that would do, or 0. */
static uint64_t find_lending_limit(struct dg_machine *machine, struct conditions given)
{
    if (!machine->gpu || machine->gpu->device->vendor != DG_PCI_AMD || machine->host.wsl)
        return 0;
    uint64_t usual = machine->host.total_bytes / 2, lent_bytes = given.lent_bytes;
    given.may_use_cpu = false;
    for (uint64_t limit = roundup(usual + 1, GIB); limit + GIB <= given.ram_free_bytes; limit += GIB) {
        given.lent_bytes = lent_bytes + limit - usual;
        if (would_load(machine, given))
            return limit;
    }
    return 0;
}

static uint32_t count_ram_gib(struct dg_machine *machine, struct conditions given)
{
    uint32_t gib = (uint32_t)(machine->host.total_bytes / GIB);
    struct dg_memory_plan plan;
    do
        given.ram_free_bytes = less(++gib * GIB, 2 * BARE_SYSTEM_BYTES);
    while (gib < MOST_RAM_GIB && !plan_on_cpu(&plan, machine, given, &(struct dg_error){0}));
    return gib < MOST_RAM_GIB ? gib : 0;
}

/* With `now.may_use_cpu` off where the CPU has taken over, this finds what would win the GPU back. */
static void find_remedy(struct dg_prospect *prospect, struct dg_machine *machine, struct conditions now)
{
    char *text = prospect->remedy;
    size_t size = sizeof prospect->remedy;
    struct dg_outline smallest;
    dg_outline_make(&smallest, DG_Q4_K_M_BYTES);
    struct conditions closed = with_programs_closed(machine, now), smaller = now, on_cpu = now;
    smaller.model = &smallest.model;
    on_cpu.may_use_cpu = true;

    const char *simple = mend_settings(machine, now);
    if (!simple && would_load(machine, closed))
        simple = "close other programs that hold memory";
    if (!simple && now.model->weight_bytes > DG_Q4_K_M_BYTES && would_load(machine, smaller))
        simple = "take the quant Q4_K_M";
    if (simple) {
        snprintf(text, size, "%s", simple);
        return;
    }
    uint64_t limit = find_lending_limit(machine, now);
    bool closing = !limit;
    if (closing)
        limit = find_lending_limit(machine, closed);
    if (limit) {
        snprintf(text, size, "%sboot with ttm.pages_limit=%llu, so that the driver lends %s of RAM",
                 closing ? "close other programs, and " : "", (unsigned long long)(limit / TTM_PAGE_BYTES),
                 dg_size_text(limit).text);
        return;
    }
    if (prospect->backend)
        return;
    if (!now.may_use_cpu && would_load(machine, on_cpu)) {
        snprintf(text, size, "set `device = cpu`%s", machine->settings->tier ? ", and leave out `tier`" : "");
        return;
    }
    on_cpu.vram = on_cpu.context = 0;
    uint32_t gib = count_ram_gib(machine, on_cpu);
    if (gib && machine->host.wsl)
        snprintf(text, size,
                 "if the PC has that to spare, set memory=%uGB in .wslconfig, and run 'wsl --shutdown'", gib);
    else if (gib)
        snprintf(text, size, "use a machine with %u GiB of RAM, or a larger GPU", gib);
}

/* Deciding */

static enum dg_verdict verdict_on(const struct dg_device *device, const struct dg_memory_plan *plan)
{
    bool offloads = plan->capacity.host_experts && !device->integrated;
    return !device->accelerated ? DG_RUNS_ON_CPU : offloads ? DG_OFFLOADS : DG_FITS;
}

static void place_on_cpu(struct dg_prospect *prospect, struct dg_machine *machine, struct conditions now)
{
    struct dg_error cause;
    if (plan_on_cpu(&prospect->plan, machine, now, &cause)) {
        prospect->verdict = DG_RUNS_ON_CPU;
        prospect->backend = machine->cpu;
    } else if (machine->gpu) {
        size_t used = strlen(prospect->refusal.message);
        snprintf(prospect->refusal.message + used, sizeof prospect->refusal.message - used,
                 "; nor can the CPU run it, with %s of RAM free", dg_size_text(now.ram_free_bytes).text);
    } else {
        prospect->refusal = cause;
    }
}

void dg_prospect_find(struct dg_prospect *prospect, struct dg_machine *machine, const struct dg_model *model)
{
    const struct dg_settings *settings = machine->settings;
    struct conditions now = {model,
                             settings->vram,
                             settings->context,
                             false,
                             machine->host.free_bytes,
                             machine->gpu_free_bytes,
                             machine->lent_bytes};
    *prospect = (struct dg_prospect){.verdict = DG_WILL_NOT_LOAD};
    if (machine->gpu && plan_on_gpu(&prospect->plan, machine, now, &prospect->refusal)) {
        prospect->verdict = verdict_on(machine->gpu->device, &prospect->plan);
        prospect->backend = machine->gpu;
        return;
    }
    /* A setting that keeps the model off the GPU is a mistake to report, and no reason to run slowly. */
    now.may_use_cpu =
        !machine->gpu || (prospect->refusal.kind == DG_NO_MEMORY && settings->device == DG_DEVICE_AUTO &&
                          settings->tier == DG_TIER_AUTO && !mend_settings(machine, now));
    if (now.may_use_cpu)
        place_on_cpu(prospect, machine, now);
    now.may_use_cpu &= !prospect->backend;
    if (prospect->refusal.kind == DG_NO_MEMORY)
        find_remedy(prospect, machine, now);
}

void dg_prospect_add_networks(struct dg_prospect *prospect, const struct dg_settings *settings,
                              const struct dg_model *model,
                              const struct dg_network_file networks[DG_NETWORK_COUNT])
{
    if (!prospect->backend)
        return;
    dg_memory_plan_add_networks(&prospect->plan, prospect->backend, model, settings->vram, settings->context,
                                dg_networks_needs(networks, prospect->backend->device));
    prospect->verdict = verdict_on(prospect->backend->device, &prospect->plan);
}

void dg_prospect_describe(char *text, size_t size, const struct dg_prospect *prospect,
                          const struct dg_model *model)
{
    const struct dg_memory_plan *plan = &prospect->plan;
    const char *name = prospect->backend ? prospect->backend->device->name : "";
    switch (prospect->verdict) {
    case DG_FITS:
        snprintf(text, size, "fits on %s: it takes %s, with a context of %u tokens", name,
                 dg_size_text(plan->bytes + plan->host_bytes).text, plan->capacity.context);
        break;
    case DG_OFFLOADS:
        snprintf(text, size,
                 "runs on %s with %u of %u experts in host memory (%s), which is slower, and a context of %u "
                 "tokens",
                 name, plan->capacity.host_experts, model->expert_count, dg_size_text(plan->host_bytes).text,
                 plan->capacity.context);
        break;
    case DG_RUNS_ON_CPU:
        snprintf(text, size, "runs on the CPU, slowly, with a context of %u tokens%s%s",
                 plan->capacity.context, prospect->refusal.kind ? ", for there is " : "",
                 prospect->refusal.message);
        break;
    case DG_WILL_NOT_LOAD:
        snprintf(text, size, "will not load: %s", prospect->refusal.message);
        break;
    }
}

struct dg_backend *dg_place(struct dg_memory_plan *plan, const struct dg_settings *settings,
                            const struct dg_model_files *files, struct dg_error *error)
{
    struct dg_machine machine;
    struct dg_prospect prospect;
    if (dg_machine_open(&machine, settings, error))
        return NULL;
    dg_prospect_find(&prospect, &machine, files->model);
    dg_prospect_add_networks(&prospect, settings, files->model, files->networks);
    dg_machine_close(&machine, prospect.backend);
    if (prospect.refusal.kind)
        dg_error_set(error, prospect.refusal.kind, "%s%s%s", prospect.refusal.message,
                     prospect.remedy[0] ? ". What would help: " : "", prospect.remedy);
    if (!prospect.backend)
        return NULL;
    if (prospect.refusal.kind) {
        struct dg_device *device = prospect.backend->device;
        snprintf(device->fallback, sizeof device->fallback, "%s", error->message);
        dg_log_warning("%s", error->message);
    }
    *plan = prospect.plan;
    return prospect.backend;
}
