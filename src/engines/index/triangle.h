// Copying one triangle of each matrix in the last two axes, and clearing the other.
#pragma once

#include "runtime/job.h"

typedef struct {
    bool upper;
    int64_t diagonal; // The last that is kept. Its size is at most FW_MAX_BYTES.
} fw_triangle;

// The job's state is an fw_triangle, which it copies. The output may be the input.
fw_status fw_schedule_triangle(fw_job *job);
