// What the nearest resampling files share. Every call is treated as [N, C, D, H, W].
#pragma once

#include "core/operator.h"
#include "ops/nearest/sums.h"

enum { FW_AXIS_N, FW_AXIS_C, FW_AXIS_D, FW_AXIS_H, FW_AXIS_W, FW_NEAREST_RANK };
enum { FW_MAX_BATCH = 64 };

typedef struct {
    fw_index_map map;
    int64_t from_stride, to_stride; // In bytes, of the tensor read and of the one written.
} fw_nearest_axis;

// Makes `inner` stand for both axes, if both are only copied and one continues the other.
static inline bool fw_merge_axes(fw_nearest_axis *inner, const fw_nearest_axis *outer) {
    const bool merges = fw_is_identity(&inner->map) && fw_is_identity(&outer->map) &&
                        outer->from_stride == inner->from_stride * inner->map.out &&
                        outer->to_stride == inner->to_stride * inner->map.out;
    if (merges)
        inner->map = fw_identity_map(inner->map.out * outer->map.out);
    return merges;
}

// The forward is a gather (move/gather.h). Its pattern covers the output's innermost axes, or a
// chunk of the very innermost, and each position along the other axes is one line.
typedef struct {
    int rank, line_rank; // Of `axes`, which are innermost first here.
    int64_t item_size;
    int64_t chunk;      // Positions along axis 0.
    int64_t line_items; // In a full chunk.
    int64_t lines;      // Per chunk.
} fw_nearest_forward;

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
    fw_nearest_axis axes[FW_NEAREST_RANK + 1]; // The forward may add one of size 1.
    union {
        fw_nearest_forward forward;
        fw_nearest_backward backward;
    };
} fw_nearest_state;

// Fills in the strides of `axes` from the plan's two tensors.
void fw_nearest_take_strides(const fw_plan *plan, fw_nearest_axis *axes);

void fw_nearest_schedule_forward(fw_plan *plan);
void fw_nearest_run_forward(const fw_plan *plan, char *const *data, fw_tasks *tasks,
                            char *workspace);

void fw_nearest_schedule_backward(fw_plan *plan);
void fw_nearest_run_backward(const fw_plan *plan, char *const *data, fw_tasks *tasks,
                             char *workspace);
