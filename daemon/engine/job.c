#include "daemon/engine/job.h"

#include <stdlib.h>

#include "base/clock.h"
#include "daemon/common/log.h"
#include "proto/pack.h"

const char *const DG_PRIORITY_NAMES[] = {"interactive", "normal", "background", NULL};
const char *const DG_STAGE_NAMES[] = {"loading", "queued", "prompt", "generating", NULL};

void dg_pack_event(struct dg_buffer *out, uint64_t id, const char *type, size_t fields)
{
    dg_pack_map(out, fields + 2);
    dg_pack_uint_field(out, "id", id);
    dg_pack_string_field(out, "type", type);
}

void dg_job_post(struct dg_job *job, enum dg_note_kind kind, struct dg_buffer *event)
{
    struct dg_note *note = event->failed ? NULL : malloc(sizeof *note);
    if (!note) {
        dg_buffer_free(event);
        (void)dg_refuse_for_memory(&job->fault);
        return;
    }
    *note = (struct dg_note){.kind = kind, .owner = job->note.owner, .event = *event};
    *event = (struct dg_buffer){0};
    dg_mailbox_post(job->outbox, note);
}

void dg_job_report(struct dg_job *job, enum dg_stage stage, uint64_t done, uint64_t total)
{
    job->stage = stage;
    if (!job->stream)
        return;
    struct dg_buffer event = {0};
    dg_pack_event(&event, job->id, "progress", 3);
    dg_pack_string_field(&event, "stage", DG_STAGE_NAMES[stage]);
    dg_pack_uint_field(&event, "done", done);
    dg_pack_uint_field(&event, "total", total);
    dg_job_post(job, DG_NOTE_EVENT, &event);
}

void dg_job_end_turn(const struct dg_job *job, struct dg_link *queue)
{
    struct dg_link of_user, of_client;
    dg_list_init(&of_user);
    dg_list_init(&of_client);
    DG_EACH (link, queue) {
        const struct dg_job *other = dg_job_of(link);
        if (other->user != job->user || other->priority != job->priority)
            continue;
        dg_list_remove(link);
        dg_list_append(other->client == job->client ? &of_client : &of_user, link);
    }
    dg_list_move(queue, &of_user);
    dg_list_move(queue, &of_client);
}

void dg_job_return(struct dg_job *job)
{
    job->finished_ms = dg_now_ms();
    if (job->started_ms == 0)
        job->started_ms = job->finished_ms;
    if (job->prompt_done_ms == 0)
        job->prompt_done_ms = job->finished_ms;
    if (!job->stale)
        job->ops->conclude(job);
    dg_mailbox_post(job->outbox, &job->note);
}

void dg_job_pack_usage_and_timing(const struct dg_job *job, uint32_t blocks, struct dg_buffer *out)
{
    dg_pack_string(out, "usage");
    dg_pack_map(out, 5);
    dg_pack_uint_field(out, "prompt_tokens", job->prompt_tokens);
    dg_pack_uint_field(out, "cached_tokens", job->cached_tokens);
    dg_pack_uint_field(out, "output_tokens", job->output_tokens);
    dg_pack_uint_field(out, "steps", job->steps);
    dg_pack_uint_field(out, "blocks", blocks);
    dg_pack_string(out, "timing");
    dg_pack_map(out, 3);
    dg_pack_double_field(out, "queue_ms", job->started_ms - job->submitted_ms);
    dg_pack_double_field(out, "prompt_ms", job->prompt_done_ms - job->started_ms);
    dg_pack_double_field(out, "generate_ms", job->finished_ms - job->prompt_done_ms);
}
