// Operators whose indices count elements in row-major order: of the whole tensor, or of a plane.
#include "aten/arguments.h"
#include "aten/index/putting.h"
#include "base/views.h"

enum { SELF, INDEX, SOURCE };

static fw_status check_index(const fw_plan *plan) {
    FW_TRY(fw_check_dtype(plan, INDEX, 1 << FW_INT64));
    if (plan->spans[SELF].count == 0 && plan->spans[INDEX].count > 0)
        return FW_REFUSE(plan, FW_ERROR_VALUE, "`%s` is empty, so no index is in range", "self");
    return FW_OK;
}

static fw_status infer_take(fw_plan *plan, const fw_arg *args) {
    const fw_tensor *index = &plan->tensors[INDEX];
    (void)args;
    FW_TRY(check_index(plan));
    fw_describe_output(plan, 0, plan->tensors[SELF].dtype, index->rank, index->sizes);
    fw_end_index_inference(plan);
    return FW_OK;
}

static fw_status lower_take(fw_plan *plan) {
    fw_view views[FW_TAKE_OPERANDS] = {
        fw_view_of(plan, SELF),
        fw_view_of(plan, INDEX), [FW_TAKE_RESULT] = fw_view_of(plan, plan->input_count)};
    fw_view *source = &views[FW_TAKE_SOURCE];
    FW_TRY(fw_reshape_input(plan, source, 1, &plan->spans[SELF].count));
    fw_take take = {1, .scales = {fw_scale_along(&source->tensor, 0, true, &plan->tensors[INDEX])}};
    source->tensor.rank = 0;
    fw_expand(source, fw_result_of(plan));
    return fw_add_take(plan, &take, views);
}

// The put would inspect a copy of the index only after the result had been started.
static fw_status inspect_if_copied(fw_plan *plan, const fw_putting *put) {
    return put->index.origin.source == FW_TEMPORARY
               ? fw_inspect_index(plan, INDEX, put->target.tensor.sizes[put->how.axis],
                                  put->how.wraps)
               : FW_OK;
}

static fw_status infer_put(fw_plan *plan, const fw_arg *args) {
    const bool accumulates = *(bool *)plan->state = args[3].as.scalar.integer;
    FW_TRY(check_index(plan));
    FW_TRY(fw_check_dtype(plan, SELF, accumulates ? FW_REALS : FW_ANY_DTYPE));
    FW_TRY(fw_check_same_dtype(plan, SOURCE, SELF));
    if (plan->spans[SOURCE].count != plan->spans[INDEX].count)
        return FW_REFUSE(plan, FW_ERROR_PARAMETER,
                         "`%s` and `index` differ in their number of elements", "source");
    fw_copy_shape(&plan->tensors[plan->input_count], &plan->tensors[SELF]);
    fw_set_preserved_strides(&plan->tensors[plan->input_count], &plan->tensors[SELF]);
    fw_end_index_inference(plan);
    return FW_OK;
}

static fw_status lower_put(fw_plan *plan) {
    const fw_view self = fw_view_of(plan, SELF);
    fw_putting put = {fw_plain_put(0, *(const bool *)plan->state ? FW_ADD : FW_REPLACE),
                      .index = fw_view_of(plan, INDEX), .source = fw_view_of(plan, SOURCE)};
    put.how.wraps = true;
    FW_TRY(fw_reshape_input(plan, &put.index, 1, &plan->spans[INDEX].count));
    FW_TRY(fw_reshape_input(plan, &put.source, 1, &plan->spans[INDEX].count));
    FW_TRY(fw_reshape_output(plan, plan->input_count, 1, &plan->spans[SELF].count, &put.target));
    FW_TRY(inspect_if_copied(plan, &put));
    fw_view start = put.target;
    fw_restride(&start.tensor, self.tensor.rank, self.tensor.sizes);
    if (plan->overload->form != FW_IN_PLACE || plan->substitutes)
        FW_TRY(fw_add_copy(plan, &start, &self));
    return fw_add_put(plan, &put);
}

static int plane_axes(const fw_plan *plan) { return *(const int *)plan->overload->op->details; }

static fw_status infer_unpool(fw_plan *plan, const fw_arg *args) {
    const int axes = plane_axes(plan);
    const fw_tensor *self = &plan->tensors[SELF];
    fw_tensor *result = &plan->tensors[plan->input_count];
    int64_t unused[3];
    FW_TRY(fw_check_dtype(plan, SELF, FW_FLOATS));
    FW_TRY(fw_check_dtype(plan, INDEX, 1 << FW_INT64));
    FW_TRY(fw_check_rank(plan, SELF, axes + 1, axes + 2));
    FW_TRY(fw_check_not_empty(plan, SELF, 1));
    FW_TRY(fw_check_shape(plan, INDEX, self));
    fw_copy_shape(result, self);
    FW_TRY(fw_take_ints(plan, args, 2, (fw_list_rule){axes, 1, INT32_MAX, false},
                        result->sizes + self->rank - axes));
    if (axes == 3) {
        FW_TRY(fw_take_ints(plan, args, 3, (fw_list_rule){axes, 1, INT64_MAX, false}, unused));
        FW_TRY(
            fw_take_ints(plan, args, 4, (fw_list_rule){axes, INT64_MIN, INT64_MAX, false}, unused));
    }
    fw_set_suggested_strides(result, axes == 2 && self->rank == 4 ? self : NULL);
    fw_end_index_inference(plan);
    return FW_OK;
}

// Gives the sizes of a tensor whose plane is one axis, and returns that axis.
static int flatten_plane(const fw_plan *plan, const fw_tensor *tensor, int64_t *sizes) {
    const int first = tensor->rank - plane_axes(plan);
    memcpy(sizes, tensor->sizes, tensor->rank * sizeof *sizes);
    for (int axis = first + 1; axis < tensor->rank; axis++)
        sizes[first] *= sizes[axis];
    return first;
}

static fw_status lower_unpool(fw_plan *plan) {
    int64_t sizes[FW_MAX_RANK];
    const int axis = flatten_plane(plan, &plan->tensors[SELF], sizes);
    fw_putting put = {fw_plain_put(axis, FW_REPLACE), .index = fw_view_of(plan, INDEX),
                      .source = fw_view_of(plan, SELF)};
    FW_TRY(fw_reshape_input(plan, &put.source, axis + 1, sizes));
    FW_TRY(fw_reshape_input(plan, &put.index, axis + 1, sizes));
    flatten_plane(plan, fw_result_of(plan), sizes);
    FW_TRY(fw_reshape_output(plan, plan->input_count, axis + 1, sizes, &put.target));
    FW_TRY(inspect_if_copied(plan, &put));
    FW_TRY(fw_add_fill(plan, &put.target, fw_int(0)));
    return fw_add_put(plan, &put);
}

// clang-format off
#define DRIVER(name, takes, in_place)                                                              \
    {sizeof(bool), .updates_self = (in_place), .overlap = FW_CHECKS_ALIASES, .dtypes = (takes),    \
     .infer = infer_##name, .lower = lower_##name}
// clang-format on
static const fw_driver take = DRIVER(take, fw_takes_any_dtype, false),
                       put = DRIVER(put, fw_takes_any_dtype, true),
                       unpool = DRIVER(unpool, fw_takes_floats, false);

#include "aten/index/flat.ops.h"
