// A job is one engine's work on some tensors, and is all that an engine sees of a call.
//
// The caller describes the problem in the engine's own state. The engine's scheduler then picks
// kernels, cuts the work into tasks and sizes the workspace. It sees layouts and no data, so the
// finished job can run many times, from several threads at once.
#pragma once

#include "base/shape.h"
#include "runtime/tasks.h"

// What the jobs of one program share while it is built: a bump allocator, and its circumstances.
typedef struct {
    const char *name; // For messages.
    int threads;      // That are expected to run it.
    char *spare, *spare_end;
    struct fw_block *blocks; // From malloc.
    size_t size;             // Of those.
} fw_planner;

fw_status fw_planner_grow(fw_planner *planner, int64_t bytes, void **memory);

// Memory that lasts as long as the program, aligned for any scalar.
static inline fw_status fw_planner_allocate(fw_planner *planner, int64_t bytes, void **memory) {
    bytes = (bytes + 7) & ~INT64_C(7);
    if (!planner->spare || bytes > planner->spare_end - planner->spare)
        return fw_planner_grow(planner, bytes, memory);
    *memory = planner->spare;
    planner->spare += bytes;
    return FW_OK;
}

void fw_planner_destroy(fw_planner *planner);

typedef struct fw_job fw_job;

// Claims tasks and runs them until none is left. `data` has a pointer for each of the job's
// tensors. `workspace` is this worker's own, and tasks->shared is the job's.
typedef void fw_kernel(const fw_job *job, char *const *data, fw_tasks *tasks, char *workspace);

// A pass starts when all tasks of the one before it are done.
typedef struct fw_pass {
    fw_kernel *kernel;
    int64_t task_count;
    int64_t cost;        // In elements of a simple operator. It decides how many workers.
    int64_t least_claim; // Tasks, if starting on some has a cost of its own.
    // A bit for each input whose values it inspects, such as indices. Such a pass writes no tensor,
    // and runs as early as those inputs allow. It reports in tasks->finding, with FW_FAIL() if they
    // are invalid. Later passes start with its finding.
    uint32_t inspects;
    bool needs_no_workspace; // Of a worker's own, although another pass of the job does.
    struct fw_pass *next;
} fw_pass;

struct fw_job {
    void *state; // The engine's own type.
    int input_count, tensor_count;
    const fw_tensor *tensors; // The inputs, then the outputs. Their `data` is not set.
    const fw_span *spans;
    const char *const *tensor_names; // For messages.
    fw_planner *planner;

    // The scheduler may lower the tier, and adds to the rest.
    fw_tier tier;
    int64_t workspace_size; // For each worker. It does not last from one pass to the next.
    int64_t shared_size;    // For all workers, from the first pass to the last.
    fw_pass *passes;
};

// An engine's entry.
typedef fw_status fw_scheduler(fw_job *job);

// One without tasks is left out.
fw_status fw_add_pass(fw_job *job, fw_pass pass);

static inline fw_status fw_job_allocate(fw_job *job, int64_t bytes, void **memory) {
    return fw_planner_allocate(job->planner, bytes, memory);
}

static inline bool fw_has_operand(const fw_job *job, int tensor) {
    return !(job->tensors[tensor].flags & FW_TENSOR_ABSENT);
}

// A pass's cost, from an estimate that may be vast.
static inline int64_t fw_cost_of(double elements) {
    return elements < (double)FW_MAX_BYTES ? (int64_t)elements : FW_MAX_BYTES;
}

// How many of so many threads would share a pass of this cost. That may guide how a job is cut, but
// only where the cut changes no bit of the result.
int fw_useful_workers(int64_t threads, int64_t cost);

static inline int fw_job_workers(const fw_job *job, int64_t cost) {
    return fw_useful_workers(job->planner->threads, cost);
}

// Sets the message, after the program's name, and gives `status`.
#define FW_FAIL(job, status, format, ...)                                                          \
    (fw_set_error(status, "%s: " format, (job)->planner->name, __VA_ARGS__), status)
