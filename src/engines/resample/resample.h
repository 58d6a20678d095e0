// The resampling engines: weighted sums of boxes, nearest neighbours and grid sampling.
//
// Each tensor is channels and `axes` spatial axes, with or without a batch axis before them, and
// has any strides. The job's state is the description named here.
#pragma once

#include "engines/resample/grid/modes.h"
#include "loops/taps.h"
#include "runtime/job.h"
#include "simd/formulas/index_map.h"

// Interpolation and average pooling, from the first tensor to the last.
typedef struct {
    fw_tap_rules taps;
    int64_t divisor; // Divides the forward's results, with the rules' divisors. 0 if none does.
} fw_weighted_sums;

fw_scheduler fw_schedule_separable;

// From one tensor to another. The backward is the forward's exact transpose.
typedef struct {
    int axes;
    fw_index_map maps[FW_SPATIAL_AXES]; // Identities of size 1 for the axes that are not there.
} fw_nearest;

fw_scheduler fw_schedule_nearest, fw_schedule_nearest_backward;

// The forward's tensors are the input, the grid and the output. The backward's are the output's
// gradient, the input, the grid, and the gradients of those two, of which the first may be empty.
typedef struct {
    int axes;
    fw_sample_mode mode;
    fw_sample_padding padding;
    bool align_corners;
} fw_grid_sampling;

fw_scheduler fw_schedule_grid, fw_schedule_grid_backward;
