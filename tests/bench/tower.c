/* Times the vision tower on one resized image, from its pixels to its soft tokens in the host's memory. It
 * prints the device and the median time as JSON: after an image of the same size, and on a GPU after one of
 * another. scripts/image-benchmark.py runs it. Usage: measure-tower cpu|gpu|offloaded TOWER COLUMNS ROWS
 * SOFT_FILE < PIXELS */
#include "model/vision/tower.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/clock.h"
#include "cpu/cpu.h"
#include "gpu/gpu.h"

enum { MOST_RUNS = 9, TIMING_MS = 500 };

static struct dg_error error = {
    .message = "usage: measure-tower cpu|gpu|offloaded TOWER COLUMNS ROWS SOFT_FILE < PIXELS"};

static void require(bool success)
{
    if (success)
        return;
    fprintf(stderr, "%s\n", error.message);
    exit(EXIT_FAILURE);
}

static int by_value(const void *a, const void *b)
{
    return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

/* A processor's first run costs no more than the others, and seconds. So one run may be all that is timed. */
static double median_ms(struct dg_seeing *seeing, float *soft, const uint8_t *pixels, struct dg_grid grid,
                        bool warms_up, bool is_new_size)
{
    double times[MOST_RUNS], total = 0;
    int count = warms_up ? -1 : 0;
    for (; count < MOST_RUNS && total < TIMING_MS; count++) {
        double start = dg_now_ms();
        if (is_new_size)
            seeing->grid = (struct dg_grid){0};
        require(!dg_seeing_begin(seeing, soft, pixels, grid, &error) && !dg_nn_run(seeing->list, &error));
        if (count >= 0)
            total += times[count] = dg_now_ms() - start;
    }
    qsort(times, count, sizeof *times, by_value);
    return times[count / 2];
}

int main(int argc, char **argv)
{
    require(argc == 6);
    bool gpu = strcmp(argv[1], "cpu") != 0;
    struct dg_grid grid = {(uint32_t)strtoul(argv[3], NULL, 10), (uint32_t)strtoul(argv[4], NULL, 10)};
    struct dg_tower_shape shape;
    struct dg_gguf *file = dg_gguf_open(argv[2], &error);
    require(file && !dg_tower_describe(&shape, file, &error));
    size_t values = (size_t)grid.columns * grid.rows * shape.output_width;
    uint8_t *pixels = malloc(dg_grid_bytes(grid));
    float *soft = calloc(values, sizeof *soft);
    FILE *out = fopen(argv[5], "wb");
    require(pixels && soft && out && fread(pixels, dg_grid_bytes(grid), 1, stdin) == 1);

    struct dg_device *device = gpu ? dg_gpu_open(&(struct dg_gpu_options){.index = DG_GPU_BEST}, &error)
                                   : dg_cpu_open(&(struct dg_cpu_options){0}, &error);
    struct dg_nn *nn = (gpu ? dg_gpu_nn_open : dg_cpu_nn_open)(device, &error);
    struct dg_tower *tower = nn ? dg_tower_open(nn, file, &error) : NULL;
    struct dg_nn_list *list = tower ? dg_nn_list_open(nn, &error) : NULL;
    require(list);
    if (!strcmp(argv[1], "offloaded"))
        dg_nn_offload(nn);
    for (int left = 1; left;)
        require((left = dg_nn_load(nn, &error)) >= 0);
    struct dg_seeing seeing = {.tower = tower, .list = list};
    double ms = median_ms(&seeing, soft, pixels, grid, gpu, false);
    printf("{\"device\": \"%s\", \"ms\": %.2f, \"new_size_ms\": %.2f}\n", device->name, ms,
           gpu ? median_ms(&seeing, soft, pixels, grid, gpu, true) : ms);
    require(fwrite(soft, sizeof *soft, values, out) == values && !fclose(out));
    dg_nn_list_close(list);
    dg_tower_close(tower);
    dg_nn_close(nn);
    dg_gguf_close(file);
    free(pixels);
    free(soft);
    return EXIT_SUCCESS;
}
