// The recurrent engine takes dense rows in the compute dtype. These give it the call's tensors so.
#pragma once

#include "aten/lowering.h"

static inline void fw_leave_out(fw_view *view) {
    view->tensor = (fw_tensor){.flags = FW_TENSOR_ABSENT};
    view->origin = (fw_origin){FW_CONSTANT, FW_NO_ITEM, .fixed = NULL};
}

static inline bool fw_is_left_out(const fw_view *view) {
    return view->tensor.flags & FW_TENSOR_ABSENT;
}

// A contiguous input in the compute dtype: itself, or else a copy. It is absent if the input is.
fw_status fw_stage_input(fw_plan *plan, int tensor, fw_view *view);

// Fills `to` with an input, or with zeros if that is absent.
fw_status fw_copy_or_zero(fw_plan *plan, const fw_view *to, int tensor);

// As fw_stage_input(), but an absent gradient is zeros, with the dtype and shape of `model`.
fw_status fw_stage_gradient(fw_plan *plan, int tensor, const fw_tensor *model, fw_view *view);

// Marks an output as one that the call does not make.
void fw_omit_output(fw_plan *plan, int output);

// A view for each output of a functional call. A temporary stands in for one of a half dtype, and
// the second function then rounds it.
fw_status fw_stage_outputs(fw_plan *plan, fw_view *views);
fw_status fw_round_outputs(fw_plan *plan, const fw_view *views);

// A bias's gradient is the sum of its gates' over the rows, which are their last axis but one.
fw_status fw_add_bias_gradient(fw_plan *plan, const fw_view *to, const fw_view *grad_gates);
