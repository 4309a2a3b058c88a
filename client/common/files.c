#include "client/common/files.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "proto/utf8.h"

enum { READ_BYTES = 64 << 10 };

static const char binary[] = "is binary, not text", no_memory[] = "does not fit in memory";

int dg_read_all(struct dg_buffer *out, int fd)
{
    for (size_t total = 0; total <= DG_INPUT_BYTES;) {
        char *room = dg_buffer_reserve(out, READ_BYTES);
        if (!room)
            return -ENOMEM;
        ssize_t count = read(fd, room, READ_BYTES);
        if (count == 0)
            return 0;
        if (count > 0) {
            out->size += count;
            total += count;
        } else if (errno == EAGAIN) { /* an inherited pipe may be non-blocking */
            poll(&(struct pollfd){.fd = fd, .events = POLLIN}, 1, -1);
        } else if (errno != EINTR) {
            return -errno;
        }
    }
    return -EFBIG;
}

int dg_read_file(struct dg_buffer *out, const char *path)
{
    int fd = open(path, O_RDONLY | O_CLOEXEC);
    if (fd < 0)
        return -errno;
    int status = dg_read_all(out, fd);
    close(fd);
    return status;
}

static bool starts_with(const char *bytes, size_t size, const char *mark)
{
    return size >= strlen(mark) && memcmp(bytes, mark, strlen(mark)) == 0;
}

static uint32_t utf16_unit(const char *bytes, bool big_endian)
{
    return (uint32_t)(uint8_t)bytes[!big_endian] << 8 | (uint8_t)bytes[big_endian];
}

static const char *decode_utf16(struct dg_buffer *out, const char *bytes, size_t size, bool big_endian)
{
    static const char broken[] = "is broken UTF-16";
    if (size % 2)
        return broken;
    for (size_t at = 0; at < size; at += 2) {
        uint32_t character = utf16_unit(bytes + at, big_endian);
        if (character >= 0xd800 && character <= 0xdfff) {
            at += 2;
            uint32_t low = at < size ? utf16_unit(bytes + at, big_endian) : 0;
            if (character >= 0xdc00 || low < 0xdc00 || low > 0xdfff)
                return broken;
            character = 0x10000 + ((character - 0xd800) << 10) + (low - 0xdc00);
        }
        dg_utf8_append(out, character);
    }
    return NULL;
}

/* UTF-16 without a mark shows as ASCII characters in most units. */
static bool looks_like_utf16(const char *bytes, size_t size, bool big_endian)
{
    size_t ascii = 0;
    for (size_t at = 0; at + 1 < size; at += 2) {
        uint32_t unit = utf16_unit(bytes + at, big_endian);
        ascii += (unit >= ' ' && unit <= '~') || unit == '\n' || unit == '\r' || unit == '\t';
    }
    return size >= 4 && size % 2 == 0 && ascii > size / 2 * 3 / 4;
}

struct dg_encoding dg_detect_encoding(const char *bytes, size_t size)
{
    if (starts_with(bytes, size, "\xff\xfe") || starts_with(bytes, size, "\xfe\xff"))
        return (struct dg_encoding){bytes[0] == '\xfe' ? DG_UTF16_BE : DG_UTF16_LE, true};
    for (int big_endian = 0; big_endian < 2; big_endian++)
        if (looks_like_utf16(bytes, size, big_endian))
            return (struct dg_encoding){big_endian ? DG_UTF16_BE : DG_UTF16_LE, false};
    if (starts_with(bytes, size, "\xef\xbb\xbf"))
        return (struct dg_encoding){DG_UTF8, true};
    return (struct dg_encoding){dg_utf8_valid(bytes, size) ? DG_UTF8 : DG_LATIN1, false};
}

const char *dg_decode(struct dg_buffer *out, struct dg_encoding encoding, const char *bytes, size_t size)
{
    if (size == 0)
        return NULL;
    size_t start = out->size, mark = !encoding.marked ? 0 : encoding.charset == DG_UTF8 ? 3 : 2;
    const char *problem = NULL;
    if (encoding.charset == DG_LATIN1) {
        for (size_t at = 0; at < size; at++)
            dg_utf8_append(out, (uint8_t)bytes[at]);
    } else if (encoding.charset != DG_UTF8) {
        problem = decode_utf16(out, bytes + mark, size - mark, encoding.charset == DG_UTF16_BE);
    } else if (dg_utf8_valid(bytes, size)) {
        dg_buffer_append(out, bytes + mark, size - mark);
    } else {
        problem = "is broken UTF-8";
    }
    if (!problem && out->size > start && memchr(out->data + start, 0, out->size - start))
        problem = binary;
    return !problem && out->failed ? no_memory : problem;
}

static void append_utf16_unit(struct dg_buffer *out, uint32_t unit, bool big_endian)
{
    uint8_t bytes[2];
    bytes[!big_endian] = (uint8_t)(unit >> 8);
    bytes[big_endian] = (uint8_t)unit;
    dg_buffer_append(out, bytes, sizeof bytes);
}

static bool append_character(struct dg_buffer *out, enum dg_charset charset, uint32_t character)
{
    if (charset == DG_UTF8) {
        dg_utf8_append(out, character);
    } else if (charset == DG_LATIN1) {
        dg_buffer_append(out, &(uint8_t){(uint8_t)character}, 1);
    } else if (character < 0x10000) {
        append_utf16_unit(out, character, charset == DG_UTF16_BE);
    } else {
        append_utf16_unit(out, 0xd800 + ((character - 0x10000) >> 10), charset == DG_UTF16_BE);
        append_utf16_unit(out, 0xdc00 + (character & 0x3ff), charset == DG_UTF16_BE);
    }
    return charset != DG_LATIN1 || character <= UINT8_MAX;
}

const char *dg_encode(struct dg_buffer *out, struct dg_encoding encoding, const char *text, size_t size)
{
    if (encoding.marked)
        append_character(out, encoding.charset, 0xfeff);
    for (size_t at = 0; at < size;) {
        uint32_t character;
        size_t length = dg_utf8_decode(text + at, size - at, &character);
        if (!length || !append_character(out, encoding.charset, character))
            return "has an encoding that lacks a character of the new text";
        at += length;
    }
    return out->failed ? no_memory : NULL;
}

const char *dg_decode_text(struct dg_buffer *out, const char *bytes, size_t size)
{
    struct dg_encoding encoding = dg_detect_encoding(bytes, size);
    size_t start = out->size, kept = start;
    const char *problem = dg_decode(out, encoding, bytes, size);
    if (!problem && encoding.charset == DG_LATIN1)
        problem = "is neither UTF-8 nor UTF-16; if it is text, iconv can convert it";
    for (size_t at = start; !problem && at < out->size; at++)
        if (out->data[at] != '\r' || at + 1 == out->size || out->data[at + 1] != '\n')
            out->data[kept++] = out->data[at];
    out->size = kept;
    return problem;
}

static int write_and_sync(int fd, const char *bytes, size_t size)
{
    for (size_t done = 0; done < size;) {
        ssize_t count = write(fd, bytes + done, size - done);
        if (count < 0 && errno != EINTR)
            return -errno;
        done += count > 0 ? count : 0;
    }
    return fsync(fd) < 0 ? -errno : 0;
}

/* Permissions that the old group had must not pass to another. */
static int inherit(int fd, const struct stat *old)
{
    mode_t mode = old->st_mode & 07777;
    if (fchown(fd, old->st_uid, -1) < 0)
        mode &= ~S_ISUID;
    if (fchown(fd, -1, old->st_gid) < 0)
        mode = (mode & ~(S_ISGID | S_IRWXG)) | (mode & S_IRWXO) << 3;
    return fchmod(fd, mode) < 0 ? -errno : 0;
}

static int check_unchanged(const char *path, const struct dg_buffer *expected)
{
    struct dg_buffer now = {0};
    int status = dg_read_file(&now, path);
    if (status == -ENOENT || (status == 0 && !dg_buffer_equal(&now, expected)))
        status = -ESTALE;
    dg_buffer_free(&now);
    return status;
}

int dg_write_atomically(const char *path, const void *bytes, size_t size)
{
    return dg_replace_unchanged(path, NULL, bytes, size);
}

int dg_replace_unchanged(const char *path, const struct dg_buffer *expected, const void *bytes, size_t size)
{
    char resolved[PATH_MAX], temporary[PATH_MAX + 8];
    const char *target = realpath(path, resolved) ? resolved : path;
    if (snprintf(temporary, sizeof temporary, "%s.XXXXXX", target) >= (int)sizeof temporary)
        return -ENAMETOOLONG;
    struct stat old;
    bool exists = stat(target, &old) == 0;
    if (exists && !S_ISREG(old.st_mode))
        return S_ISDIR(old.st_mode) ? -EISDIR : -EINVAL;
    int fd = mkostemp(temporary, O_CLOEXEC);
    if (fd < 0)
        return -errno;
    int status = exists ? inherit(fd, &old) : 0;
    if (status == 0)
        status = write_and_sync(fd, bytes, size);
    if (close(fd) < 0 && status == 0)
        status = -errno;
    if (status == 0 && expected)
        status = check_unchanged(target, expected);
    if (status == 0 && rename(temporary, target) < 0)
        status = -errno;
    if (status < 0)
        unlink(temporary);
    return status;
}

int dg_make_parents(const char *path, mode_t mode)
{
    char folder[PATH_MAX];
    if (snprintf(folder, sizeof folder, "%s", path) >= (int)sizeof folder)
        return -ENAMETOOLONG;
    for (char *slash = strchr(folder, '/'); slash; slash = strchr(slash + 1, '/')) {
        *slash = '\0';
        if (folder[0] && mkdir(folder, mode) < 0 && errno != EEXIST)
            return -errno;
        *slash = '/';
    }
    return 0;
}
