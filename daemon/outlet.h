/* What waits to go to one client: messages for its socket, and events for its ring if it has one. It keeps
 * their order, above all that a response follows the events before it. Loop thread only; never blocks. */
#ifndef DG_DAEMON_OUTLET_H
#define DG_DAEMON_OUTLET_H

#include "daemon/fault.h"
#include "proto/ring.h"

struct dg_outlet {
    int socket;
    bool failed; /* a message was lost for want of memory, and none is taken after it */
    struct dg_buffer unsent;
    int descriptor;           /* the ring's, until it has gone; else -1 */
    size_t before_descriptor; /* how many unsent bytes precede the message that carries it */

    struct dg_ring_writer ring;
    struct dg_buffer unpublished; /* events that the ring has no room for yet */
    struct dg_buffer held;        /* responses that wait for those, each after a header */
};

void dg_outlet_init(struct dg_outlet *outlet, int socket);
/* Leaves the socket open. */
void dg_outlet_destroy(struct dg_outlet *outlet);

/* Events go through a ring from now on. Its descriptor travels with the next response. */
int dg_outlet_open_ring(struct dg_outlet *outlet, struct dg_fault *fault);

static inline bool dg_outlet_has_ring(const struct dg_outlet *outlet)
{
    return outlet->ring.header != NULL;
}

/* How many bytes wait for the client, and how many their buffers take. */
size_t dg_outlet_backlog(const struct dg_outlet *outlet);
size_t dg_outlet_memory(const struct dg_outlet *outlet);

/* Whether the client has fallen so far behind that a draft would be stale when it arrived. */
bool dg_outlet_lags(const struct dg_outlet *outlet);

/* These copy a packed event map, and a whole packed response. A lack of memory shows at the next flush. */
void dg_outlet_event(struct dg_outlet *outlet, const struct dg_buffer *event);
void dg_outlet_response(struct dg_outlet *outlet, const struct dg_buffer *response, bool follows_events);

/* Sends what the ring and the socket will take. Returns 0, or a negative errno: drop the client. */
int dg_outlet_flush(struct dg_outlet *outlet);

/* Flushes for the last time, and says why if the socket has room. */
void dg_outlet_part(struct dg_outlet *outlet, const struct dg_fault *cause);

/* Tells a client why its connection is about to close. It needs no memory. */
void dg_send_closing(int socket, const struct dg_fault *cause);

#endif
