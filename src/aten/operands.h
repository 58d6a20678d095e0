// A plan's tensors: taking them from the arguments, and all that differs between the forms.
#pragma once

#include "aten/plan.h"

static inline bool fw_is_right_kind(const fw_parameter *parameter, const fw_arg *arg) {
    return arg->kind == parameter->kind || (parameter->optional && arg->kind == FW_ARG_NONE);
}

// Checks their number. If some are left out, points `args` to a copy with their defaults.
fw_status fw_complete_arguments(fw_plan *plan, const fw_arg **args, size_t arg_count);

// Checks the arguments against the declaration. In an inner plan, the tensors are fw_views.
fw_status fw_take_inputs(fw_plan *plan, const fw_arg *args);

// After `infer`: puts what the caller gave in the place of each natural output.
fw_status fw_settle_outputs(fw_plan *plan, const fw_arg *args);

// The same for an inner plan.
fw_status fw_adopt_views(fw_plan *plan, const fw_view *outputs);
