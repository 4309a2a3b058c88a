/* JSON text, in and out. */
#ifndef DG_CLIENT_HTTP_TEXT_H
#define DG_CLIENT_HTTP_TEXT_H

#include <jansson.h>

#include "proto/buffer.h"

/* Also takes what other languages write and jansson refuses: half a surrogate pair becomes U+FFFD, and an
 * integer past 64 bits a real. Values take far more memory than their text, so each is charged to `*room`
 * before any is made. On failure returns NULL with the cause in `error`; `*room` is 0 if it ran out. */
json_t *dg_text_parse(const char *text, size_t size, size_t *room, json_error_t *error);

/* Appends the value as one line. */
void dg_text_dump(struct dg_buffer *out, const json_t *json);

/* These return new strings. */
json_t *dg_text_of_json(const json_t *json);
json_t *dg_text_of_bytes(const char *bytes, size_t size);
json_t *dg_text_joined(const json_t *strings, const char *between);

/* Whether the value is exactly this string. */
bool dg_spells(const json_t *json, const char *string);

#endif
