// Running a plan: sharing the tasks of each stage among workers.
#include "aten/hazards.h"
#include "aten/steps.h"
#include "runtime/workers.h"

// Enough that claiming it, and restarting the prefetchers, takes a percent or two.
enum { COST_PER_CLAIM = 65536 };

int fw_expected_workers(const fw_runner *runner, int64_t cost) {
    return fw_useful_workers(fw_count_threads(runner), cost);
}

int fw_plan_max_threads(const fw_plan *plan) {
    return plan ? fw_useful_workers(plan->whole->task_count, plan->whole->cost) : 1;
}

static int count_workers(const fw_plan *plan, const fw_runner *runner) {
    return (int)fw_min(fw_count_threads(runner), fw_plan_max_threads(plan));
}

size_t fw_plan_workspace_size(const fw_plan *plan, const fw_runner *runner) {
    if (!plan || (plan->whole->workspace_size == 0 && plan->whole->shared_size == 0))
        return 0;
    int64_t private_size = 0;
    if (__builtin_mul_overflow(plan->whole->workspace_size, count_workers(plan, runner),
                               &private_size))
        private_size = INT64_MAX;
    return (size_t)private_size + (size_t)plan->whole->shared_size + FW_ALIGNMENT;
}

typedef struct {
    const fw_whole *whole;
    const fw_runner *runner;
    fw_memory memory;
    char *workspace;
    int most_workers;
    _Atomic fw_finding finding;

    // What the workers share now: the steps of `stage`, from `first` on.
    const fw_plan_step *first;
    int stage, workers;
    int64_t task_count;
    fw_shares *shares;
} job;

static void run_pass(job *work, const fw_plan_step *step, fw_tasks *tasks, int worker) {
    const fw_node *node = step->node;
    char *data[FW_MAX_TENSORS];
    const bool listed = node->job.tensor_count > FW_MAX_TENSORS;
    for (int i = 0; i < node->job.tensor_count && !listed; i++)
        data[i] = fw_resolve(&work->memory, &node->origins[i]);
    fw_finding known = atomic_load_explicit(&work->finding, memory_order_relaxed);
    if (known == FW_INVALID)
        return;
    tasks->finding = known;
    tasks->shared = work->memory.shared ? work->memory.shared + node->shared_offset : NULL;
    step->kernel(&node->job, listed ? (char *const *)work->memory.data : data, tasks,
                 work->workspace ? work->workspace + worker * work->whole->workspace_size : NULL);
    const fw_finding found = tasks->finding;
    while (known < found && !atomic_compare_exchange_weak(&work->finding, &known, found)) {
    }
}

static void run_step(job *work, const fw_plan_step *step, fw_tasks *tasks, int worker) {
    if (step->node) {
        run_pass(work, step, tasks, worker);
        return;
    }
    const fw_plan *plan = step->plan;
    char *resolved[FW_MAX_TENSORS];
    // Only a list makes more, and then each is one of the caller's pointers, in order.
    const bool listed = plan->tensor_count > FW_MAX_TENSORS;
    for (int i = 0; i < plan->tensor_count && !listed; i++)
        resolved[i] = fw_resolve(&work->memory, &plan->origins[i]);
    for (const fw_substitute *each = plan->stand_ins; each && step->run; each = each->next)
        resolved[each->tensor] = fw_resolve(&work->memory, &each->view.origin);
    char *const *data = listed ? (char *const *)work->memory.data : resolved;
    char *workspace =
        work->workspace ? work->workspace + worker * work->whole->workspace_size : NULL;
    fw_finding known = atomic_load_explicit(&work->finding, memory_order_relaxed);
    tasks->finding = known;
    tasks->shared = work->memory.shared;
    // A kernel sets the finding at an index that another thread has made invalid since the
    // inspection. Later steps would then read what it has not written.
    if (known == FW_INVALID)
        return;
    if (step->run)
        step->run(plan, data, tasks, workspace);
    else
        tasks->finding = plan->overload->op->driver->inspect(plan, data, tasks, workspace);
    const fw_finding found = tasks->finding;
    while (known < found && !atomic_compare_exchange_weak(&work->finding, &known, found)) {
    }
}

static void run_alone(job *work, const fw_plan_step *step) {
    run_step(work, step, &(fw_tasks){.expected = step->task_count}, 0);
}

// The tasks of a stage are numbered through its steps.
static void run_worker(void *context, int worker) {
    job *work = context;
    fw_tasks tasks = {.expected = fw_ceil_div(work->task_count, work->workers),
                      .shares = work->shares,
                      .share = worker};
    if (work->first->task_count == work->task_count) {
        run_step(work, work->first, &tasks, worker);
        return;
    }
    while (fw_claim_tasks(&tasks)) {
        int64_t start = 0;
        for (const fw_plan_step *step = work->first; start < tasks.end; step = step->next) {
            if (step->stage != work->stage)
                continue;
            const int64_t begin = fw_max(tasks.begin - start, 0),
                          end = fw_min(tasks.end - start, step->task_count);
            if (begin < end)
                run_step(work, step, &(fw_tasks){begin, begin, .expected = end}, worker);
            start += step->task_count;
        }
    }
}

static void run_stage(job *work, int stage, const fw_plan_step *first, const fw_plan_step *last) {
    int64_t task_count = 0, cost = 0;
    for (const fw_plan_step *step = first; step != last; step = step->next) {
        if (step->stage != stage)
            continue;
        first = task_count ? first : step;
        task_count += step->task_count;
        cost += step->cost;
    }
    work->workers = (int)fw_min(work->most_workers, fw_useful_workers(task_count, cost));
    if (work->workers == 1 || task_count == 0) {
        for (const fw_plan_step *step = first; step != last; step = step->next)
            if (step->stage == stage)
                run_alone(work, step);
        return;
    }
    fw_shares shares;
    work->first = first;
    work->stage = stage;
    work->task_count = task_count;
    work->shares = &shares;
    fw_divide_tasks(
        &shares, task_count, work->workers,
        fw_max(COST_PER_CLAIM / fw_max(cost / task_count, 1), fw_max(first->least_claim, 1)));
    fw_run_workers(work->runner, work->workers, run_worker, work);
    work->shares = NULL;
}

static fw_status inspect(job *work) {
    run_stage(work, FW_INSPECTION, work->whole->steps, NULL);
    if (work->finding != FW_INVALID)
        return FW_OK;
    // The message belongs to this thread, and is about the first fault whoever found one.
    work->finding = FW_USUAL;
    for (const fw_plan_step *step = work->whole->steps; step; step = step->next) {
        if (step->stage == FW_INSPECTION)
            run_alone(work, step);
        if (work->finding == FW_INVALID)
            return fw_raise(step->plan->raises, FW_ERROR_VALUE);
    }
    return FW_OK; // Another thread has mended the fault meanwhile.
}

static void run_steps(job *work, const fw_plan *plan) {
    const fw_whole *whole = work->whole;
    const bool in_order = work->most_workers == 1 || (plan->overload->op->driver->per_item &&
                                                      fw_items_interfere(plan, &work->memory));
    for (int stage = 0; stage < whole->stage_count && !in_order; stage++)
        run_stage(work, stage, whole->steps, NULL);
    for (const fw_plan_step *step = whole->steps; step && in_order; step = step->next) {
        if (step->stage != FW_INSPECTION && work->most_workers == 1)
            run_alone(work, step);
        else if (step->stage != FW_INSPECTION)
            run_stage(work, step->stage, step, step->next);
    }
}

fw_status fw_plan_run(const fw_plan *plan, void *const *data, size_t data_count, void *workspace,
                      size_t workspace_size, const fw_runner *runner) {
    if (!plan)
        return fw_set_error(FW_ERROR_POINTER, "fw_plan_run: `plan` is null");
    if (plan->whole->launch_only)
        return FW_REFUSE(plan, FW_ERROR_PARAMETER, "it was planned with `%s`", "launch_only");
    job work;
    work.whole = plan->whole;
    work.runner = runner;
    work.memory = (fw_memory){data, NULL};
    work.workspace = NULL;
    work.most_workers = count_workers(plan, runner);
    atomic_init(&work.finding, FW_USUAL);
    FW_TRY(fw_check_pointers(plan, &work.memory, data_count));
    const size_t needed = fw_plan_workspace_size(plan, runner);
    if (needed > 0) {
        if (workspace_size < needed)
            return FW_REFUSE(plan, FW_ERROR_MEMORY, "`workspace` has %zu bytes, but %zu are needed",
                             workspace_size, needed);
        if (!workspace)
            return FW_REFUSE(plan, FW_ERROR_POINTER, "`%s` is null", "workspace");
        work.memory.shared = fw_align(workspace);
        work.workspace = work.memory.shared + plan->whole->shared_size;
    }
    FW_TRY(fw_check_overlap(plan, &work.memory));
    if (plan->whole->inspects)
        FW_TRY(inspect(&work));
    run_steps(&work, plan);
    if (work.finding == FW_INVALID)
        return fw_raise(
            FW_EXCEPTION_INDEX,
            FW_REFUSE(plan, FW_ERROR_VALUE, "%s went out of bounds during the call", "an index"));
    return FW_OK;
}
