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

/* The result has a row for each block of each head, and the blocks' units take the room of its last channel.
 */
static struct dg_nn_tensor rounded_heads(struct dg_nn_list *list, uint32_t kind, struct dg_nn_tensor x,
                                         uint32_t head_size)
{
    struct chunking chunking = chunking_of(gpu_of(list), head_size);
    struct dg_nn_op op = {.kind = kind,
                          .name = "rounding of heads",
                          .x = x,
                          .width = head_size,
                          .span = chunking.chunks * chunking.slots};
    op.out = dg_nn_temporary(list, (uint64_t)(x.channels / head_size) * dg_ceil_div(x.rows, DG_NN_BLOCK),
                             (uint64_t)op.span * SLOT_CHANNELS * DG_NN_BLOCK / 2 + 1);
    dg_nn_append(list, &op);
    return op.out;
}

static uint64_t units_of(struct dg_nn_tensor heads)
{
    return dg_nn_address(heads) + (uint64_t)heads.rows * (heads.channels - 1) * sizeof(float);
}

void dg_gpu_nn_dispatch_heads(struct dg_commands *commands, const struct dg_nn_op *op)
{
    struct dg_nn_heads_args args = {dg_nn_address(op->x),
                                    dg_nn_address(op->out),
                                    units_of(op->out),
                                    op->x.stride,
                                    op->x.rows,
                                    op->width,
                                    op->span,
                                    op->kind == TRANSPOSED_HEADS};
    struct dg_kernel kernel = {
        &dg_nn_heads_shader,
        {.threads = ATTENTION_THREADS, .epilogue = ragged_unless(is_aligned(op->x) && op->width % 4 == 0)}};
    dg_commands_dispatch(commands, &kernel,
                         grid_of(dg_ceil_div(op->x.rows, DG_NN_BLOCK), op->x.channels / op->width), &args,
                         sizeof args);
}

/* The tiled kernel's three sources follow the four that it was given, of which only the shapes are left. */
enum { QUERIES, KEYS, VALUES, ROUNDED_SOURCES = 4 };

static void round_source(struct dg_nn_list *list, struct dg_nn_op *op, uint32_t source)
{
    uint32_t kind = source == VALUES ? TRANSPOSED_HEADS : HEADS;
    op->sources[ROUNDED_SOURCES + source] = rounded_heads(list, kind, op->sources[source], op->width);
    op->sources[source].storage = NULL;
}

/* The work grows with the square of the rows, so they go in slices between which a run can rest. */
void dg_gpu_nn_lower_attention(struct dg_nn_list *list, struct dg_nn_op *op)
{
    refuse_above(list, op, op->channels, MAX_GRID);
    if (op->ranges.storage) {
        refuse_above(list, op, op->width, MAX_HEAD);
    } else if (is_tiled(gpu_of(list), op)) {
        round_source(list, op, KEYS);
        round_source(list, op, VALUES);
    }
    double slices = dg_nn_work(op) / gpu_of(list)->tuning.piece_work;
    uint32_t rows = dg_round_up(slices > 1 ? (uint32_t)(op->rows / slices) + 1 : op->rows, ATTENTION_THREADS);
    for (uint32_t first = 0; first < op->rows; first += rows) {
        struct dg_nn_op slice = *op;
        slice.rows = dg_min(rows, op->rows - first);
        slice.queries = dg_nn_rows(list, op->queries, first, slice.rows);
        slice.out = dg_nn_rows(list, op->out, first, slice.rows);
        if (op->ranges.storage)
            slice.ranges = dg_nn_rows(list, op->ranges, first, slice.rows);
        else if (is_tiled(gpu_of(list), op))
            round_source(list, &slice, QUERIES);
        dg_nn_append(list, &slice);
    }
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

void dg_gpu_nn_dispatch_attention(struct dg_commands *commands, const struct dg_gpu_nn *gpu,
                                  const struct dg_nn_op *op)
{
    bool tiled = is_tiled(gpu, op);
    const struct dg_nn_tensor *sources = op->sources + (tiled ? ROUNDED_SOURCES : 0);
    struct dg_nn_attention_args args = {.queries = dg_nn_address(sources[QUERIES]),
                                        .keys = dg_nn_address(sources[KEYS]),
                                        .values = dg_nn_address(sources[VALUES]),
                                        .outputs = dg_nn_address(op->out),
                                        .query_units = units_of(sources[QUERIES]),
                                        .key_units = units_of(sources[KEYS]),
                                        .value_units = units_of(sources[VALUES]),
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
    if (tiled) {
        struct chunking chunking = chunking_of(gpu, op->width);
        struct dg_kernel kernel = {
            &dg_nn_attention_shader,
            {.threads = ATTENTION_THREADS,
             .type = DG_F16,
             .columns = DG_NN_BLOCK,
             .depth = chunking.slots,

             .gathered = chunking.chunks > 1 || gpu->tuning.software,
             .width = dg_min(dg_round_up(op->width, gpu->tuning.software ? SLOT_CHANNELS : 8),
                             chunking.slots * SLOT_CHANNELS)}};
        args.chunks = chunking.chunks;
        struct dg_grid grid = grid_of(dg_ceil_div(op->rows, ATTENTION_THREADS), args.heads * chunking.chunks);
        dg_commands_dispatch(commands, &kernel, grid, &args, sizeof args);
        return;
    }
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
