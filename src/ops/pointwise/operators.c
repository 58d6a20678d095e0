// The table as the registry sees it, and the conditions that single operators add.
#include "core/dtype.h"
#include "core/util.h"
#include "ops/pointwise/pointwise.h"

static fw_status require_dtype_of_self(const fw_plan *plan, int input) {
    const fw_dtype wanted = plan->tensors[0].dtype, given = plan->tensors[input].dtype;
    if (given != wanted)
        return FW_REFUSE(plan, FW_ERROR_TYPE, "`%s` is %s, but `self` is %s",
                         plan->tensor_names[input], fw_dtype_name(given), fw_dtype_name(wanted));
    return FW_OK;
}

// Only a weight that is a scalar or has rank 0 lets dtypes differ at all.
fw_status fw_check_lerp(fw_plan *plan) {
    FW_TRY(require_dtype_of_self(plan, 1));
    plan->casts_outputs = plan->input_count == 2 || plan->tensors[2].rank == 0;
    return plan->casts_outputs ? FW_OK : require_dtype_of_self(plan, 2);
}

fw_status fw_check_addcdiv(fw_plan *plan) {
    const fw_dtype above = plan->tensors[1].dtype, below = plan->tensors[2].dtype;
    if (fw_is_integral(above) && fw_is_integral(below))
        return FW_REFUSE(plan, FW_ERROR_TYPE,
                         "`tensor1` is %s and `tensor2` is %s, but integer division is not allowed",
                         fw_dtype_name(above), fw_dtype_name(below));
    return FW_OK;
}

static const fw_driver driver = {.state_size = sizeof(fw_pointwise_state),
                                 .elementwise = true,
                                 .reads_copies = true,
                                 .infer = fw_pointwise_infer,
                                 .schedule = fw_pointwise_schedule,
                                 .run = fw_pointwise_run};

#define UNWRAP(...) __VA_ARGS__

const fw_operator fw_pointwise_operators[] = {
#define POINTWISE(id, formula, tensors, scalars, domain, names, output, parameters, ...)           \
    {{UNWRAP names},                                                                               \
     {UNWRAP parameters},                                                                          \
     {#output},                                                                                    \
     &driver,                                                                                      \
     .details = &(const fw_pointwise_rules){.index = FW_POINTWISE_##id, __VA_ARGS__}},
#include "ops/pointwise/table.h"
    {.driver = NULL},
};
