#include "aten/describe.h"

#include "aten/pointwise/rules.h"
#include "engines/map/updates.h"

static fw_device_operand unless_absent(const fw_device_operand *tensors, int tensor) {
    return tensor < 0 ? (fw_device_operand){0} : tensors[tensor];
}

fw_failure fw_describe_formula(const fw_plan *plan, const fw_device_operand *tensors,
                               fw_device_node *node) {
    const fw_pointwise_state *state = plan->state;
    fw_formula_node *own = &node->as.formula;
    node->kind = FW_NODE_FORMULA;
    *own = (fw_formula_node){(int)state->formula, state->traits,
                             state->dtype,        state->guard != NULL,
                             state->streams,      .scalar_dtype = state->scalar_dtype};
    for (int i = 0; i <= state->streams; i++) {
        const bool bools =
            i < state->streams ? fw_reads_bools(state->traits, i) : state->traits & GIVES_BOOL;
        own->operands[i] = tensors[state->sources[i]];
        own->dtypes[i] = bools ? FW_BOOL : state->dtype;
    }
    const int64_t size = fw_size_of(fw_compute_dtype(state->storage));
    for (int i = state->gauge >= 0; i < fw_formula_shapes[state->formula].scalars; i++)
        memcpy(own->scalars[i], (const char *)state->scalars + i * size, (size_t)size);
    const fw_device_operand first = unless_absent(tensors, state->gauge);
    if (first.tensor && !first.on_host) {
        own->first_scalar = first;
        own->guarded |= state->checks_scalars && first.tensor->dtype != state->dtype;
    } else if (first.data && !fw_put_scalar(state, fw_load_scalar(first.tensor->dtype, first.data),
                                            0, own->scalars)) {
        return "a number is too large for the dtype";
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
    for (int i = 0; i < state->settings.update.arrays; i++)
        node->as.update.arrays[i] = tensors[i];
    return NULL;
}
