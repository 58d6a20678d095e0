// PyTorch's rules for the strides of a result.
#pragma once

#include "fatwood/tensor.h"

// The most tensors that an elementwise operator reads.
#define FW_MAX_ELEMENTWISE_INPUTS 4

void fw_set_contiguous_strides(fw_tensor *result);

// Channels-last if `model`, of the same rank, looks so, as by Tensor::suggest_memory_format().
// Otherwise, or if it is NULL, contiguous.
void fw_set_suggested_strides(fw_tensor *result, const fw_tensor *model);

// As torch.empty_like(model), whose shape `result` has: its strides, closed up if there are gaps.
void fw_set_preserved_strides(fw_tensor *result, const fw_tensor *model);

bool fw_is_contiguous(const fw_tensor *tensor);

// Whether the channels, axis 1, lie last and there are no gaps.
bool fw_is_channels_last(const fw_tensor *tensor);
void fw_set_channels_last_strides(fw_tensor *result);

// As Tensor::suggest_memory_format().
bool fw_looks_channels_last(const fw_tensor *tensor);

// The strides of an elementwise result whose sizes are set: it follows its inputs. `cast` has a bit
// for each that must be cast.
void fw_set_elementwise_strides(fw_tensor *result, const fw_tensor *const *inputs, int count,
                                unsigned cast);
