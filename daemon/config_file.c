#include "daemon/config_file.h"

#include <ctype.h>
#include <errno.h>
#include <iconv.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { MAX_CONFIG_BYTES = 64 << 10 };

struct config_text {
    char raw[MAX_CONFIG_BYTES + 1];
    char converted[2 * MAX_CONFIG_BYTES];
};

static int read_file(const char *path, char *bytes, size_t *size, struct dg_error *error)
{
    FILE *file = fopen(path, "rbe");
    if (!file)
        return dg_fail(error, DG_INVALID, "cannot open the config file %.300s: %m", path);
    *size = fread(bytes, 1, MAX_CONFIG_BYTES + 1, file);
    int cause = ferror(file) ? errno : 0;
    fclose(file);
    if (cause)
        return dg_fail(error, DG_INVALID, "cannot read the config file %.300s: %s", path, strerror(cause));
    if (*size > MAX_CONFIG_BYTES)
        return dg_fail(error, DG_INVALID, "%.300s is no config file: it has over %d bytes", path,
                       MAX_CONFIG_BYTES);
    return 0;
}

static bool convert_utf16(struct config_text *text, size_t *size)
{
    iconv_t converter = iconv_open("UTF-8", "UTF-16");
    if ((intptr_t)converter == -1)
        return false;
    char *in = text->raw, *out = text->converted;
    size_t room = sizeof text->converted - 1;
    bool converted = iconv(converter, &in, size, &out, &room) != (size_t)-1;
    iconv_close(converter);
    *size = (size_t)(out - text->converted);
    return converted;
}

/* Returns terminated UTF-8 without a byte-order mark, or NULL if the file is not text. */
static char *decode(struct config_text *text, size_t size)
{
    char *start = text->raw;
    if (size >= 2 && (!memcmp(start, "\xff\xfe", 2) || !memcmp(start, "\xfe\xff", 2))) {
        if (!convert_utf16(text, &size))
            return NULL;
        start = text->converted;
    }
    if (memchr(start, '\0', size))
        return NULL;
    start[size] = '\0';
    return strncmp(start, "\xef\xbb\xbf", 3) == 0 ? start + 3 : start;
}

static char *trim(char *text)
{
    while (isspace((unsigned char)*text))
        text++;
    for (size_t length = strlen(text); length && isspace((unsigned char)text[length - 1]); length--)
        text[length - 1] = '\0';
    return text;
}

/* Returns NULL if a quote is not closed, or is followed by more than a comment. */
static char *bare_value(char *value)
{
    if (*value == '"' || *value == '\'') {
        char *end = strchr(value + 1, *value);
        if (!end)
            return NULL;
        *end = '\0';
        const char *rest = trim(end + 1);
        return !*rest || *rest == '#' ? value + 1 : NULL;
    }
    for (char *at = value; *at; at++) {
        if (*at == '#' && (at == value || isspace((unsigned char)at[-1]))) {
            *at = '\0';
            break;
        }
    }
    return trim(value);
}

static int read_line(char *line, dg_config_entry_fn *entry, void *user, struct dg_error *error)
{
    line = trim(line);
    if (!*line || *line == '#')
        return 0;
    char *equals = strchr(line, '=');
    if (!equals)
        return dg_fail(error, DG_INVALID, "expected 'key = value'");
    *equals = '\0';
    const char *value = bare_value(trim(equals + 1));
    if (!value)
        return dg_fail(error, DG_INVALID, "a quoted value must end with its closing quote");
    char *key = trim(line);
    for (char *at = key; *at; at++)
        *at = (char)(*at == '_' ? '-' : tolower((unsigned char)*at));
    return entry(user, key, value, error);
}

static int read_lines(const char *path, char *rest, dg_config_entry_fn *entry, void *user,
                      struct dg_error *error)
{
    if (!rest)
        return dg_fail(error, DG_INVALID, "%.300s is no config file: it is not text", path);
    for (unsigned number = 1; rest; number++) {
        struct dg_error mistake;
        if (read_line(strsep(&rest, "\n"), entry, user, &mistake))
            return dg_fail(error, DG_INVALID, "%.200s:%u: %.280s", path, number, mistake.message);
    }
    return 0;
}

int dg_config_read(const char *path, dg_config_entry_fn *entry, void *user, struct dg_error *error)
{
    struct config_text *text = malloc(sizeof *text);
    if (!text)
        return dg_fail(error, DG_NO_MEMORY, "no memory to read the config file");
    size_t size;
    int result = read_file(path, text->raw, &size, error);
    if (!result)
        result = read_lines(path, decode(text, size), entry, user, error);
    free(text);
    return result;
}
