// The one-shot call: plan, allocate, run.
#include <stdlib.h>

#include "core/operator.h"
#include "core/util.h"
#include "fatwood/memory.h"

static fw_status run_once(const fw_plan *plan, void *const *data, size_t count,
                          const fw_runner *runner) {
    const size_t size = fw_plan_workspace_size(plan, runner);
    void *workspace = size ? malloc(size) : NULL;
    if (size && !workspace)
        return FW_REFUSE(plan, FW_ERROR_MEMORY, "no memory for %zu bytes of workspace", size);
    const fw_status status = fw_plan_run(plan, data, count, workspace, size, runner);
    free(workspace);
    return status;
}

static fw_status run_into_new_tensors(const fw_plan *plan, void **data, fw_tensor *results,
                                      const fw_runner *runner) {
    if (!results)
        return FW_REFUSE(plan, FW_ERROR_POINTER, "`%s` is null", "results");
    fw_status status = FW_OK;
    for (int i = plan->input_count; i < plan->tensor_count; i++) {
        data[i] = fw_alloc((size_t)plan->spans[i].end);
        if (!data[i])
            status = FW_REFUSE(plan, FW_ERROR_MEMORY, "no memory for a result of shape %s",
                               fw_show_shape(&plan->tensors[i]).text);
    }
    if (status == FW_OK)
        status = run_once(plan, data, (size_t)plan->tensor_count, runner);
    for (int i = plan->input_count; i < plan->tensor_count; i++) {
        if (status == FW_OK) {
            results[i - plan->input_count] = plan->tensors[i];
            results[i - plan->input_count].data = data[i];
        } else {
            fw_free(data[i]);
        }
    }
    return status;
}

static fw_status run_plan(const fw_plan *plan, const fw_arg *args, size_t arg_count,
                          fw_tensor *results, const fw_runner *runner) {
    void *data[FW_MAX_TENSORS] = {NULL};
    size_t count = 0;
    for (size_t i = 0; i < arg_count; i++) {
        if (args[i].kind != FW_ARG_TENSOR)
            continue;
        if (!fw_same_shape(args[i].as.tensor, &plan->tensors[count]))
            return FW_REFUSE(plan, FW_ERROR_PARAMETER, "only a plan can resize `%s`",
                             plan->tensor_names[count]);
        data[count++] = args[i].as.tensor->data;
    }
    return plan->overload->form == FW_FUNCTIONAL ? run_into_new_tensors(plan, data, results, runner)
                                                 : run_once(plan, data, count, runner);
}

fw_status fw_call(const char *name, const fw_arg *args, size_t arg_count, fw_tensor *results,
                  const fw_runner *runner) {
    char storage[FW_PLAN_STORAGE];
    const fw_options options = {.storage = storage, .storage_size = sizeof storage};
    fw_plan *plan = NULL;
    FW_TRY(fw_plan_create(name, args, arg_count, &options, &plan));
    const fw_status status = run_plan(plan, args, arg_count, results, runner);
    fw_plan_destroy(plan);
    return status;
}
