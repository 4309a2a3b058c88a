#include "cpu/nn/reference/backend.h"

#include <math.h>

#include "cpu/nn/host.h"

enum { PARTIAL_SUMS = 8 };

/* Several sums lose less to rounding than one. */
static float dot(const float *a, const float *b, size_t length)
{
    float sums[PARTIAL_SUMS] = {0}, sum = 0;
    size_t i = 0;
    for (; i + PARTIAL_SUMS <= length; i += PARTIAL_SUMS)
        for (size_t j = 0; j < PARTIAL_SUMS; j++)
            sums[j] += a[i + j] * b[i + j];
    for (; i < length; i++)
        sum += a[i] * b[i];
    for (size_t j = 0; j < PARTIAL_SUMS; j++)
        sum += sums[j];
    return sum;
}

static float sigmoid(float x)
{
    return 1 / (1 + expf(-x));
}

static float activate(const struct dg_nn_op *op, float x, size_t channel)
{
    switch (op->activation) {
    case DG_NN_GELU_TANH:
        return x / 2 * (1 + tanhf(sqrtf(2 / (float)M_PI) * (x + 0.044715F * x * x * x)));
    case DG_NN_GELU_ERF:
        return x / 2 * (1 + erff(x / sqrtf(2)));
    case DG_NN_SILU:
        return x * sigmoid(x);
    case DG_NN_SIGMOID:
        return sigmoid(x);
    case DG_NN_TANH:
        return tanhf(x);
    case DG_NN_LEAKY_RELU:
        return x < 0 ? op->slope * x : x;
    case DG_NN_SNAKE:
        break;
    }
    float alpha = dg_nn_row(op->alpha, 0)[channel], sine = sinf(alpha * x);
    return x + sine * sine / alpha;
}

/* The parts of a map that work on `width` channels. */
static void map_run(float *run, const struct dg_nn_op *op, size_t row)
{
    size_t width = op->width, half = op->span / 2;
    double sum = 0;
    for (size_t i = 0; i < width; i++)
        sum += run[i];
    for (size_t i = 0; op->parts & DG_NN_CENTRE && i < width; i++)
        run[i] -= (float)(sum / (double)width);
    float factor = op->parts & DG_NN_NORM ? 1 / sqrtf(dot(run, run, width) / (float)width + op->epsilon) : 1;
    for (size_t i = 0; i < width; i++) {
        run[i] *= factor;
        if (op->parts & DG_NN_GAIN)
            run[i] *= dg_nn_row(op->gain, 0)[i];
        if (op->parts & DG_NN_BIAS)
            run[i] += dg_nn_row(op->bias, 0)[i];
    }
    for (size_t first = 0; op->parts & DG_NN_ROPE && first < width; first += op->span) {
        for (size_t i = first; i < first + half; i++) {
            float cosine = dg_nn_row(op->turns, row)[i], sine = dg_nn_row(op->turns, row)[i + half];
            float a = run[i], b = run[i + half];
            run[i] = a * cosine - b * sine;
            run[i + half] = b * cosine + a * sine;
        }
    }
}

static void map_row(const struct dg_nn_op *op, size_t row)
{
    size_t place =
        op->parts & DG_NN_SCATTER ? dg_nn_index(*dg_nn_row(op->places, row), op->out.rows - 1) : row;
    float *out = dg_nn_row(op->out, place);
    for (size_t c = 0; c < op->channels; c++)
        out[c] = op->parts & DG_NN_GATHER ? 0 : dg_nn_row(op->x, row)[c];
    for (size_t i = 0; i < op->picks.channels; i++) {
        const float *picked = dg_nn_row(op->x, dg_nn_index(dg_nn_row(op->picks, row)[i], op->x.rows - 1));
        for (size_t c = 0; c < op->channels; c++)
            out[c] += picked[c];
    }
    for (size_t first = 0; first < op->channels; first += op->width)
        map_run(out + first, op, row);
    for (size_t c = 0; c < op->channels; c++) {
        if (op->parts & DG_NN_ACTIVATE)
            out[c] = activate(op, out[c], c);
        if (op->parts & DG_NN_TIMES)
            out[c] *= dg_nn_row(op->times, row)[c];
        if (op->parts & DG_NN_PLUS)
            out[c] += dg_nn_row(op->plus, row)[c];
        if (op->parts & DG_NN_AFFINE)
            out[c] = op->scale * out[c] + op->shift;
    }
}

static void product(const struct dg_nn_op *op)
{
    size_t inputs = op->x.channels, taps = op->layer->taps;
    float *weights = dg_nn_row(op->extra, 0);
    for (uint32_t output = 0; output < op->channels; output++) {
        dg_nn_layer_row(weights, weights + taps * inputs, op->layer, output, op->x.channels);
        for (uint32_t row = 0; row < op->rows; row++) {
            float sum = op->bias.storage ? dg_nn_row(op->bias, 0)[output] : 0;
            for (uint32_t tap = 0; tap < taps; tap++) {
                int64_t source = dg_nn_tap_row(&op->window, row, tap);
                if (source >= 0)
                    sum += dot(weights + tap * inputs, dg_nn_row(op->x, (size_t)source), inputs);
            }
            dg_nn_row(op->out, row)[output] = sum;
        }
    }
}

static void group_moments(const struct dg_nn_op *op, size_t first)
{
    double count = (double)op->x.rows * op->width, mean = 0, variance = 0;
    for (size_t row = 0; row < op->x.rows; row++)
        for (size_t c = first; c < first + op->width; c++)
            mean += dg_nn_row(op->x, row)[c] / count;
    for (size_t row = 0; row < op->x.rows; row++)
        for (size_t c = first; c < first + op->width; c++)
            variance += pow(dg_nn_row(op->x, row)[c] - mean, 2) / count;
    for (size_t c = first; c < first + op->width; c++) {
        double factor = (op->gain.storage ? dg_nn_row(op->gain, 0)[c] : 1) / sqrt(variance + op->epsilon);
        dg_nn_row(op->out, 0)[c] = (float)factor;
        dg_nn_row(op->out, 1)[c] =
            (float)((op->bias.storage ? dg_nn_row(op->bias, 0)[c] : 0) - mean * factor);
    }
}

static void attend(const struct dg_nn_op *op, size_t row, size_t head)
{
    size_t size = op->width, shared = head / (op->channels / op->keys.channels) * size;
    size_t first = 0, end = op->keys.rows;
    if (op->ranges.storage) {
        first = dg_nn_index(dg_nn_row(op->ranges, row)[0], op->keys.rows);
        end = dg_nn_index(dg_nn_row(op->ranges, row)[1], op->keys.rows);
    }
    float *scores = dg_nn_row(op->extra, 0), *out = dg_nn_row(op->out, row) + head * size;
    float largest = -INFINITY, total = 0;
    for (size_t key = first; key < end; key++) {
        scores[key] = op->scale *
                      dot(dg_nn_row(op->queries, row) + head * size, dg_nn_row(op->keys, key) + shared, size);
        largest = fmaxf(largest, scores[key]);
    }
    for (size_t key = first; key < end; key++) {
        scores[key] = expf(scores[key] - largest);
        total += scores[key];
    }
    memset(out, 0, size * sizeof *out);
    for (size_t key = first; key < end; key++)
        for (size_t i = 0; i < size; i++)
            out[i] += scores[key] / total * dg_nn_row(op->values, key)[shared + i];
}

static void lstm(const struct dg_nn_op *op, size_t direction)
{
    size_t cells = op->width;
    float *recurrent = dg_nn_row(op->extra, 0);
    float h[DG_NN_MAX_LSTM] = {0}, c[DG_NN_MAX_LSTM] = {0}, gates[4][DG_NN_MAX_LSTM];
    dg_dequantize(recurrent, dg_matrix_row(&op->layer->source, 0, (uint32_t)(direction * 4 * cells)),
                  op->layer->source.type, 4 * cells * cells);
    for (size_t step = 0; step < op->rows; step++) {
        size_t row = direction ? op->rows - 1 - step : step;
        const float *given = dg_nn_row(op->x, row) + direction * 4 * cells;
        for (size_t gate = 0; gate < 4; gate++)
            for (size_t i = 0; i < cells; i++)
                gates[gate][i] =
                    given[gate * cells + i] + dot(recurrent + (gate * cells + i) * cells, h, cells);
        for (size_t i = 0; i < cells; i++) {
            c[i] = sigmoid(gates[2][i]) * c[i] + sigmoid(gates[0][i]) * tanhf(gates[3][i]);
            h[i] = sigmoid(gates[1][i]) * tanhf(c[i]);
        }
        memcpy(dg_nn_row(op->out, row) + direction * cells, h, cells * sizeof *h);
    }
}

static void compute(struct dg_nn *nn, const struct dg_nn_op *op)
{
    (void)nn;
    switch (op->kind) {
    case DG_NN_MAP:
        for (size_t row = 0; row < op->rows; row++)
            map_row(op, row);
        break;
    case DG_NN_PRODUCT:
        product(op);
        break;
    case DG_NN_MOMENTS:
        for (size_t first = 0; first < op->channels; first += op->width)
            group_moments(op, first);
        break;
    case DG_NN_ATTENTION:
        for (size_t head = 0; head < op->channels / op->width; head++)
            for (size_t row = 0; row < op->rows; row++)
                attend(op, row, head);
        break;
    case DG_NN_LSTM:
        lstm(op, 0);
        lstm(op, 1);
        break;
    default:
        dg_host_signal(op, 0, op->rows);
    }
}

static void add_scratch(struct dg_nn_list *list, struct dg_nn_op *op)
{
    if (op->kind == DG_NN_PRODUCT)
        op->extra = dg_nn_temporary(list, 1, op->layer->taps * op->x.channels + op->layer->source.columns);
    else if (op->kind == DG_NN_ATTENTION)
        op->extra = dg_nn_temporary(list, 1, op->keys.rows);
    else if (op->kind == DG_NN_LSTM)
        op->extra = dg_nn_temporary(list, 4 * (uint64_t)op->width, op->width);
    dg_nn_append(list, op);
}

static int run_piece(struct dg_nn_list *list, uint32_t piece, struct dg_error *error)
{
    (void)error;
    return dg_host_run_piece(list, piece, compute);
}

static uint64_t layer_bytes(const struct dg_nn *nn, const struct dg_nn_layer *layer)
{
    (void)nn;
    return layer->source.rows * dg_type_bytes(layer->source.type, layer->source.columns);
}

/* Layers are read where they lie. */
static int load(struct dg_nn *nn, struct dg_error *error)
{
    for (struct dg_nn_layer *layer = nn->layers; layer; layer = layer->next)
        layer->loaded = true;
    return dg_host_load_tables(nn, error);
}

struct dg_nn *dg_reference_nn_open(struct dg_device *device, struct dg_error *error)
{
    static const struct dg_nn_backend backend = {.list_size = sizeof(struct dg_host_list),
                                                 .layer_bytes = layer_bytes,
                                                 .load = load,
                                                 .create_state = dg_host_create_state,
                                                 .destroy_state = dg_host_destroy_state,
                                                 .close = dg_host_close,
                                                 .lower = add_scratch,
                                                 .prepare = dg_host_prepare,
                                                 .run_piece = run_piece,
                                                 .release = dg_host_release};
    return dg_host_open(&backend, device, error);
}
