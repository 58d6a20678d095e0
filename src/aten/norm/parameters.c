#include "aten/norm/parameters.h"

#include <inttypes.h>

#include "base/layout.h"

fw_status fw_parameter_dtype(const fw_plan *plan, int input, int first, int last, fw_dtype *dtype) {
    FW_TRY(fw_check_dtype(plan, input, FW_FLOATS));
    const fw_dtype own = *dtype = plan->tensors[input].dtype;
    while (first <= last && !fw_is_given(plan, first))
        first++;
    for (int i = first; i <= last; i++) {
        FW_TRY(fw_check_dtype(plan, i, 1U << own | 1U << fw_compute_dtype(own)));
        FW_TRY(fw_check_same_dtype(plan, i, first));
        *dtype = plan->tensors[first].dtype;
    }
    return FW_OK;
}

fw_status fw_check_counts(const fw_plan *plan, int first, int last, int64_t count) {
    for (int i = first; i <= last; i++)
        if (fw_is_given(plan, i) && plan->spans[i].count != count)
            return FW_REFUSE(plan, FW_ERROR_PARAMETER,
                             "`%s` has %" PRId64 " elements, not %" PRId64, plan->tensor_names[i],
                             plan->spans[i].count, count);
    return FW_OK;
}

void fw_describe_output(fw_plan *plan, int output, fw_dtype dtype, int rank, const int64_t *sizes) {
    fw_tensor *result = &plan->tensors[plan->input_count + output];
    result->dtype = dtype;
    result->rank = rank;
    for (int axis = 0; axis < rank; axis++)
        result->sizes[axis] = sizes[axis];
    fw_set_contiguous_strides(result);
}

fw_status fw_apply_output_mask(fw_plan *plan, const fw_arg *args, int parameter) {
    int64_t wanted[3];
    FW_TRY(fw_take_ints(plan, args, parameter, (fw_list_rule){3, 0, 1, false}, wanted));
    for (int i = 0; i < 3; i++) {
        fw_tensor *result = &plan->tensors[plan->input_count + i];
        if (!wanted[i]) {
            fw_describe_output(plan, i, result->dtype, 1, (int64_t[]){0});
            result->flags = FW_TENSOR_ABSENT;
        }
    }
    return FW_OK;
}
