// softmax and log_softmax, which may first cast their input.
#include "aten/arguments.h"
#include "aten/lowering.h"

enum { SELF, RESULT };

static fw_status infer(fw_plan *plan, const fw_arg *args) {
    const fw_tensor *x = &plan->tensors[SELF];
    const fw_arg *dtype = fw_named_argument(plan, args, FW_NAME_dtype);
    if (!dtype)
        FW_TRY(fw_check_dtype(plan, SELF, FW_FLOATS));
    else if (fw_kind_of(dtype->as.dtype) != FW_SCALAR_FLOAT)
        return FW_REFUSE(plan, FW_ERROR_TYPE, "`dtype` cannot be %s",
                         fw_dtype_name(dtype->as.dtype));
    fw_describe_output(plan, 0, dtype ? dtype->as.dtype : x->dtype, x->rank, x->sizes);
    return fw_wrap_axis(plan, "dim", args[1].as.scalar.integer, x, plan->state);
}

static fw_status lower(fw_plan *plan) {
    const fw_view result = fw_view_of(plan, RESULT);
    fw_view x = fw_view_of(plan, SELF);
    if (x.tensor.dtype != result.tensor.dtype)
        FW_TRY(fw_copy_to_temporary(plan, result.tensor.dtype, &x));
    return fw_add_inner(plan, plan->overload->op->details,
                        FW_ARGS(fw_arg_view(&x), fw_arg_scalar(fw_int(*(const int *)plan->state)),
                                fw_arg_scalar(fw_bool(false))),
                        &result);
}

static const fw_driver driver = {
    .state_size = sizeof(int), .dtypes = fw_takes_floats, .infer = infer, .lower = lower};

#include "aten/composite/softmax.ops.h"
