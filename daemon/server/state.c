#include "daemon/server/state.h"

#include <malloc.h>
#include <math.h>

#include "base/clock.h"
#include "proto/pack.h"

uint32_t dg_server_context(const struct dg_server *server)
{
    struct dg_engine_status engine = {0};
    if (server->engine)
        dg_engine_status(server->engine, &engine);
    if (engine.plan.capacity.context)
        return engine.plan.capacity.context;
    return server->settings.context ? server->settings.context : server->files->model->context;
}

static void expire_images(uv_timer_t *timer)
{
    dg_server_expire_images(timer->loop->data);
    malloc_trim(0); /* or the pool's arenas would keep the memory */
}

void dg_server_expire_images(struct dg_server *server)
{
    double now = dg_now_ms(), soonest_ms = INFINITY;
    DG_EACH (link, &server->accounts) {
        struct dg_account *account = DG_CONTAINER(link, struct dg_account, link);
        soonest_ms = fmin(soonest_ms, dg_image_store_expire(&account->images, now));
    }
    if (isfinite(soonest_ms))
        uv_timer_start(&server->image_expiry, expire_images, (uint64_t)soonest_ms + 1, 0);
}

struct dg_send_queue *dg_connection_output(struct dg_connection *connection)
{
    if (dg_list_empty(&connection->unflushed_link))
        dg_list_append(&connection->server->unflushed, &connection->unflushed_link);
    return &connection->output;
}

void dg_connection_refuse(struct dg_connection *connection, uint64_t id, const struct dg_fault *fault,
                          bool follows_events)
{
    struct dg_buffer response = {0};
    dg_pack_refusal(&response, id, fault->code, fault->message);
    dg_send_queue_response(dg_connection_output(connection), &response, follows_events);
    dg_buffer_free(&response);
}
