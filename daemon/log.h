/* The daemon's log, on standard error, and its clock. Any thread. The log never holds a user's text. */
#ifndef DG_DAEMON_LOG_H
#define DG_DAEMON_LOG_H

#include <stdint.h>

__attribute__((format(printf, 1, 2))) void dg_log(const char *format, ...);

/* Milliseconds on the monotonic clock. */
double dg_now_ms(void);

static inline double dg_gib(uint64_t bytes)
{
    return (double)bytes / (1 << 30);
}

#endif
