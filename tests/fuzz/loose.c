#include "tests/fuzz/loose.h"

#include <errno.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "proto/pack.h"
#include "tests/fuzz/target.h"

enum { MOST_DEPTH = 40 }; /* past a frame's limit */

static bool take_mark(struct dg_string *input, char mark)
{
    return input->length && input->bytes[0] == mark && take_byte(input);
}

static struct dg_string take_word(struct dg_string *input)
{
    if (take_mark(input, '\''))
        return take_until(input, '\'');
    size_t length = 0;
    while (length < input->length && (!input->bytes[length] || !strchr(",:]}", input->bytes[length])))
        length++;
    return take_bytes(input, length);
}

static json_t *take_scalar(struct dg_string *input)
{
    bool quoted = input->length && input->bytes[0] == '\'';
    struct dg_string word = take_word(input);
    char text[32] = "", *end;
    if (quoted || !word.length || word.length >= sizeof text)
        return json_stringn_nocheck(word.bytes, word.length);
    if (dg_string_is(word, "null"))
        return json_null();
    if (dg_string_is(word, "true") || dg_string_is(word, "false"))
        return json_boolean(word.length == 4);
    memcpy(text, word.bytes, word.length);
    errno = 0;
    long long integer = strtoll(text, &end, 10);
    if (end == text + word.length && !errno)
        return json_integer(integer);
    double real = strtod(text, &end);
    return end == text + word.length && isfinite(real) ? json_real(real)
                                                       : json_stringn_nocheck(word.bytes, word.length);
}

static json_t *take_nested(struct dg_string *input, int depth)
{
    bool is_map = depth < MOST_DEPTH && take_mark(input, '{');
    if (!is_map && !(depth < MOST_DEPTH && take_mark(input, '[')))
        return take_scalar(input);
    json_t *container = is_map ? json_object() : json_array();
    while (input->length && !take_mark(input, '}') && !take_mark(input, ']')) {
        if (is_map) {
            struct dg_string word = take_word(input);
            char *key = strndup(word.bytes, word.length);
            take_mark(input, ':');
            json_object_set_new_nocheck(container, key, take_nested(input, depth + 1));
            free(key);
        } else {
            json_array_append_new(container, take_nested(input, depth + 1));
        }
        if (!take_mark(input, ','))
            take_mark(input, ':');
    }
    return container;
}

json_t *take_value(struct dg_string *input)
{
    return take_nested(input, 0);
}

void pack_json(struct dg_buffer *out, json_t *value)
{
    if (json_is_object(value)) {
        dg_pack_map(out, json_object_size(value));
        for (void *at = json_object_iter(value); at; at = json_object_iter_next(value, at)) {
            dg_pack_string(out, json_object_iter_key(at));
            pack_json(out, json_object_iter_value(at));
        }
    } else if (json_is_array(value)) {
        dg_pack_array(out, json_array_size(value));
        for (size_t i = 0; i < json_array_size(value); i++)
            pack_json(out, json_array_get(value, i));
    } else if (json_is_string(value)) {
        dg_pack_text(out, json_string_value(value), json_string_length(value));
    } else if (json_is_integer(value)) {
        dg_pack_int(out, json_integer_value(value));
    } else if (json_is_real(value)) {
        dg_pack_double(out, json_real_value(value));
    } else if (json_is_boolean(value)) {
        dg_pack_bool(out, json_is_true(value));
    } else {
        dg_pack_nil(out);
    }
}
