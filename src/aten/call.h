// The one-shot call, wherever its tensors are.
#pragma once

#include "aten/plan.h"

// What differs between the host and a device. Each function is given `context`.
typedef struct {
    fw_status (*allocate)(void *context, size_t bytes, void **block);
    void (*free)(void *context, void *block, size_t bytes);
    fw_status (*run)(void *context, const fw_plan *plan, const fw_arg *args, void *const *data,
                     const fw_runner *runner);
    void *context; // NULL for the host.
} fw_venue;

fw_status fw_call_at(const fw_venue *venue, const char *name, const fw_arg *args, size_t arg_count,
                     fw_tensor *results, const fw_runner *runner);

// fw_plan_run(), with workspace from malloc.
fw_status fw_run_with_workspace(const fw_plan *plan, void *const *data, const fw_runner *runner);
