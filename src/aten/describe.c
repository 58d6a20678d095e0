#include "aten/describe.h"

#include "aten/optimizers/state.h"
#include "aten/pointwise/rules.h"

static fw_device_operand unless_absent(const fw_device_operand *tensors, int tensor) {
    return tensor < 0 ? (fw_device_operand){0} : tensors[tensor];
}

fw_failure fw_describe_formula(const fw_plan *plan, const fw_device_operand *tensors,
                               fw_device_node *node) {
    const fw_pointwise_state *state = plan->state;
    fw_formula_node *own = &node->as.formula;
    node->kind = FW_NODE_FORMULA;
    const fw_formula_shape *shape = &fw_formula_shapes[state->formula];
    *own = (fw_formula_node){(int)state->formula, shape->traits,
                             state->dtype,        state->guard != FW_NO_FORMULA,
                             shape->tensors,      .scalar_dtype = state->scalar_dtype};
    for (int i = 0; i <= shape->tensors; i++) {
        const bool input = i < shape->tensors;
        own->operands[i] = tensors[input ? state->sources[i] : plan->input_count];
        own->dtypes[i] = input ? fw_input_dtype(shape->traits, i, state->dtype)
                               : fw_output_dtype(shape->traits, state->dtype);
    }
    for (int i = state->first_scalar >= 0; i < shape->scalars; i++)
        fw_put_scalar(state->formula, state->dtype, state->scalars[i], 0, own->scalars[i]);
    const fw_device_operand first = unless_absent(tensors, state->first_scalar);
    if (first.tensor && !first.on_host) {
        own->first_scalar = first;
        own->guarded |= state->checks_first;
    } else if (first.tensor && first.data) {
        const fw_scalar value = fw_load_scalar(first.tensor->dtype, first.data);
        if (state->checks_first && !fw_convert_scalar(value, state->scalar_dtype, own->scalars))
            return "a number is too large for the dtype";
        fw_put_scalar(state->formula, state->dtype, value, 0, own->scalars);
    }
    return NULL;
}

fw_failure fw_describe_update(const fw_plan *plan, const fw_device_operand *tensors,
                              fw_device_node *node) {
    const fw_update_state *state = plan->state;
    node->kind = FW_NODE_UPDATE;
    node->as.update = (fw_update_node){&state->settings,
                                       .step = unless_absent(tensors, state->step_tensor),
                                       .lr = unless_absent(tensors, state->lr_tensor),
                                       .grad_scale = unless_absent(tensors, state->scale_tensor),
                                       .found_inf = unless_absent(tensors, state->found_inf_tensor),
                                       .fixed_lr = state->lr};
    for (int i = 0; i < state->settings.arrays; i++)
        node->as.update.arrays[i] = tensors[i];
    return NULL;
}
