#include "tests/support/arena.h"

#include <check.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>

struct test_block {
    struct test_block *older;
    max_align_t data[];
};

void *test_alloc(struct test_arena *arena, size_t count, size_t size)
{
    struct test_block *block = calloc(1, sizeof *block + count * size);
    if (!block)
        abort();
    block->older = arena->newest;
    arena->newest = block;
    return block->data;
}

void *test_read_file(struct test_arena *arena, const char *path, size_t *size)
{
    struct stat status = {0};
    FILE *file = fopen(path, "rb");
    ck_assert_msg(file && fstat(fileno(file), &status) == 0, "cannot open %s", path);
    void *bytes = test_alloc(arena, status.st_size, 1);
    *size = fread(bytes, 1, status.st_size, file);
    fclose(file);
    ck_assert_int_eq(*size, status.st_size);
    return bytes;
}

void test_arena_free(struct test_arena *arena)
{
    while (arena->newest) {
        struct test_block *block = arena->newest;
        arena->newest = block->older;
        free(block);
    }
}
