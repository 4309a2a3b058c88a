/* From a sentence to the phonemes that `speak` takes. espeak-ng does the work, as a separate program, since
 * linking it would put this one under the GPL. */
#ifndef DG_CLIENT_COMMON_SPEECH_PHONEMES_H
#define DG_CLIENT_COMMON_SPEECH_PHONEMES_H

#include <sys/types.h>

#include "base/error.h"
#include "client/common/speech/spelling.h"
#include "client/lib/dgemma.h"

/* That of the first voice in a mix, or for NULL that of the daemon's usual voice. */
enum dg_accent dg_accent_of(const char *voice, const dgemma_value *hello);

/* One espeak-ng serves a whole text, and works on later sentences while earlier ones are spoken. This starts
 * zeroed but for the accent. The thread that puts the first sentence must outlive it. */
struct dg_phonemiser {
    enum dg_accent accent;
    uint32_t pending; /* sentences that were put and not yet taken */

    pid_t espeak; /* or 0 */
    int fd;
    struct dg_buffer spelled, ipa; /* of those sentences, each with a NUL; and what has come back */
};

/* So few that a socket holds them, and neither program waits for the other to read. */
enum { DG_MOST_PENDING_SENTENCES = 4 };

/* A sentence in a script that no voice reads fails as DG_INVALID, after which others can still be put. A
 * missing espeak-ng fails as DG_UNSUPPORTED. */
int dg_phonemiser_put(struct dg_phonemiser *phonemiser, struct dg_string sentence, struct dg_error *error);

/* Replaces the contents of `out` with the oldest pending sentence, or with nothing if it has nothing to say.
 */
int dg_phonemiser_take(struct dg_buffer *out, struct dg_phonemiser *phonemiser, struct dg_error *error);

void dg_phonemiser_free(struct dg_phonemiser *phonemiser);

#endif
