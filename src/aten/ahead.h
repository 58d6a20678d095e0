// For an operator whose result's size depends on its data: reading that while the call is planned.
#pragma once

#include "aten/plan.h"

// Gives an input with its data, and marks the plan as depending on that. It refuses a device's, and
// one that repeats a few elements so often that reading it would take long.
fw_status fw_read_ahead(fw_plan *plan, int tensor, const fw_arg *arg, fw_tensor *input);

// The extremes of a tensor that has its data, and is not empty.
fw_status fw_find_ends_ahead(const fw_plan *plan, const fw_tensor *integers, int64_t *least,
                             int64_t *most);

// Gives a row-major tensor of this shape memory that lasts as long as the plan.
fw_status fw_keep_in_plan(fw_plan *plan, fw_tensor *tensor);

// A view of such a tensor, for nodes to read.
fw_view fw_kept_view(const fw_tensor *tensor);

// Runs an in-place or out form at once.
static inline fw_status fw_call_ahead(const fw_plan *plan, const char *name, const fw_arg *args,
                                      size_t arg_count) {
    return fw_call(name, args, arg_count, NULL, plan->context->runner);
}
