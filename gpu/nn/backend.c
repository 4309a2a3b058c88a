/* The layer runtime's back end for a GPU: its memory, and lists as command buffers. */
#include <stdlib.h>

#include "base/sizes.h"
#include "gpu/gpu.h"
#include "gpu/matmul/tile.h"
#include "gpu/nn/state.h"

/* Commands in a piece's first submission. Later ones double, since running takes longer than recording. */
enum { FIRST_SUBMISSION = 64 };

static struct dg_nn_tuning tuning_for(const struct dg_features *features, enum dg_variant variant)
{
    struct dg_tile tile = dg_general_tile(features, variant, 0);
    struct dg_nn_tuning tuning = {.tiles = {tile.columns},
                                  .teams = 4,
                                  .few_threads = dg_min(features->max_threads, 256),
                                  .few_lone_factor = 1,
                                  .few_depth = 2,
                                  .few_rows = 8,
                                  .few_outputs = DG_STRIP_ROWS / 2,
                                  .row_quads = 4,
                                  .row_threads = features->max_threads < 256 ? 128 : 256,
                                  .attention_threads = dg_min(features->max_threads, 512),
                                  .lstm_threads = features->max_threads,
                                  .lstm_patience = 4096,
                                  .piece_work =
                                      features->compute_units * (dg_is_portable(variant) ? 5e8 : 2e9)};
    bool few = dg_has_few_registers(features);
    tuning.ahead_bits = few ? 0 : dg_is_portable(variant) ? 16 : 32;
    tuning.few_bits = few ? 16 : 32;
    if (few) {
        tuning.few_depth = 1;
        tuning.few_rows = 2;
    }
    if (few || dg_is_portable(variant)) {
        tuning.plain_keys = features->info.kind == DG_GPU_SOFTWARE ? 2 : 8;
        tuning.plain_quads = features->subgroup < 32 ? 9 : 18; /* the tower's heads have 18 */
    }
    if (variant == DG_DIRECT) {
        memcpy(tuning.tiles, (uint32_t[DG_NN_MAX_TILES]){128, 96, 88, 64, 32}, sizeof tuning.tiles);
        tuning.gated_tile = 72;
        tuning.resident = 2 * features->compute_units;
        tuning.few_lone_factor = dg_is_nvk(features) ? 1 : 2; /* NVK would spill */
        tuning.few_depth = 1;
        tuning.few_rows = 8;
        tuning.few_outputs = DG_STRIP_ROWS;
        tuning.piece_work *= 4;
    }
    if (variant == DG_DIRECT && dg_is_nvk(features)) {
        memcpy(tuning.tiles, (uint32_t[DG_NN_MAX_TILES]){64, 32}, sizeof tuning.tiles);
        tuning.gated_tile = 0;
    }
    if (features->info.kind == DG_GPU_SOFTWARE) {
        tuning.software = true;
        tuning.gated_tile = dg_is_portable(variant) ? 0 : tile.columns;
        tuning.resident = 2 * features->compute_units;
        tuning.ahead_bits = dg_is_portable(variant) ? 0 : 32; /* so that tests cover both ways */
        tuning.few_threads = tuning.attention_threads = 64;
        tuning.few_depth = 1;
        tuning.few_rows = tuning.row_quads = 2;
        tuning.row_threads = 128;
        tuning.lstm_patience = 4;
        tuning.piece_work = 4e6;
    }
    return tuning;
}

static void destroy_state(struct dg_nn *nn, struct dg_nn_storage *state)
{
    dg_gpu_buffer_destroy(state->held, ((struct dg_gpu_nn *)nn)->vulkan);
    free(state->held);
    state->held = NULL;
    state->address = 0;
}

static int create_state(struct dg_nn *nn, struct dg_nn_storage *state, struct dg_error *error)
{
    struct dg_gpu_nn *gpu = (struct dg_gpu_nn *)nn;
    struct dg_gpu_buffer *buffer = state->held = malloc(sizeof *buffer);
    if (!buffer)
        return dg_fail(error, DG_NO_MEMORY, "out of memory for a network's state");
    int status =
        dg_gpu_buffer_create(buffer, gpu->vulkan, state->values * sizeof(float), DG_ON_DEVICE, error);
    if (!status) {
        struct dg_commands commands = {0};
        dg_gpu_nn_dispatch_clear(&commands, buffer->address, state->values, 0);
        status = dg_commands_run(&commands, gpu->pipelines, error);
        dg_commands_destroy(&commands, gpu->vulkan);
    }
    state->address = buffer->address;
    if (status)
        destroy_state(nn, state);
    return status;
}

static void close_nn(struct dg_nn *nn)
{
    struct dg_gpu_nn *gpu = (struct dg_gpu_nn *)nn;
    for (struct dg_nn_shipment *shipment = gpu->shipments, *next; shipment; shipment = next) {
        next = shipment->next;
        dg_gpu_buffer_destroy(&shipment->buffer, gpu->vulkan);
        free(shipment);
    }
    free(gpu);
}

static bool crosses(const struct dg_nn_op *op)
{
    return op->kind == DG_NN_INPUT || op->kind == DG_NN_OUTPUT;
}

static size_t bytes_of(const struct dg_nn_op *op)
{
    return (size_t)op->rows * op->channels * sizeof(float);
}

static int grow(struct dg_gpu_buffer *buffer, struct dg_vulkan *vulkan, uint64_t size,
                enum dg_placement placement, struct dg_error *error)
{
    if (buffer->handle && buffer->size >= size)
        return 0;
    dg_gpu_buffer_destroy(buffer, vulkan);
    return dg_gpu_buffer_create(buffer, vulkan, size, placement, error);
}

/* Of the list's last piece. */
static struct dg_commands *begin_submission(struct dg_gpu_nn_list *own, struct dg_error *error)
{
    if (own->submission_count == own->submission_room) {
        struct dg_nn_submission *all = realloc(own->submissions, (own->submission_room + 1) * sizeof *all);
        if (!all) {
            dg_error_set(error, DG_NO_MEMORY, "out of memory for a list of GPU commands");
            return NULL;
        }
        own->submissions = all;
        all[own->submission_room++] = (struct dg_nn_submission){0};
    }
    struct dg_nn_submission *submission = &own->submissions[own->submission_count++];
    submission->piece = own->list.pieces - 1;
    submission->recorded = false;
    dg_commands_reset(&submission->commands);
    return &submission->commands;
}

static void add_crossing(struct dg_commands *commands, const struct dg_gpu_nn_list *own,
                         const struct dg_nn_op *op, uint64_t staged)
{
    if (op->kind == DG_NN_INPUT) {
        dg_commands_copy(commands, &own->memory, dg_nn_address(op->out), &own->staging, staged, bytes_of(op));
        return;
    }
    const struct dg_nn_storage *storage = op->x.storage;
    dg_commands_copy(commands, &own->staging, staged,
                     storage->life == DG_NN_TEMPORARY ? &own->memory : storage->held, dg_nn_address(op->x),
                     bytes_of(op));
}

static int add_operations(struct dg_gpu_nn_list *own, double piece_work, struct dg_error *error)
{
    struct dg_nn_list *list = &own->list;
    list->pieces = 1;
    own->submission_count = own->maps = 0;
    struct dg_commands *commands = begin_submission(own, error);
    if (!commands)
        return -1;
    dg_commands_stage(commands, "input");
    if (list->reserved)
        dg_commands_copy(commands, &own->memory, own->memory.address, &own->staging, own->staging.address,
                         list->reserved);
    uint64_t staged = own->staging.address + list->reserved;
    uint32_t stage = 1, enough = FIRST_SUBMISSION;
    double work = 0;
    for (const struct dg_nn_op *op = list->ops; op < list->ops + list->count; stage = op++->stage) {
        bool rests = work > piece_work;
        if (rests || (op->stage != stage && commands->count >= enough)) {
            list->pieces += rests;
            work = rests ? 0 : work;
            enough = rests ? FIRST_SUBMISSION : 2 * enough;
            commands = begin_submission(own, error);
            if (!commands)
                return -1;
        }
        if (op->stage != stage || !commands->count)
            dg_commands_stage(commands, op->name);
        work += crosses(op) ? 0 : dg_nn_work(op);
        if (crosses(op))
            add_crossing(commands, own, op, dg_take(&staged, bytes_of(op)));
        else if (dg_gpu_nn_dispatch(commands, own, op, error))
            return -1;
    }
    return 0;
}

static int prepare(struct dg_nn_list *list, struct dg_error *error)
{
    struct dg_gpu_nn *gpu = (struct dg_gpu_nn *)list->nn;
    struct dg_gpu_nn_list *own = (struct dg_gpu_nn_list *)list;
    uint64_t staged = list->reserved;
    for (const struct dg_nn_op *op = list->ops; op < list->ops + list->count; op++)
        dg_take(&staged, crosses(op) ? bytes_of(op) : 0);
    if (grow(&own->memory, gpu->vulkan, list->bytes, DG_ON_DEVICE, error) ||
        grow(&own->staging, gpu->vulkan, staged, DG_ON_HOST, error))
        return -1;
    dg_nn_settle(list, own->memory.address);
    if (add_operations(own, gpu->tuning.piece_work, error))
        return -1;
    for (uint32_t i = 0; i < own->submission_count; i++)
        if (dg_commands_want(&own->submissions[i].commands, gpu->pipelines, error))
            return -1;
    return 0;
}

/* Between the caller's memory and `staging`, for the operations of one kind. */
static void cross(const struct dg_gpu_nn_list *own, enum dg_nn_kind kind)
{
    uint64_t staged = own->list.reserved;
    for (const struct dg_nn_op *op = own->list.ops; op < own->list.ops + own->list.count; op++) {
        uint8_t *at = own->staging.map + dg_take(&staged, crosses(op) ? bytes_of(op) : 0);
        if (op->kind == kind && kind == DG_NN_INPUT)
            memcpy(at, op->from, bytes_of(op));
        else if (op->kind == kind)
            memcpy(op->to, at, bytes_of(op));
    }
}

/* The first to be recorded compiles the whole list's kernels. */
static int submit(struct dg_nn_submission *submission, const struct dg_nn_list *list, struct dg_error *error)
{
    struct dg_gpu_nn *gpu = (struct dg_gpu_nn *)list->nn;
    uint32_t compiled = gpu->pipelines->compiled;
    if (!submission->recorded &&
        dg_commands_record(&submission->commands, gpu->pipelines, list->profile, error))
        return -1;
    submission->recorded = true;
    if (gpu->pipelines->compiled != compiled)
        dg_pipelines_save(gpu->pipelines);
    return dg_commands_submit(&submission->commands, gpu->vulkan, error);
}

static int run_piece(struct dg_nn_list *list, uint32_t index, struct dg_error *error)
{
    struct dg_vulkan *vulkan = ((struct dg_gpu_nn *)list->nn)->vulkan;
    struct dg_gpu_nn_list *own = (struct dg_gpu_nn_list *)list;
    struct dg_nn_submission *first = own->submissions + index,
                            *end = own->submissions + own->submission_count;
    while (first->piece < index)
        first++;
    if (index == 0)
        cross(own, DG_NN_INPUT);
    bool failed = false;
    for (struct dg_nn_submission *each = first; !failed && each < end && each->piece == index; each++)
        failed = submit(each, list, error);
    /* Even after a failure, nothing may be left running. */
    for (struct dg_nn_submission *each = first; each < end && each->piece == index; each++)
        failed = dg_commands_wait(&each->commands, vulkan, error) || failed ||
                 (list->profile && dg_commands_profile(list->profile, &each->commands, vulkan, error));
    if (failed)
        return -1;
    if (index + 1 == list->pieces)
        cross(own, DG_NN_OUTPUT);
    return 0;
}

static void release(struct dg_nn_list *list)
{
    struct dg_vulkan *vulkan = ((struct dg_gpu_nn *)list->nn)->vulkan;
    struct dg_gpu_nn_list *own = (struct dg_gpu_nn_list *)list;
    for (uint32_t i = 0; i < own->submission_room; i++)
        dg_commands_destroy(&own->submissions[i].commands, vulkan);
    free(own->submissions);
    dg_gpu_buffer_destroy(&own->memory, vulkan);
    dg_gpu_buffer_destroy(&own->staging, vulkan);
}

struct dg_nn *dg_gpu_nn_open(struct dg_device *device, struct dg_error *error)
{
    static const struct dg_nn_backend backend = {.list_size = sizeof(struct dg_gpu_nn_list),
                                                 .fuses = true,
                                                 .concurrent = true,
                                                 .layer_bytes = dg_gpu_nn_layer_bytes,
                                                 .load = dg_gpu_nn_load,
                                                 .create_state = create_state,
                                                 .destroy_state = destroy_state,
                                                 .close = close_nn,
                                                 .lower = dg_gpu_nn_lower,
                                                 .prepare = prepare,
                                                 .run_piece = run_piece,
                                                 .release = release};
    if (!device)
        return NULL;
    struct dg_gpu_device *own = (struct dg_gpu_device *)device;
    struct dg_gpu_nn *gpu = malloc(sizeof *gpu);
    if (!gpu) {
        dg_device_release(device);
        dg_error_set(error, DG_NO_MEMORY, "out of memory for a network");
        return NULL;
    }
    *gpu = (struct dg_gpu_nn){.nn = {.backend = &backend, .device = device},
                              .vulkan = &own->vulkan,
                              .pipelines = &own->pipelines,
                              .tuning = tuning_for(&own->vulkan.features, own->pipelines.variant)};
    return &gpu->nn;
}
