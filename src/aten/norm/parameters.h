// What the normalisations check alike.
#pragma once

#include "aten/arguments.h"
#include "aten/lowering.h"

// The tensors from `first` to `last` that are given share a dtype. It is the input's, or float32
// for a half, and it is the input's if there are none.
fw_status fw_parameter_dtype(const fw_plan *plan, int input, int first, int last, fw_dtype *dtype);

// They also have this many elements each.
fw_status fw_check_counts(const fw_plan *plan, int first, int last, int64_t count);
