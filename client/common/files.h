/* Reading text as people save it, and writing files so that a crash loses nothing. */
#ifndef DG_CLIENT_COMMON_FILES_H
#define DG_CLIENT_COMMON_FILES_H

#include "proto/buffer.h"

enum { DG_INPUT_BYTES = 64 << 20 };

/* Appends all that `fd` yields. Returns 0 or a negative errno; -EFBIG past DG_INPUT_BYTES. */
int dg_read_all(struct dg_buffer *out, int fd);

/* Appends a file's bytes as UTF-8: from UTF-8 or UTF-16, without the byte-order mark, with CRLF as LF.
 * Returns NULL, or why they are not text, worded to follow the file's name. */
const char *dg_decode_text(struct dg_buffer *out, const char *bytes, size_t size);

/* Replaces or creates a file in one step. It keeps its mode and any link to it; a new one is private.
 * Returns 0 or a negative errno. */
int dg_write_atomically(const char *path, const void *bytes, size_t size);

/* Creates the private folders that lead to a file. Returns 0 or a negative errno. */
int dg_make_parents(const char *path);

#endif
