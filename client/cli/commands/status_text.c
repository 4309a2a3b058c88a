#include "client/cli/commands/status_text.h"

#include "client/common/connect.h"
#include "client/common/output.h"

static double number(const dgemma_value *map, const char *key)
{
    return dgemma_double(dgemma_get(map, key));
}

static struct dg_size_text size(const dgemma_value *map, const char *key)
{
    return dg_size_text(dgemma_uint(dgemma_get(map, key)));
}

static double percent(double part, double whole)
{
    return whole > 0 ? 100 * part / whole : 0;
}

/* Prints a text field harmlessly, after `before` and padded to `width` bytes. */
static void print_field(FILE *out, const char *before, const dgemma_value *map, const char *key, int width)
{
    size_t length;
    const char *text = dgemma_text(dgemma_get(map, key), &length);
    fputs(before, out);
    dg_print_harmlessly(out, text, length);
    fprintf(out, "%*s", width > (int)length ? width - (int)length : 0, "");
}

static void print_identity(FILE *out, const dgemma_value *status)
{
    const dgemma_value *loading = dgemma_get(status, "loading");
    print_field(out, "state     ", status, "state", 0);
    if (dgemma_is(dgemma_get(status, "state"), "loading"))
        fprintf(out, " (%s%.0f%%)", number(loading, "tuning") > 0 ? "tuning the kernels, " : "",
                percent(number(loading, "done"), number(loading, "total")));
    if (dgemma_is(dgemma_get(status, "draining"), "reload") ||
        dgemma_is(dgemma_get(status, "draining"), "unload"))
        print_field(out, "; new requests wait until the running ones end, for this: ", status, "draining", 0);
    if (dgemma_is(dgemma_get(status, "state"), "failed"))
        print_field(out, ": ", status, "failure", 0);
    print_field(out, "\nmodel     ", status, "model", 0);
    fputs(dg_is_toy(status) ? ", not DiffusionGemma" : "", out);
    print_field(out, "\nfile      ", status, "model_file", 0);
    print_field(out, "\ndevice    ", status, "device", 0);
    if (*dgemma_text(dgemma_get(status, "device"), NULL))
        print_field(out, "\ntier      ", status, "tier", 0);
    else
        fputs("not chosen until the model loads", out);
    if (*dgemma_text(dgemma_get(status, "fallback"), NULL))
        print_field(out, "\nbecause   ", status, "fallback", 0);
    fprintf(out, "\ncontext   %.0f tokens\n", number(status, "context"));
}

static void print_networks(FILE *out, const dgemma_value *networks)
{
    for (size_t i = 0; i < dgemma_count(networks); i++) {
        const dgemma_value *network = dgemma_at(networks, i);
        size_t length;
        const char *name = dgemma_text(dgemma_key_at(networks, i), &length);
        dg_print_harmlessly(out, name, length);
        fprintf(out, "%*s", length < 10 ? 10 - (int)length : 1, "");
        if (!dgemma_bool(dgemma_get(network, "configured")))
            fputs("not set up", out);
        else if (*dgemma_text(dgemma_get(network, "failure"), NULL))
            print_field(out, "failed: ", network, "failure", 0);
        else if (dgemma_bool(dgemma_get(network, "loaded")))
            fprintf(out, "%s %s; %.0f jobs", size(network, "bytes").text,
                    dgemma_bool(dgemma_get(network, "on_cpu"))      ? "on the CPU"
                    : dgemma_bool(dgemma_get(network, "offloaded")) ? "in host memory"
                                                                    : "on the device",
                    number(network, "jobs"));
        else
            fputs("loads when it is needed", out);
        fputc('\n', out);
    }
}

void dg_print_status(FILE *out, const dgemma_value *status)
{
    const dgemma_value *memory = dgemma_get(status, "memory"), *cache = dgemma_get(status, "cache");
    const dgemma_value *totals = dgemma_get(status, "totals");
    print_identity(out, status);
    fprintf(out, "memory    %s on the device, %s on the host\n", size(memory, "device_bytes").text,
            size(memory, "host_bytes").text);
    const dgemma_value *experts = dgemma_get(status, "experts");
    if (number(experts, "on_host") > 0)
        fprintf(out, "experts   %.0f of each layer's %.0f on the host; %.0f%% of those picked were there\n",
                number(experts, "on_host"), number(experts, "per_layer"),
                percent(number(experts, "missed"), number(experts, "touched")));
    print_networks(out, dgemma_get(status, "networks"));
    fprintf(out, "cache     %.0f%% of %.0f prompt tokens hit; pages: %.0f in use, %.0f cached, %.0f free\n",
            percent(number(cache, "cached_tokens"), number(cache, "prompt_tokens")),
            number(cache, "prompt_tokens"), number(cache, "pages_used"), number(cache, "pages_cached"),
            number(cache, "pages_free"));
    fprintf(out, "step      %.1f ms; %.0f steps gave %.0f tokens\n", number(status, "step_ms"),
            number(totals, "steps"), number(totals, "output_tokens"));
    fprintf(out, "clients   %.0f\nrequests  %.0f running, %.0f answered, %.0f failed\n",
            number(status, "clients"), number(status, "requests"), number(totals, "answered"),
            number(totals, "failed"));
}

void dg_print_activity(FILE *out, const dgemma_value *status)
{
    const dgemma_value *requests = dgemma_get(status, "request_list"),
                       *clients = dgemma_get(status, "client_list");
    fputs("\nCLIENT METHOD   PRIORITY    STAGE       PROMPT  CACHED  OUTPUT  STEPS     AGE\n", out);
    for (size_t i = 0; i < dgemma_count(requests); i++) {
        const dgemma_value *request = dgemma_at(requests, i);
        fprintf(out, "%6.0f", number(request, "client"));
        print_field(out, " ", request, "method", 8);
        print_field(out, " ", request, "priority", 11);
        print_field(out, " ", request, "stage", 10);
        fprintf(out, " %7.0f %7.0f %7.0f %6.0f %6.1fs\n", number(request, "prompt_tokens"),
                number(request, "cached_tokens"), number(request, "output_tokens"), number(request, "steps"),
                number(request, "age_s"));
    }
    fputs("\nCLIENT     PID    UID EVENTS REQUESTS    BACKLOG     AGE NAME\n", out);
    for (size_t i = 0; i < dgemma_count(clients); i++) {
        const dgemma_value *client = dgemma_at(clients, i);
        fprintf(out, "%6.0f %7.0f %6.0f %-6s %8.0f %10s %6.0fs", number(client, "client"),
                number(client, "pid"), number(client, "uid"),
                dgemma_bool(dgemma_get(client, "ring")) ? "ring" : "socket", number(client, "requests"),
                size(client, "backlog_bytes").text, number(client, "age_s"));
        print_field(out, " ", client, "name", 0);
        fputc('\n', out);
    }
}
