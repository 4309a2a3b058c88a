/* One client's socket: frames in, responses and events out. Loop thread only. */
#ifndef DG_DAEMON_CONNECTION_H
#define DG_DAEMON_CONNECTION_H

#include "daemon/outlet.h"
#include "daemon/server.h"
#include "proto/frame.h"

struct dg_connection {
    struct dg_link link, unflushed_link;
    struct dg_server *server;
    uv_poll_t poll;
    int polled_events;
    bool closed;

    uint64_t number;
    uid_t user;
    pid_t process; /* to show, never to trust */
    char name[64]; /* from `hello` */
    double opened_ms;

    struct dg_buffer input;
    struct dg_scanner scanner;
    bool frames_wait;        /* `input` may hold whole ones, left until the client reads its answers */
    size_t unfinished_bytes; /* its share of the server's */
    struct dg_outlet outlet;

    struct dg_link requests;
    struct dg_load load;
    uint32_t on_pool; /* of those requests */
};

/* Takes over `fd`. */
void dg_connection_open(struct dg_server *server, int fd);
/* Cancels its requests. The memory lasts until the loop's next turn. */
void dg_connection_close(struct dg_connection *connection);

/* The outlet, to be flushed before the loop next waits. */
struct dg_outlet *dg_connection_outlet(struct dg_connection *connection);
void dg_connections_flush(struct dg_server *server);

/* Answers with an error. */
void dg_connection_refuse(struct dg_connection *connection, uint64_t id, const struct dg_fault *fault,
                          bool follows_events);

/* Whether it is the daemon's own user, or root. */
bool dg_connection_is_owner(const struct dg_connection *connection);

#endif
