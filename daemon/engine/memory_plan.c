/* The memory plan divides a budget between the weights, the room for batches, the context and the cache.
 * It knows no sizes itself. It proposes a capacity, asks the back end for its footprint, and searches for
 * the largest proposal that fits, which works because a larger capacity never takes less memory.
 *
 * When memory is short it gives things up in this order: context beyond a fair length, the size of
 * batches, context down to the least that is useful, and only then experts, which move to host memory and
 * slow every batch. A context that the user set is never shortened. What is left over goes to the cache
 * and to more seats, up to a limit, so a large GPU is not filled. No more experts move than the host can
 * hold. The room that is kept for the desktop goes last of all.
 *
 * The other networks get room for the largest of them before the context and the cache grow, but never at
 * the cost of an expert: then their weights stay in host memory. The vision tower reads its weights once for
 * an image, so it can fetch them as it goes, and gets room for that. The others run on the processor. With a
 * vision tower, a batch can hold a whole image.
 *
 * Every plan fits its budget, has a batch that holds a whole canvas, and has pages for one whole context.
 * It is made once for each load, and does not change while the model is loaded. */
#include "daemon/engine/memory_plan.h"

#include <stdio.h>
#include <sys/param.h>

#include "base/size_text.h"
#include "daemon/common/log.h"
#include "daemon/engine/scheduler.h"

enum {
    FAIR_CONTEXT = 32768, /* unless told otherwise, batches shrink before the context falls below this */
    LEAST_CONTEXT = 8192, /* and experts leave the GPU before it falls below this */
    MOST_SEATS = 32,
    MOST_SPARE_WINDOWS = 64,
    RAM_SPARE_WINDOWS = 16,
    CONTEXT_SPARE_WINDOWS = 4,      /* what a context of the plan's own choosing leaves for the cache */
    TOKENS_PER_SPARE_WINDOW = 4096, /* global room that comes with each, for the prefix that it resumes */
    MOST_CACHED_CONTEXTS = 16,
    RESERVE_PARTS = 8, /* the desktop's room is given up a part at a time, but for the last */
};

_Static_assert(DG_PAGE_TOKENS + MOST_SEATS <= DG_ROWS_BESIDE_IMAGE,
               "a page leads to it, and each seat decodes");

static const uint64_t DESKTOP_BYTES = 1 << 30;
static const uint64_t RAM_CACHE_BYTES = 1 << 30;

/* The least that is worth running with. Each list goes from fastest to leanest, and ends in zeros. */
struct shape {
    uint32_t batch_rows, output_rows, seats;
};

static const struct shape GPU_SHAPES[] = {{2048, 1024, 4}, {1024, 512, 2}, {512, 256, 1}, {0}};
/* Every batch pays for the bus, so rows are worth more than anything else that a GPU could hold. */
static const struct shape SPILLING_SHAPES[] = {{2048, 512, 2}, {512, 256, 1}, {0}};
static const struct shape PROCESSOR_SHAPES[] = {{256, 128, 4}, {128, 64, 1}, {0}};

struct proposal {
    const struct dg_backend *backend;
    const struct dg_model *model;
    uint64_t budget;
    bool limited; /* by `vram` */
    struct shape shape;
    uint32_t context;
    uint32_t spare_windows; /* beyond the shape's seats: for more seats, and for points to resume from */
    uint32_t host_experts;
    struct dg_network_needs networks;
};

static struct dg_capacity capacity_of(const struct proposal *proposal)
{
    const struct dg_model *model = proposal->model;
    uint32_t windows = proposal->shape.seats + proposal->spare_windows;
    uint32_t seats = MIN(proposal->shape.seats + proposal->spare_windows / 2, MOST_SEATS);
    uint32_t usual_rows = MAX(proposal->shape.batch_rows, model->canvas + DG_PAGE_TOKENS);
    bool sees = proposal->networks.image_tokens;
    uint32_t batch_rows = MAX(usual_rows, sees ? proposal->networks.image_tokens + DG_ROWS_BESIDE_IMAGE : 0);
    uint64_t tokens = MIN(proposal->context + (uint64_t)proposal->spare_windows * TOKENS_PER_SPARE_WINDOW,
                          (uint64_t)proposal->context * MOST_CACHED_CONTEXTS);
    uint32_t global_pages = (uint32_t)(tokens / DG_PAGE_TOKENS) + seats;
    /* The small windows of a small model cost next to nothing, so give it as much as a real one's. */
    uint32_t window = MAX(model->window, TOKENS_PER_SPARE_WINDOW / 4);
    return (struct dg_capacity){
        .batch_rows = batch_rows,
        .output_rows = MAX(proposal->shape.output_rows, model->canvas),
        .image_rows = sees ? batch_rows : 0,
        .usual_rows = usual_rows,
        .segments = 2 * seats,
        .context = proposal->context,
        .slots = seats,
        .global_pages = global_pages + sees,
        /* Sliding room belongs to a global page, so more of it could never be used. */
        .sliding_pages = MIN(dg_kv_cache_sliding_need(window, windows, batch_rows), global_pages) + sees,
        .host_experts = proposal->host_experts,
    };
}

static uint64_t footprint(const struct proposal *proposal)
{
    struct dg_capacity capacity = capacity_of(proposal);
    return proposal->backend->ops->footprint(proposal->backend, proposal->model, &capacity) +
           proposal->networks.bytes;
}

static uint64_t host_footprint(const struct proposal *proposal)
{
    struct dg_capacity capacity = capacity_of(proposal);
    return proposal->host_experts
               ? proposal->backend->ops->host_footprint(proposal->backend, proposal->model, &capacity)
               : 0;
}

static uint64_t host_budget(const struct proposal *proposal)
{
    const struct dg_device *device = proposal->backend->device;
    if (!device->one_heap)
        return device->host_free_bytes;
    /* There moving experts frees nothing, and serves only to obey `vram`. */
    return proposal->limited ? device->host_free_bytes - MIN(proposal->budget, device->host_free_bytes) : 0;
}

static bool fits(const struct proposal *proposal)
{
    return footprint(proposal) <= proposal->budget &&
           host_footprint(proposal) + proposal->networks.host_bytes <= host_budget(proposal);
}

/* Raises one field of the proposal as far towards `most` as the budget allows. */
static void grow(struct proposal *proposal, uint32_t *field, uint32_t most)
{
    uint32_t least = *field;
    while (least < most) {
        *field = least + (most - least + 1) / 2;
        if (fits(proposal))
            least = *field;
        else
            most = *field - 1;
    }
    *field = least;
}

static void grow_context(struct proposal *proposal, uint32_t spare_windows)
{
    proposal->spare_windows = spare_windows;
    grow(proposal, &proposal->context, proposal->model->context);
    proposal->spare_windows = 0;
    if (proposal->context < proposal->model->context)
        proposal->context -= proposal->context % DG_PAGE_TOKENS;
}

/* What a processor or an integrated GPU takes, other programs lack. */
static void grow_cache(struct proposal *proposal)
{
    const struct dg_device *device = proposal->backend->device;
    bool takes_ram = !device->accelerated || device->integrated;
    struct proposal bounded = *proposal;
    if (takes_ram)
        bounded.budget = MIN(proposal->budget, footprint(proposal) + RAM_CACHE_BYTES);
    grow(&bounded, &bounded.spare_windows, takes_ram ? RAM_SPARE_WINDOWS : MOST_SPARE_WINDOWS);
    proposal->spare_windows = bounded.spare_windows;
}

static void send_experts_away(struct proposal *proposal)
{
    proposal->host_experts = proposal->model->expert_count;
    while (proposal->host_experts &&
           host_footprint(proposal) + proposal->networks.host_bytes > host_budget(proposal))
        proposal->host_experts--;
}

static void bring_experts_back(struct proposal *proposal)
{
    struct proposal bolder = *proposal;
    while (bolder.host_experts--) {
        if (!fits(&bolder))
            return;
        *proposal = bolder;
    }
}

/* Takes the fastest shape that fits beside this context, or else leaves the leanest. */
static bool fit_shape(struct proposal *proposal, uint32_t context, bool spilling)
{
    const struct shape *shape = !proposal->backend->device->accelerated ? PROCESSOR_SHAPES
                                : spilling                              ? SPILLING_SHAPES
                                                                        : GPU_SHAPES;
    proposal->context = context;
    for (; shape->seats; shape++) {
        proposal->shape = *shape;
        if (spilling)
            send_experts_away(proposal);
        if (fits(proposal))
            return true;
    }
    return false;
}

/* Takes the longest context that fits beside the proposal's shape. It must reach `least`, and four canvases.
 */
static bool fit_context(struct proposal *proposal, uint32_t least)
{
    const struct dg_model *model = proposal->model;
    proposal->context = MIN(model->context, MAX(least, 4 * MAX(model->canvas, DG_PAGE_TOKENS)));
    if (!fits(proposal))
        return false;
    grow_context(proposal, 0);
    return true;
}

static uint32_t fair_context(const struct dg_model *model)
{
    return MIN(model->context, FAIR_CONTEXT);
}

/* Each of these two takes the first way that fits, and leaves the smallest proposal if none does. */

static bool choose_for_context(struct proposal *proposal, uint32_t context)
{
    /* 1. All experts on the device. */
    if (fit_shape(proposal, context, false))
        return true;
    if (!proposal->backend->spills)
        return false;

    /* 2. Some on the host. */
    if (!fit_shape(proposal, context, true))
        return false;
    bring_experts_back(proposal);
    return true;
}

static bool choose_freely(struct proposal *proposal)
{
    /* 1. All experts on the device, and a fair context or more. */
    if (fit_shape(proposal, fair_context(proposal->model), false)) {
        grow_context(proposal, CONTEXT_SPARE_WINDOWS);
        return true;
    }

    /* 2. All experts on the device, the leanest shape, and a shorter context. */
    if (!proposal->backend->spills)
        return fit_context(proposal, 0);
    if (fit_context(proposal, LEAST_CONTEXT))
        return true;

    /* 3. Some on the host, and a fair context. */
    if (choose_for_context(proposal, fair_context(proposal->model)))
        return true;

    /* 4. As many on the host as it holds, the leanest shape, and whatever context fits. */
    if (!fit_context(proposal, 0))
        return false;
    bring_experts_back(proposal);
    return true;
}

static uint32_t count_favoured_experts(struct proposal proposal)
{
    bool is_short = !proposal.host_experts && proposal.context < fair_context(proposal.model);
    return is_short && choose_for_context(&proposal, fair_context(proposal.model)) ? proposal.host_experts
                                                                                   : 0;
}

static bool choose(struct proposal *proposal, uint64_t budget, uint32_t context)
{
    proposal->budget = budget;
    proposal->host_experts = 0;
    return context ? choose_for_context(proposal, context) : choose_freely(proposal);
}

/* Takes from the desktop's room only as much as a useful context needs. */
static bool choose_beside_desktop(struct proposal *proposal, uint32_t context)
{
    const struct dg_device *device = proposal->backend->device;
    uint64_t reserve = device->accelerated ? MIN(DESKTOP_BYTES, device->total_bytes / 8)
                                           : MIN(2 * DESKTOP_BYTES, device->free_bytes / 4);
    uint32_t useful = context ? context : MIN(proposal->model->context, LEAST_CONTEXT);
    for (uint32_t parts = RESERVE_PARTS;; parts--) {
        uint64_t kept = MIN(reserve * parts / RESERVE_PARTS, device->free_bytes);
        bool chosen = choose(proposal, device->free_bytes - kept, context);
        if (parts == 1 || (chosen && proposal->context >= useful))
            return chosen;
    }
}

static int refuse(const struct proposal *least, struct dg_error *error)
{
    const struct dg_device *device = least->backend->device;
    bool all_away = least->host_experts == least->model->expert_count;
    char host[64] = "";
    if (!all_away && least->backend->spills && host_budget(least))
        snprintf(host, sizeof host, ", and %s of host memory", dg_size_text(host_budget(least)).text);
    return dg_fail(
        error, DG_NO_MEMORY,
        "not enough memory on %.80s: the model with a context of %u tokens%s needs %s, but %s %s of "
        "the %s that are free%s",
        device->name, least->context, all_away ? " and its experts on the host" : "",
        dg_size_text(footprint(least) + (all_away ? 0 : host_footprint(least))).text,
        least->limited ? "--vram allows" : "may take", dg_size_text(least->budget).text,
        dg_size_text(device->free_bytes).text, host);
}

static int make(struct dg_memory_plan *plan, struct proposal proposal, uint64_t vram, uint32_t context,
                struct dg_error *error)
{
    proposal.limited = vram != 0;
    if (!(vram ? choose(&proposal, MIN(vram, proposal.backend->device->free_bytes), context)
               : choose_beside_desktop(&proposal, context)))
        return refuse(&proposal, error);

    uint32_t favoured_experts = context ? 0 : count_favoured_experts(proposal);
    grow_cache(&proposal);
    *plan = (struct dg_memory_plan){.capacity = capacity_of(&proposal),
                                    .budget = proposal.budget,
                                    .bytes = footprint(&proposal),
                                    .host_bytes = host_footprint(&proposal),
                                    .favoured_experts = favoured_experts,
                                    .network_bytes = proposal.networks.bytes};
    return 0;
}

int dg_memory_plan_make(struct dg_memory_plan *plan, const struct dg_backend *backend,
                        const struct dg_model *model, uint64_t vram, uint32_t context, struct dg_error *error)
{
    if (context > model->context)
        return dg_fail(error, DG_INVALID, "a context of %u tokens is more than the model's %u", context,
                       model->context);
    if (context && context <= model->canvas)
        return dg_fail(error, DG_INVALID, "a context of %u tokens leaves no room beside a canvas of %u",
                       context, model->canvas);
    return make(plan, (struct proposal){.backend = backend, .model = model}, vram, context, error);
}

void dg_memory_plan_add_networks(struct dg_memory_plan *plan, const struct dg_backend *backend,
                                 const struct dg_model *model, uint64_t vram, uint32_t context,
                                 struct dg_network_needs needs)
{
    /* From the best to the leanest, each first for the largest image and then for one of the usual size. */
    const struct dg_network_needs ways[] = {
        {.bytes = needs.bytes}, {.bytes = needs.offloaded_bytes, .host_bytes = needs.host_bytes}, {0}};
    for (size_t i = 0; i < 2 * sizeof ways / sizeof *ways && (needs.bytes || needs.image_tokens); i++) {
        struct proposal proposal = {.backend = backend, .model = model, .networks = ways[i / 2]};
        bool is_offloaded = proposal.networks.host_bytes, is_usual = i % 2;
        proposal.networks.image_tokens =
            MIN(needs.image_tokens, is_usual ? DG_DEFAULT_IMAGE_TOKENS : UINT32_MAX);
        /* An image of the usual size is worth an expert, and a larger one is once they are moving anyway. */
        bool may_spill = i >= 2 && (is_usual || plan->capacity.host_experts);
        struct dg_memory_plan with;
        if (make(&with, proposal, vram, context, &(struct dg_error){0}) ||
            (with.capacity.host_experts && !may_spill) ||
            (is_offloaded && with.capacity.context < MIN(plan->capacity.context, LEAST_CONTEXT)))
            continue;
        *plan = with;
        break;
    }
    plan->networks_on_host = backend->device->vulkan && plan->network_bytes < needs.bytes;
}

void dg_memory_plan_log(const struct dg_memory_plan *plan, const struct dg_backend *backend,
                        const struct dg_model *model)
{
    const struct dg_capacity *capacity = &plan->capacity;
    dg_log("memory: taking %.2f GiB of a budget of %.2f (%.2f free of %.2f); the weights are %.2f",
           dg_gib(plan->bytes), dg_gib(plan->budget), dg_gib(backend->device->free_bytes),
           dg_gib(backend->device->total_bytes), dg_gib(model->weight_bytes));
    if (capacity->host_experts)
        dg_log("experts: %u of each layer's %u do not fit, and stay in host memory, which is slower",
               capacity->host_experts, model->expert_count);
    dg_log("context: %u tokens; the cache holds %llu, and %llu in its sliding layers", capacity->context,
           (unsigned long long)capacity->global_pages * DG_PAGE_TOKENS,
           (unsigned long long)capacity->sliding_pages * DG_PAGE_TOKENS);
    if (plan->networks_on_host && plan->network_bytes)
        dg_log(
            "networks: they do not fit beside the model; vision will fetch its weights from host memory into "
            "%s, and any other will run on the CPU",
            dg_size_text(plan->network_bytes).text);
    else if (plan->networks_on_host)
        dg_log("the other networks do not fit beside the model, and will run on the CPU, which is slower");
    else if (plan->network_bytes)
        dg_log("networks: %s of that is set aside for them", dg_size_text(plan->network_bytes).text);
    dg_log("batches: up to %u rows from up to %u requests", capacity->usual_rows, capacity->slots);
    if (plan->favoured_experts)
        dg_log("the context and batches are small so that every expert stays on the device; --context %u "
               "would leave %u of each layer's %u in host memory instead, which is slower",
               fair_context(model), plan->favoured_experts, model->expert_count);
}
