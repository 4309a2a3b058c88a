/* Brings a network's layers and tables to the device, some at a time. */
#include <math.h>
#include <stdlib.h>

#include "base/parallel.h"
#include "base/sizes.h"
#include "gpu/nn/state.h"

enum {
    SHIPMENT_BYTES = 64 << 20, /* unless one tensor is more */
    SHIPMENT_LAYERS = 256,
    ARRANGING_COST = 4, /* of a byte that the host must rewrite, against one that it copies */
    ROW_PIECE = 1 << 10,
    TABLE_PIECE = 1 << 18,
    PACKED_COLUMNS = 16, /* that pack.comp reads at a time */
};

static bool goes_as_it_is(const struct dg_nn_layer *layer)
{
    return dg_nn_layer_is_plain(layer) && layer->source.columns % PACKED_COLUMNS == 0;
}

/* The matrix that is packed. One that must be rewritten becomes f16, with whole steps to a tap, and has no
 * data yet. */
static struct dg_matrix matrix_of(const struct dg_nn_layer *layer)
{
    if (goes_as_it_is(layer))
        return layer->source;
    uint32_t columns = layer->taps * dg_round_up(layer->shape.inputs, DG_STEP_VALUES);
    return (struct dg_matrix){.type = DG_F16, .columns = columns, .rows = layer->outputs, .count = 1};
}

struct dg_packed dg_gpu_nn_packed(const struct dg_nn_layer *layer)
{
    struct dg_matrix matrix = matrix_of(layer);
    struct dg_packed packed = dg_packed_shape(&matrix, NULL);
    packed.address = layer->address;
    return packed;
}

uint64_t dg_gpu_nn_layer_bytes(const struct dg_nn *nn, const struct dg_nn_layer *layer)
{
    (void)nn;
    struct dg_packed packed = dg_gpu_nn_packed(layer);
    return dg_packed_bytes(&packed);
}

bool dg_gpu_nn_could_gate(const struct dg_gpu_nn *gpu, const struct dg_nn_layer *layer)
{
    return gpu->tuning.gated_tile && goes_as_it_is(layer) && !layer->shape.bias &&
           layer->outputs > layer->shape.inputs &&
           (DG_BITS(layer->source.type) == 16 || layer->source.type == DG_Q8_0);
}

/* What one shipment takes: some layers, and the tables before `tables_end` that are not loaded. */
struct manifest {
    struct parcel {
        struct dg_nn_layer *layer;
        struct dg_matrix matrix;
        uint16_t *halves;
        bool could_gate;
    } parcels[SHIPMENT_LAYERS];
    uint32_t count;
    struct dg_nn_storage *tables_end;
    uint64_t bytes;
    bool on_host;
};

static void choose(struct manifest *manifest, struct dg_nn *nn)
{
    uint64_t cost = 0;
    for (struct dg_nn_layer *layer = nn->layers; layer && manifest->count < SHIPMENT_LAYERS;
         layer = layer->next) {
        if (layer->loaded)
            continue;
        uint64_t bytes = dg_gpu_nn_layer_bytes(nn, layer);
        cost += goes_as_it_is(layer) ? bytes : bytes * ARRANGING_COST;
        if (cost > SHIPMENT_BYTES && manifest->bytes)
            break;
        dg_take(&manifest->bytes, bytes);
        manifest->parcels[manifest->count++] = (struct parcel){
            layer, matrix_of(layer), NULL, dg_gpu_nn_could_gate((struct dg_gpu_nn *)nn, layer)};
    }
    struct dg_nn_storage *table = nn->tables;
    manifest->on_host = nn->offloaded && manifest->count; /* where no table goes */
    for (; table && !manifest->on_host; table = table->next) {
        if (table->address)
            continue;
        cost += table->values * sizeof(float);
        if (cost > SHIPMENT_BYTES && manifest->bytes)
            break;
        dg_take(&manifest->bytes, table->values * sizeof(float));
    }
    manifest->tables_end = table;
}

static float longest_row(const struct dg_matrix *matrix)
{
    float values[ROW_PIECE], most = 0;
    for (uint32_t row = 0; row < matrix->rows; row++) {
        float squares[PACKED_COLUMNS] = {0}, sum = 0;
        for (uint32_t first = 0; first < matrix->columns; first += ROW_PIECE) {
            uint32_t count = dg_min(matrix->columns - first, ROW_PIECE);
            dg_dequantize(values, dg_matrix_row(matrix, 0, row) + dg_type_bytes(matrix->type, first),
                          matrix->type, count);
            for (const float *value = values; value < values + count; value += PACKED_COLUMNS)
                for (int i = 0; i < PACKED_COLUMNS; i++)
                    squares[i] += value[i] * value[i];
        }
        for (int i = 0; i < PACKED_COLUMNS; i++)
            sum += squares[i];
        most = fmaxf(most, sum);
    }
    return sqrtf(most);
}

/* Leaves the matrix without data if memory runs out. */
static void arrange(void *user, uint32_t index)
{
    struct parcel *parcel = (struct parcel *)user + index;
    struct dg_matrix *matrix = &parcel->matrix;
    if (parcel->could_gate)
        parcel->layer->longest_row = longest_row(matrix);
    if (matrix->data)
        return;
    size_t columns = matrix->columns;
    float *row = malloc((columns + parcel->layer->source.columns) * sizeof *row);
    parcel->halves = malloc(matrix->rows * columns * sizeof *parcel->halves);
    if (row && parcel->halves) {
        for (uint32_t output = 0; output < matrix->rows; output++) {
            dg_nn_layer_row(row, row + columns, parcel->layer, output, matrix->columns / parcel->layer->taps);
            for (size_t i = 0; i < columns; i++)
                parcel->halves[output * columns + i] = dg_float_to_half(row[i]);
        }
        matrix->data = (const uint8_t *)parcel->halves;
    }
    free(row);
}

static bool send_table(struct dg_upload *upload, const struct dg_gpu_buffer *buffer, uint64_t address,
                       const struct dg_nn_storage *table)
{
    float *values = malloc(table->values * sizeof *values);
    if (!values)
        return false;
    dg_nn_table_values(values, table);
    for (uint32_t at = 0; at < table->values; at += TABLE_PIECE)
        dg_upload_floats(upload, buffer, address + at * sizeof *values, values + at,
                         dg_min(table->values - at, TABLE_PIECE), 1);
    free(values);
    return true;
}

static int send(struct dg_gpu_nn *gpu, struct manifest *manifest, const struct dg_gpu_buffer *buffer,
                struct dg_error *error)
{
    struct dg_upload *upload = dg_upload_begin(gpu->pipelines, manifest->bytes, NULL, NULL, error);
    if (!upload)
        return -1;
    dg_parallel(manifest->count, arrange, manifest->parcels);
    uint64_t cursor = buffer->address;
    bool whole = true;
    for (struct parcel *parcel = manifest->parcels; parcel < manifest->parcels + manifest->count; parcel++) {
        parcel->layer->address = dg_take(&cursor, dg_gpu_nn_layer_bytes(&gpu->nn, parcel->layer));
        struct dg_packed packed = dg_gpu_nn_packed(parcel->layer);
        whole = whole && parcel->matrix.data;
        if (whole)
            dg_upload_matrix(upload, &packed, &parcel->matrix, NULL);
    }
    for (struct dg_nn_storage *table = gpu->nn.tables; table != manifest->tables_end; table = table->next) {
        if (table->address)
            continue;
        table->place = dg_take(&cursor, table->values * sizeof(float));
        whole = whole && send_table(upload, buffer, table->place, table);
    }
    int status = dg_upload_end(upload);
    for (uint32_t i = 0; i < manifest->count; i++)
        free(manifest->parcels[i].halves);
    return status || whole ? status : dg_fail(error, DG_NO_MEMORY, "out of memory for a network's weights");
}

int dg_gpu_nn_load(struct dg_nn *nn, struct dg_error *error)
{
    struct dg_gpu_nn *gpu = (struct dg_gpu_nn *)nn;
    struct manifest manifest = {0};
    choose(&manifest, nn);
    struct dg_nn_shipment *shipment = calloc(1, sizeof *shipment);
    if (!shipment)
        return dg_fail(error, DG_NO_MEMORY, "out of memory for a network's weights");
    enum dg_placement placement = manifest.on_host ? DG_ON_HOST : DG_ON_DEVICE;
    if (dg_gpu_buffer_create(&shipment->buffer, gpu->vulkan, manifest.bytes, placement, error) ||
        send(gpu, &manifest, &shipment->buffer, error)) {
        dg_gpu_buffer_destroy(&shipment->buffer, gpu->vulkan);
        free(shipment);
        return -1;
    }
    shipment->next = gpu->shipments;
    gpu->shipments = shipment;
    for (uint32_t i = 0; i < manifest.count; i++) {
        manifest.parcels[i].layer->loaded = true;
        manifest.parcels[i].layer->held = &shipment->buffer;
    }
    for (struct dg_nn_storage *table = nn->tables; table != manifest.tables_end; table = table->next) {
        if (!table->address) {
            table->address = table->place;
            table->held = &shipment->buffer;
        }
    }
    return 0;
}
