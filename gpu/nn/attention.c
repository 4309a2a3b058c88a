/* Attention. Where every row sees every key it is tiled, or on a lesser device plain. With ranges it goes a
 * row at a time. */
#include "config.h"
#include "gpu/matmul/tile.h"
#include "gpu/nn/lowering.h"

/* Only the matrix tier has this shader, and a build without that tier never runs it. */
#ifndef HAVE_MATRIX_SHADERS
const struct dg_shader dg_nn_attention_shader = {.name = "nn_attention"};
#endif

enum {
    ATTENTION_THREADS = 128,
    SLOT_CHANNELS = 32,
    MAX_SHARED_HEAD = 96, /* a block of which fits any device's shared memory */
    MOST_PARTS = 8,
    FEWEST_PART_KEYS = 128,
    MAX_SLOTS = 3, /* of sums, beside the scores and the queries, in the direct variant's registers */
};

static bool is_tiled(const struct dg_gpu_nn *gpu, const struct dg_nn_op *op)
{
    return !op->ranges.storage && !gpu->tuning.plain_keys;
}

struct chunking {
    uint32_t chunks, slots; /* in a head, and in a chunk */
};

static struct chunking chunking_of(const struct dg_gpu_nn *gpu, uint32_t head_size)
{
    uint32_t slots = dg_ceil_div(head_size, SLOT_CHANNELS);
    uint32_t most = slots > MAX_SLOTS && dg_is_nvk(&gpu->vulkan->features) ? MAX_SLOTS - 1 : MAX_SLOTS;
    uint32_t chunks = dg_ceil_div(slots, gpu->pipelines->variant == DG_DIRECT ? most : 1);
    return (struct chunking){chunks, dg_ceil_div(slots, chunks)};
}

static uint32_t slots_of(const struct dg_gpu_nn *gpu, uint32_t head_size)
{
    struct chunking chunking = chunking_of(gpu, head_size);
    return chunking.chunks * chunking.slots;
}

/* The map that makes `x` for attention alone, if the rounding can do its work too. */
static struct dg_nn_op *map_of_heads(const struct dg_nn_list *list, struct dg_nn_tensor x, uint32_t head_size)
{
    struct dg_nn_op *map = maker_of(list, x);
    bool fits = map && map->kind == DG_NN_MAP && x.storage->readers == 1 && !map->extra.storage &&
                !(map->parts & ~(DG_NN_NORM | DG_NN_GAIN | DG_NN_ROPE)) && map->width == head_size &&
                head_size <= MAX_SHARED_HEAD && map->span % 4 == 0 && is_aligned(map->turns);
    return fits ? map : NULL;
}

/* The result has a row for each block of each head, and the blocks' units take the room of its last channel.
 */
static struct dg_nn_tensor rounded_heads(struct dg_nn_list *list, uint32_t kind, struct dg_nn_tensor x,
                                         uint32_t head_size)
{
    struct dg_nn_op *map = map_of_heads(list, x, head_size);
    struct dg_nn_op op = map ? *map : (struct dg_nn_op){.x = x, .rows = x.rows, .width = head_size};
    op.kind = kind;
    op.name = "rounding of heads";
    op.out =
        dg_nn_temporary(list, (uint64_t)(x.channels / head_size) * dg_ceil_div(x.rows, DG_NN_BLOCK),
                        (uint64_t)slots_of(gpu_of(list), head_size) * SLOT_CHANNELS * DG_NN_BLOCK / 2 + 1);
    if (map)
        *map = op;
    else
        dg_nn_append(list, &op);
    return op.out;
}

static uint64_t units_of(struct dg_nn_tensor heads)
{
    return dg_nn_address(heads) + (uint64_t)heads.rows * (heads.channels - 1) * sizeof(float);
}

void dg_gpu_nn_dispatch_heads(struct dg_commands *commands, const struct dg_gpu_nn *gpu,
                              const struct dg_nn_op *op)
{
    struct dg_nn_heads_args args = {.x = dg_nn_address(op->x),
                                    .gain = dg_nn_address(op->gain),
                                    .turns = dg_nn_address(op->turns),
                                    .halves = dg_nn_address(op->out),
                                    .units = units_of(op->out),
                                    .x_stride = op->x.stride,
                                    .turns_stride = op->turns.stride,
                                    .rows = op->rows,
                                    .heads = op->x.channels / op->width,
                                    .head_size = op->width,
                                    .epsilon = op->epsilon};
    bool aligned = is_aligned(op->x) && is_aligned(op->gain) && op->width % 4 == 0;
    struct dg_kernel kernel = {&dg_nn_heads_shader,
                               {.threads = ATTENTION_THREADS,
                                .depth = slots_of(gpu, op->width),
                                .epilogue = op->parts | packed_sums_if(op->x) | ragged_unless(aligned),
                                .gathered = op->kind == TRANSPOSED_HEADS,
                                .width = op->parts ? op->width : 0,
                                .chunks = op->span}};
    dg_commands_dispatch(commands, &kernel, grid_of(op->out.rows, 1), &args, sizeof args);
}

/* The tiled kernel's three sources follow the four that it was given, of which only the shapes are left. */
enum { QUERIES, KEYS, VALUES, ROUNDED_SOURCES = 4, PARTS = ROUNDED_SOURCES + 3 };

static void round_source(struct dg_nn_list *list, struct dg_nn_op *op, uint32_t source)
{
    uint32_t kind = source == VALUES ? TRANSPOSED_HEADS : HEADS;
    op->sources[ROUNDED_SOURCES + source] = rounded_heads(list, kind, op->sources[source], op->width);
    op->sources[source].storage = NULL;
}

/* A tile is a workgroup's queries in one chunk of one head. A last wave of few tiles would leave most of the
 * device idle, so those share their keys out in parts. */
struct tiling {
    uint32_t whole, split, parts;
};

static struct tiling tiling_of(const struct dg_gpu_nn *gpu, const struct dg_nn_op *op)
{
    uint32_t resident = gpu->tuning.resident;
    uint32_t tiles = dg_ceil_div(op->rows, ATTENTION_THREADS) * (op->channels / op->width) *
                     chunking_of(gpu, op->width).chunks;
    uint32_t last = resident ? tiles % resident : 0;
    uint32_t parts = last ? dg_min(resident / last, dg_min(op->keys.rows / FEWEST_PART_KEYS, MOST_PARTS)) : 0;
    return parts > 1 ? (struct tiling){tiles - last, last, parts} : (struct tiling){tiles, 0, 1};
}

static void append_tiled(struct dg_nn_list *list, struct dg_nn_op *op)
{
    struct tiling tiling = tiling_of(gpu_of(list), op);
    struct dg_nn_op merge = *op;
    if (tiling.split)
        op->extra = dg_nn_temporary(list, (uint64_t)tiling.split * tiling.parts * ATTENTION_THREADS,
                                    DG_NN_PART_QUADS(chunking_of(gpu_of(list), op->width).slots) * 4);
    dg_nn_append(list, op);
    merge.kind = MERGE;
    merge.name = "merge";
    merge.sources[PARTS] = op->extra;
    if (tiling.split)
        dg_nn_append(list, &merge);
}

/* The work grows with the square of the rows, so they go in slices between which a run can rest. A slice's
 * `span` is its first row. The part NORM says that its values are normed, which bounds its results. */
void dg_gpu_nn_lower_attention(struct dg_nn_list *list, struct dg_nn_op *op)
{
    bool tiled = is_tiled(gpu_of(list), op);
    refuse_above(list, op, op->channels, MAX_GRID);
    if (op->ranges.storage)
        refuse_above(list, op, op->width, MAX_HEAD);
    const struct dg_nn_op *values = map_of_heads(list, op->values, op->width);
    if (tiled && values && values->parts == DG_NN_NORM && op->width % 2 == 0)
        op->parts = DG_NN_NORM;
    for (uint32_t source = QUERIES; tiled && source <= VALUES; source++)
        round_source(list, op, source);
    double slices = dg_nn_work(op) / gpu_of(list)->tuning.piece_work;
    uint32_t rows = dg_round_up(slices > 1 ? (uint32_t)(op->rows / slices) + 1 : op->rows, ATTENTION_THREADS);
    for (uint32_t first = 0; first < op->rows; first += rows) {
        struct dg_nn_op slice = *op;
        slice.span = first;
        slice.rows = dg_min(rows, op->rows - first);
        slice.out = dg_nn_rows(list, op->out, first, slice.rows);
        if (tiled) {
            append_tiled(list, &slice);
            continue;
        }
        slice.queries = dg_nn_rows(list, op->queries, first, slice.rows);
        if (op->ranges.storage)
            slice.ranges = dg_nn_rows(list, op->ranges, first, slice.rows);
        dg_nn_append(list, &slice);
    }
}

static int dispatch_tiled(struct dg_commands *commands, const struct dg_gpu_nn *gpu,
                          const struct dg_nn_op *op, struct dg_error *error)
{
    const struct dg_nn_tensor *sources = op->sources + ROUNDED_SOURCES;
    struct chunking chunking = chunking_of(gpu, op->width);
    struct tiling tiling = tiling_of(gpu, op);
    bool merges = op->kind == MERGE;
    struct dg_nn_tiled_attention_args args = {.queries = dg_nn_address(sources[QUERIES]),
                                              .keys = dg_nn_address(sources[KEYS]),
                                              .values = dg_nn_address(sources[VALUES]),
                                              .outputs = dg_nn_address(op->out),
                                              .query_units = units_of(sources[QUERIES]),
                                              .key_units = units_of(sources[KEYS]),
                                              .value_units = units_of(sources[VALUES]),
                                              .partial =
                                                  dg_nn_address(merges ? op->sources[PARTS] : op->extra),
                                              .rows = op->rows,
                                              .key_count = op->keys.rows,
                                              .head_size = op->width,
                                              .heads = op->channels / op->width,
                                              .heads_per_key = op->channels / op->keys.channels,
                                              .chunks = chunking.chunks,
                                              .first_query_block = op->span / DG_NN_BLOCK,
                                              .query_blocks = dg_ceil_div(op->queries.rows, DG_NN_BLOCK),
                                              .whole_tiles = tiling.whole,
                                              .parts = tiling.parts,
                                              .scale = op->scale};
    struct dg_kernel kernel = {
        &dg_nn_attention_shader,
        {.threads = ATTENTION_THREADS,
         .type = DG_F16,
         .columns = DG_NN_BLOCK,
         .depth = chunking.slots,
         .epilogue = (op->parts & DG_NN_HALVES) | (merges ? DG_NN_MERGE : 0),
         .gathered = chunking.chunks > 1 || gpu->tuning.software,
         .width = dg_min(dg_round_up(op->width, gpu->tuning.software ? SLOT_CHANNELS : 8),
                         chunking.slots * SLOT_CHANNELS)}};
    uint32_t count = merges ? tiling.split : tiling.whole + tiling.split * tiling.parts;
    dg_commands_dispatch(commands, &kernel, grid_of(count, 1), &args, sizeof args);
    kernel.constants.epilogue |= DG_NN_MERGE; /* which other numbers of rows may need */
    return gpu->tuning.resident && !gpu->tuning.software ? dg_pipelines_want(gpu->pipelines, &kernel, error)
                                                         : 0;
}

static void dispatch_plain(struct dg_commands *commands, const struct dg_nn_tuning *tuning,
                           struct dg_nn_attention_args args, bool aligned)
{
    uint32_t quads = dg_ceil_div(args.head_size, 4);
    args.chunks = dg_ceil_div(quads, tuning->plain_quads);
    struct dg_kernel kernel = {
        &dg_nn_plain_attention_shader,
        {.threads = ATTENTION_THREADS,
         .columns = tuning->plain_keys,
         .depth = tuning->software ? tuning->plain_quads : dg_ceil_div(quads, args.chunks),
         .epilogue = ragged_unless(aligned)}};
    struct dg_grid grid = grid_of(dg_ceil_div(args.rows, ATTENTION_THREADS), args.heads * args.chunks);
    dg_commands_dispatch(commands, &kernel, grid, &args, sizeof args);
}

static void dispatch_untiled(struct dg_commands *commands, const struct dg_gpu_nn *gpu,
                             const struct dg_nn_op *op)
{
    struct dg_nn_attention_args args = {.queries = dg_nn_address(op->queries),
                                        .keys = dg_nn_address(op->keys),
                                        .values = dg_nn_address(op->values),
                                        .outputs = dg_nn_address(op->out),
                                        .ranges = dg_nn_address(op->ranges),
                                        .query_stride = op->queries.stride,
                                        .key_stride = op->keys.stride,
                                        .value_stride = op->values.stride,
                                        .range_stride = op->ranges.stride,
                                        .rows = op->rows,
                                        .key_count = op->keys.rows,
                                        .head_size = op->width,
                                        .heads = op->channels / op->width,
                                        .heads_per_key = op->channels / op->keys.channels,
                                        .scale = op->scale};
    uint32_t lanes = dg_min(gpu->vulkan->features.subgroup, 8);
    bool aligned =
        op->width % 4 == 0 && is_aligned(op->queries) && is_aligned(op->keys) && is_aligned(op->values);
    if (!op->ranges.storage) {
        dispatch_plain(commands, &gpu->tuning, args, aligned);
        return;
    }
    struct dg_kernel kernel = {&dg_nn_row_attention_shader,
                               {.threads = gpu->tuning.attention_threads,
                                .columns = lanes,
                                .depth = dg_ceil_div(op->width, 4 * lanes),
                                .epilogue = ragged_unless(aligned)}};
    dg_commands_dispatch(commands, &kernel, grid_of(op->rows, args.heads), &args, sizeof args);
}

int dg_gpu_nn_dispatch_attention(struct dg_commands *commands, const struct dg_gpu_nn *gpu,
                                 const struct dg_nn_op *op, struct dg_error *error)
{
    if (is_tiled(gpu, op))
        return dispatch_tiled(commands, gpu, op, error);
    dispatch_untiled(commands, gpu, op);
    return 0;
}
