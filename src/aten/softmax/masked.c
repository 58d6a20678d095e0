// The softmax of the scores that a mask leaves. A line with none gives NaN.
#include "aten/softmax/masked.h"

#include <math.h>

#include "aten/arguments.h"
#include "aten/lowering.h"
#include "base/layout.h"

enum { SELF, MASK, RESULT };

typedef struct {
    fw_mask_type type;
    int axis;
} masked_state;

fw_status fw_take_mask_type(const fw_plan *plan, const fw_arg *args, int mask,
                            const fw_tensor *scores, fw_mask_type *type) {
    *type = FW_WHOLE_MASK;
    if (plan->tensors[mask].rank != 2 || scores->rank != 4)
        return fw_check_shape(plan, mask, scores);
    const fw_arg *given = fw_named_argument(plan, args, FW_NAME_mask_type);
    const int64_t number = given ? given->as.scalar.integer : FW_WHOLE_MASK, *sizes = scores->sizes;
    if ((number != FW_QUERIES_BY_KEYS && number != FW_BATCH_BY_KEYS) || sizes[2] != sizes[3])
        return FW_REFUSE(plan, FW_ERROR_PARAMETER,
                         "`%s` is a matrix, which needs a `mask_type` of 0 or 1 and square scores",
                         plan->tensor_names[mask]);
    *type = (fw_mask_type)number;
    const int64_t rows = sizes[*type == FW_BATCH_BY_KEYS ? 0 : 2];
    return fw_check_shape(plan, mask, &(fw_tensor){.rank = 2, .sizes = {rows, sizes[3]}});
}

fw_view fw_view_of_mask(const fw_plan *plan, int mask, fw_mask_type type) {
    fw_view view = fw_view_of(plan, mask);
    fw_tensor *own = &view.tensor;
    if (type == FW_BATCH_BY_KEYS) {
        own->rank = 4;
        own->sizes[3] = own->sizes[1];
        own->strides[3] = own->strides[1];
        own->strides[1] = own->strides[2] = 0;
    }
    for (int axis = 0; axis < own->rank; axis++)
        own->sizes[axis] = own->strides[axis] ? own->sizes[axis] : 1;
    return view;
}

fw_status fw_add_hiding(fw_plan *plan, const fw_view *to, const fw_view *from,
                        const fw_view *mask) {
    return fw_add_inner(
        plan, "masked_fill.Scalar",
        FW_ARGS(fw_arg_view(from), fw_arg_view(mask), fw_arg_scalar(fw_float(-INFINITY))), to);
}

static fw_status infer(fw_plan *plan, const fw_arg *args) {
    masked_state *state = plan->state;
    const fw_tensor *x = &plan->tensors[SELF];
    const fw_arg *dim = fw_named_argument(plan, args, FW_NAME_dim);
    FW_TRY(fw_check_dtype(plan, SELF, FW_FLOATS));
    FW_TRY(fw_check_dtype(plan, MASK, FW_BOOLS));
    FW_TRY(fw_take_mask_type(plan, args, MASK, x, &state->type));
    FW_TRY(fw_wrap_axis(plan, "dim", dim ? dim->as.scalar.integer : -1, x, &state->axis));
    fw_copy_shape(&plan->tensors[RESULT], x);
    fw_set_preserved_strides(&plan->tensors[RESULT], x);
    return FW_OK;
}

static fw_status lower(fw_plan *plan) {
    const masked_state *state = plan->state;
    const fw_view x = fw_view_of(plan, SELF), mask = fw_view_of_mask(plan, MASK, state->type),
                  result = fw_view_of(plan, RESULT);
    fw_view left;
    FW_TRY(fw_make_temporary(plan, x.tensor.dtype, x.tensor.rank, x.tensor.sizes, &left));
    FW_TRY(fw_add_hiding(plan, &left, &x, &mask));
    return fw_add_inner(plan, "_softmax",
                        FW_ARGS(fw_arg_view(&left), fw_arg_scalar(fw_int(state->axis)),
                                fw_arg_scalar(fw_bool(false))),
                        &result);
}

static const fw_driver driver = {
    .state_size = sizeof(masked_state), .dtypes = fw_takes_floats, .infer = infer, .lower = lower};

#include "aten/softmax/masked.ops.h"
