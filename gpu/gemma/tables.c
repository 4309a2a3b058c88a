#include "gpu/gemma/tables.h"

#include <float.h>
#include <math.h>
#include <string.h>

#include "base/sizes.h"
#include "gpu/gemma/workspace.h"

enum { GROUPS_PER_PAGE = DG_PAGE_TOKENS / DG_GROUP_TOKENS, MIN_LIST_WORDS = 1024, NO_WINDOW = -(1 << 30) };

/* Runs twice: with no tables, to count, and then to write. */
struct encoder {
    const struct dg_batch_context *context;
    uint32_t rows; /* of the whole batch */
    uint8_t *tables;
    struct dg_tables at;
    struct dg_batch_shape shape;
    uint32_t canvas_pages, most_pages[DG_MAX_GEOMETRIES];
};

/* Appends to a table whose length is `count`. */
#define APPEND(encoder, table, count, entry) put(encoder, table, (count)++, &(entry), sizeof(entry))

static void put(struct encoder *encoder, uint64_t table, uint32_t index, const void *entry, size_t size)
{
    if (encoder->tables)
        memcpy(encoder->tables + table + index * size, entry, size);
}

uint32_t dg_geometry_of(const struct dg_geometries *geometries, const struct dg_layer *layer)
{
    uint32_t i = 0;
    while (i < geometries->count && (geometries->examples[i]->sliding != layer->sliding ||
                                     geometries->examples[i]->head_size != layer->head_size ||
                                     geometries->examples[i]->kv_heads != layer->kv_heads))
        i++;
    return i;
}

int dg_geometries_find(struct dg_geometries *geometries, const struct dg_model *model, struct dg_error *error)
{
    geometries->count = 0;
    for (const struct dg_layer *layer = model->layers; layer < model->layers + model->layer_count; layer++) {
        if (dg_geometry_of(geometries, layer) < geometries->count)
            continue;
        if (geometries->count == DG_MAX_GEOMETRIES)
            return dg_fail(error, DG_UNSUPPORTED,
                           "the GPU back end takes at most %d kinds of attention layer", DG_MAX_GEOMETRIES);
        geometries->examples[geometries->count++] = layer;
    }
    return 0;
}

struct dg_tile dg_attention_tile(const struct dg_tuning *tuning, const struct dg_layer *layer, uint32_t rows)
{
    struct dg_tile tile =
        dg_tile_for(tuning, layer->head_size <= 256 ? DG_ROLE_ATTENTION : DG_ROLE_WIDE_ATTENTION, rows);
    if (layer->head_size < 256) /* too few loads in a block to run further ahead */
        tile.depth = dg_min(tile.depth, 2);
    return tile;
}

struct dg_tables dg_tables_at(uint64_t base, const struct dg_model *model, const struct dg_batch_shape *shape)
{
    struct dg_tables tables = {.end = base};
    tables.pick_counts =
        dg_take(&tables.end, (model->expert_count + 1) * sizeof(uint32_t) * model->layer_count);
    tables.flat_rows =
        dg_take(&tables.end, dg_ceil_div(shape->results, DG_HEAD_ROWS) * sizeof(struct dg_flat_rows));
    tables.merges = dg_take(&tables.end, DG_VECTOR_ROWS * sizeof(uint32_t) * model->heads);
    tables.rows = dg_take(&tables.end, shape->rows * sizeof(struct dg_token_row));
    tables.vectors = dg_take(&tables.end, (uint64_t)shape->image_rows * model->hidden * sizeof(float));
    tables.groups = dg_take(&tables.end, shape->groups * sizeof(struct dg_page_group));
    tables.requests = dg_take(&tables.end, shape->results * sizeof(struct dg_request_row));
    for (uint32_t i = 0; i < DG_MAX_GEOMETRIES; i++)
        tables.tiles[i] = dg_take(&tables.end, shape->attention[i].tiles * sizeof(struct dg_query_tile));
    tables.lists = dg_take(&tables.end, shape->list_words * sizeof(uint32_t));
    return tables;
}

static uint32_t rounded_list_words(uint32_t words)
{
    uint32_t rounded = MIN_LIST_WORDS;
    while (rounded < words)
        rounded *= 2;
    return rounded;
}

uint64_t dg_tables_limit(const struct dg_geometries *geometries, const struct dg_model *model,
                         const struct dg_capacity *capacity)
{
    uint32_t segments = capacity->segments, context_pages = capacity->context / DG_PAGE_TOKENS + 3;
    uint32_t window_pages =
        dg_min((model->window + capacity->batch_rows) / DG_PAGE_TOKENS + 4, context_pages);
    struct dg_batch_shape shape = {
        .rows = capacity->batch_rows,
        .image_rows = capacity->image_rows,
        .results = capacity->output_rows,
        .groups = capacity->batch_rows / DG_GROUP_TOKENS + segments * (GROUPS_PER_PAGE + 2),
        .list_words = rounded_list_words(segments * (context_pages + window_pages + DG_MAX_TOP))};
    for (uint32_t i = 0; i < geometries->count; i++)
        shape.attention[i].tiles =
            capacity->batch_rows * (model->heads / geometries->examples[i]->kv_heads) / DG_MIN_COLUMNS +
            segments + 2 * capacity->image_rows;
    return dg_tables_at(0, model, &shape).end;
}

static void add_word(struct encoder *encoder, uint32_t word)
{
    APPEND(encoder, encoder->at.lists, encoder->shape.list_words, word);
}

static uint32_t state_of(const struct dg_segment *segment, const struct dg_model *model, uint32_t i)
{
    return segment->mode == DG_DENOISE && segment->slot != DG_NO_SLOT ? segment->slot * model->canvas + i
                                                                      : DG_NONE;
}

static uint32_t add_input(struct encoder *encoder, const struct dg_segment *segment, uint32_t i)
{
    const struct dg_image_span *image = dg_image_at(segment, segment->start + i);
    size_t hidden = encoder->context->model->hidden;
    if (!image)
        return (uint32_t)segment->tokens[i];
    put(encoder, encoder->at.vectors, encoder->shape.image_rows,
        image->vectors + (segment->start + i - image->start) * hidden, hidden * sizeof(float));
    return DG_SOFT_TOKEN | encoder->shape.image_rows++;
}

static void add_rows(struct encoder *encoder, const struct dg_segment *segment)
{
    struct dg_batch_shape *shape = &encoder->shape;
    bool denoising = segment->mode == DG_DENOISE, conditioned = denoising && segment->conditioned;
    uint32_t chosen = segment->outputs && segment->chosen ? shape->list_words : DG_NONE;
    for (uint32_t i = 0; chosen != DG_NONE && i < segment->candidate_count; i++)
        add_word(encoder, (uint32_t)segment->chosen[i]);
    uint32_t top_k = segment->top_k < encoder->context->model->vocabulary ? segment->top_k : 0;
    /* A device may take a subnormal for 0, which keeps all. */
    float top_p = segment->top_p > 0 && segment->top_p < 1 ? fmaxf(segment->top_p, FLT_MIN) : 0;

    for (uint32_t i = 0, silent = segment->count - segment->outputs; i < segment->count; i++) {
        uint32_t state = state_of(segment, encoder->context->model, i);
        struct dg_token_row row = {add_input(encoder, segment, i), denoising, conditioned ? state : DG_NONE,
                                   i < silent ? DG_NONE : shape->results};
        APPEND(encoder, encoder->at.rows, shape->rows, row);
        if (i < silent)
            continue;
        struct dg_request_row request = {.temperature = dg_temperature_of(segment, i - silent),
                                         .uniform_draw = segment->uniforms[i - silent],
                                         .top_k = top_k,
                                         .top_p = top_p,
                                         .state = state,
                                         .candidates = segment->candidate_count,
                                         .chosen = chosen};
        APPEND(encoder, encoder->at.requests, shape->results, request);
        shape->keeps_state |= state != DG_NONE;
        shape->truncates |= request.top_k || request.top_p > 0;
        shape->ranks |= segment->candidate_count != 0;
        shape->reads_logits |= segment->logits != NULL;
    }
    if (conditioned)
        shape->conditioned_rows = shape->rows;
}

/* Groups run on to the end of the last page, so that nothing of the page's last user is left in it. */
static void add_groups(struct encoder *encoder, const struct dg_segment *segment, uint32_t row)
{
    bool canvas = segment->mode == DG_DENOISE;
    uint32_t start = canvas ? 0 : segment->start, end = start + segment->count;
    for (uint32_t place = start - start % DG_GROUP_TOKENS; place < dg_round_up(end, DG_PAGE_TOKENS);
         place += DG_GROUP_TOKENS) {
        uint32_t page = place / DG_PAGE_TOKENS, canvas_page = DG_CANVAS_PAGE | (encoder->canvas_pages + page);
        struct dg_page_group group = {.row = row + place - start,
                                      .position = segment->start + place - start,
                                      .begin = dg_max(start, place) - place,
                                      .end = dg_min(dg_max(end, place) - place, DG_GROUP_TOKENS),
                                      .index = place / DG_GROUP_TOKENS % GROUPS_PER_PAGE,
                                      .global_page = canvas ? canvas_page : segment->global_pages[page],
                                      .sliding_page = canvas ? canvas_page : segment->sliding_pages[page]};
        APPEND(encoder, encoder->at.groups, encoder->shape.groups, group);
    }
}

/* Lists the pages that the segment sees on one kind of layer. Returns what all its tiles there share. */
static struct dg_query_tile add_pages(struct encoder *encoder, const struct dg_segment *segment, uint32_t row,
                                      bool sliding)
{
    bool canvas = segment->mode == DG_DENOISE;
    uint32_t window = encoder->context->model->window;
    uint32_t first = sliding && segment->start >= window ? (segment->start - window + 1) / DG_PAGE_TOKENS : 0;
    uint32_t end = dg_ceil_div(segment->start + (canvas ? 0 : segment->count), DG_PAGE_TOKENS);
    int32_t start = (int32_t)(segment->start - first * DG_PAGE_TOKENS);
    struct dg_query_tile tile = {.row = row,
                                 .list = encoder->shape.list_words,
                                 .causal = !canvas,
                                 .rising = !canvas,
                                 .low = sliding ? start - (int32_t)window + 1 : NO_WINDOW,
                                 .high = start + 1};
    for (uint32_t page = first; page < end; page++)
        add_word(encoder, sliding ? segment->sliding_pages[page] : segment->global_pages[page]);
    if (canvas) {
        for (uint32_t page = 0; page < dg_ceil_div(segment->count, DG_PAGE_TOKENS); page++)
            add_word(encoder, DG_CANVAS_PAGE | (encoder->canvas_pages + page));
        tile.hole_begin = start;
        tile.hole_end = (int32_t)((end - first) * DG_PAGE_TOKENS);
        tile.high = tile.hole_end + (int32_t)segment->count;
    }
    return tile;
}

/* For the segment's tokens from `first` up to `end`. The last see the most keys, so they go first. */
static void add_run(struct encoder *encoder, uint32_t first, uint32_t end, uint32_t geometry,
                    struct dg_query_tile tile)
{
    const struct dg_batch_context *context = encoder->context;
    const struct dg_layer *layer = context->geometries->examples[geometry];
    uint32_t heads = context->model->heads / layer->kv_heads, total = (end - first) * heads;
    uint32_t columns = dg_attention_tile(context->tuning, layer, encoder->rows).columns;
    for (uint32_t index = dg_ceil_div(total, columns); index-- > 0;) {
        tile.first_column = first * heads + index * columns;
        tile.columns = dg_min(columns, total - index * columns);
        int32_t low = tile.low + tile.causal * (int32_t)(tile.first_column / heads);
        int32_t high = tile.high + tile.rising * (int32_t)((tile.first_column + tile.columns - 1) / heads);
        tile.first_page = low > 0 ? (uint32_t)low / DG_PAGE_TOKENS : 0;
        tile.end_page = dg_ceil_div((uint32_t)high, DG_PAGE_TOKENS);
        encoder->most_pages[geometry] =
            dg_max(encoder->most_pages[geometry], tile.end_page - tile.first_page);
        APPEND(encoder, encoder->at.tiles[geometry], encoder->shape.attention[geometry].tiles, tile);
    }
}

/* In a sliding layer an image has tiles of its own, whose queries all see to its end. */
static void add_tiles(struct encoder *encoder, const struct dg_segment *segment, uint32_t geometry,
                      struct dg_query_tile tile)
{
    bool sliding = encoder->context->geometries->examples[geometry]->sliding;
    uint32_t end = segment->count;
    for (uint32_t i = sliding ? segment->image_count : 0; i-- > 0;) {
        const struct dg_image_span *image = &segment->images[i];
        uint32_t image_end = image->start + image->count - segment->start;
        struct dg_query_tile inside = tile;
        inside.high += (int32_t)image_end - 1;
        inside.rising = 0;
        add_run(encoder, image_end, end, geometry, tile);
        end = dg_max(image->start, segment->start) - segment->start;
        add_run(encoder, end, image_end, geometry, inside);
    }
    add_run(encoder, 0, end, geometry, tile);
}

static void add_segment(struct encoder *encoder, const struct dg_segment *segment)
{
    const struct dg_geometries *geometries = encoder->context->geometries;
    uint32_t row = encoder->shape.rows;
    add_rows(encoder, segment);
    add_groups(encoder, segment, row);
    struct dg_query_tile global = add_pages(encoder, segment, row, false),
                         sliding = add_pages(encoder, segment, row, true);
    for (uint32_t i = 0; i < geometries->count; i++)
        add_tiles(encoder, segment, i, geometries->examples[i]->sliding ? sliding : global);
    if (segment->mode == DG_DENOISE)
        encoder->canvas_pages += dg_ceil_div(segment->count, DG_PAGE_TOKENS);
}

static void add_segments(struct encoder *encoder, const struct dg_batch *batch)
{
    const struct dg_batch_context *context = encoder->context;
    struct dg_batch_shape *shape = &encoder->shape;
    for (uint32_t i = 0; i < batch->segment_count; i++)
        if (batch->segments[i].outputs)
            add_segment(encoder, &batch->segments[i]);
    shape->live_rows = shape->rows;
    for (uint32_t i = 0; i < context->geometries->count; i++)
        shape->attention[i].live_tiles = shape->attention[i].tiles;
    for (uint32_t i = 0; i < batch->segment_count; i++)
        if (!batch->segments[i].outputs)
            add_segment(encoder, &batch->segments[i]);

    for (uint32_t i = 0; i < context->geometries->count; i++) {
        const struct dg_layer *layer = context->geometries->examples[i];
        struct dg_tile tile = dg_attention_tile(context->tuning, layer, encoder->rows);
        uint32_t most = dg_min(dg_ceil_div(encoder->most_pages[i], tile.teams),
                               context->part_rows / dg_max(shape->rows, 1));
        shape->attention[i].parts = dg_parts_for(context->tuning->compute_units, tile,
                                                 shape->attention[i].tiles * layer->kv_heads, most);
    }
    shape->list_words = rounded_list_words(shape->list_words);
    shape->exact = batch->exact_conditioning;
}

void dg_tables_encode(struct dg_batch_shape *shape, uint8_t *tables, const struct dg_batch *batch,
                      const struct dg_batch_context *context)
{
    uint32_t rows = 0;
    for (uint32_t i = 0; i < batch->segment_count; i++)
        rows += batch->segments[i].count;
    struct encoder counter = {.context = context, .rows = rows};
    add_segments(&counter, batch);
    *shape = counter.shape;

    struct encoder writer = {
        .context = context, .rows = rows, .tables = tables, .at = dg_tables_at(0, context->model, shape)};
    memset(tables, 0, writer.at.rows);
    add_segments(&writer, batch);
}
