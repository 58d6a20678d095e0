// cumsum and cumprod.
#include "aten/arguments.h"
#include "aten/lowering.h"
#include "base/layout.h"
#include "engines/scan/scan.h"

static fw_status infer(fw_plan *plan, const fw_arg *args) {
    const fw_tensor *x = &plan->tensors[0];
    fw_tensor *result = &plan->tensors[1];
    const bool asked = args[2].kind == FW_ARG_DTYPE;
    FW_TRY(fw_check_dtype(plan, 0, FW_REALS));
    FW_TRY(
        fw_wrap_axis(plan, "dim", args[1].as.scalar.integer, x, &((fw_scan *)plan->state)->axis));
    fw_copy_shape(result, x);
    fw_set_contiguous_strides(result);
    const fw_dtype usual = fw_is_integral(x->dtype) ? FW_INT64 : x->dtype;
    result->dtype = asked ? args[2].as.dtype : usual;
    plan->casts_outputs = !asked;
    return FW_OK;
}

static fw_status lower(fw_plan *plan) {
    FW_TRY(fw_check_dtype(plan, 1, FW_INTEGERS | FW_FLOATS));
    ((fw_scan *)plan->state)->multiplies = *(const bool *)plan->overload->op->details;
    return fw_add_node(plan, fw_schedule_scan, plan->state);
}

static const fw_driver driver = {.state_size = sizeof(fw_scan),
                                 .elementwise = true,
                                 .overlap = FW_CHECKS_OVERLAP,
                                 .dtypes = fw_takes_reals,
                                 .infer = infer,
                                 .lower = lower};

#include "aten/scan/operators.ops.h"
