// kthvalue and the medians. Of equal elements, they pick as a stable sort would.
#include "engines/sort/rank.h"

#include "aten/arguments.h"
#include "aten/lowering.h"
#include "aten/reduce/lower.h"
#include "base/views.h"

static fw_status infer(fw_plan *plan, const fw_arg *args) {
    fw_selection *how = plan->state;
    const fw_tensor *self = &plan->tensors[FW_UNSORTED];
    const fw_arg *dim = fw_named_argument(plan, args, FW_NAME_dim);
    const bool keeps = dim && fw_named_argument(plan, args, FW_NAME_keepdim)->as.scalar.integer;
    *how = (fw_selection){.nans = *(const fw_nan_rule *)plan->overload->op->details};
    FW_TRY(fw_check_dtype(plan, FW_UNSORTED, FW_REAL_NUMBERS));
    if (dim)
        FW_TRY(fw_wrap_axis(plan, "dim", dim->as.scalar.integer, self, &how->axis));
    const int64_t length =
        dim && self->rank ? self->sizes[how->axis] : plan->spans[FW_UNSORTED].count;
    if (length == 0 || length > UINT32_MAX)
        return FW_REFUSE(plan, FW_ERROR_NOT_SUPPORTED,
                         "`%s` has no elements to choose from, or 2^32 or more", "self");
    int64_t ordinal = (length + 1) / 2;
    if (how->nans == FW_NANS_LAST)
        FW_TRY(fw_take_int(plan, args, 1, 1, length, &ordinal));
    how->rank = ordinal - 1;
    for (int i = 0; i < plan->overload->output_count; i++) {
        fw_tensor *result = &plan->tensors[plan->input_count + i];
        result->dtype = i ? FW_INT64 : self->dtype;
        fw_describe_reduced(result, self, dim ? 1U << how->axis : ~0U, keeps);
    }
    return FW_OK;
}

static fw_status lower(fw_plan *plan) {
    fw_selection *how = plan->state;
    fw_view views[FW_SORT_OPERANDS] = {fw_view_of(plan, FW_UNSORTED), fw_view_of(plan, FW_SORTED)};
    if (plan->tensor_count == FW_SORT_OPERANDS) {
        fw_take_view(&views[FW_POSITIONS], plan, FW_POSITIONS);
    } else {
        FW_TRY(fw_reshape_input(plan, views, 1, &plan->spans[FW_UNSORTED].count));
        FW_TRY(fw_make_temporary(plan, FW_INT64, 0, NULL, &views[FW_POSITIONS]));
    }
    fw_tensor kept = views->tensor;
    kept.sizes[how->axis] = 1;
    for (int i = FW_SORTED; i < FW_SORT_OPERANDS; i++)
        fw_restride(&views[i].tensor, kept.rank, kept.sizes);
    return fw_add_node_on(plan, &(fw_node_request){fw_schedule_selection, how, views, NULL, 1, 2});
}

static const fw_driver driver = {sizeof(fw_selection), .overlap = FW_CHECKS_ALIASES,
                                 .dtypes = fw_takes_numbers, .infer = infer, .lower = lower};

#include "aten/sort/rank.ops.h"
