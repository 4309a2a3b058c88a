#include "cpu/host.h"

#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

/* Copies the value from the first line of the form "name : value". Leaves `value` alone if there is none. */
static void read_field(char *value, size_t size, const char *path, const char *name)
{
    FILE *file = fopen(path, "re");
    if (!file)
        return;
    char line[256];
    while (fgets(line, sizeof line, file)) {
        if (strncmp(line, name, strlen(name)) == 0) {
            const char *start = line + strlen(name);
            start += strspn(start, " \t:");
            snprintf(value, size, "%.*s", (int)strcspn(start, "\n"), start);
            break;
        }
    }
    fclose(file);
}

/* The number in a field; 0 if there is none. */
static uint64_t read_number(const char *path, const char *name)
{
    char value[32] = "";
    read_field(value, sizeof value, path, name);
    return strtoull(value, NULL, 10);
}

void dg_host_describe(struct dg_backend *backend)
{
    snprintf(backend->device, sizeof backend->device, "CPU");
    read_field(backend->device, sizeof backend->device, "/proc/cpuinfo", "model name");

    uint64_t total = (uint64_t)sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE);
    uint64_t limit = read_number("/sys/fs/cgroup/memory.max", ""); /* a container's */
    uint64_t available = read_number("/proc/meminfo", "MemAvailable") * 1024;
    backend->total_bytes = limit && limit < total ? limit : total;
    backend->free_bytes = available && available < backend->total_bytes ? available : backend->total_bytes;
}

uint32_t dg_count_cores(const cpu_set_t *allowed, const char *sys)
{
    char path[PATH_MAX];
    cpu_set_t cores; /* each by the first of its hardware threads */
    CPU_ZERO(&cores);
    for (int cpu = 0; cpu < CPU_SETSIZE; cpu++) {
        if (!CPU_ISSET(cpu, allowed))
            continue;
        char siblings[32] = "";
        snprintf(path, sizeof path, "%s/devices/system/cpu/cpu%d/topology/thread_siblings_list", sys, cpu);
        read_field(siblings, sizeof siblings, path, "");
        CPU_SET(*siblings ? strtoul(siblings, NULL, 10) : (size_t)cpu, &cores);
    }
    uint64_t count = CPU_COUNT(&cores);

    char share[64] = "", *rest; /* "QUOTA PERIOD", where the quota may be "max" */
    snprintf(path, sizeof path, "%s/fs/cgroup/cpu.max", sys);
    read_field(share, sizeof share, path, "");
    uint64_t quota = strtoull(share, &rest, 10), period = strtoull(rest, NULL, 10);
    if (quota && period && (quota + period - 1) / period < count)
        count = (quota + period - 1) / period;
    return count ? (uint32_t)count : 1;
}

uint32_t dg_host_cores(void)
{
    cpu_set_t allowed;
    if (sched_getaffinity(0, sizeof allowed, &allowed)) /* there are more processors than a set holds */
        memset(&allowed, 0xff, sizeof allowed);
    return dg_count_cores(&allowed, "/sys");
}
