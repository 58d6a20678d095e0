// The separable resampler. Each result is a weighted sum of a box of the source, in two passes:
// down D and H, between whole rows, and across W. Interpolation and average pooling both run on it,
// forward and backward.
//
// The sizes alone say which pass comes first, and every kernel adds its taps in rising order. So
// the layout, the tier and the tiling never change a bit.
#include "engines/resample/separable/separable.h"

typedef struct {
    fw_tier tier;
    const fw_separable *state;
    char *workspace;
    fw_walk_tile tile;
    int64_t width; // Elements in an item, which is a position along W.
} worker;

// The same elements, with a row's channels counted along W.
static fw_volume as_rows(const worker *w, fw_volume volume) {
    volume.sizes[FW_AXIS_C] = w->state->channels_last ? 1 : volume.sizes[FW_AXIS_C];
    volume.sizes[FW_AXIS_W] *= w->width;
    return volume;
}

static void go_down(const worker *w, const fw_volume *to, const fw_volume *from) {
    const fw_volume rows = as_rows(w, *to);
    w->state->kernels->down(&rows, from, w->tile.tables);
}

// Items too narrow for a vector are widened by transposing: a batch of rows becomes the lanes.
static void cross_transposed(const worker *w, fw_tile to, fw_tile from, int64_t rows) {
    const int64_t count = w->tile.result.sizes[FW_AXIS_W];
    const fw_tile source = {w->workspace + w->state->batch_source, from.dtype,
                            rows * from.column_stride, from.column_stride};
    const fw_tile result = {w->workspace + w->state->batch_result, to.dtype,
                            rows * to.column_stride, to.column_stride};
    const fw_tile source_rows = fw_flip_tile(from), result_rows = fw_flip_tile(result);
    fw_copy_tile(w->tier, &source, &source_rows, w->tile.source.sizes[FW_AXIS_W] * w->width, rows);
    w->state->kernels->across(&result, &source, 1, count, w->width * rows, &w->tile.tables[2]);
    fw_copy_tile(w->tier, &to, &result_rows, rows, count * w->width);
}

static void cross_rows(const worker *w, fw_tile to, fw_tile from, int64_t rows) {
    const fw_separable *state = w->state;
    const int64_t count = w->tile.result.sizes[FW_AXIS_W], lanes = state->kernels->lanes;
    const bool sparse =
        !state->walk.transposed &&
        w->tile.source.sizes[FW_AXIS_W] > FW_SPARSE_TAPS * count * state->walk.rules[2].longest;
    if (state->walk.spreads) {
        state->kernels->spread(&to, &from, rows, w->tile.source.sizes[FW_AXIS_W], w->width,
                               &w->tile.tables[2],
                               (fw_range){w->tile.result.begin[FW_AXIS_W], count});
        return;
    }
    if (!state->batch || rows * w->width < lanes || sparse) {
        state->kernels->across(&to, &from, rows, count, w->width, &w->tile.tables[2]);
        return;
    }
    // A last batch that would not fill a vector steps back over its neighbour.
    const int64_t fewest =
        fw_min(rows, lanes * (fw_is_half(to.dtype) || fw_is_half(from.dtype) ? 2 : 1));
    for (int64_t next = 0; next < rows; next += state->batch) {
        const int64_t row = fw_min(next, rows - fewest);
        cross_transposed(w, fw_shift_tile(to, row, 0), fw_shift_tile(from, row, 0),
                         fw_min(state->batch, rows - row));
    }
}

static void go_across(const worker *w, const fw_volume *to, const fw_volume *from) {
    fw_volume rows = as_rows(w, *to);
    rows.sizes[FW_AXIS_W] = 1;
    fw_iterator iterator;
    fw_iterate_volumes(&iterator, &rows, from);
    // The iterator's first axis counts the rows, and its others go from one set of them to the
    // next.
    const fw_axis inner = iterator.axes[0];
    const fw_tiles sets =
        fw_cut_iterator(&iterator, fw_partition_axis(inner.size, inner.size, 1), 1);
    fw_tile target = {NULL, to->dtype, inner.strides[FW_TO], fw_size_of(to->dtype)},
            source = {NULL, from->dtype, inner.strides[FW_FROM], fw_size_of(from->dtype)};
    fw_cursor at;
    for (fw_seek_tiles(&at, &iterator, &sets, 0, sets.count); fw_next_tile(&at);) {
        target.data = to->data + at.offsets[FW_TO];
        source.data = from->data + at.offsets[FW_FROM];
        cross_rows(w, target, source, inner.size);
    }
}

static void resample(const worker *w, const fw_volume *to, const fw_volume *from) {
    const fw_separable *state = w->state;
    if (!state->goes_down || !state->goes_across) {
        (state->goes_down ? go_down : go_across)(w, to, from);
        return;
    }
    if (state->fused) {
        state->kernels->down_and_across(to, from, w->tile.tables);
        return;
    }
    fw_region shape = state->across_first ? w->tile.source : w->tile.result;
    shape.sizes[FW_AXIS_W] = (state->across_first ? to : from)->sizes[FW_AXIS_W];
    const fw_volume between = fw_dense_volume(w->workspace + state->buffer, state->buffer_dtype,
                                              shape.sizes, state->channels_last);
    (state->across_first ? go_across : go_down)(w, &between, from);
    (state->across_first ? go_down : go_across)(w, to, &between);
}

static void run_tile(worker *w, char *source, char *result) {
    const fw_separable *state = w->state;
    const fw_volume to = fw_crop(&state->to, result, &w->tile.result);
    if (fw_count_of(w->tile.source.sizes) == 0) {
        fw_clear_volume(w->tier, &to);
        return;
    }
    const fw_volume given = fw_crop(&state->from, source, &w->tile.source);
    const fw_volume from = fw_stage_volume_in(w->tier, &state->source, w->workspace, &given);
    const fw_volume sums = fw_staged_volume(&state->result, w->workspace, &to);
    w->width = state->channels_last ? to.sizes[FW_AXIS_C] : 1;
    if (state->divisor && state->walk.transposed)
        state->divide(&from, w->tile.tables, state->divisor);
    resample(w, &sums, &from);
    if (state->divisor && !state->walk.transposed)
        state->divide(&sums, w->tile.tables, state->divisor);
    fw_stage_volume_out(w->tier, &to, &sums);
}

void fw_run_separable(const fw_job *job, char *const *data, fw_tasks *tasks, char *workspace) {
    worker w = {.tier = job->tier, .state = job->state, .workspace = workspace};
    for (int64_t task = 0; fw_next_task(tasks, &task);) {
        fw_open_tile(&w.state->walk, task, workspace, &w.tile);
        run_tile(&w, data[0], data[job->tensor_count - 1]);
    }
}
