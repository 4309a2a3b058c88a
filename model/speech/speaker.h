/* Turns symbols into sound, a pass at a time and in short steps. Norms span a whole pass, so none of its
 * sound is known before all of it is.
 *
 *     dg_speaker_begin(speaker, ids, &mix, speed);
 *     while ((more = dg_speaker_step(speaker, &sound, error)) >= 0) {
 *         ... use `sound`, which is mostly empty ...
 *         if (!more) break;
 *     }
 */
#ifndef DG_MODEL_SPEECH_SPEAKER_H
#define DG_MODEL_SPEECH_SPEAKER_H

#include "model/speech/network.h"

#define DG_LEAST_SPEED 0.25
#define DG_MOST_SPEED 4.0

/* Callers may read `ids`, and tests all of it. */
struct dg_speaker {
    struct dg_kokoro weights;
    const struct dg_voices *voices;
    struct dg_nn_list *list; /* kept from job to job, with its memory */

    struct dg_string ids; /* that are still to be spoken, with those of this pass */
    struct dg_voice_mix mix;
    float speed;
    enum { DG_BETWEEN_PASSES, DG_IN_TIMING, DG_IN_SOUND } stage;
    struct dg_kokoro_values values;
    int16_t samples[DG_MAX_FRAMES * DG_FRAME_SAMPLES];
};

/* `nn`, `file` and `voices` must outlive it. Returns NULL on failure. */
struct dg_speaker *dg_speaker_open(struct dg_nn *nn, const struct dg_gguf *file,
                                   const struct dg_voices *voices, struct dg_error *error);
void dg_speaker_close(struct dg_speaker *speaker); /* accepts NULL */

/* The device memory that the longest pass takes. */
int dg_speaker_measure(uint64_t *bytes, struct dg_speaker *speaker, struct dg_error *error);

/* `ids` come from dg_symbols_encode(), are not empty, and last until the end. */
void dg_speaker_begin(struct dg_speaker *speaker, struct dg_string ids, const struct dg_voice_mix *mix,
                      float speed);

/* Returns 1 if more is left, 0 or -1. When a pass ends, `sound` has its 16-bit samples until the next call.
 */
int dg_speaker_step(struct dg_speaker *speaker, struct dg_string *sound, struct dg_error *error);

/* Gives up whatever is left. */
void dg_speaker_end(struct dg_speaker *speaker);

#endif
