/* Runs three requests at once from a poll() loop. */
#include <dgemma.h>
#include <poll.h>
#include <stdio.h>

int main(void)
{
    struct dgemma_settings settings = {.size = sizeof settings, .name = "example"};
    dgemma_client *client = dgemma_connect(&settings, NULL);
    dgemma_options *options = dgemma_options_new();
    if (!client || !options)
        return 1;
    dgemma_put_string(options, "text", "Count from 7 to 12");
    int running = 0;
    for (int i = 0; i < 3; i++)
        running += dgemma_send(client, "tokenize", options, NULL) != 0;

    struct pollfd source = {.fd = dgemma_fd(client), .events = POLLIN};
    while (running && poll(&source, 1, -1) > 0) {
        dgemma_message *message;
        int status = dgemma_next(client, &message, 0, NULL);
        if (status < 0)
            return 1;
        if (status > 0 && dgemma_message_kind(message) != DGEMMA_EVENT) {
            const dgemma_value *tokens = dgemma_get(dgemma_message_value(message), "tokens");
            printf("request %u: %zu tokens\n", (unsigned)dgemma_message_id(message), dgemma_count(tokens));
            running--;
        }
        dgemma_message_free(message);
    }
    dgemma_options_free(options);
    dgemma_close(client);
    return running;
}
