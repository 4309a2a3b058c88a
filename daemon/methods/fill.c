/* `fill`: from the two sides of a gap to a job. */
#include <sys/param.h>

#include "daemon/methods/methods.h"
#include "model/chat/task_prompts.h"

enum {
    DEFAULT_WINDOW = 8192, /* what a move of the cursor encodes again */
    DEFAULT_WIDTH = 64,    /* the real model's short answers often come back empty on a wide canvas */
    REPLY_SHARE = 8,       /* an eighth of the context is kept for the reply */
    LEAST_ROOM = 16,
    UNDO_TOKENS = 128, /* deleting so much before the cursor still resumes from the cache */
};

static const struct dg_reply_warning WINDOWED = {
    "windowed", "the document is longer than the window, so the model saw only the part around the gap"};

static struct dg_string text_of(const struct dg_request *request, enum dg_option option)
{
    return request->options[option].given ? request->options[option].text : DG_STRING("");
}

/* Depends on nothing that an editor varies between keystrokes, such as the width or `max_tokens`. */
static int find_room(const struct dg_request *request, const struct dg_fill_task *task, uint32_t *room,
                     struct dg_error *error)
{
    struct dg_fill_task bare = {.instruction = task->instruction, .empty_thought = task->empty_thought};
    struct dg_prompt frame = {0};
    if (dg_fill_render(request->files->tokenizer, &bare, &frame, error))
        return -1;
    const struct dg_option_value *window = &request->options[DG_OPTION_WINDOW];
    size_t taken = frame.tokens.count + DG_PAGE_TOKENS +
                   MAX(request->files->model->canvas, request->context / REPLY_SHARE);
    *room = (uint32_t)MIN(window->given ? window->count : DEFAULT_WINDOW,
                          request->context - MIN(request->context, taken));
    dg_prompt_free(&frame);
    return 0;
}

/* Where there is next to no room the document stays whole, and the engine names the sizes if it is too long.
 */
static int cut_to_window(const struct dg_request *request, struct dg_fill_task *task, struct dg_error *error)
{
    struct dg_fill_window window = {
        .before = task->before, .after = task->after, .space = dg_cache_space_hash(request->cache_space)};
    if (find_room(request, task, &window.room, error))
        return -1;
    if (window.room >= LEAST_ROOM &&
        dg_fill_window_fit(&window, &request->shared->anchors, request->files->tokenizer, error))
        return -1;
    task->before = window.before;
    task->after = window.after;
    return 0;
}

static int make_job(struct dg_request *request, const struct dg_fill_task *task, struct dg_prompt *prompt)
{
    struct dg_string stops[DG_MAX_STOPS];
    struct dg_generate_job_params params;
    if (dg_method_read_generation(request, &params, stops))
        return -1;
    struct dg_string before = text_of(request, DG_OPTION_BEFORE), after = text_of(request, DG_OPTION_SUFFIX);
    struct dg_fill_overlap gap = dg_fill_overlap_between(task->before, after);
    params.reply.gap = &gap;
    if (!request->options[DG_OPTION_WIDTH].given)
        params.sampler.width = MIN(params.sampler.width, DEFAULT_WIDTH);
    if (task->before.length < before.length || task->after.length < after.length)
        params.prompt_warning = WINDOWED;

    struct dg_error error;
    struct dg_text_job *job = dg_generate_job_create(request->files, &params, &error);
    if (!job)
        return dg_refuse_for(&request->fault, &error);
    job->branch = (uint32_t)(prompt->tokens.count - MIN(prompt->tokens.count, UNDO_TOKENS));
    job->assumed_context = request->context;
    return dg_request_set_text_job(request, job, &prompt->tokens);
}

int dg_method_fill(struct dg_request *request)
{
    if (!request->options[DG_OPTION_BEFORE].given && !request->options[DG_OPTION_SUFFIX].given)
        return dg_refuse(&request->fault, DG_CODE_BAD_REQUEST, "before or after is required");
    struct dg_fill_task task = {.before = text_of(request, DG_OPTION_BEFORE),
                                .after = text_of(request, DG_OPTION_SUFFIX),
                                .instruction = text_of(request, DG_OPTION_INSTRUCTION),
                                .empty_thought = request->files->empty_thought};
    struct dg_prompt prompt = {0};
    struct dg_error error;
    if (cut_to_window(request, &task, &error) ||
        dg_fill_render(request->files->tokenizer, &task, &prompt, &error))
        return dg_refuse_for(&request->fault, &error);
    int result = make_job(request, &task, &prompt);
    dg_prompt_free(&prompt);
    return result;
}
