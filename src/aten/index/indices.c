#include "aten/index/indices.h"

void fw_end_index_inference(fw_plan *plan) {
    plan->raises = FW_EXCEPTION_LATE;
    if (fw_element_count(fw_result_of(plan)) == 0)
        fw_leave_to_torch(&plan->context->verdict, FW_NO_INDEX_IS_READ);
}

fw_view fw_vector_view(const fw_plan *plan, int tensor) {
    fw_view view;
    fw_take_view(&view, plan, tensor);
    if (view.tensor.rank == 0)
        fw_reshape(&view, 1, (int64_t[]){1});
    return view;
}

fw_status fw_check_fits_within(const fw_plan *plan, int index, int other, int exempt) {
    const fw_tensor *inner = &plan->tensors[index], *outer = &plan->tensors[other];
    bool fits = fw_max(inner->rank, 1) == fw_max(outer->rank, 1);
    for (int axis = 0; fits && axis < fw_max(inner->rank, 1); axis++)
        fits = axis == exempt ||
               (inner->rank ? inner->sizes[axis] : 1) <= (outer->rank ? outer->sizes[axis] : 1);
    return fits ? FW_OK
                : FW_REFUSE(plan, FW_ERROR_PARAMETER,
                            "`%s` has shape %s, which does not fit within `%s`, %s",
                            plan->tensor_names[index], fw_show_shape(inner).text,
                            plan->tensor_names[other], fw_show_shape(outer).text);
}

void fw_lay_along(fw_view *vector, const fw_tensor *shape, int axis) {
    const int64_t stride = vector->tensor.strides[0];
    vector->tensor.rank = shape->rank;
    for (int each = 0; each < shape->rank; each++) {
        vector->tensor.sizes[each] = shape->sizes[each];
        vector->tensor.strides[each] = each == axis ? stride : 0;
    }
}

fw_status fw_inspect_index(fw_plan *plan, int tensor, int64_t size, bool wraps) {
    const fw_view index = fw_view_of(plan, tensor);
    fw_index_scale scale = {0, wraps ? size : 0, size - 1, index.tensor.dtype == FW_INT64, 0};
    return fw_add_node_on(plan, &(fw_node_request){fw_schedule_inspection, &scale, &index,
                                                   &plan->tensor_names[tensor], 1, 0});
}

fw_status fw_add_take(fw_plan *plan, fw_take *take, fw_view *views) {
    const char *index = plan->tensor_names[plan->input_count - 1], *const names[] = {"self", index,
                                                                                     index, "out"};
    if (take->index_count == 1)
        views[FW_TAKE_SECOND_INDEX] = views[FW_TAKE_INDEX];
    return fw_add_node_on(plan, &(fw_node_request){fw_schedule_take, take, views, names, 3, 1});
}
