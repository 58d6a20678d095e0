// Layer normalisation of the rows of a matrix. All operands are contiguous.
//
// A forward's are x, the weight and the bias, which may be absent, and then the result, the mean
// and rstd. A backward's are in the enum.
#pragma once

#include "runtime/job.h"

// The last three may be absent or empty. PARTIALS is [batch of rows, 2, padded length] in the
// compute dtype. Its sums over the batches are the gradients of the weight and the bias.
enum {
    FW_LAYER_GRAD,
    FW_LAYER_INPUT,
    FW_LAYER_MEAN,
    FW_LAYER_RSTD,
    FW_LAYER_WEIGHT,
    FW_LAYER_RESULT,
    FW_LAYER_PARTIALS
};

typedef struct {
    bool backward;
    int64_t length; // Of a row.
    double eps;
} fw_layer_norm;

// Sets the three sizes of PARTIALS.
void fw_size_layer_partials(fw_dtype compute, int64_t rows, int64_t length, int64_t *sizes);

fw_scheduler fw_schedule_layer_norm;
