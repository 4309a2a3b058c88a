/* Times each stage of a batch under other tile sizes than those of gpu/gemma/tuning.c.
 *
 * usage: tune-gpu MODEL [auto|matrix|staged|portable] <SCRIPT
 *
 * Each line of the script is one of
 *     tile ROLE TEAMS COLUMNS DEPTH FILL [NARROWEST]   for every size of batch, until `reset`
 *     reset
 *     general                 the tiles for a device that nobody has timed
 *     tune SECONDS            let the daemon's tuner change the tiles, and print them
 *     step ROWS CONTEXT       a self-conditioned step after that many tokens, of up to four canvases
 *     flat ROWS CONTEXT [N]   the same with flat rows, or N of them in each canvas
 *     encode ROWS CONTEXT
 * A timed line prints itself, the wall time and each stage's time in microseconds, separated by tabs. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#include "base/clock.h"
#include "base/sizes.h"
#include "gpu/gemma/forward.h"
#include "gpu/gemma/tuner.h"
#include "gpu/gpu.h"
#include "gpu/matmul/variant.h"

enum { MAX_LINES = 4096, LINE_BYTES = 96, MAX_ROWS = 2048, MAX_CONTEXT = 36864, REPEATS = 4, CANVASES = 4 };

static const char *const roles[DG_ROLE_COUNT] = {"qkv",       "output",         "dense_up",    "dense_down",
                                                 "router",    "expert_up",      "expert_down", "head",
                                                 "attention", "wide_attention", "flat_rows"};

static char script[MAX_LINES][LINE_BYTES];
static int32_t tokens[MAX_CONTEXT];
static uint32_t pages[MAX_CONTEXT / DG_PAGE_TOKENS];
static float uniforms[MAX_ROWS];
static struct dg_row rows[MAX_ROWS];
static struct dg_error error;

static void require(bool ok)
{
    if (ok)
        return;
    fprintf(stderr, "tune-gpu: %s\n", error.message);
    exit(EXIT_FAILURE);
}

static struct dg_segment segment_for(const char *kind, uint32_t count, uint32_t start)
{
    bool canvas = strcmp(kind, "encode") != 0;
    return (struct dg_segment){.mode = canvas ? DG_DENOISE : DG_ENCODE,
                               .start = start,
                               .count = count,
                               .tokens = tokens + start,
                               .global_pages = pages,
                               .sliding_pages = pages,
                               .slot = canvas ? 0 : DG_NO_SLOT,
                               .conditioned = canvas,
                               .outputs = canvas ? count : 0,
                               .temperature = 0.6F,
                               .uniforms = uniforms,
                               .rows = rows};
}

/* A step of more rows than a canvas has becomes several, each with tokens and pages of its own. */
static struct dg_batch batch_of(struct dg_segment segments[CANVASES], const struct dg_segment *whole,
                                uint32_t canvas)
{
    uint32_t count = whole->mode == DG_DENOISE ? dg_min(dg_ceil_div(whole->count, canvas), CANVASES) : 1;
    for (uint32_t i = 0; i < count; i++) {
        segments[i] = *whole;
        segments[i].count /= count;
        segments[i].outputs /= count;
        segments[i].slot += i;
        segments[i].tokens += (size_t)i * canvas;
        segments[i].global_pages += (size_t)i * canvas / DG_PAGE_TOKENS * 2;
        segments[i].sliding_pages = segments[i].global_pages;
    }
    return (struct dg_batch){.segments = segments, .segment_count = count};
}

static void run(struct dg_gpu *gpu, const struct dg_segment *segment, struct dg_profile *profile)
{
    struct dg_segment segments[CANVASES];
    struct dg_batch batch = batch_of(segments, segment, gpu->model->canvas);
    batch.profile = profile;
    require(gpu->backend.ops->run(&gpu->backend, &batch, &error) == 0);
}

static void note_kernels(struct dg_gpu *gpu, const struct dg_segment *segment)
{
    struct dg_segment segments[CANVASES];
    struct dg_batch batch = batch_of(segments, segment, gpu->model->canvas);
    struct dg_batch_context context = {gpu->model, &gpu->geometries, &gpu->tuning, gpu->workspace.part_rows};
    struct dg_commands commands = {0};
    struct dg_batch_shape shape;
    require(dg_batch_check(&batch, gpu->model, &gpu->capacity, &error) == 0);
    dg_tables_encode(&shape, gpu->tables.map, &batch, &context);
    dg_forward(&commands, gpu, &shape);
    require(dg_commands_want(&commands, gpu->pipelines, &error) == 0);
    dg_commands_destroy(&commands, gpu->vulkan);
}

static void measure(struct dg_gpu *gpu, struct dg_segment segment)
{
    for (uint32_t i = 0; i < DG_KEPT_LISTS; i++)
        gpu->kept[i].last_use = 0;
    struct dg_segment first = segment;
    first.conditioned = false;
    run(gpu, &first, NULL);
    double wall = 1e30;
    for (int i = 0; i < REPEATS; i++) {
        double began = dg_now_ms() * 1e3;
        run(gpu, &segment, NULL);
        double took = dg_now_ms() * 1e3 - began;
        wall = took < wall ? took : wall;
    }
    struct dg_profile profile;
    run(gpu, &segment, &profile);
    printf("\twall=%.0f\ttouched=%.1f", wall, profile.experts_touched);
    for (uint32_t i = 0; i < profile.kernel_count; i++)
        printf("\t%s=%.0f", profile.kernels[i].name, profile.kernels[i].ms * 1e3);
}

static void set_tile(struct dg_gpu *gpu, const char *name, const uint32_t n[5])
{
    enum dg_role role = 0;
    while (role < DG_ROLE_COUNT && strcmp(roles[role], name) != 0)
        role++;
    dg_error_set(&error, DG_INVALID, "no role is called %s", name);
    require(role < DG_ROLE_COUNT);
    dg_error_set(&error, DG_INVALID, "the depth of %s is too great for this variant", name);
    require(role > DG_ROLE_HEAD || n[2] <= (dg_is_portable(gpu->pipelines->variant) ? 1 : 2));
    for (uint32_t size = 0; size < DG_SIZE_COUNT; size++)
        gpu->tuning.tiles[size][role] = (struct dg_tile){n[0], n[1], n[2], n[3], n[4] ? n[4] : n[1]};
}

static void tune(struct dg_gpu *gpu, uint32_t seconds)
{
    double began = dg_now_ms();
    require(dg_tuner_run(gpu, seconds * 1e3, NULL, NULL, &error) == 0);
    printf("\ttook=%.0f ms", dg_now_ms() - began);
    for (uint32_t size = 0; size < DG_SIZE_COUNT; size++) {
        printf("\nsize %u:", size);
        for (enum dg_role role = 0; role < DG_ROLE_COUNT; role++) {
            struct dg_tile tile = gpu->tuning.tiles[size][role];
            printf("\t%s %u %u %u %u %u", roles[role], tile.teams, tile.columns, tile.depth, tile.fill,
                   tile.narrowest);
        }
    }
}

static void obey(struct dg_gpu *gpu, const char *line, bool timing)
{
    char verb[LINE_BYTES] = "", role[LINE_BYTES] = "";
    uint32_t n[5] = {0};
    int used = 0;
    sscanf(line, "%95s %n%95[a-z_]%n", verb, &used, role, &used);
    char *rest = (char *)line + used;
    for (int i = 0; i < 5; i++)
        n[i] = (uint32_t)strtoul(rest, &rest, 10);
    if (timing)
        printf("%.*s", (int)strcspn(line, "\n"), line);
    if (!strcmp(verb, "reset")) {
        dg_tuning_choose(&gpu->tuning, &gpu->vulkan->features, gpu->pipelines->variant);
    } else if (!strcmp(verb, "general")) {
        dg_tuning_choose_general(&gpu->tuning, &gpu->vulkan->features, gpu->pipelines->variant);
    } else if (!strcmp(verb, "tune")) {
        if (timing)
            tune(gpu, n[0]);
    } else if (!strcmp(verb, "tile")) {
        set_tile(gpu, role, n);
    } else if (n[0]) {
        struct dg_segment segment = segment_for(verb, n[0], dg_min(n[1], MAX_CONTEXT - MAX_ROWS));
        if (!strcmp(verb, "flat"))
            segment.flat_rows = n[2] ? n[2] : n[0];
        if (timing)
            measure(gpu, segment);
        else
            note_kernels(gpu, &segment);
    }
    if (timing)
        puts("");
    fflush(stdout);
}

static struct dg_gpu *start(const char *path, const char *tier)
{
    struct dg_gpu_options options = {.index = DG_GPU_BEST,
                                     .cache_folder = getenv("TMPDIR"),
                                     .tier = !strcmp(tier, "matrix")     ? DG_TIER_MATRIX
                                             : !strcmp(tier, "portable") ? DG_TIER_PORTABLE
                                                                         : DG_TIER_AUTO};
    struct dg_model *model = dg_model_open(path, &error);
    require(model != NULL);
    struct dg_device *device = dg_gpu_open(&options, &error);
    require(device != NULL);
    if (!strcmp(tier, "staged")) {
        struct dg_pipelines *pipelines = &((struct dg_gpu_device *)device)->pipelines;
        dg_error_set(&error, DG_UNSUPPORTED, "%.200s has no matrix tier", device->name);
        require(!dg_is_portable(pipelines->variant) && dg_variant_try(pipelines, DG_STAGED, &error) == 0);
    }
    struct dg_backend *backend = dg_gpu_gemma_open(device, &error);
    require(backend != NULL);
    uint32_t page_count = sizeof pages / sizeof *pages;
    struct dg_capacity capacity = {.batch_rows = MAX_ROWS,
                                   .output_rows = dg_max(CANVASES * model->canvas, 1),
                                   .segments = CANVASES,
                                   .context = MAX_CONTEXT,
                                   .slots = CANVASES,
                                   .global_pages = page_count,
                                   .sliding_pages = page_count};
    require(backend->ops->load(backend, model, &capacity, NULL, NULL, &error) == 0);
    for (uint32_t i = 0; i < page_count; i++)
        pages[i] = i;
    for (uint32_t i = 0; i < MAX_CONTEXT; i++)
        tokens[i] = (int32_t)((i * 2654435761U >> 7) % model->vocabulary);
    return (struct dg_gpu *)backend;
}

int main(int argc, char **argv)
{
    dg_error_set(&error, DG_INVALID, "usage: tune-gpu MODEL [auto|matrix|staged|portable] <SCRIPT");
    require(argc == 2 || argc == 3);
    struct dg_gpu *gpu = start(argv[1], argc == 3 ? argv[2] : "auto");
    int count = 0;
    while (count < MAX_LINES && fgets(script[count], LINE_BYTES, stdin))
        obey(gpu, script[count++], false);
    require(dg_pipelines_compile(gpu->pipelines, &error) == 0);
    dg_pipelines_save(gpu->pipelines);

    obey(gpu, "reset", false);
    for (uint32_t done = 0; done < MAX_CONTEXT; done += MAX_ROWS) {
        struct dg_segment chunk = segment_for("encode", MAX_ROWS, done);
        run(gpu, &chunk, NULL);
    }
    for (int i = 0; i < count; i++)
        obey(gpu, script[i], true);
    gpu->backend.ops->close(&gpu->backend);
    return EXIT_SUCCESS;
}
