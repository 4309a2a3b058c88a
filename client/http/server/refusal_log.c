#include "client/http/server/refusal_log.h"

#include <pthread.h>
#include <string.h>

#include "base/clock.h"
#include "client/common/output.h"

/* Anyone who reaches the port can be refused, and must not be able to fill the disk. */
enum { MOST_LINES = 100, PERIOD_MS = 10000 };

/* A message has the client's words only in quotes, or as keys in the path that one of the daemon's starts
 * with. */
static size_t harmless_length(const struct dg_http_error *error)
{
    const char *message = error->message, *quote = strstr(message, " '");
    size_t length = strcspn(message, "\""), word = strcspn(message, " .");
    if (!error->param[0] && message[word] == '.')
        return word;
    return quote && (size_t)(quote - message) < length ? (size_t)(quote - message) : length;
}

void dg_log_refusal(const char *line, const struct dg_http_error *error, bool was_read)
{
    static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER; /* for these two */
    static double since_ms;
    static unsigned lines;
    size_t length = was_read ? harmless_length(error) : strlen(error->message);
    char text[sizeof error->message + 200];
    snprintf(text, sizeof text, "%s: %u %s: %.*s%s", line, error->status, error->code, (int)length,
             error->message, error->message[length] ? "..." : "");
    for (char *at = text; (at = strchr(at, '\n'));)
        *at = ' ';

    pthread_mutex_lock(&lock);
    if (dg_now_ms() - since_ms > PERIOD_MS) {
        since_ms = dg_now_ms();
        lines = 0;
    }
    unsigned number = ++lines;
    pthread_mutex_unlock(&lock);

    flockfile(stderr);
    if (number <= MOST_LINES)
        dg_say("%s", text);
    else if (number == MOST_LINES + 1)
        dg_say("too many refusals; for up to %d s only /metrics counts them", PERIOD_MS / 1000);
    funlockfile(stderr);
}
