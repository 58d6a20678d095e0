// Cutting a volume into tiles, each of which is a task. Start with the whole, and halve its axes in
// an order of preference until a tile is small enough: first for the caches, then for the workers.
#pragma once

#include "loops/volume.h"

typedef struct {
    int64_t sizes[FW_VOLUME_RANK]; // Of the whole.
    int64_t tile[FW_VOLUME_RANK];
    int64_t counts[FW_VOLUME_RANK];
} fw_tiling;

// Allows an axis to be halved while that leaves at least `least`, and in multiples of that.
typedef struct {
    int axis;
    int64_t least;
} fw_halving;

typedef bool fw_tile_test(const void *context, const int64_t *tile);

// One tile of the whole, which is not empty.
fw_tiling fw_start_tiling(const int64_t *sizes);

// Makes the cuts in order, until the tile fits or none is left. Returns the number of tiles.
int64_t fw_cut_tiles(fw_tiling *tiling, const fw_halving *cuts, int count, fw_tile_test *fits,
                     const void *context);

// The same, until a tile has at most so many elements (see fw_task_size()).
int64_t fw_limit_tiles(fw_tiling *tiling, const fw_halving *cuts, int count, int64_t elements);

// Tiles are numbered in row-major order.
static inline fw_region fw_tile_region(const fw_tiling *tiling, int64_t number) {
    fw_region region = {{0}, {0}};
    for (int axis = FW_AXIS_W; axis >= 0; axis--) {
        if (tiling->counts[axis] > 1) {
            region.begin[axis] = number % tiling->counts[axis] * tiling->tile[axis];
            number /= tiling->counts[axis];
        }
        region.sizes[axis] = fw_min(tiling->tile[axis], tiling->sizes[axis] - region.begin[axis]);
    }
    return region;
}
