// Cutting a walk over segments into tiles, and seeing what it can skip.
#include "engines/window/segments/segments.h"
#include "runtime/workers.h"

enum {
    TILE_BYTES = 256 << 10,
    LAYERED_TILE_BYTES = 64 << 10,
    LAST_CHANNELS = 16,
    MOST_STAGED = 1 << 18
};

static bool is_layered(const fw_segments *state) {
    return state->axes[1].layers * state->axes[2].layers > 1;
}

static bool fits(const void *most, const int64_t *tile) {
    return fw_count_of(tile) <= *(const int64_t *)most;
}

// A tile fits the cache, and is small enough for every worker to have some.
static int64_t largest_tile(const fw_plan *plan, int64_t count) {
    const fw_segments *state = plan->state;
    const int64_t bytes = is_layered(state) ? LAYERED_TILE_BYTES : TILE_BYTES;
    return fw_min(bytes / fw_size_of(fw_compute_dtype(state->wide.dtype)),
                  fw_ceil_div(count, fw_expected_workers(plan->whole->runner, plan->cost)));
}

// Transposing a source once is quicker than doing so for every layer that reads it.
static fw_stage stage_source(fw_plan *plan) {
    const fw_segments *state = plan->state;
    const int64_t *tile = state->tiling.tile;
    int64_t count = tile[FW_AXIS_N] * tile[FW_AXIS_C];
    if (state->transposed || !is_layered(state) || state->disjoint ||
        !fw_has_channels_last(&state->narrow))
        return (fw_stage){.used = false};
    for (int axis = FW_AXIS_H; axis < FW_VOLUME_RANK; axis++)
        count *= fw_min(fw_segment_reach(&state->axes[axis - FW_AXIS_D], 0, tile[axis]).count,
                        state->narrow.sizes[axis]);
    return count > MOST_STAGED
               ? (fw_stage){.used = false}
               : fw_reserve_volume(&plan->workspace_size, state->narrow.dtype, count, false);
}

static void classify(fw_segments *state) {
    state->covered = state->disjoint = true;
    for (int i = 0; i < 3; i++) {
        const fw_segmented_axis *along = &state->axes[i];
        const fw_segment *first = along->segments;
        state->disjoint &= along->count == 1 && along->dilation * (along->layers - 1) < first->step;
        state->covered &= first->source == 0 && first->step == along->layers &&
                          along->dilation <= 1 &&
                          first->count * first->step == state->narrow.sizes[FW_AXIS_D + i];
    }
    state->covered &= state->disjoint || !is_layered(state);
    // With sums, the layers must keep their order.
    state->patches = state->axes[2].layers > 1 && state->axes[2].segments->step > 1 &&
                     (!state->transposed || state->disjoint);
}

void fw_schedule_segments(fw_plan *plan) {
    fw_segments *state = plan->state;
    const fw_volume *result = state->transposed ? &state->narrow : &state->wide;
    const bool last = fw_has_channels_last(result);
    const bool turns = fw_has_channels_last(&state->narrow) != fw_has_channels_last(&state->wide);
    const int64_t planes = turns ? LAST_CHANNELS : 1;
    const fw_halving cuts[] = {{FW_AXIS_N, 1},
                               {FW_AXIS_C, last ? FW_MAX_BYTES : planes},
                               {FW_AXIS_D, 1},
                               {FW_AXIS_H, 1},
                               {FW_AXIS_W, 1}};
    state->tiling = fw_start_tiling(result->sizes);
    plan->cost = fw_max(plan->spans[0].count, plan->spans[plan->input_count].count);
    const int64_t most = largest_tile(plan, fw_count_of(result->sizes));
    plan->task_count = fw_cut_tiles(&state->tiling, cuts, FW_COUNT(cuts), fits, &most);

    classify(state);
    state->source = stage_source(plan);
    state->sums = state->transposed && !state->disjoint && fw_is_half(result->dtype)
                      ? fw_reserve_volume(&plan->workspace_size, FW_FLOAT32,
                                          fw_count_of(state->tiling.tile), last)
                      : (fw_stage){.used = false};
}
