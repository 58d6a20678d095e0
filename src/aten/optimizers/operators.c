// The fused optimizers and gradient unscaling: the operators on lists, and those on their items.
#include "aten/arguments.h"
#include "aten/describe.h"
#include "aten/lists/lists.h"
#include "aten/optimizers/state.h"

typedef struct {
    fw_update_rule rule;
    int arrays; // The most that it has. Only the last may be absent.
    bool decoupled;
} variety;

static double number(const fw_plan *plan, const fw_arg *args, fw_name name) {
    const fw_arg *arg = fw_named_argument(plan, args, name);
    return arg && arg->kind == FW_ARG_SCALAR ? fw_real_part(arg->as.scalar) : 0;
}

static int *place_of(fw_update_state *state, fw_name name) {
    switch (name) {
    case FW_NAME_state_steps: return &state->step_tensor;
    case FW_NAME_lr: return &state->lr_tensor;
    case FW_NAME_found_inf: return &state->found_inf_tensor;
    default: return &state->scale_tensor;
    }
}

// Finds the tensors after the arrays, each of which holds one number.
static fw_status find_numbers(fw_plan *plan, fw_update_state *state, int first) {
    state->step_tensor = state->lr_tensor = state->scale_tensor = state->found_inf_tensor = -1;
    const fw_parameter *parameter = &plan->overload->op->parameters[first];
    for (int i = first; i < plan->input_count; i++, parameter++) {
        while (parameter->kind != FW_ARG_TENSOR)
            parameter++;
        if (!fw_is_given(plan, i))
            continue;
        const bool any_real = parameter->id == FW_NAME_state_steps || parameter->id == FW_NAME_lr;
        FW_TRY(fw_check_dtype(plan, i, any_real ? FW_REALS : 1 << FW_FLOAT32));
        if (plan->spans[i].count != 1)
            return FW_REFUSE(plan, FW_ERROR_PARAMETER, "`%s` must have one element",
                             parameter->name);
        *place_of(state, parameter->id) = i;
    }
    return FW_OK;
}

// Sets the rule's own numbers, and says whether it needs its last array.
static bool take_settings(const fw_plan *plan, const fw_arg *args, fw_update_state *state) {
    const variety *kind = plan->overload->op->details;
    double *scalars = state->settings.scalars;
    state->lr = number(plan, args, FW_NAME_lr);
    if (kind->rule == FW_UNSCALE)
        return true;
    scalars[FW_MAXIMIZES] = number(plan, args, FW_NAME_maximize) != 0;
    *(kind->decoupled ? &state->settings.decoupled_decay : &scalars[FW_WEIGHT_DECAY]) =
        number(plan, args, FW_NAME_weight_decay);
    if (kind->rule == FW_SGD) {
        scalars[FW_MOMENTUM] = number(plan, args, FW_NAME_momentum);
        scalars[FW_INTAKE] = 1 - number(plan, args, FW_NAME_dampening);
        scalars[FW_NESTEROV] = number(plan, args, FW_NAME_nesterov) != 0;
        scalars[FW_FIRST_STEP] = number(plan, args, FW_NAME_is_first_step) != 0;
        return scalars[FW_MOMENTUM] != 0;
    }
    scalars[FW_EPS] = number(plan, args, FW_NAME_eps);
    if (kind->rule == FW_ADAGRAD) {
        state->settings.lr_decay = number(plan, args, FW_NAME_lr_decay);
        return true;
    }
    state->settings.beta1 = number(plan, args, FW_NAME_beta1);
    scalars[FW_INTAKE] = 1 - state->settings.beta1;
    scalars[FW_BETA2] = number(plan, args, FW_NAME_beta2);
    scalars[FW_REST_OF_BETA2] = 1 - scalars[FW_BETA2];
    return number(plan, args, FW_NAME_amsgrad) != 0;
}

static fw_status infer(fw_plan *plan, const fw_arg *args) {
    const variety *kind = plan->overload->op->details;
    fw_update_state *state = plan->state;
    const fw_tensor *parameter = &plan->tensors[0];
    state->settings = (fw_update_settings){.rule = kind->rule};
    FW_TRY(fw_check_dtype(plan, 0, FW_FLOATS));
    FW_TRY(find_numbers(plan, state, kind->arrays));
    const bool needs_last = take_settings(plan, args, state);
    if (needs_last != fw_is_given(plan, kind->arrays - 1))
        return FW_REFUSE(plan, FW_ERROR_PARAMETER, "with these settings `%s` must %s empty",
                         plan->tensor_names[kind->arrays - 1], needs_last ? "not be" : "be");
    state->settings.arrays = kind->arrays - !needs_last;
    state->settings.unscales = kind->rule != FW_UNSCALE && state->scale_tensor >= 0;
    // PyTorch would run past the end of a smaller array.
    plan->raises = FW_EXCEPTION_RUNTIME;
    for (int i = FW_GRADIENT; i < state->settings.arrays; i++) {
        FW_TRY(fw_check_same_dtype(plan, i, 0));
        FW_TRY(fw_check_shape(plan, i, parameter));
        plan->origins[i].written = i != FW_GRADIENT || state->settings.unscales;
    }
    fw_copy_descriptor(&plan->tensors[plan->input_count], parameter);
    return FW_OK;
}

static const fw_driver driver = {.state_size = sizeof(fw_update_state),
                                 .elementwise = true,
                                 .overlap = FW_CHECKS_OVERLAP,
                                 .dtypes = fw_takes_floats,
                                 .infer = infer,
                                 .lower = fw_lower_update,
                                 .describe = fw_describe_update};

#include "aten/optimizers/operators.ops.h"
