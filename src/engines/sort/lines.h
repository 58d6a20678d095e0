// What the ways to sort share.
#pragma once

#include "engines/sort/keys.h"
#include "engines/sort/sort.h"
#include "loops/partition.h"

typedef struct {
    int64_t kept;
    bool descending;

    const fw_sort_kernels *kernels;
    fw_axis line;
    fw_iterator others;
    int64_t items, spare; // In the workspace, or for shared lines in the shared workspace.
    int64_t histograms;   // In the workspace.

    bool selects;
    int64_t digits;

    fw_partition chunks;
    int64_t ranges, counts; // In the shared workspace.
} fw_sort_state;

// One line's place in the three tensors.
typedef struct {
    fw_sort_line line;
    char *sorted, *positions;
} fw_sort_task;

fw_sort_task fw_sort_task_at(const fw_job *job, char *const *data, const int64_t *offsets);

// Sorts items whose results start at `first`, and writes those that are kept.
void fw_finish_items(const fw_sort_state *state, const fw_sort_task *task, fw_key_scale scale,
                     fw_item *items, fw_sort_scratch scratch, int64_t first, int64_t count);

// All workers share each line.
fw_status fw_schedule_shared_lines(fw_job *job);
