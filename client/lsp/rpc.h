/* JSON-RPC messages. Those for the editor go to standard output. */
#ifndef DG_CLIENT_LSP_RPC_H
#define DG_CLIENT_LSP_RPC_H

#include <jansson.h>

enum dg_rpc_code {
    DG_RPC_PARSE_ERROR = -32700,
    DG_RPC_INVALID_REQUEST = -32600,
    DG_RPC_METHOD_NOT_FOUND = -32601,
    DG_RPC_INVALID_PARAMS = -32602,
    DG_RPC_NOT_INITIALIZED = -32002,
    DG_RPC_REQUEST_FAILED = -32803,
    DG_RPC_CONTENT_MODIFIED = -32801,
    DG_RPC_CANCELLED = -32800,
};

/* Editors send whatever their buffers hold, so invalid bytes and lone surrogates become U+FFFD. */
json_t *dg_rpc_parse(const char *body, size_t size, json_error_t *error);

/* The member at a path such as "range.start", or NULL. */
json_t *dg_rpc_get(const json_t *object, const char *path);

/* These take over `result` and `params`. A NULL `id` is null, but makes dg_rpc_send() a notification. */
void dg_rpc_reply(json_t *id, json_t *result);
void dg_rpc_fail(json_t *id, enum dg_rpc_code code, const char *message);
void dg_rpc_send(json_t *id, const char *method, json_t *params);

/* Shows the user a warning. */
__attribute__((format(printf, 1, 2))) void dg_rpc_warn(const char *format, ...);

#endif
