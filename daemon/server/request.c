#include "daemon/server/request.h"

#include <assert.h>
#include <stdlib.h>

#include "base/clock.h"
#include "daemon/common/log.h"
#include "proto/pack.h"
#include "proto/unpack.h"

enum { QUICK_FRAME_BYTES = 4096 }; /* tokenizing as much takes under a millisecond */
enum { MOST_RESTARTS = 2 };

struct dg_request *dg_request_find(const struct dg_connection *connection, uint64_t id)
{
    DG_EACH (link, &connection->requests) {
        struct dg_request *request = DG_CONTAINER(link, struct dg_request, link);
        if (request->id == id)
            return request;
    }
    return NULL;
}

/* Answering */

static void send_done(struct dg_request *request, const struct dg_fault *fault)
{
    struct dg_buffer event = {0};
    dg_pack_event(&event, request->id, "done", 1);
    if (fault->code) {
        dg_pack_string(&event, "error");
        dg_pack_error(&event, fault->code, fault->message);
    } else {
        assert(request->job); /* every method that streams makes one */
        dg_pack_string_field(&event, "finish", request->job->finish);
    }
    dg_send_queue_event(dg_connection_output(request->connection), &event);
    dg_buffer_free(&event);
}

void dg_request_send_failure(struct dg_request *request, const struct dg_fault *fault)
{
    if (request->stream)
        send_done(request, fault);
    dg_connection_refuse(request->connection, request->id, fault, request->stream);
}

static void answer(struct dg_request *request)
{
    if (!request->fault.code && request->job)
        request->job->ops->pack_result(request->job, &request->response);
    if (!request->fault.code && request->response.failed)
        (void)dg_refuse_for_memory(&request->fault);
    if (request->fault.code) {
        dg_request_send_failure(request, &request->fault);
        return;
    }
    if (request->stream)
        send_done(request, &request->fault);
    dg_send_queue_response(dg_connection_output(request->connection), &request->response, request->stream);
}

static void discard_preparation(struct dg_request *request)
{
    if (request->job)
        request->job->ops->free(request->job);
    if (request->command)
        dg_model_files_release(request->command->files);
    free(request->command);
    dg_model_files_release(request->files);
    dg_buffer_free(&request->response);
    dg_images_free(&request->images);
    request->job = NULL;
    request->job_bytes = 0;
    request->command = NULL;
    request->files = NULL;
}

static void finish(struct dg_request *request)
{
    struct dg_server *server = request->server;
    dg_charge_remove(&request->charge);
    if (request->connection) {
        answer(request);
        dg_list_remove(&request->link);
    }
    if (request->job || request->fault.code)
        *(request->fault.code ? &server->requests_failed : &server->requests_answered) += 1;
    discard_preparation(request);
    dg_server_expire_images(server);
    dg_account_free_if_unused(request->charge.account);
    dg_frame_free(&request->frame);
    free(request);
}

/* Preparing */

int dg_request_require(struct dg_request *request, enum dg_option option)
{
    if (request->options[option].given)
        return 0;
    return dg_refuse(&request->fault, DG_CODE_BAD_REQUEST, "%s is required", dg_option_name(option));
}

int dg_request_set_text_job(struct dg_request *request, struct dg_text_job *job, struct dg_tokens *prompt)
{
    if (!job)
        return dg_refuse_for_memory(&request->fault);
    request->job = &job->base;
    request->job_bytes += prompt->count * sizeof *prompt->ids;
    job->cache_space = request->cache_space;
    dg_text_job_set_prompt(job, prompt);
    job->images = request->images;
    request->images = (struct dg_images){0};
    return 0;
}

int dg_request_set_net_job(struct dg_request *request, struct dg_net_job *job)
{
    if (!job)
        return dg_refuse_for_memory(&request->fault);
    request->job = &job->base;
    job->base.kind = DG_NET_JOB;
    job->base.files = request->files;
    return 0;
}

static void submit(struct dg_request *request)
{
    struct dg_job *job = request->job;
    request->in_engine = true;
    if (!job) {
        request->command->note.owner = request;
        dg_engine_command(request->server->engine, request->command);
        return;
    }
    const struct dg_option_value *priority = &request->options[DG_OPTION_PRIORITY];
    job->note.owner = request;
    job->id = request->id;
    job->user = request->charge.account->user;
    job->client = request->connection->number;
    job->stream = request->stream;
    job->priority = priority->given ? (enum dg_priority)priority->count : DG_NORMAL;
    job->cancelled = request->cancelled;
    dg_engine_submit(request->server->engine, job);
}

static void act_on_preparation(struct dg_request *request)
{
    bool for_engine = !request->fault.code && request->connection && (request->job || request->command);
    if (for_engine && request->server->shared.stopping)
        (void)dg_refuse_for_shutdown(&request->fault);
    if (!for_engine || request->fault.code ||
        (request->job && dg_charge_add_job(&request->charge, request->job_bytes, &request->fault)))
        finish(request);
    else
        submit(request);
}

static void prepare_on_pool(uv_work_t *work)
{
    struct dg_request *request = DG_CONTAINER(work, struct dg_request, work);
    request->method->prepare(request);
}

static void back_from_pool(uv_work_t *work, int status);

static void feed_pool(struct dg_server *server)
{
    DG_EACH (link, &server->awaiting_pool) {
        struct dg_request *request = DG_CONTAINER(link, struct dg_request, pool_link);
        struct dg_account *account = request->charge.account;
        if ((account->is_owner ? request->connection->on_pool : account->on_pool) >= DG_MAX_ON_POOL)
            continue;
        dg_list_remove(link);
        request->awaits_pool = false;
        request->on_pool = true;
        request->connection->on_pool++;
        account->on_pool++;
        uv_queue_work(&server->loop, &request->work, prepare_on_pool, back_from_pool);
    }
}

static void back_from_pool(uv_work_t *work, int status)
{
    (void)status; /* it is taken off the pool's queue only when its client has gone */
    struct dg_request *request = DG_CONTAINER(work, struct dg_request, work);
    request->on_pool = false;
    request->charge.account->on_pool--;
    if (request->connection)
        request->connection->on_pool--;
    feed_pool(request->server);
    act_on_preparation(request);
}

static bool holds_bytes(const msgpack_object *value)
{
    bool found = value->type == MSGPACK_OBJECT_BIN;
    for (uint32_t i = 0; value->type == MSGPACK_OBJECT_ARRAY && i < value->via.array.size; i++)
        found |= holds_bytes(&value->via.array.ptr[i]);
    for (uint32_t i = 0; value->type == MSGPACK_OBJECT_MAP && i < value->via.map.size; i++)
        found |= holds_bytes(&value->via.map.ptr[i].val);
    return found;
}

/* A short schema can take long to compile, and a small image to enlarge. */
static bool is_quick(const struct dg_request *request)
{
    return request->frame.size <= QUICK_FRAME_BYTES && !request->options[DG_OPTION_SCHEMA].given &&
           !request->options[DG_OPTION_TOOLS].given && !holds_bytes(&request->frame.root);
}

static void note_device(struct dg_request *request)
{
    struct dg_engine_status engine = {0};
    if (request->server->engine)
        dg_engine_status(request->server->engine, &engine);
    snprintf(request->tier, sizeof request->tier, "%s", engine.tier);
    request->threads = request->server->settings.threads;
}

static void prepare(struct dg_request *request)
{
    enum dg_thread_choice runs = request->method->runs;
    request->files = dg_model_files_retain(request->server->files);
    request->defaults = request->server->settings.defaults;
    if (request->method->options & (DG_TAKES(WINDOW) | DG_TAKES(IMAGE_TOKENS)))
        request->context = dg_server_context(request->server);
    if (runs == DG_ON_POOL)
        note_device(request);
    dg_pack_response(&request->response, request->id);
    dg_pack_nil(&request->response);
    if (runs == DG_ON_POOL || (runs == DG_BY_SIZE && !is_quick(request))) {
        request->awaits_pool = true;
        dg_list_append(&request->server->awaiting_pool, &request->pool_link);
        feed_pool(request->server);
        return;
    }
    request->method->prepare(request);
    act_on_preparation(request);
}

/* Checking */

static int find_method(struct dg_request *request, const msgpack_object *name)
{
    if (request->frame.root.via.array.size != 4 || name->type != MSGPACK_OBJECT_STR)
        return dg_refuse(&request->fault, DG_CODE_BAD_REQUEST, "a request is [0, id, method, [options]]");
    for (request->method = request->server->methods; request->method->name; request->method++)
        if (dg_unpack_is(name, request->method->name))
            return 0;
    return dg_refuse(&request->fault, DG_CODE_UNKNOWN_METHOD, "there is no method '%.*s'",
                     dg_quoted_length(name), name->via.str.ptr);
}

static int read_options(struct dg_request *request, const msgpack_object *parameters)
{
    const struct dg_method *method = request->method;
    const msgpack_object *map = dg_array_at(parameters, 0);
    if (map && map->type == MSGPACK_OBJECT_NIL)
        map = NULL;
    if (parameters->type != MSGPACK_OBJECT_ARRAY || parameters->via.array.size > 1 ||
        (map && !dg_unpack_is_map(map)))
        return dg_refuse(&request->fault, DG_CODE_BAD_REQUEST,
                         "the parameters must be a list of one map of options, or an empty list");
    /* Read first, so that even a request with a bad option gets its `done`. */
    if (method->options & DG_TAKES(STREAM))
        dg_unpack_bool(dg_map_get(map, "stream"), &request->stream);
    return dg_options_parse(request->options, map, method->name, method->options, &request->fault);
}

static int check_admission(struct dg_request *request)
{
    struct dg_fault *fault = &request->fault;
    if (request->server->failure.code) {
        *fault = request->server->failure;
        return -1;
    }
    if (request->server->shared.stopping)
        return dg_refuse_for_shutdown(fault);
    if (request->method->kind == DG_OWNER_ONLY && !request->charge.account->is_owner)
        return dg_refuse(fault, DG_CODE_BAD_REQUEST, "only the daemon's own user and root may %s",
                         request->method->name);
    if (request->method->runs == DG_ON_LOOP) /* a busy daemon still answers `status` and `cancel` */
        return 0;
    return dg_charge_check(&request->charge, fault);
}

static struct dg_request *create(struct dg_connection *connection, uint64_t id, struct dg_fault *fault)
{
    if (dg_request_find(connection, id)) {
        dg_fault_set(fault, DG_CODE_BAD_REQUEST, "the id %llu belongs to a request that is still running",
                     (unsigned long long)id);
        return NULL;
    }
    struct dg_request *request = calloc(1, sizeof *request);
    if (!request)
        (void)dg_refuse_for_memory(fault);
    return request;
}

void dg_request_start(struct dg_connection *connection, uint64_t id, struct dg_frame *frame)
{
    struct dg_fault fault;
    struct dg_request *request = create(connection, id, &fault);
    if (!request) {
        dg_connection_refuse(connection, id, &fault, false);
        return;
    }
    request->server = connection->server;
    request->shared = &connection->server->shared;
    request->charge = (struct dg_charge){.connection = &connection->in_flight,
                                         .account = connection->account,
                                         .daemon = &connection->server->in_flight};
    request->connection = connection;
    request->id = id;
    request->cache_space = connection->cache_space;
    request->started_ms = dg_now_ms();
    request->frame = *frame;
    *frame = (struct dg_frame){0};
    dg_list_append(&connection->requests, &request->link);
    dg_charge_add(&request->charge, &request->frame);

    const msgpack_object *message = &request->frame.root;
    if (find_method(request, dg_array_at(message, 2)) || read_options(request, dg_array_at(message, 3)) ||
        check_admission(request))
        finish(request);
    else
        prepare(request);
}

/* Stopping */

bool dg_request_cancel(struct dg_request *request)
{
    if (request->method->kind != DG_MAKES_JOB)
        return false;
    request->cancelled = true;
    if (request->in_engine && request->server->engine)
        dg_engine_cancel(request->server->engine, request->job);
    return true;
}

void dg_request_abandon(struct dg_request *request)
{
    dg_request_cancel(request);
    if (request->in_engine && request->command && request->server->engine)
        dg_engine_withdraw(request->server->engine, request->command);
    if (request->on_pool)
        uv_cancel((uv_req_t *)&request->work);
    dg_list_remove(&request->link);
    request->connection = NULL;
    request->charge.connection = NULL;
    if (request->awaits_pool) {
        dg_list_remove(&request->pool_link);
        finish(request);
    }
}

/* What the engine sends back */

static void take_event(struct dg_request *request, const struct dg_note *note)
{
    if (!request->connection || request->too_slow)
        return;
    const struct dg_send_queue *queue = &request->connection->output;
    if (note->kind == DG_NOTE_DRAFT && dg_send_queue_lags(queue))
        return;
    if (request->job->kind == DG_TEXT_JOB &&
        dg_send_queue_backlog(queue) > DG_BACKLOG_BYTES) { /* the others pause */
        request->too_slow = true;
        dg_request_cancel(request);
        return;
    }
    dg_send_queue_event(dg_connection_output(request->connection), &note->event);
}

static void take_job(struct dg_request *request)
{
    request->in_engine = false;
    const struct dg_job *job = request->job;
    /* What has been sent cannot be taken back, nor continued by what may be another model. */
    bool has_sent = job->stream && (job->output_tokens || job->kind == DG_NET_JOB);
    bool restarts = job->may_start_over && !has_sent && request->restarts < MOST_RESTARTS;
    request->restarts += restarts;
    if ((job->stale || restarts) && request->connection && !request->too_slow) {
        discard_preparation(request);
        prepare(request);
        return;
    }
    request->fault = job->fault;
    if (request->too_slow)
        dg_fault_set(&request->fault, DG_CODE_TOO_SLOW, "over %d MiB was waiting for this client to read it",
                     DG_BACKLOG_BYTES >> 20);
    finish(request);
}

static void take_command(struct dg_request *request)
{
    struct dg_load_command *command = request->command;
    struct dg_server *server = request->server;
    request->fault = command->fault;
    if (command->files && !command->fault.code)
        server->settings = command->settings;
    if (command->files_taken) {
        dg_model_files_release(server->files);
        server->files = dg_model_files_retain(command->files);
    }
    finish(request);
}

void dg_request_take_note(struct dg_note *note)
{
    if (note->kind == DG_NOTE_JOB) {
        take_job(note->owner);
    } else if (note->kind == DG_NOTE_COMMAND) {
        take_command(note->owner);
    } else {
        take_event(note->owner, note);
        dg_note_free(note);
    }
}
