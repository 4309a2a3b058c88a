#include "client/lsp/rpc.h"

#include <stdarg.h>
#include <stdlib.h>
#include <string.h>

#include "client/cli/output.h"
#include "proto/utf8.h"

enum { ESCAPE_BYTES = 6, WARNING = 2 };

enum half { NO_SURROGATE, HIGH, LOW };

static enum half half_at(const char *text, size_t size)
{
    if (size < ESCAPE_BYTES || memcmp(text, "\\u", 2) != 0)
        return NO_SURROGATE;
    char digits[5] = "";
    long unit = strtol(memcpy(digits, text + 2, 4), NULL, 16);
    return unit < 0xd800 || unit > 0xdfff ? NO_SURROGATE : unit < 0xdc00 ? HIGH : LOW;
}

static void replace_lone_surrogates(char *text, size_t size)
{
    static const char replacement[ESCAPE_BYTES] = {'\\', 'u', 'f', 'f', 'f', 'd'};
    for (size_t at = 0; at < size; at += text[at] == '\\' ? 2 : 1) {
        enum half half = half_at(text + at, size - at);
        if (half == HIGH && half_at(text + at + ESCAPE_BYTES, size - at - ESCAPE_BYTES) == LOW)
            at += ESCAPE_BYTES;
        else if (half != NO_SURROGATE)
            memcpy(text + at, replacement, ESCAPE_BYTES);
    }
}

json_t *dg_rpc_parse(const char *body, size_t size, json_error_t *error)
{
    struct dg_buffer text = {0};
    dg_utf8_repair(&text, body, size);
    replace_lone_surrogates(text.data, text.size);
    json_t *message =
        json_loadb(text.size ? text.data : "", text.size, JSON_ALLOW_NUL | JSON_DECODE_ANY, error);
    dg_buffer_free(&text);
    return message;
}

json_t *dg_rpc_get(const json_t *object, const char *path)
{
    size_t length = strcspn(path, ".");
    char key[64];
    snprintf(key, sizeof key, "%.*s", (int)length, path);
    json_t *member = json_object_get(object, key);
    return path[length] ? dg_rpc_get(member, path + length + 1) : member;
}

static void write_message(json_t *message)
{
    json_object_set_new(message, "jsonrpc", json_string("2.0"));
    char *body = json_dumps(message, JSON_COMPACT);
    if (body)
        printf("Content-Length: %zu\r\n\r\n%s", strlen(body), body);
    dg_flush();
    free(body);
    json_decref(message);
}

/* A message may quote a path, or be cut inside a character. */
static json_t *lenient_string(const char *string)
{
    struct dg_buffer text = {0};
    dg_utf8_repair(&text, string, strlen(string));
    json_t *json = json_stringn(text.size ? text.data : "", text.size);
    dg_buffer_free(&text);
    return json;
}

void dg_rpc_reply(json_t *id, json_t *result)
{
    write_message(json_pack("{sO? so?}", "id", id, "result", result));
}

void dg_rpc_fail(json_t *id, enum dg_rpc_code code, const char *message)
{
    write_message(
        json_pack("{sO? s{si so}}", "id", id, "error", "code", code, "message", lenient_string(message)));
}

void dg_rpc_send(json_t *id, const char *method, json_t *params)
{
    write_message(json_pack("{sO* ss so}", "id", id, "method", method, "params", params));
}

void dg_rpc_warn(const char *format, ...)
{
    char text[1024] = "dgemma: ";
    size_t used = strlen(text);
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text + used, sizeof text - used, format, arguments);
    va_end(arguments);
    dg_rpc_send(NULL, "window/showMessage",
                json_pack("{si so}", "type", WARNING, "message", lenient_string(text)));
}
