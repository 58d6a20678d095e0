// Making a plan: what all operators check, and all that differs between their forms.
#include <limits.h>
#include <stdlib.h>

#include "core/dtype.h"
#include "core/layout.h"
#include "core/operator.h"
#include "core/overlap.h"
#include "core/tier.h"
#include "core/util.h"

static fw_status apply_options(fw_plan *plan, const fw_options *options) {
    const fw_options given = options ? *options : (fw_options){0};
    plan->torch_release = given.torch_release ? given.torch_release : INT_MAX;
    plan->default_dtype = given.default_dtype ? given.default_dtype : FW_FLOAT32;
    if (fw_kind_of(plan->default_dtype) != FW_SCALAR_FLOAT)
        return FW_REFUSE(plan, FW_ERROR_TYPE, "the option `default_dtype` is %s, not a float type",
                         fw_dtype_name(plan->default_dtype));
    return fw_choose_tier(given.tier, &plan->tier, &plan->tier_forced);
}

static fw_status check_argument(const fw_plan *plan, const fw_parameter *parameter,
                                const fw_arg *arg) {
    static const char *const kinds[] = {"none", "a tensor", "a scalar", "a list of ints"};
    if (arg->kind != parameter->kind && !(parameter->optional && arg->kind == FW_ARG_NONE))
        return FW_REFUSE(plan, FW_ERROR_PARAMETER, "`%s` must be %s", parameter->name,
                         kinds[parameter->kind]);
    if (arg->kind == FW_ARG_SCALAR && (size_t)arg->as.scalar.kind > FW_SCALAR_COMPLEX)
        return FW_REFUSE(plan, FW_ERROR_TYPE, "`%s` is an unknown kind of scalar", parameter->name);
    if (arg->kind == FW_ARG_SCALAR && arg->as.scalar.kind > parameter->widest)
        return FW_REFUSE(plan, FW_ERROR_TYPE, "`%s` is %s", parameter->name,
                         arg->as.scalar.kind == FW_SCALAR_FLOAT ? "not an integer" : "complex");
    if (arg->kind == FW_ARG_INTS && arg->as.ints.count > 0 && !arg->as.ints.values)
        return FW_REFUSE(plan, FW_ERROR_POINTER, "`%s` is null", parameter->name);
    return FW_OK;
}

static fw_status measure(fw_plan *plan, int index, const fw_tensor *tensor) {
    const char *problem = NULL;
    const fw_status status = fw_measure(tensor, &plan->spans[index], &problem);
    return status == FW_OK ? FW_OK
                           : FW_REFUSE(plan, status, "`%s` %s", plan->tensor_names[index], problem);
}

// Copies only the axes in use: on a tiny tensor, whole descriptors would be much of the cost.
static void copy_descriptor(fw_tensor *to, const fw_tensor *from) {
    to->data = NULL;
    to->dtype = from->dtype;
    to->rank = from->rank;
    to->flags = from->flags;
    for (int axis = 0; axis < from->rank; axis++) {
        to->sizes[axis] = from->sizes[axis];
        to->strides[axis] = from->strides[axis];
    }
}

static fw_status take_inputs(fw_plan *plan, const fw_arg *args, size_t arg_count) {
    const fw_overload *overload = plan->overload;
    const int wanted =
        overload->parameter_count + (overload->form == FW_OUT ? overload->output_count : 0);
    if (arg_count != (size_t)wanted)
        return FW_REFUSE(plan, FW_ERROR_PARAMETER, "takes %d arguments, not %zu", wanted,
                         arg_count);
    if (!args)
        return FW_REFUSE(plan, FW_ERROR_POINTER, "`%s` is null", "args");
    for (int i = 0; i < overload->parameter_count; i++) {
        const fw_parameter *parameter = &overload->op->parameters[i];
        FW_TRY(check_argument(plan, parameter, &args[i]));
        if (args[i].kind == FW_ARG_TENSOR) {
            const int index = plan->input_count++;
            plan->tensor_names[index] = parameter->name;
            FW_TRY(measure(plan, index, args[i].as.tensor));
            copy_descriptor(&plan->tensors[index], args[i].as.tensor);
            if (parameter->unread)
                plan->spans[index] = (fw_span){0};
        }
    }
    plan->tensor_count = plan->input_count + overload->output_count;
    for (int i = plan->input_count; i < plan->tensor_count; i++) {
        plan->tensors[i].data = NULL;
        plan->tensors[i].flags = 0;
    }
    return FW_OK;
}

// Replaces the natural output at `index` with the tensor that the caller gave for it.
static fw_status adopt_output(fw_plan *plan, int index, const fw_arg *arg) {
    const char *name = plan->tensor_names[index];
    FW_TRY(check_argument(plan, &(fw_parameter){name, .kind = FW_ARG_TENSOR}, arg));
    const fw_tensor *given = arg->as.tensor;
    fw_tensor *result = &plan->tensors[index];
    FW_TRY(measure(plan, index, given));
    if (result->flags & FW_TENSOR_ABSENT) {
        copy_descriptor(result, given);
        return plan->spans[index].count == 0
                   ? FW_OK
                   : FW_REFUSE(plan, FW_ERROR_PARAMETER, "`%s` is masked out, but not empty", name);
    }
    if (plan->casts_outputs ? !fw_can_cast(result->dtype, given->dtype)
                            : result->dtype != given->dtype)
        return FW_REFUSE(plan, FW_ERROR_TYPE, "the result is %s, which cannot be cast to `%s`, %s",
                         fw_dtype_name(result->dtype), name, fw_dtype_name(given->dtype));
    if (fw_same_shape(result, given)) {
        if (plan->spans[index].count > 0 && fw_overlaps_itself(given))
            return FW_REFUSE(plan, FW_ERROR_OVERLAP, "elements of `%s` share memory", name);
        copy_descriptor(result, given);
        return FW_OK;
    }
    if (plan->overload->form != FW_OUT || !(given->flags & FW_TENSOR_RESIZABLE))
        return FW_REFUSE(plan, FW_ERROR_PARAMETER, "the result has shape %s, but `%s` has %s",
                         fw_show_shape(result).text, name, fw_show_shape(given).text);
    result->dtype = given->dtype;
    if (plan->overload->op->resizing == FW_RESIZES_CONTIGUOUSLY)
        fw_set_contiguous_strides(result);
    if (plan->overload->op->resizing == FW_RESIZES_QUIETLY)
        result->flags |= FW_TENSOR_RESIZED_QUIETLY;
    return measure(plan, index, result);
}

static fw_status settle_outputs(fw_plan *plan, const fw_arg *args) {
    const fw_overload *overload = plan->overload;
    for (int i = 0; i < overload->output_count; i++) {
        const int index = plan->input_count + i;
        plan->tensor_names[index] =
            overload->form == FW_IN_PLACE ? plan->tensor_names[i] : overload->op->outputs[i];
        if (overload->form == FW_FUNCTIONAL)
            FW_TRY(measure(plan, index, &plan->tensors[index]));
        else
            FW_TRY(adopt_output(
                plan, index, &args[overload->form == FW_OUT ? overload->parameter_count + i : i]));
    }
    return FW_OK;
}

static fw_status fill_plan(fw_plan *plan, const fw_arg *args, size_t arg_count,
                           const fw_options *options) {
    const fw_driver *driver = plan->overload->op->driver;
    plan->input_count = 0;
    plan->task_count = plan->workspace_size = plan->cost = 0;
    plan->casts_outputs = plan->prefers_torch = false;
    plan->raises = FW_EXCEPTION_NONE;
    FW_TRY(apply_options(plan, options));
    FW_TRY(take_inputs(plan, args, arg_count));
    fw_status status = driver->infer(plan, args);
    if (status == FW_ERROR_PARAMETER || status == FW_ERROR_VALUE)
        return fw_raise(plan->raises, status);
    FW_TRY(status);
    status = settle_outputs(plan, args);
    if (status == FW_ERROR_PARAMETER || status == FW_ERROR_OVERLAP)
        return fw_refuse_output(plan, status);
    FW_TRY(status);
    for (int i = plan->input_count; i < plan->tensor_count; i++)
        if (plan->spans[i].count > 0)
            return driver->schedule(plan);
    return FW_OK;
}

static fw_plan *allocate(size_t size, const fw_options *options) {
    const bool fits = options && options->storage && options->storage_size >= size + FW_ALIGNMENT;
    fw_plan *plan = fits ? fw_align(options->storage) : malloc(size);
    if (plan) {
        plan->allocated = !fits;
        plan->spare = (char *)plan + size;
        plan->spare_end = fits ? (char *)options->storage + options->storage_size : plan->spare;
        plan->blocks = NULL;
    }
    return plan;
}

struct fw_block {
    struct fw_block *next;
    int64_t memory[];
};

fw_status fw_plan_allocate(fw_plan *plan, int64_t bytes, void **memory) {
    bytes = fw_round_up(bytes, sizeof(int64_t));
    if (bytes <= plan->spare_end - plan->spare) {
        *memory = plan->spare;
        plan->spare += bytes;
        return FW_OK;
    }
    struct fw_block *block = malloc(sizeof *block + (size_t)bytes);
    if (!block)
        return FW_REFUSE(plan, FW_ERROR_MEMORY, "no memory for a table of %zu bytes",
                         (size_t)bytes);
    block->next = plan->blocks;
    plan->blocks = block;
    *memory = block->memory;
    return FW_OK;
}

fw_status fw_plan_create(const char *name, const fw_arg *args, size_t arg_count,
                         const fw_options *options, fw_plan **plan) {
    if (plan)
        *plan = NULL;
    if (!name || !plan)
        return fw_set_error(FW_ERROR_POINTER, "fw_plan_create: `%s` is null",
                            name ? "plan" : "name");
    const fw_overload *overload = fw_find_overload(name);
    if (!overload)
        return fw_set_error(FW_ERROR_NOT_FOUND, "%s: no such operator", name);
    fw_plan *made = allocate(sizeof *made + overload->op->driver->state_size, options);
    if (!made)
        return fw_set_error(FW_ERROR_MEMORY, "%s: no memory for the plan", overload->name);
    made->overload = overload;
    made->state = made + 1;
    const fw_status status = fill_plan(made, args, arg_count, options);
    if (status == FW_OK)
        *plan = made;
    else
        fw_plan_destroy(made);
    return status;
}

void fw_plan_destroy(fw_plan *plan) {
    while (plan && plan->blocks) {
        struct fw_block *block = plan->blocks;
        plan->blocks = block->next;
        free(block);
    }
    if (plan && plan->allocated)
        free(plan);
}

const fw_tensor *fw_plan_output(const fw_plan *plan, size_t index) {
    const bool exists = plan && index < (size_t)plan->overload->output_count;
    return exists ? &plan->tensors[plan->input_count + index] : NULL;
}

fw_tier fw_plan_tier(const fw_plan *plan) { return plan ? plan->tier : FW_TIER_DEFAULT; }

bool fw_plan_prefers_torch(const fw_plan *plan) {
    return plan && plan->prefers_torch && !plan->tier_forced;
}
