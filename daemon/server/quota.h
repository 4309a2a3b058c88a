/* What one client, one Unix user and all of them together may ask of the daemon, and the count of what they
 * have asked. The frame's limits are in proto/frame.h. Loop thread only. */
#ifndef DG_DAEMON_SERVER_QUOTA_H
#define DG_DAEMON_SERVER_QUOTA_H

#include <sys/types.h>

#include "base/list.h"
#include "daemon/common/fault.h"
#include "daemon/server/image_store.h"
#include "proto/frame.h"

enum {
    DG_MAX_CONNECTIONS = 2048,

    /* Requests that wait or run, by count and by the memory that they take. Past these the answer is `busy`.
     */
    DG_MAX_CLIENT_REQUESTS = 256,
    DG_MAX_REQUESTS = 1024,
    DG_MAX_CLIENT_REQUEST_BYTES = 64 << 20,
    DG_MAX_REQUEST_BYTES = 256 << 20,

    /* The buffers of all connections: frames that have not wholly arrived, and what waits to be read. */
    DG_MAX_BUFFERED_BYTES = 512 << 20,

    /* One image as it is sent, and all of a user's once they are resized. */
    DG_MAX_IMAGE_PIXELS = 1 << 28,
    DG_MAX_IMAGE_SIDE = 65500, /* the filter's weights take 16 bytes for each pixel of a side */
    DG_MAX_IMAGE_BYTES = 512 << 20,

    /* Each user but the daemon's own and root, so that one cannot shut out the rest. */
    DG_MAX_GUEST_CONNECTIONS = DG_MAX_CONNECTIONS / 4,
    DG_MAX_GUEST_REQUESTS = DG_MAX_REQUESTS / 2,
    DG_MAX_GUEST_REQUEST_BYTES = DG_MAX_REQUEST_BYTES / 2,
    DG_MAX_GUEST_BUFFERED_BYTES = DG_MAX_BUFFERED_BYTES / 2,
    DG_MAX_GUEST_IMAGE_BYTES = DG_MAX_IMAGE_BYTES / 2,

    /* Half of libuv's threads for a connection, or for all of a guest's, so that long texts and schemas hold
     * up nobody else's. */
    DG_MAX_ON_POOL = 2,

    /* What may wait for one client to read it: before it loses drafts, before its speech and pictures pause,
     * and before its text is `too_slow`. */
    DG_DRAFT_BACKLOG_BYTES = 64 << 10,
    DG_PAUSE_BACKLOG_BYTES = 1 << 20, /* 22 s of sound */
    DG_BACKLOG_BYTES = 16 << 20,

    DG_MAX_AFTER_STEPS = 64,
};

/* Requests that wait or run, and the memory that they take. */
struct dg_in_flight {
    uint32_t requests;
    size_t bytes;
};

/* What one Unix user has of the daemon, so that quotas hold across the user's connections, and for the work
 * that a closed one left behind. */
struct dg_account {
    struct dg_link link;
    uid_t user;
    bool is_owner; /* the daemon's own user, or root; the others are guests */
    uint32_t connections, on_pool;
    struct dg_in_flight in_flight;
    size_t buffered_bytes;
    struct dg_image_store images; /* which the pool may use too */
};

/* Finds or adds the user's account. Returns NULL when memory runs out. */
struct dg_account *dg_account_open(struct dg_link *accounts, uid_t user);

/* Frees the account if it has neither a connection nor a request. */
void dg_account_free_if_unused(struct dg_account *account);

/* What one request counts for, against its connection, its user and the daemon. */
struct dg_charge {
    struct dg_in_flight *connection; /* NULL once the client has gone */
    struct dg_account *account;
    struct dg_in_flight *daemon;
    size_t bytes;
};

/* Counts a request of this frame. The charge has its three pointers. */
void dg_charge_add(struct dg_charge *charge, const struct dg_frame *frame);
void dg_charge_remove(const struct dg_charge *charge);

/* Refuses the request as `busy` if any of the three is past its quota. */
int dg_charge_check(const struct dg_charge *charge, struct dg_fault *fault);

/* Counts the prepared job too, which can be many times its frame, unless others have filled a quota since. */
int dg_charge_add_job(struct dg_charge *charge, size_t job_bytes, struct dg_fault *fault);

#endif
