// The one-shot call: plan, allocate, run.
#include "aten/call.h"

#include <stdlib.h>

#include "base/util.h"
#include "fatwood/memory.h"

fw_status fw_run_with_workspace(const fw_plan *plan, void *const *data, const fw_runner *runner) {
    const size_t count = (size_t)fw_program_of(plan)->argument_count;
    const size_t size = fw_plan_workspace_size(plan, runner);
    void *workspace = size ? malloc(size) : NULL;
    if (size && !workspace)
        return FW_REFUSE(plan, FW_ERROR_MEMORY, "no memory for %zu bytes of workspace", size);
    const fw_status status = fw_plan_run(plan, data, count, workspace, size, runner);
    free(workspace);
    return status;
}

static fw_status run_into_new_tensors(const fw_venue *venue, const fw_plan *plan,
                                      const fw_arg *args, void **data, fw_tensor *results,
                                      const fw_runner *runner) {
    const int count = plan->tensor_count - plan->input_count;
    if (!results && (count > 0 || plan->overload->output_count > 0))
        return FW_REFUSE(plan, FW_ERROR_POINTER, "`%s` is null", "results");
    const fw_tensor *outputs = plan->tensors + plan->input_count;
    const fw_span *spans = plan->spans + plan->input_count;
    void **made = data + fw_program_of(plan)->argument_count - count;
    fw_status status = FW_OK;
    for (int i = 0; i < count; i++) {
        made[i] = NULL;
        if (status == FW_OK)
            status = venue->allocate(venue->context, (size_t)spans[i].end, &made[i]);
        if (!made[i] && !venue->context) // A device's own message says more.
            status = FW_REFUSE(plan, FW_ERROR_MEMORY, "no memory for a result of shape %s",
                               fw_show_shape(&outputs[i]).text);
    }
    if (status == FW_OK)
        status = venue->run(venue->context, plan, args, data, runner);
    for (int i = 0; i < count; i++) {
        if (status == FW_OK) {
            results[i] = outputs[i];
            results[i].data = made[i];
        } else {
            venue->free(venue->context, made[i], (size_t)spans[i].end);
        }
    }
    return status;
}

static fw_status run_plan(const fw_venue *venue, fw_plan *plan, const fw_arg *args,
                          size_t arg_count, fw_tensor *results, const fw_runner *runner) {
    void *memory = NULL;
    FW_TRY(fw_plan_allocate(plan, fw_program_of(plan)->argument_count * (int64_t)sizeof(void *),
                            &memory));
    void **data = memory, **next = data;
    int output = plan->input_count;
    for (const fw_arg *arg = args; arg < args + arg_count; arg++) {
        const bool list = arg->kind == FW_ARG_TENSORS;
        const size_t count = list ? arg->as.tensors.count : arg->kind == FW_ARG_TENSOR;
        for (size_t i = 0; i < count; i++) {
            const fw_tensor *tensor = list ? &arg->as.tensors.items[i] : arg->as.tensor;
            if (arg - args >= plan->given_count && !fw_same_shape(tensor, &plan->tensors[output++]))
                return FW_REFUSE(plan, FW_ERROR_PARAMETER, "only a plan can resize `%s`",
                                 plan->tensor_names[output - 1]);
            *next++ = tensor->data;
        }
    }
    return plan->overload->form == FW_FUNCTIONAL
               ? run_into_new_tensors(venue, plan, args, data, results, runner)
               : venue->run(venue->context, plan, args, data, runner);
}

fw_status fw_call_at(const fw_venue *venue, const char *name, const fw_arg *args, size_t arg_count,
                     fw_tensor *results, const fw_runner *runner) {
    const fw_options options = {.runner = runner, .for_device = venue->context != NULL};
    fw_plan *plan = NULL;
    FW_TRY(fw_plan_create(name, args, arg_count, &options, &plan));
    const fw_status status = run_plan(venue, plan, args, arg_count, results, runner);
    fw_plan_destroy(plan);
    return status;
}

static fw_status allocate(void *unused, size_t bytes, void **block) {
    (void)unused;
    *block = fw_alloc(bytes);
    return *block ? FW_OK : FW_ERROR_MEMORY;
}

static void release(void *unused, void *block, size_t bytes) {
    (void)unused, (void)bytes;
    fw_free(block);
}

static fw_status run(void *unused, const fw_plan *plan, const fw_arg *args, void *const *data,
                     const fw_runner *runner) {
    (void)unused, (void)args;
    return fw_run_with_workspace(plan, data, runner);
}

fw_status fw_call(const char *name, const fw_arg *args, size_t arg_count, fw_tensor *results,
                  const fw_runner *runner) {
    static const fw_venue host = {allocate, release, run, NULL};
    return fw_call_at(&host, name, args, arg_count, results, runner);
}
