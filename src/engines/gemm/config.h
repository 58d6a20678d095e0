// What an instruction set gives the GEMM library for one compute dtype: block sizes and kernels.
#pragma once

#include "base/util.h"
#include "loops/tile.h"

// Each adds in an order of its own. All but the first are for a few rows, and read the right factor
// once, where it lies. They stage it if it does not lie as they want.
typedef enum {
    FW_BY_PANELS, // Any product.
    FW_BY_SWEEP,  // It wants dense rows.
    FW_BY_DOTS,   // It wants dense columns.
    FW_BY_PAIRS,  // So does this, which is for up to FW_PAIR_ROWS at a time and only for float32.
    FW_GEMM_METHODS
} fw_gemm_method;

// Rows of memory that a kernel fetches as it goes, for the work that follows. It counts them off.
typedef struct {
    const char *data;
    int64_t step, rows, bytes;
    int64_t done; // Bytes of the first few rows.
} fw_prefetch;

// Microkernels take a step of this for each cache line of terms.
typedef struct {
    fw_prefetch region;
    int64_t idle_steps; // Before they start, so that it does not crowd the cache.
    int64_t step_bytes; // Whole cache lines.
} fw_paced_prefetch;

// What a kernel does: to = alpha * a b + beta * addend. All but `b` are in the compute dtype, and
// `to` and `addend` have dense rows.
typedef struct {
    fw_tile a, b, to;
    fw_tile addend;     // With no data if there is none. It may be `to`.
    int64_t panel_step; // Bytes from one panel of `b` to the next.
    int64_t rows, columns, depth;
    double alpha, beta;
    char *sums; // Scratch for thin kernels: aligned rows, with room for mr more columns.
    int64_t sums_pitch;
    char *pairs; // Scratch for FW_BY_PAIRS: aligned, with room for FW_PAIR_ROWS rows of `a`.
    fw_paced_prefetch *next;
    // From `to` to what an epilogue will read, which microkernels prefetch. Or 0.
    ptrdiff_t residual;
    // For triples: what the terms of `a` are multiplied by, and the panel after the last of `b`.
    char *factors;
    const char *following;
    bool same_left; // `a` is staged already.
} fw_product;

typedef void fw_product_kernel(const fw_product *product);

// Computes `rows` rows from `top` on, between two columns. `panel` is the panel of `b` at `left`:
// `depth` dense rows in the compute dtype. `a` may have any strides.
typedef void fw_microkernel(const fw_product *product, const char *panel, int64_t top, int64_t rows,
                            int64_t left, int64_t right);

// A product whose rows and terms lie wherever two tables say, as in Dukhan's indirect convolution:
//
//     to[rows[i].other + j] = bias[j] + the sum over k of
//                             a[rows[i].a + terms[k].a] * b[terms[k].other + j]
//
// All are in the compute dtype, and offsets are in bytes.
typedef struct {
    int64_t a, other;
} fw_offsets;

typedef struct {
    const char *a, *b, *bias; // The bias may be NULL. It and the rows of `b` fill whole vectors.
    char *to;
    bool accumulates; // It adds to `to`.
    const fw_offsets *rows, *terms;
    int64_t row_count, term_count, columns;
    int64_t b_step, to_step; // From one panel of columns to the next.
    fw_prefetch *next;       // It may be NULL.
    bool hurries;            // It prefetches all of that if it can, and not only at leisure.
} fw_indirect_product;

enum { FW_FETCHED_ROWS = 4 }; // Of `next`, at once.

typedef void fw_indirect_kernel(const fw_indirect_product *product);

enum { FW_MOST_VECTORS = 4, FW_MOST_ROWS = 8 }; // In a microkernel's tile.
enum { FW_PAIR_ROWS = 8 };

typedef struct {
    fw_dtype dtype;
    // Of the factors that microkernels read. If it is narrower, a lane holds two terms in turn, and
    // `to` and `addend` may have it too.
    fw_dtype term_dtype;
    int lanes;
    int mr, nr;      // The tile that stays in registers. A panel has `nr` columns.
    int tall_mr;     // The height of a tile of one vector, which needs more rows to hide latency.
    int kc;          // The most terms that a microkernel adds. All tiers have the same.
    int dot_columns; // In a tile of several rows of dots.
    // By vectors across and by pairs of rows, each less one.
    fw_microkernel *microkernels[FW_MOST_VECTORS][FW_MOST_ROWS / 2];
    // Makes the panels of the product's `b` from a tile with dense rows, of any float dtype.
    void (*pack_rows)(const fw_product *product, const fw_tile *from);
    fw_product_kernel *thin[FW_GEMM_METHODS]; // But for a sweep, the rows of `a` are dense.
    fw_indirect_kernel *indirect;
    // Many products at once. Each element is a run of `count` lanes, padded to a cache line.
    void (*interleaved)(const fw_product *product, int64_t count);
    // NULL unless it is for triples (triples.h), which need no other kernels. The first prepares
    // all the panels of one block of the depth, and the second multiplies a strip by some of them.
    fw_product_kernel *balance, *triples;
} fw_gemm_config;

// The height of the next tile. One of one or two rows would wait on its own sums, so the tile above
// gives up two.
static inline int64_t fw_tile_height(int64_t rows_left, int64_t tallest) {
    const int64_t left_over = rows_left - tallest;
    return left_over == 1 || left_over == 2 ? tallest - 2 : tallest + fw_min(left_over, 0);
}

// For matrices of this float dtype.
const fw_gemm_config *fw_gemm_config_for(fw_tier tier, fw_dtype dtype);

// For processors that multiply bfloat16 in pairs, at twice the rate of float32.
typedef struct {
    // Rows of `count` floats that are exactly bfloat16 become rows of pairs: each even one takes in
    // the next, or zeros if it is the last.
    void (*pair_rows)(char *data, int64_t step, int64_t rows, int64_t count);
    // With no thin or interleaved kernels. To the others, an element of `a` or `b` is such a pair.
    // Subnormals count as 0.
    fw_gemm_config paired;
} fw_bfloat16_kernels;

// NULL unless the tier and the processor have them.
const fw_bfloat16_kernels *fw_bfloat16_kernels_for(fw_tier tier);
