/* The `prepare` functions of the methods that have files of their own. methods.c has the table. */
#ifndef DG_DAEMON_METHODS_H
#define DG_DAEMON_METHODS_H

#include "daemon/request.h"

/* status.c */
int dg_method_hello(struct dg_request *request);
int dg_method_status(struct dg_request *request);

/* generate.c */
int dg_method_generate(struct dg_request *request);
int dg_method_render(struct dg_request *request);

/* read.c */
int dg_method_read(struct dg_request *request);

/* Refuses a model that has no canvas. */
int dg_method_require_canvas(struct dg_request *request);

/* Makes `job`, which is NULL if memory ran out, the request's, with `prompt` as its tokens. Empties `prompt`.
 */
int dg_method_adopt_job(struct dg_request *request, struct dg_job *job, struct dg_tokens *prompt);

#endif
