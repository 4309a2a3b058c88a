/* The one progress line on standard error: a bar on a terminal, and a line for each tenth elsewhere. */
#ifndef DG_CLIENT_PULL_PROGRESS_H
#define DG_CLIENT_PULL_PROGRESS_H

#include <stdint.h>

/* `verb` must outlive the line. */
void dg_progress_begin(const char *verb, uint64_t done, uint64_t total);
void dg_progress_show(uint64_t done);

/* Makes way for a message. Keeps errno. Showing may go on afterwards. */
void dg_progress_end(void);

#endif
