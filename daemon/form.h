/* The options of `generate` that give a reply its form: tools, tool_choice, schema and template.
 * Functions that return int give 0, or -1 with the request's fault set. */
#ifndef DG_DAEMON_FORM_H
#define DG_DAEMON_FORM_H

#include "daemon/generation.h"
#include "daemon/request.h"

/* Start one as {0}. It points into the request's frame. */
struct dg_form {
    const struct dg_value *tools;  /* those offered to the model, or NULL */
    const struct dg_value *schema; /* or NULL */
    const struct dg_value *pieces; /* of the template, or NULL */
    const struct dg_value *name;   /* of the one tool to call, or NULL */
    bool must_call;
    struct dg_text instruction; /* tells the model the schema */
    struct dg_arena arena;
};

int dg_form_read(struct dg_form *form, struct dg_request *request);
void dg_form_free(struct dg_form *form);

/* Sets `guide` and `unenforced` in `params`, if the form needs a guide. The rest of `params` is filled in,
 * and the chat format has accepted the tools. */
int dg_form_make_guide(const struct dg_form *form, struct dg_request *request,
                       struct dg_generation_params *params);

#endif
