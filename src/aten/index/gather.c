// index_select and gather: indexing along one axis.
#include "aten/arguments.h"
#include "aten/index/indices.h"

enum { SELF, INDEX, RESULT };

typedef struct {
    int axis;
} gather_state;

// Only gather has a fourth parameter.
static bool selects_slices(const fw_plan *plan) { return plan->overload->parameter_count == 3; }

static fw_status infer(fw_plan *plan, const fw_arg *args) {
    gather_state *state = plan->state;
    const fw_tensor *self = &plan->tensors[SELF];
    fw_tensor *result = &plan->tensors[RESULT];
    FW_TRY(fw_wrap_axis(plan, "dim", args[1].as.scalar.integer, self, &state->axis));
    FW_TRY(fw_check_dtype(plan, INDEX, FW_INDEX_DTYPES));
    if (selects_slices(plan)) {
        FW_TRY(fw_check_rank(plan, INDEX, 0, 1));
        if (self->rank == 0 && plan->spans[INDEX].count != 1)
            return FW_REFUSE(plan, FW_ERROR_PARAMETER,
                             "`%s` must have one element if `self` has rank 0", "index");
        fw_copy_shape(result, self);
        result->sizes[state->axis] = plan->spans[INDEX].count;
    } else {
        if (plan->spans[INDEX].count > 0)
            FW_TRY(fw_check_fits_within(plan, INDEX, SELF, state->axis));
        fw_copy_shape(result, &plan->tensors[INDEX]);
        result->dtype = self->dtype;
    }
    fw_set_contiguous_strides(result);
    fw_end_index_inference(plan);
    return FW_OK;
}

static fw_status lower(fw_plan *plan) {
    const int axis = ((const gather_state *)plan->state)->axis;
    fw_view views[FW_TAKE_OPERANDS] = {
        fw_vector_view(plan, SELF),
        fw_vector_view(plan, INDEX), [FW_TAKE_RESULT] = fw_vector_view(plan, RESULT)};
    fw_tensor *source = &views[FW_TAKE_SOURCE].tensor;
    const fw_tensor *result = &views[FW_TAKE_RESULT].tensor;
    fw_take take = {1, .scales = {fw_scale_along(source, axis, false, &plan->tensors[INDEX])}};
    fw_copy_shape(source, result);
    source->strides[axis] = 0;
    if (selects_slices(plan))
        fw_lay_along(&views[FW_TAKE_INDEX], result, axis);
    return fw_add_take(plan, &take, views);
}

static const fw_driver driver = {.state_size = sizeof(gather_state),
                                 .takes_misaligned = true,
                                 .overlap = FW_CHECKS_ALIASES,
                                 .dtypes = fw_takes_any_dtype,
                                 .infer = infer,
                                 .lower = lower};

#include "aten/index/gather.ops.h"
