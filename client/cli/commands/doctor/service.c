/* The systemd units, and the daemon behind the socket. */
#include <stdlib.h>
#include <string.h>

#include "client/cli/commands/doctor/doctor.h"
#include "client/common/child.h"
#include "client/common/connect.h"
#include "client/common/json_convert.h"
#include "client/common/output.h"

#define START_FIX \
    "systemctl --user enable --now dgemmad.socket (or with sudo, and without --user), or run dgemmad"

#define LOOPING "failing and restarting"

/* Such as "active" or "failed". Empty without that unit, or without systemd. */
struct unit_state {
    char text[32];
};

static struct unit_state state_of(const char *scope, const char *name, const char *type)
{
    char unit[PATH_MAX];
    dg_path(unit, "%s.%s", name, type);
    struct unit_state state = {""};
    struct dg_buffer output = {0};
    const char *const command[] = {
        "systemctl", scope, "show", "--property=LoadState,ActiveState,SubState,NRestarts", unit, NULL};
    if (dg_child_output(&output, command) && !strstr(output.data, "LoadState=not-found")) {
        const char *active = strstr(output.data, "ActiveState=");
        if (active)
            sscanf(active, "ActiveState=%31s", state.text);
        const char *restarts = strstr(output.data, "NRestarts=");
        bool restarted = restarts && strtoul(restarts + strlen("NRestarts="), NULL, 10) > 1;
        if (strstr(output.data, "SubState=auto-restart") || (restarted && !strcmp(state.text, "activating")))
            strcpy(state.text, LOOPING);
    }
    dg_buffer_free(&output);
    return state;
}

/* Returns whether the units of that name, which may be a pattern, are in use. */
static bool check_units(struct dg_doctor *doctor, const char *whose, const char *scope, const char *name)
{
    char fix[PATH_MAX];
    struct unit_state socket = state_of(scope, name, "socket"), service = state_of(scope, name, "service");
    bool failed =
        !strcmp(socket.text, "failed") || !strcmp(service.text, "failed") || !strcmp(service.text, LOOPING);
    bool running = !strcmp(socket.text, "active") || !strncmp(service.text, "activ", strlen("activ"));
    doctor->has_units |= socket.text[0] || service.text[0];
    dg_path(fix, "see why with 'journalctl %s -e -u %s', then 'systemctl %s restart %s.socket %s'", scope,
            name, scope, name, name);
    if (failed || running)
        dg_report(doctor, "service", failed ? DG_FAIL : DG_PASS, failed ? fix : NULL,
                  "the %s %s.socket is %s, and %s.service is %s", whose, name, socket.text, name,
                  service.text[0] ? service.text : "inactive");
    return failed || running;
}

static bool check_scope(struct dg_doctor *doctor, const char *whose, const char *scope)
{
    if (check_units(doctor, whose, scope, "dgemmad"))
        return true;
    bool used = check_units(doctor, whose, scope, "dgemmad@*");
    doctor->per_gpu |= used;
    return used;
}

void dg_check_service(struct dg_doctor *doctor)
{
    bool user = check_scope(doctor, "user's", "--user");
    bool system = check_scope(doctor, "system's", "--system");
    if (user && system)
        dg_report(doctor, "service", DG_WARN,
                  "keep one: systemctl --user disable --now dgemmad.socket dgemmad",
                  "two services may each load a model");
    else if (!user && !system && doctor->has_units)
        dg_report(doctor, "service", DG_WARN, START_FIX, "the units are installed, but not started");
    else if (!user && !system)
        dg_report(doctor, "service", DG_WARN,
                  "install dgemma for a service that starts on demand, or run dgemmad",
                  "systemd is not running, or has no dgemmad units");
}

static void judge_daemon(struct dg_doctor *doctor)
{
    const char *tier = dg_text_in(doctor->daemon, "tier"),
               *version = dg_text_in(doctor->daemon, "daemon_version");
    dg_report(doctor, "socket", DG_PASS, NULL, "dgemmad %s answers, and is %s%s%s", version,
              dg_text_in(doctor->daemon, "state"), *tier ? " on " : "", dg_text_in(doctor->daemon, "device"));
    if (*dg_text_in(doctor->daemon, "fallback"))
        dg_report(doctor, "socket", DG_WARN, "once that is mended, 'dgemma reload' looks again",
                  "the daemon passed over a faster device or tier: %s",
                  dg_text_in(doctor->daemon, "fallback"));
    else if (doctor->has_gpu && *tier && strcmp(tier, "matrix") != 0 && strcmp(tier, "portable") != 0)
        dg_report(doctor, "socket", DG_WARN,
                  "'dgemma reload' looks again; else check its `device` setting, and its user's group render",
                  "the daemon is on the processor, although there is a GPU");
    if (strcmp(version, dgemma_version()) != 0)
        dg_report(doctor, "socket", DG_WARN, "restart the daemon", "this dgemma is %s", dgemma_version());
}

static const char *cure(const struct dg_doctor *doctor, const dgemma_error *error)
{
    if (doctor->cannot_start)
        return "correct what this names; the next client starts the daemon again";
    if (strcmp(dgemma_error_code(error), "no_daemon") != 0)
        return "read the daemon's log, and restart it";
    if (dg_is_shut_out(dgemma_error_message(error)))
        return DG_JOIN_CURE;
    if (!doctor->has_units)
        return "run dgemmad";
    return doctor->per_gpu ? "name one GPU's socket, as in --socket /run/dgemma/socket-0" : START_FIX;
}

void dg_check_socket(struct dg_doctor *doctor)
{
    struct dgemma_settings settings = {.size = sizeof settings,
                                       .socket = dg_flag_text(doctor->invocation, "socket"),
                                       .name = "dgemma doctor"};
    dgemma_error *error = NULL;
    dgemma_client *client = dgemma_connect(&settings, &error);
    dgemma_message *status = client ? dgemma_call(client, "status", NULL, &error) : NULL;
    if (status) {
        doctor->daemon = dg_json_from_value(dgemma_message_value(status));
        judge_daemon(doctor);
    } else {
        doctor->cannot_start = !strcmp(dgemma_error_code(error), "load_failed");
        dg_report(doctor, "socket", DG_FAIL, cure(doctor, error), "%s", dgemma_error_message(error));
    }
    dgemma_message_free(status);
    dgemma_error_free(error);
    dgemma_close(client);
}
