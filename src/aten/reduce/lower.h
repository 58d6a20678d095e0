// A reduction as a part of any operator.
#pragma once

#include "aten/lowering.h"
#include "engines/reduce/reduce.h"

// Of the elements that make one result.
int64_t fw_reduced_count(const fw_tensor *x, unsigned axes);

// Sets the rank, sizes and row-major strides of what is left of `x`.
void fw_describe_reduced(fw_tensor *result, const fw_tensor *x, unsigned axes, bool keepdim);

// A temporary of that shape, with the reduced axes kept.
fw_status fw_make_reduced(fw_plan *plan, const fw_tensor *x, unsigned axes, fw_dtype dtype,
                          fw_view *view);

// The views are the engine's inputs and then its outputs. Here a reduced axis may be empty. `what`
// is copied.
fw_status fw_add_reduction(fw_plan *plan, fw_reduction *what, const fw_view *views, int inputs,
                           int outputs);
