#include "daemon/outlet.h"

#include <errno.h>
#include <string.h>
#include <unistd.h>

#include "daemon/quotas.h"
#include "proto/pack.h"
#include "proto/socket.h"

enum { KEPT_BUFFER_BYTES = 64 << 10 };

struct held_header {
    uint64_t after; /* how many bytes must have been published first */
    size_t size;
};

void dg_outlet_init(struct dg_outlet *outlet, int socket)
{
    *outlet = (struct dg_outlet){.socket = socket, .descriptor = -1};
}

void dg_outlet_destroy(struct dg_outlet *outlet)
{
    if (outlet->descriptor >= 0)
        close(outlet->descriptor);
    dg_ring_destroy(&outlet->ring);
    dg_buffer_free(&outlet->unsent);
    dg_buffer_free(&outlet->unpublished);
    dg_buffer_free(&outlet->held);
}

int dg_outlet_open_ring(struct dg_outlet *outlet, struct dg_fault *fault)
{
    int descriptor;
    if (dg_outlet_has_ring(outlet))
        return dg_refuse(fault, DG_CODE_BAD_REQUEST, "this connection already has its ring");
    int cause = dg_ring_create(&outlet->ring, DG_RING_CAPACITY, &descriptor);
    if (cause)
        return dg_refuse(fault, cause == -ENOMEM ? DG_CODE_OUT_OF_MEMORY : DG_CODE_BUSY,
                         "cannot make a ring: %s", strerror(-cause));
    outlet->descriptor = descriptor;
    outlet->before_descriptor = outlet->unsent.size;
    return 0;
}

size_t dg_outlet_backlog(const struct dg_outlet *outlet)
{
    return outlet->unsent.size + outlet->unpublished.size + outlet->held.size;
}

bool dg_outlet_lags(const struct dg_outlet *outlet)
{
    if (dg_outlet_has_ring(outlet))
        return outlet->unpublished.size > dg_ring_room(&outlet->ring);
    return outlet->unsent.size > DG_DRAFT_BACKLOG_BYTES;
}

void dg_outlet_event(struct dg_outlet *outlet, const struct dg_buffer *event)
{
    struct dg_buffer *queue = dg_outlet_has_ring(outlet) ? &outlet->unpublished : &outlet->unsent;
    if (queue == &outlet->unsent)
        dg_pack_notification(queue, "event", 1);
    dg_buffer_append(queue, event->data, event->size);
    queue->failed |= event->failed;
}

void dg_outlet_response(struct dg_outlet *outlet, const struct dg_buffer *response, bool follows_events)
{
    struct dg_buffer *queue = &outlet->unsent;
    if (follows_events && outlet->unpublished.size) {
        struct held_header header = {outlet->ring.written + outlet->unpublished.size, response->size};
        queue = &outlet->held;
        dg_buffer_append(queue, &header, sizeof header);
    }
    dg_buffer_append(queue, response->data, response->size);
    queue->failed |= response->failed;
}

static void publish(struct dg_outlet *outlet)
{
    struct dg_buffer *events = &outlet->unpublished, *held = &outlet->held;
    if (events->size)
        dg_buffer_consume(events, dg_ring_write(&outlet->ring, events->data, events->size));
    if (dg_ring_take_wake(&outlet->ring))
        dg_pack_notification(&outlet->unsent, "wake", 0);
    while (held->size && !held->failed) {
        struct held_header header;
        memcpy(&header, held->data, sizeof header);
        if (header.after > outlet->ring.written)
            break;
        dg_buffer_append(&outlet->unsent, held->data + sizeof header, header.size);
        dg_buffer_consume(held, sizeof header + header.size);
    }
}

static int send_unsent(struct dg_outlet *outlet)
{
    while (outlet->unsent.size) {
        bool ahead = outlet->descriptor >= 0 && outlet->before_descriptor;
        ssize_t sent = dg_socket_send(outlet->socket, outlet->unsent.data,
                                      ahead ? outlet->before_descriptor : outlet->unsent.size,
                                      ahead ? -1 : outlet->descriptor);
        if (sent <= 0)
            return sent == -EAGAIN ? 0 : (int)sent;
        dg_buffer_consume(&outlet->unsent, (size_t)sent);
        if (ahead) {
            outlet->before_descriptor -= (size_t)sent;
        } else if (outlet->descriptor >= 0) {
            close(outlet->descriptor);
            outlet->descriptor = -1;
        }
    }
    return 0;
}

static void trim(struct dg_buffer *buffer)
{
    if (!buffer->size && buffer->capacity > KEPT_BUFFER_BYTES)
        dg_buffer_free(buffer);
}

int dg_outlet_flush(struct dg_outlet *outlet)
{
    if (dg_outlet_has_ring(outlet))
        publish(outlet);
    if (outlet->unsent.failed || outlet->unpublished.failed || outlet->held.failed)
        return -ENOMEM;
    int result = send_unsent(outlet);
    trim(&outlet->unsent);
    trim(&outlet->unpublished);
    trim(&outlet->held);
    return result;
}
