// A job's tensors of rank 2 as tiles. One of rank 1 is a row.
#pragma once

#include "base/dtype.h"
#include "loops/tile.h"
#include "runtime/job.h"

// It has no data.
static inline fw_tile fw_matrix_like(const fw_tensor *tensor) {
    const int last = tensor->rank - 1;
    const int64_t size = fw_size_of(tensor->dtype);
    // The stride of an axis of one element may be anything.
    return (fw_tile){NULL, tensor->dtype,
                     last > 0 && tensor->sizes[0] > 1 ? tensor->strides[0] * size : 0,
                     tensor->sizes[last] > 1 ? tensor->strides[last] * size : size};
}

static inline fw_tile fw_matrix_of(const fw_job *job, char *const *data, int tensor) {
    fw_tile matrix = fw_matrix_like(&job->tensors[tensor]);
    matrix.data = data[tensor];
    return matrix;
}
