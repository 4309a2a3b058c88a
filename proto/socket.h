/* Where the socket is, and how a descriptor crosses it. Failures are negative errnos. */
#ifndef DG_PROTO_SOCKET_H
#define DG_PROTO_SOCKET_H

#include <stddef.h>
#include <sys/socket.h>
#include <sys/types.h>
#include <sys/un.h>

#define DG_SYSTEM_SOCKET "/run/dgemma/socket"

/* $DGEMMA_SOCKET, or NULL when it is unset or empty. */
const char *dg_socket_from_environment(void);

/* Writes $XDG_RUNTIME_DIR/dgemma/socket. -ENOENT when the variable holds no absolute path. */
int dg_socket_user_path(char *path, size_t size);

/* -ENAMETOOLONG when the path does not fit, -EINVAL when it is empty. */
int dg_socket_address(struct sockaddr_un *address, const char *path);

/* Sends without blocking or SIGPIPE, and returns the count sent. `fd`, unless it is -1, travels with the
 * first byte, so it has gone whenever the count is positive. */
ssize_t dg_socket_send(int socket, const void *bytes, size_t size, int fd);

/* Receives without blocking; 0 is the end. `*fd` becomes the descriptor that came along, or -1. */
ssize_t dg_socket_receive(int socket, void *bytes, size_t size, int *fd);

#endif
