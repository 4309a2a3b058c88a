/* Cuts products into tasks, each a run of one matrix's rows. */
#include "cpu/fast/state.h"

enum {
    MOST_PRODUCTS = 2 * DG_MAX_EXPERTS,
    TASKS_A_THREAD = 16,  /* so that none is left waiting long for the last */
    UNPACKING_COST = 8,   /* a weight's, in multiplications */
    LEAST_COST = 1 << 20, /* of a task; anything less is not worth another thread's time */
};

void dg_fast_lay_out_products(struct dg_fast *fast, struct dg_arena *arena)
{
    fast->products = dg_carve(arena, MOST_PRODUCTS, sizeof *fast->products);
    fast->scratch_bytes =
        MAX(fast->scratch_bytes, dg_product_scratch_bytes(dg_widest_row(fast->engine.model)));
}

void dg_fast_encode(const struct dg_fast *fast, struct dg_operand operand, size_t row, size_t columns)
{
    if (fast->isa->quantised->encode)
        operand.units[row] = fast->isa->quantised->encode(operand.codes + row * columns,
                                                          operand.values + row * columns, columns);
}

void dg_fast_norm_into(const struct dg_fast *fast, struct dg_operand operand, size_t row, const float *in,
                       const float *gain)
{
    const struct dg_model *model = fast->engine.model;
    fast->kernels->norm(operand.values + row * model->hidden, in, gain, 1, model->epsilon, model->hidden);
    dg_fast_encode(fast, operand, row, model->hidden);
}

void dg_fast_queue(struct dg_fast *fast, struct dg_product product)
{
    if (!product.stride)
        product.stride = product.matrix->rows;
    fast->products[fast->product_count++] = product;
}

struct list {
    const struct dg_fast *fast;
    uint32_t rows[MOST_PRODUCTS];       /* to a task */
    uint32_t firsts[MOST_PRODUCTS + 1]; /* each product's first task */
};

static void multiply_rows(void *user, uint32_t task, uint32_t member)
{
    const struct list *list = user;
    uint32_t low = 0, high = list->fast->product_count;
    while (high - low > 1) {
        uint32_t middle = (low + high) / 2;
        *(list->firsts[middle] <= task ? &low : &high) = middle;
    }
    const struct dg_product *product = &list->fast->products[low];
    uint32_t first = (task - list->firsts[low]) * list->rows[low];
    dg_isa_multiplier(list->fast->isa, product->matrix->type)
        ->multiply(product, first, MIN(first + list->rows[low], product->matrix->rows),
                   dg_fast_scratch(list->fast, member));
}

static uint64_t cost_of_a_row(const struct dg_product *product)
{
    return (uint64_t)product->matrix->columns * (product->count + UNPACKING_COST);
}

void dg_fast_multiply(struct dg_fast *fast)
{
    uint64_t total = 0;
    for (uint32_t i = 0; i < fast->product_count; i++)
        total += cost_of_a_row(&fast->products[i]) * fast->products[i].matrix->rows;
    uint64_t share = MAX(total / fast->threads / TASKS_A_THREAD, LEAST_COST);

    struct list list;
    list.fast = fast;
    list.firsts[0] = 0;
    for (uint32_t i = 0; i < fast->product_count; i++) {
        uint32_t rows = fast->products[i].matrix->rows;
        uint64_t tasks = howmany(cost_of_a_row(&fast->products[i]) * rows, share);
        list.rows[i] = roundup(howmany(rows, tasks), DG_PANEL_ROWS);
        list.firsts[i + 1] = list.firsts[i] + howmany(rows, list.rows[i]);
    }
    dg_team_run(fast->team, list.firsts[fast->product_count], multiply_rows, &list);
    fast->product_count = 0;
}
