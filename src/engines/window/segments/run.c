// Copying or adding the boxes of one tile after another.
#include "engines/window/segments/segments.h"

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
    fw_region tile, source;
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
    segment.source -= w->source.begin[axis];
    return segment;
}

static void narrow_to(fw_volume *volume, int axis, int64_t first, int64_t count, int64_t step) {
    volume->data += count ? first * volume->strides[axis] : 0;
    volume->sizes[axis] = count;
    volume->strides[axis] *= count > 1 ? step : 1;
}

static void clear_around(const worker *w, const fw_volume *wide, int64_t offset, int axis,
                         fw_segment segment) {
    const int64_t begin = segment.count ? segment.first : 0, end = begin + segment.count;
    const fw_range gaps[] = {{0, begin}, {end, wide->sizes[axis] - end}};
    for (const fw_range *gap = gaps; gap < gaps + FW_COUNT(gaps); gap++) {
        if (gap->count == 0)
            continue;
        fw_volume part = *wide;
        part.data += offset;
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
    else if (w->started && !w->plan->disjoint)
        fw_add_volume(w->tier, narrow, wide);
    else
        fw_copy_volume(w->tier, narrow, wide);
    w->started = true;
}

static fw_segment segment_at(const worker *w, int axis, int64_t layer, int index) {
    const fw_segmented_axis *along = &w->plan->axes[axis - FW_AXIS_D];
    fw_segment segment = along->segments[index];
    segment.source += layer * along->dilation;
    return clip(w, axis, segment);
}

// Where no layer along W loses anything, the layers are one more axis of a single box. That lets
// patches, whose layers lie side by side, be transposed.
static bool move_layers_together(worker *w, const fw_volume *narrow, const fw_volume *wide) {
    const fw_segmented_axis *along = &w->plan->axes[2];
    const fw_segment first = segment_at(w, FW_AXIS_W, 0, 0),
                     last = segment_at(w, FW_AXIS_W, along->layers - 1, 0);
    const int64_t all = w->plan->transposed ? along->segments[0].count : wide->sizes[FW_AXIS_W];
    if (first.count != all || last.count != all)
        return false;
    fw_volume from = *narrow, to = *wide;
    from.sizes[FW_AXIS_D] = to.sizes[FW_AXIS_D] = along->layers;
    from.strides[FW_AXIS_D] = along->dilation * from.strides[FW_AXIS_W];
    to.strides[FW_AXIS_D] = along->layer_stride;
    narrow_to(&from, FW_AXIS_W, first.source, all, first.step);
    narrow_to(&to, FW_AXIS_W, first.first, all, 1);
    move_box(w, &from, &to);
    return true;
}

// If the rows of both follow one another, one run through them all is quicker than a run in each.
// What it leaves between the segment's rows is cleared afterwards.
static void join_rows(fw_volume *narrow, fw_volume *wide, int64_t row_size) {
    const int64_t size = fw_size_of(wide->dtype), row = row_size * size;
    if (narrow->strides[FW_AXIS_W] == size && wide->strides[FW_AXIS_W] == size &&
        narrow->strides[FW_AXIS_H] == row && wide->strides[FW_AXIS_H] == row) {
        wide->sizes[FW_AXIS_W] += (wide->sizes[FW_AXIS_H] - 1) * row_size;
        wide->sizes[FW_AXIS_H] = 1;
    }
}

// NOLINTNEXTLINE(misc-no-recursion): once for each axis.
static void move_boxes(worker *w, int axis, const fw_volume *narrow, const fw_volume *wide) {
    const fw_segmented_axis *along = &w->plan->axes[axis - FW_AXIS_D];
    const bool unfolds = along->dilation && !w->plan->transposed;
    if (axis == FW_AXIS_W && w->plan->patches && move_layers_together(w, narrow, wide))
        return;
    for (int64_t layer = 0; layer < along->layers; layer++) {
        for (int i = 0; i < along->count; i++) {
            const fw_segment segment = segment_at(w, axis, layer, i);
            fw_volume from = *narrow, to = *wide;
            to.data += layer * along->layer_stride;
            narrow_to(&from, axis, segment.source, segment.count, segment.step);
            narrow_to(&to, axis, segment.first, segment.count, 1);
            if (segment.count && axis < FW_AXIS_W) {
                move_boxes(w, axis + 1, &from, &to);
            } else if (segment.count) {
                if (unfolds)
                    join_rows(&from, &to, wide->sizes[FW_AXIS_W]);
                move_box(w, &from, &to);
            }
            if (unfolds)
                clear_around(w, wide, layer * along->layer_stride, axis, segment);
        }
    }
}

// All of the tile's planes, or just what it reads if that is to be staged.
static void find_source(worker *w, const fw_volume *source) {
    w->source = w->tile;
    for (int axis = FW_AXIS_D; axis < FW_VOLUME_RANK; axis++) {
        const int64_t size = source->sizes[axis];
        const fw_range reach = w->plan->source.used
                                   ? fw_segment_reach(&w->plan->axes[axis - FW_AXIS_D],
                                                      w->tile.begin[axis], w->tile.sizes[axis])
                                   : (fw_range){0, size};
        w->source.begin[axis] = fw_min(fw_max(reach.first, 0), size);
        w->source.sizes[axis] =
            fw_max(fw_min(reach.first + reach.count, size) - w->source.begin[axis], 0);
    }
}

void fw_run_segments(const fw_plan *plan, char *const *data, fw_tasks *tasks, char *workspace) {
    const fw_segments *state = plan->state;
    const fw_volume *source = state->transposed ? &state->wide : &state->narrow;
    worker w = {.tier = plan->tier, .plan = state};
    for (int64_t task = 0; fw_next_task(tasks, &task);) {
        w.tile = fw_tile_region(&state->tiling, task);
        find_source(&w, source);
        const fw_volume given = fw_crop(source, data[0], &w.source),
                        from = fw_stage_volume_in(w.tier, &state->source, workspace, &given),
                        result = fw_crop(state->transposed ? &state->narrow : &state->wide,
                                         data[plan->input_count], &w.tile),
                        to = fw_staged_volume(&state->sums, workspace, &result);
        w.started = state->transposed && !state->covered;
        if (w.started)
            fw_clear_volume(w.tier, &to);
        move_boxes(&w, FW_AXIS_D, state->transposed ? &to : &from, state->transposed ? &from : &to);
        fw_stage_volume_out(w.tier, &result, &to);
    }
}
