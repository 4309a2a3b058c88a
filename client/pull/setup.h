/* Where a model goes, and making the daemon use it. Root works for the system service. Functions complain
 * and return -1 when they fail. */
#ifndef DG_CLIENT_PULL_SETUP_H
#define DG_CLIENT_PULL_SETUP_H

#include "client/cli/command.h"
#include "client/common/paths.h"

/* Creates the folder, and gives its absolute path. */
int dg_setup_folder(char folder[PATH_MAX], const struct dg_invocation *invocation);

/* Sets the model in the config file, and reloads the daemon if there is one. */
int dg_setup_daemon(const char *model, const struct dg_invocation *invocation);

#endif
