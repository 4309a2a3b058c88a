/* speech-probe DEVICE THREADS FILE PHONEMES taps FOLDER
 *     Speaks one pass in the file's first voice, and writes its values to FOLDER/NAME.ours. The steps that
 *     would magnify rounding start from the oracle's values, in FOLDER/NAME, in all but `whole`.
 * speech-probe DEVICE THREADS FILE PHONEMES time RUNS
 *     Times each list, and then each kind of operation. */
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/clock.h"
#include "cpu/cpu.h"
#include "gpu/gpu.h"
#include "model/speech/speaker.h"

static struct dg_error error;
static const char *folder;

static void require(bool condition)
{
    if (condition)
        return;
    fprintf(stderr, "speech-probe: %s\n", error.kind ? error.message : "cannot use a file of values");
    exit(error.kind == DG_UNSUPPORTED ? 77 : EXIT_FAILURE);
}

static struct dg_nn *open_runtime(const char *device, uint32_t threads)
{
    bool matrix = !strcmp(device, "matrix");
    struct dg_gpu_options gpu = {.index = DG_GPU_BEST, .tier = matrix ? DG_TIER_MATRIX : DG_TIER_PORTABLE};
    struct dg_cpu_options cpu = {.threads = threads, .tier = strcmp(device, "cpu") ? device : NULL};
    return matrix || !strcmp(device, "portable") ? dg_gpu_nn_open(dg_gpu_open(&gpu, &error), &error)
                                                 : dg_cpu_nn_open(dg_cpu_open(&cpu, &error), &error);
}

/* Adds each stage's time to `ms`, and returns the seconds of sound. */
static double speak(struct dg_speaker *speaker, const struct dg_buffer *ids, double ms[DG_IN_SOUND + 1])
{
    double samples = 0;
    dg_speaker_begin(speaker, dg_buffer_view(ids), &(struct dg_voice_mix){{speaker->voices->all}, 1}, 1);
    for (int more = 1; more;) {
        struct dg_string sound;
        double *sum = &ms[speaker->stage ? speaker->stage : DG_IN_TIMING], start = dg_now_ms();
        more = dg_speaker_step(speaker, &sound, &error);
        require(more >= 0);
        *sum += dg_now_ms() - start;
        samples += (double)sound.length / sizeof(int16_t);
    }
    return samples / DG_SAMPLE_RATE;
}

static void transfer(const char *name, float *values, size_t count, bool writes)
{
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%s/%s%s", folder, name, writes ? ".ours" : "");
    FILE *file = fopen(path, writes ? "w" : "r");
    require(file);
    require((writes ? fwrite(values, sizeof *values, count, file)
                    : fread(values, sizeof *values, count, file)) == count);
    fclose(file);
}

static struct tapped {
    const char *name;
    float *values;
    size_t count;
} taps[16], *next_tap = taps;

static struct dg_nn_tensor tap(struct dg_nn_list *list, const char *name, struct dg_nn_tensor x)
{
    size_t count = (size_t)x.rows * x.channels;
    *next_tap = (struct tapped){name, calloc(count, sizeof(float)), count};
    require(next_tap->values);
    dg_nn_output(list, next_tap++->values, x);
    if (!strcmp(name, "F0") || !strcmp(name, "source") || !strcmp(name, "har")) {
        float *given = dg_nn_own_input(list, &x, x.rows, x.channels);
        require(given);
        transfer(name, given, count, false);
    }
    return x;
}

static void write_taps(struct dg_speaker *speaker, const struct dg_buffer *ids)
{
    speak(speaker, ids, (double[DG_IN_SOUND + 1]){0});
    transfer("whole", speaker->values.wave, (size_t)speaker->values.frames * DG_FRAME_SAMPLES, true);
    speaker->values.tap = tap;
    speak(speaker, ids, (double[DG_IN_SOUND + 1]){0});
    for (const struct tapped *each = taps; each < next_tap; each++) {
        transfer(each->name, each->values, each->count, true);
        free(each->values);
    }
}

static void time_stages(struct dg_speaker *speaker, const struct dg_buffer *ids, long runs)
{
    uint64_t bytes;
    require(!dg_speaker_measure(&bytes, speaker, &error));
    printf("the longest pass takes %llu MB\n", (unsigned long long)bytes >> 20);
    for (long run = 0; run < runs; run++) {
        double ms[DG_IN_SOUND + 1] = {0}, seconds = speak(speaker, ids, ms);
        printf("%.2f s of sound: timing %.2f ms, sound %.2f\n", seconds, ms[DG_IN_TIMING], ms[DG_IN_SOUND]);
    }
    struct dg_profile profile = {0};
    dg_nn_list_profile(speaker->list, &profile);
    speak(speaker, ids, (double[DG_IN_SOUND + 1]){0});
    for (uint32_t i = 0; i < profile.kernel_count; i++)
        printf("    %-24s%4u %9.3f ms\n", profile.kernels[i].name, profile.kernels[i].calls,
               profile.kernels[i].ms);
}

int main(int argc, char **argv)
{
    if (argc != 7) {
        fputs("usage: speech-probe DEVICE THREADS FILE PHONEMES (taps FOLDER | time RUNS)\n", stderr);
        return 2;
    }
    static struct dg_voices voices;
    struct dg_buffer ids = {0};
    struct dg_gguf *file = dg_gguf_open(argv[3], &error);
    require(file && !dg_voices_read(&voices, file, &error));
    struct dg_nn *nn = open_runtime(argv[1], (uint32_t)strtoul(argv[2], NULL, 10));
    struct dg_speaker *speaker = nn ? dg_speaker_open(nn, file, &voices, &error) : NULL;
    dg_symbols_encode(&ids, &voices, (struct dg_string){argv[4], strlen(argv[4])});
    require(speaker && ids.size);
    folder = argv[6];
    if (!strcmp(argv[5], "taps"))
        write_taps(speaker, &ids);
    else
        time_stages(speaker, &ids, strtol(argv[6], NULL, 10));
    dg_speaker_close(speaker);
    dg_nn_close(nn);
    dg_gguf_close(file);
    dg_buffer_free(&ids);
    return EXIT_SUCCESS;
}
