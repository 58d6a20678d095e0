#include "aten/norm/parameters.h"

#include <inttypes.h>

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
