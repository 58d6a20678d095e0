// A pointwise call as a chain of one formula, after any checks of its inputs' values.
#include "aten/lowering.h"
#include "aten/pointwise/rules.h"

static void check_first_scalar(const fw_job *job, char *const *data, fw_tasks *tasks,
                               char *workspace) {
    const fw_pointwise_state *state = job->state;
    const int tensor = state->first_scalar;
    double unused[2];
    (void)workspace;
    if (!fw_claim_tasks(tasks) ||
        fw_convert_scalar(fw_load_scalar(job->tensors[tensor].dtype, data[tensor]),
                          state->scalar_dtype, unused))
        return;
    (void)FW_FAIL(job, FW_ERROR_VALUE, "`%s` does not fit in %s", job->tensor_names[tensor],
                  fw_dtype_name(state->scalar_dtype));
    tasks->finding = FW_INVALID;
}

static fw_status schedule_check(fw_job *job) {
    const fw_pointwise_state *state = job->state;
    return fw_add_pass(job,
                       (fw_pass){check_first_scalar, 1, 1, .inspects = 1U << state->first_scalar});
}

fw_value *fw_apply_to_inputs(const fw_pointwise_state *state, fw_chain *chain, fw_formula formula,
                             fw_value *const *inputs) {
    const fw_formula_shape *shape = &fw_formula_shapes[formula];
    fw_value *arguments[FW_MAX_ELEMENTWISE_INPUTS + FW_MAX_SCALARS];
    for (int i = 0; i < shape->tensors; i++)
        arguments[i] = inputs[state->sources[i]];
    for (int i = 0; i < shape->scalars; i++)
        arguments[shape->tensors + i] = i == 0 && state->first_scalar >= 0
                                            ? inputs[state->first_scalar]
                                            : fw_chain_constant(chain, state->scalars[i]);
    return fw_chain_apply(chain, formula, state->dtype, arguments);
}

fw_value *fw_apply_to_call(const fw_plan *plan, fw_chain *chain, fw_formula formula) {
    fw_value *inputs[FW_MAX_ELEMENTWISE_INPUTS];
    for (int i = 0; i < plan->input_count; i++)
        inputs[i] = fw_chain_input(chain, i, plan->tensors[i].dtype);
    return fw_apply_to_inputs(plan->state, chain, formula, inputs);
}

fw_status fw_make_guard(fw_plan *plan, int operand_count, int shape, fw_map **guard) {
    const fw_pointwise_state *state = plan->state;
    void *memory = NULL;
    FW_TRY(fw_plan_allocate(plan, sizeof(fw_map), &memory));
    fw_map *map = *guard = memory;
    FW_TRY(fw_start_map(map, &fw_program_of(plan)->planner, plan->tier, operand_count, shape));
    fw_apply_to_call(plan, &map->chain, state->guard);
    map->refusal = fw_is_integral(state->dtype) ? "integer division by zero"
                                                : "`self` and `target` must be between 0 and 1";
    return FW_OK;
}

fw_status fw_pointwise_lower(fw_plan *plan) {
    fw_pointwise_state *state = plan->state;
    if (state->checks_first)
        FW_TRY(fw_add_node(plan, schedule_check, state));
    if (state->guard) {
        fw_map *guard = NULL;
        FW_TRY(fw_make_guard(plan, plan->tensor_count, plan->input_count, &guard));
        FW_TRY(fw_add_node(plan, fw_schedule_map, guard));
    }
    FW_TRY(fw_start_map(&state->map, &fw_program_of(plan)->planner, plan->tier, plan->tensor_count,
                        plan->input_count));
    fw_value *result = fw_apply_to_call(plan, &state->map.chain, state->formula);
    fw_chain_output(&state->map.chain, result, plan->input_count, fw_result_of(plan)->dtype);
    return fw_add_node(plan, fw_schedule_map, &state->map);
}
