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

static const char binary[] = "is binary, not text";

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

static const char *decode(struct dg_buffer *out, const char *bytes, size_t size)
{
    if (starts_with(bytes, size, "\xff\xfe") || starts_with(bytes, size, "\xfe\xff"))
        return decode_utf16(out, bytes + 2, size - 2, bytes[0] == '\xfe');
    for (int big_endian = 0; big_endian < 2; big_endian++)
        if (looks_like_utf16(bytes, size, big_endian))
            return decode_utf16(out, bytes, size, big_endian);
    if (!dg_utf8_valid(bytes, size))
        return memchr(bytes, 0, size) ? binary
                                      : "is neither UTF-8 nor UTF-16; if it is text, iconv can convert it";
    size_t mark = starts_with(bytes, size, "\xef\xbb\xbf") ? 3 : 0;
    dg_buffer_append(out, bytes + mark, size - mark);
    return NULL;
}

const char *dg_decode_text(struct dg_buffer *out, const char *bytes, size_t size)
{
    if (size == 0)
        return NULL;
    size_t start = out->size;
    const char *problem = decode(out, bytes, size);
    if (!problem && out->failed)
        problem = "does not fit in memory";
    size_t kept = start;
    for (size_t at = start; !problem && at < out->size; at++) {
        if (out->data[at] == '\0')
            problem = binary;
        else if (out->data[at] != '\r' || at + 1 == out->size || out->data[at + 1] != '\n')
            out->data[kept++] = out->data[at];
    }
    out->size = problem ? start : kept;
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

int dg_write_atomically(const char *path, const void *bytes, size_t size)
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
    int status = exists && fchmod(fd, old.st_mode & 0777) < 0 ? -errno : write_and_sync(fd, bytes, size);
    if (close(fd) < 0 && status == 0)
        status = -errno;
    if (status == 0 && rename(temporary, target) < 0)
        status = -errno;
    if (status < 0)
        unlink(temporary);
    return status;
}

int dg_make_parents(const char *path)
{
    char folder[PATH_MAX];
    if (snprintf(folder, sizeof folder, "%s", path) >= (int)sizeof folder)
        return -ENAMETOOLONG;
    for (char *slash = strchr(folder, '/'); slash; slash = strchr(slash + 1, '/')) {
        *slash = '\0';
        if (folder[0] && mkdir(folder, 0700) < 0 && errno != EEXIST)
            return -errno;
        *slash = '/';
    }
    return 0;
}
