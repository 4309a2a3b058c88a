#include "client/cli/commands/pick.h"

#include <fcntl.h>
#include <string.h>
#include <unistd.h>

#include "client/cli/generate_flags.h"
#include "client/cli/images.h"
#include "client/common/connect.h"
#include "client/common/json_convert.h"
#include "client/common/output.h"

static const double default_min_coverage = 0.1;

static const struct dg_flag flags[] = {
    {"text", 0, DG_FLAG_TEXT, "TEXT", "text", "the text to judge (default: standard input)"},
    {"file", 'f', DG_FLAG_TEXT, "FILE", NULL, "read it, or an image, from a file"},
    DG_IMAGE_FLAGS,
    {"lines", 'l', DG_FLAG_SWITCH, NULL, NULL, "judge each line by itself, and print the choices in order"},
    {"echo", 'e', DG_FLAG_SWITCH, NULL, NULL, "print the text after its choice and a tab"},
    {"json", 0, DG_FLAG_SWITCH, NULL, NULL, "print each result, with its probabilities, as a line of JSON"},
    {"min-coverage", 0, DG_FLAG_NUMBER, "X", NULL,
     "the least probability that the model must give to all the choices (default: 0.1)"},
    {"first", 0, DG_FLAG_CHOICE, "question|text", "first", "the part that other picks share, to be cached"},
    {"seed", 0, DG_FLAG_COUNT, "N", "seed", "of the noise on the canvas (default: 0)"},
    {"width", 0, DG_FLAG_COUNT, "N", "width", "tokens on the canvas (default: 16)"},
    {DG_PRIORITY_FLAG},
    {0},
};

static const struct dg_flag_group groups[] = {{"Options", flags}, {0}};

static double min_coverage(const struct dg_invocation *invocation)
{
    const json_t *given = json_object_get(invocation->flags, "min-coverage");
    return given ? json_number_value(given) : default_min_coverage;
}

/* The probabilities are scaled to sum to 1, so they look sure even when the model wanted none of them. */
static bool is_answer(const struct dg_invocation *invocation, const dgemma_value *result, size_t line)
{
    const dgemma_value *coverage = dgemma_get(result, "coverage");
    char place[32] = "";
    if (line)
        snprintf(place, sizeof place, "line %zu: ", line);
    if (!dgemma_get(result, "choice"))
        dg_say("%sno answer: the request was cancelled", place);
    else if (coverage && !(dgemma_double(coverage) >= min_coverage(invocation)))
        dg_say("%sno answer: the model gave all the choices together %.2g%%; reword the question, or lower "
               "--min-coverage",
               place, 100 * dgemma_double(coverage));
    else
        return true;
    return false;
}

int dg_pick_print(const struct dg_invocation *invocation, const dgemma_value *result, const json_t *text,
                  size_t line)
{
    bool echo = dg_flag_given(invocation, "echo"), answered = is_answer(invocation, result, line);
    if (dg_flag_given(invocation, "json")) {
        json_t *object = dg_json_from_value(result);
        if (!answered) {
            json_object_set_new(object, "choice", json_null());
            json_object_set_new(object, "index", json_null());
        }
        if (echo)
            json_object_set_new(object, "text", json_deep_copy(text));
        dg_print_json(object);
        json_decref(object);
        return answered ? DG_EXIT_DONE : DG_EXIT_FAILED;
    }
    if (!answered) {
        fputs(line ? "\n" : "", stdout);
        return DG_EXIT_FAILED;
    }
    size_t length;
    const char *choice = dgemma_text(dgemma_get(result, "choice"), &length);
    dg_print_text(stdout, choice, length);
    if (echo) {
        putchar('\t');
        dg_print_text(stdout, json_string_value(text), json_string_length(text));
    }
    putchar('\n');
    return DG_EXIT_DONE;
}

static const char *usage_problem(const struct dg_invocation *invocation)
{
    bool lines = dg_flag_given(invocation, "lines"), file = dg_flag_given(invocation, "file");
    if (invocation->word_count < 3)
        return "pick takes a question and at least two choices, as in: dgemma pick \"Is it spam?\" yes no";
    if (!(min_coverage(invocation) >= 0 && min_coverage(invocation) <= 1))
        return "--min-coverage takes a number from 0 to 1";
    if (dg_flag_given(invocation, "text") && (lines || file))
        return "--text goes with neither --lines nor --file";
    if (lines && dg_flag_given(invocation, "image"))
        return "--image does not go with --lines";
    if (!lines && !file && !dg_flag_given(invocation, "image") && !dg_flag_given(invocation, "text") &&
        !dg_input_is_piped())
        return "there is no text: give it with --text or --file, or on standard input";
    for (int i = 1; lines && !dg_flag_given(invocation, "json") && i < invocation->word_count; i++)
        if (strchr(invocation->words[i], '\n'))
            return "with --lines, a choice of several lines needs --json";
    return NULL;
}

static int add_question(const struct dg_invocation *invocation)
{
    json_t *choices = json_array();
    int status = json_object_set_new(invocation->options, "question", dg_input_word(invocation->words[0]));
    for (int i = 1; status == 0 && i < invocation->word_count; i++)
        status = json_array_append_new(choices, dg_input_word(invocation->words[i]));
    json_object_set_new(invocation->options, "choices", choices);
    return status;
}

/* Without its last newline, so that a single line is judged as --lines would judge it. */
static int add_subject(const struct dg_invocation *invocation, const char *path)
{
    struct dg_material subject = {.images = json_array()};
    struct dg_buffer *text = &subject.text;
    bool reads = !dg_flag_given(invocation, "text") && (path || dg_input_is_piped());
    bool failed = dg_add_files(&subject, invocation, DG_FILE_IMAGE) ||
                  (reads && dg_input_add_file(&subject, path, DG_FILE_PLAIN));
    text->size -= text->size && text->data[text->size - 1] == '\n';
    if (!failed && !dg_flag_given(invocation, "text"))
        failed = json_object_set_new(invocation->options, "text", dg_input_string(text, "the text"));
    if (json_array_size(subject.images))
        json_object_set(invocation->options, "images", subject.images);
    dg_material_free(&subject);
    return failed ? -1 : 0;
}

static int pick_once(const struct dg_invocation *invocation, const char *path)
{
    if (add_subject(invocation, path) < 0)
        return DG_EXIT_FAILED;
    dgemma_client *holder = NULL; /* of the images */
    dgemma_message *result = NULL;
    int status = json_object_get(invocation->options, "images") ? dg_daemon_connect(&holder, invocation)
                                                                : DG_EXIT_DONE;
    if (holder)
        status = dg_images_send(invocation->options, holder, invocation, false);
    if (status == DG_EXIT_DONE)
        status = dg_daemon_call(&result, invocation, "pick");
    if (result)
        status = dg_pick_print(invocation, dgemma_message_value(result),
                               json_object_get(invocation->options, "text"), 0);
    dgemma_message_free(result);
    dgemma_close(holder);
    return status;
}

static int pick_each(const struct dg_invocation *invocation, const char *path)
{
    int input = path ? open(path, O_RDONLY | O_CLOEXEC) : STDIN_FILENO;
    if (input < 0) {
        dg_say("cannot read %s: %m", path);
        return DG_EXIT_FAILED;
    }
    dgemma_client *client;
    int status = dg_daemon_connect(&client, invocation);
    if (client) {
        dg_mention_toy(dgemma_hello(client));
        status = dg_pick_lines(invocation, client, input);
    }
    dgemma_close(client);
    if (path)
        close(input);
    return status;
}

static int run(const struct dg_invocation *invocation)
{
    const char *problem = usage_problem(invocation), *path = dg_flag_text(invocation, "file");
    if (problem)
        dg_say("%s", problem);
    if (problem || add_question(invocation) < 0)
        return DG_EXIT_USAGE;
    return (dg_flag_given(invocation, "lines") ? pick_each : pick_once)(invocation, path);
}

const struct dg_command dg_pick_command = {
    "pick",
    "QUESTION CHOICE...",
    "Print the choice that fits a text or an image best, or one for each of its lines",
    groups,
    run,
};
