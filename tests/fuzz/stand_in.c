#include "tests/fuzz/stand_in.h"

#include <sys/param.h>

#include "base/utf8.h"
#include "daemon/methods/methods.h"
#include "model/vision/tower.h"
#include "tests/fuzz/target.h"

enum { CANVAS = 16, CONTEXT = 2048, MOST_ROWS = 512 }; /* a job that takes more rows is cancelled */

static struct dg_server only_server;
static struct dg_tokens lines;

struct dg_server *stand_in_server(bool left_to_right, struct dg_string script)
{
    static const struct dg_flags flags = {.config = "/dev/null"};
    static struct dg_model model = {.architecture = "script", .name = "script", .context = CONTEXT};
    static struct dg_tower_shape tower = {.longest_side = 64};
    static struct dg_model_files files = {
        .model = &model,
        .sampler = {.width = CANVAS, .steps = 3, .t_max = 1, .confidence = 1, .temperature = 1, .top_p = 1},
        .references = 1,
    };
    if (!only_server.files) {
        files.tokenizer = (struct dg_tokenizer *)fuzz_tokenizer();
        model.vocabulary = dg_tokenizer_size(files.tokenizer);
        for (int id = 0; id < DG_NETWORK_COUNT; id++)
            files.networks[id].kind = &DG_NETWORKS[id];
        files.networks[DG_VISION].description = &tower;
        only_server.files = &files;
        only_server.methods = DG_METHODS;
        only_server.shared.flags = &flags;
        only_server.engine = (struct dg_engine *)&only_server; /* never followed */
        REQUIRE(uv_loop_init(&only_server.loop) == 0);
        only_server.loop.data = &only_server;
        REQUIRE(uv_idle_init(&only_server.loop, &only_server.catching_up) == 0);
        REQUIRE(uv_timer_init(&only_server.loop, &only_server.image_expiry) == 0);
        uv_unref((uv_handle_t *)&only_server.image_expiry);
        dg_list_init(&only_server.accounts);
        dg_list_init(&only_server.awaiting_pool);
        dg_list_init(&only_server.connections);
        dg_list_init(&only_server.unflushed);
        dg_mailbox_init(&only_server.mailbox, NULL, NULL);
    }
    only_server.shared.anchors = (struct dg_anchors){.lock = PTHREAD_MUTEX_INITIALIZER};
    model.canvas = left_to_right ? 0 : CANVAS;
    lines.count = 0;
    REQUIRE(dg_tokenize(files.tokenizer, script, true, &lines, &(struct dg_error){0}) == 0);
    return &only_server;
}

void stand_in_turn(uv_run_mode mode)
{
    struct dg_link notes;
    dg_list_init(&notes);
    uv_run(&only_server.loop, mode);
    dg_mailbox_collect(&only_server.mailbox, &notes, 0);
    for (struct dg_note *note; (note = dg_note_take(&notes));)
        dg_request_take_note(note);
}

static int32_t recite(size_t position)
{
    return position < lines.count ? lines.ids[position]
                                  : dg_tokenizer_special(fuzz_tokenizer(), DG_TOKEN_EOS);
}

/* The runners-up for a position are the tokens that follow it in the script. */
static enum dg_next step(struct dg_text_job *job)
{
    struct dg_segment segment = {0};
    job->ops->fill(job, &segment);
    REQUIRE(segment.outputs <= CANVAS && segment.candidate_count <= DG_MAX_TOP && segment.temperature > 0);
    for (uint32_t i = 0; i < segment.count; i++)
        REQUIRE((uint32_t)segment.tokens[i] < only_server.files->model->vocabulary);
    for (uint32_t row = 0; row < segment.outputs; row++) {
        size_t position = job->tokens.count - job->base.prompt_tokens + row;
        segment.rows[row] = (struct dg_row){.best = recite(position), .draw = recite(position)};
        for (uint32_t i = 0; i < segment.candidate_count; i++)
            segment.candidates[row * segment.candidate_count + i] =
                (struct dg_candidate){segment.chosen ? segment.chosen[i] : recite(position + i), -2.0F * i};
    }
    job->base.steps++;
    enum dg_next next = job->ops->absorb(job);
    if (job->ops->tell)
        job->ops->tell(job);
    return next;
}

void dg_engine_submit(struct dg_engine *engine, struct dg_job *job)
{
    (void)engine;
    struct dg_text_job *text = dg_text_job_of(job);
    job->outbox = &only_server.mailbox;
    job->prompt_tokens = (uint32_t)text->tokens.count; /* the script starts after any opening */
    REQUIRE(text->branch <= text->tokens.count);
    for (uint32_t i = 0, passed = 0; i < text->images.count; i++) {
        const struct dg_image_span *span = &text->images.placed[i].span;
        REQUIRE(span->start > passed && span->count && dg_span_end(span) < text->tokens.count);
        for (passed = span->start; passed < dg_span_end(span); passed++)
            REQUIRE(text->tokens.ids[passed] == dg_tokenizer_special(fuzz_tokenizer(), DG_TOKEN_IMAGE));
    }
    enum dg_next next = dg_text_job_check_context(text, CONTEXT) ? DG_NEXT_FINISH : DG_NEXT_COMMIT;
    for (size_t rows = 0; next != DG_NEXT_FINISH && !job->fault.code && rows < MOST_ROWS;) {
        if (next == DG_NEXT_COMMIT) {
            REQUIRE(text->tokens.count < CONTEXT);
            text->ops->begin(text, CONTEXT - text->tokens.count);
        }
        rows += MAX(text->width, 2);
        next = step(text);
    }
    REQUIRE(job->fault.code || text->tokens.count <= CONTEXT);
    for (size_t i = 0; i < text->tokens.count; i++)
        REQUIRE((uint32_t)text->tokens.ids[i] < only_server.files->model->vocabulary);
    dg_job_return(job);
}

void dg_engine_command(struct dg_engine *engine, struct dg_load_command *command)
{
    (void)engine;
    command->note.kind = DG_NOTE_COMMAND;
    dg_mailbox_post(&only_server.mailbox, &command->note);
}

void dg_engine_cancel(struct dg_engine *engine, struct dg_job *job)
{
    (void)engine;
    job->cancelled = true;
}

void dg_engine_pause(struct dg_engine *engine, struct dg_pause *pause, bool holds)
{
    (void)engine, (void)pause, (void)holds;
}

void dg_engine_withdraw(struct dg_engine *engine, struct dg_load_command *command)
{
    (void)engine;
    command->withdrawn = true;
}

void dg_engine_status(struct dg_engine *engine, struct dg_engine_status *status)
{
    (void)engine;
    *status = (struct dg_engine_status){.state = DG_ENGINE_READY};
}

void require_valid_strings(const msgpack_object *value)
{
    if (value->type == MSGPACK_OBJECT_STR)
        REQUIRE(dg_utf8_valid(value->via.str.ptr, value->via.str.size));
    for (uint32_t i = 0; value->type == MSGPACK_OBJECT_ARRAY && i < value->via.array.size; i++)
        require_valid_strings(&value->via.array.ptr[i]);
    for (uint32_t i = 0; value->type == MSGPACK_OBJECT_MAP && i < value->via.map.size; i++) {
        require_valid_strings(&value->via.map.ptr[i].key);
        require_valid_strings(&value->via.map.ptr[i].val);
    }
}
