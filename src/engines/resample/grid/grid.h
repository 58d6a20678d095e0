// What the grid sampling files share.
#pragma once

#include "engines/resample/grid/sample.h"
#include "engines/resample/resample.h"
#include "loops/stage.h"
#include "loops/tiling.h"

typedef struct {
    fw_sampling rule;
    const fw_sample_kernels *kernels;
    // A grid's coordinates are its channels here. In the backward, `output` is its gradient.
    fw_volume input, grid, output, input_gradient, grid_gradient;
    fw_tiling blocks; // Of one sample's points.
    int64_t block_count;
    int64_t batch;         // Small samples that share a block. They then count as one below.
    fw_partition channels; // A task of the forward is a block in one piece of them.
    int64_t coordinates, origins, along[3], slopes, taps[3], values, products; // In the workspace.

    // A task of the backward is one of a sample's `parts`. Each has a share of the grid's gradient,
    // and some also have all of the input's gradient for `width` channels.
    bool wants_input_gradient;
    int64_t parts, parts_per_group, width;
    fw_stage sums;
} fw_grid;

fw_kernel fw_run_grid, fw_run_grid_backward;
