/* Asking a model to rewrite some lines of a document, and finding the new lines in its reply. */
#ifndef DG_CLIENT_COMMON_REWRITE_H
#define DG_CLIENT_COMMON_REWRITE_H

#include "client/common/diff.h"

struct dg_rewrite {
    const char *name;             /* of the document; any bytes */
    const struct dg_lines *lines; /* all of it, with LF after every line */
    size_t first, count;          /* those to rewrite */
    const char *instruction;
};

/* Appends the user's turn. The instruction comes last, so that a second try finds the rest cached. */
void dg_rewrite_prompt(struct dg_buffer *out, const struct dg_rewrite *rewrite);

/* Appends the new lines, with LF after each. Returns NULL, or what is wrong, worded to follow "the reply". */
const char *dg_rewrite_extract(struct dg_buffer *out, const struct dg_rewrite *rewrite, const char *reply,
                               size_t length);

/* The length of a code fence that the text cannot close. */
size_t dg_fence_length(const char *text, size_t length);

#endif
