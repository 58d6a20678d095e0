#include "engines/convolution/grid.h"

int64_t fw_tap_period(const fw_filter_axis *filter) {
    int64_t divisor = filter->stride;
    for (int64_t other = filter->dilation; other;) {
        divisor %= other;
        FW_SWAP(int64_t, divisor, other);
    }
    return fw_min(filter->stride / divisor, filter->taps);
}

int64_t fw_count_phases(const fw_layer *layer, int axis) {
    int64_t count = 0;
    for (int64_t tap = layer->transposed ? fw_tap_period(&layer->axes[axis]) : 1; tap-- > 0;)
        count += fw_tap_phase(layer, axis, tap) < fw_result_step(layer, axis);
    return count;
}

void fw_find_grid(const fw_layer *layer, int64_t *sizes) {
    for (int axis = 0; axis < FW_VOLUME_RANK; axis++)
        sizes[axis] = fw_ceil_div(layer->result.volume.sizes[axis], fw_result_step(layer, axis));
    sizes[FW_AXIS_C] = 1;
}

void fw_find_overlaps(const fw_layer *layer, int64_t *overlaps) {
    for (int axis = 0; axis < FW_VOLUME_RANK; axis++) {
        const fw_filter_axis *filter = &layer->axes[axis];
        overlaps[axis] = (filter->taps - 1) * filter->dilation / filter->stride;
    }
}

fw_region fw_results_of_block(const fw_layer *layer, const fw_layer_block *block) {
    fw_region region = block->box;
    for (int axis = FW_AXIS_D; axis <= FW_AXIS_W; axis++) {
        region.begin[axis] *= fw_result_step(layer, axis);
        region.sizes[axis] *= fw_result_step(layer, axis);
    }
    fw_set_channels(&region, block->groups, block->outputs, layer->outputs);
    return region;
}
