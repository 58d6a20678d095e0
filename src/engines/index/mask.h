// Finding the elements of a mask that are not zero, in row-major order. The result's size depends
// on their number, so they are counted before the job is made.
#pragma once

#include "runtime/job.h"

typedef struct fw_counted_mask fw_counted_mask;

typedef struct {
    const fw_tensor *mask;
    void *data;
    // If this is NULL the result has a row of indices for each element that is set. Otherwise it
    // has the offset, in elements, in `target`, which has the mask's shape from `first_axis`
    // on.
    const fw_tensor *target;
    int first_axis;
} fw_mask;

fw_status fw_count_mask(fw_planner *planner, const fw_runner *runner, fw_tier tier,
                        const fw_mask *problem, fw_counted_mask **counted, int64_t *count);

// The job's state is the fw_counted_mask, and its tensors are the mask and the int64 result. It
// refuses a mask whose counts have changed.
fw_status fw_schedule_mask(fw_job *job);
