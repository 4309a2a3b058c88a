/* Turns a batch's segments into the tables that kernels read, and into its shape: the few numbers that decide
 * which commands run. Batches of one shape share a recorded list. */
#ifndef DG_GPU_GEMMA_TABLES_H
#define DG_GPU_GEMMA_TABLES_H

#include "gpu/gemma/tuning.h"
#include "model/gemma/backend.h"

enum { DG_MAX_GEOMETRIES = 8 };

/* Layers that agree in window, head size and KV heads share their query tiles. */
struct dg_geometries {
    const struct dg_layer *examples[DG_MAX_GEOMETRIES];
    uint32_t count;
};

int dg_geometries_find(struct dg_geometries *geometries, const struct dg_model *model,
                       struct dg_error *error);
uint32_t dg_geometry_of(const struct dg_geometries *geometries, const struct dg_layer *layer);

/* Segments with outputs come first. Their rows and tiles are "live": the last layer need finish no others. */
struct dg_batch_shape {
    uint32_t rows, live_rows, conditioned_rows, image_rows, results, groups;
    struct {
        uint32_t tiles, live_tiles, parts;
    } attention[DG_MAX_GEOMETRIES];
    uint32_t list_words; /* rounded up, so that it seldom changes */
    uint32_t keeps_state, ranks, truncates, exact, reads_logits;
};

struct dg_tile dg_attention_tile(const struct dg_tuning *tuning, const struct dg_layer *layer, uint32_t rows);

/* Where each table starts. The counters come first, and are uploaded as zeros. */
struct dg_tables {
    uint64_t pick_counts; /* [L][N + 1]: see interface.h */
    uint64_t merges;      /* [DG_VECTOR_ROWS][H]: see dg_attention_args */
    uint64_t flat_rows;   /* one for each pass of the head */
    uint64_t rows, vectors, groups, requests, tiles[DG_MAX_GEOMETRIES], lists, end;
};

struct dg_tables dg_tables_at(uint64_t base, const struct dg_model *model,
                              const struct dg_batch_shape *shape);
uint64_t dg_tables_limit(const struct dg_geometries *geometries, const struct dg_model *model,
                         const struct dg_capacity *capacity);

struct dg_batch_context {
    const struct dg_model *model;
    const struct dg_geometries *geometries;
    const struct dg_tuning *tuning;
    uint32_t part_rows;
};

/* `tables` has room for dg_tables_limit(). Results are numbered in the order of the segments. */
void dg_tables_encode(struct dg_batch_shape *shape, uint8_t *tables, const struct dg_batch *batch,
                      const struct dg_batch_context *context);

#endif
