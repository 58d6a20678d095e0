// Reductions that are made of others: logsumexp and trace.
#include <math.h>

#include "aten/arguments.h"
#include "aten/expression.h"
#include "aten/reduce/lower.h"
#include "base/views.h"

static fw_status infer_logsumexp(fw_plan *plan, const fw_arg *args) {
    const fw_tensor *self = plan->tensors;
    unsigned *axes = plan->state;
    FW_TRY(fw_check_dtype(plan, 0, FW_REALS));
    FW_TRY(fw_take_axes(plan, args, 1, self, axes));
    // PyTorch's result then depends on its release.
    if (*axes == 0 && self->rank > 0)
        return FW_REFUSE(plan, FW_ERROR_NOT_SUPPORTED, "`%s` names no axis", "dim");
    fw_describe_reduced(&plan->tensors[1], self, *axes, args[2].as.scalar.integer);
    plan->tensors[1].dtype =
        fw_is_integral(self->dtype) ? plan->context->default_dtype : self->dtype;
    return FW_OK;
}

// Shifting by the largest element keeps the exponentials from overflowing, unless that is infinite.
static fw_status lower_logsumexp(fw_plan *plan) {
    const unsigned axes = *(const unsigned *)plan->state;
    const fw_view self = fw_view_of(plan, 0);
    fw_view result = fw_view_of(plan, 1), shift, sum;
    const fw_dtype dtype = fw_compute_dtype(result.tensor.dtype);
    fw_expression e;
    if (plan->spans->count == 0)
        return fw_add_fill(plan, &result, fw_float(-INFINITY));
    FW_TRY(fw_make_reduced(plan, &self.tensor, axes, dtype, &shift));
    FW_TRY(fw_make_reduced(plan, &self.tensor, axes, dtype, &sum));
    fw_restride(&result.tensor, sum.tensor.rank, sum.tensor.sizes);
    FW_TRY(fw_add_reduction(plan, &(fw_reduction){axes, true, dtype, .reducer = FW_LARGEST},
                            (fw_view[]){self, shift}, 1, 1));
    const fw_arg zero = fw_arg_scalar(fw_float(0));
    FW_TRY(
        fw_add_inner(plan, "nan_to_num", FW_ARGS(fw_arg_view(&shift), zero, zero, zero), &shift));
    FW_TRY(fw_start_expression(&e, plan, dtype, FW_VIEWS(&self, &shift), 1));
    FW_TRY(fw_assign_sum(&e, &sum, FW_TERM(&e, exponential, 1, 0, fw_minus(&e, e.in[0], e.in[1])),
                         axes));
    FW_TRY(fw_start_expression(&e, plan, dtype, FW_VIEWS(&sum, &shift), 1));
    return fw_assign(&e, &result, fw_plus(&e, FW_TERM(&e, logarithm, 1, 0, e.in[0]), e.in[1]));
}

static fw_status infer_trace(fw_plan *plan, const fw_arg *args) {
    (void)args;
    FW_TRY(fw_check_dtype(plan, 0, FW_REAL_NUMBERS));
    FW_TRY(fw_check_rank(plan, 0, 2, 2));
    fw_view diagonal = fw_view_of(plan, 0);
    fw_take_diagonal(&diagonal);
    return fw_begin_delegate(plan, "sum", FW_ARGS(fw_arg_view(&diagonal)));
}

static const fw_driver logsumexp = {sizeof(unsigned), .overlap = FW_READS_COPIES,
                                    .dtypes = fw_takes_reals, .infer = infer_logsumexp,
                                    .lower = lower_logsumexp},
                       trace = {sizeof(fw_plan *), .overlap = FW_READS_COPIES,
                                .dtypes = fw_takes_numbers, .infer = infer_trace,
                                .lower = fw_lower_delegate};

#include "aten/reduce/derived.ops.h"
