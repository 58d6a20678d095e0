#include "aten/arguments.h"

#include <inttypes.h>

#include "base/layout.h"

fw_status fw_check_dtype(const fw_plan *plan, int tensor, unsigned allowed) {
    const fw_dtype dtype = plan->tensors[tensor].dtype;
    return allowed >> dtype & 1 || !fw_is_given(plan, tensor)
               ? FW_OK
               : FW_REFUSE(plan, FW_ERROR_TYPE, "`%s` cannot be %s", plan->tensor_names[tensor],
                           fw_dtype_name(dtype));
}

fw_status fw_check_same_dtype(const fw_plan *plan, int tensor, int model) {
    const fw_dtype wanted = plan->tensors[model].dtype, given = plan->tensors[tensor].dtype;
    if (given != wanted && fw_is_given(plan, tensor))
        return FW_REFUSE(plan, FW_ERROR_TYPE, "`%s` is %s, but `%s` is %s",
                         plan->tensor_names[tensor], fw_dtype_name(given),
                         plan->tensor_names[model], fw_dtype_name(wanted));
    return FW_OK;
}

fw_status fw_check_rank(const fw_plan *plan, int tensor, int least, int most) {
    const int rank = plan->tensors[tensor].rank;
    if (rank >= least && rank <= most)
        return FW_OK;
    if (least == most)
        return FW_REFUSE(plan, FW_ERROR_PARAMETER, "`%s` has rank %d, not %d",
                         plan->tensor_names[tensor], rank, least);
    return FW_REFUSE(plan, FW_ERROR_PARAMETER, "`%s` has rank %d, not %d to %d",
                     plan->tensor_names[tensor], rank, least, most);
}

fw_status fw_check_not_empty(const fw_plan *plan, int tensor, int first_axis) {
    for (int axis = first_axis; axis < plan->tensors[tensor].rank; axis++)
        if (plan->tensors[tensor].sizes[axis] == 0)
            return FW_REFUSE(plan, FW_ERROR_VALUE, "size %d of `%s` is 0, but must be positive",
                             axis, plan->tensor_names[tensor]);
    return FW_OK;
}

fw_status fw_check_shape(const fw_plan *plan, int tensor, const fw_tensor *wanted) {
    const fw_tensor *given = &plan->tensors[tensor];
    return fw_same_shape(given, wanted)
               ? FW_OK
               : FW_REFUSE(plan, FW_ERROR_PARAMETER, "`%s` has shape %s, not %s",
                           plan->tensor_names[tensor], fw_show_shape(given).text,
                           fw_show_shape(wanted).text);
}

fw_status fw_check_broadcasts(const fw_plan *plan, int tensor, const fw_tensor *shape) {
    fw_tensor both;
    fw_copy_shape(&both, shape);
    if (fw_broadcast(&both, &plan->tensors[tensor]) && fw_same_shape(&both, shape))
        return FW_OK;
    return FW_REFUSE(plan, FW_ERROR_PARAMETER, "`%s` has shape %s, which does not broadcast to %s",
                     plan->tensor_names[tensor], fw_show_shape(&plan->tensors[tensor]).text,
                     fw_show_shape(shape).text);
}

static fw_status check_range(const fw_plan *plan, int parameter, const char *verb, int64_t value,
                             int64_t least, int64_t most) {
    if (value >= least && value <= most)
        return FW_OK;
    return FW_REFUSE(plan, FW_ERROR_VALUE, "`%s` %s %" PRId64 ", but the %s allowed is %" PRId64,
                     plan->overload->op->parameters[parameter].name, verb, value,
                     value < least ? "least" : "most", value < least ? least : most);
}

fw_status fw_check_sizes(const fw_plan *plan, int tensor, int rank, const int64_t *sizes) {
    fw_tensor wanted = {.rank = rank};
    memcpy(wanted.sizes, sizes, rank * sizeof *sizes);
    return fw_check_shape(plan, tensor, &wanted);
}

fw_status fw_take_ints(const fw_plan *plan, const fw_arg *args, int parameter, fw_list_rule rule,
                       int64_t *values) {
    const size_t given = args[parameter].as.ints.count;
    if (given != (size_t)rule.count && !(rule.repeats && given == 1))
        return FW_REFUSE(plan, FW_ERROR_PARAMETER, "`%s` has %zu sizes, not %d",
                         plan->overload->op->parameters[parameter].name, given, rule.count);
    for (int i = 0; i < rule.count; i++) {
        values[i] = args[parameter].as.ints.values[given == 1 ? 0 : i];
        FW_TRY(check_range(plan, parameter, "holds", values[i], rule.least, rule.most));
    }
    return FW_OK;
}

fw_status fw_take_int(const fw_plan *plan, const fw_arg *args, int parameter, int64_t least,
                      int64_t most, int64_t *value) {
    *value = args[parameter].as.scalar.integer;
    return check_range(plan, parameter, "is", *value, least, most);
}

fw_status fw_wrap_axis(const fw_plan *plan, const char *name, int64_t given,
                       const fw_tensor *tensor, int *axis) {
    const int64_t rank = fw_max(tensor->rank, 1);
    if (given < -rank || given >= rank)
        return FW_REFUSE(plan, FW_ERROR_VALUE, "`%s` names axis %" PRId64 " of a tensor of rank %d",
                         name, given, tensor->rank);
    *axis = (int)(given < 0 ? given + rank : given);
    return FW_OK;
}

fw_status fw_take_axes(const fw_plan *plan, const fw_arg *args, int parameter,
                       const fw_tensor *tensor, unsigned *axes) {
    const fw_arg *arg = &args[parameter];
    const char *name = plan->overload->op->parameters[parameter].name;
    const bool list = arg->kind == FW_ARG_INTS;
    *axes = 0;
    for (size_t i = 0; i < (list ? arg->as.ints.count : arg->kind == FW_ARG_SCALAR); i++) {
        int axis = 0;
        FW_TRY(fw_wrap_axis(plan, name, list ? arg->as.ints.values[i] : arg->as.scalar.integer,
                            tensor, &axis));
        if (*axes >> axis & 1)
            return FW_REFUSE(plan, FW_ERROR_VALUE, "`%s` names axis %d twice", name, axis);
        *axes |= 1U << axis;
    }
    return FW_OK;
}

const fw_arg *fw_named_argument(const fw_plan *plan, const fw_arg *args, fw_name name) {
    const fw_parameter *parameters = plan->overload->op->parameters;
    for (int i = 0; i < plan->overload->parameter_count; i++)
        if (parameters[i].id == name)
            return args[i].kind == FW_ARG_NONE ? NULL : &args[i];
    return NULL;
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
    const int count = plan->overload->output_count;
    int64_t wanted[FW_MAX_OUTPUTS];
    FW_TRY(fw_take_ints(plan, args, parameter, (fw_list_rule){count, 0, 1, false}, wanted));
    for (int i = 0; i < count; i++) {
        fw_tensor *result = &plan->tensors[plan->input_count + i];
        if (!wanted[i]) {
            fw_describe_output(plan, i, result->dtype, 1, (int64_t[]){0});
            result->flags = FW_TENSOR_ABSENT;
        }
    }
    return FW_OK;
}

unsigned fw_takes_singles(const fw_operator *op) {
    (void)op;
    return FW_SINGLES;
}

unsigned fw_takes_floats(const fw_operator *op) {
    (void)op;
    return FW_FLOATS;
}

unsigned fw_takes_full_floats(const fw_operator *op) {
    (void)op;
    return FW_FULL_FLOATS;
}

unsigned fw_takes_numbers(const fw_operator *op) {
    (void)op;
    return FW_REAL_NUMBERS;
}

unsigned fw_takes_reals(const fw_operator *op) {
    (void)op;
    return FW_REALS;
}

unsigned fw_takes_any_dtype(const fw_operator *op) {
    (void)op;
    return FW_ANY_DTYPE;
}
