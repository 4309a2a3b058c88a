#include "client/cli/generate_flags.h"

#include <string.h>
#include <unistd.h>

#include "client/cli/input.h"
#include "client/common/output.h"

const struct dg_flag dg_chat_flags[] = {
    {"system", 's', DG_FLAG_TEXT, "TEXT", NULL, "the system turn"},
    {"system-file", 0, DG_FLAG_TEXT, "FILE", NULL, "read it from a text file"},
    {"file", 'f', DG_FLAG_TEXTS, "FILE", NULL,
     "put a text file or an image before the prompt; may be repeated"},
    DG_IMAGE_FLAGS,
    {"think", 't', DG_FLAG_SWITCH, NULL, "think", "think first; the thought goes to standard error"},
    {"no-think", 0, DG_FLAG_SWITCH, NULL, NULL, "do not, even if the daemon is set to"},
    {"preserve-thinking", 0, DG_FLAG_SWITCH, NULL, "preserve_thinking",
     "keep earlier turns' thoughts in the prompt"},
    {"tools", 0, DG_FLAG_TEXT, "FILE", NULL, "offer the tools of a JSON list, in OpenAI's shape"},
    {"tool-choice", 0, DG_FLAG_TEXT, "CHOICE", NULL, "auto, none, required, or a tool's name"},
    {"schema", 0, DG_FLAG_TEXT, "FILE|JSON", NULL, "answer with JSON that fits this JSON Schema"},
    {"no-schema-prompt", 0, DG_FLAG_SWITCH, NULL, NULL, "do not add the schema to the system turn"},
    {0},
};

const struct dg_flag dg_limit_flags[] = {
    {"max-tokens", 'n', DG_FLAG_COUNT, "N", "max_tokens",
     "the most tokens in a reply (default: the daemon's setting)"},
    {"stop", 0, DG_FLAG_TEXTS, "TEXT", "stop", "end the reply before this text; may be repeated"},
    {"ignore-end", 0, DG_FLAG_SWITCH, NULL, "ignore_end", "go on past the model's end tokens"},
    {0},
};

const struct dg_flag dg_sampler_flags[] = {
    {"seed", 0, DG_FLAG_COUNT, "N", "seed", "make the reply repeatable"},
    {"width", 0, DG_FLAG_COUNT, "N", "width", "tokens on the canvas"},
    {"steps", 0, DG_FLAG_COUNT, "N", "steps", "the most denoising steps for a block"},
    {"min-steps", 0, DG_FLAG_COUNT, "N", "min_steps", "the fewest"},
    {"t-max", 0, DG_FLAG_NUMBER, "X", "t_max", "the temperature of a block's first step"},
    {"t-min", 0, DG_FLAG_NUMBER, "X", "t_min", "the temperature that it falls towards"},
    {"entropy-bound", 0, DG_FLAG_NUMBER, "X", "entropy_bound", "the entropy that one step may accept"},
    {"stability", 0, DG_FLAG_COUNT, "N", "stability", "unchanged steps before a block may end"},
    {"confidence", 0, DG_FLAG_NUMBER, "X", "confidence", "the mean entropy below which it may end"},
    {"temperature", 0, DG_FLAG_NUMBER, "X", "temperature",
     "for left-to-right models; 0 makes any model repeat its reply"},
    {"top-k", 0, DG_FLAG_COUNT, "N", "top_k", "for left-to-right models"},
    {"top-p", 0, DG_FLAG_NUMBER, "X", "top_p", "for left-to-right models"},
    {0},
};

const struct dg_flag dg_delivery_flags[] = {
    {DG_PRIORITY_FLAG},
    {"no-canvas", 0, DG_FLAG_SWITCH, NULL, NULL, "print only final text on a terminal"},
    {"stats", 0, DG_FLAG_SWITCH, NULL, NULL, "print token counts and times on standard error"},
    {0},
};

static int add_tools(json_t *options, const char *path)
{
    json_t *file = dg_input_json(path);
    if (!file)
        return -1;
    json_t *tools = json_is_object(file) ? json_object_get(file, "tools") : file;
    bool is_list = json_is_array(tools);
    if (is_list)
        json_object_set(options, "tools", tools);
    else
        dg_say("%s holds no list of tools", path);
    json_decref(file);
    return is_list ? 0 : -1;
}

static int add_schema(json_t *options, const struct dg_invocation *invocation)
{
    const char *path = dg_flag_text(invocation, "schema");
    if (dg_flag_given(invocation, "no-schema-prompt"))
        json_object_set_new(options, "schema_prompt", json_false());
    if (!path)
        return 0;
    bool is_inline = path[strspn(path, " \t\r\n")] == '{' && access(path, F_OK) < 0;
    json_t *schema =
        is_inline ? dg_input_parse((struct dg_string){path, strlen(path)}, "--schema") : dg_input_json(path);
    if (json_is_null(schema)) { /* which the daemon would take for no schema at all */
        dg_say("%s holds no schema", path);
        return -1;
    }
    return json_object_set_new(options, "schema", schema);
}

int dg_add_form_options(json_t *options, const struct dg_invocation *invocation)
{
    const char *path = dg_flag_text(invocation, "tools"), *choice = dg_flag_text(invocation, "tool-choice");
    if (dg_flag_given(invocation, "no-think"))
        json_object_set_new(options, "think", json_false());
    if (choice) {
        bool is_mode = !strcmp(choice, "auto") || !strcmp(choice, "none") || !strcmp(choice, "required");
        json_t *value = is_mode ? json_string(choice) : json_pack("{ss}", "name", choice);
        if (json_object_set_new(options, "tool_choice", value) < 0) {
            dg_say("--tool-choice is not UTF-8");
            return -1;
        }
    }
    return path && add_tools(options, path) < 0 ? -1 : add_schema(options, invocation);
}

int dg_add_files(struct dg_material *material, const struct dg_invocation *invocation, enum dg_file_use use)
{
    const json_t *paths = json_object_get(invocation->flags, use == DG_FILE_IMAGE ? "image" : "file");
    for (size_t i = 0; i < json_array_size(paths); i++)
        if (dg_input_add_file(material, json_string_value(json_array_get(paths, i)), use) < 0)
            return -1;
    return 0;
}

int dg_set_system(json_t *messages, const char *text)
{
    if (!text)
        return 0;
    json_t *message = dg_new_message("system", json_string(text));
    if (!message) {
        dg_say("the system turn is not UTF-8");
        return -1;
    }
    if (dg_has_role(json_array_get(messages, 0), "system"))
        json_array_remove(messages, 0);
    if (*text)
        json_array_insert(messages, 0, message);
    json_decref(message);
    return 0;
}

int dg_add_system(json_t *messages, const struct dg_invocation *invocation)
{
    const char *given = dg_flag_text(invocation, "system"), *path = dg_flag_text(invocation, "system-file");
    if (given && path) {
        dg_say("--system and --system-file exclude each other");
        return DG_EXIT_USAGE;
    }
    if (!given && !path)
        return DG_EXIT_DONE;
    struct dg_buffer text = {0};
    int status = DG_EXIT_DONE;
    if (given)
        dg_input_add_pasted(&text, given, strlen(given));
    else if (dg_input_text(&text, path) < 0)
        status = DG_EXIT_FAILED;
    if (dg_buffer_append(&text, "", 1) < 0) {
        dg_say("the system turn does not fit in memory");
        status = DG_EXIT_FAILED;
    }
    if (status == DG_EXIT_DONE && dg_set_system(messages, text.data) < 0)
        status = DG_EXIT_USAGE;
    dg_buffer_free(&text);
    return status;
}

json_t *dg_new_message(const char *role, json_t *content)
{
    return json_pack("{ss so}", "role", role, "content", content);
}

bool dg_has_role(const json_t *message, const char *role)
{
    const char *actual = json_string_value(json_object_get(message, "role"));
    return actual && strcmp(actual, role) == 0;
}
