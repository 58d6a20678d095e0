// Lowering any of the norms, for a plan whose state is an fw_norm.
#pragma once

#include "aten/lowering.h"
#include "engines/norm/norm.h"

// The places of the tensors in the plan. Those that an operator lacks are -1.
typedef struct {
    int grad, input, weight, bias;
    int running_mean, running_var;
    int mean, rstd; // Outputs of a forward.
    int result, grad_weight, grad_bias;
} fw_norm_places;

fw_status fw_lower_norm(fw_plan *plan, const fw_norm_places *at);

// Takes the engine's operands, which are contiguous, and may change them.
fw_status fw_add_row_norm(fw_plan *plan, fw_view *operands);
