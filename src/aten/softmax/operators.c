// Softmax and its logarithm, forward and backward.
#include "aten/arguments.h"
#include "aten/lowering.h"
#include "base/layout.h"
#include "engines/softmax/softmax.h"

static fw_status infer(fw_plan *plan, const fw_arg *args) {
    const int inputs = plan->input_count;
    const fw_tensor *x = &plan->tensors[0];
    FW_TRY(fw_check_dtype(plan, 0, FW_FLOATS));
    FW_TRY(fw_wrap_axis(plan, "dim", args[inputs].as.scalar.integer, x,
                        &((fw_softmax *)plan->state)->axis));
    if (inputs == 1 ? args[2].as.scalar.integer : args[3].as.dtype != x->dtype)
        return FW_REFUSE(plan, FW_ERROR_TYPE, "`%s` cannot change the dtype",
                         inputs == 1 ? "half_to_float" : "input_dtype");
    FW_TRY(fw_check_same_dtype(plan, inputs - 1, 0));
    // PyTorch's backward would read past a smaller one.
    plan->raises = FW_EXCEPTION_RUNTIME;
    FW_TRY(fw_check_shape(plan, inputs - 1, x));
    fw_copy_shape(&plan->tensors[inputs], x);
    fw_set_contiguous_strides(&plan->tensors[inputs]);
    return FW_OK;
}

// With nothing to convert or exponentiate, PyTorch runs at the memory's speed across lines. On
// those whose elements are whole pages apart, that is slow enough to hide one of the two. Along
// lines, its bits vary with the number of threads.
static bool prefers_torch(const fw_job *job, const fw_softmax *what) {
    enum { FEW = 256, MANY = 32768, LONG = 32 };
    const fw_tensor *x = job->tensors;
    const int axis = what->axis;
    if (job->tier == FW_TIER_PORTABLE)
        return job->spans[0].count > FEW;
    if (job->input_count == 1 || job->spans[0].count <= MANY || axis == x->rank - 1 ||
        x->strides[axis] == 1 || x->sizes[axis] < LONG)
        return false;
    const bool crowded = job->tensors[2].strides[axis] * fw_size_of(x->dtype) % FW_SET_PERIOD == 0;
    return what->of_log + fw_is_half(x->dtype) <= crowded;
}

static fw_status lower(fw_plan *plan) {
    fw_softmax *what = plan->state;
    const fw_job *job = NULL;
    what->of_log = *(const bool *)plan->overload->op->details;
    FW_TRY(fw_add_node(plan, fw_schedule_softmax, what, &job));
    plan->prefers_torch = prefers_torch(job, what);
    return FW_OK;
}

static const fw_driver driver = {.state_size = sizeof(fw_softmax),
                                 .overlap = FW_READS_COPIES,
                                 .dtypes = fw_takes_floats,
                                 .infer = infer,
                                 .lower = lower};

#include "aten/softmax/operators.ops.h"
