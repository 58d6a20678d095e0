// A fused optimizer's step as a chain, which reads and writes each array once.
#include "aten/lowering.h"
#include "aten/optimizers/state.h"

_Static_assert((int)FW_FIRST_SETTING == FW_MAP_NUMBERS, "the prologue sets those before it");

static double number_in(const fw_job *job, char *const *data, int tensor, double absent) {
    return tensor < 0 ? absent
                      : fw_real_part(fw_load_scalar(job->tensors[tensor].dtype, data[tensor]));
}

static bool begin_step(const fw_job *job, char *const *data, double *numbers) {
    const fw_update_state *state = job->state;
    fw_complete_update(&state->settings, number_in(job, data, state->lr_tensor, state->lr),
                       number_in(job, data, state->step_tensor, 1),
                       number_in(job, data, state->scale_tensor, 1), numbers);
    return number_in(job, data, state->found_inf_tensor, 0) != 1;
}

static void chain_step(const fw_plan *plan, fw_update_state *state) {
    // By rule, count of arrays, and whether it unscales.
    static const fw_formula formulas[][FW_MAX_LOOP_INPUTS + 1][2] = {
        [FW_ADAM][4] = {FW_UPDATE(adam, 4, 3), FW_UPDATE(adam, 4, 4)},
        [FW_ADAM][5] = {FW_UPDATE(adam, 5, 4), FW_UPDATE(adam, 5, 5)},
        [FW_SGD][2] = {FW_UPDATE(sgd, 2, 1), FW_UPDATE(sgd, 2, 2)},
        [FW_SGD][3] = {FW_UPDATE(sgd, 3, 2), FW_UPDATE(sgd, 3, 3)},
        [FW_ADAGRAD][3] = {FW_UPDATE(adagrad, 3, 2), FW_UPDATE(adagrad, 3, 3)}};
    const fw_update_settings *settings = &state->settings;
    fw_chain *chain = &state->map.chain;
    const fw_dtype dtype = plan->tensors[0].dtype;
    fw_value *arguments[FW_MAX_LOOP_INPUTS + FW_UPDATE_SCALARS] = {NULL};
    for (int i = 0; i < settings->arrays; i++)
        arguments[i] = fw_chain_input(chain, i, dtype);
    for (int i = 0; i < FW_UPDATE_SCALARS; i++)
        arguments[settings->arrays + i] =
            i < FW_FIRST_SETTING ? fw_chain_input(chain, plan->tensor_count + i, FW_FLOAT64)
                                 : fw_chain_constant(chain, fw_float(settings->scalars[i]));
    fw_value *result = fw_chain_apply(
        chain, formulas[settings->rule][settings->arrays][settings->unscales], dtype, arguments);
    for (int i = 0; i < settings->arrays; i++)
        if (i != FW_GRADIENT || settings->unscales)
            fw_chain_output(chain, result++, i == FW_PARAMETER ? plan->input_count : i, dtype);
    state->map.prologue = begin_step;
}

static void chain_unscaling(const fw_plan *plan, fw_update_state *state) {
    fw_chain *chain = &state->map.chain;
    const fw_dtype dtype = plan->tensors[0].dtype;
    fw_value *result =
        FW_APPLY(chain, FW_UPDATE(unscale, 1, 1), dtype, fw_chain_input(chain, 0, dtype),
                 fw_chain_input(chain, state->scale_tensor, FW_FLOAT32));
    fw_chain_output(chain, result, plan->input_count, dtype);
    state->map.flag = state->found_inf_tensor;
}

fw_status fw_lower_update(fw_plan *plan) {
    fw_update_state *state = plan->state;
    const bool steps = state->settings.rule != FW_UNSCALE;
    FW_TRY(fw_start_map(&state->map, &fw_program_of(plan)->planner, plan->tier,
                        plan->tensor_count + (steps ? FW_MAP_NUMBERS : 0), plan->input_count));
    (steps ? chain_step : chain_unscaling)(plan, state);
    return fw_add_node(plan, fw_schedule_map, state);
}
