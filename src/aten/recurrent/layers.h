// A call of one recurrent layer, or of its backward, between its checks and its lowering.
#pragma once

#include "aten/plan.h"
#include "engines/recurrent/recurrent.h"

// The arguments and the outputs of a forward,
enum { LAYER_INPUT, LAYER_HX, LAYER_CX, FORWARD_PARAMS };
enum { LAYER_OUTPUT, LAYER_HY, LAYER_CY, LAYER_WORKSPACE };
// and of a backward. Its outputs end with one for each kind of parameter.
enum { SAVED_WORKSPACE = 1, GRAD_OUTPUT, GRAD_HY, GRAD_CY, BACKWARD_PARAMS };
enum { GRAD_INPUT, GRAD_HX, GRAD_CX, GRAD_PARAMS };

enum { WEIGHT_IH, WEIGHT_HH, BIAS_IH, BIAS_HH, WEIGHT_HR, PARAMETER_KINDS };

typedef struct {
    fw_recurrence layer;
    int64_t features; // Of the input.
    bool has_biases;
    int parameters[2][PARAMETER_KINDS]; // The call's tensors, by direction. 0 if there is none.
    fw_view outputs[GRAD_PARAMS + PARAMETER_KINDS], operands[FW_RNN_TENSORS];
} fw_layer_call;

fw_status fw_lower_rnn_layer(fw_plan *plan);
fw_status fw_lower_rnn_layer_backward(fw_plan *plan);
