// Making a plan, its memory, and what it tells the caller.
#include <limits.h>
#include <stdlib.h>

#include "aten/lowering.h"
#include "aten/names.h"
#include "aten/operands.h"
#include "base/dtype.h"
#include "base/sized.h"
#include "base/tier.h"

static fw_status apply_options(fw_plan *plan, const fw_options *options) {
    const fw_options given = options ? *options : (fw_options){0};
    fw_plan_context *context = plan->context;
    context->torch_release = given.torch_release ? given.torch_release : INT_MAX;
    context->int4_block = given.int4_block ? given.int4_block : 32;
    context->runner = given.runner;
    context->for_device = given.for_device;
    context->program.planner.threads = fw_count_threads(given.runner);
    context->launch_only = given.launch_only;
    context->default_dtype = given.default_dtype ? given.default_dtype : FW_FLOAT32;
    if (!fw_dtype_size(context->default_dtype) ||
        fw_kind_of(context->default_dtype) != FW_SCALAR_FLOAT)
        return FW_REFUSE(plan, FW_ERROR_TYPE, "the option `default_dtype` is %s, not a float type",
                         fw_dtype_name(context->default_dtype));
    return fw_choose_tier(given.tier, &plan->tier, &context->tier_forced);
}

static fw_status fill_plan(fw_plan *plan, const fw_arg *args, size_t arg_count,
                           const fw_options *options) {
    FW_TRY(apply_options(plan, options));
    FW_TRY(fw_complete_arguments(plan, &args, arg_count));
    FW_TRY(fw_begin_plan(plan, args));
    const fw_status status = fw_settle_outputs(plan, args);
    if (status == FW_ERROR_PARAMETER || status == FW_ERROR_OVERLAP)
        return fw_refuse_output(plan, status);
    FW_TRY(status);
    FW_TRY(fw_lower_plan(plan));
    return fw_finish_program(fw_program_of(plan));
}

static void start_context(fw_plan *plan, fw_planner planner) {
    fw_plan_context *context = plan->context;
    context->depends_on_data = false;
    context->verdict = (fw_verdict){FW_NO_RULE, false};
    fw_start_program(&context->program);
    context->program.planner = planner;
}

fw_status fw_open_plan(fw_planner *memory, const fw_options *options, bool *written,
                       fw_plan **plan) {
    static const fw_overload none = {.name = "graph"};
    static const char *names[] = {"result"};
    static fw_tensor nothing;
    void *room = NULL;
    FW_TRY(fw_planner_allocate(memory, sizeof(fw_plan) + sizeof(fw_plan_context), &room));
    fw_plan *made = *plan = room;
    *made =
        (fw_plan){&none, (fw_plan_context *)(made + 1), .tensors = &nothing, .tensor_names = names};
    start_context(made, *memory);
    fw_program_of(made)->written = written;
    return apply_options(made, options);
}

static fw_plan *allocate(const fw_overload *overload, const fw_options *options) {
    const size_t size =
        sizeof(fw_plan) + sizeof(fw_plan_context) + overload->op->driver->state_size;
    const bool fits = options && options->storage && options->storage_size >= size + FW_ALIGNMENT;
    const size_t room = fits ? options->storage_size : size + FW_PLAN_STORAGE / 4;
    char *memory = fits ? options->storage : malloc(room);
    if (!memory)
        return NULL;
    fw_plan *plan = fits ? fw_align(memory) : memory;
    fw_plan_context *context = plan->context = (fw_plan_context *)(plan + 1);
    plan->overload = overload;
    plan->outer = NULL;
    plan->state = context + 1;
    context->allocated = !fits;
    start_context(plan,
                  (fw_planner){.name = overload->name,
                               .spare = (char *)plan + fw_round_up((int64_t)size, sizeof(int64_t)),
                               .spare_end = memory + room,
                               .size = fits ? 0 : room});
    return plan;
}

fw_status fw_plan_create_sized(size_t options_size, const char *name, const fw_arg *args,
                               size_t arg_count, const fw_options *given, fw_plan **plan) {
    if (plan)
        *plan = NULL;
    if (!name || !plan)
        return fw_set_error(FW_ERROR_POINTER, "fw_plan_create: `%s` is null",
                            name ? "plan" : "name");
    const fw_overload *overload = NULL;
    FW_TRY(fw_choose_overload(name, args, arg_count, &overload));
    fw_options options = {0};
    if (given && !fw_read_sized(&options, sizeof options, given, options_size))
        return fw_set_error(FW_ERROR_NOT_SUPPORTED, "%s: `options` sets a field that %s lacks",
                            overload->name, "fatwood " FW_VERSION);
    fw_plan *made = allocate(overload, &options);
    if (!made)
        return fw_set_error(FW_ERROR_MEMORY, "%s: no memory for the plan", overload->name);
    const fw_status status = fill_plan(made, args, arg_count, &options);
    if (status == FW_OK)
        *plan = made;
    else
        fw_plan_destroy(made);
    return status;
}

fw_status(fw_plan_create)(const char *name, const fw_arg *args, size_t arg_count,
                          const fw_options *options, fw_plan **plan) {
    enum { SIZE_IN_0_6 = 48 };
    return fw_plan_create_sized(SIZE_IN_0_6, name, args, arg_count, options, plan);
}

void fw_plan_destroy(fw_plan *plan) {
    if (!plan)
        return;
    fw_planner_destroy(&fw_program_of(plan)->planner);
    if (plan->context->allocated)
        free(plan);
}

const fw_tensor *fw_plan_output(const fw_plan *plan, size_t index) {
    const bool exists = plan && index < (size_t)(plan->tensor_count - plan->input_count);
    return exists ? &plan->tensors[plan->input_count + index] : NULL;
}

bool fw_plan_updates(const fw_plan *plan, size_t argument) {
    return plan && argument < (size_t)plan->given_count &&
           plan->overload->op->parameters[argument].updated;
}

bool fw_plan_depends_on_data(const fw_plan *plan) { return plan && plan->context->depends_on_data; }

size_t fw_plan_size(const fw_plan *plan) { return plan ? fw_program_of(plan)->planner.size : 0; }

fw_tier fw_plan_tier(const fw_plan *plan) { return plan ? plan->tier : FW_TIER_DEFAULT; }

bool fw_plan_prefers_torch(const fw_plan *plan) {
    return fw_plan_torch_warns(plan) ||
           (plan && plan->context->verdict.falls_back && !plan->context->tier_forced);
}

bool fw_plan_torch_warns(const fw_plan *plan) {
    return plan && fw_torch_warning(plan->context->verdict);
}
