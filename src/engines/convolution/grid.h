// The grid of a layer, and where its taps read and write.
//
// The grid is the result's pixels or, if the layer is transposed, every stride-th of them. Each tap
// then adds to one phase between those, and so meets no inserted zeros. Along an axis, at the
// grid's position j, a tap reads the source at j * source step + its position, and adds to the
// result at j * result step + its phase.
#pragma once

#include "engines/convolution/layer.h"

static inline int64_t fw_floor_div(int64_t a, int64_t b) { return a / b - (a % b < 0); }

static inline int64_t fw_source_step(const fw_layer *layer, int axis) {
    return layer->transposed ? 1 : layer->axes[axis].stride;
}

// A tap whose phase is not below this lies beyond the result.
static inline int64_t fw_result_step(const fw_layer *layer, int axis) {
    return layer->transposed ? fw_min(layer->axes[axis].stride, layer->result.volume.sizes[axis])
                             : 1;
}

static inline int64_t fw_tap_position(const fw_layer *layer, int axis, int64_t tap) {
    const fw_filter_axis *filter = &layer->axes[axis];
    const int64_t wide = tap * filter->dilation - filter->padding;
    if (!layer->transposed)
        return wide;
    return filter->stride == 1 ? -wide : -fw_floor_div(wide, filter->stride);
}

static inline int64_t fw_tap_phase(const fw_layer *layer, int axis, int64_t tap) {
    const fw_filter_axis *filter = &layer->axes[axis];
    if (!layer->transposed)
        return 0;
    return tap * filter->dilation - filter->padding +
           fw_tap_position(layer, axis, tap) * filter->stride;
}

// Taps this far apart have the same phase of the stride.
int64_t fw_tap_period(const fw_filter_axis *filter);

// Those of the result that some tap adds to.
int64_t fw_count_phases(const fw_layer *layer, int axis);

// The same along all axes together, but at least 1.
static inline int64_t fw_count_all_phases(const fw_layer *layer) {
    return fw_max(fw_count_phases(layer, FW_AXIS_D) * fw_count_phases(layer, FW_AXIS_H) *
                      fw_count_phases(layer, FW_AXIS_W),
                  1);
}

// Its axis C has size 1.
void fw_find_grid(const fw_layer *layer, int64_t *sizes);

// How many more of the grid's positions than its own a box reads along each axis.
void fw_find_overlaps(const fw_layer *layer, int64_t *overlaps);

// What so many of the grid's positions read, padding included.
static inline fw_range fw_positions_read(const fw_layer *layer, int axis, int64_t begin,
                                         int64_t count) {
    const int64_t first = fw_tap_position(layer, axis, 0), step = fw_source_step(layer, axis),
                  last = fw_tap_position(layer, axis, layer->axes[axis].taps - 1);
    return (fw_range){begin * step + fw_min(first, last),
                      (count - 1) * step + fw_abs(last - first) + 1};
}

// It may reach past the result's end.
fw_region fw_results_of_block(const fw_layer *layer, const fw_layer_block *block);
