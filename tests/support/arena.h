/* Allocations that are all freed together, which keeps tests free of clean-up. */
#ifndef DG_TESTS_ARENA_H
#define DG_TESTS_ARENA_H

#include <stddef.h>

struct test_arena {
    struct test_block *newest;
};

/* Zeroed, and a heap block of its own, so that a sanitizer sees overruns. Aborts when memory runs out. */
void *test_alloc(struct test_arena *arena, size_t count, size_t size);

/* A whole file; fails the test if it cannot be read. */
void *test_read_file(struct test_arena *arena, const char *path, size_t *size);

/* Leaves the arena empty and usable. */
void test_arena_free(struct test_arena *arena);

#endif
