/* Subcommands and their flags. A new one is a file that defines a dg_command, and a line in main.c.
 *
 * The CLI keeps its data in jansson's values. Their allocations never fail: main() exits instead. */
#ifndef DG_CLIENT_COMMON_COMMAND_H
#define DG_CLIENT_COMMON_COMMAND_H

#include <jansson.h>
#include <stdbool.h>

enum dg_exit {
    DG_EXIT_DONE,
    DG_EXIT_FAILED,
    DG_EXIT_USAGE,
    DG_EXIT_NO_DAEMON,
    DG_EXIT_CUT_SHORT,
    DG_EXIT_SIGNAL = 128, /* plus the signal's number: main() then dies of it */
};

enum dg_flag_kind {
    DG_FLAG_SWITCH,
    DG_FLAG_TEXT,
    DG_FLAG_TEXTS,  /* may be repeated, and yields a list */
    DG_FLAG_CHOICE, /* one of the words in `argument`, which are separated by bars */
    DG_FLAG_COUNT,  /* a whole number from 0 */
    DG_FLAG_NUMBER,
};

struct dg_flag {
    const char *name; /* NULL ends a table */
    char letter;
    enum dg_flag_kind kind;
    const char *argument;
    const char *option; /* the request's option that takes the value as it is, if any */
    const char *help;
};

/* The members of a flag that several commands have. */
#define DG_PRIORITY_FLAG                                                        \
    "priority", 0, DG_FLAG_CHOICE, "interactive|normal|background", "priority", \
        "the place in the daemon's queue"

struct dg_flag_group {
    const char *title; /* NULL ends a list */
    const struct dg_flag *flags;
};

/* What becomes of a streamed reply's text, unless a flag asks for JSON. */
enum dg_showing {
    DG_SHOW_LINES,   /* printed, with a last newline */
    DG_SHOW_EXACTLY, /* only a terminal gets that newline */
    DG_SHOW_NOTHING,
};

struct dg_invocation {
    json_t *flags;   /* the values given, by flag name */
    json_t *options; /* those that are a request's options, by option name */
    char **words;    /* the other arguments */
    int word_count;
    enum dg_showing showing;
};

struct dg_command {
    const char *name;
    const char *words; /* as the usage line shows them; NULL when it takes none */
    const char *summary;
    const struct dg_flag_group *groups;                 /* may be NULL */
    int (*run)(const struct dg_invocation *invocation); /* returns the exit status */
};

extern const struct dg_command dg_ask_command, dg_chat_command, dg_edit_command, dg_fill_command,
    dg_pick_command, dg_draw_command, dg_status_command, dg_top_command, dg_tokenize_command,
    dg_unload_command, dg_reload_command, dg_tune_command, dg_doctor_command, dg_verify_command;

#define DG_PULL_SUMMARY "Download the model, and set the daemon up to use it"
#define DG_MODELS_SUMMARY "List the models on disk, switch to one, or remove one"
#define DG_CONVERT_SUMMARY "Turn a published network's folder into a GGUF file"
#define DG_SPEAK_SUMMARY "Read text aloud, or write it as a file of sound"
#define DG_LSP_SUMMARY "Serve completions and code actions to an editor, as a language server"
#define DG_WEB_SUMMARY "Open the chat page in a browser, and serve it if no gateway does"
#define DG_HTTP_SUMMARY "Serve OpenAI's, Anthropic's and Ollama's APIs over HTTP"

/* Fills the invocation from arguments, which it reorders. Complains and returns -1 on bad usage. */
int dg_parse_flags(struct dg_invocation *invocation, const struct dg_command *command, char **arguments,
                   int count);
void dg_print_help(const struct dg_command *command);

bool dg_flag_given(const struct dg_invocation *invocation, const char *name);
const char *dg_flag_text(const struct dg_invocation *invocation, const char *name); /* NULL when not given */

/* Reads the digits that start `*text`, for flags such as A:B. Without any it changes nothing and returns
 * false. */
bool dg_take_number(const char **text, size_t *number);

#endif
