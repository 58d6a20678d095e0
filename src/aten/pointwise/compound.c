// Pointwise operators that have two results, or take halves of a tensor.
#include "aten/halves.h"
#include "aten/pointwise/rules.h"

typedef struct {
    fw_plan *inner;
    fw_map map;
    int axis;
} compound_state;

static fw_status check_floats(const fw_plan *plan) {
    for (int i = 1; i < plan->input_count; i++)
        FW_TRY(fw_check_same_dtype(plan, i, 0));
    return fw_check_dtype(plan, 0, FW_FLOATS);
}

static fw_status infer_glu(fw_plan *plan, const fw_arg *args) {
    compound_state *state = plan->state;
    const int self = plan->input_count - 1;
    const fw_tensor *x = &plan->tensors[self];
    fw_tensor *result = &plan->tensors[plan->input_count];
    FW_TRY(fw_check_rank(plan, self, 1, FW_MAX_RANK));
    FW_TRY(fw_wrap_axis(plan, "dim", args[self + 1].as.scalar.integer, x, &state->axis));
    FW_TRY(fw_check_even(plan, self, state->axis));
    fw_view halves[2];
    fw_take_halves(halves, plan, self, state->axis);
    if (self == 0) {
        FW_TRY(fw_begin_inner(plan, FW_INTERNAL "glu",
                              FW_ARGS(fw_arg_view(&halves[0]), fw_arg_view(&halves[1])),
                              &state->inner));
        fw_copy_descriptor(result, fw_result_of(state->inner));
        plan->casts_outputs = true;
        return FW_OK;
    }
    FW_TRY(check_floats(plan));
    fw_copy_shape(result, x);
    fw_set_contiguous_strides(result);
    return fw_check_shape(plan, 0, &halves[0].tensor);
}

static fw_status lower_glu(fw_plan *plan) {
    const fw_view result = fw_view_of(plan, plan->input_count);
    return fw_finish_inner(((const compound_state *)plan->state)->inner, &result);
}

// One of two results: its formula, and the inputs that it takes.
typedef struct {
    fw_formula formula;
    int inputs[3];
} result_rule;

// Makes both in one pass. `views` has the inputs and the two outputs, or is NULL for the call's
// own.
static fw_status add_both(fw_plan *plan, const fw_view *views, int inputs, result_rule first,
                          result_rule second) {
    fw_map *map = &((compound_state *)plan->state)->map;
    const fw_dtype dtype = plan->tensors[0].dtype;
    FW_TRY(fw_start_map(map, &fw_program_of(plan)->planner, plan->tier, inputs + 2, inputs));
    map->chain.writes_early = true;
    for (int i = 0; i < 2; i++) {
        const result_rule *rule = i ? &second : &first;
        fw_value *arguments[FW_COUNT(rule->inputs)];
        for (size_t k = 0; k < FW_COUNT(arguments); k++)
            arguments[k] = fw_chain_input(&map->chain, rule->inputs[k], dtype);
        fw_chain_output(&map->chain, fw_chain_apply(&map->chain, rule->formula, dtype, arguments),
                        inputs + i, dtype);
    }
    const fw_node_request request = {.engine = fw_schedule_map,
                                     .state = map,
                                     .views = views,
                                     .input_count = inputs,
                                     .output_count = 2};
    return views ? fw_add_node_on(plan, &request) : fw_add_node(plan, fw_schedule_map, map);
}

static fw_status lower_glu_backward(fw_plan *plan) {
    enum { GRAD, VALUE, GATE, INPUTS };
    const int axis = ((const compound_state *)plan->state)->axis;
    fw_view views[INPUTS + 2];
    fw_take_view(&views[GRAD], plan, 0);
    fw_take_halves(&views[VALUE], plan, 1, axis);
    fw_take_halves(&views[INPUTS], plan, plan->input_count, axis);
    return add_both(plan, views, INPUTS, (result_rule){FW_FORMULA(glu, 2, 0), {GRAD, GATE}},
                    (result_rule){FW_FORMULA(glu_gate_backward, 3, 0), {GRAD, VALUE, GATE}});
}

static fw_status infer_log_sigmoid(fw_plan *plan, const fw_arg *args) {
    (void)args;
    for (int i = 1; i < 3; i++) {
        fw_copy_shape(&plan->tensors[i], &plan->tensors[0]);
        fw_set_contiguous_strides(&plan->tensors[i]);
    }
    return check_floats(plan);
}

static fw_status lower_log_sigmoid(fw_plan *plan) {
    return add_both(plan, NULL, 1, (result_rule){FW_FORMULA(log_sigmoid, 1, 0), {0}},
                    (result_rule){FW_FORMULA(decay, 1, 0), {0}});
}

enum { PRELU_GRAD, PRELU_SELF, PRELU_WEIGHT, PRELU_INPUTS };

static fw_status infer_prelu_backward(fw_plan *plan, const fw_arg *args) {
    fw_tensor *tensors = plan->tensors, *result = &tensors[PRELU_INPUTS];
    const fw_tensor *models[] = {&tensors[PRELU_SELF], &tensors[PRELU_WEIGHT],
                                 &tensors[PRELU_GRAD]};
    (void)args;
    FW_TRY(fw_broadcast_inputs(plan, 0, result));
    FW_TRY(check_floats(plan));
    result->dtype = tensors[0].dtype;
    fw_set_elementwise_strides(result, models, PRELU_INPUTS, 0);
    fw_copy_descriptor(result + 1, result);
    return fw_check_shape(plan, PRELU_SELF, result);
}

static fw_status lower_prelu_backward(fw_plan *plan) {
    return add_both(
        plan, NULL, PRELU_INPUTS,
        (result_rule){FW_FORMULA(leaky_relu_backward, 3, 0),
                      {PRELU_SELF, PRELU_GRAD, PRELU_WEIGHT}},
        (result_rule){FW_FORMULA(prelu_weight_backward, 2, 0), {PRELU_SELF, PRELU_GRAD}});
}

// clang-format off
#define DRIVER(infer_function, lower_function)                                                     \
    {sizeof(compound_state), .overlap = FW_READS_COPIES, .dtypes = fw_takes_floats,                \
     .infer = (infer_function), .lower = (lower_function)}
// clang-format on
static const fw_driver glu = DRIVER(infer_glu, lower_glu),
                       glu_backward = DRIVER(infer_glu, lower_glu_backward),
                       log_sigmoid = DRIVER(infer_log_sigmoid, lower_log_sigmoid),
                       prelu_backward = DRIVER(infer_prelu_backward, lower_prelu_backward);

#include "aten/pointwise/compound.ops.h"
