/* Keeping copies of the editor's documents, and their jobs in step with them. */
#include <stdlib.h>

#include "client/lsp/server.h"

static const char lost_change[] = "a change to the file could not be read; close it and open it again";
static const char lone_return[] =
    "the file has had a carriage return without a line feed, and editors count such lines differently";

struct dg_lsp_file *dg_lsp_file_of(struct dg_lsp_server *server, json_t *id, const json_t *params)
{
    const json_t *uri = dg_rpc_get(params, "textDocument.uri");
    struct dg_lsp_file *file = LIST_FIRST(&server->files);
    while (file && !json_equal(file->uri, uri))
        file = LIST_NEXT(file, link);
    if (!file && id)
        dg_rpc_fail(id, DG_RPC_INVALID_PARAMS, "textDocument.uri names no open document");
    return file;
}

static bool has_lone_return(const struct dg_buffer *text, size_t start, size_t end)
{
    for (size_t at = start; at < end; at++)
        if (text->data[at] == '\r' && (at + 1 == text->size || text->data[at + 1] != '\n'))
            return true;
    return false;
}

/* Moves a span of whole lines with a change. Returns false if they are no longer the same lines. */
static bool follow(struct dg_span *lines, const struct dg_buffer *text, struct dg_span removed, size_t added)
{
    if (removed.end <= lines->start) {
        lines->start = lines->start - removed.end + removed.start + added;
        lines->end = lines->end - removed.end + removed.start + added;
    } else if (removed.start < lines->end) {
        return false;
    }
    return dg_text_line(text, lines->start).start == lines->start &&
           dg_text_line(text, lines->end).end == lines->end;
}

static void apply(struct dg_lsp_server *server, struct dg_lsp_file *file, const json_t *event)
{
    struct dg_span removed;
    size_t added;
    if (!dg_text_change(&file->text, event, &removed, &added)) {
        file->doubt = lost_change;
        return;
    }
    if (!json_is_object(json_object_get(event, "range")))
        file->doubt = has_lone_return(&file->text, 0, file->text.size) ? lone_return : NULL;
    else if (has_lone_return(&file->text, removed.start - (removed.start > 0), removed.start + added))
        file->doubt = lone_return;
    if (!added && removed.start == removed.end)
        return;
    file->revision = ++server->serial;
    for (struct dg_lsp_job *job = LIST_FIRST(&server->jobs), *next; job; job = next) {
        next = LIST_NEXT(job, link);
        if (job->file == file &&
            !(job->kind == DG_LSP_EDIT && follow(&job->span, &file->text, removed, added)))
            dg_lsp_stop(server, job, DG_RPC_CONTENT_MODIFIED, "the text changed meanwhile");
    }
}

void dg_lsp_change(struct dg_lsp_server *server, json_t *id, const json_t *params)
{
    struct dg_lsp_file *file = dg_lsp_file_of(server, id, params);
    if (!file)
        return;
    const json_t *events = json_object_get(params, "contentChanges");
    const json_t *version = dg_rpc_get(params, "textDocument.version");
    for (size_t i = 0; i < json_array_size(events); i++)
        apply(server, file, json_array_get(events, i));
    file->version = json_integer_value(version);
    if (!json_is_array(events) || !json_is_integer(version))
        file->doubt = lost_change;
}

static void close_file(struct dg_lsp_server *server, struct dg_lsp_file *file)
{
    dg_lsp_stop_all(server, file, DG_RPC_CONTENT_MODIFIED, "the file was closed");
    LIST_REMOVE(file, link);
    json_decref(file->uri);
    dg_buffer_free(&file->text);
    free(file);
}

void dg_lsp_close(struct dg_lsp_server *server, json_t *id, const json_t *params)
{
    struct dg_lsp_file *file = dg_lsp_file_of(server, id, params);
    if (file)
        close_file(server, file);
}

void dg_lsp_open(struct dg_lsp_server *server, json_t *id, const json_t *params)
{
    dg_lsp_close(server, id, params);
    const json_t *item = json_object_get(params, "textDocument");
    json_t *uri = json_object_get(item, "uri");
    struct dg_lsp_file *file = json_is_string(uri) ? calloc(1, sizeof *file) : NULL;
    if (!file)
        return;
    file->uri = json_incref(uri);
    file->version = json_integer_value(json_object_get(item, "version"));
    file->revision = ++server->serial;
    LIST_INSERT_HEAD(&server->files, file, link);
    apply(server, file, item); /* with its `text` and no `range`, it reads as a change of everything */
}

void dg_lsp_doubt_files(struct dg_lsp_server *server)
{
    for (struct dg_lsp_file *file = LIST_FIRST(&server->files); file; file = LIST_NEXT(file, link))
        file->doubt = lost_change;
}

void dg_lsp_close_files(struct dg_lsp_server *server)
{
    for (struct dg_lsp_file *file = LIST_FIRST(&server->files), *next; file; file = next) {
        next = LIST_NEXT(file, link);
        close_file(server, file);
    }
}
