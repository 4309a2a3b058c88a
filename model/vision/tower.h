/* Gemma 4's vision tower, which turns a resized image into soft tokens: vectors that stand in for the text
 * model's scaled embeddings, as they are. DiffusionGemma's tower has the same form.
 *
 *     tower = dg_tower_open(nn, file, error);
 *     dg_tower_append(list, tower, soft, pixels, grid, error);
 *     while (dg_nn_step(list, error) > 0) ...
 */
#ifndef DG_MODEL_VISION_TOWER_H
#define DG_MODEL_VISION_TOWER_H

#include "model/nn/nn.h"
#include "model/vision/resize.h"

struct dg_tower_shape {
    uint32_t layers, width, heads, ffn_width;
    uint32_t output_width; /* must be the text model's width */
    uint32_t longest_side; /* of a grid, for which its position tables are enough */
    float epsilon;
};

struct dg_tower;

/* Whether a text model's own file has a tower too, as Ollama's do. */
bool dg_tower_is_inside(const struct dg_gguf *file);

/* Reads the sizes from such a file or from an mmproj file, and refuses towers of other kinds. */
int dg_tower_describe(struct dg_tower_shape *shape, const struct dg_gguf *file, struct dg_error *error);

/* Refuses a grid that the tower has too few positions for. */
int dg_tower_check_grid(const struct dg_tower_shape *shape, struct dg_grid grid, struct dg_error *error);

/* Checks and declares the weights, and loads none. `nn` and `file` must outlive the tower. NULL on failure.
 */
struct dg_tower *dg_tower_open(struct dg_nn *nn, const struct dg_gguf *file, struct dg_error *error);
void dg_tower_close(struct dg_tower *tower); /* accepts NULL */

/* Appends the work for one image. `pixels` is what dg_image_resize() made for `grid`, and is read as a run
 * starts. When the list has run, `soft` holds [columns · rows][output_width]. Both may be NULL in a list that
 * is only measured, and then a grid of any proportions will do. */
int dg_tower_append(struct dg_nn_list *list, const struct dg_tower *tower, float *soft, const uint8_t *pixels,
                    struct dg_grid grid, struct dg_error *error);

/* A tower at work. One list serves every image, and keeps its memory. */
struct dg_seeing {
    struct dg_tower *tower;
    struct dg_nn_list *list;
    struct dg_grid grid; /* of the image in the list */
};

/* Makes the list hold that work for one image alone. After an image of the same grid, as among screenshots,
 * it only needs new addresses. */
int dg_seeing_begin(struct dg_seeing *seeing, float *soft, const uint8_t *pixels, struct dg_grid grid,
                    struct dg_error *error);

#endif
