// The kernels of layer normalisation, which run along lines.
//
// A forward's operands are the input, the result, the mean and rstd. A backward's are the gradient,
// the input, the result if it is wanted, the mean and rstd.
#pragma once

#include "loops/lines.h"

typedef struct {
    const char *weight, *bias; // In the compute dtype, and at least a group long.
    double eps;
    fw_dtype statistics;
    bool has_result;
    // For the backward, unless NULL: for each task, a row for the weight's gradient and one for the
    // bias's, in the compute dtype.
    char *partials;
    int64_t pitch;
} fw_layer_context;

typedef struct {
    fw_line_kernel *forward, *backward;
} fw_layer_kernels;
