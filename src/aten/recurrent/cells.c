// The fused LSTM and GRU cells, which PyTorch expects of every device but has no CPU kernels for.
#include "engines/recurrent/cells.h"
#include "aten/arguments.h"
#include "aten/recurrent/staging.h"

enum { INPUT_GATES, HIDDEN_GATES, STATE, INPUT_BIAS, HIDDEN_BIAS };
enum { GRAD_HY, GRAD_CY, CX, CY, LSTM_WORKSPACE, GRU_WORKSPACE = 1 };
enum { MOST_OUTPUTS = 5 };

typedef struct {
    fw_cell_step step;
    fw_dtype dtype;
    fw_view operands[FW_CELL_OPERANDS], outputs[MOST_OUTPUTS];
} cell_state;

// The sizes are those of the tensor `model`, which has a row of units for each sequence.
static fw_status begin_step(fw_plan *plan, fw_cell cell, bool backward, int model) {
    const fw_tensor *units = &plan->tensors[model];
    cell_state *state = plan->state;
    plan->raises = FW_EXCEPTION_RUNTIME; // PyTorch has no checks of its own to make.
    FW_TRY(fw_check_dtype(plan, model, FW_FLOATS));
    // Under autocast the gates are halves and the rest may not be. The results are then float32.
    const unsigned doubles = 1U << FW_FLOAT64;
    state->dtype = units->dtype;
    for (int i = 0; i < plan->input_count; i++) {
        FW_TRY(
            fw_check_dtype(plan, i, units->dtype == FW_FLOAT64 ? doubles : FW_FLOATS & ~doubles));
        if (fw_is_given(plan, i) && plan->tensors[i].dtype != units->dtype)
            state->dtype = FW_FLOAT32;
    }
    FW_TRY(fw_check_rank(plan, model, 2, 2));
    if (units->sizes[1] > FW_MAX_BYTES)
        return FW_REFUSE(plan, FW_ERROR_VALUE, "`%s` is too wide", plan->tensor_names[model]);
    state->step = (fw_cell_step){cell, backward, units->sizes[0], units->sizes[1]};
    return FW_OK;
}

// A tensor has `gates` times the units, in each row if its rank is 2.

static fw_status check_gates(const fw_plan *plan, int tensor, int rank, int gates) {
    const fw_cell_step *step = &((const cell_state *)plan->state)->step;
    fw_tensor wanted = {.rank = rank, .sizes = {step->rows}};
    wanted.sizes[rank - 1] = gates * step->units;
    return fw_is_given(plan, tensor) ? fw_check_shape(plan, tensor, &wanted) : FW_OK;
}

static void describe_gates(fw_plan *plan, int output, int rank, int gates) {
    const cell_state *state = plan->state;
    const int64_t sizes[] = {state->step.rows, gates * state->step.units};
    fw_describe_output(plan, output, state->dtype, rank, sizes + 2 - rank);
}

static fw_status infer_forward(fw_plan *plan, const fw_arg *args) {
    const fw_cell cell = *(const fw_cell *)plan->overload->op->details;
    const int outputs = plan->tensor_count - plan->input_count;
    (void)args;
    FW_TRY(begin_step(plan, cell, false, STATE));
    for (int i = 0; i < 2; i++) {
        FW_TRY(check_gates(plan, INPUT_GATES + i, 2, fw_gate_count(cell)));
        FW_TRY(check_gates(plan, INPUT_BIAS + i, 1, fw_gate_count(cell)));
    }
    for (int i = 0; i < outputs; i++)
        describe_gates(plan, i, 2, i + 1 < outputs ? 1 : fw_saved_count(cell));
    return FW_OK;
}

static void describe_bias_gradient(fw_plan *plan, int output, int gates, const fw_arg *has_bias) {
    if (has_bias->as.scalar.integer)
        describe_gates(plan, output, 1, gates);
    else
        fw_omit_output(plan, output);
}

static fw_status infer_lstm_backward(fw_plan *plan, const fw_arg *args) {
    const int gates = fw_gate_count(FW_LSTM_CELL);
    FW_TRY(begin_step(plan, FW_LSTM_CELL, true, CX));
    for (int i = 0; i < plan->input_count; i++)
        FW_TRY(check_gates(plan, i, 2, i == LSTM_WORKSPACE ? gates : 1));
    describe_gates(plan, 0, 2, gates);
    describe_gates(plan, 1, 2, 1);
    describe_bias_gradient(plan, 2, gates, &args[LSTM_WORKSPACE + 1]);
    for (int i = 0; i < 3 && !fw_is_given(plan, GRAD_HY) && !fw_is_given(plan, GRAD_CY); i++)
        fw_omit_output(plan, i);
    return FW_OK;
}

static fw_status infer_gru_backward(fw_plan *plan, const fw_arg *args) {
    const int gates = fw_gate_count(FW_GRU_CELL);
    FW_TRY(begin_step(plan, FW_GRU_CELL, true, GRAD_HY));
    FW_TRY(check_gates(plan, GRU_WORKSPACE, 2, FW_GRU_SAVED_COUNT));
    for (int i = 0; i < 2; i++) {
        describe_gates(plan, i, 2, gates);
        describe_bias_gradient(plan, 3 + i, gates, &args[GRU_WORKSPACE + 1]);
    }
    describe_gates(plan, 2, 2, 1);
    return FW_OK;
}

static fw_status begin_lowering(fw_plan *plan) {
    cell_state *state = plan->state;
    for (int i = 0; i < FW_CELL_OPERANDS; i++)
        fw_leave_out(&state->operands[i]);
    return fw_stage_outputs(plan, state->outputs);
}

static fw_status add_step(fw_plan *plan, int inputs, int operands) {
    cell_state *state = plan->state;
    if (state->step.rows == 0)
        return FW_OK;
    return fw_add_node_on(plan, &(fw_node_request){fw_schedule_cell, &state->step, state->operands,
                                                   NULL, inputs, operands - inputs});
}

static fw_status stage_biased(fw_plan *plan, int tensor, int bias_tensor, fw_view *view) {
    FW_TRY(fw_stage_input(plan, tensor, view));
    if (!fw_is_given(plan, bias_tensor))
        return FW_OK;
    const fw_view gates = *view;
    fw_view bias;
    FW_TRY(fw_stage_input(plan, bias_tensor, &bias));
    FW_TRY(fw_make_temporary(plan, gates.tensor.dtype, 2, gates.tensor.sizes, view));
    return fw_add_inner(plan, "add.Tensor", FW_ARGS(fw_arg_view(&gates), fw_arg_view(&bias)), view);
}

static fw_status lower_forward(fw_plan *plan) {
    cell_state *state = plan->state;
    fw_view *operands = state->operands;
    const bool is_lstm = state->step.cell == FW_LSTM_CELL;
    FW_TRY(begin_lowering(plan));
    FW_TRY(stage_biased(plan, INPUT_GATES, INPUT_BIAS, &operands[FW_CELL_INPUT_GATES]));
    FW_TRY(stage_biased(plan, HIDDEN_GATES, HIDDEN_BIAS, &operands[FW_CELL_HIDDEN_GATES]));
    FW_TRY(fw_stage_input(plan, STATE, &operands[FW_CELL_STATE]));
    operands[FW_CELL_HY] = state->outputs[0];
    if (is_lstm)
        operands[FW_CELL_CY] = state->outputs[1];
    operands[FW_CELL_SAVE] = state->outputs[1 + is_lstm];
    FW_TRY(add_step(plan, FW_CELL_FORWARD_INPUTS, FW_CELL_FORWARD_OPERANDS));
    return fw_round_outputs(plan, state->outputs);
}

// The outputs are the gradients of so many kinds of gates, of the state, and of those gates'
// biases.
static fw_status finish_backward(fw_plan *plan, int kinds) {
    cell_state *state = plan->state;
    const fw_view *biases = &state->outputs[kinds + 1];
    for (int i = 0; i < kinds; i++)
        state->operands[FW_CELL_GRAD_INPUT_GATES + i] = state->outputs[i];
    state->operands[FW_CELL_GRAD_STATE] = state->outputs[kinds];
    FW_TRY(add_step(plan, FW_CELL_BACKWARD_INPUTS, FW_CELL_OPERANDS));
    for (int i = 0; i < kinds && !fw_is_left_out(biases); i++)
        FW_TRY(fw_add_bias_gradient(plan, &biases[i], &state->outputs[i]));
    return fw_round_outputs(plan, state->outputs);
}

static fw_status lower_lstm_backward(fw_plan *plan) {
    fw_view *operands = ((cell_state *)plan->state)->operands, *cx = &operands[FW_CELL_SAVED_CX];
    FW_TRY(begin_lowering(plan));
    FW_TRY(fw_stage_input(plan, CX, cx));
    FW_TRY(fw_stage_input(plan, CY, &operands[FW_CELL_SAVED_CY]));
    FW_TRY(fw_stage_input(plan, LSTM_WORKSPACE, &operands[FW_CELL_SAVED]));
    FW_TRY(fw_stage_gradient(plan, GRAD_HY, &cx->tensor, &operands[FW_CELL_GRAD_HY]));
    FW_TRY(fw_stage_gradient(plan, GRAD_CY, &cx->tensor, &operands[FW_CELL_GRAD_CY]));
    return finish_backward(plan, 1);
}

static fw_status lower_gru_backward(fw_plan *plan) {
    fw_view *operands = ((cell_state *)plan->state)->operands;
    FW_TRY(begin_lowering(plan));
    FW_TRY(fw_stage_input(plan, GRAD_HY, &operands[FW_CELL_GRAD_HY]));
    FW_TRY(fw_stage_input(plan, GRU_WORKSPACE, &operands[FW_CELL_SAVED]));
    return finish_backward(plan, 2);
}

// clang-format off
#define DRIVER(name)                                                                               \
    {sizeof(cell_state), .takes_misaligned = true, .dtypes = fw_takes_floats,                      \
     .infer = infer_##name, .lower = lower_##name}
// clang-format on
static const fw_driver forward = DRIVER(forward), lstm_backward = DRIVER(lstm_backward),
                       gru_backward = DRIVER(gru_backward);

#include "aten/recurrent/cells.ops.h"
