// Describing a fused operator's tensors as rows.
#pragma once

#include "runtime.h"

// NULL if the argument is none, or the output is absent.
const fw_tensor *fw_optional_input(const fw_launch *launch, size_t index);
const fw_tensor *fw_optional_output(const fw_launch *launch, size_t index);

// The product of a tensor's sizes from this axis on.
int64_t fw_length_from(const fw_tensor *tensor, int axis);

// Why the kernels cannot take a tensor's last `inner` axes as a row, or NULL.
fw_failure fw_check_row(const fw_tensor *tensor, int inner);

// Rows are numbered by the axes before the last `inner`, which each tensor has its own sizes for.
// Any tensor but the first may be NULL. Returns why the kernels cannot take them, or NULL.
fw_failure fw_describe_rows(const fw_launch *launch, const fw_tensor *const *tensors, int count,
                            int inner, int64_t length, fw_cuda_rows *rows);

// Queues a thread for each piece of each row.
fw_failure fw_launch_by_pieces(const fw_launch *launch, void *stream, const void *kernel,
                               const fw_cuda_rows *rows, void *parameters);

static inline const fw_cuda_row_kernels *fw_row_kernels(const fw_cuda_rows *rows) {
    return &fw_kernels_for(rows->storage)->rows;
}
