#include "gpu/gemma/workspace.h"

#include <stdlib.h>

#include "base/sizes.h"
#include "gpu/gemma/places.h"
#include "gpu/gemma/tuning.h"

/* The router has so few rows that its depth is split further than any other product's. */
enum { HALF = 2, WORD = 4, MIN_PART_ROWS = 2048, ROUTER_ROOM = 4 };

/* A slower pair turns by under 2^-24 radians in 2^32 positions. */
#define SLOWEST_RATE 0x1p-56F

uint32_t dg_key_width(const struct dg_layer *layer)
{
    uint32_t pairs = layer->head_size / 2;
    while (!layer->sliding && pairs > 1 && layer->rope_rates[pairs - 1] < SLOWEST_RATE)
        pairs--;
    return dg_round_up(2 * pairs, DG_STEP_VALUES);
}

static uint64_t page_bytes(const struct dg_layer *layer)
{
    return (uint64_t)DG_PAGE_TOKENS * layer->kv_heads * (dg_key_width(layer) + layer->head_size) * HALF;
}

static uint64_t pool_bytes(const struct dg_layer *layer, const struct dg_capacity *capacity)
{
    return page_bytes(layer) * (layer->sliding ? capacity->sliding_pages : capacity->global_pages);
}

uint64_t dg_largest_pool(const struct dg_model *model, const struct dg_capacity *capacity)
{
    uint64_t most = 0;
    for (const struct dg_layer *layer = model->layers; layer < model->layers + model->layer_count; layer++)
        most = pool_bytes(layer, capacity) > most ? pool_bytes(layer, capacity) : most;
    return most;
}

static void lay_out_layers(struct dg_workspace *w, uint64_t *cursor, const struct dg_model *model,
                           uint32_t batch_rows)
{
    uint64_t rows = batch_rows, part_rows = w->part_rows, picks = rows * model->experts_used;
    uint32_t head_size = 0, projected = model->hidden;
    for (const struct dg_layer *layer = model->layers; layer < model->layers + model->layer_count; layer++) {
        head_size = dg_max(head_size, layer->head_size);
        projected = dg_max(projected, layer->query.rows + layer->key.rows * (layer->sliding ? 2 : 1));
    }
    uint64_t attended = (uint64_t)model->heads * head_size * HALF;

    w->projected_room = part_rows * projected;
    w->projected = dg_take(cursor, w->projected_room * HALF);
    w->queries = dg_take(cursor, rows * attended);
    w->attended = dg_take(cursor, rows * attended);
    w->partial = dg_take(cursor, part_rows * attended);
    w->log_totals = dg_take(cursor, part_rows * model->heads * WORD);
    w->dense_hidden = dg_take(cursor, rows * dg_round_up(model->dense_width, DG_STEP_VALUES) * HALF);
    w->dense_output = dg_take(cursor, part_rows * model->hidden * HALF);
    w->scores_room = ROUTER_ROOM * part_rows * dg_round_up(model->expert_count, DG_STRIP_ROWS);
    w->scores = dg_take(cursor, 2 * w->scores_room * HALF);
    w->picks = dg_take(cursor, picks * WORD);
    w->pick_weights = dg_take(cursor, picks * WORD);
    w->pick_lists = dg_take(cursor, (model->expert_count * rows + picks) * WORD);
    w->expert_hidden = dg_take(cursor, picks * dg_round_up(model->expert_width, DG_STEP_VALUES) * HALF);
    w->expert_output = dg_take(cursor, picks * model->hidden * HALF);
}

static void lay_out_head(struct dg_workspace *w, uint64_t *cursor, const struct dg_model *model,
                         uint32_t output_rows)
{
    uint64_t rows = dg_min(output_rows, DG_HEAD_ROWS), flat_rows = model->canvas ? rows : 0;
    w->logit_stride = dg_round_up(model->vocabulary, DG_MAX_BLOCK_ROWS);
    w->logits = dg_take(cursor, rows * w->logit_stride * WORD);
    w->peaks = dg_take(cursor, rows * w->logit_stride / DG_MIN_BLOCK_ROWS * WORD);
    w->distributions = dg_take(cursor, rows * sizeof(struct dg_distribution));
    w->flat_weights = dg_take(cursor, flat_rows * w->logit_stride * HALF);
    w->mixed = dg_take(cursor, DG_FLAT_PARTS * flat_rows * model->hidden * HALF);
}

/* Returns the size. */
static uint64_t lay_out(struct dg_workspace *w, const struct dg_workspace_needs *needs)
{
    const struct dg_model *model = needs->model;
    const struct dg_capacity *capacity = needs->capacity;
    uint64_t cursor = w->buffer.address, rows = capacity->batch_rows, largest_page = 0;
    for (uint32_t i = 0; i < model->layer_count; i++)
        largest_page = dg_max((uint32_t)largest_page, (uint32_t)page_bytes(&model->layers[i]));
    w->part_rows = dg_max(capacity->batch_rows, dg_min(8 * capacity->batch_rows, MIN_PART_ROWS));
    w->tables = dg_take(&cursor, needs->table_bytes);
    w->states = dg_take(&cursor, (uint64_t)capacity->slots * model->canvas * model->hidden * HALF);
    w->canvas_pages =
        dg_take(&cursor, largest_page * (capacity->output_rows / DG_PAGE_TOKENS + capacity->segments));
    w->residual = dg_take(&cursor, rows * model->hidden * WORD);
    w->normed = dg_take(&cursor, 2 * rows * model->hidden * HALF);
    w->router_input = dg_take(&cursor, rows * model->hidden * HALF);

    uint64_t head_cursor = cursor;
    lay_out_layers(w, &cursor, model, capacity->batch_rows);
    for (uint32_t i = 0; i < DG_LANDINGS; i++) {
        uint32_t experts = dg_min(
            needs->landing_experts,
            i == DG_EARLY_LANDING ? DG_MOST_EARLY : capacity->host_experts - i * needs->landing_experts);
        w->landings[i] =
            (struct dg_landing){&w->buffer, dg_take(&cursor, dg_experts_bytes(model, experts)), experts};
        w->landed_lists[i] = dg_take(&cursor, needs->list_bytes);
    }
    lay_out_head(w, &head_cursor, model, capacity->output_rows);
    return (cursor > head_cursor ? cursor : head_cursor) - w->buffer.address;
}

uint64_t dg_workspace_footprint(const struct dg_workspace_needs *needs)
{
    return lay_out(&(struct dg_workspace){0}, needs);
}

uint64_t dg_pools_footprint(const struct dg_model *model, const struct dg_capacity *capacity)
{
    uint64_t bytes = 0;
    for (uint32_t i = 0; i < model->layer_count; i++)
        bytes += pool_bytes(&model->layers[i], capacity);
    return bytes;
}

int dg_workspace_describe(struct dg_workspace *workspace, const struct dg_workspace_needs *needs,
                          struct dg_error *error)
{
    workspace->pages = calloc(needs->model->layer_count, sizeof *workspace->pages);
    if (!workspace->pages)
        return dg_fail(error, DG_NO_MEMORY, "out of memory for the list of KV pools");
    workspace->layer_count = needs->model->layer_count;
    lay_out(workspace, needs);
    return 0;
}

int dg_workspace_create(struct dg_workspace *workspace, struct dg_vulkan *device,
                        const struct dg_workspace_needs *needs, struct dg_error *error)
{
    if (dg_gpu_buffer_create(&workspace->buffer, device, lay_out(workspace, needs), DG_ON_DEVICE, error))
        return -1;
    lay_out(workspace, needs);
    return 0;
}

int dg_pools_create(struct dg_workspace *workspace, struct dg_vulkan *device,
                    const struct dg_workspace_needs *needs, struct dg_error *error)
{
    for (uint32_t i = 0; i < workspace->layer_count; i++)
        if (dg_gpu_buffer_create(&workspace->pages[i], device,
                                 pool_bytes(&needs->model->layers[i], needs->capacity), DG_ON_DEVICE, error))
            return -1;
    return 0;
}

void dg_workspace_free(struct dg_workspace *workspace, struct dg_vulkan *device)
{
    for (uint32_t i = 0; i < workspace->layer_count; i++)
        dg_gpu_buffer_destroy(&workspace->pages[i], device);
    dg_gpu_buffer_destroy(&workspace->buffer, device);
    free(workspace->pages);
}
