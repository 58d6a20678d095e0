// A checked call, and the driver that checks and lowers it.
#pragma once

#include "aten/operator.h"
#include "base/shape.h"
#include "base/status.h"
#include "runtime/job.h"

// Claims tasks and runs them until none is left. `data` has a pointer for each tensor.
typedef void fw_plan_kernel(const fw_plan *plan, char *const *data, fw_tasks *tasks,
                            char *workspace);

// What becomes of a call from PyTorch whose output overlaps an input.
typedef enum {
    FW_RAISES_ON_OVERLAP,
    FW_CHECKS_OVERLAP, // It raises where PyTorch's own check would, and otherwise reads copies.
    FW_CHECKS_ALIASES, // The same, where that check also refuses the very same view.
    FW_READS_COPIES,
} fw_overlap_rule;

struct fw_device_operand;
struct fw_device_node;

// The code that a group of operators shares. None of it knows which form was called.
struct fw_driver {
    size_t state_size;
    bool elementwise;  // An output may then be one of the inputs.
    bool updates_self; // It may be the first input, and no other.
    fw_overlap_rule overlap;
    bool takes_misaligned; // Real floats may lie at any address.
    bool per_item;         // There is an output for each item of the first list, and steps make it.
    // The dtypes that the operator's main input may have (base/dtype.h).
    unsigned (*dtypes)(const fw_operator *op);
    // Checks what is particular to the operator, and describes its natural outputs.
    fw_status (*infer)(fw_plan *plan, const fw_arg *args);
    // Picks kernels and cuts the work into tasks, given the actual outputs, not all empty.
    fw_status (*schedule)(fw_plan *plan);
    // Lowers the call to nodes (aten/steps.h), given the actual outputs, not all empty.
    fw_status (*lower)(fw_plan *plan);
    // Optional: reads the inputs of the tasks that it claims, before anything is written. It sets
    // the message if it finds them invalid.
    fw_finding (*inspect)(const fw_plan *plan, char *const *data, fw_tasks *tasks, char *workspace);
    // It follows any steps that `schedule` adds (aten/steps.h), and is NULL if those are all.
    fw_plan_kernel *run;
    // For an operator that broadcasts or promotes: changes the dtype, rank and sizes of a copy of a
    // tensor's descriptor to those that a back end's kernel gets.
    void (*conform)(const fw_plan *plan, int tensor, fw_tensor *wanted);
    // Optional: describes the call to a back end, from what `infer` has set (aten/describe.h).
    const char *(*describe)(const fw_plan *plan, const struct fw_device_operand *tensors,
                            struct fw_device_node *node);
};

enum { FW_IN_SHARED = -1, FW_IN_PLAN = -2, FW_NO_ITEM = -1, FW_INSPECTION = -1 };

// Where a run finds a tensor's data.
typedef struct {
    int source;  // An index into the caller's pointers, FW_IN_SHARED or FW_IN_PLAN.
    int item;    // Its place in a list, or FW_NO_ITEM.
    char *fixed; // For FW_IN_PLAN.
    int64_t offset;
    bool written;
} fw_origin;

typedef struct fw_node {
    fw_job job;
    fw_origin *origins;
    int64_t shared_offset;
} fw_node;

// A piece of a plan's work. The steps of one stage run side by side, and stages run in order.
typedef struct fw_plan_step {
    struct fw_plan_step *next;
    const fw_plan *plan;
    fw_plan_kernel *run; // NULL for an inspection.
    int64_t task_count, cost, least_claim;
    int stage;                  // From 0, or FW_INSPECTION.
    const struct fw_node *node; // NULL unless it is an engine's pass.
    fw_kernel *kernel;
} fw_plan_step;

// What a plan shares with the inner plans that do parts of its work.
typedef struct {
    const char *name;
    fw_dtype default_dtype;
    int torch_release;
    bool tier_forced, for_device, launch_only;
    const fw_runner *runner; // Only while it is planned.
    bool depends_on_data;
    bool allocated; // And not in the caller's storage.
    fw_planner planner;
    int data_count; // Of the pointers that the caller gives a run.

    fw_plan_step *steps, **last_step;
    int stage, stage_count; // Of the next step, and so far.
    bool inspects;
    int64_t task_count, cost; // Of all steps.
    int64_t workspace_size;   // The most that a worker needs.
    int64_t shared_size;      // Of the workspace that all workers share.
    int64_t extents;          // Where in that the items of lists are sorted by address.
} fw_whole;

struct fw_plan {
    // The core sets these. Each tensor parameter, even an absent one, and each operand has a place
    // among the inputs. So has each item of a list.
    const fw_overload *overload;
    fw_whole *whole;
    fw_plan *outer; // NULL unless this is an inner plan.
    int input_count, tensor_count;
    fw_tensor *tensors; // The inputs, then the outputs, which `infer` describes.
    fw_span *spans;
    const char **tensor_names;
    fw_origin *origins;
    struct fw_substitute *stand_ins;
    bool recasts_output; // One that was given differs in dtype from the natural one.

    // `infer` may change these.
    fw_tier tier;
    bool casts_outputs; // Whether a given output may differ in dtype from the natural one.
    bool inspects;      // Whether to call the driver's `inspect`, if it has one.
    bool torch_warns;   // PyTorch has a warning or a check of its own, so it should run the call.
    fw_overlap_rule overlap;
    // For a wrong shape or value, from when PyTorch's checks cannot be trusted.
    fw_exception raises;

    // `schedule` sets these.
    int64_t task_count;
    int64_t workspace_size; // Per worker, a multiple of FW_ALIGNMENT.
    int64_t cost;           // In elements of a simple operator. It decides how many workers.
    int64_t least_claim;    // Tasks, if starting on some has a cost of its own.
    bool prefers_torch;

    void *state; // The driver's.
};

static inline bool fw_is_given(const fw_plan *plan, int tensor) {
    return !(plan->tensors[tensor].flags & FW_TENSOR_ABSENT);
}

// Sets the message, after the overload's name, and gives `status`.
#define FW_REFUSE(plan, status, format, ...)                                                       \
    (fw_set_error(status, "%s: " format, (plan)->whole->name, __VA_ARGS__), status)

// PyTorch checks few outputs for overlap, so such a refusal is seldom left to it.
static inline fw_status fw_refuse_output(const fw_plan *plan, fw_status status) {
    if (plan->overlap == FW_RAISES_ON_OVERLAP)
        return fw_raise(FW_EXCEPTION_RUNTIME, status);
    if (plan->overlap == FW_CHECKS_OVERLAP || status != FW_ERROR_OVERLAP)
        return status;
    return fw_raise(plan->overlap == FW_READS_COPIES ? FW_EXCEPTION_UNWANTED : FW_EXCEPTION_ALIASED,
                    status);
}

// Memory that lasts as long as the plan, aligned for any scalar.
fw_status fw_plan_allocate(fw_plan *plan, int64_t bytes, void **memory);
