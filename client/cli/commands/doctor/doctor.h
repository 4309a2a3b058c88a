/* The checks of `dgemma doctor`. Each leaves what it learnt for the later ones. */
#ifndef DG_CLIENT_CLI_COMMANDS_DOCTOR_DOCTOR_H
#define DG_CLIENT_CLI_COMMANDS_DOCTOR_DOCTOR_H

#include <stdint.h>

#include "base/paths.h"
#include "client/common/command.h"

enum dg_grade { DG_PASS, DG_WARN, DG_FAIL };

struct dg_doctor {
    const struct dg_invocation *invocation;
    char dgemmad[PATH_MAX];
    json_t *report;
    bool failed;
    bool has_gpu;         /* a usable one that is not software */
    bool has_units;       /* systemd runs, and knows the daemon */
    bool per_gpu;         /* the services in use are dgemmad@N */
    bool cannot_start;    /* a service answered only to say so */
    json_t *daemon;       /* the `status` of the daemon that answers, or NULL */
    char model[PATH_MAX]; /* empty for none, or the demo model */
};

/* `fix` is NULL with DG_PASS. */
__attribute__((format(printf, 5, 6))) void dg_report(struct dg_doctor *doctor, const char *check,
                                                     enum dg_grade grade, const char *fix, const char *format,
                                                     ...);

/* Empty, or 0, when absent. */
const char *dg_text_in(const json_t *object, const char *key);
uint64_t dg_bytes_in(const json_t *object, const char *key);

/* Whether the daemon that answers has a real model on its device, or is putting it there. */
bool dg_daemon_holds_model(const struct dg_doctor *doctor);

void dg_check_devices(struct dg_doctor *doctor);
void dg_check_groups(struct dg_doctor *doctor);
void dg_check_service(struct dg_doctor *doctor);
void dg_check_socket(struct dg_doctor *doctor);
void dg_check_model(struct dg_doctor *doctor);
void dg_check_results(struct dg_doctor *doctor);
void dg_check_memory(struct dg_doctor *doctor);

#endif
