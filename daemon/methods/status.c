/* `hello` and `status`: what the daemon says about itself. */
#include <malloc.h>
#include <string.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/sha256.h"
#include "base/utf8.h"
#include "config.h"
#include "daemon/common/log.h"
#include "daemon/methods/methods.h"
#include "daemon/server/quota.h"
#include "model/chat/reply.h"
#include "model/speech/voices.h"
#include "proto/pack.h"

enum { MOST_LISTED = 128, MODEL_FIELDS = 7 };

static const char *const STATE_NAMES[] = {"loading", "ready", "idle", "failed"};

static void pack_model_fields(struct dg_buffer *out, const struct dg_model_files *files)
{
    dg_pack_repaired_field(out, "model", files->model->name);
    dg_pack_repaired_field(out, "model_file", files->path);
    dg_pack_string_field(out, "architecture", files->model->architecture);
    dg_pack_bool_field(out, "demo", files->demo);
    dg_pack_uint_field(out, "vocabulary", files->model->vocabulary);
    dg_pack_uint_field(out, "sliding_window", files->model->window);
    dg_pack_string_field(out, "daemon_version", PACKAGE_VERSION);
}

static void pack_networks(struct dg_buffer *out, const struct dg_model_files *files,
                          const struct dg_engine_status *engine)
{
    dg_pack_string(out, "networks");
    dg_pack_map(out, DG_NETWORK_COUNT);
    for (int id = 0; id < DG_NETWORK_COUNT; id++) {
        const struct dg_network_file *file = &files->networks[id];
        const struct dg_network_status *status = &engine->networks[id];
        dg_pack_string(out, file->kind->name);
        dg_pack_map(out, 8);
        dg_pack_bool_field(out, "configured", file->configured);
        dg_pack_repaired_field(out, "failure", file->description ? "" : file->failure.message);
        dg_pack_bool_field(out, "loaded", status->loaded);
        dg_pack_bool_field(out, "on_cpu", status->on_cpu);
        dg_pack_bool_field(out, "offloaded", status->offloaded);
        dg_pack_uint_field(out, "bytes", status->bytes);
        dg_pack_uint_field(out, "loads", status->loads);
        dg_pack_uint_field(out, "jobs", status->jobs);
    }
}

/* hello */

static void pack_voices(struct dg_buffer *out, const struct dg_voices *voices)
{
    dg_pack_string(out, "voices");
    dg_pack_array(out, voices ? voices->count : 0);
    for (uint32_t i = 0; voices && i < voices->count; i++)
        dg_pack_string(out, voices->all[i].name);
}

static void pack_methods(struct dg_buffer *out, const struct dg_method *table)
{
    size_t methods = dg_pack_open_map(out), method_count = 0;
    for (const struct dg_method *method = table; method->name; method++, method_count++) {
        dg_pack_string(out, method->name);
        dg_pack_array(out, (size_t)__builtin_popcountll(method->options));
        for (int option = 0; option < DG_OPTION_COUNT; option++)
            if (method->options >> option & 1)
                dg_pack_string(out, dg_option_name((enum dg_option)option));
    }
    dg_pack_close(out, methods, method_count);
}

struct figure {
    const char *name;
    uint64_t value;
};

/* A key and a map of whole numbers. `figures` ends with one that has no name. */
static void pack_figures(struct dg_buffer *out, const char *key, const struct figure *figures)
{
    size_t count = 0;
    while (figures[count].name)
        count++;
    dg_pack_string(out, key);
    dg_pack_map(out, count);
    for (size_t i = 0; i < count; i++)
        dg_pack_uint_field(out, figures[i].name, figures[i].value);
}

static void pack_limits(struct dg_buffer *out, const struct dg_server *server)
{
    const struct figure limits[] = {
        {"context", dg_server_context(server)},
        {"canvas", server->files->model->canvas},
        {"frame_bytes", DG_FRAME_BYTES},
        {"frame_elements", DG_FRAME_ELEMENTS},
        {"frame_depth", DG_FRAME_DEPTH},
        {"requests", DG_MAX_CLIENT_REQUESTS},
        {"backlog_bytes", DG_BACKLOG_BYTES},
        {"steps", DG_MAX_STEPS},
        {"top", DG_MAX_TOP},
        {"after", DG_MAX_AFTER_STEPS},
        {"image_pixels", DG_MAX_IMAGE_PIXELS},
        {"stops", DG_MAX_STOPS},
        {"stop_bytes", DG_MAX_STOP_BYTES},
        {0},
    };
    pack_figures(out, "limits", limits);
}

/* Other clients show it, so it keeps no control character. */
static void take_name(struct dg_connection *connection, struct dg_string name)
{
    size_t length = 0, size;
    uint32_t character;
    for (size_t at = 0; at < name.length; at += size) {
        size = dg_utf8_decode(name.bytes + at, name.length - at, &character);
        if (length + size >= sizeof connection->name)
            break;
        if (character < ' ' || (character >= 0x7f && character < 0xa0))
            continue;
        memcpy(connection->name + length, name.bytes + at, size);
        length += size;
    }
    connection->name[length] = '\0';
}

static void name_space(struct dg_cache_space *space, struct dg_string name)
{
    struct sha256_ctx state;
    uint8_t digest[SHA256_DIGEST_SIZE];
    sha256_init(&state);
    sha256_update(&state, name.length, (const uint8_t *)name.bytes);
    dg_sha256_finish(&state, digest);
    memcpy(space->name, digest, sizeof space->name);
}

int dg_method_hello(struct dg_request *request)
{
    struct dg_connection *connection = request->connection;
    struct dg_buffer *out = &request->response;
    bool wants_ring = request->options[DG_OPTION_RING].flag;
    if (wants_ring && connection->in_flight.requests > 1)
        return dg_refuse(&request->fault, DG_CODE_BAD_REQUEST,
                         "ask for the ring while no request is running");
    if (request->options[DG_OPTION_CLIENT].given)
        take_name(connection, request->options[DG_OPTION_CLIENT].text);
    if (request->options[DG_OPTION_CACHE_SPACE].given)
        name_space(&connection->cache_space, request->options[DG_OPTION_CACHE_SPACE].text);
    dg_pack_map(out, MODEL_FIELDS + 6);
    dg_pack_uint_field(out, "version", DG_PROTOCOL_VERSION);
    dg_pack_bool_field(out, "ring", wants_ring || dg_send_queue_has_ring(&connection->output));
    pack_model_fields(out, request->files);
    struct dg_engine_status engine;
    dg_engine_status(request->server->engine, &engine);
    pack_networks(out, request->files, &engine);
    pack_voices(out, request->files->networks[DG_SPEECH].description);
    pack_limits(out, request->server);
    dg_pack_string(out, "methods");
    pack_methods(out, request->server->methods);
    /* Last, so that a client that gets an error has no ring. */
    return wants_ring && !out->failed ? dg_send_queue_open_ring(&connection->output, &request->fault) : 0;
}

/* status */

static uint64_t resident_bytes(void)
{
    size_t bytes;
    return uv_resident_set_memory(&bytes) ? 0 : bytes;
}

/* Unlike the resident size, this leaves out what malloc keeps of freed memory, which swings by megabytes. */
static uint64_t heap_bytes(void)
{
#if __GLIBC__ == 2 && __GLIBC_MINOR__ >= 33
    struct mallinfo2 heap = mallinfo2();
    return heap.uordblks + heap.hblkhd;
#else
    return 0;
#endif
}

static void pack_engine_figures(struct dg_buffer *out, const struct dg_server *server,
                                const struct dg_engine_status *engine)
{
    const struct dg_pool_usage *global = &engine->cache.global, *sliding = &engine->cache.sliding;
    const struct figure loading[] = {{"done", engine->load_done},
                                     {"total", engine->load_total},
                                     {"tuning", engine->tuning && engine->state == DG_ENGINE_LOADING},
                                     {0}};
    const struct figure memory[] = {
        {"device_bytes", engine->device_bytes},
        {"host_bytes", engine->host_bytes},
        {"resident_bytes", resident_bytes()},
        {"heap_bytes", heap_bytes()},
        {"weight_bytes", server->files->model->weight_bytes},
        {"budget_bytes", engine->plan.budget},
        {"total_bytes", engine->total_bytes},
        {0},
    };
    const struct figure cache[] = {
        {"page_tokens", DG_PAGE_TOKENS},
        {"pages", global->total},
        {"pages_free", global->free},
        {"pages_cached", global->cached},
        {"pages_used", global->total - global->free - global->cached},
        {"sliding_pages", sliding->total},
        {"sliding_pages_free", sliding->free},
        {"sliding_pages_cached", sliding->cached},
        {"sliding_pages_used", sliding->total - sliding->free - sliding->cached},
        {"evictions", engine->cache.evictions},
        {"prompt_tokens", engine->totals.prompt_tokens},
        {"cached_tokens", engine->totals.cached_tokens},
        {0},
    };
    const struct figure experts[] = {
        {"per_layer", server->files->model->expert_count},
        {"on_host", engine->state == DG_ENGINE_READY ? engine->plan.capacity.host_experts : 0},
        {"touched", engine->experts.touched},
        {"missed", engine->experts.missed},
        {"early", engine->experts.foreseen},
        {"on_cpu", engine->experts.helped},
        {"swapped", engine->experts.swapped},
        {0},
    };
    const struct figure totals[] = {
        {"answered", server->requests_answered},
        {"failed", server->requests_failed},
        {"output_tokens", engine->totals.output_tokens},
        {"steps", engine->totals.steps},
        {"batches", engine->batches},
        {"preemptions", engine->totals.preemptions},
        {"busy_ms", (uint64_t)engine->device_ms},
        {0},
    };
    pack_figures(out, "loading", loading);
    pack_figures(out, "memory", memory);
    pack_figures(out, "cache", cache);
    pack_figures(out, "experts", experts);
    pack_figures(out, "totals", totals);
}

static bool may_see(const struct dg_connection *viewer, const struct dg_connection *other)
{
    return viewer->account == other->account || viewer->account->is_owner;
}

static bool is_job(const struct dg_request *request)
{
    return request->in_engine && request->job;
}

static void pack_client(struct dg_buffer *out, const struct dg_connection *connection, uint32_t jobs,
                        double now)
{
    dg_pack_map(out, 8);
    dg_pack_uint_field(out, "client", connection->number);
    dg_pack_string_field(out, "name", connection->name);
    dg_pack_uint_field(out, "uid", connection->account->user);
    dg_pack_uint_field(out, "pid", (uint64_t)connection->process);
    dg_pack_bool_field(out, "ring", dg_send_queue_has_ring(&connection->output));
    dg_pack_uint_field(out, "requests", jobs);
    dg_pack_uint_field(out, "backlog_bytes", dg_send_queue_backlog(&connection->output));
    dg_pack_double_field(out, "age_s", (now - connection->opened_ms) / 1e3);
}

static void pack_request(struct dg_buffer *out, const struct dg_request *request, double now)
{
    const struct dg_job *job = request->job;
    enum dg_stage stage = job->stage; /* as a subscript, GCC 12 does not load it atomically */
    dg_pack_map(out, 11);
    dg_pack_uint_field(out, "client", request->connection->number);
    dg_pack_uint_field(out, "id", request->id);
    dg_pack_string_field(out, "method", request->method->name);
    dg_pack_string_field(out, "priority", DG_PRIORITY_NAMES[job->priority]);
    dg_pack_string_field(out, "stage", DG_STAGE_NAMES[stage]);
    dg_pack_uint_field(out, "prompt_tokens", job->prompt_tokens);
    dg_pack_uint_field(out, "prompt_done", job->prompt_done);
    dg_pack_uint_field(out, "cached_tokens", job->cached_tokens);
    dg_pack_uint_field(out, "output_tokens", job->output_tokens);
    dg_pack_uint_field(out, "steps", job->steps);
    dg_pack_double_field(out, "age_s", (now - request->started_ms) / 1e3);
}

static uint32_t count_jobs(const struct dg_connection *connection)
{
    uint32_t jobs = 0;
    DG_EACH (link, &connection->requests) {
        jobs += is_job(DG_CONTAINER(link, struct dg_request, link));
    }
    return jobs;
}

static void pack_clients(struct dg_buffer *out, const struct dg_connection *viewer, double now)
{
    uint64_t all_jobs = 0;
    dg_pack_string(out, "client_list");
    size_t list = dg_pack_open_array(out), count = 0;
    DG_EACH (link, &viewer->server->connections) {
        const struct dg_connection *connection = DG_CONTAINER(link, struct dg_connection, link);
        uint32_t jobs = count_jobs(connection);
        all_jobs += jobs;
        if (count < MOST_LISTED && may_see(viewer, connection)) {
            pack_client(out, connection, jobs, now);
            count++;
        }
    }
    dg_pack_close(out, list, count);
    dg_pack_uint_field(out, "clients", viewer->server->connection_count);
    dg_pack_uint_field(out, "requests", all_jobs);
}

static void pack_requests(struct dg_buffer *out, const struct dg_connection *viewer, double now)
{
    dg_pack_string(out, "request_list");
    size_t list = dg_pack_open_array(out), count = 0;
    DG_EACH (outer, &viewer->server->connections) {
        const struct dg_connection *connection = DG_CONTAINER(outer, struct dg_connection, link);
        if (!may_see(viewer, connection))
            continue;
        DG_EACH (inner, &connection->requests) {
            const struct dg_request *request = DG_CONTAINER(inner, struct dg_request, link);
            if (count < MOST_LISTED && is_job(request)) {
                pack_request(out, request, now);
                count++;
            }
        }
    }
    dg_pack_close(out, list, count);
}

int dg_method_status(struct dg_request *request)
{
    const struct dg_server *server = request->server;
    struct dg_buffer *out = &request->response;
    struct dg_engine_status engine;
    double now = dg_now_ms();
    dg_engine_status(server->engine, &engine);
    dg_pack_map(out, MODEL_FIELDS + 21);
    dg_pack_string_field(out, "state", STATE_NAMES[engine.state]);
    dg_pack_string_field(out, "draining", engine.draining ? engine.draining : "");
    pack_model_fields(out, request->files);
    dg_pack_repaired_field(out, "device", engine.device);
    dg_pack_string_field(out, "tier", engine.tier);
    dg_pack_repaired_field(out, "fallback", engine.fallback);
    dg_pack_uint_field(out, "context", dg_server_context(server));
    dg_pack_repaired_field(out, "failure", engine.failure);
    dg_pack_uint_field(out, "seats", engine.plan.capacity.slots);
    dg_pack_uint_field(out, "pid", (uint64_t)getpid());
    dg_pack_double_field(out, "uptime_s", (now - server->started_ms) / 1e3);
    dg_pack_double_field(out, "step_ms", engine.step_ms);
    pack_engine_figures(out, server, &engine);
    pack_networks(out, request->files, &engine);
    pack_clients(out, request->connection, now);
    pack_requests(out, request->connection, now);
    return 0;
}
