/* Tool declarations, as the chat format writes them. */
#ifndef DG_MODEL_TOOLS_H
#define DG_MODEL_TOOLS_H

#include "model/prompt.h"

/* The map that has the name of a tool or of a call: its `function`, or without one the entry itself. */
struct dg_field dg_tool_function(struct dg_writer *writer, const struct dg_field *entry);

void dg_write_tool(struct dg_writer *writer, const struct dg_field *tool);

#endif
