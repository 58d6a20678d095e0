// Checks that many operators make on their arguments.
#pragma once

#include "aten/plan.h"
#include "base/dtype.h"

// `tensor` is an index into the plan's tensors, and `parameter` one into its arguments.

fw_status fw_check_dtype(const fw_plan *plan, int tensor, unsigned allowed);

fw_status fw_check_same_dtype(const fw_plan *plan, int tensor, int model);

static inline fw_status fw_refuse_scalar(const fw_plan *plan, const char *name, fw_dtype dtype) {
    return FW_REFUSE(plan, FW_ERROR_VALUE, "`%s` does not fit in %s", name, fw_dtype_name(dtype));
}

fw_status fw_check_rank(const fw_plan *plan, int tensor, int least, int most);

// No axis from `first_axis` on may be empty.
fw_status fw_check_not_empty(const fw_plan *plan, int tensor, int first_axis);

fw_status fw_check_shape(const fw_plan *plan, int tensor, const fw_tensor *wanted);
fw_status fw_check_broadcasts(const fw_plan *plan, int tensor, const fw_tensor *shape);
fw_status fw_check_sizes(const fw_plan *plan, int tensor, int rank, const int64_t *sizes);

// Copies a list of `count` ints, each from `least` to `most`. If `repeats`, one may stand for all.
typedef struct {
    int count;
    int64_t least, most;
    bool repeats;
} fw_list_rule;

fw_status fw_take_ints(const fw_plan *plan, const fw_arg *args, int parameter, fw_list_rule rule,
                       int64_t *values);

fw_status fw_take_int(const fw_plan *plan, const fw_arg *args, int parameter, int64_t least,
                      int64_t most, int64_t *value);

// An axis of `tensor`, counted from the end if it is negative. A tensor of rank 0 has the axis 0.
fw_status fw_wrap_axis(const fw_plan *plan, const char *name, int64_t given,
                       const fw_tensor *tensor, int *axis);

// An int or a list of distinct axes of `tensor`, as a bit for each. None gives no bit.
fw_status fw_take_axes(const fw_plan *plan, const fw_arg *args, int parameter,
                       const fw_tensor *tensor, unsigned *axes);

// The argument of this name, or NULL if the operator has no such parameter or it is none.
const fw_arg *fw_named_argument(const fw_plan *plan, const fw_arg *args, fw_name name);

static inline bool fw_text_is(const fw_arg *arg, const char *text) {
    return arg->kind == FW_ARG_TEXT && arg->as.text.length == strlen(text) &&
           memcmp(arg->as.text.characters, text, strlen(text)) == 0;
}

// Marks the outputs that an `output_mask` declines as absent.
fw_status fw_apply_output_mask(fw_plan *plan, const fw_arg *args, int parameter);

// A contiguous output.
void fw_describe_output(fw_plan *plan, int output, fw_dtype dtype, int rank, const int64_t *sizes);

enum {
    FW_SINGLES = FW_FLOATS & ~(1 << FW_FLOAT64), // The floats that are computed in float32.
    FW_FULL_FLOATS = 1 << FW_FLOAT32 | 1 << FW_FLOAT64,
    FW_REAL_NUMBERS = FW_INTEGERS | FW_FLOATS,
};

// For a driver's `dtypes`.
unsigned fw_takes_singles(const fw_operator *op);
unsigned fw_takes_floats(const fw_operator *op);
unsigned fw_takes_full_floats(const fw_operator *op);
unsigned fw_takes_numbers(const fw_operator *op);
unsigned fw_takes_reals(const fw_operator *op);
unsigned fw_takes_any_dtype(const fw_operator *op);

// Gives `result` the dtype, rank and sizes of `model`.
static inline void fw_copy_shape(fw_tensor *result, const fw_tensor *model) {
    result->dtype = model->dtype;
    result->rank = model->rank;
    for (int axis = 0; axis < model->rank; axis++)
        result->sizes[axis] = model->sizes[axis];
}
