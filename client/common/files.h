/* Reading text as people save it, and writing files so that a crash loses nothing. */
#ifndef DG_CLIENT_COMMON_FILES_H
#define DG_CLIENT_COMMON_FILES_H

#include <sys/types.h>

#include "proto/buffer.h"

enum { DG_INPUT_BYTES = 64 << 20 };

/* Appends all that `fd` yields. Returns 0 or a negative errno; -EFBIG past DG_INPUT_BYTES. */
int dg_read_all(struct dg_buffer *out, int fd);
int dg_read_file(struct dg_buffer *out, const char *path);

struct dg_encoding {
    enum dg_charset { DG_UTF8, DG_UTF16_LE, DG_UTF16_BE, DG_LATIN1 } charset;
    bool marked; /* by a byte-order mark */
};

/* Whatever is no Unicode comes back as Latin-1. */
struct dg_encoding dg_detect_encoding(const char *bytes, size_t size);

/* Between a file's bytes and UTF-8 without the mark; line ends stay as they are. Both append, and return NULL
 * or a problem, worded to follow the file's name. */
const char *dg_decode(struct dg_buffer *out, struct dg_encoding encoding, const char *bytes, size_t size);
const char *dg_encode(struct dg_buffer *out, struct dg_encoding encoding, const char *text, size_t size);

/* Appends a file's bytes as UTF-8: from UTF-8 or UTF-16, without the byte-order mark, with CRLF as LF.
 * Returns NULL, or why they are not text, worded to follow the file's name. */
const char *dg_decode_text(struct dg_buffer *out, const char *bytes, size_t size);

/* Replaces or creates a file in one step. It keeps its mode, any symbolic link to it and, if the user may,
 * its owner; a new one is private. Returns 0 or a negative errno. */
int dg_write_atomically(const char *path, const void *bytes, size_t size);

/* The same, but fails with -ESTALE unless the file still holds `expected` just before it would be replaced.
 */
int dg_replace_unchanged(const char *path, const struct dg_buffer *expected, const void *bytes, size_t size);

/* Creates the folders that lead to a file. Returns 0 or a negative errno. */
int dg_make_parents(const char *path, mode_t mode);

#endif
