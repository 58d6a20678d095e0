// Pointwise operators that take two formulas, or halves of a tensor.
#include <inttypes.h>

#include "aten/arguments.h"
#include "aten/steps.h"
#include "base/layout.h"

typedef struct {
    fw_plan *inner[2];
    int axis;
} compound_state;

static void split_in_halves(const fw_plan *plan, int tensor, fw_view *halves) {
    const int axis = ((const compound_state *)plan->state)->axis;
    const int64_t half = plan->tensors[tensor].sizes[axis] / 2;
    for (int i = 0; i < 2; i++) {
        fw_take_view(&halves[i], plan, tensor);
        fw_narrow(&halves[i], axis, i * half, half);
    }
}

static fw_status infer_glu(fw_plan *plan, const fw_arg *args) {
    compound_state *state = plan->state;
    const int self = plan->input_count - 1;
    const fw_tensor *x = &plan->tensors[self];
    fw_tensor *result = &plan->tensors[plan->input_count];
    FW_TRY(fw_check_rank(plan, self, 1, FW_MAX_RANK));
    FW_TRY(fw_wrap_axis(plan, "dim", args[self + 1].as.scalar.integer, x, &state->axis));
    if (x->sizes[state->axis] % 2)
        return FW_REFUSE(plan, FW_ERROR_PARAMETER, "size %d of `self` is %" PRId64 ", which is odd",
                         state->axis, x->sizes[state->axis]);
    fw_view halves[2];
    split_in_halves(plan, self, halves);
    const fw_arg value = fw_arg_view(&halves[0]), gate = fw_arg_view(&halves[1]);
    if (self == 0) {
        FW_TRY(fw_begin_inner(plan, FW_INTERNAL "glu", FW_ARGS(value, gate), &state->inner[0]));
        fw_copy_descriptor(result, fw_result_of(state->inner[0]));
        plan->casts_outputs = true;
        return FW_OK;
    }
    const fw_view grad = fw_view_of(plan, 0);
    FW_TRY(fw_begin_inner(plan, FW_INTERNAL "glu", FW_ARGS(fw_arg_view(&grad), gate),
                          &state->inner[0]));
    FW_TRY(fw_begin_inner(plan, FW_INTERNAL "glu_gate_backward",
                          FW_ARGS(fw_arg_view(&grad), value, gate), &state->inner[1]));
    fw_copy_shape(result, x);
    fw_set_contiguous_strides(result);
    return fw_check_shape(plan, 0, &halves[0].tensor);
}

static fw_status lower_glu_backward(fw_plan *plan) {
    const compound_state *state = plan->state;
    fw_view halves[2];
    split_in_halves(plan, plan->input_count, halves);
    FW_TRY(fw_finish_inner(state->inner[0], &halves[0]));
    return fw_finish_inner(state->inner[1], &halves[1]);
}

static fw_status infer_log_sigmoid(fw_plan *plan, const fw_arg *args) {
    compound_state *state = plan->state;
    const fw_view self = fw_view_of(plan, 0);
    (void)args;
    for (int i = 0; i < 2; i++) {
        FW_TRY(fw_begin_inner(plan, i ? FW_INTERNAL "decay" : FW_INTERNAL "log_sigmoid",
                              FW_ARGS(fw_arg_view(&self)), &state->inner[i]));
        fw_copy_shape(&plan->tensors[1 + i], &self.tensor);
        fw_set_contiguous_strides(&plan->tensors[1 + i]);
    }
    return FW_OK;
}

static fw_status infer_prelu_backward(fw_plan *plan, const fw_arg *args) {
    compound_state *state = plan->state;
    const fw_view grad = fw_view_of(plan, 0), self = fw_view_of(plan, 1),
                  weight = fw_view_of(plan, 2);
    (void)args;
    FW_TRY(fw_begin_inner(plan, FW_INTERNAL "prelu_backward",
                          FW_ARGS(fw_arg_view(&self), fw_arg_view(&grad), fw_arg_view(&weight)),
                          &state->inner[0]));
    FW_TRY(fw_begin_inner(plan, FW_INTERNAL "prelu_weight_backward",
                          FW_ARGS(fw_arg_view(&self), fw_arg_view(&grad)), &state->inner[1]));
    for (int i = 3; i < 5; i++) {
        fw_copy_shape(&plan->tensors[i], fw_result_of(state->inner[0]));
        fw_set_elementwise_strides(
            &plan->tensors[i], (const fw_tensor *[]){&self.tensor, &weight.tensor, &grad.tensor}, 3,
            0);
    }
    return fw_check_shape(plan, 1, &plan->tensors[3]);
}

// Each inner plan makes one output.
static fw_status lower(fw_plan *plan) {
    for (int i = 0; i < plan->overload->output_count; i++) {
        const fw_view result = fw_view_of(plan, plan->input_count + i);
        FW_TRY(fw_finish_inner(((const compound_state *)plan->state)->inner[i], &result));
    }
    return FW_OK;
}

// clang-format off
#define DRIVER(infer_function, lower_function)                                                  \
    &(const fw_driver){sizeof(compound_state), .overlap = FW_READS_COPIES, .dtypes = fw_takes_floats,    \
                       .infer = (infer_function), .lower = (lower_function)}

const fw_operator fw_compound_operators[] = {
    {{"glu", NULL, "glu.out"}, {FW_TENSOR(self), FW_INTEGER(dim)}, {"out"},
     .driver = DRIVER(infer_glu, lower)},
    {{"glu_backward", NULL, "glu_backward.grad_input"}, {FW_TENSOR(grad_output), FW_TENSOR(self), FW_INTEGER(dim)},
     {"grad_input"}, DRIVER(infer_glu, lower_glu_backward), .resizing = FW_RESIZES_QUIETLY},
    {{"log_sigmoid_forward", NULL, "log_sigmoid_forward.output"}, {FW_TENSOR(self)}, {"output", "buffer"},
     DRIVER(infer_log_sigmoid, lower), .resizing = FW_RESIZES_QUIETLY},
    {{"_prelu_kernel_backward"}, {FW_TENSOR(grad_output), FW_TENSOR(self), FW_TENSOR(weight)},
     {"grad_input", "grad_weight"}, .driver = DRIVER(infer_prelu_backward, lower)},
    {.driver = NULL},
};
// clang-format on
