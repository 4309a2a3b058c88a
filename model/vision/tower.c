/* The tower's pass over one image. A row of x is a patch, and the patches go line by line. */
#include <math.h>

#include "base/sizes.h"
#include "model/vision/tower_internal.h"

static const double rope_base = 100;

struct pass {
    struct dg_nn_list *list;
    const struct dg_tower *tower;
    const uint8_t *pixels;         /* NULL if the list is only measured */
    uint32_t columns, rows, count; /* of patches */
    uint32_t head;
    struct dg_nn_tensor turns;
};

int dg_tower_check_grid(const struct dg_tower_shape *shape, struct dg_grid grid, struct dg_error *error)
{
    uint32_t side = dg_max(grid.columns, grid.rows);
    if (side <= shape->longest_side)
        return 0;
    return dg_fail(error, DG_UNSUPPORTED,
                   "the image would be %u tokens long, and the vision tower has positions for %u", side,
                   shape->longest_side);
}

/* An input's memory, or NULL if there is nothing to fill. A failure shows when the list runs. */
static float *input(const struct pass *pass, struct dg_nn_tensor *tensor, uint32_t rows, uint32_t channels)
{
    if (pass->pixels)
        return dg_nn_own_input(pass->list, tensor, rows, channels);
    *tensor = dg_nn_input(pass->list, NULL, rows, channels);
    return NULL;
}

/* What a patch has from its place is the sum of an entry for its column and one for its row, which follow
 * those of all columns. */
static struct dg_nn_tensor places(const struct pass *pass)
{
    struct dg_nn_tensor picks;
    float *pick = input(pass, &picks, pass->count, 2);
    for (uint32_t y = 0; pick && y < pass->rows; y++)
        for (uint32_t x = 0; x < pass->columns; x++) {
            *pick++ = (float)x;
            *pick++ = (float)(pass->columns + y);
        }
    return picks;
}

static struct dg_nn_tensor position_entries(const struct pass *pass)
{
    const struct dg_matrix *tables = &pass->tower->positions;
    struct dg_nn_tensor entries;
    float *entry = input(pass, &entries, pass->columns + pass->rows, tables->columns);
    if (entry) {
        size_t across = (size_t)pass->columns * tables->columns, down = (size_t)pass->rows * tables->columns;
        dg_dequantize(entry, dg_matrix_row(tables, 0, 0), tables->type, across);
        dg_dequantize(entry + across, dg_matrix_row(tables, 1, 0), tables->type, down);
    }
    return entries;
}

/* The first half of a head turns with the patch's column, and the second with its row. */
static struct dg_nn_tensor turn_entries(const struct pass *pass)
{
    struct dg_nn_tensor entries;
    float *entry = input(pass, &entries, pass->columns + pass->rows, pass->head);
    uint32_t span = pass->head / 2;
    for (uint32_t x = 0; entry && x < pass->columns; x++, entry += pass->head)
        dg_nn_turns(entry, span, x, rope_base);
    for (uint32_t y = 0; entry && y < pass->rows; y++, entry += pass->head)
        dg_nn_turns(entry + span, span, y, rope_base);
    return entries;
}

static struct dg_nn_tensor embed(const struct pass *pass, struct dg_nn_tensor picks)
{
    struct dg_nn_list *list = pass->list;
    struct dg_nn_tensor patches = dg_nn_patches(list, pass->pixels, pass->columns, pass->rows, PATCH);
    struct dg_nn_tensor positions = dg_nn_gather(list, position_entries(pass), picks);
    patches = dg_nn_affine(list, patches, 2.0F / 255, -1);
    return dg_nn_add(list, positions, dg_nn_linear(list, pass->tower->patch, patches));
}

static struct dg_nn_tensor norm(const struct pass *pass, struct dg_nn_tensor x, struct dg_nn_tensor gain)
{
    return dg_nn_rms_norm(pass->list, x, x.channels, gain, pass->tower->shape.epsilon);
}

static struct dg_nn_tensor heads(const struct pass *pass, const struct dg_nn_layer *layer,
                                 struct dg_nn_tensor x, struct dg_nn_tensor gain)
{
    return dg_nn_rms_norm(pass->list, dg_nn_linear(pass->list, layer, x), pass->head, gain,
                          pass->tower->shape.epsilon);
}

/* Every patch sees every other, and scores are not scaled. */
static struct dg_nn_tensor attention(const struct pass *pass, const struct tower_layer *layer,
                                     struct dg_nn_tensor x)
{
    struct dg_nn_list *list = pass->list;
    struct dg_nn_tensor q =
        dg_nn_rope(list, heads(pass, layer->q, x, layer->q_norm), pass->turns, pass->head / 2);
    struct dg_nn_tensor k =
        dg_nn_rope(list, heads(pass, layer->k, x, layer->k_norm), pass->turns, pass->head / 2);
    struct dg_nn_tensor v = heads(pass, layer->v, x, DG_NN_NONE);
    return dg_nn_linear(list, layer->out, dg_nn_attention(list, q, k, v, pass->head, 1, DG_NN_NONE));
}

static struct dg_nn_tensor ffn(struct dg_nn_list *list, const struct tower_layer *layer,
                               struct dg_nn_tensor x)
{
    struct dg_nn_tensor gate = dg_nn_activate(list, DG_NN_GELU_TANH, dg_nn_linear(list, layer->gate, x));
    return dg_nn_linear(list, layer->down, dg_nn_multiply(list, gate, dg_nn_linear(list, layer->up, x)));
}

/* The sum over each cell's patches. */
static struct dg_nn_tensor pool(const struct pass *pass, struct dg_nn_tensor x)
{
    struct dg_nn_tensor picks;
    float *pick = input(pass, &picks, pass->count / (POOL * POOL), POOL * POOL);
    for (uint32_t top = 0; pick && top < pass->rows; top += POOL)
        for (uint32_t left = 0; left < pass->columns; left += POOL)
            for (uint32_t y = top; y < top + POOL; y++)
                for (uint32_t column = left; column < left + POOL; column++)
                    *pick++ = (float)(y * pass->columns + column);
    return dg_nn_gather(pass->list, x, picks);
}

int dg_tower_append(struct dg_nn_list *list, const struct dg_tower *tower, float *soft, const uint8_t *pixels,
                    struct dg_grid grid, struct dg_error *error)
{
    const struct dg_tower_shape *shape = &tower->shape;
    if (pixels && dg_tower_check_grid(shape, grid, error))
        return -1;
    struct pass pass = {
        .list = list,
        .tower = tower,
        .pixels = pixels,
        .columns = grid.columns * POOL,
        .rows = grid.rows * POOL,
        .count = grid.columns * grid.rows * POOL * POOL,
        .head = shape->width / shape->heads,
    };
    struct dg_nn_tensor picks = places(&pass);
    pass.turns = dg_nn_gather(list, turn_entries(&pass), picks);
    struct dg_nn_tensor x = embed(&pass, picks);
    for (const struct tower_layer *layer = tower->layers; layer < tower->layers + shape->layers; layer++) {
        struct dg_nn_tensor change = attention(&pass, layer, norm(&pass, x, layer->attention_norm));
        x = dg_nn_add(list, x, norm(&pass, change, layer->after_attention_norm));
        change = ffn(list, layer, norm(&pass, x, layer->ffn_norm));
        x = dg_nn_add(list, x, norm(&pass, change, layer->after_ffn_norm));
    }
    /* From here to the norm, values pass what f16 can hold. */
    x = dg_nn_affine(list, pool(&pass, x), sqrtf((float)shape->width) / (POOL * POOL), 0);
    x = dg_nn_add(list, x, dg_nn_affine(list, tower->std_bias, -1, 0));
    x = norm(&pass, dg_nn_multiply(list, x, tower->std_scale), DG_NN_NONE);
    dg_nn_output(list, soft, dg_nn_linear(list, tower->projection, x));
    return 0;
}

int dg_seeing_begin(struct dg_seeing *seeing, float *soft, const uint8_t *pixels, struct dg_grid grid,
                    struct dg_error *error)
{
    bool is_same = grid.columns == seeing->grid.columns && grid.rows == seeing->grid.rows;
    if (is_same && dg_nn_redirect(seeing->list, pixels, soft))
        return 0;
    dg_nn_list_clear(seeing->list);
    seeing->grid = grid;
    return dg_tower_append(seeing->list, seeing->tower, soft, pixels, grid, error);
}
