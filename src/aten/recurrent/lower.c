// A layer is a product of all steps' inputs with their weights, and then the recurrence. Its
// backward is the recurrence in reverse, which gives the gradients of all steps' gates, and then
// products with those.
#include "aten/recurrent/layers.h"
#include "aten/recurrent/staging.h"
#include "base/dtype.h"
#include "loops/stage.h"

static void transpose(fw_view *matrix) {
    FW_SWAP(int64_t, matrix->tensor.sizes[0], matrix->tensor.sizes[1]);
    FW_SWAP(int64_t, matrix->tensor.strides[0], matrix->tensor.strides[1]);
}

// Drops the first axis.
static void take_direction(fw_view *part, const fw_view *whole, int direction) {
    *part = *whole;
    fw_narrow(part, 0, direction, 1);
    part->tensor.rank--;
    for (int axis = 0; axis < part->tensor.rank; axis++) {
        part->tensor.sizes[axis] = whole->tensor.sizes[axis + 1];
        part->tensor.strides[axis] = whole->tensor.strides[axis + 1];
    }
}

// The output's rows hold the directions side by side.
static void split_directions(const fw_recurrence *layer, fw_view *output) {
    fw_reshape(output, 3, (int64_t[]){layer->rows, layer->directions, layer->width});
    transpose(output);
}

// A temporary with a row for each direction, step and sequence, whose rows share no cache sets.
static fw_status make_rows(fw_plan *plan, int64_t columns, fw_view *view) {
    const fw_recurrence *layer = &((const fw_layer_call *)plan->state)->layer;
    const fw_dtype dtype = fw_compute_dtype(plan->tensors[LAYER_INPUT].dtype);
    const int64_t bytes = columns * fw_size_of(dtype),
                  pitch = bytes % FW_CROWDED_PITCH ? bytes : fw_pitch(bytes);
    FW_TRY(fw_make_temporary(plan, dtype, 3,
                             (int64_t[]){layer->directions, layer->rows, pitch / fw_size_of(dtype)},
                             view));
    fw_narrow(view, 2, 0, columns);
    return FW_OK;
}

static fw_status stage_parameter(fw_plan *plan, int direction, int kind, fw_view *view) {
    const int tensor = ((const fw_layer_call *)plan->state)->parameters[direction][kind];
    if (tensor)
        return fw_stage_input(plan, tensor, view);
    fw_leave_out(view);
    return FW_OK;
}

// The outputs, and the matrices that the engine reads.
static fw_status begin_lowering(fw_plan *plan) {
    fw_layer_call *call = plan->state;
    for (int direction = 0; direction < 2; direction++) {
        FW_TRY(stage_parameter(plan, direction, WEIGHT_HH,
                               &call->operands[FW_RNN_WEIGHT + direction]));
        FW_TRY(stage_parameter(plan, direction, WEIGHT_HR,
                               &call->operands[FW_RNN_PROJECTION + direction]));
    }
    return fw_stage_outputs(plan, call->outputs);
}

static fw_status stage_input_rows(fw_plan *plan, fw_view *input) {
    const fw_layer_call *call = plan->state;
    FW_TRY(fw_stage_input(plan, LAYER_INPUT, input));
    fw_reshape(input, 2, (int64_t[]){call->layer.rows, call->features});
    return FW_OK;
}

// to = left right + addend. The addend may be NULL or absent.
static fw_status add_product(fw_plan *plan, const fw_view *to, const fw_view *left,
                             const fw_view *right, const fw_view *addend) {
    if (!addend || fw_is_left_out(addend))
        return fw_add_inner(plan, "mm", FW_ARGS(fw_arg_view(left), fw_arg_view(right)), to);
    return fw_add_inner(plan, "addmm",
                        FW_ARGS(fw_arg_view(addend), fw_arg_view(left), fw_arg_view(right)), to);
}

static fw_status add_recurrence(fw_plan *plan, int inputs, int tensors) {
    fw_layer_call *call = plan->state;
    return fw_add_node_on(plan, &(fw_node_request){fw_schedule_recurrence, &call->layer,
                                                   call->operands, NULL, inputs, tensors - inputs});
}

static fw_status add_input_gates(fw_plan *plan, int64_t columns) {
    const fw_layer_call *call = plan->state;
    fw_view input, weight, bias, gates;
    FW_TRY(stage_input_rows(plan, &input));
    for (int direction = 0; direction < call->layer.directions; direction++) {
        FW_TRY(stage_parameter(plan, direction, WEIGHT_IH, &weight));
        FW_TRY(stage_parameter(plan, direction, BIAS_IH, &bias));
        transpose(&weight);
        take_direction(&gates, &call->operands[FW_RNN_GATES], direction);
        fw_narrow(&gates, 1, 0, columns);
        FW_TRY(add_product(plan, &gates, &input, &weight, &bias));
    }
    return FW_OK;
}

fw_status fw_lower_rnn_layer(fw_plan *plan) {
    fw_layer_call *call = plan->state;
    const fw_recurrence *layer = &call->layer;
    const int64_t gates = fw_gate_count(layer->cell) * layer->units;
    fw_view *operands = call->operands;
    FW_TRY(begin_lowering(plan));
    for (int direction = 0; direction < 2; direction++)
        FW_TRY(stage_parameter(plan, direction, BIAS_HH, &operands[FW_RNN_BIAS + direction]));
    FW_TRY(fw_stage_input(plan, LAYER_HX, &operands[FW_RNN_HX]));
    FW_TRY(fw_stage_input(plan, LAYER_CX, &operands[FW_RNN_CX]));
    operands[FW_RNN_GATES] = call->outputs[LAYER_WORKSPACE];
    if (!layer->saves)
        FW_TRY(make_rows(plan, gates, &operands[FW_RNN_GATES]));
    operands[FW_RNN_OUTPUT] = call->outputs[LAYER_OUTPUT];
    split_directions(layer, &operands[FW_RNN_OUTPUT]);
    operands[FW_RNN_HY] = call->outputs[LAYER_HY];
    operands[FW_RNN_CY] = call->outputs[LAYER_CY];
    FW_TRY(add_input_gates(plan, gates));
    FW_TRY(add_recurrence(plan, FW_RNN_FORWARD_INPUTS, FW_RNN_TENSORS));
    return fw_round_outputs(plan, call->outputs);
}

static fw_status add_reverse_recurrence(fw_plan *plan) {
    fw_layer_call *call = plan->state;
    const fw_recurrence *layer = &call->layer;
    const int64_t gates = fw_gate_count(layer->cell) * layer->units;
    fw_view *operands = call->operands;
    FW_TRY(fw_stage_input(plan, SAVED_WORKSPACE, &operands[FW_RNN_SAVED]));
    const fw_tensor output = {.dtype = operands[FW_RNN_SAVED].tensor.dtype,
                              .rank = 2,
                              .sizes = {layer->rows, layer->directions * layer->width}};
    FW_TRY(fw_stage_gradient(plan, GRAD_OUTPUT, &output, &operands[FW_RNN_GRAD_OUTPUT]));
    split_directions(layer, &operands[FW_RNN_GRAD_OUTPUT]);
    for (int i = 0; i < 2; i++) {
        operands[FW_RNN_GRAD_H + i] = call->outputs[GRAD_HX + i];
        if (!fw_is_left_out(&operands[FW_RNN_GRAD_H + i]))
            FW_TRY(fw_copy_or_zero(plan, &operands[FW_RNN_GRAD_H + i], GRAD_HY + i));
    }
    FW_TRY(make_rows(plan, gates, &operands[FW_RNN_GRAD_INPUT_GATES]));
    operands[FW_RNN_GRAD_HIDDEN_GATES] = operands[FW_RNN_GRAD_INPUT_GATES];
    if (layer->cell == FW_GRU_CELL)
        FW_TRY(make_rows(plan, gates, &operands[FW_RNN_GRAD_HIDDEN_GATES]));
    fw_leave_out(&operands[FW_RNN_GRAD_PROJECTED]);
    if (layer->projects)
        FW_TRY(make_rows(plan, layer->width, &operands[FW_RNN_GRAD_PROJECTED]));
    return add_recurrence(plan, FW_RNN_BACKWARD_INPUTS, FW_RNN_BACKWARD_TENSORS);
}

static fw_status add_input_gradient(fw_plan *plan) {
    const fw_layer_call *call = plan->state;
    fw_view to = call->outputs[GRAD_INPUT], weight, grad_gates;
    fw_reshape(&to, 2, (int64_t[]){call->layer.rows, call->features});
    for (int direction = 0; direction < call->layer.directions; direction++) {
        FW_TRY(stage_parameter(plan, direction, WEIGHT_IH, &weight));
        take_direction(&grad_gates, &call->operands[FW_RNN_GRAD_INPUT_GATES], direction);
        FW_TRY(add_product(plan, &to, &grad_gates, &weight, direction > 0 ? &to : NULL));
    }
    return FW_OK;
}

// From the operand that is the gradient of the weights' results, and what they were applied to.
static fw_status add_weight_gradient(fw_plan *plan, int direction, int kind, int operand,
                                     const fw_view *inputs) {
    const fw_layer_call *call = plan->state;
    fw_view to, grad;
    take_direction(&to, &call->outputs[GRAD_PARAMS + kind], direction);
    take_direction(&grad, &call->operands[operand], direction);
    transpose(&grad);
    return add_product(plan, &to, &grad, inputs, NULL);
}

static fw_status add_parameter_gradients(fw_plan *plan) {
    const fw_layer_call *call = plan->state;
    const fw_recurrence *layer = &call->layer;
    const fw_saved_columns columns = fw_saved_columns_of(layer);
    const fw_view *operands = call->operands, *gradients = &call->outputs[GRAD_PARAMS];
    fw_view input, saved;
    FW_TRY(stage_input_rows(plan, &input));
    for (int direction = 0; direction < layer->directions; direction++) {
        FW_TRY(add_weight_gradient(plan, direction, WEIGHT_IH, FW_RNN_GRAD_INPUT_GATES, &input));
        take_direction(&saved, &operands[FW_RNN_SAVED], direction);
        fw_narrow(&saved, 1, columns.hx, layer->width);
        FW_TRY(add_weight_gradient(plan, direction, WEIGHT_HH, FW_RNN_GRAD_HIDDEN_GATES, &saved));
        if (!layer->projects)
            continue;
        fw_narrow(&saved, 1, columns.unprojected - columns.hx, layer->units);
        FW_TRY(add_weight_gradient(plan, direction, WEIGHT_HR, FW_RNN_GRAD_PROJECTED, &saved));
    }
    if (!call->has_biases)
        return FW_OK;
    FW_TRY(fw_add_bias_gradient(plan, &gradients[BIAS_IH], &operands[FW_RNN_GRAD_INPUT_GATES]));
    if (layer->cell != FW_GRU_CELL)
        return fw_add_copy(plan, &gradients[BIAS_HH], &gradients[BIAS_IH]);
    return fw_add_bias_gradient(plan, &gradients[BIAS_HH], &operands[FW_RNN_GRAD_HIDDEN_GATES]);
}

fw_status fw_lower_rnn_layer_backward(fw_plan *plan) {
    const fw_layer_call *call = plan->state;
    FW_TRY(begin_lowering(plan));
    FW_TRY(add_reverse_recurrence(plan));
    if (!fw_is_left_out(&call->outputs[GRAD_INPUT]))
        FW_TRY(add_input_gradient(plan));
    if (!fw_is_left_out(&call->outputs[GRAD_PARAMS]))
        FW_TRY(add_parameter_gradients(plan));
    return fw_round_outputs(plan, call->outputs);
}
