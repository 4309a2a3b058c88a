/* What the tests of the tokenizer, the chat format and the reply parser share. Failures fail the test. */
#ifndef DG_TESTS_MODEL_TEXT_SUPPORT_H
#define DG_TESTS_MODEL_TEXT_SUPPORT_H

#include <jansson.h>

#include "model/tokenizer.h"
#include "model/value.h"
#include "tests/support/suite.h"

#define COUNT(array) (sizeof(array) / sizeof *(array))

/* A small vocabulary to change before use: <pad>, the specials, the bytes, printable ASCII and some words. */
struct small_vocabulary {
    struct dg_string tokens[512], merges[64];
    int32_t types[512];
    struct dg_vocabulary view;
    struct dg_arena arena;
};

void small_vocabulary_init(struct small_vocabulary *small);
int32_t small_vocabulary_add(struct small_vocabulary *small, const char *text, int32_t type);
/* Adds "LEFT RIGHT", and no token for it. */
void small_vocabulary_merge(struct small_vocabulary *small, const char *merge);
/* Frees the vocabulary. */
struct dg_tokenizer *small_vocabulary_finish(struct small_vocabulary *small, struct dg_error *error);

/* Both last until the test ends. The second needs the conformance folder. */
const struct dg_tokenizer *small_tokenizer(void);
const struct dg_tokenizer *real_tokenizer(void);

struct dg_string string_of(const char *text);
struct dg_string string_of_json(const json_t *string);
struct dg_tokens tokens_of(const struct dg_tokenizer *tokenizer, struct dg_string text, bool special);
void assert_ids(const int32_t *ids, size_t count, const json_t *expected, const char *what);

json_t *load_json(const char *path);
/* JSON with ' for ", to be legible in C. */
json_t *parse_json(const char *text);
/* Borrows the strings of `json`. */
struct dg_value value_of(json_t *json, struct dg_arena *arena);
json_t *json_of(const struct dg_value *value);

/* Awkward text: brackets, quotes, spelled control tokens, wide characters. Valid UTF-8. */
void add_random_text(struct dg_text *text, uint64_t *seed, size_t pieces);
/* A map of random values. */
json_t *random_arguments(uint64_t *seed, int depth);

#endif
