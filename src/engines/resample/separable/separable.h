// The separable resampler. Each result is a weighted sum of a box of the source, in two passes:
// down D and H, between whole rows, and across W. Interpolation and average pooling both run on it,
// forward and backward.
//
// The sizes alone say which pass comes first, and every kernel adds its taps in rising order. So
// the layout, the tier and the tiling never change a bit.
#pragma once

#include "engines/resample/separable/combine.h"
#include "loops/stage.h"

typedef struct {
    // The operator's `infer` sets these, and the rules. The source is the first tensor, and the
    // result the last.
    fw_walk walk;
    int axes;
    int64_t divisor; // Divides the forward's results, with the rules' divisors. 0 if none does.

    const fw_combine_kernels *kernels;
    fw_divide_kernel divide;
    fw_volume from, to;
    bool channels_last; // A row then holds all of a tile's channels, and else one.
    bool goes_down, goes_across, across_first;
    bool fused; // Where no sum down is needed twice, the passes are one.
    fw_stage source, result;
    fw_dtype buffer_dtype;
    int64_t buffer, turned_source, turned_result; // Offsets into the workspace.
    int64_t batch; // Rows that are transposed together, or 0 if items fill a vector without.
} fw_separable;

fw_status fw_schedule_separable(fw_plan *plan);
void fw_run_separable(const fw_plan *plan, char *const *data, fw_tasks *tasks, char *workspace);
