// The backward of max pooling.
#include <inttypes.h>

#include "base/tier.h"
#include "engines/window/pool/max.h"

FW_DECLARE_VARIANTS(fw_scatter_kernels, fw_scatter, f32)
FW_DECLARE_VARIANTS(fw_scatter_kernels, fw_scatter, f64)

enum { GRADIENTS, INDICES, RESULT };
enum { INDICES_TENSOR = 2, RESULT_TENSOR = 3 };
enum {
    TILE_ELEMENTS = 1 << 16,
    MOST_BANDS = 64,  // Which bounds the time that stray indices can take.
    LEAST_SLICE = 64, // Thinner ones cost more to inspect one by one than bands save.
    LAST_CHANNELS = 64,
};

static int band_axis(const fw_max_backward *state) { return FW_VOLUME_RANK - state->axes; }

static bool fits(const void *context, const int64_t *tile) {
    (void)context;
    return fw_count_of(tile) <= TILE_ELEMENTS;
}

fw_status fw_schedule_max_backward(fw_plan *plan) {
    static const fw_scatter_kernels *const kernels[][FW_TIER_COUNT] = {
        FW_VARIANTS(fw_scatter, f32), FW_VARIANTS(fw_scatter, f64)};
    fw_max_backward *state = plan->state;
    fw_volume *volumes = state->volumes, *result = &volumes[RESULT];
    volumes[GRADIENTS] = fw_volume_of(&plan->tensors[0], state->axes);
    volumes[INDICES] = fw_volume_of(&plan->tensors[INDICES_TENSOR], state->axes);
    *result = fw_volume_of(&plan->tensors[RESULT_TENSOR], state->axes);
    state->kernels = kernels[result->dtype == FW_FLOAT64][plan->tier];

    const int axis = band_axis(state);
    const bool last = fw_has_channels_last(result);
    state->slice = result->sizes[FW_AXIS_W] * (axis == FW_AXIS_D ? result->sizes[FW_AXIS_H] : 1);
    const bool banded = state->slice * (last ? result->sizes[FW_AXIS_C] : 1) >= LEAST_SLICE;
    const int64_t thinnest = fw_max(fw_ceil_div(result->sizes[axis], MOST_BANDS),
                                    8 * (state->walk.rules[axis - FW_AXIS_D].longest - 1));
    const fw_halving cuts[] = {{FW_AXIS_N, 1},
                               {FW_AXIS_C, last ? LAST_CHANNELS : 1},
                               {axis, banded ? thinnest : FW_MAX_BYTES}};
    fw_tiling *tiling = &state->walk.tiling;
    *tiling = fw_start_tiling(result->sizes);
    plan->task_count = fw_cut_tiles(tiling, cuts, FW_COUNT(cuts), fits, NULL);
    plan->cost = plan->spans[RESULT_TENSOR].count + 4 * plan->spans[0].count;

    const fw_dtype compute = fw_compute_dtype(result->dtype);
    state->stage =
        result->dtype == compute && fw_position_step(result)
            ? (fw_stage){.used = false}
            : fw_reserve_volume(&plan->workspace_size, compute, fw_count_of(tiling->tile), last);
    return FW_OK;
}

// The gradients of a tile's channels: all, or those whose windows lie over its band.
static fw_region source_of(const fw_max_backward *state, const fw_region *tile, bool all) {
    const int axis = band_axis(state);
    fw_region source = *tile;
    for (int i = FW_AXIS_D; i < FW_VOLUME_RANK; i++) {
        source.begin[i] = 0;
        source.sizes[i] = state->volumes[GRADIENTS].sizes[i];
    }
    if (!all) {
        const fw_range reach = fw_reach(&state->walk.rules[axis - FW_AXIS_D], true,
                                        (fw_range){tile->begin[axis], tile->sizes[axis]});
        source.begin[axis] = reach.first;
        source.sizes[axis] = reach.count;
    }
    return source;
}

static bool stays_in_windows(const fw_max_backward *state, char *data, fw_region source) {
    const int axis = band_axis(state);
    const fw_tap_rule *rule = &state->walk.rules[axis - FW_AXIS_D];
    const int64_t end = source.begin[axis] + source.sizes[axis];
    for (source.sizes[axis] = 1; source.begin[axis] < end; source.begin[axis]++) {
        const fw_range span = rule->span(rule, source.begin[axis]);
        const fw_volume slice = fw_crop(&state->volumes[INDICES], data, &source);
        if (!state->kernels->within(&slice, span.first * state->slice,
                                    (span.first + span.count) * state->slice))
            return false;
    }
    return true;
}

static fw_finding report(const fw_plan *plan, const fw_volume *indices, int64_t positions) {
    const fw_max_backward *state = plan->state;
    fw_iterator iterator;
    fw_iterate_volumes(&iterator, indices, indices);
    const fw_tiles each =
        fw_cut_iterator(&iterator, fw_partition_axis(iterator.axes[0].size, 1, 1), 1);
    fw_cursor at;
    int64_t index = 0;
    fw_seek_tiles(&at, &iterator, &each, 0, each.count);
    while (index >= state->least_index && index < positions && fw_next_tile(&at))
        index = *(const int64_t *)(indices->data + at.offsets[FW_TO]);
    (void)FW_REFUSE(plan, FW_ERROR_VALUE,
                    "`indices` holds %" PRId64 ", which is out of range for the %" PRId64
                    " positions in a channel of `self`",
                    index, positions);
    return FW_INVALID;
}

fw_finding fw_inspect_max_indices(const fw_plan *plan, char *const *data, fw_tasks *tasks,
                                  char *workspace) {
    (void)workspace;
    const fw_max_backward *state = plan->state;
    const fw_tiling *tiling = &state->walk.tiling;
    const int axis = band_axis(state);
    const int64_t positions = state->slice * tiling->sizes[axis];
    fw_finding finding = FW_USUAL;
    for (int64_t task = 0; fw_next_task(tasks, &task);) {
        const fw_region tile = fw_tile_region(tiling, task),
                        source = source_of(state, &tile, false);
        const fw_volume indices = fw_crop(&state->volumes[INDICES], data[INDICES_TENSOR], &source);
        if (tiling->counts[axis] > 1 ? stays_in_windows(state, data[INDICES_TENSOR], source)
                                     : state->kernels->within(&indices, 0, positions))
            continue;
        if (!state->kernels->within(&indices, state->least_index, positions))
            return report(plan, &indices, positions);
        finding = FW_UNUSUAL;
    }
    return finding;
}

// The windows that lie wholly over the band. They come between those that straddle its edges.
static fw_range inner_windows(const fw_max_backward *state, const fw_region *tile, fw_range all) {
    const int axis = band_axis(state);
    const fw_tap_rule *rule = &state->walk.rules[axis - FW_AXIS_D];
    const int64_t begin = tile->begin[axis], end = begin + tile->sizes[axis];
    if (begin > 0) {
        const fw_range before = fw_reach(rule, true, (fw_range){0, begin});
        all = (fw_range){fw_max(before.count, all.first),
                         all.first + all.count - fw_max(before.count, all.first)};
    }
    if (end < rule->in)
        all.count = fw_min(all.count,
                           fw_reach(rule, true, (fw_range){end, rule->in - end}).first - all.first);
    return (fw_range){all.first, fw_max(all.count, 0)};
}

static void scatter_tile(const fw_max_backward *state, char *const *data, const fw_region *tile,
                         const fw_volume *sums, bool usual) {
    const int axis = band_axis(state);
    fw_region source = source_of(state, tile, !usual);
    const fw_range all = {source.begin[axis], source.sizes[axis]};
    const fw_range inner = usual ? inner_windows(state, tile, all) : (fw_range){all.first, 0};
    const int64_t ends[] = {all.first, inner.first, inner.first + inner.count,
                            all.first + all.count};
    for (int part = 0; part < 3; part++) {
        source.begin[axis] = ends[part];
        source.sizes[axis] = ends[part + 1] - ends[part];
        if (source.sizes[axis] == 0)
            continue;
        const fw_volume gradients = fw_crop(&state->volumes[GRADIENTS], data[0], &source),
                        indices = fw_crop(&state->volumes[INDICES], data[INDICES_TENSOR], &source);
        state->kernels->scatter(sums, tile->begin[axis] * state->slice, fw_position_step(sums),
                                &gradients, &indices, part != 1);
    }
}

void fw_run_max_backward(const fw_plan *plan, char *const *data, fw_tasks *tasks, char *workspace) {
    const fw_max_backward *state = plan->state;
    for (int64_t task = 0; fw_next_task(tasks, &task);) {
        const fw_region tile = fw_tile_region(&state->walk.tiling, task);
        const fw_volume result = fw_crop(&state->volumes[RESULT], data[RESULT_TENSOR], &tile),
                        sums = fw_staged_volume(&state->stage, workspace, &result);
        fw_clear_volume(plan->tier, &sums);
        scatter_tile(state, data, &tile, &sums, tasks->finding == FW_USUAL);
        fw_stage_volume_out(plan->tier, &result, &sums);
    }
}
