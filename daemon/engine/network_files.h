/* The networks beside the language model, and their files. The files are opened with the model's, and are
 * read-only, so any thread may use them. No weight is read before a network's first job.
 *
 * To add a network: a name in `enum dg_network_id` and a setting, in daemon/common/settings; a row in
 * network_table.c; and a job, as net_job.h describes. */
#ifndef DG_DAEMON_ENGINE_NETWORK_FILES_H
#define DG_DAEMON_ENGINE_NETWORK_FILES_H

#include "daemon/common/fault.h"
#include "daemon/common/settings.h"
#include "model/gemma/model.h"
#include "model/nn/nn.h"

struct dg_network_file;

/* Functions that return a pointer give NULL on failure. */
struct dg_network_kind {
    const char *name;    /* of its setting, in `status`, and for `dgemma pull` */
    const char *purpose; /* as in "no network is set up to ..." */

    /* Whether the language model's file holds it, so that it needs no setting. May be NULL. */
    bool (*is_inside)(const struct dg_gguf *model_file);

    /* Checks the file, and returns what requests need to know of it, such as its sizes or its voices. */
    void *(*read)(const struct dg_gguf *file, const struct dg_model *model, struct dg_error *error);
    void (*forget)(void *description);

    /* Declares its weights, and returns what its jobs' steps are given. It is closed before `nn`. */
    void *(*open)(struct dg_nn *nn, const struct dg_network_file *file, struct dg_error *error);
    void (*close)(void *network);

    /* The device memory that its largest job takes, beside dg_nn_bytes(). Returns 0 or -1. */
    int (*measure)(uint64_t *bytes, struct dg_nn *nn, void *network, struct dg_error *error);
};

extern const struct dg_network_kind DG_NETWORKS[DG_NETWORK_COUNT];

struct dg_network_file {
    const struct dg_network_kind *kind;
    bool configured;
    struct dg_gguf *own;        /* NULL if it is inside the model's file */
    const struct dg_gguf *gguf; /* either */
    void *description;          /* from read(); NULL unless the network can be used */
    struct dg_error failure;    /* why a configured one cannot */
};

/* A file that cannot be used is logged, and fails only the requests that need it. */
void dg_network_files_open(struct dg_network_file files[DG_NETWORK_COUNT], const struct dg_settings *settings,
                           const struct dg_model *model);
/* Accepts zeros. */
void dg_network_files_close(struct dg_network_file files[DG_NETWORK_COUNT]);

bool dg_network_file_same(const struct dg_network_file *a, const struct dg_network_file *b);
bool dg_network_files_same(const struct dg_network_file a[DG_NETWORK_COUNT],
                           const struct dg_network_file b[DG_NETWORK_COUNT]);

/* Refuses a request for a network that cannot be used, with the way to get one. */
int dg_network_require(const struct dg_network_file *file, struct dg_fault *fault);

#endif
