#include "proto/socket.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

union control {
    struct cmsghdr header;
    char bytes[CMSG_SPACE(sizeof(int))];
};

const char *dg_socket_from_environment(void)
{
    const char *path = secure_getenv("DGEMMA_SOCKET");
    return path && *path ? path : NULL;
}

int dg_socket_user_path(char *path, size_t size)
{
    const char *folder = secure_getenv("XDG_RUNTIME_DIR");
    if (!folder || folder[0] != '/')
        return -ENOENT;
    return (size_t)snprintf(path, size, "%s/dgemma/socket", folder) < size ? 0 : -ENAMETOOLONG;
}

int dg_socket_address(struct sockaddr_un *address, const char *path)
{
    size_t length = strlen(path);
    if (length == 0)
        return -EINVAL;
    if (length >= sizeof address->sun_path)
        return -ENAMETOOLONG;
    *address = (struct sockaddr_un){.sun_family = AF_UNIX};
    memcpy(address->sun_path, path, length + 1);
    return 0;
}

ssize_t dg_socket_send(int socket, const void *bytes, size_t size, int fd)
{
    struct iovec part = {.iov_base = (void *)bytes, .iov_len = size};
    struct msghdr message = {.msg_iov = &part, .msg_iovlen = 1};
    union control control = {.bytes = {0}};
    if (fd >= 0) {
        control.header.cmsg_len = CMSG_LEN(sizeof fd);
        control.header.cmsg_level = SOL_SOCKET;
        control.header.cmsg_type = SCM_RIGHTS;
        memcpy(control.bytes + CMSG_LEN(0), &fd, sizeof fd);
        message.msg_control = &control;
        message.msg_controllen = sizeof control;
    }
    ssize_t sent = sendmsg(socket, &message, MSG_DONTWAIT | MSG_NOSIGNAL);
    return sent < 0 ? -errno : sent;
}

ssize_t dg_socket_receive(int socket, void *bytes, size_t size, int *fd)
{
    struct iovec part = {.iov_base = bytes, .iov_len = size};
    union control control;
    /* Room for exactly one descriptor: the kernel closes any more. */
    struct msghdr message = {
        .msg_iov = &part, .msg_iovlen = 1, .msg_control = &control, .msg_controllen = CMSG_LEN(sizeof *fd)};
    *fd = -1;
    ssize_t received = recvmsg(socket, &message, MSG_DONTWAIT | MSG_CMSG_CLOEXEC);
    if (received < 0)
        return -errno;
    const struct cmsghdr *header = CMSG_FIRSTHDR(&message);
    if (header && header->cmsg_level == SOL_SOCKET && header->cmsg_type == SCM_RIGHTS &&
        header->cmsg_len == CMSG_LEN(sizeof *fd))
        memcpy(fd, control.bytes + CMSG_LEN(0), sizeof *fd);
    /* Truncation with nothing delivered means that our descriptor table is full. */
    return *fd < 0 && message.msg_flags & MSG_CTRUNC ? -EMFILE : received;
}
