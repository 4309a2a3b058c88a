/* Input: a byte that chooses one of the two tiny models or the tiny tower, then edits to its header; or,
 * after any other byte, a whole file. An edit is: text to find, a newline, and bytes for its kind, its
 * distance and its size; then the new bytes. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

#include "client/common/files.h"
#include "cpu/cpu.h"
#include "daemon/engine/model_files.h"
#include "model/chat/task_prompts.h"
#include "model/gguf/gguf_internal.h"
#include "model/vision/tower.h"
#include "tests/fuzz/target.h"

enum { MODELS = 2, TOWER = 't', HEADER_BYTES = 32 << 10, MOST_EDIT_BYTES = 16 };
enum edit { OVERWRITE, INSERT, DELETE, TRUNCATE, EDIT_COUNT };

static const struct dg_buffer *tiny_model(int which)
{
    static const char *const names[MODELS + 1] = {"tiny", "tiny-gemma4", "tiny-vision"};
    static struct dg_buffer models[MODELS + 1];
    if (!models[which].size) {
        char path[PATH_MAX];
        const char *source = getenv("DG_SOURCE_DIR"), *name = names[which];
        snprintf(path, sizeof path, "%s/tests/data/%s/%s.gguf", source ? source : ".", name, name);
        REQUIRE(dg_read_file(&models[which], path) == 0 && models[which].size > 2 * (size_t)HEADER_BYTES);
    }
    return &models[which];
}

/* Only the header shifts, so the tensors' data stays where it was. */
static struct dg_string edited(const struct dg_buffer *model, struct dg_string edits)
{
    static struct dg_buffer file;
    dg_buffer_clear(&file);
    REQUIRE(dg_buffer_append(&file, model->data, model->size) == 0);
    for (char *at = file.data; edits.length;) {
        struct dg_string sought = take_until(&edits, '\n');
        char *found = sought.length ? memmem(file.data, HEADER_BYTES, sought.bytes, sought.length) : NULL;
        enum edit edit = take_byte(&edits) % EDIT_COUNT;
        at = (found ? found + sought.length : at) + (int8_t)take_byte(&edits);
        at = MAX(file.data, MIN(at, file.data + HEADER_BYTES));
        size_t size = take_byte(&edits) % MOST_EDIT_BYTES, after = file.data + HEADER_BYTES - at;
        if (edit == TRUNCATE)
            return (struct dg_string){file.data, MIN((size_t)(at - file.data) << size, file.size)};
        if (edit != OVERWRITE)
            memmove(edit == INSERT ? at + size : at, edit == INSERT ? at : at + size, after);
        struct dg_string bytes = take_bytes(&edits, edit == DELETE ? 0 : size);
        memcpy(at, bytes.bytes, bytes.length);
    }
    return (struct dg_string){file.data, file.size};
}

/* A sanitizer does not see reads that stray within a mapping, or into the next. */
static void require_inside(const struct dg_gguf *file, const void *start, size_t size)
{
    uintptr_t offset = (uintptr_t)start - (uintptr_t)file->parts[0].map;
    REQUIRE(offset <= file->parts[0].size && size <= file->parts[0].size - offset);
}

static void check_file(const struct dg_gguf *file)
{
    for (size_t i = 0; i < file->parts[0].key_count; i++) {
        struct dg_gguf_key key = file->parts[0].keys[i];
        require_inside(file, key.name.data, key.name.length);
        require_inside(file, key.value.data, key.value.count * dg_gguf_kind_bytes(key.value.kind));
        while (key.value.kind == DG_GGUF_STRING && key.value.count) {
            struct dg_gguf_string string = dg_gguf_next_string(&key.value);
            require_inside(file, string.data, string.length);
        }
    }
    for (const struct dg_gguf_tensor *tensor = file->tensors; tensor < file->tensors + file->tensor_count;
         tensor++) {
        require_inside(file, tensor->name.data, tensor->name.length);
        if (tensor->data)
            require_inside(file, tensor->data, tensor->bytes);
        REQUIRE((uintptr_t)tensor->data % 8 == 0);
    }
}

static void check_matrix(const struct dg_model *model, const struct dg_matrix *matrix)
{
    size_t bytes = matrix->data ? matrix->rows * dg_type_bytes(matrix->type, matrix->columns) : 0;
    REQUIRE(bytes <= matrix->stride);
    if (matrix->type != DG_F32) /* else it may be a copy */
        require_inside(model->file, matrix->data, (matrix->count - 1) * matrix->stride + bytes);
}

static void check_model(const struct dg_model *model)
{
    check_matrix(model, &model->embedding);
    check_matrix(model, &model->head);
    for (const struct dg_layer *layer = model->layers; layer < model->layers + model->layer_count; layer++) {
        const struct dg_matrix matrices[] = {layer->query,      layer->key,         layer->value,
                                             layer->output,     layer->router,      layer->dense.gate,
                                             layer->dense.up,   layer->dense.down,  layer->experts.gate,
                                             layer->experts.up, layer->experts.down};
        for (size_t i = 0; i < sizeof matrices / sizeof *matrices; i++)
            check_matrix(model, &matrices[i]);
        REQUIRE(model->heads % layer->kv_heads == 0 && layer->query.rows == model->heads * layer->head_size);
    }
}

/* However damaged, a vocabulary that loads spells any text, and gives a prompt or a reason. */
static void check_vocabulary(const struct dg_tokenizer *tokenizer)
{
    const struct dg_string sample = DG_STRING("the user <bos> and\n\n\u2581\U0001F44B\0 hello world");
    struct dg_tokens tokens = {0};
    struct dg_buffer text = {0};
    struct dg_prompt prompt = {0};
    struct dg_error error;
    REQUIRE(dg_tokenize_exactly(tokenizer, sample, &tokens, &error) == 0);
    REQUIRE(dg_detokenize(tokenizer, tokens.ids, tokens.count, &text, &error) == 0);
    REQUIRE(dg_string_equal(dg_buffer_view(&text), sample));
    if (dg_fill_render(tokenizer,
                       &(struct dg_fill_task){.before = sample, .after = sample, .empty_thought = true},
                       &prompt, &error))
        require_refusal(&error);
    for (size_t i = 0; i < prompt.tokens.count; i++)
        REQUIRE((uint32_t)prompt.tokens.ids[i] < dg_tokenizer_size(tokenizer));
    dg_prompt_free(&prompt);
    dg_buffer_free(&text);
    dg_tokens_free(&tokens);
}

/* However damaged, a tower that opens makes a soft token or gives a reason. */
static void check_tower(const char *path)
{
    static const uint8_t pixels[DG_CELL_PIXELS * DG_CELL_PIXELS * 3];
    struct dg_error error;
    struct dg_tower_shape shape;
    struct dg_nn *nn =
        dg_cpu_nn_open(dg_cpu_open(&(struct dg_cpu_options){.tier = DG_REFERENCE_TIER}, &error), &error);
    struct dg_nn_list *list = nn ? dg_nn_list_open(nn, &error) : NULL;
    REQUIRE(list);
    struct dg_gguf *file = dg_gguf_open(path, &error);
    struct dg_tower *tower =
        file && !dg_tower_describe(&shape, file, &error) ? dg_tower_open(nn, file, &error) : NULL;
    float *soft = tower ? malloc(shape.output_width * sizeof *soft) : NULL;
    if (!tower || dg_tower_append(list, tower, soft, pixels, (struct dg_grid){1, 1}, &error) ||
        dg_nn_run(list, &error))
        require_refusal(&error);
    free(soft);
    dg_nn_list_close(list);
    dg_tower_close(tower);
    dg_nn_close(nn);
    dg_gguf_close(file);
}

FUZZ_TARGET(gguf)
{
    uint8_t which = take_byte(&input);
    if (which == TOWER) {
        check_tower(fuzz_file(edited(tiny_model(MODELS), input)));
        return;
    }
    const char *path = fuzz_file(which < MODELS ? edited(tiny_model(which), input) : input);
    struct dg_error error;
    struct dg_gguf *file = dg_gguf_open(path, &error);
    struct dg_settings settings = {0};
    snprintf(settings.model, sizeof settings.model, "%s", path);
    struct dg_model_files *files = file ? dg_model_files_open(&settings, &error) : NULL;
    if (file)
        check_file(file);
    if (files) {
        check_model(files->model);
        check_vocabulary(files->tokenizer);
    } else {
        require_refusal(&error);
        for (const char *at = error.message; *at; at++)
            REQUIRE((uint8_t)*at >= ' ' && *at != 0x7f);
    }
    dg_model_files_release(files);
    dg_gguf_close(file);
}
