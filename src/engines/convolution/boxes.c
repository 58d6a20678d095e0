#include "engines/convolution/boxes.h"

fw_boxes fw_start_boxes(const int64_t *sizes) {
    fw_boxes boxes;
    for (int axis = 0; axis < FW_VOLUME_RANK; axis++) {
        boxes.sizes[axis] = boxes.largest[axis] = sizes[axis];
        boxes.units[axis] = boxes.counts[axis] = 1;
        boxes.overlaps[axis] = 0;
    }
    return boxes;
}

static int axis_to_cut(const fw_boxes *boxes) {
    const double long_rows = 16; // How much longer than the other axes W should stay.
    int best = -1;
    double longest = 0;
    for (int axis = 0; axis < FW_VOLUME_RANK; axis++) {
        if (boxes->largest[axis] <= boxes->units[axis])
            continue;
        if (axis != FW_AXIS_W && boxes->overlaps[axis] == 0)
            return axis;
        const double length = (double)boxes->largest[axis] /
                              (double)fw_max(boxes->overlaps[axis], 1) /
                              (axis == FW_AXIS_W ? long_rows : 1);
        if (length > longest) {
            longest = length;
            best = axis;
        }
    }
    return best;
}

bool fw_shrink_boxes(fw_boxes *boxes) {
    const int axis = axis_to_cut(boxes);
    if (axis < 0)
        return false;
    const int64_t units = fw_ceil_div(boxes->sizes[axis], boxes->units[axis]);
    boxes->counts[axis] = fw_min(boxes->counts[axis] + 1 + boxes->counts[axis] / 16, units);
    boxes->largest[axis] = fw_ceil_div(units, boxes->counts[axis]) * boxes->units[axis];
    return true;
}

// The longer boxes are spread among the shorter, so that any run of them is about as long.
static int64_t box_start(const fw_boxes *boxes, int axis, int64_t box) {
    const int64_t units = fw_ceil_div(boxes->sizes[axis], boxes->units[axis]),
                  count = boxes->counts[axis],
                  longer = (int64_t)((double)(units % count) * (double)box / (double)count);
    return box == count ? boxes->sizes[axis] : (units / count * box + longer) * boxes->units[axis];
}

fw_region fw_box_at(const fw_boxes *boxes, int64_t number) {
    fw_region box;
    for (int axis = FW_AXIS_W; axis >= 0; axis--) {
        box.begin[axis] = 0;
        box.sizes[axis] = boxes->sizes[axis];
        if (boxes->counts[axis] == 1)
            continue;
        const int64_t own = number % boxes->counts[axis];
        number /= boxes->counts[axis];
        box.begin[axis] = box_start(boxes, axis, own);
        box.sizes[axis] = box_start(boxes, axis, own + 1) - box.begin[axis];
    }
    return box;
}

fw_tiling fw_tile_within(const fw_region *region, const int64_t *tile) {
    fw_tiling tiling;
    for (int axis = 0; axis < FW_VOLUME_RANK; axis++) {
        tiling.sizes[axis] = axis == FW_AXIS_C ? 1 : region->sizes[axis];
        tiling.tile[axis] = tile[axis];
        tiling.counts[axis] = fw_ceil_div(tiling.sizes[axis], tile[axis]);
    }
    return tiling;
}
