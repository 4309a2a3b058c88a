#include "cpu/host.h"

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
