#include <stdio.h>

#include "aten/arguments.h"
#include "aten/lists/lists.h"
#include "aten/lowering.h"

static int item_count(const fw_plan *plan) { return plan->tensor_count - plan->input_count; }

static size_t length_of(const fw_arg *arg) {
    return arg->kind == FW_ARG_TENSORS ? arg->as.tensors.count : arg->as.scalars.count;
}

static fw_status check_lengths(const fw_plan *plan, const fw_arg *args) {
    const fw_list_rules *rules = plan->overload->op->details;
    const fw_parameter *parameters = plan->overload->op->parameters;
    const size_t count = (size_t)item_count(plan);
    for (int i = 0; i < plan->overload->parameter_count; i++) {
        const bool list = args[i].kind == FW_ARG_TENSORS || args[i].kind == FW_ARG_SCALARS;
        if (list && count == 0)
            return FW_REFUSE(plan, FW_ERROR_PARAMETER, "`%s` is empty", parameters[i].name);
        if (list && length_of(&args[i]) != count &&
            !(parameters[i].optional && length_of(&args[i]) == 0))
            return FW_REFUSE(plan, FW_ERROR_PARAMETER, "`%s` has %zu items, not %zu",
                             parameters[i].name, length_of(&args[i]), count);
    }
    // In those rows the lone tensor is the last.
    const int lone = plan->input_count - 1;
    if (rules->each_of_tensor)
        return fw_check_shape(plan, lone, &(fw_tensor){.rank = 1, .sizes = {item_count(plan)}});
    return rules->one_of_tensor ? fw_check_rank(plan, lone, 0, 0) : FW_OK;
}

static fw_status blame_item(fw_status status, int item) {
    char message[448];
    const fw_exception exception = fw_last_exception();
    snprintf(message, sizeof message, "%s", fw_last_error());
    return fw_raise(exception, fw_set_error(status, "%s, in item %d", message, item));
}

static fw_status begin_item(fw_plan *plan, const fw_arg *args, int item, fw_plan **inner) {
    const fw_list_rules *rules = plan->overload->op->details;
    const fw_parameter *parameters = plan->overload->op->parameters;
    fw_view views[FW_MAX_ITEM_TENSORS], *view = views;
    fw_arg own[FW_MAX_PARAMETERS];
    int count = 0;
    for (int tensor = 0; count < plan->overload->parameter_count; count++) {
        const fw_arg *arg = &args[count];
        own[count] = arg->kind == FW_ARG_SCALARS   ? fw_arg_scalar(arg->as.scalars.items[item])
                     : arg->kind == FW_ARG_TENSORS ? fw_arg_none()
                                                   : *arg;
        const bool lone = parameters[count].kind == FW_ARG_TENSOR;
        const int length = lone ? 1 : arg->kind == FW_ARG_TENSORS ? (int)length_of(arg) : 0;
        if (length == 0)
            continue;
        fw_take_view(view, plan, tensor + (lone ? 0 : item));
        if (lone && rules->each_of_tensor) {
            fw_narrow(view, 0, item, 1);
            view->tensor.rank = 0;
        }
        own[count] = fw_arg_view(view++);
        tensor += length;
    }
    return fw_begin_inner(plan, rules->inner, own, (size_t)count, inner);
}

static fw_status infer(fw_plan *plan, const fw_arg *args) {
    FW_TRY(check_lengths(plan, args));
    void *memory = NULL;
    FW_TRY(fw_plan_allocate(plan, item_count(plan) * (int64_t)sizeof(void *), &memory));
    fw_plan **items = plan->items = memory;
    for (int item = 0; item < item_count(plan); item++) {
        const fw_status status = begin_item(plan, args, item, &items[item]);
        if (status != FW_OK)
            return blame_item(status, item);
        fw_copy_descriptor(&plan->tensors[plan->input_count + item], fw_result_of(items[item]));
    }
    plan->casts_outputs = true; // Each item has its own say.
    return FW_OK;
}

// A run checks whether the caller's items interfere. Those of an inner plan are taken in order.
static fw_status lower(fw_plan *plan) {
    fw_program *program = fw_program_of(plan);
    fw_fork fork = fw_begin_fork(program);
    for (int item = 0; item < item_count(plan); item++) {
        const fw_view result = fw_view_of(plan, plan->input_count + item);
        if (!plan->outer)
            fw_begin_branch(program, &fork);
        const fw_status status = fw_finish_inner(plan->items[item], &result);
        if (status != FW_OK)
            return blame_item(status, item);
    }
    fw_end_fork(program, &fork);
    return FW_OK;
}

// A tensor that all items share is left as it is.
static void conform(const fw_plan *plan, int tensor, fw_tensor *wanted) {
    const fw_origin *origin = &plan->origins[tensor];
    if (origin->item == FW_NO_ITEM)
        return;
    const fw_plan *item = plan->items[origin->item];
    const fw_driver *driver = item->overload->op->driver;
    int own = tensor < plan->input_count ? 0 : item->input_count;
    while (item->origins[own].source != origin->source)
        own++;
    if (driver->conform)
        driver->conform(item, own, wanted);
}

static unsigned dtypes(const fw_operator *op) {
    const fw_operator *inner = fw_find_overload(((const fw_list_rules *)op->details)->inner)->op;
    return inner->driver->dtypes(inner);
}

const fw_driver fw_list_driver = {.overlap = FW_CHECKS_OVERLAP,
                                  .per_item = true,
                                  .dtypes = dtypes,
                                  .infer = infer,
                                  .lower = lower,
                                  .conform = conform};

const char *fw_item_operator(const char *name) {
    const fw_overload *overload = fw_find_overload(name);
    if (!overload || overload->op->driver != &fw_list_driver)
        return NULL;
    const fw_list_rules *rules = overload->op->details;
    return rules->each_of_tensor ? NULL : rules->inner;
}

#include "aten/lists/driver.ops.h"
