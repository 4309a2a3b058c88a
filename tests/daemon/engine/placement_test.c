/* How the real model runs on common machines, as the real back ends measure it. No device is opened: a
 * machine's figures are its makers' sizes, less what a desktop holds. amdgpu lends half of the RAM, and
 * NVIDIA's driver three quarters. On an APU, RADV adds that half to the carve-out, and splits the sum 2:1. */
#include "daemon/engine/placement.h"

#include <fnmatch.h>
#include <stdlib.h>

#include "daemon/engine/pci_gpus.h"
#include "gpu/vulkan/pipelines.h"
#include "model/gemma/outline.h"
#include "tests/support/suite.h"

#define Q8_0_BYTES UINT64_C(26878831328)

enum kind { NO_GPU, WSL, GEFORCE, RADEON, APU, INTEL };

/* Sizes are in GiB. */
static const struct row {
    const char *name;
    enum kind kind;
    double ram, ram_free, gpu, gpu_free, lent;
    const char *text, *remedy; /* patterns */
    uint64_t file_bytes;       /* 0 for Q4_K_M */
    struct dg_settings settings;
} MACHINES[] = {
    {"laptop, 16 GB", NO_GPU, 15.3, 12, 0, 0, 0,
     .text =
         "will not load: * its CPU: * needs 16.? GiB, but may take 11.8 GiB of the 12.0 GiB that are free",
     .remedy = "use a machine with 20 GiB of RAM, or a larger GPU"},
    {"laptop, 16 GB, Iris Xe", INTEL, 15.3, 12, 11.5, 10.8, 0,
     .text = "will not load: * its GPU: *; nor can the CPU run it, with 12.0 GiB of RAM free",
     .remedy = "use a machine with 20 GiB of RAM, or a larger GPU"},
    {"laptop, 32 GB, Arc 140V", INTEL, 30.9, 27, 23.2, 22, 0,
     .text = "fits on its GPU: it takes 2[01].? GiB, with a context of 18???? tokens", .remedy = ""},
    {"server, 32 GB", NO_GPU, 31.2, 30, 0, 0, 0,
     .text = "runs on the CPU, slowly, with a context of 262144 tokens", .remedy = ""},
    {"desktop, 32 GB, with a browser", NO_GPU, 31.2, 14, 0, 0, 0, .text = "will not load: *",
     .remedy = "close other programs that hold memory"},
    {"WSL on 32 GB", WSL, 15.5, 14.8, 0, 0, 0, .text = "will not load: *",
     .remedy = "* set memory=20GB in .wslconfig*"},
    {"WSL on 64 GB", WSL, 31.2, 30.3, 0, 0, 0,
     .text = "runs on the CPU, slowly, with a context of 262144 tokens", .remedy = ""},
    {"RX 6600, 16 GB", RADEON, 15.5, 13, 8, 7.3, 7.6,
     .text = "will not load: * of the 7.3 GiB that are free, and 7.6 GiB of host memory; *",
     .remedy = "boot with ttm.pages_limit=2621440, so that the driver lends 10.0 GiB of RAM"},
    {"RX 6600, 32 GB", RADEON, 31.2, 28, 8, 7.3, 15.5,
     .text = "runs on its GPU with 1[01]? of 128 experts in host memory *, which is slower, * 32768 tokens",
     .remedy = ""},
    {"RX 6700 XT, 16 GB", RADEON, 15.5, 13, 12, 11.2, 7.6,
     .text = "runs on its GPU with 6? of 128 experts in host memory *, which is slower, * 32768 tokens",
     .remedy = ""},
    {"RX 7800 XT, 32 GB", RADEON, 31.2, 28, 16, 15.2, 15.5,
     .text = "runs on its GPU with [23]? of 128 experts in host memory *, which is slower, * 32768 tokens",
     .remedy = ""},
    {"RX 7900 XTX, 32 GB", RADEON, 31.2, 28, 24, 23.2, 15.5,
     .text = "fits on its GPU: it takes 22.? GiB, with a context of 262144 tokens", .remedy = ""},
    {"GTX 1650, 8 GB", GEFORCE, 7.6, 5.5, 4, 3.6, 5.7,
     .text = "will not load: *, and 4.8 GiB of host memory; *",
     .remedy = "use a machine with 20 GiB of RAM, or a larger GPU"},
    {"RTX 4060, 16 GB", GEFORCE, 15.5, 13, 8, 7.3, 11.6,
     .text = "runs on its GPU with 10? of 128 experts in host memory *, which is slower, * 32768 tokens",
     .remedy = ""},
    {"RTX 3060, 32 GB", GEFORCE, 31.2, 28, 12, 11.3, 23.4,
     .text = "runs on its GPU with [67]? of 128 experts in host memory *, which is slower, * 32768 tokens",
     .remedy = ""},
    {"RTX 4090, 64 GB", GEFORCE, 62.5, 58, 24, 23.1, 46.9,
     .text = "fits on its GPU: it takes 21.? GiB, with a context of 262144 tokens", .remedy = ""},
    {"H100, 128 GB", GEFORCE, 125.8, 122, 79.6, 79.1, 94.3,
     .text = "fits on its GPU: it takes 3[67].? GiB, with a context of 262144 tokens", .remedy = ""},
    {"780M, 32 GB, 0.5 GB carved out", APU, 30.7, 27, 10.6, 10.5, 5.2,
     .text = "runs on the CPU, slowly, *, for there is not enough memory on its GPU: *",
     .remedy = "boot with ttm.pages_limit=4456448, *"},
    {"780M, 32 GB, 4 GB carved out", APU, 27.2, 23.5, 11.7, 11.5, 5.7,
     .text = "fits on its GPU: it takes 17.0 GiB, with a context of * tokens", .remedy = ""},
    {"890M, 32 GB, 8 GB carved out", APU, 23.2, 19.5, 13.1, 12.9, 6.4,
     .text = "fits on its GPU: it takes 1[78].? GiB, with a context of 32768 tokens", .remedy = ""},
    {"890M, 64 GB", APU, 62, 58, 21.2, 21, 10.4,
     .text = "fits on its GPU: it takes 19.? GiB, with a context of 1????? tokens", .remedy = ""},
    {"Strix Halo, 128 GB", APU, 125, 121, 42.2, 42, 21,
     .text = "fits on its GPU: it takes 21.? GiB, with a context of 262144 tokens", .remedy = ""},
    {"Q8_0 on an RX 6700 XT, 16 GB", RADEON, 15.5, 13, 12, 11.2, 7.6,
     .text = "will not load: * needs 25.? GiB, *", .remedy = "take the quant Q4_K_M",
     .file_bytes = Q8_0_BYTES},
    {"RTX 4090, held to 1 GiB", GEFORCE, 62.5, 58, 24, 23.1, 46.9,
     .text = "will not load: *, but --vram allows 1.0 GiB *", .remedy = "raise `vram`, or leave it out",
     .settings.vram = 1 << 30},
    {"RTX 4060, with a huge context", GEFORCE, 62.5, 58, 8, 5, 46.9,
     .text = "will not load: * 262144 tokens *", .remedy = "lower `context`, or leave it out",
     .settings.context = 262144},
    {"GT 1030, asked for", GEFORCE, 31.2, 28, 2, 1.6, 23.4, .text = "will not load: *",
     .remedy = "set `device = cpu`", .settings.device = DG_DEVICE_VULKAN},
};

static struct dg_gpu_device gpu;
static struct dg_machine machine;
static struct dg_outline outline;
static struct dg_prospect prospect;

static uint64_t bytes(double gib)
{
    return (uint64_t)(gib * (1 << 30));
}

static void open_machine(const struct row *row)
{
    struct dg_error error;
    machine = (struct dg_machine){
        .settings = &row->settings,
        .host = {bytes(row->ram), bytes(row->ram_free), row->kind == WSL},
        .cpu = dg_cpu_gemma_open(dg_cpu_open(&(struct dg_cpu_options){.threads = 1}, &error), &error),
        .gpu_free_bytes = bytes(row->gpu_free),
        .lent_bytes = bytes(row->lent)};
    ck_assert_ptr_nonnull(machine.cpu);
    strcpy(machine.cpu->device->name, "its CPU");
    dg_outline_make(&outline, row->file_bytes ? row->file_bytes : DG_Q4_K_M_BYTES);
    if (row->kind < GEFORCE)
        return;
    gpu = (struct dg_gpu_device){
        .device = {.vulkan = true,
                   .accelerated = true,
                   .total_bytes = bytes(row->gpu),
                   .vendor = row->kind == GEFORCE ? DG_PCI_NVIDIA
                             : row->kind == INTEL ? DG_PCI_INTEL
                                                  : DG_PCI_AMD,
                   .integrated = row->kind >= APU,
                   .one_heap = row->kind == INTEL},
        .vulkan.features = {.info.kind = row->kind >= APU ? DG_GPU_INTEGRATED : DG_GPU_DISCRETE,
                            .max_allocation = row->kind == GEFORCE ? UINT64_MAX : bytes(4) - 4,
                            .max_threads = 1024,
                            .compute_units = 32,
                            .subgroup = 32},
        .pipelines.variant = DG_SCALAR};
    strcpy(gpu.device.name, "its GPU");
    machine.gpu = dg_gpu_gemma_open(&gpu.device, &error);
    ck_assert_ptr_nonnull(machine.gpu);
}

static void close_machine(void)
{
    dg_machine_close(&machine, machine.gpu);
    free(machine.gpu); /* closing it would call a driver */
}

START_TEST(each_machine_gets_its_plan_and_its_message)
{
    const struct row *row = &MACHINES[_i];
    char text[1024];
    open_machine(row);
    dg_prospect_find(&prospect, &machine, &outline.model);
    dg_prospect_describe(text, sizeof text, &prospect, &outline.model);
    ck_assert_msg(!fnmatch(row->text, text, 0), "%s: %s", row->name, text);
    ck_assert_msg(!fnmatch(row->remedy, prospect.remedy, 0), "%s: %s", row->name, prospect.remedy);
    close_machine();
}
END_TEST

START_TEST(no_plan_takes_more_than_the_machine_has)
{
    unsigned seed = _i;
    struct row row = {.kind = (enum kind)(GEFORCE + _i % 4)};
    row.ram = row.ram_free = 4 + rand_r(&seed) % 400 / 10.0;
    row.gpu = row.gpu_free = 2 + rand_r(&seed) % 220 / 10.0;
    row.lent = row.kind == INTEL ? 0 : rand_r(&seed) % 200 / 10.0;
    open_machine(&row);
    dg_prospect_find(&prospect, &machine, &outline.model);
    const struct dg_memory_plan *plan = &prospect.plan;
    if (!prospect.backend) {
        ck_assert(row.ram_free < 18 && row.gpu_free < 18 && prospect.remedy[0]);
    } else if (prospect.backend == machine.gpu) {
        ck_assert_uint_lt(plan->bytes, bytes(row.gpu_free));
        ck_assert_uint_le(plan->host_bytes, bytes(row.lent));
        ck_assert_uint_lt(plan->host_bytes, bytes(row.ram_free));
    } else {
        ck_assert_uint_lt(plan->bytes, bytes(row.ram_free));
    }
    close_machine();
}
END_TEST

START_TEST(what_a_running_daemon_holds_counts_as_free)
{
    static const struct row BUSY = {"", GEFORCE, 15.5, 6, 24, 1, 11.6, .text = ""};
    open_machine(&BUSY);
    dg_prospect_find(&prospect, &machine, &outline.model);
    ck_assert_int_eq(prospect.verdict, DG_WILL_NOT_LOAD);
    dg_machine_reclaim(&machine, bytes(22), 0);
    dg_prospect_find(&prospect, &machine, &outline.model);
    ck_assert_int_eq(prospect.verdict, DG_FITS);
    close_machine();
}
END_TEST

TEST_SUITE(placement)
{
    tcase_add_loop_test(tests, each_machine_gets_its_plan_and_its_message, 0,
                        sizeof MACHINES / sizeof *MACHINES);
    tcase_add_loop_test(tests, no_plan_takes_more_than_the_machine_has, 0, test_runs_all() ? 1000 : 40);
    tcase_add_test(tests, what_a_running_daemon_holds_counts_as_free);
}
