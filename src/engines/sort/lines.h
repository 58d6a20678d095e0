// What the ways to sort share: ordering the items of a line, and writing its results.
#pragma once

#include "engines/sort/keys.h"
#include "engines/sort/sort.h"
#include "loops/cursor.h"

typedef struct {
    fw_sort how;
    int64_t kept;
    const fw_sort_kernels *kernels;
    fw_axis line;
    fw_iterator others;
    int64_t items, spare; // In the workspace, or for buckets in the shared workspace.
    int64_t histograms;   // In the workspace.

    fw_partition chunks;               // Of a line that tasks share, or of the lines for a network.
    int64_t group, groups, candidates; // Elements in a group, and two offsets into the workspace.
    int64_t ranges, counts;            // For buckets, in the shared workspace.
} fw_sort_state;

// One line's place in the three tensors.
typedef struct {
    fw_sort_line line;
    char *sorted, *positions;
} fw_sort_task;

fw_sort_task fw_find_sort_task(const fw_job *job, char *const *data, int64_t line);

// Sorts items by their whole keys, at least as far as the first `wanted`.
void fw_order_items(const fw_sort_kernels *kernels, const fw_sort_line *line, fw_key_scale scale,
                    fw_item *items, fw_sort_scratch scratch, int64_t count, int64_t wanted);

// Writes a result for each item. The first has this rank in the task's line, and the others follow
// it along that line, or across the next lines.
void fw_write_items(const fw_sort_state *state, const fw_sort_task *task, bool across,
                    const fw_item *items, int64_t rank, int64_t count);

// It is in buckets.c.
fw_status fw_schedule_buckets(fw_job *job, int workers);
