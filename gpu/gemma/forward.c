#include "gpu/gemma/forward.h"

#include <math.h>

#include "base/sizes.h"

enum {
    HALF = 2,
    WORD = 4,
    HEADS_THREADS = 128,
    MERGE_THREADS = 128,
    FEW_PARTS = 20,      /* of attention, which one workgroup merges sooner than a stage would */
    SLICE_WORKGROUPS = 8 /* of global attention, for each compute unit, in one submission */
};

_Static_assert(DG_EXPERT_SPAN >= DG_MAX_EXPERTS, "a listed tile must have room for its expert");

struct pass {
    struct dg_commands *commands;
    const struct dg_gpu *gpu;
    const struct dg_model *model;
    const struct dg_workspace *work;
    const struct dg_batch_shape *shape;
    struct dg_tables tables; /* as device addresses */
    uint32_t rows;           /* those still being worked on */
    uint32_t index;          /* of the layer */
    const struct dg_layer *layer;
    const struct dg_gpu_layer *weights;
    uint32_t residual_parts; /* of the layer's first term of the scores */
};

#define DISPATCH(pass, kernel, args, ...) \
    dg_commands_dispatch((pass)->commands, &(kernel), (struct dg_grid){__VA_ARGS__}, &(args), sizeof(args))

static void stage(const struct pass *pass, const char *name)
{
    dg_commands_stage(pass->commands, name);
}

static bool cuts(const struct pass *pass)
{
    return pass->gpu->tuning.cuts && pass->shape->rows > DG_VECTOR_ROWS;
}

static void cut(const struct pass *pass)
{
    if (cuts(pass))
        dg_commands_cut(pass->commands);
}

static struct dg_tile tile_of(const struct pass *pass, enum dg_role role)
{
    return dg_tile_for(&pass->gpu->tuning, role, pass->rows);
}

/* A kernel of row.glsl. `type` is that of the embedding, for those that read it. */
static struct dg_kernel row_kernel(const struct pass *pass, const struct dg_shader *shader, enum dg_type type)
{
    uint32_t quads = pass->model->hidden / 4, each = dg_ceil_div(quads, pass->gpu->tuning.row_threads);
    return (struct dg_kernel){
        shader,
        {.threads = dg_round_up(dg_ceil_div(quads, each), 64), .type = type, .width = pass->model->hidden}};
}

/* The second of the two normed copies that after_attention.comp leaves. */
static uint64_t expert_inputs(const struct pass *pass)
{
    return pass->work->normed + (uint64_t)pass->rows * pass->model->hidden * HALF;
}

/* Multiplies into a buffer of parts, with room for `room` values, and returns how many there are. */
static uint32_t multiply(const struct pass *pass, enum dg_role role, const struct dg_packed *matrix,
                         uint64_t outputs, uint64_t room, uint64_t inputs, float input_scale)
{
    uint32_t stride = matrix->strips * DG_STRIP_ROWS;
    struct dg_matmul product = {.matrix = matrix,
                                .tile = tile_of(pass, role),
                                .columns = pass->rows,
                                .inputs = inputs,
                                .outputs = outputs,
                                .output_stride = stride,
                                .input_scale = input_scale};
    product.parts = dg_matmul_parts(pass->gpu->tuning.compute_units, product.tile, pass->rows, stride,
                                    matrix->steps, room);
    dg_matmul_dispatch(pass->commands, &product);
    return product.parts;
}

static struct dg_matmul gate_up_product(const struct dg_gpu_ffn *ffn, struct dg_tile tile, uint64_t hidden,
                                        uint64_t inputs)
{
    return (struct dg_matmul){.matrix = &ffn->gate_up,
                              .tile = tile,
                              .epilogue = DG_GELU,
                              .inputs = inputs,
                              .outputs = hidden,
                              .output_stride = ffn->gate_up.rows / 2,
                              .input_scale = ffn->norm.scale,
                              .output_scale = ffn->hidden_scale};
}

static void dense_gate_up(const struct pass *pass, const struct dg_gpu_ffn *ffn)
{
    struct dg_matmul product =
        gate_up_product(ffn, tile_of(pass, DG_ROLE_DENSE_UP), pass->work->dense_hidden, pass->work->normed);
    product.columns = pass->rows;
    dg_matmul_dispatch(pass->commands, &product);
}

static uint32_t dense_down(const struct pass *pass, const struct dg_gpu_ffn *ffn)
{
    return multiply(pass, DG_ROLE_DENSE_DOWN, &ffn->down, pass->work->dense_output,
                    (uint64_t)pass->work->part_rows * pass->model->hidden, pass->work->dense_hidden,
                    ffn->hidden_scale);
}

static void embed(struct pass *pass)
{
    const struct dg_weights *weights = &pass->gpu->weights;
    const struct dg_workspace *work = pass->work;
    struct dg_embed_args args = {.rows = pass->tables.rows,
                                 .embedding = weights->embedding.address,
                                 .vectors = pass->tables.vectors,
                                 .conditioning = work->dense_output,
                                 .gains = weights->layers[0].attention_norm.address,
                                 .router_input = work->router_input,
                                 .residual = work->residual,
                                 .normed = work->normed,
                                 .epsilon = pass->model->epsilon};
    pass->rows = pass->shape->conditioned_rows;
    if (pass->rows) {
        struct dg_kernel read = row_kernel(pass, &dg_condition_read_shader, 0);
        struct dg_condition_read_args read_args = {pass->tables.rows, work->states, work->normed};
        stage(pass, "self-conditioning FFN");
        DISPATCH(pass, read, read_args, pass->rows, 1, 1);
        stage(pass, "self-conditioning FFN");
        dense_gate_up(pass, &weights->conditioning);
        stage(pass, "self-conditioning FFN");
        args.parts = dense_down(pass, &weights->conditioning);
        args.part_stride = pass->rows * pass->model->hidden;
    }
    pass->rows = pass->shape->rows;
    struct dg_kernel kernel = row_kernel(pass, &dg_embed_shader, weights->embedding.type);
    stage(pass, "embedding");
    DISPATCH(pass, kernel, args, pass->rows, 1, 1);
}

/* The first term of the router's scores: see router.h. It takes the room that the projections leave as they
 * end. */
static void score_residual(struct pass *pass)
{
    const struct dg_workspace *work = pass->work;
    struct pass routed = *pass;
    routed.rows = dg_routed_rows(pass->gpu, pass->shape, pass->index);
    if (routed.rows)
        pass->residual_parts = multiply(&routed, DG_ROLE_ROUTER, &pass->weights->router, work->scores,
                                        work->scores_room, work->router_input,
                                        pass->weights->router_norm.scale * sqrtf((float)pass->model->hidden));
}

static void project_heads(struct pass *pass)
{
    const struct dg_gpu_layer *weights = pass->weights;
    const struct dg_workspace *work = pass->work;
    struct dg_matmul product = {.tile = tile_of(pass, DG_ROLE_QKV),
                                .columns = pass->rows,
                                .inputs = work->normed,
                                .outputs = work->projected,
                                .input_scale = weights->attention_norm.scale};
    for (uint32_t i = 0; i < weights->projection_count; i++)
        product.output_stride += weights->projections[i].rows;
    product.parts =
        dg_matmul_parts(pass->gpu->tuning.compute_units, product.tile, pass->rows, product.output_stride,
                        weights->projections[0].steps, work->projected_room);
    stage(pass, "query, key, value");
    for (uint32_t i = 0; i < weights->projection_count; i++) {
        product.matrix = &weights->projections[i];
        dg_matmul_dispatch(pass->commands, &product);
        product.outputs += (uint64_t)product.matrix->rows * HALF;
    }
    score_residual(pass);

    struct dg_kernel kernel = {&dg_heads_shader,
                               {.threads = dg_min(pass->layer->head_size, HEADS_THREADS),
                                .width = pass->layer->head_size,
                                .key_width = dg_key_width(pass->layer)}};
    struct dg_heads_args args = {.groups = pass->tables.groups,
                                 .projected = work->projected,
                                 .query_gain = weights->query_norm.address,
                                 .key_gain = weights->key_norm.address,
                                 .rates = weights->rope_rates,
                                 .queries = work->queries,
                                 .pages = work->pages[pass->index].address,
                                 .canvas_pages = work->canvas_pages,
                                 .heads = pass->model->heads,
                                 .kv_heads = pass->layer->kv_heads,
                                 .sliding = pass->layer->sliding,
                                 .stride = product.output_stride,
                                 .parts = product.parts,
                                 .part_stride = pass->rows * product.output_stride,
                                 .epsilon = pass->model->epsilon};
    stage(pass, "head norms and RoPE");
    DISPATCH(pass, kernel, args, pass->shape->groups, args.heads + 2 * args.kv_heads, 1);
}

/* Far into a context, one global layer is too much for a submission. */
static void dispatch_attention(const struct pass *pass, struct dg_kernel kernel,
                               struct dg_attention_args args, uint32_t tiles, uint32_t parts)
{
    uint32_t slice = dg_ceil_div(SLICE_WORKGROUPS * pass->gpu->tuning.compute_units, args.kv_heads);
    for (; cuts(pass) && !pass->layer->sliding && tiles > slice; tiles -= slice) {
        DISPATCH(pass, kernel, args, slice, args.kv_heads, parts);
        args.tiles += slice * sizeof(struct dg_query_tile);
        cut(pass);
    }
    DISPATCH(pass, kernel, args, tiles, args.kv_heads, parts);
}

static void attend(const struct pass *pass)
{
    const struct dg_workspace *work = pass->work;
    const struct dg_layer *layer = pass->layer;
    uint32_t geometry = dg_geometry_of(&pass->gpu->geometries, layer),
             parts = pass->shape->attention[geometry].parts;
    uint32_t tiles = pass->rows == pass->shape->rows ? pass->shape->attention[geometry].tiles
                                                     : pass->shape->attention[geometry].live_tiles;
    struct dg_tile tile = dg_attention_tile(&pass->gpu->tuning, layer, pass->shape->rows);
    bool decoding = pass->gpu->tuning.decodes && pass->shape->rows <= DG_VECTOR_ROWS;
    struct dg_kernel kernel = {&dg_attention_shader,
                               {.threads = tile.teams * 32,
                                .epilogue = decoding,
                                .columns = tile.columns,
                                .depth = tile.depth,
                                .width = layer->head_size,
                                .key_width = dg_key_width(layer),
                                .heads_per_key = pass->model->heads / layer->kv_heads}};
    struct dg_attention_args args = {
        .tiles = pass->tables.tiles[geometry],
        .lists = pass->tables.lists,
        .queries = work->queries,
        .pages = work->pages[pass->index].address,
        .canvas_pages = work->canvas_pages,
        .partial = parts > 1 ? work->partial : work->attended,
        .attended = work->attended,
        .arrivals = decoding && parts > 1 && parts <= FEW_PARTS ? pass->tables.merges : 0,
        .parts = parts,
        .log_totals = work->log_totals,
        .heads = pass->model->heads,
        .kv_heads = layer->kv_heads,
        .part_stride = pass->rows * pass->model->heads,
        .scale = (float)M_LOG2E / pass->weights->query_norm.scale / pass->weights->key_norm.scale};
    const char *name = layer->sliding ? "sliding attention" : "global attention";
    stage(pass, name);
    dispatch_attention(pass, kernel, args, tiles, parts);
    if (parts == 1 || args.arrivals)
        return;
    struct dg_kernel merge = {&dg_merge_shader, {.threads = MERGE_THREADS, .width = layer->head_size}};
    stage(pass, name);
    DISPATCH(pass, merge, args, dg_ceil_div(args.part_stride * (layer->head_size / 8), MERGE_THREADS), 1, 1);
}

static uint64_t pick_counts(const struct pass *pass)
{
    return pass->tables.pick_counts + (uint64_t)pass->index * (pass->model->expert_count + 1) * WORD;
}

static bool spills(const struct pass *pass)
{
    return pass->gpu->capacity.host_experts != 0;
}

/* Likewise the second term follows the output's product. */
static void multiply_attended(const struct pass *pass, struct dg_after_attention_args *args)
{
    const struct dg_workspace *work = pass->work;
    const struct dg_gpu_layer *weights = pass->weights;
    uint64_t part_bytes = (uint64_t)pass->rows * weights->router.strips * DG_STRIP_ROWS * HALF;
    stage(pass, "attention output");
    args->parts = multiply(pass, DG_ROLE_OUTPUT, &weights->output, work->projected, work->projected_room,
                           work->attended, 1);
    args->residual_parts = pass->residual_parts;
    args->attended_parts = multiply(pass, DG_ROLE_ROUTER, &weights->folded_router,
                                    work->scores + args->residual_parts * part_bytes, work->scores_room,
                                    work->attended, weights->folded_scale);
}

static void add_attention_and_route(const struct pass *pass)
{
    const struct dg_workspace *work = pass->work;
    const struct dg_experts *experts = &pass->gpu->experts;
    struct dg_tile tile = tile_of(pass, DG_ROLE_EXPERT_UP);
    struct dg_kernel kernel = row_kernel(pass, &dg_after_attention_shader, 0);
    kernel.constants.gathered = spills(pass);
    kernel.constants.expert_count = pass->model->expert_count;
    kernel.constants.experts_used = pass->model->experts_used;
    struct dg_after_attention_args args = {.projected = work->projected,
                                           .residual = work->residual,
                                           .gains = pass->weights->after_attention_gains,
                                           .normed = work->normed,
                                           .scores = work->scores,
                                           .picks = work->picks,
                                           .pick_weights = work->pick_weights,
                                           .counts = pick_counts(pass),
                                           .lists = work->pick_lists,
                                           .places = experts->places +
                                                     (uint64_t)pass->index * pass->model->expert_count * WORD,
                                           .host_picks = experts->picks,
                                           .host_inputs = pass->gpu->backend.helper ? experts->inputs : 0,
                                           .widest = tile.columns,
                                           .too_few = dg_too_few(tile, tile.columns),
                                           .resident = pass->weights->experts.down.count,
                                           .epsilon = pass->model->epsilon};
    multiply_attended(pass, &args);
    stage(pass, "norms and routing");
    DISPATCH(pass, kernel, args, pass->rows, 1, 1);
}

static void multiply_experts(const struct pass *pass, struct dg_matmul product, struct dg_gathering picks,
                             uint32_t picks_per_input)
{
    picks.used = pass->model->experts_used;
    picks.picks_per_input = picks_per_input;
    product.columns = pass->rows;
    dg_experts_dispatch(pass->commands, pass->gpu->tuning.compute_units, &product, &picks);
}

static void experts_gate_up(const struct pass *pass, const struct dg_packed *matrices,
                            struct dg_gathering picks)
{
    struct dg_matmul product = gate_up_product(&pass->weights->experts, tile_of(pass, DG_ROLE_EXPERT_UP),
                                               pass->work->expert_hidden, expert_inputs(pass));
    product.matrix = matrices;
    multiply_experts(pass, product, picks, pass->model->experts_used);
}

static void experts_down(const struct pass *pass, const struct dg_packed *matrices, struct dg_gathering picks)
{
    struct dg_matmul product = {.matrix = matrices,
                                .tile = tile_of(pass, DG_ROLE_EXPERT_DOWN),
                                .inputs = pass->work->expert_hidden,
                                .outputs = pass->work->expert_output,
                                .output_stride = pass->model->hidden,
                                .input_scale = pass->weights->experts.hidden_scale};
    multiply_experts(pass, product, picks, 1);
}

void dg_forward_missed(struct dg_commands *commands, const struct dg_gpu *gpu,
                       const struct dg_batch_shape *shape, uint32_t layer, const struct dg_spill *experts,
                       struct dg_gathering picks)
{
    struct pass pass = {commands,
                        gpu,
                        gpu->model,
                        &gpu->workspace,
                        shape,
                        .rows = dg_routed_rows(gpu, shape, layer),
                        .weights = &gpu->weights.layers[layer]};
    stage(&pass, "gate, up");
    experts_gate_up(&pass, &experts->gate_up, picks);
    stage(&pass, "down");
    experts_down(&pass, &experts->down, picks);
}

/* The dense FFN cannot fill the device, so it runs beside the experts. Its long workgroups go first. With
 * experts on the host, the list pauses twice for experts.c: when the picks are known, and for the missed
 * ones. */
static void feed_forward(const struct pass *pass)
{
    const struct dg_workspace *work = pass->work;
    const struct dg_gpu_layer *weights = pass->weights;
    bool last = pass->index + 1 == pass->model->layer_count;
    struct dg_after_ffn_args args = {.rows = pass->tables.rows,
                                     .dense = work->dense_output,
                                     .experts = work->expert_output,
                                     .pick_weights = work->pick_weights,
                                     .residual = work->residual,
                                     .gains = weights->after_ffn_gains,
                                     .router_input = work->router_input,
                                     .next_gains = last ? pass->gpu->weights.output_norm.address
                                                        : weights[1].attention_norm.address,
                                     .normed = work->normed,
                                     .picks = work->picks,
                                     .helped_rows = pass->gpu->experts.helped_rows,
                                     .helped = pass->gpu->experts.helped,
                                     .resident = weights->experts.down.count,
                                     .part_stride = pass->rows * pass->model->hidden,
                                     .last_layer = last,
                                     .epsilon = pass->model->epsilon,
                                     .encoder_scale = pass->layer->encoder_scale,
                                     .decoder_scale = pass->layer->decoder_scale};

    struct dg_gathering picks = {work->picks, pick_counts(pass), work->pick_lists,
                                 .most_listed = pass->rows * pass->model->experts_used};

    if (spills(pass))
        dg_commands_pause(pass->commands);
    stage(pass, "experts and dense: gate, up");
    dense_gate_up(pass, &weights->dense);
    experts_gate_up(pass, &weights->experts.gate_up, picks);
    stage(pass, "experts and dense: down");
    args.parts = dense_down(pass, &weights->dense);
    experts_down(pass, &weights->experts.down, picks);
    if (spills(pass)) {
        stage(pass, "experts on the host");
        dg_commands_pause(pass->commands);
    }

    struct dg_kernel kernel = row_kernel(pass, &dg_after_ffn_shader, 0);
    kernel.constants.gathered = spills(pass);
    kernel.constants.experts_used = pass->model->experts_used;
    stage(pass, "norms after FFN");
    DISPATCH(pass, kernel, args, pass->rows, 1, 1);
}

/* Only the device knows how many rows are flat, so there is a dispatch for each width of tile. Returns the
 * parts. */
static uint32_t mix_flat_rows(const struct pass *pass, uint64_t flat_rows, uint32_t chunk)
{
    const struct dg_model *model = pass->model;
    const struct dg_packed *embedding = &pass->gpu->weights.embedding;
    struct dg_tile tile = tile_of(pass, DG_ROLE_FLAT_ROWS);
    uint32_t chunks = dg_ceil_div(model->vocabulary, chunk),
             blocks = dg_ceil_div(model->hidden, dg_block_rows(tile));
    uint32_t parts =
        dg_parts_for(pass->gpu->tuning.compute_units, tile, blocks, dg_min(chunks, DG_FLAT_PARTS));
    struct dg_kernel kernel = {&dg_condition_flat_shader,
                               {.threads = tile.teams * 32,
                                .type = embedding->type,
                                .depth = tile.depth,
                                .width = model->hidden,
                                .chunks = chunks}};
    struct dg_condition_flat_args args = {.flat_rows = flat_rows,
                                          .flat_weights = pass->work->flat_weights,
                                          .embedding = embedding->address,
                                          .mixed = pass->work->mixed,
                                          .rows = pass->rows,
                                          .last_strip = embedding->strips - 1,
                                          .chunk_shift = (uint32_t)__builtin_ctz(chunk / DG_STEP_VALUES),
                                          .widest = tile.columns};
    stage(pass, "self-conditioning: flat rows");
    for (uint32_t columns = tile.columns; columns; columns = args.too_few) {
        kernel.constants.columns = columns;
        args.too_few = dg_too_few(tile, columns);
        DISPATCH(pass, kernel, args, blocks, parts,
                 columns == tile.columns ? dg_ceil_div(pass->rows, columns) : 1);
    }
    return parts;
}

static void write_conditioning(const struct pass *pass, const struct dg_sample_args *sampled, uint32_t chunk)
{
    const struct dg_weights *weights = &pass->gpu->weights;
    const struct dg_workspace *work = pass->work;
    uint32_t parts = mix_flat_rows(pass, sampled->flat_rows, chunk);
    struct dg_kernel kernel = row_kernel(pass, &dg_condition_write_shader, weights->embedding.type);
    struct dg_condition_write_args args = {sampled->requests,
                                           work->distributions,
                                           weights->embedding.address,
                                           work->mixed,
                                           weights->conditioning.norm.address,
                                           work->states,
                                           parts,
                                           pass->rows * pass->model->hidden,
                                           pass->model->epsilon};
    stage(pass, "self-conditioning: state");
    DISPATCH(pass, kernel, args, pass->rows, 1, 1);
}

/* For `pass->rows` results from `first`. */
static void predict(const struct pass *pass, uint32_t first)
{
    const struct dg_gpu *gpu = pass->gpu;
    const struct dg_workspace *work = pass->work;
    struct dg_matmul head = {.matrix = &gpu->weights.head,
                             .tile = tile_of(pass, DG_ROLE_HEAD),
                             .epilogue = DG_PEAKS,
                             .columns = pass->rows,
                             .inputs = work->normed + (uint64_t)first * pass->model->hidden * HALF,
                             .outputs = work->logits,
                             .peaks = work->peaks,
                             .output_stride = work->logit_stride,
                             .input_scale = gpu->weights.output_norm.scale};
    stage(pass, "head");
    dg_matmul_dispatch(pass->commands, &head);

    uint32_t chunk = dg_block_rows(head.tile);
    struct dg_kernel kernel = {&dg_sample_shader,
                               {.threads = gpu->tuning.sampler_threads,
                                .width = chunk,
                                .chunks = dg_ceil_div(pass->model->vocabulary, chunk)}};
    struct dg_sample_args args = {
        .requests = pass->tables.requests + first * sizeof(struct dg_request_row),
        .logits = work->logits,
        .peaks = work->peaks,
        .distributions = work->distributions,
        .results = gpu->results.address + first * sizeof(struct dg_result_row),
        .flat_rows = pass->tables.flat_rows + first / DG_HEAD_ROWS * sizeof(struct dg_flat_rows),
        .flat_weights = work->flat_weights,
        .lists = pass->tables.lists,
        .candidates = gpu->candidates.address + (uint64_t)first * DG_MAX_TOP * sizeof(struct dg_candidate),
        .vocabulary = pass->model->vocabulary,
        .stride = work->logit_stride,
        .exact = pass->shape->exact,
        .cap = pass->model->logit_cap};
    stage(pass, "sampling");
    DISPATCH(pass, kernel, args, pass->rows, 1, 1);
    if (pass->shape->reads_logits) {
        uint64_t row_bytes = (uint64_t)work->logit_stride * WORD;
        dg_commands_copy(pass->commands, &gpu->logits, gpu->logits.address + first * row_bytes, &work->buffer,
                         work->logits, pass->rows * row_bytes);
    }
    if (pass->shape->truncates) {
        kernel.shader = &dg_truncate_shader;
        stage(pass, "top-k, top-p");
        DISPATCH(pass, kernel, args, pass->rows, 1, 1);
    }
    if (pass->shape->ranks) {
        kernel.shader = &dg_rank_shader;
        kernel.constants.threads = dg_min(kernel.constants.threads, 256);
        stage(pass, "candidates");
        DISPATCH(pass, kernel, args, pass->rows, 1, 1);
    }
    if (pass->shape->keeps_state)
        write_conditioning(pass, &args, chunk);
}

void dg_forward(struct dg_commands *commands, const struct dg_gpu *gpu, const struct dg_batch_shape *shape)
{
    const struct dg_workspace *work = &gpu->workspace;
    struct pass pass = {.commands = commands,
                        .gpu = gpu,
                        .model = gpu->model,
                        .work = work,
                        .shape = shape,
                        .tables = dg_tables_at(work->tables, gpu->model, shape)};
    stage(&pass, "tables");
    dg_commands_copy(commands, &work->buffer, work->tables, &gpu->tables, gpu->tables.address,
                     pass.tables.end - work->tables);
    embed(&pass);
    for (; pass.index < gpu->model->layer_count; pass.index++) {
        pass.layer = &gpu->model->layers[pass.index];
        pass.weights = &gpu->weights.layers[pass.index];
        project_heads(&pass);
        pass.rows = dg_routed_rows(gpu, shape, pass.index);
        if (pass.rows == 0)
            return;
        attend(&pass);
        add_attention_and_route(&pass);
        feed_forward(&pass);
        cut(&pass);
    }
    for (uint32_t first = 0; first < shape->results; first += DG_HEAD_ROWS) {
        pass.rows = dg_min(shape->results - first, DG_HEAD_ROWS);
        predict(&pass, first);
        cut(&pass);
    }
}
