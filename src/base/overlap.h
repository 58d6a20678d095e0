// Whether elements share memory. The answers are exact, so interleaved views are told apart,
// except that a layout too tangled to settle in some thousands of steps counts as overlapping.
#pragma once

#include "base/dtype.h"
#include "base/shape.h"

// Whether two indices of a tensor that is not empty name the same element.
bool fw_overlaps_itself(const fw_tensor *tensor);

// Whether two tensors that are not empty share a byte, when b's data is `distance` bytes after a's.
bool fw_overlap(const fw_tensor *a, const fw_tensor *b, int64_t distance);

// Whether `input`, broadcast to the shape of `output`, steps as that does along every axis.
static inline bool fw_same_strides(const fw_tensor *output, const fw_tensor *input) {
    bool same = true;
    for (int axis = 0; same && axis < output->rank; axis++)
        same = output->sizes[axis] == 1 ||
               output->strides[axis] == fw_broadcast_stride(input, output, axis);
    return same;
}

// Whether, given one data pointer, each element of `output` lies just where `input` has that index.
static inline bool fw_same_positions(const fw_tensor *output, const fw_tensor *input) {
    return fw_size_of(output->dtype) == fw_size_of(input->dtype) && fw_same_strides(output, input);
}
