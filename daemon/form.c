#include "daemon/form.h"

#include "model/template.h"

static int guide_template(struct dg_request *request, struct dg_arena *arena,
                          struct dg_generation_params *params)
{
    const struct dg_option_value *options = request->options;
    struct dg_value pieces;
    struct dg_error error;
    if (options[DG_OPTION_THINK].flag || params->reply.ignore_end || params->reply.stop_count)
        return dg_refuse(&request->fault, DG_CODE_BAD_REQUEST,
                         "template cannot go with think, stop or ignore_end");
    if (dg_option_tree(options[DG_OPTION_TEMPLATE].given, "template", arena, &pieces, &request->fault))
        return -1;
    params->guide = dg_template_create(request->assets->tokenizer, &pieces, params->reply.raw, &error);
    return params->guide ? 0 : dg_refuse_for(&request->fault, &error);
}

int dg_form_make_guide(struct dg_request *request, struct dg_generation_params *params)
{
    struct dg_arena arena = {0};
    int result = request->options[DG_OPTION_TEMPLATE].given ? guide_template(request, &arena, params) : 0;
    dg_arena_free(&arena);
    return result;
}
