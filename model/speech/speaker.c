#include "model/speech/speaker.h"

#include <math.h>
#include <stdlib.h>

#include "base/sizes.h"

/* So many nearly always fit in DG_MAX_FRAMES. A pass that does not has to be begun again. */
static const float LIKELY_SYMBOLS = 400;

struct dg_speaker *dg_speaker_open(struct dg_nn *nn, const struct dg_gguf *file,
                                   const struct dg_voices *voices, struct dg_error *error)
{
    struct dg_speaker *speaker = calloc(1, sizeof *speaker);
    if (!speaker) {
        dg_error_set(error, DG_NO_MEMORY, "out of memory for speech");
    } else if (!dg_kokoro_declare(&speaker->weights, nn, file, error)) {
        speaker->voices = voices;
        speaker->list = dg_nn_list_open(nn, error);
        if (speaker->list)
            return speaker;
    }
    dg_speaker_close(speaker);
    return NULL;
}

void dg_speaker_close(struct dg_speaker *speaker)
{
    if (!speaker)
        return;
    dg_nn_list_close(speaker->list);
    free(speaker);
}

/* The second list is by far the largest. */
int dg_speaker_measure(uint64_t *bytes, struct dg_speaker *speaker, struct dg_error *error)
{
    speaker->values.count = DG_MAX_IDS;
    speaker->values.frames = DG_MAX_FRAMES;
    dg_kokoro_append_sound(speaker->list, &speaker->weights, &speaker->values);
    int status = dg_nn_measure(bytes, speaker->list, error);
    dg_nn_list_clear(speaker->list);
    return status;
}

void dg_speaker_begin(struct dg_speaker *speaker, struct dg_string ids, const struct dg_voice_mix *mix,
                      float speed)
{
    speaker->ids = ids;
    speaker->mix = *mix;
    speaker->speed = speed;
}

void dg_speaker_end(struct dg_speaker *speaker)
{
    dg_nn_list_clear(speaker->list);
    speaker->stage = DG_BETWEEN_PASSES;
    speaker->ids = (struct dg_string){0};
}

static void skip(struct dg_speaker *speaker, size_t count)
{
    speaker->ids.bytes += count;
    speaker->ids.length -= count;
}

static void start_pass(struct dg_speaker *speaker, uint32_t most)
{
    struct dg_kokoro_values *values = &speaker->values;
    uint32_t symbols = (uint32_t)dg_symbols_cut(speaker->voices, speaker->ids, most);
    values->count = symbols + 2;
    values->ids[0] = values->ids[symbols + 1] = 0;
    for (uint32_t i = 0; i < symbols; i++)
        values->ids[i + 1] = (uint8_t)speaker->ids.bytes[i];
    dg_voice_style(values->style, &speaker->mix, symbols);
    dg_kokoro_append_timing(speaker->list, &speaker->weights, values);
    speaker->stage = DG_IN_TIMING;
}

/* Returns how many ids fit in DG_MAX_FRAMES. At the least speed that is still six. */
static uint32_t lay_out_frames(struct dg_kokoro_values *values, float speed)
{
    values->frames = 0;
    for (uint32_t row = 0; row < values->count; row++) {
        float length = 0;
        for (size_t i = 0; i < DG_KOKORO_DURATIONS; i++)
            length += values->durations[(size_t)row * DG_KOKORO_DURATIONS + i];
        uint32_t frames = (uint32_t)rintf(fmaxf(length / speed, 1));
        if (frames > DG_MAX_FRAMES - values->frames)
            return row;
        while (frames--)
            values->places[values->frames++] = (float)row;
    }
    return values->count;
}

static void after_timing(struct dg_speaker *speaker)
{
    uint32_t fitting = lay_out_frames(&speaker->values, speaker->speed);
    if (fitting < speaker->values.count) {
        start_pass(speaker, dg_max(fitting * 3 / 4, 2) - 1); /* a shorter pass is spoken more slowly */
        return;
    }
    dg_kokoro_append_sound(speaker->list, &speaker->weights, &speaker->values);
    speaker->stage = DG_IN_SOUND;
}

static int after_sound(struct dg_speaker *speaker, struct dg_string *sound, struct dg_error *error)
{
    size_t count = (size_t)speaker->values.frames * DG_FRAME_SAMPLES;
    for (size_t i = 0; i < count; i++) {
        float value = speaker->values.wave[i];
        if (!isfinite(value))
            return dg_fail(error, DG_UNSUPPORTED,
                           "the sound is not finite, so the speech file may be damaged");
        value = value < -1 ? -1 : value > 1 ? 1 : value;
        speaker->samples[i] = (int16_t)(value * INT16_MAX + copysignf(0.5F, value));
    }
    *sound = (struct dg_string){(const char *)speaker->samples, count * sizeof *speaker->samples};
    skip(speaker, speaker->values.count - 2);
    if (speaker->ids.length && speaker->voices->characters[(uint8_t)*speaker->ids.bytes] == ' ')
        skip(speaker, 1);
    speaker->stage = DG_BETWEEN_PASSES;
    return speaker->ids.length > 0;
}

int dg_speaker_step(struct dg_speaker *speaker, struct dg_string *sound, struct dg_error *error)
{
    *sound = (struct dg_string){0};
    if (speaker->stage == DG_BETWEEN_PASSES)
        start_pass(speaker, dg_min((uint32_t)(LIKELY_SYMBOLS * speaker->speed), DG_PASS_SYMBOLS));
    int more = dg_nn_step(speaker->list, error);
    if (more)
        return more;
    dg_nn_list_clear(speaker->list);
    if (speaker->stage == DG_IN_SOUND)
        return after_sound(speaker, sound, error);
    after_timing(speaker);
    return 1;
}
