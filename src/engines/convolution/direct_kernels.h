// Kernels for layers with too few channels to fill a microkernel. Each computes an
// fw_indirect_product, with its vectors along another index than the columns of `b`.
#pragma once

#include "engines/gemm/config.h"

typedef struct {
    // A row stands for a vector of rows that lie side by side, in `a` and in `to`. The steps are
    // those of single columns.
    fw_indirect_kernel *along_rows;
    // A term stands for a vector of terms that lie side by side, in `a` and in `b`, of which the
    // lanes from `first` up to `end` count. The steps are those of single columns. There is no
    // bias.
    void (*along_terms)(const fw_indirect_product *product, int64_t first, int64_t end);
} fw_direct_kernels;
