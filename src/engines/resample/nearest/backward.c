// Running the backward of nearest resampling: which kernel of sums.h each chunk gets, and on what.
#include <string.h>

#include "base/dtype.h"
#include "engines/resample/nearest/nearest.h"
#include "loops/iterator.h"
#include "loops/tile.h"

enum {
    ROWS_PER_TABLE = 3, // Fewer do not repay making one.
    SPARSE_RATIO = 4,   // From here on most sums are empty, and only scattering skips those.
};

typedef struct {
    fw_tier tier;
    const fw_mapped_axis *axes;
    const fw_nearest_backward *plan;
    const char *gradient_end;
    char *items, *sums, *scratch;
    fw_runs runs;
    int64_t size, lane_size;
    // The current chunk: its results along W, and the gradients that they sum.
    int64_t first, count, begin, end;
    enum { BY_EVEN_RUNS, BY_ITEMS, BY_TABLE, BY_SCATTER } method;
    fw_row rows[FW_MAX_BATCH];
    int64_t row_count;
} worker;

// The table covers a batch of rows, laid end to end.
static void make_table(worker *w, int64_t rows) {
    const fw_index_map map = w->axes[FW_AXIS_W].map;
    const int64_t lanes = w->plan->kernels->lanes, total = rows * w->count;
    int32_t *starts = w->runs.starts;
    for (int64_t i = 0; i < w->count; i++)
        starts[i] = (int32_t)(fw_first_copy(&map, w->first + i) - w->begin);
    for (int64_t i = w->count; i < total; i++)
        starts[i] = starts[i - w->count] + (int32_t)(w->end - w->begin);
    for (int64_t i = total; i <= total + lanes; i++)
        starts[i] = (int32_t)(rows * (w->end - w->begin));
    if (w->plan->format.width == 1 && w->plan->kernels->prepare_runs)
        w->plan->kernels->prepare_runs(&w->runs, total);
}

static void start_chunk(worker *w, int64_t first, int64_t rows) {
    const fw_nearest_backward *plan = w->plan;
    const fw_index_map *map = &w->axes[FW_AXIS_W].map;
    w->first = first;
    w->count = fw_min(plan->chunk, map->in - first);
    w->begin = fw_first_copy(map, first);
    w->end = fw_first_copy(map, first + w->count);
    const int64_t gradients = w->end - w->begin;
    const bool wide = plan->format.width >= plan->kernels->lanes;
    const bool dense = plan->dense_from && plan->dense_to;
    if (plan->even_length && w->count >= plan->kernels->lanes)
        w->method = BY_EVEN_RUNS;
    else if (dense && wide && gradients <= INT32_MAX)
        w->method = BY_ITEMS;
    else if (gradients <= plan->capacity &&
             (wide || (rows >= ROWS_PER_TABLE && gradients * SPARSE_RATIO > w->count)))
        w->method = BY_TABLE;
    else
        w->method = BY_SCATTER;
    if (w->method == BY_ITEMS || w->method == BY_TABLE)
        make_table(w, w->method == BY_ITEMS ? 1 : plan->batch);
}

// Fills `items` with the rows' sums down their boxes, at `count` positions along W.
static void sum_down(const worker *w, const fw_row *rows, int64_t row_count, int64_t count) {
    const fw_row_format *format = &w->plan->format;
    const int64_t elements = count * format->width;
    if (w->plan->dense_from) {
        w->plan->kernels->sum_down(w->items, rows, row_count, format, elements);
        return;
    }
    const fw_tile dense = {w->scratch, format->storage, format->width * w->size, w->size};
    fw_tile from = {NULL, format->storage, w->axes[FW_AXIS_W].from_stride,
                    w->axes[FW_AXIS_C].from_stride};
    memset(w->items, 0, row_count * elements * w->lane_size);
    for (int64_t i = 0; i < row_count; i++) {
        for (int64_t d = 0; d < rows[i].depth; d++) {
            for (int64_t h = 0; h < rows[i].height; h++) {
                from.data =
                    (char *)rows[i].from + d * format->depth_stride + h * format->height_stride;
                fw_copy_tile(w->tier, &dense, &from, count, format->width);
                const fw_tile sums = {w->items + i * elements * w->lane_size,
                                      fw_compute_dtype(format->storage), 0, w->lane_size};
                fw_add_tile(w->tier, &sums, &dense, 1, elements);
            }
        }
    }
}

// Stores `count` items from a buffer whose items are `stride` bytes apart.
static void store_items(const worker *w, char *target, const char *sums, int64_t stride,
                        int64_t count) {
    const int64_t width = w->plan->format.width;
    fw_tile from = {(char *)sums, fw_compute_dtype(w->plan->format.storage), stride, w->lane_size};
    fw_tile to = {target, w->plan->format.storage, w->axes[FW_AXIS_W].to_stride,
                  w->axes[FW_AXIS_C].to_stride};
    if (w->plan->dense_to || width == 1) {
        to.column_stride = w->plan->dense_to ? w->size : to.row_stride;
        fw_store_tile(w->tier, &to, &from, 1, count * width, w->scratch);
    } else {
        fw_store_tile(w->tier, &to, &from, count, width, w->scratch);
    }
}

// Rows that follow one another in memory are stored as one.
static void store_sums(const worker *w, const fw_row *rows, int64_t row_count) {
    const int64_t elements = w->count * w->plan->format.width;
    for (int64_t i = 0, next = 1; i < row_count; i = next++) {
        while (next < row_count && w->plan->dense_to &&
               rows[next].to == rows[next - 1].to + elements * w->size)
            next++;
        store_items(w, rows[i].to, w->sums + i * elements * w->lane_size,
                    w->plan->format.width * w->lane_size, (next - i) * w->count);
    }
}

// Items of one element skip either buffer where the batch's rows lie end to end already.
static void sum_across(const worker *w) {
    const fw_dtype storage = w->plan->format.storage, compute = fw_compute_dtype(storage);
    const int64_t gradients = w->end - w->begin, row_count = w->row_count;
    const fw_row *rows = w->rows;
    const int64_t last = fw_round_up(row_count * w->count, w->plan->kernels->lanes) - 1;
    const int64_t reach = (w->runs.starts[last] + w->runs.longest_of_all + FW_RUN_SLACK) * w->size;
    bool from_tensor =
        w->plan->dense_from && storage == compute && reach <= w->gradient_end - rows[0].from;
    bool to_tensor = w->plan->dense_to;
    for (int64_t i = 0; i < row_count; i++) {
        from_tensor &= rows[i].depth * rows[i].height == 1 &&
                       rows[i].from - rows[0].from == i * gradients * w->size;
        to_tensor &= rows[i].to - rows[0].to == i * w->count * w->size;
    }
    if (!from_tensor)
        sum_down(w, rows, row_count, gradients);
    w->plan->kernels->sum_across(to_tensor ? rows[0].to : w->sums, to_tensor ? storage : compute,
                                 from_tensor ? rows[0].from : w->items, &w->runs,
                                 row_count * w->count);
    if (!to_tensor)
        store_sums(w, rows, row_count);
}

static void run_by_table(const worker *w) {
    const fw_row_format *format = &w->plan->format;
    if (format->width == 1 && w->plan->kernels->sum_across) {
        sum_across(w);
        return;
    }
    const fw_row buffers = {w->items, 1, 1, w->sums};
    const fw_row_format computed = {fw_compute_dtype(format->storage), format->width, 0, 0};
    sum_down(w, w->rows, w->row_count, w->end - w->begin);
    w->plan->kernels->sum_items(&buffers, &computed, w->runs.starts, w->row_count * w->count);
    store_sums(w, w->rows, w->row_count);
}

static void run_by_scatter(const worker *w, fw_row row) {
    const fw_mapped_axis *along = &w->axes[FW_AXIS_W];
    const int64_t width = w->plan->format.width;
    const char *from = row.from;
    memset(w->sums, 0, w->count * width * w->lane_size);
    for (int64_t at = w->begin; at < w->end; at += w->plan->capacity) {
        const int64_t count = fw_min(w->plan->capacity, w->end - at);
        row.from = from + (at - w->begin) * along->from_stride;
        sum_down(w, &row, 1, count);
        w->plan->kernels->scatter(w->sums, w->items, width, &along->map, at, count, w->first,
                                  w->runs.starts);
    }
    store_sums(w, &row, 1);
}

static void run_batch(worker *w) {
    const fw_nearest_backward *plan = w->plan;
    if (w->row_count == 0)
        return;
    switch (w->method) {
    case BY_EVEN_RUNS:
        plan->kernels->sum_even_runs(w->rows, w->row_count, &plan->format, w->count,
                                     plan->even_length);
        break;
    case BY_ITEMS:
        for (int64_t i = 0; i < w->row_count; i++)
            plan->kernels->sum_items(&w->rows[i], &plan->format, w->runs.starts, w->count);
        break;
    case BY_TABLE: run_by_table(w); break;
    case BY_SCATTER:
        for (int64_t i = 0; i < w->row_count; i++)
            run_by_scatter(w, w->rows[i]);
    }
    w->row_count = 0;
}

static void clear_row(const worker *w, char *target) {
    const fw_row_format *format = &w->plan->format;
    double zero = 0;
    const fw_tile from = {(char *)&zero, format->storage, 0, 0};
    const fw_tile to = {target, format->storage, w->axes[FW_AXIS_W].to_stride,
                        w->axes[FW_AXIS_C].to_stride};
    if (w->plan->dense_to)
        memset(target, 0, w->count * format->width * w->size);
    else
        fw_copy_tile(w->tier, &to, &from, w->count, format->width);
}

// Queues `count` rows from `index` on, which differ only along the innermost of the rows' axes.
static void queue_rows(worker *w, char *const *data, const int64_t *index, int64_t count) {
    const fw_nearest_backward *plan = w->plan;
    const int innermost = plan->row_axes[0];
    int64_t from = w->begin * w->axes[FW_AXIS_W].from_stride,
            to = w->first * w->axes[FW_AXIS_W].to_stride;
    int64_t taps[FW_VOLUME_RANK] = {1, 1, 1, 1, 1};
    for (int i = 1; i < plan->row_rank; i++) {
        const fw_mapped_axis *axis = &w->axes[plan->row_axes[i]];
        const int64_t start = fw_first_copy(&axis->map, index[i]);
        taps[plan->row_axes[i]] = fw_first_copy(&axis->map, index[i] + 1) - start;
        from += start * axis->from_stride;
        to += index[i] * axis->to_stride;
    }
    const fw_mapped_axis inner = w->axes[innermost];
    int64_t start = fw_first_copy(&inner.map, index[0]);
    for (int64_t i = index[0]; i < index[0] + count; i++) {
        const int64_t end = fw_first_copy(&inner.map, i + 1);
        const int64_t depth = innermost == FW_AXIS_D ? end - start : taps[FW_AXIS_D];
        const int64_t height = innermost == FW_AXIS_H ? end - start : taps[FW_AXIS_H];
        char *target = data[1] + (to + i * inner.to_stride);
        if (depth == 0 || height == 0 || w->begin == w->end)
            clear_row(w, target);
        else
            w->rows[w->row_count++] =
                (fw_row){data[0] + (from + start * inner.from_stride), depth, height, target};
        if (w->row_count == plan->batch)
            run_batch(w);
        start = end;
    }
}

static void run_rows(worker *w, char *const *data, int64_t first, int64_t rows) {
    const fw_nearest_backward *plan = w->plan;
    int64_t index[FW_VOLUME_RANK] = {0};
    fw_unravel(first, plan->row_sizes, plan->row_rank, index);
    while (rows > 0) {
        const int64_t count = fw_min(rows, plan->row_sizes[0] - index[0]);
        queue_rows(w, data, index, count);
        rows -= count;
        index[0] += count - 1;
        fw_advance(plan->row_sizes, plan->row_rank, index);
    }
    run_batch(w);
}

// Tasks go through all the rows of one chunk before the next, so few tables are made twice.
void fw_nearest_run_backward(const fw_plan *call, char *const *data, fw_tasks *tasks,
                             char *workspace) {
    const fw_nearest_state *state = call->state;
    const fw_nearest_backward *plan = &state->backward;
    worker w = {.tier = call->tier,
                .axes = state->axes,
                .plan = plan,
                .gradient_end = data[0] + call->spans[0].end,
                .items = workspace + plan->items,
                .sums = workspace + plan->sums,
                .scratch = workspace + plan->scratch,
                .runs = {.starts = (int32_t *)(workspace + plan->starts),
                         .longest = (int32_t *)(workspace + plan->longest),
                         .picks = (uint32_t *)(workspace + plan->picks)},
                .size = fw_size_of(plan->format.storage),
                .lane_size = fw_size_of(fw_compute_dtype(plan->format.storage)),
                .first = -1};
    while (fw_claim_tasks(tasks)) {
        for (int64_t task = tasks->begin, count = 0; task < tasks->end; task += count) {
            const int64_t first = task / plan->rows * plan->chunk, row = task % plan->rows;
            if (first != w.first)
                start_chunk(&w, first, fw_min(plan->rows, tasks->expected));
            count = fw_min(plan->rows - row, tasks->end - task);
            run_rows(&w, data, row, count);
        }
    }
}
