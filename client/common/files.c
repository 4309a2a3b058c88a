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

enum { READ_BYTES = 64 << 10 };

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
