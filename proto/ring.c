#include "proto/ring.h"

#include <endian.h>
#include <errno.h>
#include <fcntl.h>
#include <stdatomic.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#ifndef MFD_NOEXEC_SEAL
#define MFD_NOEXEC_SEAL 0x0008U /* Linux 6.3 */
#endif

enum { DATA_OFFSET = 4096 };
static const char magic[4] = {'D', 'G', 'R', '1'};

/* Little-endian. */
struct dg_ring_header {
    char magic[4];
    uint32_t offset;
    uint64_t capacity;
    char reserved[48];
    _Atomic uint64_t written;
};

static bool is_power_of_two(uint64_t value)
{
    return value && !(value & (value - 1));
}

static uint64_t smaller(uint64_t a, uint64_t b)
{
    return a < b ? a : b;
}

int dg_ring_create(struct dg_ring_writer *ring, size_t capacity, int *fd)
{
    if (!is_power_of_two(capacity))
        return -EINVAL;
    int memory = memfd_create("dgemma-ring", MFD_CLOEXEC | MFD_ALLOW_SEALING | MFD_NOEXEC_SEAL);
    if (memory < 0 && errno == EINVAL)
        memory = memfd_create("dgemma-ring", MFD_CLOEXEC | MFD_ALLOW_SEALING);
    if (memory < 0)
        return -errno;

    /* Map before sealing: the seal spares writable mappings that already exist. */
    size_t size = DATA_OFFSET + capacity;
    void *mapping = MAP_FAILED;
    if (ftruncate(memory, (off_t)size) == 0)
        mapping = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED, memory, 0);
    if (mapping == MAP_FAILED ||
        fcntl(memory, F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_FUTURE_WRITE | F_SEAL_SEAL) < 0) {
        int failure = -errno;
        if (mapping != MAP_FAILED)
            munmap(mapping, size);
        close(memory);
        return failure;
    }
    *ring = (struct dg_ring_writer){.header = mapping, .capacity = capacity};
    memcpy(ring->header->magic, magic, sizeof magic);
    ring->header->offset = htole32(DATA_OFFSET);
    ring->header->capacity = htole64(capacity);
    *fd = memory;
    return 0;
}

void dg_ring_destroy(struct dg_ring_writer *ring)
{
    if (ring->header)
        munmap(ring->header, DATA_OFFSET + ring->capacity);
    *ring = (struct dg_ring_writer){0};
}

size_t dg_ring_room(const struct dg_ring_writer *ring)
{
    return ring->capacity - (ring->written - ring->acknowledged);
}

size_t dg_ring_write(struct dg_ring_writer *ring, const void *bytes, size_t size)
{
    size = smaller(size, dg_ring_room(ring));
    if (size == 0)
        return 0;
    char *data = (char *)ring->header + DATA_OFFSET;
    size_t start = ring->written & (ring->capacity - 1);
    size_t before_wrap = smaller(size, ring->capacity - start);
    memcpy(data + start, bytes, before_wrap);
    memcpy(data, (const char *)bytes + before_wrap, size - before_wrap);
    ring->written += size;
    /* Release: a reader that sees the count sees the bytes. */
    atomic_store_explicit(&ring->header->written, htole64(ring->written), memory_order_release);
    return size;
}

bool dg_ring_take_wake(struct dg_ring_writer *ring)
{
    if (ring->wake_unanswered || ring->written == ring->acknowledged)
        return false;
    ring->wake_unanswered = true;
    return true;
}

int dg_ring_acknowledge(struct dg_ring_writer *ring, uint64_t read)
{
    if (read < ring->acknowledged || read > ring->written)
        return -EPROTO;
    ring->acknowledged = read;
    ring->wake_unanswered = false;
    return 0;
}

int dg_ring_attach(struct dg_ring_reader *ring, int fd)
{
    /* Without this seal, the file could shrink and turn a read into SIGBUS. */
    int seals = fcntl(fd, F_GET_SEALS);
    struct stat file;
    if (seals < 0 || !(seals & F_SEAL_SHRINK) || fstat(fd, &file) < 0 ||
        (size_t)file.st_size < sizeof(struct dg_ring_header))
        return -EPROTO;
    const struct dg_ring_header *header = mmap(NULL, file.st_size, PROT_READ, MAP_SHARED, fd, 0);
    if (header == MAP_FAILED)
        return -errno;
    *ring = (struct dg_ring_reader){.header = header,
                                    .mapped = file.st_size,
                                    .offset = le32toh(header->offset),
                                    .capacity = le64toh(header->capacity)};
    if (memcmp(header->magic, magic, sizeof magic) != 0 || !is_power_of_two(ring->capacity) ||
        ring->offset + ring->capacity > ring->mapped) {
        dg_ring_detach(ring);
        return -EPROTO;
    }
    return 0;
}

void dg_ring_detach(struct dg_ring_reader *ring)
{
    if (ring->header)
        munmap((void *)ring->header, ring->mapped);
    *ring = (struct dg_ring_reader){0};
}

int dg_ring_read(struct dg_ring_reader *ring, struct dg_buffer *out)
{
    uint64_t size = le64toh(atomic_load_explicit(&ring->header->written, memory_order_acquire)) - ring->read;
    if (size > ring->capacity)
        return -EPROTO;
    const char *data = (const char *)ring->header + ring->offset;
    size_t start = ring->read & (ring->capacity - 1);
    size_t before_wrap = smaller(size, ring->capacity - start);
    dg_buffer_append(out, data + start, before_wrap);
    ring->read += size;
    return dg_buffer_append(out, data, size - before_wrap);
}
