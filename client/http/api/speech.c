/* OpenAI's /v1/audio/speech. The daemon is at most a sentence ahead of what the client is sent. */
#include <math.h>
#include <stdlib.h>

#include "client/common/speech/encoder.h"
#include "client/common/speech/phonemes.h"
#include "client/common/speech/prose.h"
#include "client/http/api/answers.h"

enum { MOST_HELD_BYTES = 1 << 20 }; /* of a sentence that is not yet whole */

/* Five of OpenAI's voices have namesakes. The others get one of the same sex. */
static const char *const aliases[][2] = {
    {"alloy", "af_alloy"}, {"echo", "am_echo"},   {"fable", "bm_fable"},   {"nova", "af_nova"},
    {"onyx", "am_onyx"},   {"ash", "am_fenrir"},  {"ballad", "bm_george"}, {"cedar", "am_michael"},
    {"coral", "af_heart"}, {"marin", "af_bella"}, {"sage", "af_sarah"},    {"shimmer", "af_aoede"},
    {"verse", "am_puck"},
};

struct speech {
    struct dg_producer producer;
    struct dg_prose prose;
    struct dg_phonemiser phonemiser;
    json_t *options;
    struct dg_encoder *encoder; /* NULL once all is written */
    bool comes_whole;           /* so the sound is held until its end */
    bool asking, spoke;
};

static void fail(struct dg_exchange *exchange, const struct dg_error *error)
{
    dg_http_error_set(&exchange->error, error->kind == DG_UNSUPPORTED ? "load_failed" : "internal", "%s",
                      error->message);
}

/* NULL for the usual voice, which also stands in for one of OpenAI's whose match is not in the file. */
static const char *read_voice(const struct dg_exchange *exchange)
{
    struct dg_json_field field = dg_member(&exchange->body, "voice");
    const char *name = json_string_value(json_is_object(field.json) ? dg_required(&field, "id", JSON_STRING)
                                                                    : dg_allow(&field, JSON_STRING));
    const dgemma_value *voices = dgemma_get(dgemma_hello(exchange->daemon), "voices");
    for (size_t i = 0; name && i < sizeof aliases / sizeof *aliases; i++) {
        if (strcmp(name, aliases[i][0]) != 0)
            continue;
        for (size_t j = 0; j < dgemma_count(voices); j++)
            if (dgemma_is(dgemma_at(voices, j), aliases[i][1]))
                return aliases[i][1];
        return NULL;
    }
    return name;
}

static const struct dg_sound_format *read_format(const struct dg_json_field *body)
{
    struct dg_json_field format = dg_member(body, "response_format"),
                         delivery = dg_member(body, "stream_format");
    if (delivery.json)
        dg_one_of(&delivery, "audio");
    if (format.json && dg_one_of(&format, DG_SOUND_FORMAT_NAMES) >= 0)
        return dg_sound_format(json_string_value(format.json));
    return dg_sound_format("mp3");
}

/* All of it is checked first, since there is no way to refuse once sound has been sent. */
static void read_input(struct speech *speech, struct dg_exchange *exchange)
{
    const struct dg_json_field *body = &exchange->body;
    struct dg_json_field field = dg_member(body, "input");
    const json_t *input = dg_demand(&field, JSON_STRING);
    struct dg_string text = {json_string_value(input), json_string_length(input)}, sentence;
    if (body->error->status || !dg_exchange_charge(exchange, 2 * text.length))
        return;
    struct dg_prose trial = {.at_end = true};
    struct dg_buffer spelled = {0};
    if (dg_buffer_append(&trial.input, text.bytes, text.length) ||
        dg_buffer_append(&speech->prose.input, text.bytes, text.length))
        dg_http_error_set(body->error, "out_of_memory", "the gateway is out of memory");
    while (!body->error->status && dg_prose_next(&trial, &sentence)) {
        const char *script = dg_spell(&spelled, sentence, speech->phonemiser.accent);
        if (script)
            dg_reject(&field, "bad_request", "has text in the %s script, and the voices read only English",
                      script);
    }
    dg_buffer_free(&spelled);
    dg_prose_free(&trial);
}

/* Asks for the next sentence that has something to say, or else ends the sound. */
static void ask(struct speech *speech, struct dg_exchange *exchange)
{
    struct dg_buffer phonemes = {0};
    struct dg_string sentence;
    struct dg_error error;
    int status = 0;
    struct dg_phonemiser *phonemiser = &speech->phonemiser;
    while (!status && !phonemes.size) {
        if (phonemiser->pending < DG_MOST_PENDING_SENTENCES && dg_prose_next(&speech->prose, &sentence))
            status = dg_phonemiser_put(phonemiser, sentence, &error);
        else if (phonemiser->pending)
            status = dg_phonemiser_take(&phonemes, phonemiser, &error);
        else
            break;
    }
    if (!status && phonemes.size) {
        json_object_set_new(speech->options, "phonemes", json_stringn(phonemes.data, phonemes.size));
        speech->asking = dg_exchange_send(exchange, "speak", speech->options);
    } else if (!status) {
        status = dg_encoder_close(speech->encoder, &error);
        speech->encoder = NULL;
    }
    if (status)
        fail(exchange, &error);
    dg_buffer_free(&phonemes);
}

static void receive(struct speech *speech, struct dg_exchange *exchange)
{
    dgemma_message *message = dg_exchange_receive(exchange, INFINITY);
    if (!message)
        return;
    struct dg_error error;
    struct dg_string samples;
    samples.bytes = dgemma_bytes(dgemma_get(dgemma_message_value(message), "samples"), &samples.length);
    bool fits = !speech->comes_whole || dg_exchange_charge(exchange, samples.length);
    if (fits && dg_encoder_write(speech->encoder, samples, &error))
        fail(exchange, &error);
    speech->spoke |= samples.length > 0;
    speech->asking = dgemma_message_kind(message) == DGEMMA_EVENT;
    dgemma_message_free(message);
}

/* The next sentence is asked for before this one goes out, so the daemon need not wait for that. */
static void produce(struct dg_exchange *exchange)
{
    struct speech *speech = (struct speech *)exchange->producer;
    bool ready = speech->spoke && exchange->out.size;
    while (!exchange->error.status && speech->encoder && !ready) {
        ready = !speech->asking && speech->spoke && exchange->out.size;
        (speech->asking ? receive : ask)(speech, exchange);
        ready |= exchange->out.size > MOST_HELD_BYTES;
    }
}

static void release(struct dg_producer *producer)
{
    struct speech *speech = (struct speech *)producer;
    dg_encoder_close(speech->encoder, &(struct dg_error){0});
    dg_prose_free(&speech->prose);
    dg_phonemiser_free(&speech->phonemiser);
    json_decref(speech->options);
    free(speech);
}

json_t *dg_answer_speech(struct dg_exchange *exchange, struct dg_generation *generation)
{
    (void)generation;
    const struct dg_json_field *body = &exchange->body;
    struct speech *speech = malloc(sizeof *speech);
    if (!speech) {
        dg_http_error_set(&exchange->error, "out_of_memory", "the gateway is out of memory");
        return NULL;
    }
    const char *voice = read_voice(exchange);
    *speech = (struct speech){
        .producer = {produce, release},
        .prose.at_end = true,
        .phonemiser.accent = dg_accent_of(voice, dgemma_hello(exchange->daemon)),
        .options =
            json_pack("{ss* sO* sb}", "voice", voice, "speed", dg_member(body, "speed").json, "stream", true),
    };
    exchange->producer = &speech->producer;
    const struct dg_sound_format *format = read_format(body);
    read_input(speech, exchange);
    /* The daemon says best why it has no voices. */
    if (!exchange->error.status && !dgemma_count(dgemma_get(dgemma_hello(exchange->daemon), "voices")))
        json_decref(dg_exchange_call(exchange, "speak", NULL));
    if (exchange->error.status)
        return NULL;
    struct dg_error error;
    speech->encoder = dg_encoder_for_stream(&exchange->out, format, &error);
    if (!speech->encoder)
        fail(exchange, &error);
    speech->comes_whole = format == dg_sound_format("flac");
    exchange->media_type = format->media_type;
    produce(exchange);
    struct dg_json_field input = dg_member(body, "input");
    if (!speech->spoke)
        dg_reject(&input, "bad_request", "has nothing to say");
    return NULL;
}
