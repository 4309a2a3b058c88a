/* Tells when a reply that fills a gap has run on into the text that follows the gap. */
#ifndef DG_MODEL_GAP_H
#define DG_MODEL_GAP_H

#include "model/buffer.h"

enum { DG_GAP_ECHO_BYTES = 80, DG_GAP_BRACKET_KINDS = 3 };

struct dg_nesting {
    size_t open[DG_GAP_BRACKET_KINDS];
    bool in_quotes; /* the line so far has an odd number of double quotes */
};

/* Owns nothing, and may be copied. */
struct dg_gap {
    char after[DG_GAP_ECHO_BYTES]; /* its start, in whole characters */
    size_t after_length;
    struct dg_nesting before, own;
};

/* Both are valid UTF-8. */
struct dg_gap dg_gap_between(struct dg_string before, struct dg_string after);

/* What ends the reply wherever it appears. Empty if `after` is so slight that a gap may well hold the same.
 */
struct dg_string dg_gap_echo(const struct dg_gap *gap);

/* Takes note of text that is final. In the two functions below, `rest` is all that has come since. */
void dg_gap_pass(struct dg_gap *gap, struct dg_string text);

/* How many of the last bytes may yet turn out to repeat `after`. */
size_t dg_gap_undecided(const struct dg_gap *gap, struct dg_string rest);

/* How many of the last bytes repeat `after`, now that the reply has ended. */
size_t dg_gap_overlap(const struct dg_gap *gap, struct dg_string rest);

#endif
