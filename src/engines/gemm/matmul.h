// Products of batches of matrices with any strides: alpha * left right + beta * addend.
#pragma once

#include "runtime/job.h"

enum { FW_LEFT, FW_RIGHT, FW_ADDEND, FW_RESULT, FW_MATRICES };

// A batch of matrices. Strides are in bytes.
typedef struct {
    int tensor;
    fw_dtype dtype;
    int64_t batch_stride, row_stride, column_stride;
} fw_matrices;

typedef struct {
    fw_matrices matrices[FW_MATRICES];
    int64_t batches, rows, columns, depth; // None is 0.
    double alpha, beta;                    // There is an addend unless beta is 0.
} fw_matmul;

// The job's state is an fw_matmul, which it only reads.
fw_scheduler fw_schedule_matmul;
