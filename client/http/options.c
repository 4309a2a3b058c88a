#include "client/http/options.h"

/* The daemon checks these, under the same names. */
static const char *const sampler_options[] = {"width",     "steps",      "min_steps",
                                              "t_max",     "t_min",      "entropy_bound",
                                              "stability", "confidence", "ignore_end"};

void dg_read_unsupported(struct dg_turn *turn, const char *name, const char *why)
{
    struct dg_place field = dg_member(&turn->exchange->body, name);
    if (json_is_true(field.json) || json_number_value(field.json) > 0 || json_string_length(field.json) ||
        json_array_size(field.json) || json_object_size(field.json))
        dg_reject(&field, "unsupported", "is not supported: %s", why);
}

/* Stock clients always send these, so a diffusion model is spared them, and the client its warning. */
static void read_left_to_right(struct dg_turn *turn)
{
    const struct dg_place *body = &turn->exchange->body;
    const dgemma_value *canvas =
        dgemma_get(dgemma_get(dgemma_hello(turn->exchange->daemon), "limits"), "canvas");
    if (!canvas || dgemma_uint(canvas))
        return;
    json_t *top_k = dg_optional_integer(body, "top_k");
    json_object_set(turn->options, "temperature", dg_member(body, "temperature").json);
    json_object_set(turn->options, "top_p", dg_member(body, "top_p").json);
    /* To other servers, -1 also keeps all. */
    json_object_set_new(turn->options, "top_k",
                        json_integer_value(top_k) < 0 ? json_integer(0) : json_incref(top_k));
}

void dg_read_sampler(struct dg_turn *turn)
{
    const struct dg_place *body = &turn->exchange->body;
    read_left_to_right(turn);
    for (size_t i = 0; i < sizeof sampler_options / sizeof *sampler_options; i++)
        json_object_set(turn->options, sampler_options[i], dg_member(body, sampler_options[i]).json);
    if (json_is_true(dg_optional(body, "ignore_eos", JSON_TRUE)))
        json_object_set_new(turn->options, "ignore_end", json_true());

    /* Elsewhere `priority` is a number, with a scale of its own. */
    json_t *priority = dg_member(body, "priority").json, *seed = dg_optional_integer(body, "seed");
    if (json_is_string(priority))
        json_object_set(turn->options, "priority", priority);
    if (seed && json_integer_value(seed) != -1)
        json_object_set_new(turn->options, "seed", json_integer(json_integer_value(seed) & INT64_MAX));

    const json_t *count = dg_optional_integer(body, "n");
    struct dg_place choices = dg_member(body, "n");
    if (count && json_integer_value(count) != 1)
        dg_reject(&choices, "unsupported", "must be 1; requests that are sent together share their prompt");
    dg_read_unsupported(turn, "logprobs", "the daemon does not report a reply's probabilities");
}

/* The daemon generates at least a token, so it is asked for the cheapest one. */
static void only_fill_cache(struct dg_turn *turn, const char *name)
{
    struct dg_place limit = dg_member(&turn->exchange->body, name);
    const json_t *choice = json_object_get(turn->options, "tool_choice");
    if (json_object_get(turn->options, "schema") || json_is_object(choice) || dg_spells(choice, "required"))
        dg_reject(&limit, "bad_request", "is 0, which leaves no room for a schema's text or a forced call");
    json_object_update_new(turn->options, json_pack("{si si si ss}", "max_tokens", 1, "steps", 1, "min_steps",
                                                    0, "priority", "background"));
    turn->cache_only = true;
    dg_turn_cut(turn, DG_FINISH_LENGTH);
}

void dg_read_limit(struct dg_turn *turn, const char *name)
{
    json_t *limit = dg_optional_integer(&turn->exchange->body, name);
    if (json_integer_value(limit) > 0)
        json_object_set(turn->options, "max_tokens", limit);
    else if (limit && !json_integer_value(limit))
        only_fill_cache(turn, name);
}

void dg_read_stop(struct dg_turn *turn, const char *name)
{
    struct dg_place stops = dg_member(&turn->exchange->body, name);
    if (!json_is_string(stops.json))
        dg_allow(&stops, JSON_ARRAY);
    for (size_t i = 0; i < json_array_size(stops.json); i++) {
        struct dg_place stop = dg_item(&stops, i);
        if (!json_string_length(dg_demand(&stop, JSON_STRING)))
            dg_reject(&stop, "bad_request", "must not be empty");
    }
    if (!dg_spells(stops.json, ""))
        json_object_set(turn->options, "stop", stops.json);
}

static void read_effort(struct dg_turn *turn, const json_t *effort)
{
    if (effort)
        json_object_set_new(turn->options, "think",
                            json_boolean(!dg_spells(effort, "none") && !dg_spells(effort, "minimal")));
}

void dg_read_thinking(struct dg_turn *turn)
{
    const struct dg_place *body = &turn->exchange->body;
    struct dg_place reasoning = dg_member(body, "reasoning"),
                    template = dg_member(body, "chat_template_kwargs");
    dg_allow(&reasoning, JSON_OBJECT);
    read_effort(turn, dg_optional(body, "reasoning_effort", JSON_STRING));
    read_effort(turn, dg_optional(&reasoning, "effort", JSON_STRING));
    json_object_set(turn->options, "think", dg_optional(&template, "enable_thinking", JSON_TRUE));
    json_object_set(turn->options, "think", dg_optional(body, "think", JSON_TRUE));
    json_object_set(turn->options, "preserve_thinking",
                    dg_optional(&template, "preserve_thinking", JSON_TRUE));
    json_object_set(turn->options, "preserve_thinking", dg_optional(body, "preserve_thinking", JSON_TRUE));
}

void dg_read_format(struct dg_turn *turn, const struct dg_place *format)
{
    if (!dg_allow(format, JSON_OBJECT))
        return;
    struct dg_place type = dg_member(format, "type"), fields = dg_fields_of(format);
    if (dg_spells(type.json, "json_schema"))
        json_object_set(turn->options, "schema", dg_required(&fields, "schema", JSON_OBJECT));
    else if (dg_spells(type.json, "json_object"))
        json_object_set_new(turn->options, "schema", json_pack("{ss}", "type", "object"));
    else if (!dg_spells(type.json, "text"))
        dg_reject(&type, "bad_request", "must be text, json_object or json_schema");
}
