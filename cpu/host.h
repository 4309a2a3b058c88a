/* What the machine that we run on is and has. */
#ifndef DG_CPU_HOST_H
#define DG_CPU_HOST_H

#include "model/backend.h"

/* Sets `device`, `total_bytes` and `free_bytes`. */
void dg_host_describe(struct dg_backend *backend);

#endif
