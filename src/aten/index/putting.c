#include "aten/index/putting.h"

// The indices are the second tensor of every such operator.
static const char *index_name(const fw_plan *plan) { return plan->tensor_names[1]; }

fw_status fw_start_from_self(fw_plan *plan) {
    const fw_view self = fw_view_of(plan, 0), result = fw_view_of(plan, plan->input_count);
    return plan->overload->form == FW_IN_PLACE ? FW_OK : fw_add_copy(plan, &result, &self);
}

fw_status fw_sort_index(fw_plan *plan, const fw_view *index, fw_view *sorted) {
    const int64_t count = fw_element_count(&index->tensor);
    fw_view keys = *index;
    // Only a copy is sure to come out in order, since another thread may change the indices.
    if (keys.origin.source == FW_TEMPORARY)
        FW_TRY(fw_make_dense(plan, FW_INT64, &keys));
    else
        FW_TRY(fw_copy_to_temporary(plan, FW_INT64, &keys));
    fw_reshape(&keys, 1, &count);
    for (int i = 0; i < 2; i++)
        FW_TRY(fw_make_temporary(plan, FW_INT64, 1, &count, &sorted[i]));
    return fw_add_inner(plan, "sort",
                        FW_ARGS(fw_arg_view(&keys), fw_arg_int(0), fw_arg_bool(false)), sorted);
}

fw_status fw_add_row_sums(fw_plan *plan, fw_put how, const fw_view *views) {
    const char *const names[] = {"source", index_name(plan), "out", "out", "out", "out"};
    return fw_add_node_on(
        plan, &(fw_node_request){fw_schedule_row_sums, &how, views, names, FW_ROWS_TARGET, 1});
}

static fw_status put_rows(fw_plan *plan, const fw_putting *put) {
    fw_view views[] = {put->source, put->index, [FW_ROWS_WEIGHTS] = fw_no_operand(), put->target};
    for (int axis = 0; axis < put->index.tensor.rank; axis++)
        if (axis != put->how.axis)
            views[FW_ROWS_INDEX].tensor.sizes[axis] = 1;
    FW_TRY(fw_sort_index(plan, &views[FW_ROWS_INDEX], &views[FW_ROWS_SORTED]));
    return fw_add_row_sums(plan, put->how, views);
}

static fw_status add_node(fw_plan *plan, const fw_putting *put, fw_move combination,
                          const fw_view *source, const fw_view *target) {
    const char *const names[] = {"source", index_name(plan), "out"};
    const fw_view views[] = {*source, put->index, *target};
    fw_put how = put->how;
    how.combination = combination;
    return fw_add_node_on(plan, &(fw_node_request){fw_schedule_put, &how, views, names, 2, 1});
}

static fw_status put_number(fw_plan *plan, const fw_putting *put, fw_move combination,
                            fw_scalar number, const fw_view *target) {
    fw_view source;
    FW_TRY(fw_new_constant(fw_program_of(plan), target->tensor.dtype, number, &source));
    fw_expand(&source, &put->index.tensor);
    return add_node(plan, put, combination, &source, target);
}

static fw_scalar identity_of(fw_move combination, fw_dtype dtype) {
    const double identity = fw_identity_of(combination);
    const fw_dtype_traits *traits = fw_traits_of(dtype);
    if (!fw_is_integral(dtype) || combination < FW_MAXIMUM)
        return fw_float(identity);
    const int64_t most = INT64_MAX >> (63 - traits->digits);
    return fw_int(combination == FW_MINIMUM ? most : (-most - 1) * traits->is_signed);
}

// Integers are rounded down.
static fw_status divide_by_counts(fw_plan *plan, const fw_putting *put) {
    const fw_tensor *target = &put->target.tensor;
    fw_view counts;
    FW_TRY(fw_make_temporary(plan, FW_INT64, target->rank, target->sizes, &counts));
    FW_TRY(fw_add_fill(plan, &counts, fw_int(!put->how.overwrites)));
    FW_TRY(put_number(plan, put, FW_ADD, fw_int(1), &counts));
    FW_TRY(fw_add_inner(plan, "clamp_min", FW_ARGS(fw_arg_view(&counts), fw_arg_int(1)), &counts));
    const bool whole = fw_is_integral(target->dtype);
    FW_TRY(fw_make_dense(plan, whole ? FW_INT64 : target->dtype, &counts));
    return fw_add_inner(plan, whole ? "floor_divide" : "div.Tensor",
                        FW_ARGS(fw_arg_view(&put->target), fw_arg_view(&counts)), &put->target);
}

static fw_status put_elements(fw_plan *plan, fw_putting *put) {
    const fw_put *how = &put->how;
    fw_view *source = &put->source;
    if (how->alpha != 1 || source->tensor.dtype != put->target.tensor.dtype)
        FW_TRY(fw_copy_to_temporary(plan, put->target.tensor.dtype, source));
    if (how->alpha != 1)
        FW_TRY(fw_add_inner(plan, "mul.Scalar",
                            FW_ARGS(fw_arg_view(source), fw_arg_scalar(put->alpha)), source));
    if (how->overwrites)
        FW_TRY(put_number(plan, put, FW_REPLACE,
                          identity_of(how->combination, source->tensor.dtype), &put->target));
    FW_TRY(add_node(plan, put, how->combination, source, &put->target));
    return how->averages ? divide_by_counts(plan, put) : FW_OK;
}

// Halves are combined in a float32 copy, in which offsets must mean the same.
static fw_status put_widened(fw_plan *plan, fw_putting *put) {
    const fw_view given = put->whole ? *put->whole : put->target;
    fw_view wide = given;
    wide.tensor.dtype = FW_FLOAT32;
    if (!put->whole)
        fw_set_contiguous_strides(&wide.tensor);
    for (int axis = 0; axis < wide.tensor.rank; axis++)
        if (wide.tensor.strides[axis] < 0)
            return FW_REFUSE(plan, FW_ERROR_NOT_SUPPORTED,
                             "halves cannot be summed into `%s`, which has a negative stride",
                             "self");
    FW_TRY(fw_new_temporary(fw_program_of(plan), &wide));
    FW_TRY(fw_add_copy(plan, &wide, &given));
    put->target.tensor = put->whole ? put->target.tensor : wide.tensor;
    put->target.tensor.dtype = FW_FLOAT32;
    put->target.origin = wide.origin;
    FW_TRY(put_elements(plan, put));
    return fw_add_copy(plan, &given, &wide);
}

fw_status fw_add_put(fw_plan *plan, fw_putting *put) {
    const fw_tensor *tensors[] = {&put->source.tensor, &put->index.tensor, &put->target.tensor};
    if (fw_element_count(&put->index.tensor) == 0)
        return FW_OK;
    if (put->how.combination == FW_REPLACE)
        return put_elements(plan, put);
    if (!put->how.wraps && fw_suits_row_sums(tensors, put->how.axis))
        return put_rows(plan, put);
    return fw_is_half(put->target.tensor.dtype) ? put_widened(plan, put) : put_elements(plan, put);
}
