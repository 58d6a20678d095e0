// What the files of nearest resampling's backward share. Every call is treated as [N, C, D, H, W].
#pragma once

#include "engines/resample/nearest/sums.h"
#include "engines/resample/resample.h"
#include "loops/remap.h"
#include "loops/stage.h"
#include "loops/tiling.h"

enum { FW_MAX_BATCH = 64 };

// The backward works on rows of the result: its W axis, with the channels if they are innermost.
// A task is a chunk of a row. Short rows go through the buffers in batches.
typedef struct {
    const fw_index_map *maps;
    fw_volume from, to;
    const fw_sum_kernels *kernels;
    fw_row_format format;
    bool dense_from, dense_to; // Whether a row's items follow one another.
    fw_iterator rows;          // With the operands of a remap. FW_FROM leaves out D and H.
    int64_t chunk, capacity;   // In items: of a task, and of a buffer.
    int64_t batch;             // Rows.
    int even_length;           // Of every run along W, if sum_even_runs() serves; else 0.
    int64_t items, sums, scratch, starts, longest, picks; // Offsets into the workspace.

    // If rows are too short, a task stages a group of planes as the channels of `from` and `to`.
    fw_volume tensors[2];
    fw_tiling groups;
    fw_stage stages[2];
} fw_nearest_backward;

fw_kernel fw_run_nearest_backward;
