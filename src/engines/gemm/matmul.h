// The engine of matrix products: batches of them, shared among threads.
#pragma once

#include "engines/gemm/gemm.h"

typedef struct {
    fw_gemm each; // Its matrices, sizes and scales, and nothing else.
    int64_t batches;
    int tensors[FW_MATRICES];           // Which of the job's holds each matrix.
    int64_t offsets[FW_MATRICES];       // Of the first matrix in that tensor.
    int64_t batch_strides[FW_MATRICES]; // Both in bytes.
} fw_matmul;

// The job's state is an fw_matmul, which it only reads.
fw_scheduler fw_schedule_matmul;
