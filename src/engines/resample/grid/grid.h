// What the grid sampling files share.
#pragma once

#include "aten/plan.h"
#include "engines/resample/grid/sample.h"
#include "loops/stage.h"
#include "loops/tiling.h"

typedef struct {
    fw_sampling rule; // `infer` sets it.
    const fw_sample_kernels *kernels;
    // A grid's coordinates are its channels here. In the backward, `output` is its gradient.
    fw_volume input, grid, output, input_gradient, grid_gradient;
    fw_tiling blocks; // Of one sample's points.
    int64_t block_count;
    int64_t coordinates, along[3], slopes, taps[3], values, products; // Offsets into the workspace.

    // A task of the backward is one of a sample's `parts`. Each has a share of the grid's gradient,
    // and some also have all of the input's gradient for `width` channels.
    bool wants_input_gradient;
    int64_t parts, parts_per_group, width;
    fw_stage sums;
} fw_grid;

fw_status fw_schedule_grid(fw_plan *plan);
void fw_run_grid(const fw_plan *plan, char *const *data, fw_tasks *tasks, char *workspace);

fw_status fw_schedule_grid_backward(fw_plan *plan);
void fw_run_grid_backward(const fw_plan *plan, char *const *data, fw_tasks *tasks, char *workspace);
