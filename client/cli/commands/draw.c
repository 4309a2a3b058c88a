/* dgemma draw. Ending this program closes its connection, which cancels the request. */
#include <errno.h>
#include <inttypes.h>
#include <strings.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/paths.h"
#include "base/utf8.h"
#include "client/common/connect.h"
#include "client/common/files.h"
#include "client/common/json_convert.h"
#include "client/common/output.h"
#include "client/common/picture.h"

#define ENDING ".png"

enum { MOST_PICTURES = 10 };

static const struct dg_flag flags[] = {
    {"output", 'o', DG_FLAG_TEXT, "FILE", NULL,
     "the PNG file, or - for standard output; several get -1, -2 and so on"},
    {"force", 0, DG_FLAG_SWITCH, NULL, NULL, "write over files that exist"},
    {"count", 0, DG_FLAG_COUNT, "N", "count", "how many pictures, up to 10 (default: 1)"},
    {"seed", 0, DG_FLAG_COUNT, "N", "seed",
     "of the first picture; the others count on from it (default: a new one)"},
    {"guidance", 0, DG_FLAG_NUMBER, "W", "guidance", "how closely to follow the prompt (default: 5)"},
    {"temperature", 0, DG_FLAG_NUMBER, "T", "temperature", "0 always takes the likeliest token (default: 1)"},
    {DG_PRIORITY_FLAG},
    {0},
};

static const struct dg_flag_group groups[] = {{"Options", flags}, {0}};

/* Functions that return an int give an exit status. */
struct drawing {
    const struct dg_invocation *invocation;
    const char *output;
    bool to_stdout, shows_progress;
    uint64_t count, saved;
    char paths[MOST_PICTURES][PATH_MAX];
};

/* What would fail after the drawing is refused before it. */
static int check_path(const char *path, bool replaces)
{
    struct stat found;
    char folder[PATH_MAX];
    dg_path(folder, "%.*s.", (int)(basename(path) - path), path);
    bool exists = !lstat(path, &found);
    if (exists && !replaces)
        dg_say("%s exists; choose another name, or give --force", path);
    else if (exists && (S_ISDIR(found.st_mode) || dg_is_read_only(path)))
        dg_say("cannot write %s: it is a folder, or read-only", path);
    else if ((!exists && errno != ENOENT) || access(folder, W_OK | X_OK) < 0)
        dg_say("cannot write %s: %s", path, strerror(errno));
    else
        return DG_EXIT_DONE;
    return DG_EXIT_FAILED;
}

static int choose_paths(struct drawing *d)
{
    const char *ending = d->output ? strrchr(d->output, '.') : NULL, *problem = NULL;
    if (!d->count || d->count > MOST_PICTURES)
        problem = "--count must be from 1 to 10";
    else if (d->to_stdout && (d->count > 1 || isatty(STDOUT_FILENO)))
        problem = "standard output takes one picture, and must not be a terminal";
    else if (!d->to_stdout && (!ending || strcasecmp(ending, ENDING) != 0))
        problem =
            "draw needs -o FILE, a name that ends in " ENDING "; to ask this, write 'dgemma ask draw ...'";
    if (problem) {
        dg_say("%s", problem);
        return DG_EXIT_USAGE;
    }
    int status = DG_EXIT_DONE;
    for (unsigned i = 0; !status && !d->to_stdout && i < d->count; i++) {
        char number[16] = "";
        if (d->count > 1)
            snprintf(number, sizeof number, "-%u", i + 1);
        if (!dg_path(d->paths[i], "%.*s%s%s", (int)(ending - d->output), d->output, number, ending)) {
            dg_say("the file's name is too long");
            return DG_EXIT_USAGE;
        }
        status = check_path(d->paths[i], dg_flag_given(d->invocation, "force"));
    }
    return status;
}

static int read_prompt(const struct dg_invocation *invocation)
{
    struct dg_buffer text = {0};
    for (int i = 0; i < invocation->word_count; i++) {
        dg_buffer_append_text(&text, i ? " " : "");
        dg_buffer_append_text(&text, invocation->words[i]);
    }
    struct dg_string prompt = dg_utf8_trim(dg_buffer_view(&text));
    bool usable = prompt.length && !json_object_set_new(invocation->options, "prompt",
                                                        json_stringn(prompt.bytes, prompt.length));
    if (!usable)
        dg_say("the prompt is %s", prompt.length ? "not valid UTF-8" : "empty; say what to draw");
    dg_buffer_free(&text);
    return usable ? DG_EXIT_DONE : DG_EXIT_USAGE;
}

static int write_file(const char *path, const struct dg_buffer *file, bool replaces)
{
    int failure = dg_create_atomically(path, file->data, file->size);
    if (failure == -EEXIST && replaces)
        return dg_write_atomically(path, file->data, file->size);
    mode_t mask = umask(0);
    umask(mask);
    if (!failure) /* it was made private */
        chmod(path, 0666 & ~mask);
    return failure;
}

static int save(struct drawing *d, const dgemma_value *picture)
{
    struct dg_error error;
    struct dg_buffer file = {0};
    const char *path = d->paths[d->saved++];
    if (dg_picture_file(&file, picture, d->invocation->options, DG_PNG, 0, &error))
        return dg_daemon_failed(d->invocation, "internal", error.message);
    int failure = d->to_stdout ? 0 : write_file(path, &file, dg_flag_given(d->invocation, "force"));
    if (d->to_stdout)
        fwrite(file.data, 1, file.size, stdout);
    else if (failure)
        dg_say("cannot write %s: %s", path, strerror(-failure));
    else
        dg_say("wrote %s, with seed %" PRIu64, path, dgemma_uint(dgemma_get(picture, "seed")));
    dg_buffer_free(&file);
    return failure ? DG_EXIT_FAILED : DG_EXIT_DONE;
}

static void show_progress(const dgemma_value *event)
{
    const dgemma_value *stage = dgemma_get(event, "stage");
    uint64_t total = dgemma_uint(dgemma_get(event, "total"));
    if (dgemma_is(stage, "generating") && total)
        fprintf(stderr, "drawing: %" PRIu64 "%%", 100 * dgemma_uint(dgemma_get(event, "done")) / total);
    else
        fputs(dgemma_is(stage, "loading") ? "loading" : "waiting", stderr);
}

static int take(struct drawing *d, const dgemma_message *message)
{
    const dgemma_value *value = dgemma_message_value(message), *type = dgemma_get(value, "type");
    if (d->shows_progress)
        fputs("\r\033[K", stderr);
    if (dgemma_message_kind(message) == DGEMMA_FAILURE)
        return dg_daemon_failed(d->invocation, dgemma_text(dgemma_get(value, "code"), NULL),
                                dgemma_text(dgemma_get(value, "message"), NULL));
    if (dgemma_message_kind(message) == DGEMMA_RESULT && d->saved < d->count)
        return dg_daemon_failed(d->invocation, "cancelled", "the drawing was cancelled");
    if (d->shows_progress && dgemma_is(type, "progress"))
        show_progress(value);
    return dgemma_is(type, "picture") && d->saved < d->count ? save(d, value) : DG_EXIT_DONE;
}

static int draw(struct drawing *d, dgemma_client *client)
{
    dgemma_error *error = NULL;
    dgemma_options *options = dg_options_from_json(d->invocation->options);
    if (!options)
        return dg_daemon_failed(d->invocation, "out_of_memory", "out of memory");
    dgemma_put_bool(options, "stream", true);
    dgemma_send(client, "draw", options, &error);
    dgemma_options_free(options);
    int status = DG_EXIT_DONE;
    for (bool ended = false; !error && !status && !ended;) {
        dgemma_message *message;
        if (dgemma_next(client, &message, -1, &error) <= 0)
            continue;
        ended = dgemma_message_kind(message) != DGEMMA_EVENT;
        status = take(d, message);
        dgemma_message_free(message);
    }
    return error ? dg_daemon_error(d->invocation, error) : status;
}

static int run(const struct dg_invocation *invocation)
{
    const json_t *count = json_object_get(invocation->flags, "count");
    struct drawing d = {invocation, dg_flag_text(invocation, "output"),
                        .shows_progress = isatty(STDERR_FILENO),
                        .count = count ? json_integer_value(count) : 1};
    d.to_stdout = d.output && !strcmp(d.output, "-");
    dgemma_client *client = NULL;
    int status = read_prompt(invocation);
    status = status ? status : choose_paths(&d);
    status = status ? status : dg_daemon_connect(&client, invocation);
    status = status ? status : draw(&d, client);
    dgemma_close(client);
    return status;
}

const struct dg_command dg_draw_command = {"draw", "-o FILE PROMPT...", "Draw a picture, as a PNG file",
                                           groups, run};
