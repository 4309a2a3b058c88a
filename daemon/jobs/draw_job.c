/* First the tokens of all the pictures, in as few rounds as the cache allows, and then each one's pixels. */
#include "daemon/jobs/draw_job.h"

#include <stdlib.h>

#include "base/clock.h"
#include "model/gemma/block_sampler.h"
#include "model/picture/drawing.h"
#include "proto/pack.h"

enum { STEP_MS = 25, COLOURS = 3 };

struct draw_job {
    struct dg_net_job net;
    struct dg_draw_job_params params;
    uint32_t width, height;
    size_t cells, picture_bytes;

    float *uniforms, *values; /* [count][cells], and one picture's pixels */
    int32_t *tokens;          /* [count][cells] */
    uint8_t *pixels;          /* of all the pictures */
    uint32_t drawn, decoded;  /* pictures */

    struct dg_nn_list *list; /* the drawing's */
    struct dg_drawing drawing;
    bool decoding; /* the painter's list holds one of this job's pictures */
};

static struct draw_job *draw_job_of(const struct dg_job *job)
{
    return DG_CONTAINER(job, struct draw_job, net.base);
}

enum { PICTURE_FIELDS = 6 };

static void pack_picture(struct dg_buffer *out, const struct draw_job *job, uint32_t index)
{
    dg_pack_uint_field(out, "index", index);
    dg_pack_uint_field(out, "seed", job->params.seed + index);
    dg_pack_uint_field(out, "width", job->width);
    dg_pack_uint_field(out, "height", job->height);
    dg_pack_bytes_field(out, "pixels", job->pixels + index * job->picture_bytes, job->picture_bytes);
    dg_pack_string(out, "grid");
    dg_pack_array(out, job->params.rows);
    for (size_t at = 0; at < job->cells; at += job->params.columns)
        dg_pack_tokens(out, job->tokens + index * job->cells + at, job->params.columns);
}

static void end_drawing(struct draw_job *job)
{
    dg_drawing_close(&job->drawing);
    dg_nn_list_close(job->list);
    job->list = NULL;
}

static int write_tokens(struct draw_job *job, struct dg_nn *nn, struct dg_painter *painter,
                        struct dg_error *error)
{
    struct dg_job *base = &job->net.base;
    struct dg_drawing *drawing = &job->drawing;
    size_t first = job->drawn * job->cells;
    struct dg_drawing_params rest = {&job->params.prompt,     job->params.guidance,
                                     job->params.temperature, job->params.count - job->drawn,
                                     job->uniforms + first,   job->tokens + first};
    if (!job->list) {
        dg_nn_list_close(painter->decoder);
        painter->decoder = NULL;
        job->list = dg_nn_list_open(nn, error);
        if (!job->list || dg_drawing_open(drawing, nn, job->list, painter->janus, &rest, error))
            return -1;
    }
    int more = 1;
    for (double end_ms = dg_now_ms() + STEP_MS; more > 0 && dg_now_ms() < end_ms && !base->cancelled;)
        more = dg_drawing_step(drawing, error);
    if (more < 0)
        return -1;
    base->prompt_done = drawing->prompt_done;
    base->output_tokens = (uint32_t)first + drawing->tokens_done * drawing->params.count;
    dg_job_report(base, DG_STAGE_GENERATING, base->output_tokens, job->params.count * job->cells);
    if (!more) {
        job->drawn += drawing->params.count;
        end_drawing(job);
    }
    return 1;
}

static int decode(struct draw_job *job, struct dg_nn *nn, struct dg_painter *painter, struct dg_error *error)
{
    struct dg_job *base = &job->net.base;
    const struct dg_vq *vq = &painter->janus->vq;
    struct dg_nn_list *list = painter->decoder =
        painter->decoder ? painter->decoder : dg_nn_list_open(nn, error);
    if (!list)
        return -1;
    if (!job->decoding) {
        dg_nn_list_clear(list);
        struct dg_nn_tensor x = dg_vq_middle(list, vq, job->tokens + job->decoded * job->cells,
                                             job->params.rows, job->params.columns);
        dg_nn_output(list, job->values, dg_vq_enlarge(list, vq, x, job->params.columns));
    }
    int more = dg_nn_step(list, error);
    job->decoding = more > 0;
    if (more)
        return more;
    if (dg_vq_to_bytes(job->pixels + job->decoded * job->picture_bytes, job->values, job->picture_bytes,
                       error))
        return -1;
    if (base->stream) {
        struct dg_buffer event = {0};
        dg_pack_event(&event, base->id, "picture", PICTURE_FIELDS);
        pack_picture(&event, job, job->decoded);
        dg_job_post(base, DG_NOTE_EVENT, &event);
    }
    return ++job->decoded < job->params.count;
}

static int step(struct dg_net_job *net, struct dg_nn *nn, void *network, struct dg_error *error)
{
    struct draw_job *job = draw_job_of(&net->base);
    int more = job->drawn < job->params.count ? write_tokens(job, nn, network, error)
                                              : decode(job, nn, network, error);
    if (more < 0 && error->kind == DG_INVALID) /* the request was checked, so the file is at fault */
        dg_fault_set(&net->base.fault, DG_CODE_LOAD_FAILED, "%.400s; run `dgemma pull pictures`",
                     error->message);
    return net->base.fault.code ? 0 : more;
}

static void release(struct dg_net_job *net, struct dg_nn *nn, void *network)
{
    (void)nn, (void)network;
    end_drawing(draw_job_of(&net->base));
}

static void conclude(struct dg_job *base)
{
    const struct draw_job *job = draw_job_of(base);
    base->finish = job->decoded == job->params.count ? "stop" : "cancelled";
}

static void pack_result(const struct dg_job *base, struct dg_buffer *out)
{
    const struct draw_job *job = draw_job_of(base);
    uint32_t unsent = base->stream ? 0 : job->decoded;
    dg_pack_map(out, 4);
    dg_pack_string_field(out, "finish", base->finish);
    dg_job_pack_usage_and_timing(base, 0, out);
    dg_pack_string(out, "pictures");
    dg_pack_array(out, unsent);
    for (uint32_t i = 0; i < unsent; i++) {
        dg_pack_map(out, PICTURE_FIELDS);
        pack_picture(out, job, i);
    }
}

static void free_job(struct dg_job *base)
{
    struct draw_job *job = draw_job_of(base);
    free(job->uniforms);
    free(job->values);
    free(job->tokens);
    free(job->pixels);
    free(job);
}

struct dg_net_job *dg_draw_job_create(const struct dg_janus_description *description,
                                      const struct dg_draw_job_params *params, size_t *bytes)
{
    static const struct dg_job_ops job_ops = {conclude, pack_result, free_job};
    static const struct dg_net_job_ops net_ops = {step, release};
    struct draw_job *job = malloc(sizeof *job);
    if (!job)
        return NULL;
    uint32_t width = params->columns * description->cell_pixels,
             height = params->rows * description->cell_pixels;
    size_t cells = (size_t)params->rows * params->columns, picture_bytes = (size_t)width * height * COLOURS;
    *job = (struct draw_job){
        .net = {{.ops = &job_ops, .prompt_tokens = params->prompt.length}, &net_ops, .network = DG_PICTURES},
        .params = *params,
        .width = width,
        .height = height,
        .cells = cells,
        .picture_bytes = picture_bytes,
        .uniforms = calloc(params->count * cells, sizeof *job->uniforms),
        .values = malloc(picture_bytes * sizeof *job->values),
        .tokens = calloc(params->count * cells, sizeof *job->tokens),
        .pixels = malloc(params->count * picture_bytes),
        .drawn = params->tokens ? params->count : 0,
    };
    if (!job->uniforms || !job->values || !job->tokens || !job->pixels) {
        free_job(&job->net.base);
        return NULL;
    }
    if (params->tokens)
        memcpy(job->tokens, params->tokens, cells * sizeof *job->tokens);
    for (size_t i = 0; i < params->count * cells; i++)
        job->uniforms[i] = dg_random_uniform(params->seed + i / cells, 0, 0, (uint32_t)(i % cells));
    *bytes += sizeof *job + picture_bytes * (params->count + sizeof *job->values);
    return &job->net;
}
