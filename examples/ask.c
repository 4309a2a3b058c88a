/* Prints one answer. */
#include <dgemma.h>
#include <stdio.h>
#include <stdlib.h>

int main(void)
{
    dgemma_error *error = NULL;
    dgemma_client *client = dgemma_connect(NULL, &error);
    char *answer = client ? dgemma_ask(client, "Count from 7 to 12", &error) : NULL;
    int failed = !answer;
    if (failed)
        fprintf(stderr, "%s\n", dgemma_error_message(error));
    else
        puts(answer);
    free(answer);
    dgemma_error_free(error);
    dgemma_close(client);
    return failed;
}
