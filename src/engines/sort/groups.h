// Finding groups of equal rows. Like counting a mask, it is done while a call is planned, and its
// results are in the planner's memory. A NaN equals nothing.
#pragma once

#include "runtime/job.h"

typedef struct {
    // A dense matrix of reals, which no other thread writes.
    fw_dtype dtype;
    char *rows;
    int64_t count, width;
    int64_t *order; // Unless NULL, the place that each row had before it was sorted.
    bool wants_inverse;

    // The results.
    int64_t group_count;
    char *values;     // The first row of each group.
    int64_t *counts;  // Of its rows.
    int64_t *inverse; // The group of each row, by its place before sorting.
} fw_groups;

// Replaces the rows with a sorted copy, and sets `order`.
fw_status fw_sort_rows(fw_planner *planner, fw_groups *groups);

// A group is a run of equal neighbours.
fw_status fw_group_neighbours(fw_planner *planner, fw_groups *groups);

// For single integers, from `least` to `span` more, counting each takes the place of sorting.
static inline bool fw_suits_tally(const fw_groups *groups, uint64_t span) {
    return span / 4 < (uint64_t)groups->count;
}

fw_status fw_group_by_tally(fw_planner *planner, fw_groups *groups, int64_t least, int64_t span);
