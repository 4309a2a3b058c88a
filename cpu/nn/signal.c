/* Sound and its spectrum. This is so little of a network's work that both back ends do it the plain way. */
#include <math.h>
#include <stdlib.h>

#include "base/sizes.h"
#include "cpu/nn/host.h"

static void phases(const struct dg_nn_op *op, uint32_t first, uint32_t end)
{
    for (uint32_t k = 0; k < op->channels; k++) {
        float turns = 0;
        for (uint32_t row = 0; row < end; row++) {
            float rate = *dg_nn_row(op->x, row) * (float)(k + 1) / op->scale;
            turns += rate - floorf(rate);
            if (row >= first)
                dg_nn_row(op->out, row)[k] = turns * (float)(2 * M_PI) * (float)op->span;
        }
    }
}

/* onnxruntime interpolates along three axes, so it adds halves of the two ends twice over, and for the last
 * harmonic quarters four times. At such phases one rounding is a hundredth of a radian. */
static float between(float left, float right, bool is_last)
{
    float phase = 0, share = is_last ? 0.25F : 0.5F;
    for (int i = 0; i < (is_last ? 4 : 2); i++)
        phase = phase + left * share + right * share;
    return phase;
}

static float sines(const struct dg_nn_op *op, uint32_t sample)
{
    if (!(*dg_nn_row(op->x, sample / op->span) > op->shift))
        return 0;
    uint32_t last = op->x.rows - 1, count = op->turns.channels;
    float place = fminf(fmaxf(((float)sample + 0.5F) / (float)op->span - 0.5F, 0), (float)last), sum = 0;
    uint32_t row = (uint32_t)place;
    float along = row < last ? place - (float)row : 0.5F;
    const float *left = dg_nn_row(op->turns, row), *right = dg_nn_row(op->turns, dg_min(row + 1, last));
    for (uint32_t k = 0; k < count; k++)
        sum += dg_nn_row(op->gain, 0)[k] *
               sinf(between((1 - along) * left[k], along * right[k], k + 1 == count));
    return sum;
}

static void transform(const struct dg_nn_op *op, uint32_t row)
{
    int window = (int)op->turns.channels, last = (int)op->x.rows - 1;
    float samples[DG_NN_MAX_WINDOW], size = 0, *out = dg_nn_row(op->out, row);
    for (int j = 0; j < window; j++) {
        samples[j] = *dg_nn_row(op->x, last - abs(last - abs((int)(row * op->span) + j - window / 2)));
        size += fabsf(samples[j]);
    }
    for (uint32_t bin = 0, bins = op->channels / 2; bin < bins; bin++) {
        const float *cosines = dg_nn_row(op->turns, bin), *sines = dg_nn_row(op->turns, bins + bin);
        float real = 0, imaginary = 0;
        for (int j = 0; j < window; j++) {
            real += samples[j] * cosines[j];
            imaginary += samples[j] * sines[j];
        }
        out[bin] = sqrtf(real * real + imaginary * imaginary);
        out[bins + bin] = atan2f(fabsf(imaginary) > size * op->epsilon ? imaginary : 0,
                                 fabsf(real) > size * op->epsilon ? real : 0);
    }
}

static void invert(const struct dg_nn_op *op, uint32_t first, uint32_t end)
{
    uint32_t window = op->turns.channels, half = window / 2, hop = op->span, bins = op->x.channels / 2;
    float *out = dg_nn_row(op->out, 0);
    memset(out + first, 0, (end - first) * sizeof *out);
    for (uint32_t row = first < half ? 0 : (first - half) / hop + 1;
         row < op->x.rows && row * hop < end + half; row++) {
        const float *in = dg_nn_row(op->x, row);
        float samples[DG_NN_MAX_WINDOW] = {0};
        for (uint32_t bin = 0; bin < bins; bin++) {
            const float *cosines = dg_nn_row(op->turns, bin), *sines = dg_nn_row(op->turns, bins + bin);
            float size = expf(in[bin]), angle = sinf(in[bins + bin]);
            float real = size * cosf(angle), imaginary = size * sinf(angle);
            for (uint32_t j = 0; j < window; j++)
                samples[j] += real * cosines[j] + imaginary * sines[j];
        }
        for (uint32_t at = dg_max(row * hop, first + half); at < dg_min(row * hop + window, end + half); at++)
            out[at - half] += samples[at - row * hop];
    }
}

void dg_host_signal(const struct dg_nn_op *op, uint32_t first, uint32_t end)
{
    if (op->kind == DG_NN_PHASES)
        phases(op, first, end);
    if (op->kind == DG_NN_INVERSE_STFT)
        invert(op, first, end);
    for (uint32_t row = first; op->kind == DG_NN_SINES && row < end; row++)
        *dg_nn_row(op->out, row) = sines(op, row);
    for (uint32_t row = first; op->kind == DG_NN_STFT && row < end; row++)
        transform(op, row);
}
