/* Kokoro-82M, a StyleTTS2 network, as two lists. The durations from the first decide the length of the
 * second.
 */
#ifndef DG_MODEL_SPEECH_NETWORK_H
#define DG_MODEL_SPEECH_NETWORK_H

#include "model/speech/voices.h"
#include "model/speech/weights.h"

enum {
    DG_SAMPLE_RATE = 24000,
    DG_FRAME_SAMPLES = 600,           /* durations count frames, and the pitch has two values a frame */
    DG_MAX_FRAMES = 1200,             /* in one pass; this sets the memory that speech takes */
    DG_MAX_IDS = DG_PASS_SYMBOLS + 2, /* with the padding at both ends */
};

/* What goes in and out of the lists, for T ids and M frames. */
struct dg_kokoro_values {
    uint32_t count, frames; /* T and M */
    float style[DG_STYLE_VALUES];
    float ids[DG_MAX_IDS];
    float durations[DG_MAX_IDS * DG_KOKORO_DURATIONS];
    float prosody[DG_MAX_IDS * (DG_KOKORO_WIDTH + DG_KOKORO_STYLE)];
    float places[DG_MAX_FRAMES]; /* the id that each frame belongs to, by its row */
    float wave[DG_MAX_FRAMES * DG_FRAME_SAMPLES];

    /* For tests, or NULL. It sees the values on the way, and returns those to go on with. */
    struct dg_nn_tensor (*tap)(struct dg_nn_list *list, const char *name, struct dg_nn_tensor x);
};

/* From `ids` to `durations` and `prosody`. */
void dg_kokoro_append_timing(struct dg_nn_list *list, const struct dg_kokoro *weights,
                             struct dg_kokoro_values *values);

/* From `ids`, `prosody` and `places` to `wave`. */
void dg_kokoro_append_sound(struct dg_nn_list *list, const struct dg_kokoro *weights,
                            struct dg_kokoro_values *values);

#endif
