#include "client/common/rewrite.h"

#include <ctype.h>
#include <string.h>
#include <sys/param.h>

#include "proto/utf8.h"

enum { SURROUNDING_LINES = 100, LEAST_FENCE = 3 };

size_t dg_fence_length(const char *text, size_t length)
{
    size_t longest = LEAST_FENCE - 1;
    for (size_t at = 0, run = 0; at < length; at++) {
        run = text[at] == '`' ? run + 1 : 0;
        longest = MAX(longest, run);
    }
    return longest + 1;
}

static struct dg_lines slice(const struct dg_lines *lines, size_t from, size_t to)
{
    return (struct dg_lines){lines->items + from, to - from};
}

static size_t fence_for(struct dg_lines lines)
{
    size_t fence = LEAST_FENCE;
    for (size_t i = 0; i < lines.count; i++) {
        size_t needed = dg_fence_length(lines.items[i].bytes, lines.items[i].length);
        fence = MAX(fence, needed);
    }
    return fence;
}

/* The prompt */

static void append(struct dg_buffer *out, const char *string)
{
    dg_buffer_append(out, string, strlen(string));
}

static void append_fence(struct dg_buffer *out, size_t length)
{
    while (length--)
        append(out, "`");
}

static void append_block(struct dg_buffer *out, const char *title, struct dg_lines lines)
{
    append(out, title);
    append_fence(out, fence_for(lines));
    append(out, "\n");
    for (size_t i = 0; i < lines.count; i++)
        dg_buffer_append(out, lines.items[i].bytes, lines.items[i].length);
    append_fence(out, fence_for(lines));
    append(out, "\n\n");
}

void dg_rewrite_prompt(struct dg_buffer *out, const struct dg_rewrite *rewrite)
{
    const struct dg_lines *lines = rewrite->lines;
    size_t first = rewrite->first, end = first + rewrite->count;
    struct dg_lines target = slice(lines, first, end);
    append(out, "File: ");
    dg_utf8_repair(out, rewrite->name, strlen(rewrite->name));
    append(out, "\n\n");
    if (first)
        append_block(out, "The lines before the text, for context only:\n",
                     slice(lines, first - MIN(first, SURROUNDING_LINES), first));
    if (end < lines->count)
        append_block(out, "The lines after the text, for context only:\n",
                     slice(lines, end, MIN(lines->count, end + SURROUNDING_LINES)));
    append_block(out, "The text to edit:\n", target);
    append(out, "Edit the text as instructed, and keep everything else in it exactly as it is, indentation "
                "included. Reply with the whole edited text in one code block fenced by ");
    append_fence(out, fence_for(target));
    append(out, " and nothing else.\nInstruction: ");
    append(out, rewrite->instruction);
}

/* The reply */

static size_t solid_length(const struct dg_line *line)
{
    size_t length = line->length;
    while (length && isspace((unsigned char)line->bytes[length - 1]))
        length--;
    return length;
}

/* The length of the fence that starts the line, or 0. */
static size_t fence_at(const struct dg_line *line)
{
    size_t run = 0;
    while (run < line->length && line->bytes[run] == '`')
        run++;
    return run >= LEAST_FENCE && !memchr(line->bytes + run, '`', line->length - run) ? run : 0;
}

static size_t count_solid(struct dg_lines lines)
{
    size_t count = 0;
    for (size_t i = 0; i < lines.count; i++)
        count += solid_length(&lines.items[i]) > 0;
    return count;
}

static bool share_a_line(struct dg_lines some, struct dg_lines others)
{
    for (size_t i = 0; i < some.count; i++) {
        size_t length = solid_length(&some.items[i]);
        for (size_t j = 0; length && j < others.count; j++)
            if (solid_length(&others.items[j]) == length &&
                !memcmp(some.items[i].bytes, others.items[j].bytes, length))
                return true;
    }
    return false;
}

/* Narrows the reply to the inside of its code block. A block that is part of the edited text stays, which
 * shows in its fence or in lines of the old text around it. */
static const char *unwrap(struct dg_lines *reply, struct dg_lines old)
{
    size_t open = 0, close = reply->count;
    while (open < reply->count && !fence_at(&reply->items[open]))
        open++;
    size_t fence = open < reply->count ? fence_at(&reply->items[open]) : 0;
    while (close > open + 1 &&
           !(fence_at(&reply->items[close - 1]) >= fence &&
             fence_at(&reply->items[close - 1]) == solid_length(&reply->items[close - 1])))
        close--;
    bool closed = close > open + 1;
    bool wrapped = fence && !share_a_line(slice(reply, 0, open), old) &&
                   !(closed && share_a_line(slice(reply, close, reply->count), old)) &&
                   (fence >= fence_for(old) || !fence_at(old.items));
    if (wrapped && !closed)
        return "ends inside its code block";
    if (wrapped)
        *reply = slice(reply, open + 1, close - 1);
    else if (!count_solid(*reply))
        return "is empty";
    else if (2 * count_solid(*reply) < count_solid(old) && !share_a_line(*reply, old))
        return "does not look like an edit of the text";
    return NULL;
}

const char *dg_rewrite_extract(struct dg_buffer *out, const struct dg_rewrite *rewrite, const char *reply,
                               size_t length)
{
    static const char no_memory[] = "does not fit in memory";
    struct dg_lines all;
    if (memchr(reply, 0, length))
        return "holds a NUL";
    if (dg_lines_split(&all, reply, length))
        return no_memory;
    struct dg_lines lines = all;
    const char *problem =
        unwrap(&lines, slice(rewrite->lines, rewrite->first, rewrite->first + rewrite->count));
    for (size_t i = 0; !problem && i < lines.count; i++) {
        const struct dg_line *line = &lines.items[i];
        size_t size = line->length - (line->bytes[line->length - 1] == '\n');
        dg_buffer_append(out, line->bytes, size - (size && line->bytes[size - 1] == '\r'));
        append(out, "\n");
    }
    dg_lines_free(&all);
    return !problem && out->failed ? no_memory : problem;
}
