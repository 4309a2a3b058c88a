/* A climb from the tiles that the back end starts with. A move changes one number of a tile, such as doubling
 * its columns. Every role has stages of its own in a profile, so one batch tries a move for many roles at
 * once, and each keeps it only if its stages got faster. Moves are repeated until none helps, or the time is
 * up.
 *
 * The batches go through the model's first layers, which have every kind of matrix and of attention. A move
 * whose results differ from the first tiles' by more than rounding is never kept, so a tile that a driver
 * miscompiles costs only its turn. */
#include "gpu/gemma/tuner.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/clock.h"
#include "base/sizes.h"
#include "gpu/vulkan/cache_file.h"

enum {
    LAYERS = 6,
    PROMPT_ROWS = 1024,
    FAR_START = 16384,
    CHECKED_ROWS = 256,
    CHECKED_IDS = 16,
    TIMINGS = 3,
    GROUPS = 3,
    SAME_FILL = 100,
    LEAST_WEIGHT_BYTES = 1 << 30, /* a smaller model is fast with any tiles, and says little about them */
};

#define WORTHWHILE 0.99 /* a smaller gain may be noise */

/* Roles of one group share no stage. A later stage adds up the parts of an earlier, or depends on its
 * widths. */
static const struct {
    uint32_t group;
    const char *stages[3];
} ROLES[DG_ROLE_COUNT] = {
    [DG_ROLE_QKV] = {0, {"query, key, value", "head norms and RoPE"}},
    [DG_ROLE_OUTPUT] = {0, {"attention output", "norms and routing"}},
    [DG_ROLE_ROUTER] = {1, {"query, key, value", "attention output", "norms and routing"}},
    [DG_ROLE_EXPERT_UP] = {0, {"experts and dense: gate, up", "experts and dense: down"}},
    [DG_ROLE_HEAD] = {0, {"head", "sampling"}},
    [DG_ROLE_ATTENTION] = {0, {"sliding attention"}},
    [DG_ROLE_WIDE_ATTENTION] = {0, {"global attention"}},
    [DG_ROLE_DENSE_UP] = {1, {"experts and dense: gate, up"}},
    [DG_ROLE_EXPERT_DOWN] = {1, {"experts and dense: down"}},
    [DG_ROLE_DENSE_DOWN] = {2, {"experts and dense: down", "norms after FFN"}},
};

#define FIELD(name) offsetof(struct dg_tile, name)

/* The field becomes field * times / 2 + plus. Those that need no compiling come last. */
static const struct move {
    size_t field;
    uint32_t times, plus;
} MOVES[] = {{FIELD(depth), 4, 0}, {FIELD(columns), 4, 0},   {FIELD(columns), 1, 0},   {FIELD(teams), 4, 0},
             {FIELD(teams), 1, 0}, {FIELD(narrowest), 1, 0}, {FIELD(narrowest), 4, 0}, {FIELD(depth), 1, 0},
             {FIELD(fill), 0, 0},  {FIELD(fill), 0, 1},      {FIELD(fill), 0, 2},      {FIELD(fill), 0, 3},
             {FIELD(fill), 0, 4},  {FIELD(fill), 0, 6}};

/* Another shape wants another number of workgroups at a time, so each such move is tried with several fills.
 */
static const uint32_t FILLS[] = {SAME_FILL, 4, 2, 0};

struct tuner {
    struct dg_gpu *gpu;
    struct dg_segment segment;
    struct dg_tile *tiles; /* those for the segment's size */
    bool far;              /* into a context, where only global attention is tuned */
    double best_ms[DG_ROLE_COUNT];
    double start_ms, limit_ms, longest_move_ms;
    dg_progress_fn *progress;
    void *user;
    struct dg_error *error;

    int32_t tokens[PROMPT_ROWS];
    uint32_t pages[(FAR_START + PROMPT_ROWS) / DG_PAGE_TOKENS];
    float uniforms[CHECKED_ROWS];
    struct dg_row rows[CHECKED_ROWS];
    struct dg_candidate expected[CHECKED_ROWS][CHECKED_IDS], found[CHECKED_ROWS][CHECKED_IDS];
};

/* The file */

/* Tiles hold for one set of kernels and of matrices. */
static struct dg_cache_name file_name(const struct dg_gpu *gpu)
{
    enum dg_variant variant = gpu->pipelines->variant;
    const struct dg_model *model = gpu->model;
    struct dg_spirv matmul = dg_matmul_shader.variants[variant],
                    attention = dg_attention_shader.variants[variant];
    uint64_t facts[] = {dg_checksum(matmul.words, matmul.bytes),
                        dg_checksum(attention.words, attention.bytes), model->weight_bytes, model->canvas};
    char what[32];
    snprintf(what, sizeof what, "tiles-%llx", (unsigned long long)dg_checksum(facts, sizeof facts));
    return dg_cache_name_by_driver(gpu->vulkan, what);
}

bool dg_tuner_recall(struct dg_gpu *gpu)
{
    size_t size = 0;
    void *saved = gpu->backend.retune ? NULL : dg_cache_read(gpu->vulkan, file_name(gpu), &size);
    bool found = saved && size == sizeof gpu->tuning.tiles;
    if (found)
        memcpy(gpu->tuning.tiles, saved, size);
    free(saved);
    return gpu->backend.retune ||
           (!found && !gpu->tuning.measured && gpu->vulkan->cache_folder &&
            gpu->backend.device->accelerated && gpu->model->weight_bytes >= LEAST_WEIGHT_BYTES);
}

/* One batch */

/* Rounding sends a few rows to another expert, and moves the others little. */
static bool results_agree(const struct tuner *tuner)
{
    uint32_t rows = tuner->segment.outputs, moved = 0, far_off = 0;
    for (uint32_t row = 0; row < rows; row++) {
        const struct dg_candidate *expected = tuner->expected[row], *found = tuner->found[row];
        double error = 0, spread = 0;
        for (uint32_t i = 1; i < CHECKED_IDS; i++) {
            double gap = expected[i].logprob - expected[i - 1].logprob;
            error += pow(found[i].logprob - found[i - 1].logprob - gap, 2);
            spread += gap * gap;
        }
        if (!isfinite(error))
            return false;
        moved += error > spread * 0.03 * 0.03;
        far_off += error > spread * 0.3 * 0.3;
    }
    return moved <= rows / 2 && far_off <= rows / 32;
}

static double role_ms(const struct dg_profile *profile, enum dg_role role)
{
    double ms = 0;
    for (uint32_t i = 0; i < profile->kernel_count; i++)
        for (int n = 0; n < 3 && ROLES[role].stages[n]; n++)
            ms += strcmp(profile->kernels[i].name, ROLES[role].stages[n]) ? 0 : profile->kernels[i].ms;
    return ms;
}

static int measure(double ms[DG_ROLE_COUNT], struct tuner *tuner)
{
    struct dg_backend *backend = &tuner->gpu->backend;
    struct dg_profile profile;
    struct dg_batch batch = {.segments = &tuner->segment, .segment_count = 1, .profile = &profile};
    for (int i = 0; i < TIMINGS; i++) {
        if (backend->ops->run(backend, &batch, tuner->error))
            return -1;
        for (enum dg_role role = 0; role < DG_ROLE_COUNT; role++)
            ms[role] = fmin(i ? ms[role] : INFINITY, role_ms(&profile, role));
    }
    return 0;
}

/* The climb */

/* A tile that outgrows shared memory may still fit with less depth. */
static struct dg_tile moved_tile(const struct tuner *tuner, enum dg_role role, struct move move,
                                 uint32_t fill)
{
    struct dg_tile tile = tuner->tiles[role];
    if (role == DG_ROLE_EXPERT_DOWN) {
        tile.columns = tuner->tiles[DG_ROLE_EXPERT_UP].columns;
        if (move.field == FIELD(columns))
            return tuner->tiles[role];
    }
    uint32_t *field = (uint32_t *)((char *)&tile + move.field);
    *field = *field * move.times / 2 + move.plus;
    if (fill != SAME_FILL && (fill == tile.fill || role == DG_ROLE_HEAD))
        return tuner->tiles[role];
    tile.fill = fill == SAME_FILL ? tile.fill : fill;
    const struct dg_features *features = &tuner->gpu->vulkan->features;
    enum dg_variant variant = tuner->gpu->pipelines->variant;
    if (!dg_tile_is_legal(features, variant, role, tile) && move.field == FIELD(columns))
        tile.depth = 1;
    bool counts = move.field == FIELD(narrowest) ? role == DG_ROLE_EXPERT_UP
                                                 : move.field != FIELD(fill) || role != DG_ROLE_HEAD;
    return counts && dg_tile_is_legal(features, variant, role, tile) ? tile : tuner->tiles[role];
}

/* The experts' two products share their widths, so the one's depth may have to follow the other's columns. */
static void keep_down_legal(const struct tuner *tuner)
{
    struct dg_tile *down = &tuner->tiles[DG_ROLE_EXPERT_DOWN];
    down->columns = tuner->tiles[DG_ROLE_EXPERT_UP].columns;
    down->narrowest = tuner->tiles[DG_ROLE_EXPERT_UP].narrowest;
    if (!dg_tile_is_legal(&tuner->gpu->vulkan->features, tuner->gpu->pipelines->variant, DG_ROLE_EXPERT_DOWN,
                          *down))
        *down = tuner->tiles[DG_ROLE_EXPERT_UP];
}

/* Returns 1 if a role kept the move, 0 if none did, or -1. */
static int try_move(struct tuner *tuner, struct move move, uint32_t fill, uint32_t group)
{
    struct dg_tile before[DG_ROLE_COUNT], tried[DG_ROLE_COUNT];
    memcpy(before, tuner->tiles, sizeof before);
    memcpy(tried, before, sizeof before);
    for (enum dg_role role = 0; role < DG_ROLE_COUNT; role++)
        if (ROLES[role].group == group && tuner->best_ms[role] > 0 &&
            (!tuner->far || role == DG_ROLE_WIDE_ATTENTION))
            tried[role] = moved_tile(tuner, role, move, fill);
    if (!memcmp(tried, before, sizeof before))
        return 0;
    memcpy(tuner->tiles, tried, sizeof tried);
    keep_down_legal(tuner);
    double ms[DG_ROLE_COUNT];
    int status = measure(ms, tuner);
    memcpy(tuner->tiles, before, sizeof before);
    if (status) /* a driver may refuse to compile a tile */
        return tuner->error->kind == DG_DEVICE_LOST ? -1 : 0;
    if (!results_agree(tuner))
        return 0;
    for (enum dg_role role = 0; role < DG_ROLE_COUNT; role++)
        if (ms[role] < tuner->best_ms[role] * WORTHWHILE)
            tuner->tiles[role] = tried[role];
    keep_down_legal(tuner);
    if (!memcmp(tuner->tiles, before, sizeof before))
        return 0;
    return measure(tuner->best_ms, tuner) ? -1 : 1;
}

/* Until `share` of the whole time is gone. */
static int climb(struct tuner *tuner, double share)
{
    enum { MOVE_COUNT = sizeof MOVES / sizeof *MOVES };
    if (measure(tuner->best_ms, tuner))
        return -1;
    memcpy(tuner->expected, tuner->found, sizeof tuner->expected);
    keep_down_legal(tuner);
    for (uint32_t turn = 0, idle = 0; idle < MOVE_COUNT * GROUPS; turn++) {
        double began = dg_now_ms(), spent = began - tuner->start_ms;
        if (spent + tuner->longest_move_ms > tuner->limit_ms * share)
            break;
        if (tuner->progress && !tuner->progress(tuner->user, (uint64_t)spent, (uint64_t)tuner->limit_ms))
            return dg_fail(tuner->error, DG_CANCELLED, "loading was cancelled");
        struct move move = MOVES[turn / GROUPS % MOVE_COUNT];
        int kept = 0;
        for (size_t i = 0; !kept && i < (move.field == FIELD(fill) ? 1 : sizeof FILLS / sizeof *FILLS); i++)
            kept = try_move(tuner, move, FILLS[i], turn % GROUPS);
        if (kept < 0)
            return -1;
        idle = kept ? 0 : idle + 1;
        tuner->longest_move_ms = fmax(tuner->longest_move_ms, dg_now_ms() - began);
    }
    return 0;
}

/* A canvas after `start` tokens, or without canvases a prompt. */
static void set_work(struct tuner *tuner, uint32_t rows, uint32_t start)
{
    const struct dg_gpu *gpu = tuner->gpu;
    bool canvas = start && gpu->model->canvas;
    rows =
        dg_min(rows, canvas ? gpu->model->canvas : dg_min(gpu->capacity.batch_rows, gpu->capacity.context));
    start = canvas ? dg_min(start, gpu->capacity.context - rows) : 0;
    uint32_t outputs = canvas ? rows : dg_min(dg_min(rows, gpu->capacity.output_rows), CHECKED_ROWS / 4);
    tuner->segment = (struct dg_segment){.mode = canvas ? DG_DENOISE : DG_ENCODE,
                                         .start = start,
                                         .count = rows,
                                         .outputs = outputs,
                                         .tokens = tuner->tokens,
                                         .global_pages = tuner->pages,
                                         .sliding_pages = tuner->pages,
                                         .slot = DG_NO_SLOT,
                                         .temperature = 1,
                                         .candidate_count = CHECKED_IDS,
                                         .chosen = tuner->tokens,
                                         .uniforms = tuner->uniforms,
                                         .rows = tuner->rows,
                                         .candidates = *tuner->found};
    tuner->tiles = tuner->gpu->tuning.tiles[dg_size_of(rows)];
    tuner->far = start == FAR_START;
}

/* A long context is one prompt's pages over and over. Steps come first, since most of a user's time is
 * theirs. */
static int tune(struct tuner *tuner)
{
    static const struct {
        uint32_t rows, start;
        double share;
    } work[] = {{CHECKED_ROWS, PROMPT_ROWS, 0.5},
                {PROMPT_ROWS, 0, 0.75},
                {64, PROMPT_ROWS, 0.92},
                {CHECKED_ROWS, FAR_START, 1}};
    for (uint32_t i = 0; i < PROMPT_ROWS; i++)
        tuner->tokens[i] = (int32_t)((i * 2654435761U >> 7) % tuner->gpu->model->vocabulary);
    set_work(tuner, PROMPT_ROWS, 0);
    for (uint32_t i = 0; i < sizeof tuner->pages / sizeof *tuner->pages; i++)
        tuner->pages[i] = i % dg_ceil_div(tuner->segment.count, DG_PAGE_TOKENS);
    if (measure(tuner->best_ms, tuner))
        return -1;
    for (size_t i = 0; i < sizeof work / sizeof *work; i++) {
        set_work(tuner, work[i].rows, work[i].start);
        if ((tuner->far || work[i].start != FAR_START) && climb(tuner, work[i].share))
            return -1;
    }
    return 0;
}

int dg_tuner_run(struct dg_gpu *gpu, double limit_ms, dg_progress_fn *progress, void *user,
                 struct dg_error *error)
{
    struct tuner *tuner = calloc(1, sizeof *tuner);
    if (!tuner)
        return dg_fail(error, DG_NO_MEMORY, "out of memory for tuning");
    *tuner = (struct tuner){gpu,          .start_ms = dg_now_ms(), .limit_ms = limit_ms, .progress = progress,
                            .user = user, .error = error};
    const struct dg_model *model = gpu->model;
    struct dg_model first_layers = *model;
    first_layers.layer_count = dg_min(model->layer_count, LAYERS);
    uint32_t kernels = gpu->pipelines->count;
    gpu->model = &first_layers;
    gpu->backend.tuning = true;
    int status = tune(tuner);
    gpu->backend.tuning = false;
    gpu->backend.experts = (struct dg_expert_counts){0};
    gpu->model = model;
    free(tuner);
    if (status)
        return -1;
    dg_pipelines_drop(gpu->pipelines, kernels);
    dg_cache_write(gpu->vulkan, file_name(gpu), gpu->tuning.tiles, sizeof gpu->tuning.tiles);
    return 0;
}
