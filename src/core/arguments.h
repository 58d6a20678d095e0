// Checks that many operators make on their arguments.
#pragma once

#include "core/dtype.h"
#include "core/operator.h"

// Sets of dtypes.
enum {
    FW_FLOATS = 1 << FW_FLOAT16 | 1 << FW_BFLOAT16 | 1 << FW_FLOAT32 | 1 << FW_FLOAT64,
    FW_INTEGERS = 1 << FW_UINT8 | 1 << FW_INT8 | 1 << FW_INT16 | 1 << FW_INT32 | 1 << FW_INT64,
    FW_COMPLEXES = 1 << FW_COMPLEX64 | 1 << FW_COMPLEX128,
};

// `tensor` is an index into the plan's tensors, and `parameter` one into its arguments.

fw_status fw_check_dtype(const fw_plan *plan, int tensor, unsigned allowed);

fw_status fw_check_rank(const fw_plan *plan, int tensor, int least, int most);

// No axis from `first_axis` on may be empty.
fw_status fw_check_not_empty(const fw_plan *plan, int tensor, int first_axis);

fw_status fw_check_shape(const fw_plan *plan, int tensor, const fw_tensor *wanted);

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

// Gives `result` the dtype, rank and sizes of `model`.
static inline void fw_copy_shape(fw_tensor *result, const fw_tensor *model) {
    result->dtype = model->dtype;
    result->rank = model->rank;
    for (int axis = 0; axis < model->rank; axis++)
        result->sizes[axis] = model->sizes[axis];
}
