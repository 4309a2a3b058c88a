/* The listening socket and its file. */
#ifndef DG_DAEMON_LISTENER_H
#define DG_DAEMON_LISTENER_H

#include <limits.h>

#include "model/error.h"

struct dg_listener {
    int fd, lock_fd; /* -1 when closed */
    char path[PATH_MAX];
};

/* Listens, without blocking, at `path` or if that is empty at the default. Takes over a dead daemon's socket,
 * but never a live one's. Call it before starting any thread: it changes the umask for a moment. */
int dg_listener_open(struct dg_listener *listener, const char *path, struct dg_error *error);
/* Removes the socket's file. */
void dg_listener_close(struct dg_listener *listener);

#endif
