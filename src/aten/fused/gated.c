// Gated linear units: an activation of the first half of an axis, times the second half.
#include "aten/arguments.h"
#include "aten/halves.h"
#include "engines/map/map.h"

typedef struct {
    fw_formula forward, backward;
} activation;

static const activation swish = {FW_FORMULA(silu, 1, 0), FW_FORMULA(silu_backward, 2, 0)},
                        gelu = {FW_FORMULA(gelu, 1, 0), FW_FORMULA(gelu_backward, 2, 0)},
                        gelu_tanh = {FW_FORMULA(gelu_tanh, 1, 0),
                                     FW_FORMULA(gelu_tanh_backward, 2, 0)};

typedef struct {
    fw_map map;
    const activation *activation;
    int axis;
} gated_state;

static fw_status infer(fw_plan *plan, const fw_arg *args) {
    gated_state *state = plan->state;
    const int input = plan->input_count - 1;
    const bool backward = input > 0;
    const fw_tensor *x = &plan->tensors[input];
    FW_TRY(fw_check_dtype(plan, input, FW_FLOATS));
    FW_TRY(fw_check_rank(plan, input, 1, FW_MAX_RANK));
    FW_TRY(fw_wrap_axis(plan, "dim", args[input + 1].as.scalar.integer, x, &state->axis));
    FW_TRY(fw_check_even(plan, input, state->axis));
    state->activation = plan->overload->op->details;
    const fw_arg *approximate = fw_named_argument(plan, args, FW_NAME_approximate);
    if (approximate && fw_text_is(approximate, "tanh"))
        state->activation = &gelu_tanh;
    else if (approximate && !fw_text_is(approximate, "none"))
        return FW_REFUSE(plan, FW_ERROR_VALUE, "`%s` must be \"none\" or \"tanh\"", "approximate");
    fw_tensor half;
    fw_copy_shape(&half, x);
    half.sizes[state->axis] /= 2;
    fw_describe_output(plan, 0, x->dtype, x->rank, backward ? x->sizes : half.sizes);
    FW_TRY(fw_check_same_dtype(plan, 0, input));
    return backward ? fw_check_shape(plan, 0, &half) : FW_OK;
}

// The operands of the chain. A forward's result takes the place of the gradient.
enum { GATE, VALUE, GRAD, RESULT = GRAD, GRAD_GATE, GRAD_VALUE, OPERANDS };

// A forward rounds the activation to the dtype, as two operators would, so that halves can look it
// up in a table. A backward rounds only its results.
static fw_status lower(fw_plan *plan) {
    gated_state *state = plan->state;
    const int input = plan->input_count - 1;
    const bool backward = input > 0;
    const int inputs = backward ? GRAD_GATE : RESULT, outputs = backward ? 2 : 1;
    const fw_dtype dtype = plan->tensors[0].dtype,
                   compute = backward ? fw_compute_dtype(dtype) : dtype;
    const fw_formula multiply = FW_FORMULA(multiply, 2, 0);
    fw_view views[OPERANDS];
    fw_take_halves(&views[GATE], plan, input, state->axis);
    fw_chain *chain = &state->map.chain;
    FW_TRY(fw_start_map(&state->map, &fw_program_of(plan)->planner, plan->tier, inputs + outputs,
                        inputs));
    chain->writes_early = true;
    fw_value *gate = fw_chain_input(chain, GATE, dtype),
             *value = fw_chain_input(chain, VALUE, dtype);
    fw_value *active = FW_APPLY(chain, state->activation->forward, compute, gate);
    if (backward) {
        fw_take_view(&views[GRAD], plan, 0);
        fw_take_halves(&views[GRAD_GATE], plan, plan->input_count, state->axis);
        fw_value *grad = fw_chain_input(chain, GRAD, dtype);
        fw_chain_output(chain, FW_APPLY(chain, multiply, compute, active, grad), GRAD_VALUE, dtype);
        fw_value *grad_active = FW_APPLY(chain, multiply, compute, grad, value);
        fw_chain_output(chain,
                        FW_APPLY(chain, state->activation->backward, compute, grad_active, gate),
                        GRAD_GATE, dtype);
    } else {
        fw_take_view(&views[RESULT], plan, plan->input_count);
        fw_chain_output(chain, FW_APPLY(chain, multiply, compute, active, value), RESULT, dtype);
    }
    return fw_add_node_on(
        plan, &(fw_node_request){fw_schedule_map, &state->map, views, NULL, inputs, outputs});
}

static const fw_driver driver = {
    .state_size = sizeof(gated_state), .dtypes = fw_takes_floats, .infer = infer, .lower = lower};

#include "aten/fused/gated.ops.h"
