#include "client/lsp/frame.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

static enum dg_lsp_scan fail(struct dg_lsp_framer *framer, enum dg_lsp_scan result, const char *problem)
{
    framer->problem = problem;
    return result;
}

/* `header` has CRLF before and after every line. Returns the field's value, or NULL. */
static const char *field(const char *header, const char *name)
{
    const char *found = strcasestr(header, name);
    return found ? found + strlen(name) + strspn(found + strlen(name), " \t") : NULL;
}

static bool read_length(const char *header, size_t *length)
{
    static const char name[] = "\r\nContent-Length:";
    const char *value = field(header, name);
    if (!value || *value < '0' || *value > '9' || field(value, name))
        return false;
    char *end;
    errno = 0;
    *length = strtoul(value, &end, 10);
    return !errno && !strncmp(end + strspn(end, " \t"), "\r\n", 2);
}

static bool is_utf8(const char *header)
{
    const char *type = field(header, "\r\nContent-Type:");
    const char *charset = type ? field(type, "charset=") : NULL;
    if (!charset || charset > type + strcspn(type, "\r"))
        return true;
    charset += *charset == '"';
    return !strncasecmp(charset, "utf-8", 5) || !strncasecmp(charset, "utf8", 4);
}

enum dg_lsp_scan dg_lsp_frame_next(struct dg_lsp_framer *framer, struct dg_buffer *input)
{
    size_t skipped = MIN(framer->skip, input->size);
    framer->skip -= skipped;
    dg_buffer_consume(input, skipped);
    if (!input->size)
        return DG_LSP_MORE;

    const char *blank = memmem(input->data, MIN(input->size, DG_LSP_HEADER_BYTES), "\r\n\r\n", 4);
    if (!blank)
        return input->size < DG_LSP_HEADER_BYTES ? DG_LSP_MORE
                                                 : fail(framer, DG_LSP_BROKEN, "a header is over 4 KiB");
    size_t header_size = blank + 4 - input->data, length;
    char header[DG_LSP_HEADER_BYTES + 3] = "\r\n";
    memcpy(header + 2, input->data, header_size);
    if (!read_length(header, &length))
        return fail(framer, DG_LSP_BROKEN, "a header needs one Content-Length, a number");

    if (length > DG_LSP_BODY_BYTES || !is_utf8(header)) {
        dg_buffer_consume(input, header_size);
        framer->skip = length;
        return fail(framer, DG_LSP_REFUSED,
                    length > DG_LSP_BODY_BYTES ? "a message is over 64 MiB" : "a message is not in UTF-8");
    }
    if (input->size - header_size < length)
        return DG_LSP_MORE;
    framer->body = input->data + header_size;
    framer->size = length;
    dg_buffer_consume(input, header_size + length);
    return DG_LSP_FRAME;
}
