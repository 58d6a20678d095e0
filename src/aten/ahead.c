#include "aten/ahead.h"

#include "aten/hazards.h"
#include "aten/lowering.h"
#include "base/dtype.h"
#include "base/layout.h"

fw_status fw_read_ahead(fw_plan *plan, int tensor, const fw_arg *arg, fw_tensor *input) {
    enum { FEW = 1 << 16 };
    const fw_span *span = &plan->spans[tensor];
    const char *name = plan->tensor_names[tensor];
    if (plan->context->for_device)
        return FW_REFUSE(
            plan, FW_ERROR_NOT_SUPPORTED,
            "the result's size depends on `%s`, which cannot be read on a device or in a graph",
            name);
    FW_TRY(fw_check_pointer(plan, tensor, arg->as.tensor->data));
    if (fw_is_inflated(span->count, span->end - span->begin, FEW))
        return FW_REFUSE(plan, FW_ERROR_NOT_SUPPORTED, "`%s` repeats too few elements too often",
                         name);
    plan->context->depends_on_data = true;
    fw_copy_descriptor(input, &plan->tensors[tensor]);
    input->data = arg->as.tensor->data;
    input->flags = 0;
    return FW_OK;
}

fw_status fw_find_ends_ahead(const fw_plan *plan, const fw_tensor *integers, int64_t *least,
                             int64_t *most) {
    int64_t ends[2];
    const fw_dtype dtype = integers->dtype;
    const fw_tensor low = {ends, .dtype = dtype}, high = {ends + 1, .dtype = dtype};
    FW_TRY(
        fw_call_ahead(plan, "aminmax.out",
                      FW_ARGS(fw_arg_tensor(integers), fw_arg_tensor(&low), fw_arg_tensor(&high))));
    *least = fw_load_scalar(dtype, low.data).integer;
    *most = fw_load_scalar(dtype, high.data).integer;
    return FW_OK;
}

fw_status fw_keep_in_plan(fw_plan *plan, fw_tensor *tensor) {
    fw_set_contiguous_strides(tensor);
    tensor->flags = 0;
    return fw_plan_allocate(plan, fw_element_count(tensor) * fw_size_of(tensor->dtype),
                            &tensor->data);
}

fw_view fw_kept_view(const fw_tensor *tensor) {
    return (fw_view){*tensor, {FW_CONSTANT, FW_NO_ITEM, .fixed = tensor->data}};
}
