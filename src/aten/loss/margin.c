// The multi-label margin loss.
#include "engines/nll/margin.h"

#include "aten/loss/reduction.h"
#include "aten/lowering.h"

enum { SELF, TARGET, OUTPUT, IS_TARGET };

static fw_status infer(fw_plan *plan, const fw_arg *args) {
    fw_loss_reduction *reduction = plan->state;
    const fw_tensor *self = &plan->tensors[SELF];
    FW_TRY(fw_take_reduction(plan, args, reduction));
    FW_TRY(fw_check_dtype(plan, SELF, FW_FULL_FLOATS));
    FW_TRY(fw_check_dtype(plan, TARGET, 1 << FW_INT64));
    FW_TRY(fw_check_rank(plan, SELF, 0, 2));
    FW_TRY(fw_check_not_empty(plan, SELF, 0));
    FW_TRY(fw_check_shape(plan, TARGET, self));
    fw_describe_output(plan, 0, self->dtype, *reduction == FW_NO_REDUCTION && self->rank == 2,
                       self->sizes);
    fw_describe_output(plan, 1, self->dtype, self->rank, self->sizes);
    return FW_OK;
}

static fw_status lower(fw_plan *plan) {
    const fw_tensor *self = &plan->tensors[SELF];
    const int64_t samples = self->rank == 2 ? self->sizes[0] : 1,
                  sizes[] = {samples, plan->spans[SELF].count / samples};
    fw_view views[4] = {[TARGET] = fw_view_of(plan, TARGET)}, output;
    FW_TRY(fw_require_dense(plan, SELF, FW_FLOAT64, &views[SELF]));
    FW_TRY(fw_copy_to_temporary(plan, FW_INT64, &views[TARGET]));
    FW_TRY(fw_require_dense(plan, OUTPUT, FW_FLOAT64, &output));
    FW_TRY(fw_require_dense(plan, IS_TARGET, FW_FLOAT64, &views[IS_TARGET]));
    fw_reshape(&views[SELF], 2, sizes);
    views[OUTPUT] = output;
    const bool reduces = plan->spans[OUTPUT].count < samples;
    if (reduces)
        FW_TRY(fw_make_temporary(plan, FW_FLOAT64, 1, sizes, &views[OUTPUT]));
    FW_TRY(
        fw_add_node_on(plan, &(fw_node_request){fw_schedule_margin_loss, NULL, views, NULL, 2, 2}));
    const char *name =
        *(const fw_loss_reduction *)plan->state == FW_MEAN_REDUCTION ? "mean" : "sum";
    return reduces ? fw_add_inner(plan, name, FW_ARGS(fw_arg_view(&views[OUTPUT])), &output)
                   : FW_OK;
}

static const fw_driver driver = {sizeof(fw_loss_reduction), .overlap = FW_READS_COPIES,
                                 .dtypes = fw_takes_full_floats, .infer = infer, .lower = lower};

#include "aten/loss/margin.ops.h"
