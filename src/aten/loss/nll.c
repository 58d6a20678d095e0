// The negative log likelihood, of a batch or of a batch of images.
#include "engines/nll/nll.h"
#include "aten/loss/reduction.h"
#include "aten/lowering.h"
#include "base/layout.h"

static fw_status check_shapes(fw_plan *plan, fw_nll *state, fw_tensor *losses) {
    const bool images = *(const bool *)plan->overload->op->details;
    const int self = state->backward, target = self + 1, weight = self + 2;
    const fw_tensor *x = &plan->tensors[self];
    FW_TRY(fw_check_dtype(plan, self, FW_FLOATS));
    FW_TRY(fw_check_dtype(plan, target, 1 << FW_INT64 | !images << FW_UINT8));
    FW_TRY(fw_check_same_dtype(plan, weight, self));
    FW_TRY(fw_check_rank(plan, self, images ? 4 : 1, images ? 4 : 2));
    const int64_t classes = x->sizes[x->rank > 1];
    losses->dtype = x->dtype;
    losses->rank = x->rank - 1;
    for (int axis = 0; axis < losses->rank; axis++)
        losses->sizes[axis] = x->sizes[axis + (axis > 0)];
    if (x->rank > 1 || plan->tensors[target].rank != 1 || plan->spans[target].count != 1)
        FW_TRY(fw_check_shape(plan, target, losses));
    if (fw_is_given(plan, weight))
        FW_TRY(fw_check_shape(plan, weight, &(fw_tensor){.rank = 1, .sizes = {classes}}));
    losses->rank = state->reduces ? 0 : losses->rank;
    fw_set_contiguous_strides(losses);
    return FW_OK;
}

static fw_status infer(fw_plan *plan, const fw_arg *args) {
    fw_nll *state = plan->state;
    fw_tensor *result = &plan->tensors[plan->input_count], losses;
    state->backward = plan->overload->output_count == 1;
    state->ignored = args[state->backward + 4].as.scalar.integer;
    fw_loss_reduction reduction = FW_NO_REDUCTION;
    FW_TRY(fw_take_reduction(plan, args, &reduction));
    state->averages = reduction == FW_MEAN_REDUCTION;
    state->reduces = reduction != FW_NO_REDUCTION || plan->tensors[state->backward].rank == 1;
    FW_TRY(check_shapes(plan, state, state->backward ? &losses : result));
    if (!state->backward) {
        result[1].dtype = result->dtype;
        result[1].rank = 0;
        return FW_OK;
    }
    FW_TRY(fw_check_same_dtype(plan, 0, 1));
    FW_TRY(fw_check_same_dtype(plan, 4, 1));
    if (!state->reduces || plan->tensors[0].rank != 1 || plan->spans[0].count != 1)
        FW_TRY(fw_check_shape(plan, 0, &losses));
    if (plan->spans[4].count != 1)
        return FW_REFUSE(plan, FW_ERROR_PARAMETER, "`%s` must have one element", "total_weight");
    fw_copy_shape(result, &plan->tensors[1]);
    if (result->rank == 4 && fw_is_contiguous(&plan->tensors[1]))
        fw_set_preserved_strides(result, &plan->tensors[1]);
    else
        fw_set_contiguous_strides(result);
    // PyTorch's backward would write out of bounds for some targets.
    plan->raises = FW_EXCEPTION_INDEX;
    return FW_OK;
}

static fw_status lower(fw_plan *plan) {
    fw_nll *state = plan->state;
    if (state->backward) {
        const fw_view result = fw_view_of(plan, plan->input_count);
        FW_TRY(fw_add_fill(plan, &result, fw_int(0)));
    }
    return fw_add_node(plan, fw_schedule_nll, state);
}

static const fw_driver driver = {.state_size = sizeof(fw_nll),
                                 .overlap = FW_READS_COPIES,
                                 .dtypes = fw_takes_floats,
                                 .infer = infer,
                                 .lower = lower};

#include "aten/loss/nll.ops.h"
