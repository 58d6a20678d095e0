// Stable sorting of the lines along one axis, of which only the first results may be kept.
// methods.c explains how.
#pragma once

#include "runtime/job.h"

// The results' size along the axis says how many are kept. Positions are int64.
enum { FW_UNSORTED, FW_SORTED, FW_POSITIONS, FW_SORT_OPERANDS };

typedef struct {
    int axis; // It has fewer than 2^32 elements.
    bool descending;
} fw_sort;

// The job's state is an fw_sort, which it copies.
fw_status fw_schedule_sort(fw_job *job);
