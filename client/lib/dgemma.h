/* libdgemma: the C client of dgemmad. C99; link with `pkg-config --libs dgemma`.
 *
 *     dgemma_error *error = NULL;
 *     dgemma_client *client = dgemma_connect(NULL, &error);
 *     char *answer = client ? dgemma_ask(client, "Count from 7 to 45", &error) : NULL;
 *
 * A client is for one thread at a time; separate clients share nothing. Messages and errors belong to the
 * caller, and may outlive their client. The library starts no thread, and neither handles nor raises signals.
 * Every function that frees accepts NULL. */
#ifndef DGEMMA_H
#define DGEMMA_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif
#ifdef __GNUC__
#pragma GCC visibility push(default)
#endif

typedef struct dgemma_client dgemma_client;
typedef struct dgemma_error dgemma_error;
typedef struct dgemma_message dgemma_message;
typedef struct dgemma_options dgemma_options;
typedef struct dgemma_value dgemma_value;

/* The library's release, such as "0.2.0". */
const char *dgemma_version(void);

/* ---- Errors ----
 * A function that fails stores a new error in `*error`, unless `error` is NULL. */

/* One of the daemon's codes ("bad_request", "busy", ...) or one of the library's: "no_daemon",
 * "disconnected" and "bad_reply". */
const char *dgemma_error_code(const dgemma_error *error);
const char *dgemma_error_message(const dgemma_error *error);
void dgemma_error_free(dgemma_error *error);

/* ---- Connecting ---- */

/* Later releases add fields at the end, and zero always means the default:
 *     struct dgemma_settings settings = {.size = sizeof settings, .name = "my editor"}; */
struct dgemma_settings {
    size_t size;
    const char *socket;      /* NULL: $DGEMMA_SOCKET if set, else the user's daemon and then the system's */
    const char *name;        /* what `dgemma top` calls this client */
    int timeout_ms;          /* for the daemon's greeting; 0 is 30 seconds, and -1 no limit */
    int no_ring;             /* nonzero: get events on the socket, not through shared memory */
    const char *cache_space; /* share cached prompts only with this user's clients that give the same name */
};

/* Connects and says hello. `settings` may be NULL. Returns NULL on failure. */
dgemma_client *dgemma_connect(const struct dgemma_settings *settings, dgemma_error **error);

/* The daemon cancels whatever is still running. */
void dgemma_close(dgemma_client *client);

/* The result of `hello`: the model, the methods and the limits. Lives as long as the client. */
const dgemma_value *dgemma_hello(const dgemma_client *client);

/* False when it was declined, or cannot cross the socket, as with one that ssh forwards. */
bool dgemma_uses_ring(const dgemma_client *client);

/* ---- Options ----
 * A request's map of options, written from start to end. Inside a map each value needs a key; inside a list
 * the key is NULL. Everything is copied. A mistake or a lack of memory is remembered, and fails the request
 * that is made with these options. They can be sent any number of times, and added to in between. */

dgemma_options *dgemma_options_new(void); /* NULL without memory */
void dgemma_options_free(dgemma_options *options);

void dgemma_put_nil(dgemma_options *options, const char *key);
void dgemma_put_bool(dgemma_options *options, const char *key, bool value);
void dgemma_put_int(dgemma_options *options, const char *key, int64_t value);
void dgemma_put_uint(dgemma_options *options, const char *key, uint64_t value);
void dgemma_put_double(dgemma_options *options, const char *key, double value);
void dgemma_put_string(dgemma_options *options, const char *key, const char *string); /* NULL is nil */
void dgemma_put_text(dgemma_options *options, const char *key, const char *text, size_t length);
void dgemma_put_bytes(dgemma_options *options, const char *key, const void *bytes, size_t size);
void dgemma_put_value(dgemma_options *options, const char *key, const dgemma_value *value);
void dgemma_begin_list(dgemma_options *options, const char *key);
void dgemma_begin_map(dgemma_options *options, const char *key);
void dgemma_end(dgemma_options *options);

/* ---- Values ----
 * A value lives as long as its message. NULL stands for nil and for an absent value, and every function
 * accepts it, so look-ups chain. Reading a value as the wrong type gives NULL, false, 0 or "". */

enum dgemma_type {
    DGEMMA_NIL,
    DGEMMA_BOOL,
    DGEMMA_INT,
    DGEMMA_DOUBLE,
    DGEMMA_TEXT,
    DGEMMA_LIST,
    DGEMMA_MAP,
    DGEMMA_BYTES
};

enum dgemma_type dgemma_type_of(const dgemma_value *value);
const dgemma_value *dgemma_get(const dgemma_value *map, const char *key);
size_t dgemma_count(const dgemma_value *container); /* a list's items or a map's pairs */
const dgemma_value *dgemma_at(const dgemma_value *container, size_t index);
const dgemma_value *dgemma_key_at(const dgemma_value *map, size_t index);
bool dgemma_bool(const dgemma_value *value);
int64_t dgemma_int(const dgemma_value *value);
uint64_t dgemma_uint(const dgemma_value *value);
double dgemma_double(const dgemma_value *value); /* integers too */

/* Terminated, but may also hold NUL. `length` may be NULL. */
const char *dgemma_text(const dgemma_value *value, size_t *length);

/* Pixels or sound, at any alignment. `size` may be NULL. */
const void *dgemma_bytes(const dgemma_value *value, size_t *size);

/* Whether the value is exactly this string. */
bool dgemma_is(const dgemma_value *value, const char *string);

/* ---- Messages ----
 * A request yields any number of events and then exactly one result or failure. */

enum dgemma_kind { DGEMMA_EVENT, DGEMMA_RESULT, DGEMMA_FAILURE };

enum dgemma_kind dgemma_message_kind(const dgemma_message *message);
uint32_t dgemma_message_id(const dgemma_message *message); /* of its request */

/* The event, the result, or the failure's {code, message}. */
const dgemma_value *dgemma_message_value(const dgemma_message *message);
void dgemma_message_free(dgemma_message *message);

/* ---- Blocking calls ---- */

/* The answer to one chat turn, with the daemon's defaults. The caller passes it to free(). */
char *dgemma_ask(dgemma_client *client, const char *prompt, dgemma_error **error);

/* Runs a method and returns its result, or NULL when it failed. `options` may be NULL.
 * Messages of other requests in flight are kept for dgemma_next(). */
dgemma_message *dgemma_call(dgemma_client *client, const char *method, const dgemma_options *options,
                            dgemma_error **error);

/* Sees an event, which is freed afterwards. Returning false cancels the request; its last events still come.
 */
typedef bool dgemma_event_handler(const dgemma_value *event, void *context);

/* As dgemma_call(), for a request whose options have `stream` set. */
dgemma_message *dgemma_stream(dgemma_client *client, const char *method, const dgemma_options *options,
                              dgemma_event_handler *handler, void *context, dgemma_error **error);

/* ---- Event loops ---- */

/* Starts a request without blocking. Returns its id, or 0 on failure. */
uint32_t dgemma_send(dgemma_client *client, const char *method, const dgemma_options *options,
                     dgemma_error **error);

/* Asks the daemon to end a request, without blocking. The request still gets its result. Returns 0 or -1. */
int dgemma_cancel(dgemma_client *client, uint32_t id, dgemma_error **error);

/* Readable for as long as dgemma_next() has something to do, sending included. Only poll it. */
int dgemma_fd(const dgemma_client *client);

/* Takes the next message of any request, waiting up to `timeout_ms` (-1: no limit).
 * Returns 1 with a message; 0 when the time passed or a signal handler ran; -1 when the connection is lost,
 * after every message that came before that. A lost connection ends all its requests, and stays lost. */
int dgemma_next(dgemma_client *client, dgemma_message **message, int timeout_ms, dgemma_error **error);

#ifdef __GNUC__
#pragma GCC visibility pop
#endif
#ifdef __cplusplus
}
#endif
#endif
