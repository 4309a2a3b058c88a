#include "daemon/engine/network_files.h"

#include "daemon/common/log.h"

static void open_file(struct dg_network_file *file, const char *path, const struct dg_model *model)
{
    const struct dg_network_kind *kind = file->kind;
    file->configured = *path || (kind->is_inside && kind->is_inside(model->file));
    if (!file->configured)
        return;
    file->own = *path ? dg_gguf_open(path, &file->failure) : NULL;
    file->gguf = *path ? file->own : model->file;
    if (file->gguf)
        file->description = kind->read(file->gguf, model, &file->failure);
    if (file->description)
        return;
    if (file->own)
        dg_gguf_blame(&file->failure, path);
    dg_log_warning("%s is off: %s", kind->name, file->failure.message);
}

void dg_network_files_open(struct dg_network_file files[DG_NETWORK_COUNT], const struct dg_settings *settings,
                           const struct dg_model *model)
{
    for (int id = 0; id < DG_NETWORK_COUNT; id++) {
        files[id] = (struct dg_network_file){.kind = &DG_NETWORKS[id]};
        open_file(&files[id], settings->networks[id], model);
    }
}

void dg_network_files_close(struct dg_network_file files[DG_NETWORK_COUNT])
{
    for (int id = 0; id < DG_NETWORK_COUNT; id++) {
        if (files[id].description)
            files[id].kind->forget(files[id].description);
        dg_gguf_close(files[id].own);
    }
}

bool dg_network_file_same(const struct dg_network_file *a, const struct dg_network_file *b)
{
    if (a->description && b->description)
        return dg_gguf_same(a->gguf, b->gguf);
    return !a->description && !b->description && !strcmp(a->failure.message, b->failure.message);
}

bool dg_network_files_same(const struct dg_network_file a[DG_NETWORK_COUNT],
                           const struct dg_network_file b[DG_NETWORK_COUNT])
{
    for (int id = 0; id < DG_NETWORK_COUNT; id++)
        if (!dg_network_file_same(&a[id], &b[id]))
            return false;
    return true;
}

int dg_network_require(const struct dg_network_file *file, struct dg_fault *fault)
{
    const char *name = file->kind->name;
    if (file->description)
        return 0;
    if (!file->configured)
        return dg_refuse(fault, DG_CODE_UNSUPPORTED, "no network is set up to %s: run `dgemma pull %s`",
                         file->kind->purpose, name);
    return dg_refuse(fault, DG_CODE_LOAD_FAILED,
                     "the %s network cannot be used: %.360s; mend that and run `dgemma reload`, or run "
                     "`dgemma pull %s`",
                     name, file->failure.message, name);
}
