// A reduction as a part of any operator.
#pragma once

#include "aten/lowering.h"
#include "engines/reduce/reduce.h"

// Of the elements that make one result.
int64_t fw_reduced_count(const fw_tensor *x, unsigned axes);

// The views are the engine's inputs and then its outputs. Here a reduced axis may be empty. `what`
// is copied.
fw_status fw_add_reduction(fw_plan *plan, fw_reduction *what, const fw_view *views, int inputs,
                           int outputs);
