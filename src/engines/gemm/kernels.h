// The kernels of matrix products. Each sets a block to alpha * a b + beta * addend.
#pragma once

#include "loops/tile.h"

enum {
    FW_THIN_ROWS = 4,      // The most that `sweep` takes.
    FW_SWEEP_BYTES = 4096, // Of a row of the result, so that a sweep's sums fit the L1 cache.
    FW_SHORTEST_DOT = 16,
};

// All but `b` are in the compute dtype and have dense rows, except for `elements`.
typedef struct {
    fw_tile a, b, to;
    fw_tile addend;     // With no data if there is none. It may be `to`.
    int64_t panel_step; // Bytes from one panel of `b` to the next.
    int64_t rows, columns, depth;
    double alpha, beta;
    char *scratch; // For `sweep`: the block's sums, with each row rounded up to a cache line.
} fw_product;

typedef void fw_product_kernel(const fw_product *product);

// `panels` and `elements` add a result's terms in order, and so agree to the bit.
typedef struct {
    // `b` is in the compute dtype, as panels of dense rows that end in a whole vector.
    fw_product_kernel *panels;
    fw_product_kernel *sweep;    // The rows of `b` are dense, and at least a vector long.
    fw_product_kernel *dots;     // The columns of `b` are dense.
    fw_product_kernel *elements; // Any strides, and one dtype throughout.
    // Makes the panels of the product's `b` from dense rows, with zeros to the end of a vector.
    void (*pack)(const fw_product *product, const fw_tile *rows);
    int lanes, panel_columns;
} fw_product_kernels;
