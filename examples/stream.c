/* Prints a reply as it comes. */
#include <dgemma.h>
#include <stdio.h>

static bool print_text(const dgemma_value *event, void *stream)
{
    if (dgemma_is(dgemma_get(event, "type"), "text"))
        fputs(dgemma_text(dgemma_get(event, "text"), NULL), stream);
    return true; /* false would cancel */
}

int main(void)
{
    dgemma_client *client = dgemma_connect(NULL, NULL);
    dgemma_options *options = dgemma_options_new();
    if (!client || !options)
        return 1;
    dgemma_put_bool(options, "stream", true);
    dgemma_begin_list(options, "messages");
    dgemma_begin_map(options, NULL);
    dgemma_put_string(options, "role", "user");
    dgemma_put_string(options, "content", "Count from 7 to 12");
    dgemma_end(options);
    dgemma_end(options);

    dgemma_message *result = dgemma_stream(client, "generate", options, print_text, stdout, NULL);
    if (!result)
        return 1;
    const dgemma_value *usage = dgemma_get(dgemma_message_value(result), "usage");
    printf("\n%d steps\n", (int)dgemma_int(dgemma_get(usage, "steps")));
    dgemma_message_free(result);
    dgemma_options_free(options);
    dgemma_close(client);
    return 0;
}
