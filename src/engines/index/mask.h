// Finding the elements of a mask that are not zero, in row-major order. Planning counts them.
#pragma once

#include "aten/steps.h"

// Starts an inner plan whose result has the offset in bytes, in a tensor with these strides and
// this dtype, of each that is set. `data` is that of the view `mask`.
fw_status fw_begin_mask_offsets(fw_plan *plan, const fw_view *mask, void *data,
                                const int64_t *strides, fw_dtype dtype, fw_plan **inner);

// Finishes it, into a new temporary.
fw_status fw_finish_mask_offsets(fw_plan *inner, fw_view *offsets);
