/* Dispatches of matmul.comp and matvec.comp. */
#ifndef DG_GPU_PRODUCT_H
#define DG_GPU_PRODUCT_H

#include "gpu/tuning.h"
#include "gpu/upload.h"

/* The rest is as in struct dg_matmul_args. */
struct dg_product {
    const struct dg_packed *matrix;
    struct dg_tile tile;
    uint32_t epilogue, parts;
    uint32_t columns; /* rows of the batch; with `tiles`, the most tiles or picks that there can be */
    uint64_t inputs, outputs, tiles, peaks, spilled;
    uint32_t output_stride, tile_words, picks_per_input;
    float input_scale, output_scale;
};

uint32_t dg_block_rows(struct dg_tile tile);

/* How many parts suit a product of this size, if the outputs have room for `room` values. */
uint32_t dg_product_parts(const struct dg_tuning *tuning, struct dg_tile tile, uint32_t columns,
                          uint32_t rows, uint32_t steps, uint64_t room);

void dg_product_dispatch(struct dg_program *program, const struct dg_product *product);

#endif
