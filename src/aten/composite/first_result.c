// Operators that are the first result of another, without what only its backward needs.
#include "aten/lowering.h"

static const fw_overload *inner_of(const fw_operator *op) { return fw_find_overload(op->details); }

static unsigned dtypes(const fw_operator *op) {
    return fw_operator_dtypes((size_t)inner_of(op)->index);
}

static fw_status infer(fw_plan *plan, const fw_arg *args) {
    const fw_overload *overload = inner_of(plan->overload->op);
    const size_t count = (size_t)overload->parameter_count;
    void *memory = NULL;
    FW_TRY(fw_plan_allocate(plan, plan->input_count * (int64_t)sizeof(fw_view), &memory));
    fw_view *views = memory;
    fw_arg passed[FW_MAX_PARAMETERS];
    for (size_t i = 0, tensor = 0; i < count; i++) {
        passed[i] = args[i];
        if (overload->op->parameters[i].kind == FW_ARG_TENSOR) {
            fw_take_view(&views[tensor], plan, (int)tensor);
            passed[i] = fw_arg_view(&views[tensor++]);
        }
    }
    return fw_begin_delegate(plan, overload->name, passed, count);
}

// clang-format off
#define DRIVER(misaligned)                                                                         \
    {sizeof(fw_plan *), .takes_misaligned = (misaligned), .dtypes = dtypes, .infer = infer,        \
     .lower = fw_lower_delegate}
// clang-format on
static const fw_driver norm = DRIVER(true), pool = DRIVER(false);

#include "aten/composite/first_result.ops.h"
