/* What the library's files share behind dgemma.h. */
#ifndef DG_CLIENT_LIB_INTERNAL_H
#define DG_CLIENT_LIB_INTERNAL_H

#include <sys/queue.h>

#include "client/lib/dgemma.h"
#include "proto/frame.h"
#include "proto/ring.h"

struct dgemma_message {
    TAILQ_ENTRY(dgemma_message) link;
    enum dgemma_kind kind;
    uint32_t id;
    const msgpack_object *value; /* inside `frame` */
    struct dg_frame frame;
};

/* Bytes that are yet to become messages. */
struct dg_inflow {
    struct dg_buffer bytes;
    struct dg_scanner scanner;
};

struct dgemma_client {
    int socket;
    int pending; /* an eventfd, readable while there is a message or a loss to report */
    int epoll;   /* over both: the descriptor that callers poll */
    int ring_fd; /* as received, until it is attached */
    bool pending_is_set, awaits_room;
    uint32_t last_id;
    size_t frame_bytes; /* the daemon's limit for a request */
    struct dg_buffer outflow;
    struct dg_inflow from_socket, from_ring;
    struct dg_ring_reader ring;
    TAILQ_HEAD(, dgemma_message) messages;
    dgemma_message *hello;
    dgemma_error *loss; /* why the connection ended */
};

/* A dgemma_value is a msgpack_object under another name. */
static inline const msgpack_object *dg_object_of(const dgemma_value *value)
{
    return (const msgpack_object *)value;
}

static inline const dgemma_value *dg_value_of(const msgpack_object *object)
{
    return object && object->type != MSGPACK_OBJECT_NIL ? (const dgemma_value *)object : NULL;
}

__attribute__((format(printf, 3, 4))) void dg_raise(dgemma_error **error, const char *code,
                                                    const char *format, ...);
void dg_raise_no_memory(dgemma_error **error);

/* Appends the options as one map; NULL is an empty one. Returns 0 or -1. */
int dg_options_pack(struct dg_buffer *out, const dgemma_options *options, dgemma_error **error);

/* Returns a socket connected to the first of the paths that answers, or -1 with an error that names all. */
int dg_connect_first(const char *const *paths, size_t count, int timeout_ms, dgemma_error **error);

/* Takes over the socket, also when it fails. */
dgemma_client *dg_client_new(int socket, dgemma_error **error);

/* Waits for the next message of one request, whatever signals come. Returns NULL on failure. */
dgemma_message *dg_client_await(dgemma_client *client, uint32_t id, int timeout_ms, dgemma_error **error);

/* Passes a result through. Frees a failure, raises it and returns NULL. */
dgemma_message *dg_result_or_raise(dgemma_message *response, dgemma_error **error);

#endif
