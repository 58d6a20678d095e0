// Running the separable resampler on one tile after another.
#include "engines/resample/separable/separable.h"

typedef struct {
    fw_tier tier;
    const fw_separable *plan;
    char *workspace;
    fw_walk_tile tile;
    int64_t width; // Elements in an item, which is a position along W.
} worker;

// The same elements, with a row's channels counted along W.
static fw_volume as_rows(const worker *w, fw_volume volume) {
    volume.sizes[FW_AXIS_C] = w->plan->channels_last ? 1 : volume.sizes[FW_AXIS_C];
    volume.sizes[FW_AXIS_W] *= w->width;
    return volume;
}

static void go_down(const worker *w, const fw_volume *to, const fw_volume *from) {
    const fw_volume rows = as_rows(w, *to);
    w->plan->kernels->down(&rows, from, w->tile.tables);
}

// Items too narrow for a vector are widened by transposing: a batch of rows becomes the lanes.
static void cross_turned(const worker *w, fw_tile to, fw_tile from, int64_t rows) {
    const int64_t count = w->tile.result.sizes[FW_AXIS_W];
    const fw_tile source = {w->workspace + w->plan->turned_source, from.dtype,
                            rows * from.column_stride, from.column_stride};
    const fw_tile result = {w->workspace + w->plan->turned_result, to.dtype,
                            rows * to.column_stride, to.column_stride};
    const fw_tile source_rows = fw_flip_tile(from), result_rows = fw_flip_tile(result);
    fw_copy_tile(w->tier, &source, &source_rows, w->tile.source.sizes[FW_AXIS_W] * w->width, rows);
    w->plan->kernels->across(&result, &source, 1, count, w->width * rows, &w->tile.tables[2]);
    fw_copy_tile(w->tier, &to, &result_rows, rows, count * w->width);
}

static void cross_rows(const worker *w, fw_tile to, fw_tile from, int64_t rows) {
    // Beyond this, most of what was transposed would not be read.
    enum { SPARSE = 8 };
    const fw_separable *plan = w->plan;
    const int64_t count = w->tile.result.sizes[FW_AXIS_W], lanes = plan->kernels->lanes;
    const bool sparse = !plan->walk.transposed && w->tile.source.sizes[FW_AXIS_W] >
                                                      SPARSE * count * plan->walk.rules[2].longest;
    if (plan->walk.spreads) {
        plan->kernels->spread(&to, &from, rows, w->tile.source.sizes[FW_AXIS_W], w->width,
                              &w->tile.tables[2],
                              (fw_range){w->tile.result.begin[FW_AXIS_W], count});
        return;
    }
    if (!plan->batch || rows * w->width < lanes || sparse) {
        plan->kernels->across(&to, &from, rows, count, w->width, &w->tile.tables[2]);
        return;
    }
    // A last batch that would not fill a vector steps back over its neighbour.
    const int64_t fewest =
        fw_min(rows, lanes * (fw_is_half(to.dtype) || fw_is_half(from.dtype) ? 2 : 1));
    for (int64_t next = 0; next < rows; next += plan->batch) {
        const int64_t row = fw_min(next, rows - fewest);
        cross_turned(w, fw_shift_tile(to, row, 0), fw_shift_tile(from, row, 0),
                     fw_min(plan->batch, rows - row));
    }
}

static void go_across(const worker *w, const fw_volume *to, const fw_volume *from) {
    fw_volume rows = as_rows(w, *to);
    rows.sizes[FW_AXIS_W] = 1;
    fw_iterator iterator;
    fw_iterate_volumes(&iterator, &rows, from);
    const fw_axis *inner = &iterator.axes[0];
    const fw_tiles each =
        fw_cut_iterator(&iterator, fw_partition_axis(inner->size, inner->size, 1), 1);
    fw_cursor at;
    for (fw_seek_tiles(&at, &iterator, &each, 0, each.count); fw_next_tile(&at);)
        cross_rows(w,
                   (fw_tile){to->data + at.offsets[FW_TO], to->dtype, inner->strides[FW_TO],
                             fw_size_of(to->dtype)},
                   (fw_tile){from->data + at.offsets[FW_FROM], from->dtype, inner->strides[FW_FROM],
                             fw_size_of(from->dtype)},
                   inner->size);
}

static void resample(const worker *w, const fw_volume *to, const fw_volume *from) {
    const fw_separable *plan = w->plan;
    if (!plan->goes_down || !plan->goes_across) {
        (plan->goes_down ? go_down : go_across)(w, to, from);
        return;
    }
    if (plan->fused) {
        plan->kernels->down_and_across(to, from, w->tile.tables);
        return;
    }
    fw_region shape = plan->across_first ? w->tile.source : w->tile.result;
    shape.sizes[FW_AXIS_W] = (plan->across_first ? to : from)->sizes[FW_AXIS_W];
    const fw_volume between = fw_dense_volume(w->workspace + plan->buffer, plan->buffer_dtype,
                                              shape.sizes, plan->channels_last);
    (plan->across_first ? go_across : go_down)(w, &between, from);
    (plan->across_first ? go_down : go_across)(w, to, &between);
}

static void run_tile(worker *w, char *source, char *result) {
    const fw_separable *plan = w->plan;
    const fw_volume to = fw_crop(&plan->to, result, &w->tile.result);
    if (fw_count_of(w->tile.source.sizes) == 0) {
        fw_clear_volume(w->tier, &to);
        return;
    }
    const fw_volume given = fw_crop(&plan->from, source, &w->tile.source);
    const fw_volume from = fw_stage_volume_in(w->tier, &plan->source, w->workspace, &given);
    const fw_volume sums = fw_staged_volume(&plan->result, w->workspace, &to);
    w->width = plan->channels_last ? to.sizes[FW_AXIS_C] : 1;
    if (plan->divisor && plan->walk.transposed)
        plan->divide(&from, w->tile.tables, plan->divisor);
    resample(w, &sums, &from);
    if (plan->divisor && !plan->walk.transposed)
        plan->divide(&sums, w->tile.tables, plan->divisor);
    fw_stage_volume_out(w->tier, &to, &sums);
}

void fw_run_separable(const fw_plan *plan, char *const *data, fw_tasks *tasks, char *workspace) {
    worker w = {.tier = plan->tier, .plan = plan->state, .workspace = workspace};
    for (int64_t task = 0; fw_next_task(tasks, &task);) {
        fw_open_tile(&w.plan->walk, task, workspace, &w.tile);
        run_tile(&w, data[0], data[plan->tensor_count - 1]);
    }
}
