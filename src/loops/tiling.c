#include "loops/tiling.h"

fw_tiling fw_start_tiling(const int64_t *sizes) {
    fw_tiling tiling;
    for (int axis = 0; axis < FW_VOLUME_RANK; axis++) {
        tiling.sizes[axis] = tiling.tile[axis] = sizes[axis];
        tiling.counts[axis] = 1;
    }
    return tiling;
}

int64_t fw_cut_tiles(fw_tiling *tiling, const fw_halving *cuts, int count, fw_tile_test *fits,
                     const void *context) {
    bool fitting = fits(context, tiling->tile);
    for (const fw_halving *cut = cuts; cut < cuts + count && !fitting; cut++) {
        int64_t *extent = &tiling->tile[cut->axis];
        while (*extent >= 2 * cut->least && !fitting) {
            *extent = fw_round_up((*extent + 1) / 2, cut->least);
            fitting = fits(context, tiling->tile);
        }
        tiling->counts[cut->axis] = fw_ceil_div(tiling->sizes[cut->axis], *extent);
    }
    return fw_count_of(tiling->counts);
}

static bool is_within(const void *elements, const int64_t *tile) {
    return fw_count_of(tile) <= *(const int64_t *)elements;
}

int64_t fw_limit_tiles(fw_tiling *tiling, const fw_halving *cuts, int count, int64_t elements) {
    return fw_cut_tiles(tiling, cuts, count, is_within, &elements);
}
