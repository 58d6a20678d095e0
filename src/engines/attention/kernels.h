// The kernels of attention. All work in the compute dtype, and on the workspace's aligned rows.
//
// A panel is a transposed tile: each of up to `nr` queries has a lane, and each key or feature has
// a row. So a softmax needs no sum across lanes, and keys and values need no packing.
#pragma once

#include "engines/attention/attention.h"
#include "engines/gemm/config.h"

// Kernels take this many vectors at once, and may overwrite so many after a panel's or row's
// scores.
enum { FW_SCORES_AT_ONCE = 4 };

// The rows of a panel of statistics. The logsumexp, or its two terms, replace the first two.
enum { FW_LARGEST, FW_TOTAL, FW_DELTA, FW_STATISTICS };

typedef struct {
    int64_t begin, end;
} fw_key_range;

// Rows of memory that the work to come will touch. Products fetch a few for each of their tiles,
// from the last of these to the first.
typedef struct {
    int count;
    fw_prefetch parts[FW_ATTENTION_TENSORS];
} fw_lookahead;

// One panel's meeting with one block of keys.
typedef struct {
    int64_t queries, keys, width;
    fw_tile scores;      // They become probabilities, after dropout.
    fw_tile keep;        // Ones and zeros.
    fw_tile statistics;  // The forward updates them.
    fw_tile attended;    // The forward's sums so far, which it rescales.
    fw_tile grad_scores; // The backward gets the probabilities' gradient here.
    const fw_attention *what;
    bool drops;
} fw_softmax_step;

enum { FW_THIN_ROWS = 4 };

// A few queries times a cache of keys, or their weights times one of values. All rows are dense.
typedef struct {
    fw_tile a, cache, to;
    fw_tile next; // Of the cache's shape. It is prefetched.
    int64_t rows, keys, width;
} fw_thin_product;

// What a piece of the keys gives one query. The weighted sum of its values follows, a line later.
typedef struct {
    double largest, total;
} fw_partial_softmax;

typedef struct {
    int lanes, nr;
    // The rows of `b` and `to` fill whole vectors. It does not use `panel_step`.
    void (*multiply)(const fw_product *product, fw_lookahead *lookahead);

    // The least range of a mask's columns outside which all is -inf, and whether any is not 0.
    fw_key_range (*find_visible)(const fw_tile *mask, int64_t rows, int64_t columns, bool *biased);

    // On panels.
    void (*scale)(const fw_tile *panel, int64_t rows, int64_t queries, double factor);
    // Masks the keys of `range` that come after a query. Lanes from `lane` on hold `queries`
    // successive ones, of which the first has the position of row `diagonal`.
    void (*hide_future)(const fw_tile *scores, fw_key_range range, int64_t lane, int64_t queries,
                        int64_t diagonal);
    void (*start_softmax)(const fw_softmax_step *step);
    void (*advance_softmax)(const fw_softmax_step *step);
    void (*finish_softmax)(const fw_softmax_step *step);
    void (*find_delta)(const fw_softmax_step *step, const fw_tile *grad_attended);
    void (*differentiate)(const fw_softmax_step *step);

    void (*score_keys)(const fw_thin_product *product);
    void (*weigh_values)(const fw_thin_product *product);
    // On one query's row. The first turns products into exponentials, with a bias that may be NULL.
    // The second writes the result and its logsumexp, from partial ones that are `step` bytes
    // apart.
    fw_partial_softmax (*exponentiate_row)(char *scores, double scale, const char *bias,
                                           int64_t keys);
    void (*merge_row)(const fw_attention *what, char *attended, char *logsumexp,
                      const char *partials, int64_t step, int64_t pieces, int64_t width);
} fw_attention_kernels;
