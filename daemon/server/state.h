/* The server and its connections, as the loop thread's parts share them. Calls run one way: server.c,
 * acceptor.c, connection.c, request.c, and then this. Loop thread only, but for dg_shared. */
#ifndef DG_DAEMON_SERVER_STATE_H
#define DG_DAEMON_SERVER_STATE_H

#include <uv.h>

#include "daemon/engine/engine.h"
#include "daemon/server/quota.h"
#include "daemon/server/send_queue.h"
#include "model/chat/fill_window.h"

/* All of the server that the pool's threads may use. */
struct dg_shared {
    const struct dg_flags *flags;
    struct dg_anchors anchors; /* has its own lock */
    atomic_bool stopping;
};

struct dg_server {
    uv_loop_t loop;        /* its `data` is the server */
    uv_idle_t catching_up; /* active while whole frames wait to be read */
    uv_timer_t image_expiry;
    struct dg_mailbox mailbox;
    const struct dg_method *methods;
    struct dg_shared shared;

    struct dg_settings settings;
    struct dg_model_files *files;
    struct dg_engine *engine; /* NULL once it has stopped */
    struct dg_fault failure;  /* why the engine stopped by itself */

    struct dg_link accounts, connections;
    struct dg_link unflushed; /* those with something new to send */
    uint32_t connection_count;
    size_t buffered_bytes;
    struct dg_in_flight in_flight;
    struct dg_link awaiting_pool; /* requests */
    uint64_t connections_ever, requests_answered, requests_failed;
    double started_ms;
    double drops_logged_until_ms; /* runs ahead of the clock with each line */
};

struct dg_connection {
    struct dg_link link, unflushed_link;
    struct dg_server *server;
    uv_poll_t poll;
    int polled_events;
    bool closed;

    uint64_t number;
    struct dg_account *account;
    pid_t process; /* to show, never to trust */
    char name[64]; /* from `hello` */
    struct dg_cache_space cache_space;
    double opened_ms;

    struct dg_buffer input;
    struct dg_scanner scanner;
    bool frames_wait; /* `input` may hold whole ones, left for a later iteration or until the client reads */
    struct dg_send_queue output;
    struct dg_pause pause;
    size_t buffered_bytes; /* its share of the server's */
    double lean_ms;        /* when that share was last small */

    struct dg_link requests;
    struct dg_in_flight in_flight;
    uint32_t on_pool; /* of those requests */
};

/* Until the first plan is made, the most that it can give. */
uint32_t dg_server_context(const struct dg_server *server);

/* Forgets every user's images that have long been unused, now and as the rest become so. */
void dg_server_expire_images(struct dg_server *server);

/* The send queue, which will be flushed before the loop next waits. */
struct dg_send_queue *dg_connection_output(struct dg_connection *connection);

/* Answers with an error. */
void dg_connection_refuse(struct dg_connection *connection, uint64_t id, const struct dg_fault *fault,
                          bool follows_events);

#endif
