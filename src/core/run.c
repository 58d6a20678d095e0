// Running a plan: checking its pointers, and sharing its tasks among workers.
#include "core/dtype.h"
#include "core/operator.h"
#include "core/overlap.h"
#include "core/util.h"

// PyTorch's own grain. With a smaller one, a forked child that never needed its OpenMP threads,
// and has lost them, would hang waiting for them.
enum { COST_PER_WORKER = 32768 };

// Enough that claiming it, and restarting the prefetchers, takes a percent or two.
enum { COST_PER_CLAIM = 65536 };

int fw_plan_max_threads(const fw_plan *plan) {
    if (!plan || plan->cost <= COST_PER_WORKER)
        return 1;
    return (int)fw_min(fw_min(plan->task_count, FW_MAX_THREADS),
                       fw_ceil_div(plan->cost, COST_PER_WORKER));
}

static int count_workers(const fw_plan *plan, const fw_runner *runner) {
    const bool threaded = runner && runner->run && runner->threads > 1;
    return threaded ? (int)fw_min(runner->threads, fw_plan_max_threads(plan)) : 1;
}

size_t fw_plan_workspace_size(const fw_plan *plan, const fw_runner *runner) {
    if (!plan || plan->workspace_size == 0)
        return 0;
    return (size_t)(plan->workspace_size * count_workers(plan, runner) + FW_ALIGNMENT);
}

typedef struct {
    const fw_plan *plan;
    char *data[FW_MAX_TENSORS];
    char *workspace;
    int workers;
    fw_shares *shares;
    bool inspecting;
    _Atomic fw_finding finding;
} job;

static fw_status take_pointers(job *work, void *const *data, size_t data_count) {
    const fw_plan *plan = work->plan;
    const int wanted = plan->overload->form == FW_IN_PLACE ? plan->input_count : plan->tensor_count;
    if (data_count != (size_t)wanted)
        return FW_REFUSE(plan, FW_ERROR_PARAMETER, "runs on %d data pointers, not %zu", wanted,
                         data_count);
    if (!data)
        return FW_REFUSE(plan, FW_ERROR_POINTER, "`%s` is null", "data");
    for (int i = 0; i < plan->tensor_count; i++) {
        const fw_dtype dtype = plan->tensors[i].dtype;
        const int64_t alignment = fw_size_of(dtype) >> (fw_kind_of(dtype) == FW_SCALAR_COMPLEX);
        char *pointer = work->data[i] = data[i < wanted ? i : i - wanted];
        if (plan->spans[i].count > 0 && (!pointer || ((uintptr_t)pointer & (alignment - 1))))
            return FW_REFUSE(plan, FW_ERROR_POINTER, "the data of `%s` is %s",
                             plan->tensor_names[i], pointer ? "misaligned" : "null");
    }
    return FW_OK;
}

static bool clash(const job *work, int output, int other) {
    const fw_plan *plan = work->plan;
    const fw_span *a = &plan->spans[output], *b = &plan->spans[other];
    const int64_t distance =
        (int64_t)((uintptr_t)work->data[other] - (uintptr_t)work->data[output]);
    if (a->count == 0 || b->count == 0 || distance >= a->end - b->begin ||
        distance <= a->begin - b->end)
        return false;
    if (distance == 0 && other < plan->input_count && plan->overload->op->driver->elementwise &&
        fw_same_positions(&plan->tensors[output], &plan->tensors[other]))
        return false;
    return fw_overlap(&plan->tensors[output], &plan->tensors[other], distance);
}

static fw_status refuse_overlap(const fw_plan *plan, int output, int other) {
    const fw_status status = FW_REFUSE(plan, FW_ERROR_OVERLAP, "writing `%s` would overwrite `%s`",
                                       plan->tensor_names[output], plan->tensor_names[other]);
    return fw_refuse_output(plan, status);
}

static fw_status check_overlap(const job *work) {
    const fw_plan *plan = work->plan;
    for (int output = plan->input_count; output < plan->tensor_count; output++)
        for (int other = 0; other < output; other++)
            if (clash(work, output, other))
                return refuse_overlap(plan, output, other);
    return FW_OK;
}

static void run_worker(void *context, int worker) {
    job *work = context;
    const fw_plan *plan = work->plan;
    const fw_driver *driver = plan->overload->op->driver;
    fw_finding known = atomic_load_explicit(&work->finding, memory_order_relaxed);
    fw_tasks tasks = {.expected = work->shares ? fw_ceil_div(plan->task_count, work->workers)
                                               : plan->task_count,
                      .shared = work->shares,
                      .share = worker,
                      .finding = known};
    if (!work->inspecting || !driver->inspect) {
        char *workspace = work->workspace ? work->workspace + worker * plan->workspace_size : NULL;
        driver->run(plan, work->data, &tasks, workspace);
        return;
    }
    const fw_finding found = driver->inspect(plan, work->data, &tasks);
    while (known < found && !atomic_compare_exchange_weak(&work->finding, &known, found)) {
    }
}

static void run_in_parallel(job *work, const fw_runner *runner) {
    const fw_plan *plan = work->plan;
    fw_shares shares;
    work->shares = &shares;
    const int64_t least = fw_max(COST_PER_CLAIM / fw_max(plan->cost / plan->task_count, 1), 1);
    fw_divide_tasks(&shares, plan->task_count, work->workers, least);
    runner->run(runner->context, work->workers, run_worker, work);
    work->shares = NULL;
}

static void run_workers(job *work, const fw_runner *runner) {
    if (work->workers > 1)
        run_in_parallel(work, runner);
    else if (work->plan->task_count > 0)
        run_worker(work, 0);
}

static fw_status inspect(job *work, const fw_runner *runner) {
    work->inspecting = true;
    run_workers(work, runner);
    if (work->finding == FW_INVALID) {
        // The message belongs to this thread, and is about the first fault whoever found one.
        run_worker(work, 0);
        return fw_raise(FW_EXCEPTION_RUNTIME, FW_ERROR_VALUE);
    }
    work->inspecting = false;
    return FW_OK;
}

fw_status fw_plan_run(const fw_plan *plan, void *const *data, size_t data_count, void *workspace,
                      size_t workspace_size, const fw_runner *runner) {
    if (!plan)
        return fw_set_error(FW_ERROR_POINTER, "fw_plan_run: `plan` is null");
    job work = {.plan = plan, .workers = count_workers(plan, runner)};
    FW_TRY(take_pointers(&work, data, data_count));
    FW_TRY(check_overlap(&work));
    const size_t needed = fw_plan_workspace_size(plan, runner);
    if (needed > 0) {
        if (workspace_size < needed)
            return FW_REFUSE(plan, FW_ERROR_MEMORY, "`workspace` has %zu bytes, but %zu are needed",
                             workspace_size, needed);
        if (!workspace)
            return FW_REFUSE(plan, FW_ERROR_POINTER, "`%s` is null", "workspace");
        work.workspace = fw_align(workspace);
    }
    if (plan->overload->op->driver->inspect)
        FW_TRY(inspect(&work, runner));
    run_workers(&work, runner);
    return FW_OK;
}
