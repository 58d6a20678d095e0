// The engines that move or search windows: max pooling, padding, unfolding and shuffles. The job's
// state is the description named here, and tensors may have any strides.
#pragma once

#include "loops/taps.h"
#include "loops/volume.h"
#include "runtime/job.h"

typedef struct {
    int64_t kernel, stride, padding, dilation;
} fw_sliding;

// Positions from a window's first tap to its last.
static inline int64_t fw_extent_of(fw_sliding window) {
    return window.dilation * (window.kernel - 1) + 1;
}

// How many windows fit an axis. It may be negative.
int64_t fw_count_windows(fw_sliding window, int64_t in, bool ceil_mode);

// Every tap has weight 1. With FW_WITH_DIVISORS, a window's divisor is its number of taps, and with
// `counts_padding` that takes in those on the padding.
fw_tap_rule fw_sliding_rule(fw_sliding window, int64_t in, int64_t out);
fw_tap_rule fw_adaptive_rule(int64_t in, int64_t out);

// The divisor of every window, or 0 if they differ.
int64_t fw_common_divisor(const fw_tap_rule *rule);

// Max pooling. Ties go to the first element of a window and NaNs to the last. An index counts
// positions in a channel's plane or volume, row by row.
//
// The forward's tensors are the source, the values and the indices. The backward's first is the
// values' gradient, and its last two are the indices, which it checks, and the result.
typedef struct {
    fw_tap_rules taps;
    int64_t least_index; // For the backward: -1 where that stands for no element, and else 0.
} fw_max_pooling;

// The forward's job may leave out the indices.
fw_scheduler fw_schedule_max, fw_schedule_max_backward;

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

static inline fw_segmented_axis fw_unchanged_axis(int64_t size) {
    return (fw_segmented_axis){.layers = 1, .count = 1, .segments = {{0, size, 0, 1}}};
}

// Copies straight runs of a narrow tensor into a wide one or, if `transposed`, adds them back:
// padding and its backward, and im2col and col2im. The source is the first tensor, and the result
// the last.
typedef struct {
    bool transposed;
    fw_volume narrow, wide;
    fw_segmented_axis axes[FW_SPATIAL_AXES];
} fw_segments;

fw_scheduler fw_schedule_segments;

// Copies one tensor to another along a finished fw_iterator, with the operands FW_TO and FW_FROM.
fw_scheduler fw_schedule_shuffle;
