/* The options of `generate` that give a reply its form. Functions give 0, or -1 with the request's fault set.
 */
#ifndef DG_DAEMON_FORM_H
#define DG_DAEMON_FORM_H

#include "daemon/generation.h"
#include "daemon/request.h"

/* Sets `params->guide`, if the options ask for one. `params->reply` is filled in already. */
int dg_form_make_guide(struct dg_request *request, struct dg_generation_params *params);

#endif
