// Max pooling. Ties go to the first element of a window and NaNs to the last, as in PyTorch. An
// index counts positions in a channel's plane or volume, row by row.
#pragma once

#include "loops/stage.h"
#include "loops/walk.h"

typedef struct {
    int64_t dilations[FW_SPATIAL_AXES];
    int64_t index_strides[FW_SPATIAL_AXES];
    int64_t lowest; // An integer's result, if a dilated window misses the input. Its index is -1.
    // Whether windows along W are the lanes, and not channels. Rows are then dense, and these are
    // W's.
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

// `infer` sets the walk's rules and `axes`.
typedef struct {
    fw_walk walk;
    int axes;
    const fw_max_kernel *kernel;
    fw_max_windows windows;
    fw_volume volumes[3]; // The source, the values and the indices.
    fw_stage stages[3];
} fw_max_forward;

fw_status fw_schedule_max(fw_plan *plan);
void fw_run_max(const fw_plan *plan, char *const *data, fw_tasks *tasks, char *workspace);

typedef struct {
    // Whether every index is from `low` up to `high`.
    bool (*within)(const fw_volume *indices, int64_t low, int64_t high);
    // Adds each gradient whose index is in `to`, which starts at index `first`, has the compute
    // dtype, and has `step` bytes from each position to the next. Unless the gradients'
    // windows straddle its edge, it expects that all are.
    void (*scatter)(const fw_volume *to, int64_t first, int64_t step, const fw_volume *gradients,
                    const fw_volume *indices, bool straddles);
} fw_scatter_kernels;

// A tile of the result is a band along the outermost spatial axis. Usually only the windows over it
// can point into it. If `inspect` finds an index outside its window, or -1, every band looks at
// them all.
typedef struct {
    fw_walk walk;
    int axes;
    int64_t least_index; // -1 where that stands for no element.
    const fw_scatter_kernels *kernels;
    fw_volume volumes[3]; // The gradients, the indices and the result.
    int64_t slice;        // Positions in a band of thickness 1.
    fw_stage stage;
} fw_max_backward;

fw_status fw_schedule_max_backward(fw_plan *plan);
fw_finding fw_inspect_max_indices(const fw_plan *plan, char *const *data, fw_tasks *tasks,
                                  char *workspace);
void fw_run_max_backward(const fw_plan *plan, char *const *data, fw_tasks *tasks, char *workspace);
