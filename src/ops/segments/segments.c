#include "ops/segments/segments.h"

enum { TILE_BYTES = 32 << 10, LAYERED_TILE_BYTES = 64 << 10, LAST_CHANNELS = 16 };

static bool is_layered(const fw_segments *state) {
    return state->axes[1].layers * state->axes[2].layers > 1;
}

static bool fits(const void *context, const int64_t *tile) {
    const fw_segments *state = context;
    return fw_count_of(tile) * fw_size_of(fw_compute_dtype(state->wide.dtype)) <=
           (is_layered(state) ? LAYERED_TILE_BYTES : TILE_BYTES);
}

void fw_schedule_segments(fw_plan *plan) {
    fw_segments *state = plan->state;
    const fw_volume *result = state->transposed ? &state->narrow : &state->wide;
    const bool last = fw_has_channels_last(result);
    const bool turns = fw_has_channels_last(&state->narrow) != fw_has_channels_last(&state->wide);
    const fw_cut cuts[] = {{FW_AXIS_N, 1},
                           {FW_AXIS_C, last    ? FW_MAX_BYTES
                                       : turns ? LAST_CHANNELS
                                               : 1},
                           {FW_AXIS_D, 1},
                           {FW_AXIS_H, 1},
                           {FW_AXIS_W, 1}};
    state->tiling = fw_start_tiling(result->sizes);
    plan->task_count = fw_cut_tiles(&state->tiling, cuts, FW_COUNT(cuts), fits, state);
    plan->cost = fw_max(plan->spans[0].count, plan->spans[plan->input_count].count);

    state->covered = !is_layered(state);
    for (int i = 0; i < 3; i++) {
        const fw_segment *first = state->axes[i].segments;
        state->covered &= first->source == 0 && first->step == 1 &&
                          first->count == state->narrow.sizes[FW_AXIS_D + i];
    }
    state->sums = state->transposed && fw_is_half(result->dtype)
                      ? fw_reserve_stage(&plan->workspace_size, FW_FLOAT32,
                                         fw_count_of(state->tiling.tile), last)
                      : (fw_stage){.used = false};
}

// The values of i from `low` up to `high`.
static fw_segment keep(fw_segment segment, int64_t low, int64_t high) {
    low = fw_max(low, 0);
    const int64_t count = fw_max(fw_min(high, segment.count) - low, 0);
    if (count == 0)
        return (fw_segment){segment.first, 0, 0, segment.step};
    return (fw_segment){segment.first + low, count, segment.source + low * segment.step,
                        segment.step};
}

static fw_segment keep_sources(fw_segment segment, fw_range range) {
    const int64_t low = range.first - segment.source, high = low + range.count;
    if (segment.step == 0)
        return keep(segment, 0, low <= 0 && high > 0 ? segment.count : 0);
    if (segment.step < 0)
        return keep(segment, 1 - high, 1 - low);
    if (segment.step == 1)
        return keep(segment, low, high);
    return keep(segment, fw_ceil_div(low, segment.step), fw_ceil_div(high, segment.step));
}

typedef struct {
    fw_tier tier;
    const fw_segments *plan;
    fw_region tile;
    bool started;
} worker;

// The part of a segment that is in the tile, with its positions counted from the tile's.
static fw_segment clip(const worker *w, int axis, fw_segment segment) {
    const int64_t begin = w->tile.begin[axis], size = w->tile.sizes[axis];
    if (w->plan->transposed) {
        segment = keep_sources(segment, (fw_range){begin, size});
        segment.source -= begin;
        return segment;
    }
    segment = keep_sources(segment, (fw_range){0, w->plan->narrow.sizes[axis]});
    segment = keep(segment, begin - segment.first, begin + size - segment.first);
    segment.first -= begin;
    return segment;
}

static void narrow_to(fw_volume *volume, int axis, int64_t first, int64_t count, int64_t step) {
    volume->data += count ? first * volume->strides[axis] : 0;
    volume->sizes[axis] = count;
    volume->strides[axis] *= count > 1 ? step : 1;
}

static void clear_around(const worker *w, const fw_volume *wide, int axis, fw_segment segment) {
    const int64_t begin = segment.count ? segment.first : 0, end = begin + segment.count;
    const fw_range gaps[] = {{0, begin}, {end, wide->sizes[axis] - end}};
    for (const fw_range *gap = gaps; gap < gaps + FW_COUNT(gaps); gap++) {
        if (gap->count == 0)
            continue;
        fw_volume part = *wide;
        narrow_to(&part, axis, gap->first, gap->count, 1);
        // A gap along H is one in every layer along W. im2col has no depth, so D can hold those.
        part.sizes[FW_AXIS_D] = axis == FW_AXIS_H ? w->plan->axes[2].layers : 1;
        part.strides[FW_AXIS_D] = w->plan->axes[2].layer_stride;
        fw_clear_volume(w->tier, &part);
    }
}

static void move_box(worker *w, const fw_volume *narrow, const fw_volume *wide) {
    if (!w->plan->transposed)
        fw_copy_volume(w->tier, wide, narrow);
    else if (w->started)
        fw_add_volume(w->tier, narrow, wide);
    else
        fw_copy_volume(w->tier, narrow, wide);
    w->started = true;
}

// NOLINTNEXTLINE(misc-no-recursion): once for each axis.
static void move_boxes(worker *w, int axis, const fw_volume *narrow, const fw_volume *wide) {
    if (axis == FW_VOLUME_RANK) {
        move_box(w, narrow, wide);
        return;
    }
    const fw_segmented_axis *along = &w->plan->axes[axis - FW_AXIS_D];
    for (int64_t layer = 0; layer < along->layers; layer++) {
        for (int i = 0; i < along->count; i++) {
            fw_segment segment = along->segments[i];
            segment.source += layer * along->dilation;
            segment = clip(w, axis, segment);
            fw_volume from = *narrow, to = *wide;
            to.data += layer * along->layer_stride;
            if (along->dilation && !w->plan->transposed)
                clear_around(w, &to, axis, segment);
            if (segment.count == 0)
                continue;
            narrow_to(&from, axis, segment.source, segment.count, segment.step);
            narrow_to(&to, axis, segment.first, segment.count, 1);
            move_boxes(w, axis + 1, &from, &to);
        }
    }
}

void fw_run_segments(const fw_plan *plan, char *const *data, fw_tasks *tasks, char *workspace) {
    const fw_segments *state = plan->state;
    const fw_volume *source = state->transposed ? &state->wide : &state->narrow;
    worker w = {.tier = plan->tier, .plan = state};
    for (int64_t task = 0; fw_next_task(tasks, &task);) {
        w.tile = fw_tile_region(&state->tiling, task);
        fw_region channels = w.tile;
        for (int axis = FW_AXIS_D; axis < FW_VOLUME_RANK; axis++)
            channels.begin[axis] = 0;
        const fw_volume from = fw_crop(source, data[0], &channels),
                        result = fw_crop(state->transposed ? &state->narrow : &state->wide,
                                         data[plan->input_count], &w.tile),
                        to = fw_stand_in(&state->sums, workspace, &result);
        w.started = state->transposed && !state->covered;
        if (w.started)
            fw_clear_volume(w.tier, &to);
        move_boxes(&w, FW_AXIS_D, state->transposed ? &to : &from, state->transposed ? &from : &to);
        fw_stage_out(w.tier, &result, &to);
    }
}
