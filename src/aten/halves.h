// For operators that take an axis as two halves.
#pragma once

#include <inttypes.h>

#include "aten/lowering.h"

static inline fw_status fw_check_even(const fw_plan *plan, int tensor, int axis) {
    const int64_t size = plan->tensors[tensor].sizes[axis];
    if (size % 2)
        return FW_REFUSE(plan, FW_ERROR_PARAMETER, "size %d of `%s` is %" PRId64 ", which is odd",
                         axis, plan->tensor_names[tensor], size);
    return FW_OK;
}

static inline void fw_take_halves(fw_view *halves, const fw_plan *plan, int tensor, int axis) {
    const int64_t half = plan->tensors[tensor].sizes[axis] / 2;
    for (int i = 0; i < 2; i++) {
        fw_take_view(&halves[i], plan, tensor);
        fw_narrow(&halves[i], axis, i * half, half);
    }
}
