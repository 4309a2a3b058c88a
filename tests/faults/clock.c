/* With $DG_CLOCK_RATE, the daemon's own clock and timers run so many times as fast. */
#include <stdlib.h>
#include <uv.h>

#include "tests/faults/switchboard.h"

static uint64_t rate(void)
{
    const char *text = getenv("DG_CLOCK_RATE");
    return text ? strtoull(text, NULL, 10) : 1;
}

WRAP(int, clock_gettime, clockid_t clock, struct timespec *now)
{
    int result = __real_clock_gettime(clock, now);
    uint64_t nanoseconds = now->tv_nsec * rate();
    now->tv_sec = (time_t)(now->tv_sec * rate() + nanoseconds / 1000000000);
    now->tv_nsec = (long)(nanoseconds % 1000000000);
    return result;
}

WRAP(int, uv_timer_start, uv_timer_t *timer, uv_timer_cb expired, uint64_t first_ms, uint64_t repeat_ms)
{
    return __real_uv_timer_start(timer, expired, first_ms / rate(), repeat_ms / rate());
}
