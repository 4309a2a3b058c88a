/* Running other programs. */
#ifndef DG_CLIENT_COMMON_CHILD_H
#define DG_CLIENT_COMMON_CHILD_H

#include <jansson.h>
#include <sys/types.h>

#include "base/buffer.h"

/* Starts a program that dies with this one. `stream` is the output that goes to `fd`; the other is dropped.
 * Returns its pid, or a negative errno. */
pid_t dg_child_start(const char *const *arguments, int stream, int fd);

/* Appends a program's standard output and a NUL. False if it failed or hung. */
bool dg_child_output(struct dg_buffer *out, const char *const *arguments);

/* Starts a program that dies with this one, reads what is sent to `*fd`, and shares standard error. Returns
 * its pid, or a negative errno. */
pid_t dg_child_feed(int *fd, const char *const *arguments);

/* The same for a program that answers on `*fd`, and whose standard error is dropped. */
pid_t dg_child_converse(int *fd, const char *const *arguments);

/* Waits for more of its answer, and appends that. Returns 0 or a negative errno: -EIO if it ended or hung. */
int dg_child_receive(struct dg_buffer *out, int fd);

/* Writes all the bytes to either, with no SIGPIPE, or to any other file. Returns 0 or a negative errno. */
int dg_child_send(int fd, struct dg_string bytes);

/* The JSON list that dgemmad prints, or NULL. */
json_t *dg_child_list(const char *const *arguments);

/* Appends all that is in the file, and a NUL. */
bool dg_child_read(struct dg_buffer *out, int fd);

#endif
