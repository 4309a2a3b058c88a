/* espeak-ng drops punctuation, which the network needs. So it is given the pieces between the marks, a line
 * each, and the marks are put back. The text goes to its standard input, where it can be no option; it is not
 * read as SSML, and dg_spell() leaves none of the characters that start a command or phonemes. */
#include "client/common/speech/phonemes.h"

#include <errno.h>
#include <signal.h>
#include <sys/wait.h>
#include <unictype.h>
#include <unistd.h>

#include "base/utf8.h"
#include "client/common/child.h"

/* A line of phonemes that English lacks follows each piece, since a long piece comes back as several lines.
 */
#define SEPARATOR "qqq"

enum { MOST_PIECE_BYTES = 800 }; /* espeak-ng reads lines of up to 1,000 */
enum { AMERICAN = 1 << DG_AMERICAN, BRITISH = 1 << DG_BRITISH, BOTH = AMERICAN | BRITISH };

/* From espeak-ng's IPA, in which ^ ties two letters, to the network's symbols. In order. */
static const struct change {
    int accents;
    const char *from, *to;
} changes[] = {
    {BOTH, "ʔˌn\u0329", "ʔn"}, {BOTH, "ʔn\u0329", "ʔn"},
    {BOTH, "n\u0329", "ᵊn"},   {BOTH, "l\u0329", "ᵊl"},
    {BOTH, "m\u0329", "ᵊm"},   {BOTH, "ŋ\u0329", "ᵊŋ"},
    {BOTH, "\u0329", ""},      {BOTH, "a^ɪ", "I"},
    {BOTH, "a^ʊ", "W"},        {BOTH, "e^ɪ", "A"},
    {BOTH, "ɔ^ɪ", "Y"},        {BOTH, "d^ʒ", "ʤ"},
    {BOTH, "t^ʃ", "ʧ"},        {BOTH, "ə^l", "ᵊl"},
    {AMERICAN, "o^ʊ", "O"},    {BRITISH, "ə^ʊ", "Q"},
    {BRITISH, "e^ə", "ɛː"},    {BOTH, "^", ""},
    {AMERICAN, "ɜːɹ", "ɜɹ"},   {AMERICAN, "ɜː", "ɜɹ"},
    {AMERICAN, "ɪə", "iə"},    {AMERICAN, "ː", ""},
    {BRITISH, "iə", "ɪə"},     {BOTH, "ɚ", "əɹ"},
    {BOTH, "ɹɹ", "ɹ"},         {BOTH, "ɐ", "ə"},
    {BOTH, "e", "A"},          {BOTH, "o", "ɔ"},
    {BOTH, "r", "ɹ"},          {BOTH, "x", "k"},
    {BOTH, "ç", "k"},          {BOTH, "ɬ", "l"},
    {BOTH, "ɾ", "T"},          {BOTH, "ʔ", "t"},
    {BOTH, "ʲ", ""},           {BOTH, "\u0303", ""},
    {BOTH, "\n", " "},         {0},
};

enum dg_accent dg_accent_of(const char *voice, const dgemma_value *hello)
{
    voice = voice ? voice : dgemma_text(dgemma_at(dgemma_get(hello, "voices"), 0), NULL);
    return *voice == 'b' ? DG_BRITISH : DG_AMERICAN;
}

/* The length of the mark that starts the text, or 0. Inside a number or a name, a stop is no mark. */
static size_t mark_length(const char *text)
{
    static const char *const marks[] = {";", "!", "?", "—", "…", "\"", "“", "”", "(", ")", NULL};
    if (*text && strchr(".,:", *text))
        return !(text[1] >= '0' && text[1] <= '9') &&
               !(*text == '.' && text[1] > 0 && uc_is_alpha((ucs4_t)text[1]));
    for (const char *const *mark = marks; *mark; mark++)
        if (!strncmp(text, *mark, strlen(*mark)))
            return strlen(*mark);
    return 0;
}

/* Each of these two takes something from the front of the text, and together they take at least a byte. */
static struct dg_string take_marks(const char **text)
{
    const char *start = *text;
    for (size_t length; (length = **text == ' ' ? 1 : mark_length(*text));)
        *text += length;
    return (struct dg_string){start, *text - start};
}

static struct dg_string take_piece(const char **text)
{
    const char *start = *text;
    while (**text && !mark_length(*text) && (*text - start < MOST_PIECE_BYTES || dg_utf8_continues(**text)))
        ++*text;
    while (*text > start && (*text)[-1] == ' ')
        --*text;
    return (struct dg_string){start, *text - start};
}

/* Leaves out the names of languages, which stand in parentheses. */
static void append_converted(struct dg_buffer *out, struct dg_string ipa, enum dg_accent accent)
{
    struct dg_buffer drafts[2] = {{0}}, *from = drafts, *to = drafts + 1;
    bool in_name = false;
    for (size_t i = 0; i < ipa.length; i++) {
        in_name |= ipa.bytes[i] == '(';
        if (!in_name)
            dg_buffer_append(from, ipa.bytes + i, 1);
        in_name &= ipa.bytes[i] != ')';
    }
    for (const struct change *change = changes; change->from; change++) {
        if (!(change->accents >> accent & 1))
            continue;
        out->failed |= from->failed;
        dg_buffer_clear(to);
        const char *rest = dg_buffer_view(from).bytes, *end = rest + from->size;
        for (const char *found; (found = memmem(rest, end - rest, change->from, strlen(change->from)));
             rest = found + strlen(change->from)) {
            dg_buffer_append(to, rest, found - rest);
            dg_buffer_append_text(to, change->to);
        }
        dg_buffer_append(to, rest, end - rest);
        struct dg_buffer *spare = from;
        from = to;
        to = spare;
    }
    struct dg_string symbols = dg_utf8_trim(dg_buffer_view(from));
    out->failed |= from->failed;
    dg_buffer_append(out, symbols.bytes, symbols.length);
    dg_buffer_free(from);
    dg_buffer_free(to);
}

static int fail_for(int status, struct dg_error *error)
{
    if (status == -ENOENT)
        return dg_fail(error, DG_UNSUPPORTED,
                       "speech needs the program espeak-ng; install the package espeak-ng");
    return status ? dg_fail(error, DG_INTERNAL, "espeak-ng failed: %s", strerror(-status)) : 0;
}

/* It makes sound even when it is quiet, and less of it at the fastest of its plain rates. */
static int start_espeak(struct dg_phonemiser *p)
{
    const char *voice = p->accent == DG_BRITISH ? "-ven-gb" : "-ven-us";
    pid_t pid = dg_child_converse(
        &p->fd, (const char *[]){"espeak-ng", "-q", "-s449", "-b1", "--ipa", "--tie=^", voice, NULL});
    p->espeak = pid < 0 ? 0 : pid;
    return pid < 0 ? pid : 0;
}

static int send_pieces(struct dg_phonemiser *p, const struct dg_buffer *spelled)
{
    struct dg_buffer lines = {0};
    const char *text = dg_buffer_view(spelled).bytes;
    dg_buffer_append(&p->spelled, text, strlen(text) + 1);
    p->pending++;
    while (take_marks(&text), *text) {
        struct dg_string piece = take_piece(&text);
        dg_buffer_append(&lines, piece.bytes, piece.length);
        dg_buffer_append_text(&lines, "\n[[" SEPARATOR "]]\n");
    }
    int status = lines.failed || spelled->failed || p->spelled.failed
                     ? -ENOMEM
                     : dg_child_send(p->fd, dg_buffer_view(&lines));
    dg_buffer_free(&lines);
    return status;
}

int dg_phonemiser_put(struct dg_phonemiser *p, struct dg_string sentence, struct dg_error *error)
{
    if (!p->espeak && fail_for(start_espeak(p), error))
        return -1;
    struct dg_buffer spelled = {0};
    const char *script = dg_spell(&spelled, sentence, p->accent);
    int status =
        script ? dg_fail(error, DG_INVALID, "the voices read English, and cannot read the %s script", script)
               : fail_for(send_pieces(p, &spelled), error);
    dg_buffer_free(&spelled);
    return status;
}

static int receive_piece(struct dg_buffer *out, struct dg_phonemiser *p)
{
    const struct dg_string separator = DG_STRING(SEPARATOR "\n");
    for (;;) {
        struct dg_string ipa = dg_buffer_view(&p->ipa);
        const char *end = memmem(ipa.bytes, ipa.length, separator.bytes, separator.length);
        if (end) {
            ipa.length = (size_t)(end - ipa.bytes);
            append_converted(out, ipa, p->accent);
            dg_buffer_consume(&p->ipa, ipa.length + separator.length);
            return out->failed ? -ENOMEM : 0;
        }
        int status = dg_child_receive(&p->ipa, p->fd);
        if (status)
            return status;
    }
}

int dg_phonemiser_take(struct dg_buffer *out, struct dg_phonemiser *p, struct dg_error *error)
{
    const char *text = p->spelled.data;
    bool has_words = false;
    dg_buffer_clear(out);
    for (;;) {
        struct dg_string marks = take_marks(&text);
        dg_buffer_append(out, marks.bytes, marks.length);
        if (!take_piece(&text).length)
            break;
        size_t before = out->size;
        if (fail_for(receive_piece(out, p), error))
            return -1;
        has_words |= out->size > before;
    }
    dg_buffer_consume(&p->spelled, strlen(p->spelled.data) + 1);
    p->pending--;
    if (out->failed)
        return dg_fail(error, DG_NO_MEMORY, "out of memory");
    if (!has_words)
        dg_buffer_clear(out);
    return 0;
}

void dg_phonemiser_free(struct dg_phonemiser *p)
{
    if (p->espeak) {
        kill(p->espeak, SIGKILL);
        close(p->fd);
        TEMP_FAILURE_RETRY(waitpid(p->espeak, NULL, 0));
    }
    dg_buffer_free(&p->spelled);
    dg_buffer_free(&p->ipa);
}
