// Cutting pixels into boxes, each of which is part of a task.
#pragma once

#include "loops/tiling.h"

// Along each axis, boxes are whole units but at the end, and differ by one unit at most. So any
// number of them can be about equal. The axis C has size 1.
typedef struct {
    int64_t sizes[FW_VOLUME_RANK], units[FW_VOLUME_RANK], counts[FW_VOLUME_RANK];
    int64_t largest[FW_VOLUME_RANK];
    int64_t overlaps[FW_VOLUME_RANK]; // What a box reads beyond its own positions.
} fw_boxes;

// One box of the whole, with units of 1 and no overlaps.
fw_boxes fw_start_boxes(const int64_t *sizes);

// Makes a few more, along the axis where that adds the least overlap. False if each is one unit.
bool fw_shrink_boxes(fw_boxes *boxes);

// They are numbered in row-major order.
fw_region fw_box_at(const fw_boxes *boxes, int64_t number);

// Whether workers that share so many equal tasks finish at about the same time.
static inline bool fw_shares_evenly(int64_t tasks, int workers) {
    return 12 * fw_round_up(tasks, workers) <= 13 * tasks;
}

// Tiles of these sizes over a region, whose axis C is not used.
fw_tiling fw_tile_within(const fw_region *region, const int64_t *tile);

static inline fw_region fw_tile_of(const fw_tiling *tiling, const fw_region *region,
                                   int64_t number) {
    fw_region tile = fw_tile_region(tiling, number);
    for (int axis = 0; axis < FW_VOLUME_RANK; axis++)
        tile.begin[axis] += region->begin[axis];
    return tile;
}
