#include "daemon/server/connection.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>
#include <sys/socket.h>
#include <unistd.h>

#include "base/clock.h"
#include "daemon/common/log.h"
#include "daemon/server/quota.h"
#include "daemon/server/request.h"
#include "proto/pack.h"
#include "proto/unpack.h"

enum {
    READ_BYTES = 64 << 10,
    FRAMES_AT_ONCE = 8,
    LEAN_BYTES = DG_MAX_BUFFERED_BYTES / DG_MAX_CONNECTIONS,
    DROP_LOG_PERIOD_MS = 10000, /* after a burst, so that a client cannot fill the disk */
    DROP_LOG_BURST = 20,
};

/* Closing */

static void free_connection(uv_handle_t *handle)
{
    struct dg_connection *connection = DG_CONTAINER(handle, struct dg_connection, poll);
    close(connection->output.socket);
    dg_send_queue_destroy(&connection->output);
    dg_buffer_free(&connection->input);
    free(connection);
}

static void set_buffered(struct dg_connection *connection, size_t bytes)
{
    if (connection->buffered_bytes <= LEAN_BYTES)
        connection->lean_ms = dg_now_ms();
    connection->server->buffered_bytes += bytes - connection->buffered_bytes;
    connection->account->buffered_bytes += bytes - connection->buffered_bytes;
    connection->buffered_bytes = bytes;
}

static void set_paused(struct dg_connection *connection, bool paused)
{
    if (connection->server->engine)
        dg_engine_pause(connection->server->engine, &connection->pause, paused);
}

void dg_connection_close(struct dg_connection *connection, const struct dg_fault *cause)
{
    if (connection->closed)
        return;
    connection->closed = true;
    if (cause)
        dg_send_queue_say_closing(&connection->output, cause);
    DG_EACH (link, &connection->requests) {
        dg_request_abandon(DG_CONTAINER(link, struct dg_request, link));
    }
    set_paused(connection, false);
    dg_list_remove(&connection->link);
    dg_list_remove(&connection->unflushed_link);
    connection->server->connection_count--;
    set_buffered(connection, 0);
    connection->account->connections--;
    dg_account_free_if_unused(connection->account);
    uv_close((uv_handle_t *)&connection->poll, free_connection);
}

static void drop(struct dg_connection *connection, enum dg_code code, const char *reason)
{
    double now = dg_now_ms(), *logged_until = &connection->server->drops_logged_until_ms;
    if (*logged_until < now + (DROP_LOG_BURST - 1) * DROP_LOG_PERIOD_MS) {
        *logged_until = MAX(*logged_until, now) + DROP_LOG_PERIOD_MS;
        dg_log_warning("dropped a client (process %d): %s", (int)connection->process, reason);
    }
    struct dg_fault cause;
    dg_fault_set(&cause, code, "%s", reason);
    dg_connection_close(connection, &cause);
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
    drop(connection, code, reason);
}

/* Reading */

static void take_notification(struct dg_connection *connection, const msgpack_object *message)
{
    uint64_t read;
    if (!dg_unpack_is(dg_array_at(message, 1), "ack"))
        return;
    if (!dg_send_queue_has_ring(&connection->output) ||
        !dg_unpack_uint(dg_array_at(dg_array_at(message, 2), 0), &read) ||
        dg_ring_acknowledge(&dg_connection_output(connection)->ring, read))
        drop(connection, DG_CODE_BAD_REQUEST, "an ack counts bytes that the ring never held");
}

static void take_message(struct dg_connection *connection, struct dg_frame *frame)
{
    uint64_t kind, id;
    bool is_rpc = dg_unpack_uint(dg_array_at(&frame->root, 0), &kind);
    if (is_rpc && kind == DG_MESSAGE_REQUEST && dg_unpack_uint(dg_array_at(&frame->root, 1), &id))
        dg_request_start(connection, id, frame);
    else if (is_rpc && kind == DG_MESSAGE_NOTIFICATION)
        take_notification(connection, &frame->root);
    else
        drop(connection, DG_CODE_BAD_REQUEST, "a frame is neither a request nor a notification");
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
    return connection->output.unsent.size > DG_BACKLOG_BYTES;
}

/* A few frames at a time, so that a flood from one client leaves the others their share. */
static void take_frames(struct dg_connection *connection)
{
    struct dg_frame frame;
    enum dg_scan scan = DG_SCAN_FRAME;
    for (int i = 0; i < FRAMES_AT_ONCE && !is_choked(connection); i++) {
        scan = dg_frame_next(&frame, &connection->scanner, &connection->input);
        if (scan != DG_SCAN_FRAME)
            break;
        take_message(connection, &frame);
        if (connection->closed)
            return;
    }
    connection->frames_wait = scan == DG_SCAN_FRAME && connection->input.size;
    dg_connection_output(connection); /* flushing sees to the polling and the quotas */
    if (scan != DG_SCAN_MORE && scan != DG_SCAN_FRAME)
        drop_for_frame(connection, code_of_scan(scan), dg_scan_message(scan));
    else if (!connection->input.size)
        dg_buffer_free(&connection->input);
}

static void catch_up(uv_idle_t *handle)
{
    struct dg_server *server = handle->loop->data;
    uv_idle_stop(handle);
    DG_EACH (link, &server->connections) {
        struct dg_connection *connection = DG_CONTAINER(link, struct dg_connection, link);
        if (connection->frames_wait && !is_choked(connection))
            take_frames(connection);
    }
}

/* Descriptors that a client sends are never asked for, so the kernel discards them. */
static void receive(struct dg_connection *connection)
{
    char bytes[READ_BYTES];
    ssize_t size = read(connection->output.socket, bytes, sizeof bytes);
    if (size < 0 && (errno == EAGAIN || errno == EINTR))
        return;
    if (size <= 0)
        dg_connection_close(connection, NULL);
    else if (dg_buffer_append(&connection->input, bytes, (size_t)size))
        drop(connection, DG_CODE_OUT_OF_MEMORY, "the daemon is out of memory");
    else
        take_frames(connection);
}

static void serve(uv_poll_t *handle, int status, int events)
{
    struct dg_connection *connection = DG_CONTAINER(handle, struct dg_connection, poll);
    if (status) {
        dg_connection_close(connection, NULL);
        return;
    }
    if (events & UV_WRITABLE)
        dg_connection_output(connection);
    if (events & UV_READABLE && !connection->frames_wait)
        receive(connection);
}

/* Writing */

/* Who has kept the most for the longest, in `account`, or among all if that is NULL. */
static struct dg_connection *worst_hoarder(const struct dg_server *server, const struct dg_account *account)
{
    struct dg_connection *worst = NULL;
    double now = dg_now_ms(), most = -1;
    DG_EACH (link, &server->connections) {
        struct dg_connection *connection = DG_CONTAINER(link, struct dg_connection, link);
        double kept = (double)connection->buffered_bytes * (now - connection->lean_ms);
        if (connection->buffered_bytes > LEAN_BYTES && (!account || connection->account == account) &&
            kept > most) {
            worst = connection;
            most = kept;
        }
    }
    return worst;
}

/* Refusing the newest instead would let a few silent clients shut out everyone's long prompts. */
static void limit_buffers(struct dg_connection *connection)
{
    struct dg_server *server = connection->server;
    set_buffered(connection, connection->input.capacity + dg_send_queue_memory(&connection->output));
    while (!connection->closed) {
        const struct dg_account *account = connection->account;
        bool own_excess = !account->is_owner && account->buffered_bytes > DG_MAX_GUEST_BUFFERED_BYTES;
        if (!own_excess && server->buffered_bytes <= DG_MAX_BUFFERED_BYTES)
            return;
        drop_for_frame(worst_hoarder(server, own_excess ? account : NULL), DG_CODE_BUSY,
                       "unfinished frames and unread answers take too much memory");
    }
}

static void flush(struct dg_connection *connection)
{
    struct dg_send_queue *queue = &connection->output;
    int cause = dg_send_queue_flush(queue);
    if (cause == -EPIPE || cause == -ECONNRESET)
        dg_connection_close(connection, NULL);
    else if (cause == -ENOMEM)
        drop(connection, DG_CODE_OUT_OF_MEMORY, "the daemon is out of memory");
    else if (cause)
        drop(connection, DG_CODE_INTERNAL, strerror(-cause));
    else if (queue->unpublished.size + queue->held.size > 2 * (size_t)DG_BACKLOG_BYTES)
        /* Its requests have long been told `too_slow`, and it goes on sending more. */
        drop(connection, DG_CODE_TOO_SLOW, "the ring is not being read");
    else
        limit_buffers(connection);
    if (connection->closed)
        return;
    set_paused(connection, dg_send_queue_backlog(queue) > DG_PAUSE_BACKLOG_BYTES);

    int events = queue->unsent.size ? UV_WRITABLE : 0;
    if (!is_choked(connection) && connection->frames_wait)
        uv_idle_start(&connection->server->catching_up, catch_up);
    else if (!is_choked(connection))
        events |= UV_READABLE;
    if (events != connection->polled_events && uv_poll_start(&connection->poll, events, serve))
        dg_connection_close(connection, NULL);
    connection->polled_events = events;
}

void dg_connections_flush(struct dg_server *server)
{
    for (struct dg_link *link; (link = dg_list_take(&server->unflushed));)
        flush(DG_CONTAINER(link, struct dg_connection, unflushed_link));
}

/* Opening */

static int check_room(const struct dg_server *server, const struct dg_account *account,
                      struct dg_fault *fault)
{
    if (server->connection_count >= DG_MAX_CONNECTIONS)
        return dg_refuse(fault, DG_CODE_BUSY, "the daemon already has %d connections", DG_MAX_CONNECTIONS);
    if (!account->is_owner && account->connections >= DG_MAX_GUEST_CONNECTIONS)
        return dg_refuse(fault, DG_CODE_BUSY, "this user already has %d connections",
                         DG_MAX_GUEST_CONNECTIONS);
    return 0;
}

static struct dg_connection *create(struct dg_server *server, int fd, struct dg_fault *fault)
{
    struct dg_connection *connection = calloc(1, sizeof *connection);
    if (connection && !uv_poll_init(&server->loop, &connection->poll, fd))
        return connection;
    free(connection);
    (void)dg_refuse_for_memory(fault);
    return NULL;
}

int dg_connection_open(struct dg_server *server, int fd, struct dg_fault *fault)
{
    struct ucred peer;
    socklen_t size = sizeof peer;
    if (getsockopt(fd, SOL_SOCKET, SO_PEERCRED, &peer, &size))
        return dg_refuse(fault, DG_CODE_INTERNAL, "cannot tell who is connecting: %m");
    struct dg_account *account = dg_account_open(&server->accounts, peer.uid);
    if (!account)
        return dg_refuse_for_memory(fault);
    struct dg_connection *connection = check_room(server, account, fault) ? NULL : create(server, fd, fault);
    if (!connection) {
        dg_account_free_if_unused(account);
        return -1;
    }
    connection->server = server;
    connection->number = connection->pause.client = ++server->connections_ever;
    connection->account = account;
    connection->cache_space.user = peer.uid;
    connection->process = peer.pid;
    connection->opened_ms = dg_now_ms();
    dg_send_queue_init(&connection->output, fd);
    dg_list_init(&connection->requests);
    dg_list_init(&connection->unflushed_link);
    dg_list_append(&server->connections, &connection->link);
    server->connection_count++;
    account->connections++;
    flush(connection); /* starts the polling */
    return 0;
}
