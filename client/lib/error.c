#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

#include "client/lib/internal.h"

struct dgemma_error {
    char code[64];
    char *message;
};

/* Reporting a lack of memory must not need any. */
static dgemma_error no_memory = {"out_of_memory", "the client is out of memory"};

void dg_raise_no_memory(dgemma_error **error)
{
    if (error)
        *error = &no_memory;
}

void dg_raise(dgemma_error **error, const char *code, const char *format, ...)
{
    if (!error)
        return;
    dgemma_error *made = malloc(sizeof *made);
    va_list arguments;
    va_start(arguments, format);
    if (made && vasprintf(&made->message, format, arguments) >= 0) {
        snprintf(made->code, sizeof made->code, "%s", code);
        *error = made;
    } else {
        free(made);
        dg_raise_no_memory(error);
    }
    va_end(arguments);
}

const char *dgemma_error_code(const dgemma_error *error)
{
    return error->code;
}

const char *dgemma_error_message(const dgemma_error *error)
{
    return error->message;
}

void dgemma_error_free(dgemma_error *error)
{
    if (!error || error == &no_memory)
        return;
    free(error->message);
    free(error);
}
