/* The server's life, and which handler takes a message. */
#include "client/lsp/server.h"

#include <string.h>
#include <unistd.h>

enum { INCREMENTAL_SYNC = 2 };

bool dg_lsp_editor_has(const struct dg_lsp_server *server, const char *capability)
{
    const json_t *value = dg_rpc_get(server->capabilities, capability);
    return json_is_true(value) || json_is_object(value);
}

/* Any other number may be from another machine or container. */
void dg_lsp_watch_editor(struct dg_lsp_server *server, const json_t *process)
{
    pid_t parent = getppid();
    if (json_integer_value(process) == parent)
        server->parent = parent;
}

static void initialize(struct dg_lsp_server *server, json_t *id, const json_t *params)
{
    server->state = DG_LSP_RUNNING;
    dg_lsp_watch_editor(server, json_object_get(params, "processId"));
    server->capabilities = json_incref(json_object_get(params, "capabilities"));
    json_t *offer = json_pack("{ss s{sb si}}", "positionEncoding", "utf-16", "textDocumentSync", "openClose",
                              true, "change", INCREMENTAL_SYNC);
    const char *completion = server->completion;
    if (strcmp(completion, "auto") == 0)
        completion = dg_lsp_editor_has(server, "textDocument.inlineCompletion") ? "inline" : "plain";
    if (strcmp(completion, "none") != 0)
        json_object_set_new(offer,
                            strcmp(completion, "plain") ? "inlineCompletionProvider" : "completionProvider",
                            json_object());
    if (dg_lsp_editor_has(server, "workspace.applyEdit")) {
        json_object_set_new(offer, "codeActionProvider",
                            dg_lsp_editor_has(server, "textDocument.codeAction.codeActionLiteralSupport")
                                ? json_pack("{s[ss]}", "codeActionKinds", "quickfix", "refactor.rewrite")
                                : json_true());
        json_object_set_new(offer, "executeCommandProvider", json_pack("{s[s]}", "commands", DG_LSP_COMMAND));
    }
    dg_rpc_reply(id, json_pack("{so s{ss ss}}", "capabilities", offer, "serverInfo", "name", "dgemma",
                               "version", dgemma_version()));
}

static void shut_down(struct dg_lsp_server *server, json_t *id, const json_t *params)
{
    (void)params;
    dg_lsp_stop_all(server, NULL, DG_RPC_CANCELLED, "the server is shutting down");
    server->state = DG_LSP_SHUT_DOWN;
    dg_rpc_reply(id, NULL);
}

static void cancel(struct dg_lsp_server *server, int kind, const json_t *id)
{
    struct dg_lsp_job *job = dg_lsp_job_with(server, kind, id);
    if (job)
        dg_lsp_stop(server, job, DG_RPC_CANCELLED, "cancelled");
}

static void cancel_request(struct dg_lsp_server *server, json_t *id, const json_t *params)
{
    (void)id;
    cancel(server, DG_LSP_COMPLETION, json_object_get(params, "id"));
}

static void cancel_progress(struct dg_lsp_server *server, json_t *id, const json_t *params)
{
    (void)id;
    cancel(server, DG_LSP_EDIT, json_object_get(params, "token"));
}

struct method {
    const char *name;
    dg_lsp_handler *handle;
};

static const struct method requests[] = {
    {"initialize", initialize},
    {"shutdown", shut_down},
    {"textDocument/completion", dg_lsp_complete},
    {"textDocument/inlineCompletion", dg_lsp_complete_inline},
    {"textDocument/codeAction", dg_lsp_offer_actions},
    {"workspace/executeCommand", dg_lsp_execute},
    {0},
};

static const struct method notifications[] = {
    {"$/cancelRequest", cancel_request},     {"window/workDoneProgress/cancel", cancel_progress},
    {"textDocument/didOpen", dg_lsp_open},   {"textDocument/didChange", dg_lsp_change},
    {"textDocument/didClose", dg_lsp_close}, {0},
};

static dg_lsp_handler *find(const struct method *methods, const char *name)
{
    while (methods->name && strcmp(methods->name, name) != 0)
        methods++;
    return methods->handle;
}

static void take_request(struct dg_lsp_server *server, json_t *id, const char *method, const json_t *params)
{
    dg_lsp_handler *handle = find(requests, method);
    if (server->state == DG_LSP_NEW && handle != initialize)
        dg_rpc_fail(id, DG_RPC_NOT_INITIALIZED, "the first request must be initialize");
    else if (server->state == DG_LSP_SHUT_DOWN)
        dg_rpc_fail(id, DG_RPC_INVALID_REQUEST, "the server has been shut down");
    else if (server->state == DG_LSP_RUNNING && handle == initialize)
        dg_rpc_fail(id, DG_RPC_INVALID_REQUEST, "initialize may be sent only once");
    else if (!handle)
        dg_rpc_fail(id, DG_RPC_METHOD_NOT_FOUND, "dgemma has no such method");
    else
        handle(server, id, params);
}

static void take_notification(struct dg_lsp_server *server, const char *method, const json_t *params)
{
    dg_lsp_handler *handle = find(notifications, method);
    if (strcmp(method, "exit") == 0)
        server->exited = true;
    else if (handle && server->state == DG_LSP_RUNNING)
        handle(server, NULL, params);
}

void dg_lsp_unreadable(struct dg_lsp_server *server, const char *problem)
{
    dg_lsp_doubt_files(server); /* it may have been a change to any of them */
    dg_rpc_fail(NULL, DG_RPC_PARSE_ERROR, problem);
}

void dg_lsp_receive(struct dg_lsp_server *server, const char *body, size_t size)
{
    json_error_t error;
    json_t *message = dg_rpc_parse(body, size, &error);
    json_t *id = json_object_get(message, "id"), *params = json_object_get(message, "params");
    const char *method = json_string_value(json_object_get(message, "method"));
    bool identified = json_is_integer(id) || json_is_string(id);
    if (!message)
        dg_lsp_unreadable(server, error.text);
    else if (method && identified)
        take_request(server, id, method, params);
    else if (method && !id)
        take_notification(server, method, params);
    else if (!method && (json_object_get(message, "result") || json_object_get(message, "error")))
        dg_lsp_take_response(server, message);
    else
        dg_rpc_fail(identified ? id : NULL, DG_RPC_INVALID_REQUEST,
                    "a request needs a method, and an id that is an integer or a string");
    json_decref(message);
}
