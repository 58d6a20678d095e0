// The backward of nearest resampling. Every call is treated as [N, C, D, H, W].
#pragma once

#include "engines/resample/nearest/sums.h"
#include "loops/remap.h"
#include "loops/volume.h"

enum { FW_MAX_BATCH = 64 };

// The backward works on rows of the result: its W axis, with the channels if they are innermost.
// A task is a chunk of a row. Short rows go through the buffers in batches.
typedef struct {
    const fw_sum_kernels *kernels;
    fw_row_format format;
    bool dense_from, dense_to; // Whether a row's items follow one another.
    int row_rank, row_axes[4]; // The axes that rows run along, innermost first.
    int64_t row_sizes[4], rows;
    int64_t chunk, capacity; // In items: of a task, and of a buffer.
    int64_t batch;           // Rows.
    int even_length;         // Of every run along W, if sum_even_runs() serves; else 0.
    int64_t items, sums, scratch, starts, longest, picks; // Offsets into the workspace.
} fw_nearest_backward;

typedef struct {
    fw_mapped_axis axes[FW_VOLUME_RANK];
    fw_nearest_backward backward;
} fw_nearest_state;

// Once `axes` have their maps and strides.
void fw_nearest_schedule_backward(fw_plan *plan);
void fw_nearest_run_backward(const fw_plan *plan, char *const *data, fw_tasks *tasks,
                             char *workspace);
