/* What a device implements of the layer runtime. The many calls of nn.h come down to a few kinds of
 * operation, whose shapes have been checked. */
#ifndef DG_MODEL_NN_BACKEND_H
#define DG_MODEL_NN_BACKEND_H

#include "model/gguf/matrix.h"
#include "model/nn/nn.h"

enum dg_nn_life { DG_NN_TEMPORARY, DG_NN_TABLE, DG_NN_STATE };

/* The memory behind tensors. A temporary belongs to a list, and is complete before anything reads it. */
struct dg_nn_storage {
    struct dg_nn_storage *next;
    enum dg_nn_life life;
    uint32_t values;
    uint64_t address; /* on the device, once it is loaded or placed */
    void *held;       /* the back end's */

    /* A table repeats its source's values until it is full. */
    struct dg_matrix source;

    /* For planning. Operations and stages count from 1 here, so that 0 is none. */
    uint32_t readers, writer; /* `writer` is set if one operation writes the whole of a temporary */
    uint32_t written, read;   /* the last stages that do */
    uint64_t place;           /* of a temporary, in the list's memory */
    bool placed;
    struct dg_nn_tensor copy; /* in another form, if the back end made one */
};

/* Every convolution is a product with a matrix [outputs][taps][inputs], which dg_nn_layer_row() gives. Groups
 * make it block-diagonal. A transposed one becomes a plain one that gives `stride` rows at a time. */
struct dg_nn_layer {
    struct dg_nn_layer *next;
    struct dg_nn_shape shape;
    struct dg_matrix source; /* as the file has it */
    uint32_t outputs, taps;
    struct dg_nn_tensor bias;
    bool loaded;
    uint64_t address; /* the back end's, with the rest */
    void *held;
    float longest_row;
};

/* Whether `source` is that matrix already. */
bool dg_nn_layer_is_plain(const struct dg_nn_layer *layer);

/* One row of the matrix, with each tap's inputs padded with zeros to `padded`. `scratch` has room for a row
 * of `source`. */
void dg_nn_layer_row(float *row, float *scratch, const struct dg_nn_layer *layer, uint32_t output,
                     uint32_t padded);

void dg_nn_table_values(float *values, const struct dg_nn_storage *table);

enum dg_nn_kind {
    DG_NN_INPUT,   /* `out` from the host; with a `span`, from an image, as patches of that side */
    DG_NN_OUTPUT,  /* `x`, whose rows are adjacent, to the host */
    DG_NN_MAP,     /* `x` through its `parts` */
    DG_NN_PRODUCT, /* `layer` on `x` through `window`, its bias, and then the parts PLUS and AFFINE */
    DG_NN_MOMENTS, /* `out` [2][channels]: the factors and the terms that make a group norm of `x` */
    DG_NN_ATTENTION,
    DG_NN_LSTM,
    /* Signals. `span` is the samples to a row of a pitch or a spectrum. */
    DG_NN_PHASES, /* in radians, of each harmonic of the pitch `x`, at `scale` samples a second */
    DG_NN_SINES,  /* of the phases `turns`, weighed by `gain`, where the pitch `x` is above `shift` */
    DG_NN_STFT,   /* `turns` [2 · bins][window] has the windowed cosines, and then the sines */
    DG_NN_INVERSE_STFT,
    DG_NN_OWN_KINDS, /* from here on, a back end's */
};

/* What a map can do to a row, in this order. */
enum dg_nn_part {
    DG_NN_GATHER = 1 << 0,   /* `picks` */
    DG_NN_CENTRE = 1 << 1,   /* takes off the mean of each `width` channels */
    DG_NN_NORM = 1 << 2,     /* divides them by their RMS, with `epsilon` */
    DG_NN_GAIN = 1 << 3,     /* `gain`, of `width` channels */
    DG_NN_BIAS = 1 << 4,     /* `bias`, likewise */
    DG_NN_ROPE = 1 << 5,     /* `turns`, and a `span` that divides `width` */
    DG_NN_ACTIVATE = 1 << 6, /* `activation`, with `slope` or `alpha` */
    DG_NN_TIMES = 1 << 7,
    DG_NN_PLUS = 1 << 8,
    DG_NN_AFFINE = 1 << 9,   /* `scale` and `shift` */
    DG_NN_SCATTER = 1 << 10, /* `places` */
};

/* Which rows of x a product reads. One dimension is a picture of a single line. */
struct dg_nn_window {
    uint32_t width, height, out_width;
    uint32_t kernel, stride, dilation; /* `kernel` taps to a line */
    uint32_t left, top;                /* padding */
};

/* The row that a tap of a result reads, or -1 for padding. */
static inline int64_t dg_nn_tap_row(const struct dg_nn_window *window, uint32_t row, uint32_t tap)
{
    uint32_t x =
        row % window->out_width * window->stride + tap % window->kernel * window->dilation - window->left;
    uint32_t y =
        row / window->out_width * window->stride + tap / window->kernel * window->dilation - window->top;
    return x < window->width && y < window->height ? (int64_t)y * window->width + x : -1;
}

enum { DG_NN_SOURCES = 9, DG_NN_TARGETS = 2 };

/* A single row that serves for every row has a stride of 0. */
struct dg_nn_op {
    uint32_t kind, parts;
    const char *name; /* in a profile */
    union {
        struct dg_nn_tensor sources[DG_NN_SOURCES];
        struct {
            struct dg_nn_tensor x, picks, gain, bias, turns, alpha, times, plus, places;
        };
        struct {
            struct dg_nn_tensor queries, keys, values, ranges;
        };
    };
    union {
        struct dg_nn_tensor targets[DG_NN_TARGETS];
        struct {
            struct dg_nn_tensor out, extra; /* the second is for a back end's use */
        };
    };
    uint32_t rows, channels; /* of the result */
    uint32_t width, span;    /* `width` is also that of a group or a head */
    enum dg_nn_activation activation;
    float epsilon, slope, scale, shift;
    const struct dg_nn_layer *layer, *partner; /* the second is for a back end's use */
    struct dg_nn_window window;
    const void *from;
    float *to;
    uint32_t stage; /* from 1. Operations of one stage may run at once. */
};

/* Whether a product reads anything but the row of x with its own number. */
static inline bool dg_nn_has_window(const struct dg_nn_op *op)
{
    return op->layer->taps > 1 || op->window.stride > 1 || op->window.left ||
           op->rows != op->window.width * op->window.height;
}

/* If so, it must keep its place in the list. */
bool dg_nn_reads_state(const struct dg_nn_op *op);

/* About how many multiply-adds it takes. */
double dg_nn_work(const struct dg_nn_op *op);

/* A value that stands for a row, as a number up to `last`. */
static inline uint32_t dg_nn_index(float value, uint32_t last)
{
    return value >= (float)last ? last : value > 0 ? (uint32_t)value : 0;
}

/* A back end's list starts with this. */
struct dg_nn_list {
    struct dg_nn *nn;
    struct dg_nn_op *ops;
    uint32_t count, room;
    struct dg_nn_storage *temporaries; /* `held` is an input's memory, if the list owns it */
    struct dg_error error;
    struct dg_profile *profile;
    bool planned, prepared;
    uint64_t reserved;     /* bytes at the start of its memory that lowering asked for */
    uint64_t bytes;        /* those and the temporaries, once planned */
    uint32_t pieces, next; /* a run is cut into pieces, between which it can rest */
};

/* Calls that take `error` return 0 or -1. */
struct dg_nn_backend {
    size_t list_size;
    bool fuses;      /* it wants maps folded into the operations before them */
    bool concurrent; /* it wants as few stages as can be, and not one for each operation */

    uint64_t (*layer_bytes)(const struct dg_nn *nn, const struct dg_nn_layer *layer);
    /* Loads at least one of the layers and tables that are not loaded. */
    int (*load)(struct dg_nn *nn, struct dg_error *error);
    int (*create_state)(struct dg_nn *nn, struct dg_nn_storage *state, struct dg_error *error);
    void (*destroy_state)(struct dg_nn *nn, struct dg_nn_storage *state);
    /* Frees what `load` made, and `nn` itself. */
    void (*close)(struct dg_nn *nn);

    /* Appends `op` to the list, which is being written anew, with any operations and temporaries that it
     * needs on this device. It may take away an earlier one's targets, which drops it. May be NULL. */
    void (*lower)(struct dg_nn_list *list, struct dg_nn_op *op);
    /* Finds `bytes` of memory, calls dg_nn_settle(), and sets `pieces`. */
    int (*prepare)(struct dg_nn_list *list, struct dg_error *error);
    int (*run_piece)(struct dg_nn_list *list, uint32_t piece, struct dg_error *error);
    /* Frees what `prepare` made. */
    void (*release)(struct dg_nn_list *list);
};

/* A back end's runtime starts with this, zeroed but for the first two. It holds the device. */
struct dg_nn {
    const struct dg_nn_backend *backend;
    struct dg_device *device;
    struct dg_nn_layer *layers;
    struct dg_nn_storage *tables, *states;
    bool offloaded;
    struct dg_error error;
};

/* These keep a failure in the list. */
struct dg_nn_tensor dg_nn_temporary(struct dg_nn_list *list, uint64_t rows, uint64_t channels);
void dg_nn_append(struct dg_nn_list *list, const struct dg_nn_op *op);

/* Whether the tensor is all of its storage. */
static inline bool dg_nn_is_whole(struct dg_nn_tensor x)
{
    return x.storage && x.stride == x.channels && x.rows * x.channels == x.storage->values;
}

/* Fuses and lowers the operations, sorts them by stage, and places the temporaries. */
void dg_nn_plan(struct dg_nn_list *list);

/* Gives the temporaries their addresses. */
void dg_nn_settle(struct dg_nn_list *list, uint64_t memory);

static inline uint64_t dg_nn_address(struct dg_nn_tensor x)
{
    return x.storage ? x.storage->address + (uint64_t)x.offset * sizeof(float) : 0;
}

#endif
