// Running a plan: checking its pointers, and then running its program.
#include "aten/hazards.h"
#include "program/executor.h"

int fw_plan_max_threads(const fw_plan *plan) {
    return plan ? fw_program_of(plan)->most_workers : 1;
}

size_t fw_plan_workspace_size(const fw_plan *plan, const fw_runner *runner) {
    if (!plan)
        return 0;
    // The check is over before the program starts.
    const size_t for_check = plan->items ? (size_t)fw_extents_size(plan) : 0,
                 for_program = fw_program_workspace(fw_program_of(plan), runner),
                 size = for_check > for_program ? for_check : for_program;
    return size ? size + FW_ALIGNMENT : 0;
}

fw_status fw_plan_run(const fw_plan *plan, void *const *data, size_t data_count, void *workspace,
                      size_t workspace_size, const fw_runner *runner) {
    if (!plan)
        return fw_set_error(FW_ERROR_POINTER, "fw_plan_run: `plan` is null");
    if (plan->context->launch_only)
        return FW_REFUSE(plan, FW_ERROR_PARAMETER, "it was planned with `%s`", "launch_only");
    fw_memory memory = {data, NULL};
    FW_TRY(fw_check_pointers(plan, &memory, data_count));
    const size_t needed = fw_plan_workspace_size(plan, runner);
    if (needed > 0) {
        if (workspace_size < needed)
            return FW_REFUSE(plan, FW_ERROR_MEMORY, "`workspace` has %zu bytes, but %zu are needed",
                             workspace_size, needed);
        if (!workspace)
            return FW_REFUSE(plan, FW_ERROR_POINTER, "`%s` is null", "workspace");
        memory.workspace = fw_align(workspace);
    }
    FW_TRY(fw_check_overlap(plan, &memory));
    const bool in_order = plan->items && fw_count_threads(runner) > 1 &&
                          fw_plan_max_threads(plan) > 1 && fw_items_interfere(plan, &memory);
    return fw_run_program(fw_program_of(plan), &memory, in_order, runner);
}
