/* The repository's models. Functions complain and return NULL when they fail. */
#ifndef DG_CLIENT_PULL_CATALOG_H
#define DG_CLIENT_PULL_CATALOG_H

#include <jansson.h>

#include "client/pull/hub.h"

/* Its strings belong to the catalog. */
struct dg_remote_file {
    const char *path; /* in the repository */
    const char *name; /* its last part */
    const char *sha256;
    uint64_t size;
};

/* An object of models, each one GGUF file or a split set, by their paths less the ending. */
json_t *dg_catalog_fetch(struct dg_hub *hub);
void dg_catalog_print(json_t *catalog, FILE *out);

/* The files, in order, of the one model with this quant or file name. The caller frees the array. */
struct dg_remote_file *dg_catalog_choose(json_t *catalog, const char *wanted, size_t *count);

#endif
