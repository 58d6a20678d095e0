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
    fw_plan **inner = (fw_plan **)plan->state;
    FW_TRY(fw_begin_inner(plan, overload->name, passed, count, inner));
    fw_copy_descriptor(&plan->tensors[plan->input_count], fw_result_of(*inner));
    return FW_OK;
}

static fw_status lower(fw_plan *plan) {
    fw_plan *inner = *(fw_plan **)plan->state;
    fw_view outputs[FW_MAX_OUTPUTS];
    fw_take_view(&outputs[0], plan, plan->input_count);
    for (int i = 1; i < inner->overload->output_count; i++) {
        fw_copy_descriptor(&outputs[i].tensor, fw_result_of(inner) + i);
        FW_TRY(fw_new_temporary(fw_program_of(plan), &outputs[i]));
    }
    return fw_finish_inner(inner, outputs);
}

// clang-format off
#define DRIVER(misaligned)                                                                         \
    {sizeof(fw_plan *), .takes_misaligned = (misaligned), .dtypes = dtypes, .infer = infer,        \
     .lower = lower}
// clang-format on
static const fw_driver norm = DRIVER(true), pool = DRIVER(false);

#include "aten/composite/first_result.ops.h"
