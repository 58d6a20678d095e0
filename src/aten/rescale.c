// Giving a plan another scale factor. An optimizer's changes at every step, and planning again
// would take longer than the update of a small tensor.
#include "aten/lists/lists.h"
#include "aten/pointwise/rules.h"
#include "engines/map/steps.h"

int fw_scale_argument(const char *name) {
    const fw_overload *overload = name ? fw_find_overload(name) : NULL, *item = overload;
    if (!overload)
        return -1;
    if (overload->op->driver == &fw_list_driver)
        item = fw_find_overload(((const fw_list_rules *)overload->op->details)->inner);
    const bool scales = item->op->driver->infer == fw_pointwise_infer &&
                        ((const fw_pointwise_rules *)item->op->details)->traits & LAST_SCALES;
    return scales && item->parameter_count == overload->parameter_count
               ? overload->parameter_count - 1
               : -1;
}

static bool rescale(fw_plan *plan, fw_scalar scale) {
    fw_pointwise_state *state = plan->state;
    double element[2];
    if (scale.kind != FW_SCALAR_FLOAT)
        return true;
    if (!fw_convert_scalar(scale, state->scalar_dtype, element))
        return false;
    state->scalars[0] = fw_load_scalar(state->scalar_dtype, element);
    fw_chain_step *step = state->map.chain.steps;
    if (step)
        fw_put_scalar(step->formula, step->dtype, state->scalars[0], 0, &step->constants);
    return true;
}

bool fw_plan_rescale(fw_plan *plan, const fw_arg *scale) {
    if (!plan->items)
        return rescale(plan, scale->as.scalar);
    for (int i = 0; i < plan->tensor_count - plan->input_count; i++)
        if (!rescale(plan->items[i],
                     scale->kind == FW_ARG_SCALARS ? scale->as.scalars.items[i] : scale->as.scalar))
            return false;
    return true;
}
