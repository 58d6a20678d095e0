// What the separable resampler's files share. run.c explains the method.
#pragma once

#include "engines/resample/resample.h"
#include "engines/resample/separable/combine.h"
#include "loops/stage.h"

// With more positions than this for each tap, most of what was transposed would not be used.
enum { FW_SPARSE_TAPS = 8 };

typedef struct {
    fw_walk walk;
    int64_t divisor;
    const fw_combine_kernels *kernels;
    fw_divide_kernel divide;
    fw_volume from, to;
    bool channels_last; // A row then holds all of a tile's channels, and else one.
    bool goes_down, goes_across, across_first;
    bool fused; // Where no sum down is needed twice, the passes are one.
    fw_stage source, result;
    fw_dtype buffer_dtype;
    int64_t buffer, batch_source, batch_result; // Offsets into the workspace.
    int64_t batch; // Rows that are transposed together, or 0 if items fill a vector without.
} fw_separable;

fw_kernel fw_run_separable;
