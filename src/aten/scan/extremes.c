// cummax and cummin, and the helpers through which PyTorch fills their results.
#include "engines/scan/extremes.h"

#include "aten/arguments.h"
#include "aten/lowering.h"

enum { SELF, VALUES, INDICES };

static fw_status infer(fw_plan *plan, const fw_arg *args) {
    const fw_tensor *self = &plan->tensors[SELF];
    FW_TRY(fw_check_dtype(plan, SELF, FW_REALS));
    FW_TRY(fw_wrap_axis(plan, "dim", fw_named_argument(plan, args, FW_NAME_dim)->as.scalar.integer,
                        self, plan->state));
    for (int i = 0; i < plan->overload->output_count; i++)
        fw_describe_output(plan, i, i ? FW_INT64 : self->dtype, self->rank, self->sizes);
    if (plan->overload->output_count > 0)
        return FW_OK;
    FW_TRY(fw_check_same_dtype(plan, VALUES, SELF));
    FW_TRY(fw_check_dtype(plan, INDICES, 1 << FW_INT64));
    plan->raises = FW_EXCEPTION_RUNTIME;
    FW_TRY(fw_check_shape(plan, VALUES, self));
    return fw_check_shape(plan, INDICES, self);
}

static fw_status lower(fw_plan *plan) {
    const fw_tensor *self = &plan->tensors[SELF];
    const fw_dtype dtype = fw_is_integral(self->dtype) ? FW_INT64 : fw_compute_dtype(self->dtype);
    const int along = *(const int *)plan->state;
    bool largest = *(const bool *)plan->overload->op->details;
    int64_t sizes[] = {1, 1, 1};
    for (int axis = 0; axis < self->rank; axis++)
        sizes[(axis >= along) + (axis > along)] *= self->sizes[axis];
    fw_view views[3];
    for (int i = SELF; i <= INDICES; i++) {
        FW_TRY(fw_require_dense(plan, i, i == INDICES ? FW_INT64 : dtype, &views[i]));
        fw_reshape(&views[i], 3, sizes);
    }
    return fw_add_node_on(
        plan, &(fw_node_request){fw_schedule_running_extremes, &largest, views, NULL, 1, 2});
}

static const fw_driver driver = {sizeof(int), .overlap = FW_READS_COPIES, .dtypes = fw_takes_reals,
                                 .infer = infer, .lower = lower};

#include "aten/scan/extremes.ops.h"
