// Views: other descriptors of a tensor's memory. Nothing is copied or allocated.
//
// Each function is PyTorch's of that name, so a negative axis or index counts from the end. `view`
// may be `tensor` itself, and a failure leaves it as it was. Data that is NULL stays NULL.
#ifndef FATWOOD_VIEWS_H
#define FATWOOD_VIEWS_H

#include "fatwood/tensor.h"

// The same elements in row-major order, with other sizes. One size may be -1, which stands for
// whatever is left. Like Tensor.view(), it fails if no strides can describe that. The operator
// `contiguous` then makes a copy that takes any shape.
FW_API fw_status fw_tensor_reshape(fw_tensor *view, const fw_tensor *tensor, int rank,
                                   const int64_t *sizes);

// Swaps two axes.
FW_API fw_status fw_tensor_transpose(fw_tensor *view, const fw_tensor *tensor, int64_t dim0,
                                     int64_t dim1);

// Axis i of the view is the tensor's axis dims[i]. `count` is the tensor's rank.
FW_API fw_status fw_tensor_permute(fw_tensor *view, const fw_tensor *tensor, const int64_t *dims,
                                   size_t count);

// Python's [start:end:step] along one axis. The bounds are clamped, so INT64_MAX means "to the
// end". `step` is positive.
FW_API fw_status fw_tensor_slice(fw_tensor *view, const fw_tensor *tensor, int64_t dim,
                                 int64_t start, int64_t end, int64_t step);

// Python's [index] along one axis, which the view no longer has.
FW_API fw_status fw_tensor_select(fw_tensor *view, const fw_tensor *tensor, int64_t dim,
                                  int64_t index);

#endif
