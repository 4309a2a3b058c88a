#include "daemon/connection.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#include "daemon/log.h"
#include "daemon/quotas.h"
#include "daemon/request.h"
#include "proto/pack.h"
#include "proto/value.h"

enum { READ_BYTES = 64 << 10, SMALL_FRAME_BYTES = 128 << 10 };

static bool is_owner(uid_t user)
{
    return user == 0 || user == geteuid();
}

bool dg_connection_is_owner(const struct dg_connection *connection)
{
    return is_owner(connection->user);
}

struct dg_outlet *dg_connection_outlet(struct dg_connection *connection)
{
    if (dg_list_empty(&connection->unflushed_link))
        dg_list_append(&connection->server->unflushed, &connection->unflushed_link);
    return &connection->outlet;
}

void dg_connection_refuse(struct dg_connection *connection, uint64_t id, const struct dg_fault *fault,
                          bool follows_events)
{
    struct dg_buffer response = {0};
    dg_pack_response(&response, id);
    dg_pack_error(&response, fault->code, fault->message);
    dg_pack_nil(&response);
    dg_outlet_response(dg_connection_outlet(connection), &response, follows_events);
    dg_buffer_free(&response);
}

/* Closing */

static void free_connection(uv_handle_t *handle)
{
    struct dg_connection *connection = DG_CONTAINER(handle, struct dg_connection, poll);
    close(connection->outlet.socket);
    dg_outlet_destroy(&connection->outlet);
    dg_buffer_free(&connection->input);
    free(connection);
}

void dg_connection_close(struct dg_connection *connection)
{
    if (connection->closed)
        return;
    connection->closed = true;
    DG_EACH (link, &connection->requests) {
        dg_request_abandon(DG_CONTAINER(link, struct dg_request, link));
    }
    dg_list_remove(&connection->link);
    dg_list_remove(&connection->unflushed_link);
    connection->server->connection_count--;
    connection->server->unfinished_bytes -= connection->unfinished_bytes;
    uv_close((uv_handle_t *)&connection->poll, free_connection);
}

static void drop(struct dg_connection *connection, const char *reason)
{
    dg_log_warning("dropped a client (process %d): %s", (int)connection->process, reason);
    dg_outlet_flush(&connection->outlet);
    dg_connection_close(connection);
}

/* The id of a request of which only the start can be trusted. */
static bool peek_id(const struct dg_buffer *input, uint64_t *id)
{
    static const char REQUEST_START[] = {'\x94', DG_MESSAGE_REQUEST};
    const uint8_t *bytes = (const uint8_t *)input->data + sizeof REQUEST_START;
    if (input->size <= sizeof REQUEST_START || memcmp(input->data, REQUEST_START, sizeof REQUEST_START) != 0)
        return false;
    *id = bytes[0];
    if (bytes[0] < 0x80) /* a positive fixint */
        return true;
    if (bytes[0] < 0xcc || bytes[0] > 0xcf) /* uint 8 to 64 */
        return false;
    size_t length = (size_t)1 << (bytes[0] - 0xcc);
    if (input->size <= sizeof REQUEST_START + length)
        return false;
    *id = 0;
    for (size_t i = 1; i <= length; i++)
        *id = *id << 8 | bytes[i];
    return true;
}

/* Tells the request at fault why, if it can be named. */
static void drop_for_frame(struct dg_connection *connection, enum dg_code code, const char *reason)
{
    uint64_t id;
    if (peek_id(&connection->input, &id)) {
        struct dg_fault fault;
        dg_fault_set(&fault, code, "%s", reason);
        dg_connection_refuse(connection, id, &fault, false);
    }
    drop(connection, reason);
}

/* Reading */

static void take_notification(struct dg_connection *connection, const msgpack_object *message)
{
    uint64_t read;
    if (!dg_value_is(dg_array_at(message, 1), "ack"))
        return;
    if (!dg_outlet_has_ring(&connection->outlet) ||
        !dg_value_uint(dg_array_at(dg_array_at(message, 2), 0), &read) ||
        dg_ring_acknowledge(&dg_connection_outlet(connection)->ring, read))
        drop(connection, "it acknowledged bytes that its ring never held");
}

static void take_message(struct dg_connection *connection, struct dg_frame *frame)
{
    uint64_t kind, id;
    bool is_rpc = dg_value_uint(dg_array_at(&frame->root, 0), &kind);
    if (is_rpc && kind == DG_MESSAGE_REQUEST && dg_value_uint(dg_array_at(&frame->root, 1), &id))
        dg_request_start(connection, id, frame);
    else if (is_rpc && kind == DG_MESSAGE_NOTIFICATION)
        take_notification(connection, &frame->root);
    else
        drop(connection, "it sent neither a request nor a notification");
    dg_frame_free(frame);
}

static enum dg_code code_of_scan(enum dg_scan scan)
{
    if (scan == DG_SCAN_NO_MEMORY)
        return DG_CODE_OUT_OF_MEMORY;
    return scan == DG_SCAN_MALFORMED ? DG_CODE_BAD_REQUEST : DG_CODE_TOO_LARGE;
}

/* A client that does not read is not listened to either. */
static bool is_choked(const struct dg_connection *connection)
{
    return connection->outlet.unsent.size > DG_BACKLOG_BYTES;
}

static void take_frames(struct dg_connection *connection)
{
    struct dg_server *server = connection->server;
    struct dg_frame frame;
    enum dg_scan scan = DG_SCAN_FRAME;
    while (!is_choked(connection) &&
           (scan = dg_frame_next(&frame, &connection->scanner, &connection->input)) == DG_SCAN_FRAME) {
        take_message(connection, &frame);
        if (connection->closed)
            return;
    }
    server->unfinished_bytes += connection->input.size - connection->unfinished_bytes;
    connection->unfinished_bytes = connection->input.size;
    connection->frames_wait = scan == DG_SCAN_FRAME;
    if (scan != DG_SCAN_MORE && scan != DG_SCAN_FRAME)
        drop_for_frame(connection, code_of_scan(scan), dg_scan_message(scan));
    else if (server->unfinished_bytes > DG_MAX_UNFINISHED_BYTES && connection->input.size > SMALL_FRAME_BYTES)
        drop_for_frame(connection, DG_CODE_BUSY, "too many large frames are arriving at once");
    else if (!connection->input.size)
        dg_buffer_free(&connection->input);
}

/* One read a turn, so that a flood from one client leaves the others their share. Descriptors that a client
 * sends are never asked for, so the kernel discards them. */
static void receive(struct dg_connection *connection)
{
    char bytes[READ_BYTES];
    ssize_t size = read(connection->outlet.socket, bytes, sizeof bytes);
    if (size < 0 && (errno == EAGAIN || errno == EINTR))
        return;
    if (size <= 0)
        dg_connection_close(connection);
    else if (dg_buffer_append(&connection->input, bytes, (size_t)size))
        drop(connection, "the daemon is out of memory");
    else
        take_frames(connection);
}

static void serve(uv_poll_t *handle, int status, int events)
{
    struct dg_connection *connection = DG_CONTAINER(handle, struct dg_connection, poll);
    if (status) {
        dg_connection_close(connection);
        return;
    }
    if (events & UV_WRITABLE)
        dg_connection_outlet(connection);
    if (connection->frames_wait)
        take_frames(connection);
    else if (events & UV_READABLE)
        receive(connection);
}

/* Writing */

static void flush(struct dg_connection *connection)
{
    struct dg_outlet *outlet = &connection->outlet;
    int cause = dg_outlet_flush(outlet);
    if (cause) {
        if (cause != -EPIPE && cause != -ECONNRESET)
            dg_log_warning("dropped a client (process %d): %s", (int)connection->process, strerror(-cause));
        dg_connection_close(connection);
        return;
    }
    /* Its requests have long been told `too_slow`, and it goes on sending more. */
    if (outlet->unpublished.size + outlet->held.size > 2 * (size_t)DG_BACKLOG_BYTES) {
        drop(connection, "it does not read its ring");
        return;
    }
    /* Frames that wait are taken up on a later turn of the loop, when the socket is writable. */
    int events = outlet->unsent.size || connection->frames_wait ? UV_WRITABLE : 0;
    if (!is_choked(connection) && !connection->frames_wait)
        events |= UV_READABLE;
    if (events != connection->polled_events && uv_poll_start(&connection->poll, events, serve))
        dg_connection_close(connection);
    connection->polled_events = events;
}

void dg_connections_flush(struct dg_server *server)
{
    for (struct dg_link *link; (link = dg_list_take(&server->unflushed));)
        flush(DG_CONTAINER(link, struct dg_connection, unflushed_link));
}

static bool has_room_for(const struct dg_server *server, uid_t user)
{
    if (is_owner(user))
        return true;
    uint32_t count = 0;
    DG_EACH (link, &server->connections) {
        count += DG_CONTAINER(link, struct dg_connection, link)->user == user;
    }
    return count < DG_MAX_GUEST_CONNECTIONS;
}

void dg_connection_open(struct dg_server *server, int fd)
{
    struct ucred peer;
    socklen_t size = sizeof peer;
    struct dg_connection *connection = NULL;
    if (server->connection_count < DG_MAX_CONNECTIONS &&
        !getsockopt(fd, SOL_SOCKET, SO_PEERCRED, &peer, &size) && has_room_for(server, peer.uid))
        connection = calloc(1, sizeof *connection);
    if (!connection || uv_poll_init(&server->loop, &connection->poll, fd)) {
        free(connection);
        close(fd);
        return;
    }
    connection->server = server;
    connection->number = ++server->connections_ever;
    connection->user = peer.uid;
    connection->process = peer.pid;
    connection->opened_ms = dg_now_ms();
    dg_outlet_init(&connection->outlet, fd);
    dg_list_init(&connection->requests);
    dg_list_init(&connection->unflushed_link);
    dg_list_append(&server->connections, &connection->link);
    server->connection_count++;
    flush(connection); /* starts the polling */
}
