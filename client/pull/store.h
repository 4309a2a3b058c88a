/* Bringing a model's files into a folder. */
#ifndef DG_CLIENT_PULL_STORE_H
#define DG_CLIENT_PULL_STORE_H

#include "client/pull/catalog.h"

/* Keeps files that are right already, takes other programs' copies, and downloads the rest. Complains and
 * returns -1 on failure. */
int dg_store_model(struct dg_hub *hub, const char *folder, const struct dg_remote_file *files, size_t count);

#endif
