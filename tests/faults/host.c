/* The C library, msgpack-c and libuv, as they fail. */
#include <errno.h>
#include <fcntl.h>
#include <msgpack.h>
#include <pthread.h>
#include <stdarg.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <unistd.h>
#include <uv.h>

#include "tests/faults/switchboard.h"

static bool lacks_memory(const char *function)
{
    if (!fault_strikes(FAULT_HEAP, function))
        return false;
    errno = ENOMEM;
    return true;
}

#define ALLOCATE(failure, function, ...) \
    return lacks_memory(#function) ? (failure) : __real_##function(__VA_ARGS__)

WRAP(void *, malloc, size_t size)
{
    ALLOCATE(NULL, malloc, size);
}

void *fault_allocate(size_t size)
{
    return __real_malloc(size);
}

WRAP(void *, calloc, size_t count, size_t size)
{
    ALLOCATE(NULL, calloc, count, size);
}

WRAP(void *, realloc, void *block, size_t size)
{
    ALLOCATE(NULL, realloc, block, size);
}

WRAP(void *, reallocarray, void *block, size_t count, size_t size)
{
    ALLOCATE(NULL, reallocarray, block, count, size);
}

WRAP(void *, aligned_alloc, size_t alignment, size_t size)
{
    ALLOCATE(NULL, aligned_alloc, alignment, size);
}

WRAP(void *, mmap, void *place, size_t size, int protection, int flags, int fd, off_t offset)
{
    ALLOCATE(MAP_FAILED, mmap, place, size, protection, flags, fd, offset);
}

WRAP(int, memfd_create, const char *name, unsigned flags)
{
    ALLOCATE(-1, memfd_create, name, flags);
}

WRAP(int, pthread_create, pthread_t *thread, const pthread_attr_t *attributes, void *(*run)(void *),
     void *user)
{
    ALLOCATE(EAGAIN, pthread_create, thread, attributes, run, user);
}

WRAP(int, asprintf, char **text, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    int length = lacks_memory("asprintf") ? -1 : vasprintf(text, format, arguments);
    va_end(arguments);
    return length;
}

WRAP(msgpack_zone *, msgpack_zone_new, size_t size)
{
    ALLOCATE(NULL, msgpack_zone_new, size);
}

WRAP(void *, msgpack_zone_malloc_expand, msgpack_zone *zone, size_t size)
{
    ALLOCATE(NULL, msgpack_zone_malloc_expand, zone, size);
}

WRAP(msgpack_unpack_return, msgpack_unpack, const char *bytes, size_t size, size_t *offset,
     msgpack_zone *zone, msgpack_object *root)
{
    ALLOCATE(MSGPACK_UNPACK_NOMEM_ERROR, msgpack_unpack, bytes, size, offset, zone, root);
}

WRAP(ssize_t, sendmsg, int socket, const struct msghdr *message, int flags)
{
    fault_strikes(FAULT_SEND, "sendmsg");
    return __real_sendmsg(socket, message, flags);
}

/* The file is made, and then no byte fits. */
WRAP(FILE *, fopen, const char *path, const char *mode)
{
    FILE *file = __real_fopen(path, mode);
    if (file && mode[0] == 'w' && fault_strikes(FAULT_DISK, "fopen")) {
        int full = open("/dev/full", O_WRONLY | O_CLOEXEC);
        dup3(full, fileno(file), O_CLOEXEC);
        close(full);
    }
    return file;
}

static void *libuv_realloc(void *block, size_t size)
{
    return fault_strikes(FAULT_LIBUV, "realloc") ? NULL : __real_realloc(block, size);
}

static void *libuv_malloc(size_t size)
{
    return libuv_realloc(NULL, size);
}

static void *libuv_calloc(size_t count, size_t size)
{
    return fault_strikes(FAULT_LIBUV, "calloc") ? NULL : __real_calloc(count, size);
}

__attribute__((constructor)) static void serve_libuv(void)
{
    uv_replace_allocator(libuv_malloc, libuv_realloc, libuv_calloc, free);
}
