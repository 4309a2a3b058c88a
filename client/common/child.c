#include "client/common/child.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include "client/common/files.h"

enum { PATIENCE_S = 30, EXIT_NOT_RUN = 127, READ_BYTES = 4096 };

/* `streams` become its standard ones, and -1 stands for /dev/null. Returns its pid, or a negative errno. */
static pid_t start(const char *const *arguments, const int streams[3], unsigned limit_s)
{
    int report[2];
    if (pipe2(report, O_CLOEXEC) < 0)
        return -errno;
    pid_t pid = fork();
    if (!pid) {
        int nothing = open("/dev/null", O_RDWR | O_CLOEXEC);
        for (int standard = STDIN_FILENO; standard <= STDERR_FILENO; standard++)
            dup2(streams[standard] < 0 ? nothing : streams[standard], standard);
        prctl(PR_SET_PDEATHSIG, SIGTERM);
        alarm(limit_s);
        unsetenv("NOTIFY_SOCKET");
        execvp(arguments[0], (char *const *)arguments);
        _exit(write(report[1], &errno, sizeof errno) < 0 ? EXIT_FAILURE : EXIT_NOT_RUN);
    }
    int cause = pid < 0 ? errno : 0;
    close(report[1]);
    if (TEMP_FAILURE_RETRY(read(report[0], &cause, sizeof cause)) > 0)
        waitpid(pid, NULL, 0);
    close(report[0]);
    return cause ? -cause : pid;
}

pid_t dg_child_start(const char *const *arguments, int stream, int fd)
{
    int streams[] = {-1, -1, -1};
    streams[stream] = fd;
    return start(arguments, streams, 0);
}

static pid_t start_on_socket(int *fd, const char *const *arguments, bool answers)
{
    int ends[2];
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) < 0)
        return -errno;
    pid_t pid = start(arguments, (int[]){ends[0], answers ? ends[0] : -1, answers ? -1 : STDERR_FILENO}, 0);
    close(ends[0]);
    if (pid < 0)
        close(ends[1]);
    *fd = pid < 0 ? -1 : ends[1];
    return pid;
}

pid_t dg_child_feed(int *fd, const char *const *arguments)
{
    return start_on_socket(fd, arguments, false);
}

pid_t dg_child_converse(int *fd, const char *const *arguments)
{
    return start_on_socket(fd, arguments, true);
}

int dg_child_receive(struct dg_buffer *out, int fd)
{
    char *room = dg_buffer_reserve(out, READ_BYTES);
    if (!room)
        return -ENOMEM;
    int ready = TEMP_FAILURE_RETRY(poll(&(struct pollfd){.fd = fd, .events = POLLIN}, 1, PATIENCE_S * 1000));
    ssize_t count = ready > 0 ? read(fd, room, READ_BYTES) : 0;
    out->size += count > 0 ? (size_t)count : 0;
    return count > 0 ? 0 : -EIO;
}

int dg_child_send(int fd, struct dg_string bytes)
{
    for (size_t done = 0; done < bytes.length;) {
        ssize_t count = send(fd, bytes.bytes + done, bytes.length - done, MSG_NOSIGNAL);
        if (count < 0 && errno == ENOTSOCK)
            count = write(fd, bytes.bytes + done, bytes.length - done);
        if (count < 0 && errno == EAGAIN) /* an inherited pipe may be non-blocking */
            poll(&(struct pollfd){.fd = fd, .events = POLLOUT}, 1, -1);
        else if (count < 0 && errno != EINTR)
            return -errno;
        done += count < 0 ? 0 : (size_t)count;
    }
    return 0;
}

bool dg_child_read(struct dg_buffer *out, int fd)
{
    return lseek(fd, 0, SEEK_SET) == 0 && !dg_read_all(out, fd) && !dg_buffer_append(out, "", 1);
}

bool dg_child_output(struct dg_buffer *out, const char *const *arguments)
{
    int file = memfd_create("output", MFD_CLOEXEC), ending;
    if (file < 0)
        return false;
    pid_t pid = start(arguments, (int[]){-1, file, -1}, PATIENCE_S);
    bool worked =
        pid > 0 && TEMP_FAILURE_RETRY(waitpid(pid, &ending, 0)) == pid && !ending && dg_child_read(out, file);
    close(file);
    return worked;
}

json_t *dg_child_list(const char *const *arguments)
{
    struct dg_buffer output = {0};
    /* Drivers and layers may print around the list. */
    const char *start = dg_child_output(&output, arguments) ? strstr(output.data, "[\n") : NULL;
    json_t *list = start ? json_loads(start, JSON_DISABLE_EOF_CHECK, NULL) : NULL;
    dg_buffer_free(&output);
    return list;
}
