// The engine of matrix products: batches of them, shared among threads.
#pragma once

#include "engines/gemm/epilogue.h"
#include "engines/gemm/gemm.h"

typedef struct {
    fw_gemm each; // Its matrices, sizes and scales, `prepacked`, and nothing else.
    int64_t batches;
    int tensors[FW_MATRICES];           // Which of the job's holds each matrix.
    int64_t offsets[FW_MATRICES];       // Of the first matrix in that tensor.
    int64_t batch_strides[FW_MATRICES]; // Both in bytes.
    fw_epilogue epilogue;               // Like `prepacked`, it is only for a lone product.
} fw_matmul;

// The job's state is an fw_matmul, which it only reads.
fw_scheduler fw_schedule_matmul;

// Writes the right factor of a lone product to the job's last tensor, which is aligned. That is for
// `prepacked` products with any number of rows.
fw_scheduler fw_schedule_matmul_packing;

// The bytes that it writes.
int64_t fw_packed_matmul_size(const fw_matmul *problem, fw_tier tier);
