// A checked call, and the driver that checks and lowers it.
#pragma once

#include "aten/fallbacks.h"
#include "aten/operator.h"
#include "base/status.h"
#include "program/program.h"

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
    bool per_item;         // There is an output for each item of the first list.
    bool takes_repeats;    // It heeds the `repeats` of the items of its list.
    // The dtypes that the operator's main input may have (base/dtype.h).
    unsigned (*dtypes)(const fw_operator *op);
    // Checks what is particular to the operator, and describes its natural outputs.
    fw_status (*infer)(fw_plan *plan, const fw_arg *args);
    // Lowers the call to nodes (aten/lowering.h), given the actual outputs, not all empty.
    fw_status (*lower)(fw_plan *plan);
    // For an operator that broadcasts or promotes: changes the dtype, rank and sizes of a copy of a
    // tensor's descriptor to those that a back end's kernel gets.
    void (*conform)(const fw_plan *plan, int tensor, fw_tensor *wanted);
    // Optional: describes the call to a back end, from what `infer` has set (aten/describe.h).
    const char *(*describe)(const fw_plan *plan, const struct fw_device_operand *tensors,
                            struct fw_device_node *node);
};

// What a plan shares with the inner plans that do parts of its work.
typedef struct {
    fw_program program;
    fw_dtype default_dtype;
    int torch_release;
    int64_t int4_block;
    bool tier_forced, for_device, launch_only;
    const fw_runner *runner; // Only while it is planned.
    fw_verdict verdict;
    bool depends_on_data;
    bool allocated; // And not in the caller's storage.
} fw_plan_context;

struct fw_plan {
    // The core sets these. Each tensor parameter, even an absent one, and each operand has a place
    // among the inputs. So has each item of a list.
    const fw_overload *overload;
    fw_plan_context *context;
    fw_plan *outer;  // NULL unless this is an inner plan.
    int given_count; // Of its parameters. The rest have their defaults.
    int input_count, tensor_count;
    fw_tensor *tensors; // The inputs, then the outputs, which `infer` describes.
    fw_span *spans;
    const char **tensor_names;
    fw_origin *origins;
    struct fw_substitute *substitutes;
    bool recasts_output; // One that was given differs in dtype from the natural one.

    // `infer` may change these.
    fw_tier tier;
    bool casts_outputs; // Whether a given output may differ in dtype from the natural one.
    fw_overlap_rule overlap;
    // For a wrong shape or value, from when PyTorch's checks cannot be trusted.
    fw_exception raises;

    struct fw_fusion *fusion; // NULL unless a graph sets it, between `infer` and `lower`.
    fw_plan **items;          // The inner plan of each, or NULL unless the driver is `per_item`.

    void *state; // The driver's.
};

static inline fw_program *fw_program_of(const fw_plan *plan) { return &plan->context->program; }

static inline bool fw_is_given(const fw_plan *plan, int tensor) {
    return !(plan->tensors[tensor].flags & FW_TENSOR_ABSENT);
}

// Sets the message, after the overload's name, and gives `status`.
#define FW_REFUSE(plan, status, format, ...)                                                       \
    (fw_set_error(status, "%s: " format, fw_program_of(plan)->planner.name, __VA_ARGS__), status)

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
static inline fw_status fw_plan_allocate(fw_plan *plan, int64_t bytes, void **memory) {
    return fw_planner_allocate(&fw_program_of(plan)->planner, bytes, memory);
}
