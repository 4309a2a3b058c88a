/* Declaring a network's weights and states, and their life on the device. */
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/sizes.h"
#include "model/nn/backend.h"

enum { NAME_BYTES = 256, MAX_CHANNELS = 1 << 20, MAX_REACH = 1 << 10 };

static bool has_failed(const struct dg_nn *nn)
{
    return nn->error.kind != DG_OK;
}

int dg_nn_check(const struct dg_nn *nn, struct dg_error *error)
{
    if (!has_failed(nn))
        return 0;
    *error = nn->error;
    return -1;
}

static const struct dg_gguf_tensor *find(struct dg_nn *nn, const struct dg_gguf *file, const char *stem,
                                         const char *ending)
{
    char name[2 * NAME_BYTES];
    snprintf(name, sizeof name, "%s%s", stem, ending);
    const struct dg_gguf_tensor *tensor = dg_gguf_tensor(file, name);
    if (!tensor && !has_failed(nn))
        dg_error_set(&nn->error, DG_INVALID, "the tensor %.200s is missing", name);
    return tensor;
}

/* Views a tensor as a matrix. Its fastest dimensions must make up a row, and the others the rows. */
static int view(struct dg_matrix *matrix, struct dg_nn *nn, const struct dg_gguf_tensor *tensor,
                uint64_t rows, uint64_t columns)
{
    if (!tensor->data)
        return dg_fail(&nn->error, DG_UNSUPPORTED, "the tensor %s has the unknown type %u",
                       dg_gguf_label(tensor->name).text, tensor->type);
    uint64_t values = 1;
    bool splits = columns == 1;
    for (int i = 0; i < DG_GGUF_MAX_RANK; i++) {
        values *= tensor->shape[i];
        splits |= values == columns;
    }
    if (!splits || !values || values > DG_NN_MAX_VALUES || values != rows * columns ||
        columns % dg_type_info(tensor->type)->block_values)
        return dg_fail(&nn->error, DG_INVALID, "the tensor %s does not have %llu rows of %llu values",
                       dg_gguf_label(tensor->name).text, (unsigned long long)rows,
                       (unsigned long long)columns);
    *matrix = (struct dg_matrix){tensor->data, tensor->type, (uint32_t)columns, (uint32_t)rows, 1, 0};
    return 0;
}

static struct dg_nn_tensor add_storage(struct dg_nn *nn, enum dg_nn_life life, uint32_t rows,
                                       uint32_t channels)
{
    if (has_failed(nn))
        return DG_NN_NONE;
    if (!rows || !channels || rows > DG_NN_MAX_ROWS || (uint64_t)rows * channels > DG_NN_MAX_VALUES) {
        dg_error_set(&nn->error, DG_UNSUPPORTED, "a tensor cannot have %u rows of %u values", rows, channels);
        return DG_NN_NONE;
    }
    struct dg_nn_storage *storage = malloc(sizeof *storage);
    if (!storage) {
        dg_error_set(&nn->error, DG_NO_MEMORY, "out of memory for a network's tensors");
        return DG_NN_NONE;
    }
    struct dg_nn_storage **head = life == DG_NN_TABLE ? &nn->tables : &nn->states;
    *storage = (struct dg_nn_storage){.next = *head, .life = life, .values = rows * channels};
    *head = storage;
    return (struct dg_nn_tensor){storage, 0, channels, rows, channels};
}

static struct dg_nn_tensor add_table(struct dg_nn *nn, const struct dg_gguf_tensor *tensor, uint32_t rows,
                                     uint32_t channels, uint32_t repeats)
{
    struct dg_matrix source;
    if (has_failed(nn) || view(&source, nn, tensor, rows, channels))
        return DG_NN_NONE;
    struct dg_nn_tensor table = add_storage(nn, DG_NN_TABLE, rows, channels * repeats);
    if (table.storage)
        table.storage->source = source;
    return table;
}

struct dg_nn_tensor dg_nn_table_of(struct dg_nn *nn, const struct dg_gguf_tensor *tensor, uint32_t rows,
                                   uint32_t channels)
{
    return add_table(nn, tensor, rows, channels, 1);
}

struct dg_nn_tensor dg_nn_table(struct dg_nn *nn, const struct dg_gguf *file, uint32_t rows,
                                uint32_t channels, const char *name, ...)
{
    char whole[NAME_BYTES];
    va_list arguments;
    va_start(arguments, name);
    vsnprintf(whole, sizeof whole, name, arguments);
    va_end(arguments);
    return dg_nn_table_of(nn, find(nn, file, whole, ""), rows, channels);
}

void dg_nn_table_values(float *values, const struct dg_nn_storage *table)
{
    size_t count = (size_t)table->source.rows * table->source.columns;
    for (size_t at = 0; at < table->values; at += count)
        dg_dequantize(values + at, table->source.data, table->source.type, count);
}

/* Fills in the defaults, and the size of the matrix. */
static int size_layer(struct dg_nn_layer *layer, struct dg_nn *nn, const struct dg_gguf_tensor *weight)
{
    struct dg_nn_shape *shape = &layer->shape;
    uint32_t reach = dg_max(shape->padding, shape->output_padding);
    uint32_t *counts[] = {&shape->kernel, &shape->stride, &shape->dilation};
    for (size_t i = 0; i < sizeof counts / sizeof *counts; i++) {
        *counts[i] = dg_max(*counts[i], 1);
        reach = dg_max(reach, *counts[i]);
    }
    shape->groups = dg_max(shape->groups, 1);
    layer->outputs = shape->outputs * (shape->transposed ? shape->stride : 1);
    layer->taps = shape->transposed ? (shape->kernel - 1) * shape->dilation / shape->stride + 1
                                    : shape->kernel * (shape->square ? shape->kernel : 1);
    if (reach > MAX_REACH || dg_max(shape->inputs, shape->outputs) > MAX_CHANNELS ||
        layer->outputs > MAX_CHANNELS || layer->taps > DG_NN_MAX_TAPS || shape->inputs % shape->groups ||
        shape->outputs % shape->groups || (shape->square && shape->transposed) ||
        (uint64_t)layer->outputs * layer->taps * shape->inputs > DG_NN_MAX_VALUES)
        return dg_fail(&nn->error, DG_UNSUPPORTED, "the layer of %s has a shape that cannot be run",
                       dg_gguf_label(weight->name).text);
    if (shape->transposed)
        return view(&layer->source, nn, weight, shape->inputs,
                    (uint64_t)shape->outputs / shape->groups * shape->kernel);
    return view(&layer->source, nn, weight, shape->outputs,
                (uint64_t)shape->inputs / shape->groups * layer->taps);
}

const struct dg_nn_layer *dg_nn_layer_of(struct dg_nn *nn, const struct dg_gguf_tensor *weight,
                                         const struct dg_gguf_tensor *bias, struct dg_nn_shape shape)
{
    struct dg_nn_layer layer = {.next = nn->layers, .shape = shape};
    if (has_failed(nn) || size_layer(&layer, nn, weight))
        return NULL;
    if (shape.transposed && dg_type_info(layer.source.type)->block_values > 1) {
        dg_error_set(&nn->error, DG_UNSUPPORTED, "the tensor %s cannot be quantised",
                     dg_gguf_label(weight->name).text);
        return NULL;
    }
    if (shape.bias)
        layer.bias = add_table(nn, bias, 1, shape.outputs, layer.outputs / shape.outputs);
    struct dg_nn_layer *kept = malloc(sizeof *kept);
    if (!kept) {
        dg_error_set(&nn->error, DG_NO_MEMORY, "out of memory for a network's layers");
        return NULL;
    }
    *kept = layer;
    return nn->layers = kept;
}

const struct dg_nn_layer *dg_nn_layer(struct dg_nn *nn, const struct dg_gguf *file, struct dg_nn_shape shape,
                                      const char *name, ...)
{
    char stem[NAME_BYTES];
    va_list arguments;
    va_start(arguments, name);
    vsnprintf(stem, sizeof stem, name, arguments);
    va_end(arguments);
    const struct dg_gguf_tensor *weight = find(nn, file, stem, ".weight");
    return dg_nn_layer_of(nn, weight, shape.bias ? find(nn, file, stem, ".bias") : NULL, shape);
}

bool dg_nn_layer_is_plain(const struct dg_nn_layer *layer)
{
    return layer->taps == 1 && layer->shape.groups == 1 && !layer->shape.transposed;
}

/* Result stride·m + phase takes x[m − back] through the weight that lies stride·back + phase along the
 * kernel. */
static void transposed_row(float *row, const struct dg_nn_layer *layer, uint32_t output, uint32_t padded)
{
    const struct dg_nn_shape *shape = &layer->shape;
    uint32_t phase = output / shape->outputs, channel = output % shape->outputs;
    uint32_t inputs = shape->inputs / shape->groups, outputs = shape->outputs / shape->groups;
    uint32_t first = channel / outputs * inputs;
    for (uint32_t tap = 0; tap < layer->taps; tap++) {
        uint32_t along = shape->stride * (layer->taps - 1 - tap) + phase, j = along / shape->dilation;
        if (along % shape->dilation || j >= shape->kernel)
            continue;
        size_t at = dg_type_bytes(layer->source.type, (size_t)(channel % outputs) * shape->kernel + j);
        for (uint32_t i = first; i < first + inputs; i++)
            dg_dequantize(row + (size_t)tap * padded + i, dg_matrix_row(&layer->source, 0, i) + at,
                          layer->source.type, 1);
    }
}

void dg_nn_layer_row(float *row, float *scratch, const struct dg_nn_layer *layer, uint32_t output,
                     uint32_t padded)
{
    const struct dg_nn_shape *shape = &layer->shape;
    memset(row, 0, (size_t)layer->taps * padded * sizeof *row);
    if (shape->transposed) {
        transposed_row(row, layer, output, padded);
        return;
    }
    uint32_t inputs = shape->inputs / shape->groups,
             first = output / (shape->outputs / shape->groups) * inputs;
    dg_dequantize(scratch, dg_matrix_row(&layer->source, 0, output), layer->source.type,
                  layer->source.columns);
    for (size_t tap = 0; tap < layer->taps; tap++)
        for (size_t i = 0; i < inputs; i++)
            row[tap * padded + first + i] = scratch[i * layer->taps + tap];
}

struct dg_nn_tensor dg_nn_state(struct dg_nn *nn, uint32_t rows, uint32_t channels)
{
    return add_storage(nn, DG_NN_STATE, rows, channels);
}

void dg_nn_drop(struct dg_nn *nn, struct dg_nn_tensor state)
{
    struct dg_nn_storage **link = &nn->states;
    while (*link && *link != state.storage)
        link = &(*link)->next;
    if (!*link)
        return;
    *link = state.storage->next;
    if (state.storage->address)
        nn->backend->destroy_state(nn, state.storage);
    free(state.storage);
}

uint64_t dg_nn_bytes(const struct dg_nn *nn)
{
    uint64_t bytes = 0;
    for (const struct dg_nn_layer *layer = nn->layers; layer; layer = layer->next)
        dg_take(&bytes, nn->backend->layer_bytes(nn, layer));
    for (const struct dg_nn_storage *table = nn->tables; table; table = table->next)
        dg_take(&bytes, table->values * sizeof(float));
    for (const struct dg_nn_storage *state = nn->states; state; state = state->next)
        dg_take(&bytes, state->values * sizeof(float));
    return bytes;
}

static bool is_loaded(const struct dg_nn *nn)
{
    for (const struct dg_nn_layer *layer = nn->layers; layer; layer = layer->next)
        if (!layer->loaded)
            return false;
    for (const struct dg_nn_storage *table = nn->tables; table; table = table->next)
        if (!table->address)
            return false;
    return true;
}

void dg_nn_offload(struct dg_nn *nn)
{
    nn->offloaded = true;
}

int dg_nn_load(struct dg_nn *nn, struct dg_error *error)
{
    if (dg_nn_check(nn, error) || (!is_loaded(nn) && nn->backend->load(nn, error)))
        return -1;
    return !is_loaded(nn);
}

static void close_dry(struct dg_nn *nn)
{
    free(nn);
}

struct dg_nn *dg_nn_open_dry(struct dg_error *error)
{
    static const struct dg_nn_backend dry = {.close = close_dry};
    struct dg_nn *nn = malloc(sizeof *nn);
    if (nn)
        *nn = (struct dg_nn){.backend = &dry};
    else
        dg_error_set(error, DG_NO_MEMORY, "out of memory for a network");
    return nn;
}

void dg_nn_close(struct dg_nn *nn)
{
    if (!nn)
        return;
    while (nn->states)
        dg_nn_drop(nn, (struct dg_nn_tensor){.storage = nn->states});
    struct dg_nn closed = *nn;
    nn->backend->close(nn);
    for (struct dg_nn_layer *layer = closed.layers, *next; layer; layer = next) {
        next = layer->next;
        free(layer);
    }
    for (struct dg_nn_storage *table = closed.tables, *next; table; table = next) {
        next = table->next;
        free(table);
    }
    dg_device_release(closed.device);
}
