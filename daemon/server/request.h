/* The life of a request: checked, prepared by its method, perhaps run by the engine, and answered.
 * Loop thread only, except that a method's `prepare` may run on the pool. */
#ifndef DG_DAEMON_SERVER_REQUEST_H
#define DG_DAEMON_SERVER_REQUEST_H

#include "daemon/server/options.h"
#include "daemon/server/state.h"

struct dg_request {
    struct dg_link link, pool_link;
    struct dg_server *server;
    struct dg_charge charge;
    struct dg_connection *connection; /* NULL once the client has gone */
    uint64_t id;
    const struct dg_method *method;
    struct dg_frame frame;
    bool stream, cancelled;
    bool awaits_pool, on_pool, in_engine;
    bool too_slow;
    unsigned restarts; /* because the model's file changed under its job */
    double started_ms;
    uv_work_t work;

    /* What `prepare` may read. On the pool it touches neither the server nor the connection. */
    struct dg_shared *shared;
    struct dg_option_value options[DG_OPTION_COUNT];
    struct dg_model_files *files;
    struct dg_cache_space cache_space;
    uint32_t context;
    struct dg_request_defaults defaults;
    char tier[32];    /* these two only for DG_ON_POOL: the device's, or empty before it is opened */
    uint32_t threads; /* the setting */

    /* It leaves one of these. */
    struct dg_buffer response; /* begun already: it adds the result */
    struct dg_job *job;
    struct dg_load_command *command;
    struct dg_fault fault;
    struct dg_images images; /* of the prompt, until its job takes them */
    size_t job_bytes;        /* what the job takes in memory, such as its prompt and compiled schemas */
};

enum dg_thread_choice {
    DG_ON_LOOP, /* quick, and free to use the connection and the server */
    DG_BY_SIZE, /* on the pool if its frame is large */
    DG_ON_POOL,
};

struct dg_method {
    const char *name;
    int (*prepare)(struct dg_request *request); /* 0, or -1 with the request's fault set */
    uint64_t options;
    enum dg_thread_choice runs;
    enum { DG_PLAIN, DG_MAKES_JOB, DG_OWNER_ONLY } kind; /* only a job can be cancelled */
};

/* Takes over the frame, leaving it zeroed, unless the request is refused at once. */
void dg_request_start(struct dg_connection *connection, uint64_t id, struct dg_frame *frame);

struct dg_request *dg_request_find(const struct dg_connection *connection, uint64_t id);

/* Tells the client, and leaves the request as it is: another thread may be using it. */
void dg_request_send_failure(struct dg_request *request, const struct dg_fault *fault);

/* Returns whether there was anything to stop. The request is still answered. */
bool dg_request_cancel(struct dg_request *request);
/* Cancels it and cuts it off from its connection. It may be freed at once. */
void dg_request_abandon(struct dg_request *request);

/* For `prepare`: refuses a request that lacks the option. */
int dg_request_require(struct dg_request *request, enum dg_option option);
/* For `prepare`: makes `job`, which is NULL if memory ran out, the request's, and moves `prompt` and the
 * images into it. */
int dg_request_set_text_job(struct dg_request *request, struct dg_text_job *job, struct dg_tokens *prompt);

/* Likewise, for a method that has called dg_network_require(). */
int dg_request_set_net_job(struct dg_request *request, struct dg_net_job *job);

/* Acts on a note from the engine. */
void dg_request_take_note(struct dg_note *note);

#endif
