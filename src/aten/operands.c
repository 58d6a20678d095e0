#include "aten/operands.h"

#include "base/layout.h"
#include "base/overlap.h"

// So that the tensors of a call can be counted in an int.
enum { MAX_LIST = 1 << 24 };

static fw_status check_scalar(const fw_plan *plan, const char *name, fw_scalar scalar,
                              fw_scalar_kind widest) {
    if ((size_t)scalar.kind > FW_SCALAR_COMPLEX)
        return FW_REFUSE(plan, FW_ERROR_TYPE, "`%s` is an unknown kind of scalar", name);
    if (scalar.kind > widest)
        return FW_REFUSE(plan, FW_ERROR_TYPE, "`%s` is %s", name,
                         scalar.kind == FW_SCALAR_FLOAT ? "not an integer" : "complex");
    return FW_OK;
}

static fw_status check_list(const fw_plan *plan, const char *name, const void *items,
                            size_t count) {
    if (count > MAX_LIST)
        return FW_REFUSE(plan, FW_ERROR_VALUE, "`%s` has more than 2^24 items", name);
    return count > 0 && !items ? FW_REFUSE(plan, FW_ERROR_POINTER, "`%s` is null", name) : FW_OK;
}

static fw_status check_argument(const fw_plan *plan, const fw_parameter *parameter,
                                const fw_arg *arg) {
    static const char *const kinds[] = {"none",           "a tensor",          "a scalar",
                                        "a list of ints", "a list of tensors", "a list of scalars",
                                        "text",           "a dtype",           "a generator"};
    const char *name = parameter->name;
    if (!fw_is_right_kind(parameter, arg))
        return FW_REFUSE(plan, FW_ERROR_PARAMETER, "`%s` must be %s", name, kinds[parameter->kind]);
    switch (arg->kind) {
    case FW_ARG_SCALAR: return check_scalar(plan, name, arg->as.scalar, parameter->widest);
    case FW_ARG_INTS: return check_list(plan, name, arg->as.ints.values, arg->as.ints.count);
    case FW_ARG_TENSORS:
        return check_list(plan, name, arg->as.tensors.items, arg->as.tensors.count);
    case FW_ARG_SCALARS:
        return check_list(plan, name, arg->as.scalars.items, arg->as.scalars.count);
    case FW_ARG_TEXT: return check_list(plan, name, arg->as.text.characters, arg->as.text.length);
    case FW_ARG_DTYPE:
        return (size_t)arg->as.dtype < FW_DTYPE_COUNT
                   ? FW_OK
                   : FW_REFUSE(plan, FW_ERROR_TYPE, "`%s` is an unknown dtype", name);
    case FW_ARG_GENERATOR:
        return arg->as.generator.draw ? FW_OK
                                      : FW_REFUSE(plan, FW_ERROR_POINTER, "`%s` is null", name);
    default: return FW_OK;
    }
}

static fw_status measure(fw_plan *plan, int index, const fw_tensor *tensor) {
    const char *problem = NULL;
    const fw_status status = fw_measure(tensor, &plan->spans[index], &problem);
    return status == FW_OK ? FW_OK
                           : FW_REFUSE(plan, status, "`%s` %s", plan->tensor_names[index], problem);
}

static void take_pointer(const fw_plan *plan, int index, int item) {
    plan->origins[index] =
        (fw_origin){.source = fw_program_of(plan)->argument_count++, .item = item};
}

static fw_status take_tensor(fw_plan *plan, const fw_parameter *parameter, const fw_tensor *tensor,
                             int item) {
    const int index = plan->input_count++;
    plan->tensor_names[index] = parameter->name;
    static const fw_tensor none = {.rank = 1};
    const bool absent = parameter->optional_items && tensor->flags & FW_TENSOR_ABSENT;
    FW_TRY(measure(plan, index, absent ? &none : tensor));
    fw_copy_descriptor(&plan->tensors[index], absent ? &none : tensor);
    plan->tensors[index].flags = absent ? FW_TENSOR_ABSENT : tensor->flags & ~FW_TENSOR_ABSENT;
    if (plan->outer)
        plan->origins[index] = ((const fw_view *)tensor)->origin;
    else
        take_pointer(plan, index, item);
    plan->origins[index].written = parameter->updated;
    if (parameter->unread)
        plan->spans[index] = (fw_span){0};
    return FW_OK;
}

// An absent one is a bool, which gives way to every dtype.
static fw_status take_number(fw_plan *plan, const char *name, const fw_arg *arg) {
    const int index = plan->input_count++;
    const bool absent = arg->kind == FW_ARG_NONE;
    fw_tensor *tensor = &plan->tensors[index];
    tensor->data = NULL;
    tensor->dtype = absent ? FW_BOOL : fw_widest_dtype(arg->as.scalar.kind);
    tensor->rank = 0;
    tensor->flags = absent ? FW_TENSOR_ABSENT : FW_TENSOR_NUMBER;
    plan->tensor_names[index] = name;
    plan->spans[index] = (fw_span){0};
    void *value = NULL;
    if (!absent) {
        FW_TRY(fw_plan_allocate(plan, fw_size_of(tensor->dtype), &value));
        fw_store_scalar(tensor->dtype, value, arg->as.scalar);
    }
    plan->origins[index] = (fw_origin){FW_CONSTANT, FW_NO_ITEM, .fixed = value};
    return FW_OK;
}

static bool is_repeat(const fw_tensor *item, const fw_tensor *previous) {
    return item->dtype == previous->dtype && item->flags == previous->flags && item->rank >= 0 &&
           item->rank <= FW_MAX_RANK && fw_same_shape(item, previous) &&
           memcmp(item->strides, previous->strides, item->rank * sizeof(int64_t)) == 0;
}

// How many items after this one of a list it stands for. A back end is given every item.
static size_t count_repeats(const fw_plan *plan, const fw_arg *list, size_t item) {
    const fw_tensor *items = list->as.tensors.items;
    if (!plan->overload->op->driver->takes_repeats || plan->outer || plan->context->for_device ||
        list->as.tensors.count <= FW_FEW_OPERANDS)
        return 0;
    size_t last = item;
    while (last + 1 < list->as.tensors.count && is_repeat(&items[last + 1], &items[item]))
        last++;
    return last - item;
}

static fw_status take_list(fw_plan *plan, const fw_parameter *parameter, const fw_arg *list) {
    const fw_tensor *items = list->as.tensors.items;
    for (size_t i = 0; i < list->as.tensors.count; i++) {
        const fw_tensor *item = plan->outer ? &((const fw_view *)items)[i].tensor : &items[i];
        FW_TRY(take_tensor(plan, parameter, item, (int)i));
        const size_t repeats = count_repeats(plan, list, i);
        plan->origins[plan->input_count - 1].repeats = (int)repeats;
        fw_program_of(plan)->argument_count += (int)repeats;
        i += repeats;
    }
    return FW_OK;
}

static fw_status take_argument(fw_plan *plan, const fw_parameter *parameter, const fw_arg *arg) {
    if (arg->kind == FW_ARG_TENSOR)
        return take_tensor(plan, parameter, arg->as.tensor, FW_NO_ITEM);
    if (parameter->kind == FW_ARG_TENSOR || parameter->operand)
        return take_number(plan, parameter->name, arg);
    if (arg->kind == FW_ARG_TENSORS)
        return take_list(plan, parameter, arg);
    for (size_t i = 0; arg->kind == FW_ARG_SCALARS && i < arg->as.scalars.count; i++)
        FW_TRY(check_scalar(plan, parameter->name, arg->as.scalars.items[i], FW_SCALAR_COMPLEX));
    return FW_OK;
}

static fw_status make_room(fw_plan *plan, int64_t count) {
    enum { EACH = sizeof(fw_tensor) + sizeof(fw_span) + sizeof(fw_origin) + sizeof(char *) };
    void *memory = NULL;
    FW_TRY(fw_plan_allocate(plan, count * EACH, &memory));
    plan->tensor_count = (int)count;
    plan->spans = memory;
    plan->origins = (fw_origin *)(plan->spans + count);
    plan->tensor_names = (const char **)(plan->origins + count);
    plan->tensors = (fw_tensor *)(plan->tensor_names + count);
    return FW_OK;
}

static fw_status refuse_count(const fw_plan *plan, size_t least, size_t most, size_t given) {
    const char *signature = plan->overload->signature;
    if (least == most)
        return FW_REFUSE(plan, FW_ERROR_PARAMETER, "takes %zu argument%s, not %zu:\n  %s", most,
                         most == 1 ? "" : "s", given, signature);
    return FW_REFUSE(plan, FW_ERROR_PARAMETER, "takes %zu to %zu arguments, not %zu:\n  %s", least,
                     most, given, signature);
}

fw_status fw_complete_arguments(fw_plan *plan, const fw_arg **args, size_t arg_count) {
    const fw_overload *overload = plan->overload;
    const size_t count = (size_t)overload->parameter_count;
    const size_t outs = overload->form == FW_OUT ? (size_t)overload->output_count : 0;
    const size_t least = (size_t)overload->required_count + outs;
    if (arg_count < least || arg_count > count + outs)
        return refuse_count(plan, least, count + outs, arg_count);
    if (!*args)
        return FW_REFUSE(plan, FW_ERROR_POINTER, "`%s` is null", "args");
    const size_t given = arg_count - outs;
    plan->given_count = (int)given;
    if (given == count)
        return FW_OK;
    void *memory = NULL;
    FW_TRY(fw_plan_allocate(plan, (int64_t)((count + outs) * sizeof(fw_arg)), &memory));
    fw_arg *all = memcpy(memory, *args, given * sizeof(fw_arg));
    for (size_t i = given; i < count; i++)
        all[i] = *overload->op->parameters[i].default_value;
    memcpy(all + count, *args + given, outs * sizeof(fw_arg));
    *args = all;
    return FW_OK;
}

fw_status fw_take_inputs(fw_plan *plan, const fw_arg *args) {
    const fw_overload *overload = plan->overload;
    const fw_parameter *parameters = overload->op->parameters;
    int64_t inputs = 0, outputs = overload->output_count;
    for (int i = overload->parameter_count - 1; i >= 0; i--) {
        FW_TRY(check_argument(plan, &parameters[i], &args[i]));
        inputs += parameters[i].kind == FW_ARG_TENSOR || parameters[i].operand;
        if (args[i].kind == FW_ARG_TENSORS) {
            for (size_t item = 0; item < args[i].as.tensors.count; item++, inputs++)
                item += count_repeats(plan, &args[i], item);
            outputs = overload->op->driver->per_item ? (int64_t)args[i].as.tensors.count : outputs;
        }
    }
    FW_TRY(make_room(plan, inputs + outputs));
    plan->input_count = 0;
    for (int i = 0; i < overload->parameter_count; i++)
        FW_TRY(take_argument(plan, &parameters[i], &args[i]));
    for (int i = plan->input_count; i < plan->tensor_count; i++) {
        plan->tensors[i].data = NULL;
        plan->tensors[i].flags = 0;
    }
    return FW_OK;
}

static fw_status check_self_overlap(const fw_plan *plan, int index, const fw_tensor *tensor) {
    if (plan->spans[index].count > 1 && fw_overlaps_itself(tensor))
        return FW_REFUSE(plan, FW_ERROR_OVERLAP, "elements of `%s` share memory",
                         plan->tensor_names[index]);
    return FW_OK;
}

// Replaces the natural output at `index` with the tensor that the caller gave for it.
static fw_status adopt_output(fw_plan *plan, int index, const fw_tensor *given) {
    const char *name = plan->tensor_names[index];
    const fw_resizing resizing =
        plan->overload->form == FW_OUT ? plan->overload->op->resizing : FW_RESIZES_NATURALLY;
    fw_tensor *result = &plan->tensors[index];
    FW_TRY(measure(plan, index, given));
    if (result->flags & FW_TENSOR_ABSENT) {
        fw_copy_descriptor(result, given);
        return plan->spans[index].count == 0
                   ? FW_OK
                   : FW_REFUSE(plan, FW_ERROR_PARAMETER, "`%s` is masked out, but not empty", name);
    }
    if (result->dtype != given->dtype && (!plan->casts_outputs || resizing == FW_COPIES_RESULT ||
                                          !fw_can_cast(result->dtype, given->dtype)))
        return FW_REFUSE(plan, FW_ERROR_TYPE, "the result is %s, which cannot be cast to `%s`, %s",
                         fw_dtype_name(result->dtype), name, fw_dtype_name(given->dtype));
    plan->recasts_output |= result->dtype != given->dtype;
    if (resizing == FW_NEVER_RESIZES && !(fw_same_shape(result, given) && fw_is_contiguous(given)))
        return FW_REFUSE(plan, FW_ERROR_PARAMETER, "`%s` is not a contiguous tensor of shape %s",
                         name, fw_show_shape(result).text);
    if (fw_same_shape(result, given)) {
        fw_copy_descriptor(result, given);
        return check_self_overlap(plan, index, given);
    }
    if (plan->overload->form != FW_OUT || !(given->flags & FW_TENSOR_RESIZABLE))
        return FW_REFUSE(plan, FW_ERROR_PARAMETER, "the result has shape %s, but `%s` has %s",
                         fw_show_shape(result).text, name, fw_show_shape(given).text);
    result->dtype = given->dtype;
    if (resizing >= FW_RESIZES_CONTIGUOUSLY)
        fw_set_contiguous_strides(result);
    if (resizing == FW_RESIZES_ODDLY && plan->spans[index].count > 0)
        fw_leave_to_torch(&plan->context->verdict, FW_RESHAPES_OUT);
    if (resizing == FW_RESIZES_QUIETLY)
        result->flags |= FW_TENSOR_RESIZED_QUIETLY;
    return measure(plan, index, result);
}

static fw_status check_updated_inputs(const fw_plan *plan) {
    for (int i = 0; i < plan->input_count && !plan->overload->op->driver->per_item; i++)
        if (plan->origins[i].written)
            FW_TRY(check_self_overlap(plan, i, &plan->tensors[i]));
    return FW_OK;
}

// Checks the arguments that an out form has after its parameters.
static fw_status check_out_arguments(const fw_plan *plan, const fw_arg *outs) {
    const fw_operator *op = plan->overload->op;
    const fw_arg_kind kind = op->driver->per_item ? FW_ARG_TENSORS : FW_ARG_TENSOR;
    for (int i = 0; i < plan->overload->output_count; i++)
        FW_TRY(check_argument(plan, &(fw_parameter){op->outputs[i], .kind = kind}, &outs[i]));
    const size_t items = (size_t)(plan->tensor_count - plan->input_count);
    if (kind == FW_ARG_TENSORS && outs->as.tensors.count != items)
        return FW_REFUSE(plan, FW_ERROR_PARAMETER, "`%s` has %zu items, not %zu", op->outputs[0],
                         outs->as.tensors.count, items);
    return FW_OK;
}

fw_status fw_settle_outputs(fw_plan *plan, const fw_arg *args) {
    const fw_overload *overload = plan->overload;
    const bool in_place = overload->form == FW_IN_PLACE, listed = overload->op->driver->per_item;
    const fw_arg *given = in_place ? args : args + overload->parameter_count;
    if (overload->form == FW_OUT)
        FW_TRY(check_out_arguments(plan, given));
    for (int i = 0, index = plan->input_count; index < plan->tensor_count; i++, index++) {
        plan->tensor_names[index] =
            in_place ? plan->tensor_names[i] : overload->op->outputs[listed ? 0 : i];
        if (in_place)
            plan->origins[index] = plan->origins[i];
        else
            take_pointer(plan, index, listed ? i : FW_NO_ITEM);
        plan->origins[index].written = true;
        plan->tensors[index].flags &= ~FW_TENSOR_ON_HOST;
        if (overload->form == FW_FUNCTIONAL)
            FW_TRY(measure(plan, index, &plan->tensors[index]));
        else
            FW_TRY(adopt_output(plan, index,
                                listed ? &given->as.tensors.items[i] : given[i].as.tensor));
    }
    return check_updated_inputs(plan);
}

fw_status fw_adopt_views(fw_plan *plan, const fw_view *outputs) {
    // The outer call's first output, if it has any.
    const int named = plan->outer->overload->output_count ? plan->outer->input_count : 0;
    for (int i = 0, index = plan->input_count; index < plan->tensor_count; i++, index++) {
        plan->tensor_names[index] = plan->outer->tensor_names[named];
        plan->origins[index] = outputs[i].origin;
        plan->origins[index].written = true;
        FW_TRY(adopt_output(plan, index, &outputs[i].tensor));
    }
    return check_updated_inputs(plan);
}
