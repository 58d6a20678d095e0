// What the nearest resampling files share. Every call is treated as [N, C, D, H, W].
#pragma once

#include "core/operator.h"
#include "ops/nearest/index.h"

enum { FW_AXIS_N, FW_AXIS_C, FW_AXIS_D, FW_AXIS_H, FW_AXIS_W, FW_NEAREST_RANK };

typedef struct {
    fw_index_map map;
    int64_t from_stride, to_stride; // In bytes, of the tensor read and of the one written.
} fw_nearest_axis;

// The forward is a gather (move/gather.h). Its pattern covers the output's innermost axes, or a
// chunk of the very innermost, and each position along the other axes is one line.
typedef struct {
    int rank, line_rank; // Of `axes`, which are innermost first here.
    int64_t item_size;
    int64_t chunk;      // Positions along axis 0.
    int64_t line_items; // In a full chunk.
    int64_t lines;      // Per chunk.
} fw_nearest_forward;

// The backward works on rows: a row is the W axis of the result, with its channels if they are
// innermost. A task is a chunk of a group of rows.
typedef struct {
    int64_t width;        // Channels in a row.
    int64_t row_sizes[4]; // The rows along H, D, C and N.
    int64_t rows;
    int64_t group; // Rows summed at once, one in each lane; or 1.
    int64_t chunk, chunks;
    int64_t pitch; // Bytes between a buffer's rows.
    int64_t buffers[3], sources; // Offsets into the workspace.
} fw_nearest_backward;

typedef struct {
    fw_nearest_axis axes[FW_NEAREST_RANK];
    union {
        fw_nearest_forward forward;
        fw_nearest_backward backward;
    };
} fw_nearest_state;

// Fills in the strides of `axes` from the plan's two tensors.
void fw_nearest_take_strides(const fw_plan *plan, fw_nearest_axis *axes);

void fw_nearest_schedule_forward(fw_plan *plan);
void fw_nearest_run_forward(const fw_plan *plan, char *const *data, int64_t begin, int64_t end, char *workspace);

typedef struct {
    int lanes;
    void (*run)(const fw_plan *plan, char *const *data, int64_t begin, int64_t end, char *workspace);
} fw_nearest_backward_kernel;

void fw_nearest_schedule_backward(fw_plan *plan);
void fw_nearest_run_backward(const fw_plan *plan, char *const *data, int64_t begin, int64_t end, char *workspace);
