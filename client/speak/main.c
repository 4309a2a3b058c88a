/* dgemma speak. Each sentence is a request, so the daemon is never more than one ahead of the listener. */
#include <errno.h>
#include <poll.h>
#include <sys/param.h>
#include <unistd.h>

#include "base/text_file.h"
#include "client/common/connect.h"
#include "client/common/json_convert.h"
#include "client/common/output.h"
#include "client/common/run_command.h"
#include "client/common/speech/phonemes.h"
#include "client/common/speech/prose.h"
#include "client/speak/destination.h"

enum { READ_BYTES = 16 << 10, LONGEST_MARK = 3 };
enum { LEAD_BYTES = 24000 }; /* of sound, which play while the next sentence is made ready */

static const struct dg_flag flags[] = {
    {"voice", 0, DG_FLAG_TEXT, "NAME", "voice", "a voice, or a mix such as af_heart+bf_emma"},
    {"speed", 0, DG_FLAG_NUMBER, "X", "speed", "from 0.25 to 4 (default: 1)"},
    {"output", 'o', DG_FLAG_TEXT, "FILE", NULL, "write a file that ends in one of " DG_SOUND_FORMAT_NAMES},
    {"force", 0, DG_FLAG_SWITCH, NULL, NULL, "write over a file that exists"},
    {"play", 0, DG_FLAG_SWITCH, NULL, NULL, "play the sound even if standard output is not a terminal"},
    {"voices", 0, DG_FLAG_SWITCH, NULL, NULL, "list the voices, the usual one first"},
    {DG_PRIORITY_FLAG},
    {0},
};

static const struct dg_flag_group groups[] = {{"Options", flags}, {0}};

/* Functions that return an int give an exit status. */
struct reading {
    const struct dg_invocation *invocation;
    dgemma_client *client;
    struct dg_buffer bytes; /* of standard input, not yet decoded */
    bool started;
    enum dg_encoding encoding;
    struct dg_prose prose;
    struct dg_phonemiser phonemiser;
    struct dg_buffer phonemes, sound;
    bool spoke;
    struct dg_error skipped; /* why a sentence was, if one was */
    struct dg_destination to;
};

static int read_input(struct reading *r)
{
    char *room = dg_buffer_reserve(&r->bytes, READ_BYTES);
    ssize_t count = room ? read(STDIN_FILENO, room, READ_BYTES) : -1;
    if (count < 0 && (errno == EINTR || errno == EAGAIN))
        return DG_EXIT_DONE;
    if (count < 0) {
        dg_say("cannot read standard input: %m");
        return DG_EXIT_FAILED;
    }
    r->bytes.size += count;
    r->prose.at_end = !count;
    if (!r->started && count && r->bytes.size < LONGEST_MARK)
        return DG_EXIT_DONE;
    if (!r->started) {
        r->encoding = dg_encoding_of(r->bytes.data, r->bytes.size);
        dg_buffer_consume(&r->bytes, dg_mark_size(r->encoding));
    }
    r->started = true;
    const char *problem = dg_decode_part(&r->prose.input, r->encoding, &r->bytes, !count);
    if (problem)
        dg_say("standard input %s", problem);
    return problem ? DG_EXIT_FAILED : DG_EXIT_DONE;
}

/* Leaves the phonemes empty at the end of the text, and if there is no whole sentence and it may not wait. */
static int next_phonemes(struct reading *r, bool waits)
{
    struct dg_phonemiser *phonemiser = &r->phonemiser;
    int status = DG_EXIT_DONE;
    for (dg_buffer_clear(&r->phonemes); !status && !r->phonemes.size;) {
        struct dg_string sentence;
        struct dg_error error = {0};
        if (phonemiser->pending < DG_MOST_PENDING_SENTENCES && dg_prose_next(&r->prose, &sentence))
            dg_phonemiser_put(phonemiser, sentence, &error);
        else if (phonemiser->pending)
            dg_phonemiser_take(&r->phonemes, phonemiser, &error);
        else if (!r->prose.at_end && poll(&(struct pollfd){.events = POLLIN}, 1, waits ? -1 : 0))
            status = read_input(r);
        else
            break;
        if (error.kind == DG_INVALID) {
            r->skipped = error;
        } else if (error.kind) {
            dg_say("%s", error.message);
            status = DG_EXIT_FAILED;
        }
    }
    return status;
}

static int send_request(struct reading *r)
{
    dgemma_error *error = NULL;
    dgemma_options *options = dg_options_from_json(r->invocation->options);
    if (!options)
        return dg_daemon_failed(r->invocation, "out_of_memory", "out of memory");
    dgemma_put_text(options, "phonemes", r->phonemes.data, r->phonemes.size);
    dgemma_put_bool(options, "stream", true);
    uint32_t id = dgemma_send(r->client, "speak", options, &error);
    dgemma_options_free(options);
    return id ? DG_EXIT_DONE : dg_daemon_error(r->invocation, error);
}

static int receive_sound(struct reading *r)
{
    int status = DG_EXIT_DONE;
    for (enum dgemma_kind kind = DGEMMA_EVENT; kind == DGEMMA_EVENT;) {
        dgemma_message *message;
        dgemma_error *error = NULL;
        int count = dgemma_next(r->client, &message, -1, &error);
        if (count < 0)
            return dg_daemon_error(r->invocation, error);
        if (!count)
            continue;
        size_t size;
        const dgemma_value *value = dgemma_message_value(message);
        const void *samples = dgemma_bytes(dgemma_get(value, "samples"), &size);
        kind = dgemma_message_kind(message);
        if (kind == DGEMMA_FAILURE)
            status = dg_daemon_failed(r->invocation, dgemma_text(dgemma_get(value, "code"), NULL),
                                      dgemma_text(dgemma_get(value, "message"), NULL));
        else if (size && dg_buffer_append(&r->sound, samples, size))
            status = dg_daemon_failed(r->invocation, "out_of_memory", "out of memory");
        r->spoke |= size > 0;
        dgemma_message_free(message);
    }
    return status;
}

static int put_out(struct reading *r, size_t most)
{
    struct dg_string samples = {r->sound.data, MIN(r->sound.size, most)};
    dg_buffer_consume(&r->sound, samples.length);
    return dg_destination_write(&r->to, samples) ? DG_EXIT_FAILED : DG_EXIT_DONE;
}

/* Asks for the next sentence, and puts out the last one meanwhile. */
static int take_turn(struct reading *r)
{
    bool waits = !r->sound.size;
    int status = put_out(r, LEAD_BYTES);
    status = status ? status : next_phonemes(r, waits);
    if (!status && r->phonemes.size)
        status = send_request(r);
    status = status ? status : put_out(r, SIZE_MAX);
    return status || !r->phonemes.size ? status : receive_sound(r);
}

static int speak(struct reading *r)
{
    for (int i = 0; i < r->invocation->word_count; i++) {
        dg_buffer_append_text(&r->prose.input, i ? " " : "");
        dg_buffer_append_text(&r->prose.input, r->invocation->words[i]);
        r->prose.at_end = true;
    }
    r->phonemiser.accent = dg_accent_of(dg_flag_text(r->invocation, "voice"), dgemma_hello(r->client));
    int status;
    do
        status = take_turn(r);
    while (!status && (r->phonemes.size || !r->prose.at_end || r->prose.input.size));
    if (dg_destination_close(&r->to) && !status)
        status = DG_EXIT_FAILED;
    if (status)
        return status;
    if (r->skipped.kind) {
        dg_say("%s%s", r->spoke ? "some of the text was left out: " : "", r->skipped.message);
        return DG_EXIT_FAILED;
    }
    if (!r->spoke)
        dg_say("there is nothing to say: give words as arguments or on standard input");
    return r->spoke ? DG_EXIT_DONE : DG_EXIT_USAGE;
}

static int list_voices(const dgemma_client *client)
{
    const dgemma_value *voices = dgemma_get(dgemma_hello(client), "voices");
    for (size_t i = 0; i < dgemma_count(voices); i++) {
        size_t length;
        const char *name = dgemma_text(dgemma_at(voices, i), &length);
        dg_print_text(stdout, name, length);
        putchar('\n');
    }
    return DG_EXIT_DONE;
}

static int run(const struct dg_invocation *invocation)
{
    struct reading r = {.invocation = invocation};
    if (dg_destination_choose(&r.to, invocation))
        return DG_EXIT_USAGE;
    int status = dg_daemon_connect(&r.client, invocation);
    status = status ? status : dg_daemon_require_speech(r.client, invocation);
    if (!status)
        status = dg_flag_given(invocation, "voices") ? list_voices(r.client) : speak(&r);
    dgemma_close(r.client);
    dg_prose_free(&r.prose);
    dg_phonemiser_free(&r.phonemiser);
    dg_buffer_free(&r.bytes);
    dg_buffer_free(&r.phonemes);
    dg_buffer_free(&r.sound);
    return status;
}

int main(int argc, char **argv)
{
    static const struct dg_command command = {"speak", "[TEXT...]", DG_SPEAK_SUMMARY, groups, run};
    return dg_exit_status(dg_run_command(&command, NULL, argc, argv));
}
