/* The fast CPU back end: threads and SIMD, straight from the mapped weights. */
#ifndef DG_CPU_FAST_H
#define DG_CPU_FAST_H

#include "model/backend.h"

enum { DG_MAX_THREADS = 1024 };

struct dg_fast_options {
    uint32_t threads; /* 0 for one on each core that this process may use */
    const char *isa;  /* a name from cpu/isa.h; NULL for the fastest that runs here */
};

/* Returns NULL on failure. */
struct dg_backend *dg_fast_open(const struct dg_fast_options *options, struct dg_error *error);

#endif
