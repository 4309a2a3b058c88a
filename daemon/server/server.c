#include "daemon/server/server.h"

#include <poll.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/clock.h"
#include "daemon/common/log.h"
#include "daemon/common/systemd.h"
#include "daemon/server/acceptor.h"
#include "daemon/server/connection.h"
#include "daemon/server/logind.h"
#include "daemon/server/request.h"
#include "daemon/server/watchdog.h"

enum { LINGER_MS = 1000, BATCH_PATIENCE_MS = 500 };

/* The server, and the handles that only this file uses. */
struct runner {
    struct dg_server server;
    struct dg_acceptor acceptor;
    uv_timer_t report, linger, patience;
    uv_signal_t terminate, interrupt, preload;
    uv_async_t mail;
    uv_prepare_t before_wait;
    uv_work_t first_work;
    struct dg_listener *listener;
    struct dg_watchdog watchdog;
    struct dg_logind logind;
};

static struct runner *runner_of(struct dg_server *server)
{
    return DG_CONTAINER(server, struct runner, server);
}

static void close_handle(uv_handle_t *handle, void *user)
{
    (void)user;
    if (!uv_is_closing(handle))
        uv_close(handle, NULL);
}

static void report(uv_timer_t *timer)
{
    struct dg_server *server = timer->loop->data;
    uv_timer_start(timer, report,
                   dg_watchdog_report(&runner_of(server)->watchdog, server->engine, server->files), 0);
}

static void begin_stopping(struct dg_server *server)
{
    struct runner *runner = runner_of(server);
    if (server->shared.stopping)
        return;
    server->shared.stopping = true;
    dg_acceptor_close(&runner->acceptor);
    close_handle((uv_handle_t *)&runner->report, NULL);
    if (!runner->listener->activated)
        dg_listener_close(runner->listener);
    dg_engine_stop(server->engine);
}

static void close_connections(struct dg_server *server, const struct dg_fault *cause)
{
    DG_EACH (link, &server->connections) {
        dg_connection_close(DG_CONTAINER(link, struct dg_connection, link), cause);
    }
}

/* A batch cannot be stopped, and on a CPU may take minutes. The process ends here, since the engine's thread
 * is still using what a return would free. */
static void abandon_batch(uv_timer_t *timer)
{
    struct dg_server *server = timer->loop->data;
    struct dg_engine_status status = {0};
    if (server->engine)
        dg_engine_status(server->engine, &status);
    if (!status.busy)
        return;
    struct dg_fault cause;
    (void)dg_refuse_for_shutdown(&cause);
    DG_EACH (outer, &server->connections) {
        DG_EACH (inner, &DG_CONTAINER(outer, struct dg_connection, link)->requests) {
            dg_request_send_failure(DG_CONTAINER(inner, struct dg_request, link), &cause);
        }
    }
    dg_connections_flush(server);
    close_connections(server, &cause);
    dg_log("not waiting for the running batch");
    _exit(EXIT_SUCCESS);
}

static void stop_on_signal(uv_signal_t *handle, int number)
{
    (void)number;
    dg_log("stopping");
    dg_systemd_notify("STOPPING=1");
    uv_signal_stop(handle); /* so that a second one ends even a stuck driver */
    begin_stopping(handle->loop->data);
    uv_timer_start(&runner_of(handle->loop->data)->patience, abandon_batch, BATCH_PATIENCE_MS, 0);
}

static void preload_on_signal(uv_signal_t *handle, int number)
{
    (void)number;
    struct dg_server *server = handle->loop->data;
    if (server->engine)
        dg_engine_preload(server->engine);
}

static void tell_of_sleep(void *user, bool sleeps)
{
    struct dg_server *server = user;
    if (server->engine)
        dg_engine_sleep(server->engine, sleeps);
}

static void end_lingering(uv_timer_t *timer)
{
    close_handle((uv_handle_t *)timer, NULL);
}

static void adopt_reopened(struct dg_server *server, struct dg_load_command *command)
{
    dg_model_files_release(server->files);
    server->files = command->files;
    free(command);
}

static void read_mail(uv_async_t *handle)
{
    struct dg_server *server = handle->loop->data;
    struct dg_link notes;
    dg_list_init(&notes);
    dg_mailbox_collect(&server->mailbox, &notes, 0);
    for (struct dg_note *note; (note = dg_note_take(&notes));) {
        if (note->kind == DG_NOTE_COMMAND && !note->owner) {
            adopt_reopened(server, DG_CONTAINER(note, struct dg_load_command, note));
            continue;
        }
        if (note->kind != DG_NOTE_STOPPED) {
            dg_request_take_note(note);
            continue;
        }
        begin_stopping(server);
        /* The client that started the daemon may be about to send its request, and should learn the cause. */
        if (dg_engine_join(server->engine, &server->failure))
            uv_timer_start(&runner_of(server)->linger, end_lingering, LINGER_MS, 0);
        server->engine = NULL;
    }
    if (server->engine && dg_engine_sleeps(server->engine))
        dg_logind_allow_sleep(&runner_of(server)->logind);
}

static void wake_loop(void *user)
{
    struct dg_server *server = user;
    uv_async_send(&runner_of(server)->mail);
}

/* Sending once in each iteration of the loop puts a step's events, its wake and a response into one write. */
static void before_wait(uv_prepare_t *handle)
{
    struct dg_server *server = handle->loop->data;
    dg_connections_flush(server);
    bool lingers = server->connection_count && uv_is_active((uv_handle_t *)&runner_of(server)->linger);
    if (server->engine || server->in_flight.requests || lingers)
        return;
    struct dg_fault cause = server->failure;
    if (!cause.code)
        (void)dg_refuse_for_shutdown(&cause);
    close_connections(server, &cause);
    uv_walk(&server->loop, close_handle, NULL);
}

/* libuv starts its threads with the first work, and aborts if it cannot: better now than months on. */
static void start_pool(uv_work_t *work)
{
    (void)work;
}

/* Returns 0 or libuv's error. */
static int start_handles(struct dg_server *server)
{
    struct runner *runner = runner_of(server);
    uv_loop_t *loop = &server->loop;
    int cause = dg_acceptor_open(&runner->acceptor, loop, runner->listener->fd);
    cause = cause ? cause : uv_async_init(loop, &runner->mail, read_mail);
    cause = cause ? cause : uv_idle_init(loop, &server->catching_up);
    cause = cause ? cause : uv_timer_init(loop, &server->image_expiry);
    cause = cause ? cause : uv_timer_init(loop, &runner->report);
    cause = cause ? cause : uv_timer_init(loop, &runner->linger);
    cause = cause ? cause : uv_timer_init(loop, &runner->patience);
    cause = cause ? cause : uv_prepare_init(loop, &runner->before_wait);
    cause = cause ? cause : uv_prepare_start(&runner->before_wait, before_wait);
    cause = cause ? cause : uv_signal_init(loop, &runner->terminate);
    cause = cause ? cause : uv_signal_start(&runner->terminate, stop_on_signal, SIGTERM);
    cause = cause ? cause : uv_signal_init(loop, &runner->interrupt);
    cause = cause ? cause : uv_signal_start(&runner->interrupt, stop_on_signal, SIGINT);
    cause = cause ? cause : uv_signal_init(loop, &runner->preload);
    cause = cause ? cause : uv_signal_start(&runner->preload, preload_on_signal, SIGUSR1);
    return cause ? cause : uv_queue_work(loop, &runner->first_work, start_pool, NULL);
}

/* A client that is already waiting has caused this start, and may want only the status. */
static enum dg_engine_role choose_role(const struct dg_listener *listener)
{
    if (!listener->activated)
        return DG_ENGINE_PROGRAM;
    bool awaited = poll(&(struct pollfd){.fd = listener->fd, .events = POLLIN}, 1, 0) > 0;
    return awaited ? DG_ENGINE_ON_DEMAND : DG_ENGINE_SERVICE;
}

static int serve(struct dg_server *server, struct dg_error *error)
{
    struct runner *runner = runner_of(server);
    int cause = uv_loop_init(&server->loop);
    if (cause)
        return dg_fail(error, DG_INTERNAL, "cannot make an event loop: %s", uv_strerror(cause));
    server->loop.data = server;
    cause = start_handles(server);
    if (cause) {
        dg_error_set(error, DG_INTERNAL, "cannot start the event loop: %s", uv_strerror(cause));
    } else {
        dg_log("listening at %s", runner->listener->path);
        server->engine = dg_engine_start(&server->settings, server->files, choose_role(runner->listener),
                                         &server->mailbox, error);
    }
    bool started = server->engine != NULL;
    if (!started) {
        dg_acceptor_close(&runner->acceptor);
        uv_walk(&server->loop, close_handle, NULL);
    } else {
        dg_engine_follow_file(server->engine);
        if (dg_systemd_supervises()) {
            report(&runner->report);
            dg_logind_open(&runner->logind, &server->loop, tell_of_sleep, server);
        }
    }
    uv_run(&server->loop, UV_RUN_DEFAULT);
    dg_logind_close(&runner->logind);
    uv_loop_close(&server->loop);
    if (server->failure.code)
        return dg_fail(error, DG_INTERNAL, "%s", server->failure.message);
    return started ? 0 : -1;
}

int dg_server_run(struct dg_listener *listener, const struct dg_method *methods, const struct dg_flags *flags,
                  const struct dg_settings *settings, struct dg_model_files *files, struct dg_error *error)
{
    struct runner runner = {
        .server = {.methods = methods,
                   .shared = {.flags = flags, .anchors.lock = PTHREAD_MUTEX_INITIALIZER},
                   .settings = *settings,
                   .files = files,
                   .started_ms = dg_now_ms()},
        .listener = listener,
    };
    struct dg_server *server = &runner.server;
    dg_watchdog_init(&runner.watchdog);
    dg_list_init(&server->accounts);
    dg_list_init(&server->awaiting_pool);
    dg_list_init(&server->connections);
    dg_list_init(&server->unflushed);
    dg_mailbox_init(&server->mailbox, wake_loop, server);

    bool listening = listener->activated || !dg_listener_open(listener, settings->socket, error);
    int result = listening ? serve(server, error) : -1;
    dg_mailbox_destroy(&server->mailbox);
    dg_model_files_release(server->files);
    return result;
}
