#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "proto/ring.h"
#include "proto/socket.h"
#include "tests/support/suite.h"

enum { CAPACITY = 64 };

static struct dg_ring_writer writer;
static struct dg_ring_reader reader;
static int client_fd;

static void connect_ring(void)
{
    int pair[2], fd;
    char byte;
    ck_assert(socketpair(AF_UNIX, SOCK_STREAM, 0, pair) == 0 && dg_ring_create(&writer, CAPACITY, &fd) == 0);
    ck_assert(dg_socket_send(pair[0], "x", 1, fd) == 1 &&
              dg_socket_receive(pair[1], &byte, 1, &client_fd) == 1);
    ck_assert(fcntl(client_fd, F_GETFD) == FD_CLOEXEC && dg_ring_attach(&reader, client_fd) == 0);
}

START_TEST(carries_a_stream_across_wraps)
{
    uint64_t seed = 3;
    char sent[20000];
    struct dg_buffer received = {0};
    for (size_t i = 0; i < sizeof sent; i++)
        sent[i] = (char)test_random(&seed);
    for (size_t at = 0; received.size < sizeof sent;) {
        size_t size = test_random(&seed) % (2 * CAPACITY);
        at += dg_ring_write(&writer, sent + at, size < sizeof sent - at ? size : sizeof sent - at);
        if (test_random(&seed) % 2)
            ck_assert(dg_ring_read(&reader, &received) == 0);
        if (test_random(&seed) % 2)
            ck_assert(dg_ring_acknowledge(&writer, reader.read) == 0);
    }
    ck_assert(memcmp(received.data, sent, sizeof sent) == 0);
    dg_buffer_free(&received);
}
END_TEST

START_TEST(one_wake_is_unanswered_at_a_time)
{
    ck_assert(!dg_ring_take_wake(&writer));
    dg_ring_write(&writer, "ab", 2);
    ck_assert(dg_ring_take_wake(&writer));
    dg_ring_write(&writer, "c", 1);
    ck_assert(!dg_ring_take_wake(&writer));
    ck_assert(dg_ring_acknowledge(&writer, 2) == 0 && dg_ring_take_wake(&writer));
    ck_assert(dg_ring_acknowledge(&writer, 1) == -EPROTO && dg_ring_acknowledge(&writer, 4) == -EPROTO);
    ck_assert(dg_ring_acknowledge(&writer, 3) == 0 && !dg_ring_take_wake(&writer));
}
END_TEST

START_TEST(a_client_can_only_read)
{
    ck_assert(ftruncate(client_fd, 0) < 0 && write(client_fd, "x", 1) < 0);
    ck_assert(fallocate(client_fd, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, 0, 4096) < 0);
    ck_assert(mmap(NULL, 4096, PROT_WRITE, MAP_SHARED, client_fd, 0) == MAP_FAILED);
    ck_assert(mprotect((void *)reader.header, 4096, PROT_READ | PROT_WRITE) < 0);
}
END_TEST

START_TEST(refuses_memory_that_could_shrink)
{
    int fd = memfd_create("unsealed", 0);
    ck_assert(write(fd, reader.header, reader.mapped) == (ssize_t)reader.mapped);
    ck_assert(dg_ring_attach(&(struct dg_ring_reader){0}, fd) == -EPROTO);
}
END_TEST

TEST_SUITE(ring)
{
    tcase_add_checked_fixture(tests, connect_ring, NULL);
    tcase_add_test(tests, carries_a_stream_across_wraps);
    tcase_add_test(tests, one_wake_is_unanswered_at_a_time);
    tcase_add_test(tests, a_client_can_only_read);
    tcase_add_test(tests, refuses_memory_that_could_shrink);
}
