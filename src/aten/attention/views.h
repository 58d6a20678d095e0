// What the drivers of attention do to their views.
#pragma once

#include "aten/lowering.h"

// For one of the engine's tensors that a call lacks.
static inline fw_view fw_absent_view(void) {
    return (fw_view){{.dtype = FW_BOOL, .rank = 1, .flags = FW_TENSOR_ABSENT},
                     {.source = FW_CONSTANT, .item = FW_NO_ITEM}};
}

// Between [batch, length, heads, ...] and [batch, heads, length, ...].
static inline void fw_swap_heads_and_length(fw_tensor *tensor) {
    FW_SWAP(int64_t, tensor->sizes[1], tensor->sizes[2]);
    FW_SWAP(int64_t, tensor->strides[1], tensor->strides[2]);
}
