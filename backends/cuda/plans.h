// Reading the core's plan, which has settled formulas, scalars and settings. A call on one tensor
// is one step of it, and a call on lists has a step for each item that is not empty, perhaps after
// its inspection.
#pragma once

#include "aten/hazards.h"
#include "runtime.h"

static inline char *fw_data_of(const fw_launch *launch, const fw_plan *item, int tensor) {
    return fw_resolve(&(fw_memory){launch->data, NULL}, &item->origins[tensor]);
}

static inline bool fw_is_on_host(const fw_plan *item, int tensor) {
    return item->origins[tensor].source == FW_IN_PLAN ||
           item->tensors[tensor].flags & FW_TENSOR_ON_HOST;
}

// Asks `check` about each item.
static inline fw_failure fw_check_items(const fw_launch *launch,
                                        fw_failure (*check)(const fw_launch *launch,
                                                            const fw_plan *item)) {
    fw_failure reason = fw_gpu_of(launch)->unusable;
    for (const fw_plan_step *step = launch->plan->whole->steps; step && !reason; step = step->next)
        reason = check(launch, step->plan);
    return reason;
}
