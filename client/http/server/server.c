#include "client/http/server/server.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/eventfd.h>
#include <sys/random.h>
#include <unistd.h>

#include "base/clock.h"
#include "client/common/output.h"
#include "client/http/api/metrics.h"
#include "client/http/api/routes.h"
#include "client/http/exchange/budget.h"
#include "client/http/server/refusal_log.h"

enum {
    IDLE_S = 120,
    /* The sockets' buffers hold many minutes of sound, which a player takes only as it plays. */
    LISTENING_S = 3600,
    HEADER_BYTES = 64 << 10,
    /* A refused body is read up to this size, as many clients do not listen until they have sent it all. */
    DRAINED_BYTES = 2 * DG_BODY_BYTES,
    CHUNK_BYTES = 32 << 10,
    FAREWELL_MS = 1000,
};

struct request {
    struct dg_gateway *gateway;
    struct MHD_Connection *connection;
    const struct dg_route *route;
    char line[120]; /* the method and the path, for the log */
    enum dg_error_style error_style;
    bool preflight;
    bool welcome;  /* its head was right, and showed the right to ask */
    bool admitted; /* it counts among those that ask the model */
    struct dg_buffer body;
    size_t received, charged; /* the second is taken from the budget, for the body and then for its frame */
    unsigned status;          /* as sent, or 0 */
    struct dg_exchange exchange;
    struct dg_generation generation;
};

/* Responding */

/* The web page runs only its own files, talks only to the gateway, and cannot turn a string into markup. */
#define CONTENT_POLICY                                                                                    \
    "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; img-src 'self' blob:; " \
    "media-src blob:; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; "                      \
    "require-trusted-types-for 'script'; trusted-types 'none'"

static void add_header(struct MHD_Response *response, const char *name, const char *value)
{
    if (value)
        MHD_add_response_header(response, name, value);
}

static void add_cors_headers(const struct request *request, struct MHD_Response *response)
{
    const char *origin = dg_access_origin(&request->gateway->access, request->connection);
    if (!origin)
        return;
    add_header(response, "Access-Control-Allow-Origin", origin);
    add_header(response, "Vary", "Origin");
    if (!request->preflight)
        return;
    add_header(response, "Access-Control-Allow-Methods", "GET, POST");
    add_header(response, "Access-Control-Allow-Headers",
               dg_header(request->connection, "Access-Control-Request-Headers"));
    add_header(response, "Access-Control-Max-Age", "600");
}

static const char *methods_of(const struct dg_route *route)
{
    return route->verb == DG_POST ? "POST" : "GET, HEAD";
}

static enum MHD_Result respond(struct request *request, unsigned status, const char *media_type,
                               struct MHD_Response *response)
{
    if (!response)
        return MHD_NO;
    request->status = status;
    add_header(response, "Content-Type", media_type);
    add_header(response, "Cache-Control", "no-store");
    add_header(response, "X-Content-Type-Options", "nosniff");
    add_header(response, "Content-Security-Policy", CONTENT_POLICY);
    add_header(response, "Server", DG_SERVER_NAME);
    add_header(response, "WWW-Authenticate", status == MHD_HTTP_UNAUTHORIZED ? "Bearer" : NULL);
    add_header(response, "Allow", status == MHD_HTTP_METHOD_NOT_ALLOWED ? methods_of(request->route) : NULL);
    add_header(response, "Retry-After", status == MHD_HTTP_TOO_MANY_REQUESTS ? "1" : NULL);
    /* Otherwise anyone could hold on to the connections, by asking for /health on each. */
    add_header(response, "Connection",
               !request->welcome || status == MHD_HTTP_TOO_MANY_REQUESTS ? "close" : NULL);
    add_cors_headers(request, response);
    enum MHD_Result result = MHD_queue_response(request->connection, status, response);
    MHD_destroy_response(response);
    return result;
}

static enum MHD_Result respond_with_output(struct request *request, unsigned status, const char *media_type)
{
    const struct dg_buffer *out = &request->exchange.out;
    if (out->failed)
        return MHD_NO;
    return respond(request, status, media_type,
                   MHD_create_response_from_buffer(out->size, out->data, MHD_RESPMEM_MUST_COPY));
}

/* Sends the error if there is one, and otherwise `body`, which it takes over. */
static enum MHD_Result respond_with_json(struct request *request, json_t *body)
{
    struct dg_exchange *exchange = &request->exchange;
    if (!body)
        dg_http_error_set(&exchange->error, "bad_reply", "the daemon's reply lacks a field");
    if (exchange->error.status) {
        json_decref(body);
        body = dg_http_error_body(&exchange->error, request->error_style);
    }
    dg_buffer_clear(&exchange->out);
    dg_json_dump(&exchange->out, body);
    json_decref(body);
    if (exchange->error.status == DG_STATUS_DROPPED)
        return MHD_NO;
    return respond_with_output(request, exchange->error.status ? exchange->error.status : MHD_HTTP_OK,
                               "application/json");
}

static ssize_t read_stream(void *context, uint64_t position, char *bytes, size_t room)
{
    (void)position;
    struct request *request = context;
    struct dg_exchange *exchange = &request->exchange;
    struct dg_buffer *out = &exchange->out;
    if (exchange->producer)
        exchange->producer->produce(exchange);
    else
        dg_generation_continue(&request->generation);
    /* Only a generation's stream can tell of an error. */
    if (out->failed || exchange->error.status == DG_STATUS_DROPPED ||
        (exchange->producer && exchange->error.status))
        return MHD_CONTENT_READER_END_WITH_ERROR;
    if (!out->size)
        return MHD_CONTENT_READER_END_OF_STREAM;
    size_t size = out->size < room ? out->size : room;
    memcpy(bytes, out->data, size);
    dg_buffer_consume(out, size);
    return (ssize_t)size;
}

static enum MHD_Result respond_with_stream(struct request *request, const char *media_type)
{
    struct MHD_Response *response =
        MHD_create_response_from_callback(MHD_SIZE_UNKNOWN, CHUNK_BYTES, read_stream, request, NULL);
    if (response)
        add_header(response, "X-Accel-Buffering", "no"); /* for nginx */
    return respond(request, MHD_HTTP_OK, media_type, response);
}

static void set_timeout(struct MHD_Connection *connection, unsigned seconds)
{
    MHD_set_connection_option(connection, MHD_CONNECTION_OPTION_TIMEOUT, seconds);
}

static enum MHD_Result respond_with_turn(struct request *request)
{
    struct dg_generation *generation = &request->generation;
    dg_generation_start(generation);
    if (!generation->stream || !generation->begun)
        return respond_with_json(request, generation->result ? dg_generation_whole(generation) : NULL);
    return respond_with_stream(request, generation->dialect->lines ? "application/x-ndjson"
                                                                   : "text/event-stream; charset=utf-8");
}

static void parse_body(struct request *request)
{
    struct dg_connections *connections = &request->gateway->connections;
    request->admitted = dg_connections_admit(connections);
    if (request->admitted)
        dg_exchange_parse(&request->exchange, &request->body);
    else
        dg_http_error_set(&request->exchange.error, "busy", "%u requests are in flight already",
                          connections->most_requests);
    dg_buffer_free(&request->body);
}

/* Reads the body if the route has a dialect, and returns its answer if it has one. */
static json_t *run_route(struct request *request)
{
    struct dg_exchange *exchange = &request->exchange;
    const struct dg_route *route = request->route;
    struct dg_http_error *error = &exchange->error;
    if (route->verb == DG_POST) {
        parse_body(request);
        dg_budget_enforce(error);
    }
    if (!error->status && !route->daemonless)
        dg_exchange_connect(exchange);
    if (!error->status && route->dialect)
        dg_generation_read(&request->generation, exchange, route->dialect);
    json_t *body = !error->status && route->answer ? route->answer(exchange, &request->generation) : NULL;
    dg_budget_enforce(NULL);
    return body;
}

static enum MHD_Result answer(struct request *request)
{
    struct dg_exchange *exchange = &request->exchange;
    const unsigned *failed = &exchange->error.status;
    if (request->welcome &&
        !dg_connections_mark(&request->gateway->connections, request->connection, DG_ANSWERING))
        return MHD_NO;
    if (*failed)
        return respond_with_json(request, NULL);
    if (request->preflight)
        return respond_with_output(request, MHD_HTTP_NO_CONTENT, NULL);

    json_t *body = run_route(request);
    if (!*failed && !request->route->answer)
        return respond_with_turn(request);
    if (!*failed && exchange->producer) {
        set_timeout(request->connection, LISTENING_S);
        return respond_with_stream(request, exchange->media_type);
    }
    if (!*failed && exchange->media_type)
        return respond_with_output(request, MHD_HTTP_OK, exchange->media_type);
    return respond_with_json(request, body);
}

/* Receiving */

static bool is_type(const char *media_type, const char *wanted)
{
    return !strncasecmp(media_type, wanted, strlen(wanted)) && strchr("; \t", media_type[strlen(wanted)]);
}

/* `curl -d` calls any body a form, and scripts often name no type. A page cannot hide behind either: a form
 * escapes JSON's braces, and every other way to post sends an Origin. */
static bool may_be_json(struct MHD_Connection *connection)
{
    const char *type = dg_header(connection, "Content-Type");
    if (!type || is_type(type, "application/x-www-form-urlencoded"))
        return !dg_header(connection, "Origin");
    return is_type(type, "application/json");
}

static void check_route(struct request *request, const char *path, const char *method)
{
    struct dg_http_error *error = &request->exchange.error;
    const struct dg_route *route = request->route;
    const char *encoding = dg_header(request->connection, "Content-Encoding");
    bool posts = !strcmp(method, "POST"), gets = !strcmp(method, "GET") || !strcmp(method, "HEAD");
    if (!route)
        dg_http_error_set(error, "not_found", "nothing is served at %.200s; %s", path, dg_route_hint(path));
    else if (request->preflight)
        return;
    else if (route->verb == DG_POST ? !posts : !gets)
        dg_http_error_set(error, "method_not_allowed", "%s takes %s", route->path, methods_of(route));
    else if (posts && !may_be_json(request->connection))
        dg_http_error_set(error, "unsupported_media_type", "the Content-Type must be application/json");
    else if (posts && encoding && strcasecmp(encoding, "identity") != 0)
        dg_http_error_set(error, "unsupported_media_type", "the body must not be compressed");
}

static void check_size(struct request *request, unsigned long long size)
{
    if (size > DG_BODY_BYTES)
        dg_http_error_set(&request->exchange.error, "too_large", "the body has more than %d bytes",
                          DG_BODY_BYTES);
}

struct header_count {
    const char *name;
    unsigned count;
};

static enum MHD_Result count_header(void *context, enum MHD_ValueKind kind, const char *name,
                                    const char *value)
{
    (void)kind, (void)value;
    struct header_count *sought = context;
    sought->count += !strcasecmp(name, sought->name);
    return MHD_YES;
}

/* Of a repeated header libmicrohttpd looks up any one, and a body in another coding it reads without end.
 * Returns whether the head is unambiguous. */
static bool check_head(struct request *request)
{
    static const char *const single[] = {"Host", "Origin", "Content-Length", "Transfer-Encoding"};
    struct dg_http_error *error = &request->exchange.error;
    for (size_t i = 0; i < sizeof single / sizeof *single; i++) {
        struct header_count sought = {single[i], 0};
        MHD_get_connection_values(request->connection, MHD_HEADER_KIND, count_header, &sought);
        if (sought.count > 1)
            dg_http_error_set(error, "bad_request", "the header %s is given more than once", single[i]);
    }
    const char *coding = dg_header(request->connection, "Transfer-Encoding");
    if (coding && strcasecmp(coding, "chunked") != 0)
        dg_http_error_set(error, "bad_request", "the only Transfer-Encoding is chunked");
    return !error->status;
}

static enum MHD_Result take_head(struct request *request, const char *path, const char *method)
{
    struct MHD_Connection *connection = request->connection;
    struct dg_exchange *exchange = &request->exchange;
    exchange->peer = MHD_get_connection_info(connection, MHD_CONNECTION_INFO_CONNECTION_FD)->connect_fd;
    exchange->stopping = request->gateway->stopping;
    exchange->path = path;
    exchange->socket = request->gateway->socket;
    exchange->instance = request->gateway->instance;
    exchange->started_ms = dg_now_ms();
    request->route = dg_route_find(path);
    request->preflight = !strcmp(method, "OPTIONS") && dg_header(connection, "Origin");
    request->error_style =
        dg_header(connection, "Anthropic-Version") ? DG_ANTHROPIC_ERROR : dg_route_error_style(path);
    snprintf(request->line, sizeof request->line, "%s %s", method, path);
    dg_metrics_begin();
    if (!dg_connections_mark(&request->gateway->connections, connection, DG_IDLE))
        return MHD_NO;
    if (!check_head(request))
        return answer(request);

    const char *length = dg_header(connection, "Content-Length");
    unsigned long long size = length ? strtoull(length, NULL, 10) : 0;
    bool keyed = !request->preflight && !(request->route && request->route->keyless);
    dg_access_check(&request->gateway->access, connection, exchange->peer, keyed, &exchange->error);
    check_route(request, path, method);
    check_size(request, size);
    request->welcome = keyed && !exchange->error.status;
    if (request->welcome)
        dg_connections_mark(&request->gateway->connections, connection, DG_RECEIVING);
    bool refuse_now = exchange->error.status && (size > DRAINED_BYTES || dg_header(connection, "Expect"));
    return refuse_now ? answer(request) : MHD_YES;
}

static void drop_body(struct request *request)
{
    dg_buffer_free(&request->body);
    dg_budget_give(request->charged);
    request->charged = 0;
}

static enum MHD_Result take_body(struct request *request, const char *bytes, size_t size)
{
    struct dg_http_error *error = &request->exchange.error;
    request->received += size;
    check_size(request, request->received);
    if (request->welcome)
        dg_connections_mark(&request->gateway->connections, request->connection, DG_RECEIVING);
    if (request->welcome && !error->status && request->route->verb == DG_POST &&
        dg_budget_take(size, error)) {
        request->charged += size;
        if (dg_buffer_append(&request->body, bytes, size) < 0)
            dg_http_error_set(error, "out_of_memory", "the gateway is out of memory");
    }
    if (error->status)
        drop_body(request);
    return request->received > DRAINED_BYTES ? MHD_NO : MHD_YES;
}

/* Called with the head, with each piece of the body, and once more at its end. */
static enum MHD_Result handle(void *gateway, struct MHD_Connection *connection, const char *path,
                              const char *method, const char *version, const char *bytes, size_t *size,
                              void **context)
{
    (void)version;
    struct request *request = *context;
    if (!request) {
        request = *context = malloc(sizeof *request);
        if (!request)
            return MHD_NO;
        *request = (struct request){.gateway = gateway, .connection = connection};
        return take_head(request, path, method);
    }
    size_t taken = *size;
    *size = 0;
    return taken ? take_body(request, bytes, taken) : answer(request);
}

static void account_for(const struct request *request, bool delivered)
{
    const struct dg_exchange *exchange = &request->exchange;
    const struct dg_generation *generation = &request->generation;
    unsigned status = exchange->error.status;
    if (!status)
        status = delivered ? request->status : DG_STATUS_DROPPED;
    if (generation->result)
        dg_metrics_time(
            generation->first_output_ms ? (generation->first_output_ms - exchange->started_ms) / 1e3 : -1,
            (dg_now_ms() - exchange->started_ms) / 1e3);
    /* Health checks come every second, and a daemon that is down is their answer. */
    bool checked = request->route && request->route->keyless && status >= MHD_HTTP_INTERNAL_SERVER_ERROR;
    if (exchange->error.status && status != DG_STATUS_DROPPED && !checked)
        dg_log_refusal(request->line, &exchange->error, request->welcome);
    dg_metrics_end(request->route ? request->route->path : "other", status);
}

static void finish(void *gateway, struct MHD_Connection *connection, void **context,
                   enum MHD_RequestTerminationCode why)
{
    struct dg_connections *connections = &((struct dg_gateway *)gateway)->connections;
    struct request *request = *context;
    if (!request)
        return;
    account_for(request, why == MHD_REQUEST_TERMINATED_COMPLETED_OK);
    dg_generation_free(&request->generation);
    dg_exchange_free(&request->exchange);
    drop_body(request);
    dg_budget_trim();
    if (request->admitted)
        dg_connections_dismiss(connections);
    dg_connections_mark(connections, connection, DG_IDLE);
    set_timeout(connection, IDLE_S);
    free(request);
    *context = NULL;
}

int dg_gateway_start(struct dg_gateway *gateway, int listener)
{
    const unsigned mode =
        MHD_USE_THREAD_PER_CONNECTION | MHD_USE_POLL_INTERNAL_THREAD | MHD_USE_ITC | MHD_USE_NO_LISTEN_SOCKET;
    gateway->stopping = eventfd(0, EFD_CLOEXEC);
    if (gateway->stopping >= 0 && getrandom(&gateway->instance, sizeof gateway->instance, 0) > 0)
        gateway->http = MHD_start_daemon(
            mode, 0, NULL, NULL, handle, gateway, MHD_OPTION_NOTIFY_CONNECTION, dg_connections_notify,
            &gateway->connections, MHD_OPTION_NOTIFY_COMPLETED, finish, gateway, MHD_OPTION_CONNECTION_LIMIT,
            2U * DG_MOST_CONNECTIONS /* never reached */, MHD_OPTION_CONNECTION_TIMEOUT, (unsigned)IDLE_S,
            MHD_OPTION_CONNECTION_MEMORY_LIMIT, (size_t)HEADER_BYTES, MHD_OPTION_END);
    if (gateway->http) {
        errno = dg_connections_start(&gateway->connections, listener, gateway->stopping, gateway->http);
        if (!errno)
            return 0;
    }
    dg_say("cannot start the HTTP server: %m");
    return -1;
}

void dg_gateway_stop(struct dg_gateway *gateway)
{
    eventfd_write(gateway->stopping, 1);
    dg_connections_join(&gateway->connections);
    for (double end_ms = dg_now_ms() + FAREWELL_MS; dg_metrics_in_flight() && dg_now_ms() < end_ms;)
        usleep(10000);
    MHD_stop_daemon(gateway->http);
    close(gateway->stopping);
}
