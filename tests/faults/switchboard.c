#include "tests/faults/switchboard.h"

#include <fcntl.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

enum manner { ONCE, FROM_THEN_ON, KILL };

struct switchboard {
    _Atomic uint32_t families; /* whose calls count */
    _Atomic uint32_t victim;   /* the call that fails, from 1 */
    _Atomic uint32_t manner;
    _Atomic uint32_t calls;
    char struck[48]; /* the victim's function */
};

static struct switchboard *board;

__attribute__((constructor)) static void map_board(void)
{
    const char *path = getenv("DG_SWITCHBOARD");
    int fd = path ? open(path, O_RDWR | O_CLOEXEC) : -1;
    board = mmap(NULL, sizeof *board, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
    if (board == MAP_FAILED)
        abort();
    close(fd);
}

bool fault_strikes(enum fault_family family, const char *function)
{
    if (!board || !(board->families & family))
        return false;
    uint32_t call = ++board->calls;
    if (call != board->victim)
        return call > board->victim && board->manner == FROM_THEN_ON;
    snprintf(board->struck, sizeof board->struck, "%s", function);
    if (board->manner == KILL)
        raise(SIGKILL);
    return true;
}
