// Softmax and its logarithm, forward and backward.
#include "aten/arguments.h"
#include "aten/lowering.h"
#include "base/layout.h"
#include "engines/softmax/softmax.h"

static fw_status infer(fw_plan *plan, const fw_arg *args) {
    const int inputs = plan->input_count;
    const fw_tensor *x = &plan->tensors[0];
    FW_TRY(fw_check_dtype(plan, 0, FW_FLOATS));
    FW_TRY(fw_wrap_axis(plan, "dim", args[inputs].as.scalar.integer, x,
                        &((fw_softmax *)plan->state)->axis));
    if (inputs == 1 ? args[2].as.scalar.integer : args[3].as.dtype != x->dtype)
        return FW_REFUSE(plan, FW_ERROR_TYPE, "`%s` cannot change the dtype",
                         inputs == 1 ? "half_to_float" : "input_dtype");
    FW_TRY(fw_check_same_dtype(plan, inputs - 1, 0));
    // PyTorch's backward would read past a smaller one.
    plan->raises = FW_EXCEPTION_RUNTIME;
    FW_TRY(fw_check_shape(plan, inputs - 1, x));
    fw_copy_shape(&plan->tensors[inputs], x);
    fw_set_contiguous_strides(&plan->tensors[inputs]);
    return FW_OK;
}

static fw_status lower(fw_plan *plan) {
    fw_softmax *what = plan->state;
    what->of_log = *(const bool *)plan->overload->op->details;
    return fw_add_node(plan, fw_schedule_softmax, what);
}

static const fw_driver driver = {.state_size = sizeof(fw_softmax),
                                 .overlap = FW_READS_COPIES,
                                 .dtypes = fw_takes_floats,
                                 .infer = infer,
                                 .lower = lower};

#include "aten/softmax/operators.ops.h"
