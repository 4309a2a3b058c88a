#include "daemon/generation.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>
#include <sys/random.h>

#include "daemon/log.h"
#include "proto/pack.h"

enum {
    EMPTY_RETRIES = 2, /* each on half the width: the real model's empty replies all but vanish at 128 */
    LEAST_RETRY_WIDTH = 4,
    RETRY_DRAWS = 1 << 30, /* added to a block's number, so that a retry draws afresh */
    DRAFT_BYTES_PER_ROW = 8,
    OWN_WARNINGS = 4,
};

static const struct dg_reply_warning UNSETTLED = {
    "unsettled", "a block had not settled when it reached the cap on steps, so its text may be flawed"};

struct generation {
    struct dg_job job;
    struct dg_sampler *sampler;
    struct dg_reply *reply;
    bool drafts, fills_gap;
    struct dg_guide *guide; /* or NULL */
    uint32_t room;          /* positions left in the context, from the open block on */
    uint32_t blocks;        /* finished */
    uint32_t retries;       /* of the open block */
    bool unsettled, draft_due;
    struct dg_reply_warning given_warning, prompt_warning;
    struct dg_error unenforced;

    /* The reply so far, unless it is streamed. */
    struct dg_buffer thought, text, packed_calls;
    size_t call_count;
};

static struct generation *generation_of(const struct dg_job *job)
{
    return DG_CONTAINER(job, struct generation, job);
}

uint64_t dg_unique_number(void)
{
    uint64_t number;
    if (getrandom(&number, sizeof number, GRND_NONBLOCK) != sizeof number)
        number = (uint64_t)(dg_now_ms() * 1e6); /* early in a boot */
    return number;
}

/* What the client is told */

/* Values come from the reply parser, which bounds their depth. */
static void pack_value(struct dg_buffer *out, const struct dg_value *value)
{
    switch (value->type) {
    case DG_VALUE_NULL:
        dg_pack_nil(out);
        break;
    case DG_VALUE_BOOL:
        dg_pack_bool(out, value->boolean);
        break;
    case DG_VALUE_INT:
        dg_pack_int(out, value->integer);
        break;
    case DG_VALUE_FLOAT:
        dg_pack_double(out, value->real);
        break;
    case DG_VALUE_STRING:
        dg_pack_text(out, value->string.bytes, value->string.length);
        break;
    case DG_VALUE_ARRAY:
        dg_pack_array(out, value->count);
        for (size_t i = 0; i < value->count; i++)
            pack_value(out, &value->items[i]);
        break;
    case DG_VALUE_MAP:
        dg_pack_map(out, value->count);
        for (size_t i = 0; i < value->count; i++) {
            dg_pack_text(out, value->members[i].key.bytes, value->members[i].key.length);
            pack_value(out, &value->members[i].value);
        }
        break;
    }
}

static void pack_call(struct dg_buffer *out, const struct dg_reply_event *call)
{
    char id[32];
    snprintf(id, sizeof id, "call_%016llx", (unsigned long long)dg_unique_number());
    dg_pack_map(out, 3);
    dg_pack_string_field(out, "id", id);
    dg_pack_text_field(out, "name", call->text.bytes, call->text.length);
    dg_pack_string(out, "arguments");
    pack_value(out, call->arguments);
}

static void stream_part(void *user, const struct dg_reply_event *part)
{
    struct dg_job *job = user;
    struct dg_buffer event = {0};
    if (part->part == DG_REPLY_CALL) {
        dg_pack_event(&event, job->id, "call", 1);
        dg_pack_string(&event, "call");
        pack_call(&event, part);
    } else {
        dg_pack_event(&event, job->id, part->part == DG_REPLY_THOUGHT ? "thought" : "text", 2);
        dg_pack_text_field(&event, "text", part->text.bytes, part->text.length);
        dg_pack_string(&event, "tokens");
        dg_pack_tokens(&event, part->tokens, part->token_count);
    }
    dg_job_post(job, DG_NOTE_EVENT, &event);
}

static void take_part(void *user, const struct dg_reply_event *part)
{
    struct generation *generation = user;
    if (generation->job.stream) {
        stream_part(&generation->job, part);
    } else if (part->part == DG_REPLY_CALL) {
        pack_call(&generation->packed_calls, part);
        generation->call_count++;
    } else {
        dg_buffer_append(part->part == DG_REPLY_THOUGHT ? &generation->thought : &generation->text,
                         part->text.bytes, part->text.length);
    }
}

static void pack_pieces(struct dg_buffer *out, const char *key, const struct dg_draft_piece *pieces,
                        size_t count)
{
    dg_pack_string(out, key);
    dg_pack_array(out, count);
    for (size_t i = 0; i < count; i++) {
        dg_pack_array(out, 2);
        dg_pack_text(out, pieces[i].text.bytes, pieces[i].text.length);
        dg_pack_bool(out, pieces[i].settled);
    }
}

static int send_draft(struct generation *generation, struct dg_error *error)
{
    const struct dg_sampler *sampler = generation->sampler;
    struct dg_draft draft;
    if (dg_reply_draft(generation->reply, sampler->best, sampler->accepted, sampler->width, &draft, error))
        return -1;
    struct dg_buffer event = {0};
    dg_buffer_reserve(&event, (size_t)sampler->width * DRAFT_BYTES_PER_ROW);
    dg_pack_event(&event, generation->job.id, "draft", 4);
    dg_pack_uint_field(&event, "block", generation->blocks);
    dg_pack_uint_field(&event, "step", sampler->step - 1);
    pack_pieces(&event, "thought", draft.thought, draft.thought_count);
    pack_pieces(&event, "text", draft.text, draft.text_count);
    dg_job_post(&generation->job, DG_NOTE_DRAFT, &event);
    return 0;
}

/* Spelling a draft and waking its reader cost more than the rest of a step's host work, so a draft waits for
 * the next batch to start. The reply's first does not, nor a block's last, which has to precede its text. */
static int offer_draft(struct generation *generation, bool block_goes_on, struct dg_error *error)
{
    if (!generation->drafts || !generation->job.stream)
        return 0;
    generation->draft_due = block_goes_on && generation->job.steps > 1;
    return generation->draft_due ? 0 : send_draft(generation, error);
}

static void tell(struct dg_job *job)
{
    struct generation *generation = generation_of(job);
    struct dg_error error;
    if (generation->draft_due && send_draft(generation, &error))
        dg_fault_from_error(&job->fault, &error);
    generation->draft_due = false;
}

static void pack_warnings(const struct generation *generation, struct dg_buffer *out)
{
    const struct dg_reply_status *status = dg_reply_status(generation->reply);
    struct dg_reply_warning warnings[DG_MAX_REPLY_WARNINGS + OWN_WARNINGS];
    size_t count = status->warning_count;
    memcpy(warnings, status->warnings, count * sizeof *warnings);
    if (generation->unsettled)
        warnings[count++] = UNSETTLED;
    if (generation->given_warning.code)
        warnings[count++] = generation->given_warning;
    if (generation->prompt_warning.code)
        warnings[count++] = generation->prompt_warning;
    if (generation->unenforced.kind)
        warnings[count++] = (struct dg_reply_warning){"schema_unenforced", generation->unenforced.message};
    dg_pack_string(out, "warnings");
    dg_pack_array(out, count);
    for (size_t i = 0; i < count; i++) {
        dg_pack_map(out, 2);
        dg_pack_string_field(out, "code", warnings[i].code);
        dg_pack_string_field(out, "message", warnings[i].message);
    }
}

static void pack_result(const struct dg_job *job, struct dg_buffer *out)
{
    const struct generation *generation = generation_of(job);
    dg_pack_map(out, job->stream ? 5 : 8);
    dg_pack_string_field(out, "finish", job->finish);
    dg_pack_uint_field(out, "seed", generation->sampler->params.seed);
    dg_job_pack_accounts(job, generation->blocks, out);
    pack_warnings(generation, out);
    if (job->stream)
        return;
    dg_pack_text_field(out, "text", generation->text.data, generation->text.size);
    dg_pack_text_field(out, "thought", generation->thought.data, generation->thought.size);
    dg_pack_string(out, "calls");
    dg_pack_array(out, generation->call_count);
    dg_buffer_append(out, generation->packed_calls.data, generation->packed_calls.size);
}

/* Steps and blocks */

static void begin(struct dg_job *job, uint32_t room)
{
    struct generation *generation = generation_of(job);
    tell(job); /* if it lost its seat in the middle of the block */
    generation->room = room;
    job->width = MIN(generation->sampler->params.width >> generation->retries, room);
    dg_sampler_begin(generation->sampler, generation->blocks + generation->retries * RETRY_DRAWS, job->width);
    struct dg_guide *guide = generation->guide;
    if (!guide)
        return;
    guide->room = MIN(guide->room, room);
    if (guide->needed > guide->room) {
        dg_fault_set(&job->fault, DG_CODE_CONTEXT_FULL,
                     "a reply of this form needs %zu tokens, but the context has room for %u", guide->needed,
                     room);
        guide->room = guide->needed; /* the fault is acted on after a step */
    }
    guide->ops->begin(guide, generation->sampler);
}

static void fill(struct dg_job *job, struct dg_segment *segment)
{
    struct generation *generation = generation_of(job);
    dg_sampler_fill_segment(generation->sampler, segment);
    if (generation->guide)
        generation->guide->ops->prepare(generation->guide, generation->sampler, segment);
}

static bool worth_retrying(const struct generation *generation)
{
    const struct dg_sampler *sampler = generation->sampler;
    return generation->retries < EMPTY_RETRIES && sampler->width / 2 >= LEAST_RETRY_WIDTH &&
           dg_reply_would_be_empty(generation->reply, sampler->best, sampler->width);
}

static enum dg_turn retry(struct generation *generation)
{
    generation->retries++;
    begin(&generation->job, generation->room);
    return DG_TURN_STEP;
}

static void count_block(struct generation *generation)
{
    generation->unsettled |= generation->sampler->state == DG_BLOCK_UNSETTLED;
    generation->blocks++;
    generation->retries = 0;
}

static int take_block(struct generation *generation, struct dg_error *error)
{
    struct dg_job *job = &generation->job;
    const struct dg_sampler *sampler = generation->sampler;
    const struct dg_reply_status *status = dg_reply_status(generation->reply);
    count_block(generation);
    if (dg_reply_feed(generation->reply, sampler->best, sampler->width, error))
        return -1;
    if (sampler->width == generation->room && dg_reply_end(generation->reply, DG_REPLY_LENGTH, error))
        return -1;
    size_t read = status->tokens - MIN(status->tokens, job->output_tokens);
    dg_tokens_add(&job->tokens, sampler->best, status->finish == DG_REPLY_OPEN ? sampler->width : read);
    job->output_tokens = (uint32_t)status->tokens;
    return job->tokens.failed ? dg_fail(error, DG_NO_MEMORY, "no memory for the reply") : 0;
}

static enum dg_turn fail(struct dg_job *job, const struct dg_error *error)
{
    dg_fault_from_error(&job->fault, error);
    return DG_TURN_FINISH;
}

static enum dg_turn take_passage(struct generation *generation, const struct dg_passage *passage)
{
    struct dg_job *job = &generation->job;
    const struct dg_reply_status *status = dg_reply_status(generation->reply);
    struct dg_error error;
    count_block(generation);
    dg_tokens_add(&job->tokens, passage->tokens.ids, passage->tokens.count);
    if (passage->tokens.failed || passage->shown.failed || job->tokens.failed) {
        (void)dg_refuse_for_memory(&job->fault);
        return DG_TURN_FINISH;
    }
    generation->guide->room -= passage->tokens.count;
    if (dg_reply_feed(generation->reply, passage->shown.ids, passage->shown.count, &error) ||
        (passage->finish != DG_REPLY_OPEN && dg_reply_end(generation->reply, passage->finish, &error)))
        return fail(job, &error);
    job->output_tokens = (uint32_t)status->tokens;
    if (status->finish != DG_REPLY_OPEN)
        return DG_TURN_FINISH;
    if (passage->tokens.count)
        return DG_TURN_COMMIT;
    begin(job, generation->room);
    return DG_TURN_STEP;
}

static enum dg_turn absorb_guided(struct generation *generation)
{
    struct dg_job *job = &generation->job;
    struct dg_guide *guide = generation->guide;
    struct dg_passage passage = {0};
    struct dg_error error;
    if (job->fault.code)
        return DG_TURN_FINISH;
    enum dg_guide_result result = guide->ops->advance(guide, generation->sampler, &passage, &error);
    enum dg_turn turn = DG_TURN_STEP;
    bool has_draft = generation->sampler->step > 0; /* not if the guide began the block again */
    if (result == DG_GUIDE_FAILED || (has_draft && offer_draft(generation, result == DG_GUIDE_STEP, &error)))
        turn = fail(job, &error);
    else if (result == DG_GUIDE_PASSAGE && passage.finish == DG_REPLY_STOP && guide->may_be_empty &&
             worth_retrying(generation))
        turn = retry(generation);
    else if (result == DG_GUIDE_PASSAGE)
        turn = take_passage(generation, &passage);
    dg_tokens_free(&passage.tokens);
    dg_tokens_free(&passage.shown);
    return turn;
}

static enum dg_turn absorb(struct dg_job *job)
{
    struct generation *generation = generation_of(job);
    struct dg_error error;
    if (generation->guide)
        return absorb_guided(generation);
    if (dg_sampler_advance(generation->sampler, &error))
        return fail(job, &error);
    if (generation->fills_gap)
        dg_sampler_settle_head(
            generation->sampler,
            (uint32_t)dg_reply_extent(generation->reply, generation->sampler->best, job->width));
    if (offer_draft(generation, generation->sampler->state == DG_BLOCK_OPEN, &error))
        return fail(job, &error);
    if (generation->sampler->state == DG_BLOCK_OPEN)
        return DG_TURN_STEP;
    if (worth_retrying(generation))
        return retry(generation);
    if (take_block(generation, &error))
        return fail(job, &error);
    return dg_reply_status(generation->reply)->finish == DG_REPLY_OPEN ? DG_TURN_COMMIT : DG_TURN_FINISH;
}

static void conclude(struct dg_job *job)
{
    struct generation *generation = generation_of(job);
    struct dg_error error;
    if (job->fault.code)
        return;
    if (dg_reply_end(generation->reply, DG_REPLY_CANCELLED, &error))
        dg_fault_from_error(&job->fault, &error);
    else if (generation->text.failed || generation->thought.failed || generation->packed_calls.failed)
        (void)dg_refuse_for_memory(&job->fault);
    else
        job->finish = dg_reply_finish_name(dg_reply_status(generation->reply)->finish);
}

static void free_guide(struct dg_guide *guide)
{
    if (guide)
        guide->ops->free(guide);
}

static void free_generation(struct dg_job *job)
{
    struct generation *generation = generation_of(job);
    free_guide(generation->guide);
    dg_sampler_free(generation->sampler);
    dg_reply_free(generation->reply);
    dg_buffer_free(&generation->thought);
    dg_buffer_free(&generation->text);
    dg_buffer_free(&generation->packed_calls);
    dg_tokens_free(&job->tokens);
    free(generation);
}

static int check_params(const struct dg_assets *assets, const struct dg_generation_params *params,
                        struct dg_error *error)
{
    if (params->guide && params->guide->needed > params->reply.max_tokens)
        return dg_fail(error, DG_INVALID, "max_tokens allows %zu tokens, but a reply of this form needs %zu",
                       params->reply.max_tokens, params->guide->needed);
    return dg_sampler_check(&params->sampler, assets->model->canvas, error);
}

struct dg_job *dg_generation_create(const struct dg_assets *assets, const struct dg_generation_params *params,
                                    struct dg_error *error)
{
    static const struct dg_job_ops OPS = {begin, fill, absorb, tell, conclude, pack_result, free_generation};
    struct generation *generation = malloc(sizeof *generation);
    if (!generation) {
        free_guide(params->guide);
        dg_error_set(error, DG_NO_MEMORY, "no memory for the request");
        return NULL;
    }
    *generation = (struct generation){
        .job = {.ops = &OPS, .assets = assets, .priority = DG_NORMAL, .width = params->sampler.width},
        .guide = params->guide,
        .drafts = params->drafts,
        .fills_gap = params->reply.gap != NULL,
        .given_warning = params->warning,
        .prompt_warning = params->prompt_warning,
        .unenforced = params->unenforced,
    };
    struct dg_reply_options options = params->reply;
    options.emit = take_part;
    options.user = generation;
    if (params->guide) { /* the guide keeps to the limit, and says whether it cut the reply short */
        params->guide->room = options.max_tokens;
        options.max_tokens = SIZE_MAX;
    }
    if (!check_params(assets, params, error))
        generation->reply = dg_reply_create(assets->tokenizer, &options, error);
    if (generation->reply)
        generation->sampler = dg_sampler_create(&params->sampler, assets->model->vocabulary, error);
    if (generation->sampler)
        return &generation->job;
    free_generation(&generation->job);
    return NULL;
}
