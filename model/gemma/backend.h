/* What a back end does: hold the weights and the KV pages, and run batches of segments over them.
 * The caller decides which page holds what. One thread at a time uses a back end. */
#ifndef DG_MODEL_GEMMA_BACKEND_H
#define DG_MODEL_GEMMA_BACKEND_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "base/error.h"
#include "model/device.h"
#include "model/gemma/expert_helper.h"

enum {
    DG_PAGE_TOKENS = 32,
    DG_MAX_TOP = 64, /* most ranked, or chosen, tokens that a row reports */
};

#define DG_NO_PAGE UINT32_MAX
#define DG_NO_SLOT UINT32_MAX

enum dg_mode {
    DG_ENCODE,  /* causal; writes its keys and values to the pages, and may spoil the rest of the last */
    DG_DENOISE, /* a canvas: sees the pages and all of itself, and writes no page */
};

/* One row of softmax(logits / temperature). */
struct dg_row {
    int32_t best;  /* lowest id on a tie */
    int32_t draw;  /* smallest id whose cumulative probability reaches the row's uniform */
    float entropy; /* NaN if, and only if, a logit was not a number; the ids are valid even then */
};

struct dg_candidate {
    int32_t token;
    float logprob; /* at the segment's temperature */
};

/* An image's soft tokens. Their inputs are `vectors`, unscaled, and in sliding layers each also sees those
 * after it. Global layers stay causal. */
struct dg_image_span {
    uint32_t start, count; /* positions */
    const float *vectors;  /* [count][D] */
};

/* A run of tokens of one sequence. Everything pointed to is the caller's, and is needed only during run(). */
struct dg_segment {
    enum dg_mode mode;
    uint32_t start, count; /* positions start .. start + count - 1 */
    uint32_t outputs; /* results are for the last so many tokens: all of a canvas, usually 0 or 1 otherwise */
    const int32_t *tokens; /* [count] */

    /* When encoding, the images that it touches, in order. It never ends inside one. It may start inside one
     * whose earlier positions were encoded with the whole image. */
    const struct dg_image_span *images;
    uint32_t image_count;

    /* Entry i is the page of positions from i * DG_PAGE_TOKENS, in the pool of the global and of the sliding
     * layers. They cover the positions before `start` and, when encoding, the segment's own. Sliding entries
     * wholly before position start - W + 1 are never read. */
    const uint32_t *global_pages, *sliding_pages;

    /* Self-conditioning, for a canvas. The step leaves its state in `slot` unless that is DG_NO_SLOT, and if
     * `conditioned` it first uses the state that an earlier step of the same width left there. */
    uint32_t slot;
    bool conditioned;

    float temperature;  /* positive */
    uint32_t flat_rows; /* for the benchmark: see dg_temperature_of() */

    /* Truncation, only when encoding. It changes `draw` alone, which becomes the smallest kept id whose
     * cumulative probability, among the kept tokens, reaches the uniform. First top_k keeps a token if fewer
     * than top_k have a larger logit. Then top_p keeps one if those with a larger logit hold less than top_p
     * of the probability that top_k left, at the temperature. So ties are kept together, the best token is
     * always kept, and the cut is a threshold on the logit. */
    uint32_t top_k; /* 0, or V and above, keeps all */
    float top_p;    /* in [0, 1]; 0 and 1 keep all */

    uint32_t candidate_count;        /* 0 .. DG_MAX_TOP, and at most V */
    const int32_t *chosen;           /* [candidate_count] ids to report; NULL for the likeliest, best first */
    const float *uniforms;           /* [outputs] in [0, 1) */
    struct dg_row *rows;             /* [outputs] */
    struct dg_candidate *candidates; /* [outputs][candidate_count] */
    float *logits;                   /* [outputs][V] after the cap, or NULL. Slow: for checks */
};

/* What a back end reserves room for. */
struct dg_capacity {
    uint32_t batch_rows;  /* tokens in a batch */
    uint32_t output_rows; /* of those, how many may have outputs */
    uint32_t image_rows;  /* and how many may be soft tokens */
    uint32_t usual_rows;  /* for the caller: what it passes only to hold an image; 0 for `batch_rows` */
    uint32_t segments;    /* segments in a batch */
    uint32_t context;     /* no segment ends past this position */
    uint32_t slots;       /* self-conditioning states, each for up to C rows */
    uint32_t global_pages, sliding_pages;
    uint32_t host_experts; /* of each layer's N, those left in host memory, if the back end `spills` */
};

struct dg_batch {
    /* A segment sees what earlier segments of the batch write, so a commit and the next canvas can share one.
     * No two segments write the same page or use the same slot. */
    const struct dg_segment *segments;
    uint32_t segment_count;
    bool exact_conditioning;    /* sum over the whole vocabulary even where a row is peaked */
    struct dg_profile *profile; /* filled if not NULL, which slows the batch */

    /* Work for the host that must not wait for the batch, or NULL. It must leave the batch and the back end
     * alone. */
    void (*meanwhile)(void *user);
    void *user;
};

/* Counts experts once for each layer of each batch that picked them, while some are in host memory. */
struct dg_expert_counts {
    uint64_t touched, missed; /* all, and those that were on the host */
    /* Of those: fetched before they were picked, multiplied by the processor, and moved to the device. */
    uint64_t foreseen, helped, swapped;
};

struct dg_backend {
    const struct dg_backend_ops *ops;
    struct dg_device *device; /* held until close() */
    struct dg_expert_helper
        *helper;         /* for one that `spills`; may be set before load(), and is closed with it */
    bool spills;         /* it can leave experts in host memory, beyond the device's */
    bool copies_weights; /* once loaded, it no longer reads the file */
    bool overlaps;       /* run() calls a batch's `meanwhile` early, and if it can while the device is busy */
    uint64_t device_bytes; /* held now */
    uint64_t host_bytes;   /* held now, without the mapped file */
    struct dg_expert_counts experts;
    bool retune; /* set before load(): time the kernels on this device, even if that has been done */
    bool tuning; /* load() is doing so now, and its progress has started over for that */
};

/* Functions that return int give 0, or -1 with `error` filled. */
struct dg_backend_ops {
    /* How much of the device's memory load() would take. Never rises with `host_experts`, or falls with the
     * rest. */
    uint64_t (*footprint)(const struct dg_backend *backend, const struct dg_model *model,
                          const struct dg_capacity *capacity);
    /* Once. The model outlives the back end. After a failure only close() is allowed. */
    int (*load)(struct dg_backend *backend, const struct dg_model *model, const struct dg_capacity *capacity,
                dg_progress_fn *progress, void *user, struct dg_error *error);
    /* Returns when the results are in place. Refuses a batch that dg_batch_check() refuses. */
    int (*run)(struct dg_backend *backend, const struct dg_batch *batch, struct dg_error *error);
    void (*close)(struct dg_backend *backend);
    /* The least host memory that load() would take from the driver. Never falls with `host_experts`, and is 0
     * without any. Only a back end that `spills` has it. */
    uint64_t (*host_footprint)(const struct dg_backend *backend, const struct dg_model *model,
                               const struct dg_capacity *capacity);
};

/* Random weights cannot say how many rows of a canvas are unsure, and those cost more. So the benchmark can
 * heat the first few until they are flat, which under a logit cap of 30 this does. */
static inline float dg_temperature_of(const struct dg_segment *segment, size_t output)
{
    return output < segment->flat_rows ? 100 : segment->temperature;
}

/* The image that a position of the segment is part of, or NULL. */
static inline const struct dg_image_span *dg_image_at(const struct dg_segment *segment, uint32_t position)
{
    for (uint32_t i = 0; i < segment->image_count && segment->images[i].start <= position; i++)
        if (position - segment->images[i].start < segment->images[i].count)
            return &segment->images[i];
    return NULL;
}

/* Whether top_k or top_p can leave out any of `vocabulary` tokens. */
static inline bool dg_truncates(const struct dg_segment *segment, uint32_t vocabulary)
{
    return (segment->top_k && segment->top_k < vocabulary) || (segment->top_p > 0 && segment->top_p < 1);
}

/* Checks every size, token id, page and slot of a batch against the model and the capacity. */
int dg_batch_check(const struct dg_batch *batch, const struct dg_model *model,
                   const struct dg_capacity *capacity, struct dg_error *error);

#endif
