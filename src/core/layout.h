// PyTorch's rules for the strides of a result.
#pragma once

#include "fatwood/tensor.h"

// The most tensors that an elementwise operator reads.
#define FW_MAX_ELEMENTWISE_INPUTS 3

void fw_set_contiguous_strides(fw_tensor *result);

// Channels-last if `model`, of the same rank, looks so, as by Tensor::suggest_memory_format().
// Otherwise, or if it is NULL, contiguous.
void fw_set_suggested_strides(fw_tensor *result, const fw_tensor *model);

// The strides of an elementwise result whose sizes and dtype are set: it follows its inputs.
void fw_set_elementwise_strides(fw_tensor *result, const fw_tensor *inputs, int count);
