// Padding and unfolding. Each axis has a list of segments, and every choice of one from each axis
// is a strided box. A task copies or adds the parts of the boxes that lie in one tile of the
// result.
#include "engines/window/window.h"
#include "loops/stage.h"
#include "loops/tiling.h"

enum {
    TILE_BYTES = 256 << 10,        // Stays in L2 while the boxes at its edges are added.
    LAYERED_TILE_BYTES = 64 << 10, // The same, where every layer passes over it.
    NARROW_PATCH = 4,              // Columns. Wider patches are transposed in registers.
    TRANSPOSED_CHANNELS = 16,      // A cache line of floats.
    MOST_STAGED = 1 << 18,         // Elements: it bounds a worker's workspace.
};

typedef struct {
    fw_segments what;
    fw_tiling tiling;
    bool covered;  // The first box, or all if they are disjoint, fills the narrow tensor.
    bool disjoint; // No narrow position is in two boxes.
    bool patches;  // The layers along W may go as one box.
    fw_stage source, sums;
} segments_state;

// The narrow positions that some of im2col's wide ones read, with padding.
static fw_range reach_of(const fw_segmented_axis *along, int64_t first, int64_t count) {
    const fw_segment *segment = along->segments;
    return (fw_range){segment->source + first * segment->step,
                      (count - 1) * segment->step + (along->layers - 1) * along->dilation + 1};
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
    const segments_state *state;
    fw_region tile, source;
    bool started;
} worker;

// The part of a segment that is in the tile, with its positions counted from the tile's.
static fw_segment clip(const worker *w, int axis, fw_segment segment) {
    const int64_t begin = w->tile.begin[axis], size = w->tile.sizes[axis];
    if (w->state->what.transposed) {
        segment = keep_sources(segment, (fw_range){begin, size});
        segment.source -= begin;
        return segment;
    }
    segment = keep_sources(segment, (fw_range){0, w->state->what.narrow.sizes[axis]});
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
        part.sizes[FW_AXIS_D] = axis == FW_AXIS_H ? w->state->what.axes[2].layers : 1;
        part.strides[FW_AXIS_D] = w->state->what.axes[2].layer_stride;
        fw_clear_volume(w->tier, &part);
    }
}

static void move_box(worker *w, const fw_volume *narrow, const fw_volume *wide) {
    if (!w->state->what.transposed)
        fw_copy_volume(w->tier, wide, narrow);
    else if (w->started && !w->state->disjoint)
        fw_add_volume(w->tier, narrow, wide);
    else
        fw_copy_volume(w->tier, narrow, wide);
    w->started = true;
}

static fw_segment segment_at(const worker *w, int axis, int64_t layer, int index) {
    const fw_segmented_axis *along = &w->state->what.axes[axis - FW_AXIS_D];
    fw_segment segment = along->segments[index];
    segment.source += layer * along->dilation;
    return clip(w, axis, segment);
}

// Where no layer along W loses anything, the layers are one more axis of a single box. That lets
// patches, whose layers lie side by side, be transposed.
static bool move_layers_together(worker *w, const fw_volume *narrow, const fw_volume *wide) {
    const fw_segmented_axis *along = &w->state->what.axes[2];
    const fw_segment first = segment_at(w, FW_AXIS_W, 0, 0),
                     last = segment_at(w, FW_AXIS_W, along->layers - 1, 0);
    const int64_t all =
        w->state->what.transposed ? along->segments[0].count : wide->sizes[FW_AXIS_W];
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
    const fw_segmented_axis *along = &w->state->what.axes[axis - FW_AXIS_D];
    const bool unfolds = along->dilation && !w->state->what.transposed;
    if (axis == FW_AXIS_W && w->state->patches && move_layers_together(w, narrow, wide))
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
        const fw_range reach = w->state->source.used
                                   ? reach_of(&w->state->what.axes[axis - FW_AXIS_D],
                                              w->tile.begin[axis], w->tile.sizes[axis])
                                   : (fw_range){0, size};
        w->source.begin[axis] = fw_min(fw_max(reach.first, 0), size);
        w->source.sizes[axis] =
            fw_max(fw_min(reach.first + reach.count, size) - w->source.begin[axis], 0);
    }
}

static void run(const fw_job *job, char *const *data, fw_tasks *tasks, char *workspace) {
    const segments_state *state = job->state;
    const fw_volume *source = state->what.transposed ? &state->what.wide : &state->what.narrow;
    worker w = {.tier = job->tier, .state = state};
    for (int64_t task = 0; fw_next_task(tasks, &task);) {
        w.tile = fw_tile_region(&state->tiling, task);
        find_source(&w, source);
        const fw_volume given = fw_crop(source, data[0], &w.source),
                        from = fw_stage_volume_in(w.tier, &state->source, workspace, &given),
                        result = fw_crop(state->what.transposed ? &state->what.narrow
                                                                : &state->what.wide,
                                         data[job->input_count], &w.tile),
                        to = fw_staged_volume(&state->sums, workspace, &result);
        w.started = state->what.transposed && !state->covered;
        if (w.started)
            fw_clear_volume(w.tier, &to);
        move_boxes(&w, FW_AXIS_D, state->what.transposed ? &to : &from,
                   state->what.transposed ? &from : &to);
        fw_stage_volume_out(w.tier, &result, &to);
    }
}

static bool is_layered(const segments_state *state) {
    return state->what.axes[1].layers * state->what.axes[2].layers > 1;
}

// Transposing a source once is quicker than doing so for every layer that reads it.
static fw_stage stage_source(fw_job *job) {
    const segments_state *state = job->state;
    const int64_t *tile = state->tiling.tile;
    int64_t count = tile[FW_AXIS_N] * tile[FW_AXIS_C];
    if (state->what.transposed || !is_layered(state) || state->disjoint ||
        !fw_has_channels_last(&state->what.narrow))
        return (fw_stage){.used = false};
    for (int axis = FW_AXIS_H; axis < FW_VOLUME_RANK; axis++)
        count *= fw_min(reach_of(&state->what.axes[axis - FW_AXIS_D], 0, tile[axis]).count,
                        state->what.narrow.sizes[axis]);
    return count > MOST_STAGED
               ? (fw_stage){.used = false}
               : fw_reserve_volume(&job->workspace_size, state->what.narrow.dtype, count, false);
}

static void classify(segments_state *state) {
    state->covered = state->disjoint = true;
    for (int i = 0; i < 3; i++) {
        const fw_segmented_axis *along = &state->what.axes[i];
        const fw_segment *first = along->segments;
        state->disjoint &= along->count == 1 && along->dilation * (along->layers - 1) < first->step;
        state->covered &= first->source == 0 && first->step == along->layers &&
                          along->dilation <= 1 &&
                          first->count * first->step == state->what.narrow.sizes[FW_AXIS_D + i];
    }
    state->covered &= state->disjoint || !is_layered(state);
    // With sums, the layers must keep their order.
    state->patches = state->what.axes[2].layers > 1 && state->what.axes[2].segments->step > 1 &&
                     (!state->what.transposed || state->disjoint);
}

// Patches that cover an image only permute it.
static fw_status schedule_patches(fw_job *job, const fw_segments *given) {
    const int wide = given->transposed ? FW_FROM : FW_TO, narrow = FW_TO + FW_FROM - wide;
    FW_TRY(fw_job_allocate(job, sizeof(fw_iterator), &job->state));
    fw_iterator *axes = job->state;
    axes->rank = 0;
    for (int axis = 0; axis < FW_VOLUME_RANK; axis++) {
        fw_axis blocks = {.size = given->wide.sizes[axis]}, layers = {.size = 1};
        if (axis >= FW_AXIS_H) {
            layers.size = given->axes[axis - FW_AXIS_D].layers;
            layers.strides[wide] = given->axes[axis - FW_AXIS_D].layer_stride;
            layers.strides[narrow] = given->narrow.strides[axis];
        }
        blocks.strides[wide] = given->wide.strides[axis];
        blocks.strides[narrow] = given->narrow.strides[axis] * layers.size;
        fw_iterator_add(axes, &layers, FW_TO);
        fw_iterator_add(axes, &blocks, FW_TO);
    }
    fw_iterator_finish(axes);
    return fw_schedule_shuffle(job);
}

fw_status fw_schedule_segments(fw_job *job) {
    const fw_segments *given = job->state;
    FW_TRY(fw_job_allocate(job, sizeof(segments_state), &job->state));
    segments_state *state = job->state;
    state->what = *given;
    classify(state);
    if (state->patches && state->covered && given->axes[2].layers <= NARROW_PATCH)
        return schedule_patches(job, given);
    const fw_volume *result = given->transposed ? &given->narrow : &given->wide;
    const bool last = fw_has_channels_last(result);
    const bool transposes =
        fw_has_channels_last(&given->narrow) != fw_has_channels_last(&given->wide);
    const int64_t planes = transposes ? TRANSPOSED_CHANNELS : 1;
    const fw_halving cuts[] = {{FW_AXIS_N, 1},
                               {FW_AXIS_C, last ? FW_MAX_BYTES : planes},
                               {FW_AXIS_D, 1},
                               {FW_AXIS_H, 1},
                               {FW_AXIS_W, 1}};
    const int64_t cost = fw_max(job->spans[0].count, job->spans[job->input_count].count),
                  bytes = is_layered(state) ? LAYERED_TILE_BYTES : TILE_BYTES,
                  most = fw_task_size(fw_count_of(result->sizes), fw_job_workers(job, cost), 1,
                                      bytes / fw_size_of(fw_compute_dtype(result->dtype)));
    state->tiling = fw_start_tiling(result->sizes);
    const int64_t tiles = fw_limit_tiles(&state->tiling, cuts, FW_COUNT(cuts), most);

    state->source = stage_source(job);
    state->sums = given->transposed && !state->disjoint && fw_is_half(result->dtype)
                      ? fw_reserve_volume(&job->workspace_size, FW_FLOAT32,
                                          fw_count_of(state->tiling.tile), last)
                      : (fw_stage){.used = false};
    return fw_add_pass(job, (fw_pass){run, tiles, .cost = cost});
}
