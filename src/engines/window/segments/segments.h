// Operators that copy straight runs of a narrow tensor into a wide one, and their transposes, which
// add the runs back: padding and its backward, and im2col and col2im.
//
// Each axis has a list of segments. Every choice of one from each axis is a strided box.
#pragma once

#include "aten/plan.h"
#include "loops/stage.h"
#include "loops/taps.h"
#include "loops/tiling.h"

// Wide position `first + i` is narrow position `source + i * step`, for each i below `count`.
typedef struct {
    int64_t first, count, source, step;
} fw_segment;

typedef struct {
    // A pad has up to three segments in its one layer. im2col has one segment in each layer, which
    // is a position in the kernel, and what that leaves out is zero.
    int64_t layers, layer_stride; // The stride is the wide tensor's, in bytes.
    int count;
    fw_segment segments[3];
    int64_t dilation; // From each layer's sources to the next's. They may lie outside the tensor.
} fw_segmented_axis;

typedef struct {
    // The operator sets these.
    bool transposed;
    fw_volume narrow, wide;
    fw_segmented_axis axes[3];

    fw_tiling tiling;
    bool covered;  // The first box, or all if they are disjoint, fills the narrow tensor.
    bool disjoint; // No narrow position is in two boxes.
    bool patches;  // The layers along W may go as one box.
    fw_stage source, sums;
} fw_segments;

// The source is the plan's first tensor, and the result its last.
void fw_schedule_segments(fw_plan *plan);
void fw_run_segments(const fw_plan *plan, char *const *data, fw_tasks *tasks, char *workspace);

static inline fw_segmented_axis fw_unchanged_axis(int64_t size) {
    return (fw_segmented_axis){.layers = 1, .count = 1, .segments = {{0, size, 0, 1}}};
}

// The narrow positions that some of im2col's wide ones read, with padding.
static inline fw_range fw_segment_reach(const fw_segmented_axis *along, int64_t first,
                                        int64_t count) {
    const fw_segment *segment = along->segments;
    return (fw_range){segment->source + first * segment->step,
                      (count - 1) * segment->step + (along->layers - 1) * along->dilation + 1};
}
