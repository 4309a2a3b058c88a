/* The blocking calls. */
#include <string.h>

#include "client/lib/internal.h"

dgemma_message *dg_result_or_raise(dgemma_message *response, dgemma_error **error)
{
    if (!response || response->kind != DGEMMA_FAILURE)
        return response;
    const dgemma_value *failure = dgemma_message_value(response);
    dg_raise(error, dgemma_text(dgemma_get(failure, "code"), NULL), "%s",
             dgemma_text(dgemma_get(failure, "message"), NULL));
    dgemma_message_free(response);
    return NULL;
}

dgemma_message *dgemma_stream(dgemma_client *client, const char *method, const dgemma_options *options,
                              dgemma_event_handler *handler, void *context, dgemma_error **error)
{
    uint32_t id = dgemma_send(client, method, options, error);
    if (!id)
        return NULL;
    bool cancelled = false;
    for (;;) {
        dgemma_message *message = dg_client_await(client, id, -1, error);
        if (!message || message->kind != DGEMMA_EVENT)
            return dg_result_or_raise(message, error);
        if (handler && !handler(dgemma_message_value(message), context) && !cancelled)
            cancelled = dgemma_cancel(client, id, NULL) == 0;
        dgemma_message_free(message);
    }
}

dgemma_message *dgemma_call(dgemma_client *client, const char *method, const dgemma_options *options,
                            dgemma_error **error)
{
    return dgemma_stream(client, method, options, NULL, NULL, error);
}

char *dgemma_ask(dgemma_client *client, const char *prompt, dgemma_error **error)
{
    dgemma_options *options = dgemma_options_new();
    if (!options) {
        dg_raise_no_memory(error);
        return NULL;
    }
    dgemma_begin_list(options, "messages");
    dgemma_begin_map(options, NULL);
    dgemma_put_string(options, "role", "user");
    dgemma_put_string(options, "content", prompt);
    dgemma_end(options);
    dgemma_end(options);
    dgemma_message *result = dgemma_call(client, "generate", options, error);
    dgemma_options_free(options);
    if (!result)
        return NULL;
    char *answer = strdup(dgemma_text(dgemma_get(dgemma_message_value(result), "text"), NULL));
    dgemma_message_free(result);
    if (!answer)
        dg_raise_no_memory(error);
    return answer;
}
