// How a product is cut and staged: what the scheduler tells the run.
#pragma once

#include "engines/gemm/kernels.h"
#include "engines/gemm/matmul.h"
#include "loops/partition.h"

typedef enum { FW_BY_PANELS, FW_BY_SWEEP, FW_BY_DOTS, FW_BY_ELEMENTS } fw_product_method;

enum { FW_STRIP_ROWS = 48 }; // Staged at a time. Every tile's height divides it.

typedef struct {
    fw_matrices matrices[FW_MATRICES];
    int64_t batches, rows, columns, depth;
    double alpha, beta; // There is an addend unless beta is 0.

    fw_product_method method;
    const fw_product_kernels *kernels;
    fw_dtype compute;

    // A task is a unit along the longer side of a block, of one split of the depth, of one matrix.
    // A worker joins neighbouring units into blocks of up to `block_rows` by `block_columns`.
    bool units_are_rows;
    int64_t unit, units, blocks, block_rows, block_columns;
    fw_partition splits;
    int64_t block_depth;
    fw_matrices total; // If the depth is split, the result is partial sums in the shared workspace.

    bool staged[FW_MATRICES];
    int64_t buffers[FW_MATRICES], pitches[FW_MATRICES], scratch;
} fw_matmul_state;

fw_kernel fw_run_matmul, fw_sum_splits;
