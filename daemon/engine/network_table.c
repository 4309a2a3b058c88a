/* A row for each network, which joins its code in model/ to the engine. */
#include <stdlib.h>

#include "daemon/engine/network_files.h"
#include "model/picture/drawing.h"
#include "model/speech/speaker.h"
#include "model/vision/tower.h"

/* Vision. Its description is a struct dg_tower_shape, and its jobs are given a struct dg_seeing. */

static void *read_tower(const struct dg_gguf *file, const struct dg_model *model, struct dg_error *error)
{
    struct dg_tower_shape shape;
    if (dg_tower_describe(&shape, file, error))
        return NULL;
    if (shape.output_width != model->hidden) {
        dg_error_set(error, DG_INVALID, "the tower is for a model of width %u, and this one's is %u",
                     shape.output_width, model->hidden);
        return NULL;
    }
    struct dg_tower_shape *kept = malloc(sizeof *kept);
    if (kept)
        *kept = shape;
    else
        dg_error_set(error, DG_NO_MEMORY, "no memory for the tower's sizes");
    return kept;
}

static void close_tower(void *network)
{
    struct dg_seeing *seeing = network;
    dg_nn_list_close(seeing->list);
    dg_tower_close(seeing->tower);
    free(seeing);
}

static void *open_tower(struct dg_nn *nn, const struct dg_network_file *file, struct dg_error *error)
{
    struct dg_seeing *seeing = calloc(1, sizeof *seeing);
    if (!seeing) {
        dg_error_set(error, DG_NO_MEMORY, "no memory for the tower");
        return NULL;
    }
    seeing->tower = dg_tower_open(nn, file->gguf, error);
    seeing->list = seeing->tower ? dg_nn_list_open(nn, error) : NULL;
    if (seeing->list)
        return seeing;
    close_tower(seeing);
    return NULL;
}

static int measure_tower(uint64_t *bytes, struct dg_nn *nn, void *network, struct dg_error *error)
{
    (void)nn;
    const struct dg_seeing *seeing = network;
    struct dg_grid largest = {DG_MAX_IMAGE_TOKENS, 1};
    bool failed = dg_tower_append(seeing->list, seeing->tower, NULL, NULL, largest, error) ||
                  dg_nn_measure(bytes, seeing->list, error);
    dg_nn_list_clear(seeing->list);
    return failed ? -1 : 0;
}

/* Pictures. Its description is a struct dg_janus_description, and it opens as a struct dg_painter. */

static void *read_janus(const struct dg_gguf *file, const struct dg_model *model, struct dg_error *error)
{
    (void)model;
    return dg_janus_describe(file, error);
}

static void forget_janus(void *description)
{
    dg_janus_forget(description);
}

static void close_janus(void *network)
{
    struct dg_painter *painter = network;
    dg_nn_list_close(painter->decoder);
    free(painter->janus);
    free(painter);
}

static void *open_janus(struct dg_nn *nn, const struct dg_network_file *file, struct dg_error *error)
{
    struct dg_painter *painter = calloc(1, sizeof *painter);
    if (!painter)
        dg_error_set(error, DG_NO_MEMORY, "no memory for the pictures' network");
    else if ((painter->janus = dg_janus_open(nn, file->gguf, error)))
        return painter;
    free(painter);
    return NULL;
}

static int measure_janus(uint64_t *bytes, struct dg_nn *nn, void *painter, struct dg_error *error)
{
    return dg_drawing_measure(bytes, nn, ((struct dg_painter *)painter)->janus, error);
}

/* Speech. Its description is a struct dg_voices. */

static void *read_voices(const struct dg_gguf *file, const struct dg_model *model, struct dg_error *error)
{
    (void)model;
    struct dg_voices *voices = malloc(sizeof *voices);
    if (!voices)
        dg_error_set(error, DG_NO_MEMORY, "no memory for the voices");
    else if (!dg_voices_read(voices, file, error))
        return voices;
    free(voices);
    return NULL;
}

static void *open_speaker(struct dg_nn *nn, const struct dg_network_file *file, struct dg_error *error)
{
    return dg_speaker_open(nn, file->gguf, file->description, error);
}

static void close_speaker(void *speaker)
{
    dg_speaker_close(speaker);
}

static int measure_speaker(uint64_t *bytes, struct dg_nn *nn, void *speaker, struct dg_error *error)
{
    (void)nn;
    return dg_speaker_measure(bytes, speaker, error);
}

const struct dg_network_kind DG_NETWORKS[DG_NETWORK_COUNT] = {
    [DG_VISION] = {"vision", "see images", dg_tower_is_inside, read_tower, free, open_tower, close_tower,
                   measure_tower},
    [DG_PICTURES] = {"pictures", "draw", NULL, read_janus, forget_janus, open_janus, close_janus,
                     measure_janus},
    [DG_SPEECH] = {"speech", "speak", NULL, read_voices, free, open_speaker, close_speaker, measure_speaker},
};
