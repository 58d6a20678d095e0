// The kernels of max pooling and of its backward.
#pragma once

#include "loops/taps.h"
#include "loops/volume.h"

// In planes, a window with so many taps has lanes of its own, if its dense rows fill a vector.
enum { FW_LARGE_WINDOW = 256 };

typedef struct {
    int64_t dilations[FW_SPATIAL_AXES];
    int64_t index_strides[FW_SPATIAL_AXES];
    int64_t lowest; // An integer's result, if a dilated window misses the input. Its index is -1.
    // Whether windows along W are the lanes, and not channels. Rows are then dense, and these are
    // W's. The kernel is 0 if each window is searched alone.
    bool planar;
    int64_t kernel, stride;
} fw_max_windows;

typedef struct {
    int lanes;
    bool takes_planes;
    // Unless the windows are planar, channels lie last in all three volumes. If there are fewer
    // than lanes, the volumes are dense and have room for a vector past their ends.
    void (*run)(const fw_volume *values, const fw_volume *indices, const fw_volume *from,
                const fw_tap_table *tables, const fw_max_windows *windows);
} fw_max_kernel;

typedef struct {
    // Whether every index is from `low` up to `high`.
    bool (*within)(const fw_volume *indices, int64_t low, int64_t high);
    // Adds each gradient whose index is in `to`, which starts at index `first` and has evenly
    // spaced positions. Unless the gradients' windows straddle its edge, it expects that all are.
    // If `to` is of halves, it gives up and returns false where one would be rounded twice.
    bool (*scatter)(const fw_volume *to, int64_t first, const fw_volume *gradients,
                    const fw_volume *indices, bool straddles);
} fw_scatter_kernels;
