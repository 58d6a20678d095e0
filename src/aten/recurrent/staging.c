#include "aten/recurrent/staging.h"

#include "aten/arguments.h"
#include "base/layout.h"

// The strides of axes of size 1 are set too, since the engine plans with them.
static fw_status find_stand_in(fw_plan *plan, int tensor, fw_view *view, bool *is_temporary) {
    const fw_tensor *given = &plan->tensors[tensor];
    *is_temporary = false;
    if (!fw_is_given(plan, tensor)) {
        fw_leave_out(view);
        return FW_OK;
    }
    *is_temporary = fw_is_half(given->dtype) || !fw_is_contiguous(given);
    if (*is_temporary)
        return fw_make_temporary(plan, fw_compute_dtype(given->dtype), given->rank, given->sizes,
                                 view);
    fw_take_view(view, plan, tensor);
    fw_set_contiguous_strides(&view->tensor);
    return FW_OK;
}

fw_status fw_stage_input(fw_plan *plan, int tensor, fw_view *view) {
    bool is_temporary = false;
    FW_TRY(find_stand_in(plan, tensor, view, &is_temporary));
    return is_temporary ? fw_copy_or_zero(plan, view, tensor) : FW_OK;
}

fw_status fw_copy_or_zero(fw_plan *plan, const fw_view *to, int tensor) {
    if (!fw_is_given(plan, tensor))
        return fw_add_fill(plan, to, fw_int(0));
    const fw_view from = fw_view_of(plan, tensor);
    return fw_add_copy(plan, to, &from);
}

fw_status fw_stage_gradient(fw_plan *plan, int tensor, const fw_tensor *model, fw_view *view) {
    if (fw_is_given(plan, tensor))
        return fw_stage_input(plan, tensor, view);
    FW_TRY(fw_make_temporary(plan, model->dtype, model->rank, model->sizes, view));
    return fw_add_fill(plan, view, fw_int(0));
}

void fw_omit_output(fw_plan *plan, int output) {
    fw_describe_output(plan, output, FW_FLOAT32, 1, (int64_t[]){0});
    plan->tensors[plan->input_count + output].flags = FW_TENSOR_ABSENT;
}

fw_status fw_stage_outputs(fw_plan *plan, fw_view *views) {
    bool is_temporary = false;
    for (int i = plan->input_count; i < plan->tensor_count; i++)
        FW_TRY(find_stand_in(plan, i, views++, &is_temporary));
    return FW_OK;
}

fw_status fw_round_outputs(fw_plan *plan, const fw_view *views) {
    for (int i = plan->input_count; i < plan->tensor_count; i++, views++) {
        const fw_view output = fw_view_of(plan, i);
        if (views->origin.source == FW_TEMPORARY)
            FW_TRY(fw_add_copy(plan, &output, views));
    }
    return FW_OK;
}

fw_status fw_add_bias_gradient(fw_plan *plan, const fw_view *to, const fw_view *grad_gates) {
    return fw_add_inner(plan, "sum.dim_IntList",
                        FW_ARGS(fw_arg_view(grad_gates), fw_arg_ints((int64_t[]){-2}, 1)), to);
}
