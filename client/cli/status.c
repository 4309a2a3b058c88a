#include <string.h>

#include "client/cli/daemon.h"
#include "client/cli/output.h"

enum { VALUE_COLUMN = 22, INDENT = 2 };

static const struct dg_flag flags[] = {
    {"json", 0, DG_FLAG_SWITCH, NULL, NULL, "print the daemon's answer as a JSON object"},
    {0},
};

static const struct dg_flag_group groups[] = {{"Options", flags}, {0}};

static void print_scalar(const dgemma_value *value, bool is_size)
{
    size_t length;
    const char *text = dgemma_text(value, &length);
    if (dgemma_type_of(value) == DGEMMA_TEXT)
        dg_print_text(stdout, text, length);
    else if (dgemma_type_of(value) == DGEMMA_BOOL)
        fputs(dgemma_bool(value) ? "yes" : "no", stdout);
    else if (is_size)
        fputs(dg_size_text(dgemma_uint(value)).text, stdout);
    else
        printf("%.*f", dgemma_type_of(value) == DGEMMA_DOUBLE ? 2 : 0, dgemma_double(value));
}

/* Walks whatever the daemon reports, so that a newer daemon's figures show too. Lists are only counted:
 * `dgemma top` shows their items. */
static void print_map(const dgemma_value *map, int indent)
{
    static const char size_suffix[] = "_bytes";
    for (size_t i = 0; i < dgemma_count(map); i++) {
        const dgemma_value *value = dgemma_at(map, i);
        if (!value)
            continue;
        size_t length;
        const char *key = dgemma_text(dgemma_key_at(map, i), &length);
        const char *last_word = strrchr(key, '_');
        bool is_size = last_word && strcmp(last_word, size_suffix) == 0;
        length -= is_size ? strlen(size_suffix) : 0;
        printf("%*s", indent, "");
        dg_print_text(stdout, key, length);
        if (dgemma_type_of(value) == DGEMMA_MAP) {
            putchar('\n');
            print_map(value, indent + INDENT);
            continue;
        }
        int padding = VALUE_COLUMN - indent - (int)length;
        printf("%*s", padding > 0 ? padding : 1, "");
        if (dgemma_type_of(value) == DGEMMA_LIST)
            printf("%zu", dgemma_count(value));
        else
            print_scalar(value, is_size);
        putchar('\n');
    }
}

static int run(const struct dg_invocation *invocation)
{
    dgemma_message *result;
    int status = dg_daemon_call(&result, invocation, "status");
    if (result && dg_flag_given(invocation, "json"))
        dg_print_value(dgemma_message_value(result));
    else if (result)
        print_map(dgemma_message_value(result), 0);
    dgemma_message_free(result);
    return status;
}

const struct dg_command dg_status_command = {
    "status", NULL, "Show the daemon's state, model, device and memory", groups, run,
};
