// The backward of nearest resampling: which kernels of sums.h a call gets, and on what.
#include <string.h>

#include "core/dtype.h"
#include "core/iterator.h"
#include "core/tier.h"
#include "move/tile.h"
#include "ops/nearest/nearest.h"

FW_DECLARE_VARIANTS(fw_sum_kernels, fw_sums, f32)
FW_DECLARE_VARIANTS(fw_sum_kernels, fw_sums, f64)

enum {
    BUFFER_BYTES = 8192, // The buffers and the table then stay in L1.
    MIN_CAPACITY = 16,
    MAX_BATCH = 64,
    ROWS_PER_TABLE = 3, // Fewer do not repay making one.
    SPARSE_RATIO = 4,   // From here on most sums are empty, and only scattering skips those.
};

static bool has_dense_items(const fw_nearest_backward *backward, int64_t size, int64_t along,
                            int64_t channel_stride) {
    const int64_t width = backward->format.width;
    return along == width * size && (width == 1 || channel_stride == size);
}

static void find_row_axes(fw_nearest_state *state) {
    fw_nearest_backward *backward = &state->backward;
    backward->rows = 1;
    backward->row_rank = 0;
    for (int axis = FW_AXIS_H; axis >= FW_AXIS_N; axis--) {
        const fw_index_map *map = &state->axes[axis].map;
        const bool single =
            (map->in == 1 && map->out == 1) || (axis == FW_AXIS_C && backward->format.width > 1);
        if (single && (axis != FW_AXIS_N || backward->row_rank > 0))
            continue;
        backward->row_axes[backward->row_rank] = axis;
        backward->row_sizes[backward->row_rank++] = map->in;
        backward->rows *= map->in;
    }
}

static void size_buffers(fw_plan *plan, fw_nearest_backward *backward, const fw_index_map *along) {
    const int64_t item_size =
        backward->format.width * fw_size_of(fw_compute_dtype(backward->format.storage));
    const int64_t longest = fw_max(along->in, along->out),
                  most = fw_max(BUFFER_BYTES / item_size, MIN_CAPACITY);
    backward->batch = fw_max(fw_min(fw_min(most / longest, MAX_BATCH), backward->rows), 1);
    backward->capacity = fw_min(most, backward->batch * longest);
    // A chunk's gradients should fit the buffer. Where they do not, they are scattered in pieces.
    const double fitting =
        (double)(along->shift < 0 ? most - 2 : most) / (along->inverse > 1 ? along->inverse : 1);
    backward->chunk = longest <= most ? along->in : fw_min(along->in, fw_max((int64_t)fitting, 1));

    const int64_t bytes = backward->capacity * item_size + FW_ALIGNMENT;
    const int64_t table = (backward->capacity + FW_ALIGNMENT) * (int64_t)sizeof(int32_t);
    backward->items = fw_reserve(&plan->workspace_size, 2 * bytes);
    backward->sums = fw_reserve(&plan->workspace_size, bytes);
    backward->scratch = fw_reserve(&plan->workspace_size, bytes);
    backward->starts = fw_reserve(&plan->workspace_size, table);
    backward->longest = fw_reserve(&plan->workspace_size, table);
}

void fw_nearest_schedule_backward(fw_plan *plan) {
    static const fw_sum_kernels *const kernels[][FW_TIER_COUNT] = {FW_VARIANTS(fw_sums, f32),
                                                                   FW_VARIANTS(fw_sums, f64)};
    fw_nearest_state *state = plan->state;
    fw_nearest_backward *backward = &state->backward;
    fw_nearest_take_strides(plan, state->axes);
    const fw_nearest_axis *channels = &state->axes[FW_AXIS_C], *along = &state->axes[FW_AXIS_W];
    const fw_dtype dtype = plan->tensors[0].dtype;
    const int64_t size = fw_size_of(dtype);

    // The gradient's layout decides, as it is mostly the larger. An expanded one has no say.
    const bool channels_last =
        (channels->from_stride ? channels->from_stride : channels->to_stride) == size;
    backward->kernels = kernels[dtype == FW_FLOAT64][plan->tier];
    backward->format =
        (fw_row_format){dtype, channels_last ? channels->map.in : 1,
                        state->axes[FW_AXIS_D].from_stride, state->axes[FW_AXIS_H].from_stride};
    const int64_t item = backward->format.width * size;
    backward->dense_from = has_dense_items(
        backward, size, along->map.out > 1 ? along->from_stride : item, channels->from_stride);
    backward->dense_to = has_dense_items(
        backward, size, along->map.in > 1 ? along->to_stride : item, channels->to_stride);
    if (!channels_last && fw_merge_axes(&state->axes[FW_AXIS_C], &state->axes[FW_AXIS_N]))
        state->axes[FW_AXIS_N].map = fw_identity_map(1);
    find_row_axes(state);
    size_buffers(plan, backward, &along->map);
    plan->task_count = fw_ceil_div(along->map.in, backward->chunk) * backward->rows;
    plan->cost = fw_max(plan->spans[0].count, plan->spans[1].count);
}

typedef struct {
    fw_tier tier;
    const fw_nearest_axis *axes;
    const fw_nearest_backward *plan;
    char *items, *sums, *scratch;
    fw_runs runs;
    int64_t size, lane_size;
    // The current chunk: its results along W, and the gradients that they sum.
    int64_t first, count, begin, end;
    enum { BY_EVEN_RUNS, BY_ITEMS, BY_TABLE, BY_SCATTER } method;
    fw_row rows[MAX_BATCH];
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
    for (int64_t at = 0, vector = 0; at < total; at += lanes, vector++) {
        int64_t longest = 0;
        for (int64_t i = at; i < at + lanes; i++)
            longest = fw_max(longest, starts[i + 1] - starts[i]);
        w->runs.longest[vector] = (int32_t)longest;
        w->runs.longest_of_all = (int32_t)fw_max(longest, at ? w->runs.longest_of_all : 0);
    }
}

static bool has_even_runs(const worker *w) {
    const int shift = w->axes[FW_AXIS_W].map.shift;
    const bool fits = shift == 1 || (shift == 2 && w->lane_size == sizeof(float));
    return fits && w->plan->kernels->sum_even_runs && w->plan->format.width == 1 &&
           w->count >= w->plan->kernels->lanes && w->end == (w->first + w->count) << shift;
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
    if (dense && has_even_runs(w))
        w->method = BY_EVEN_RUNS;
    else if (dense && wide && gradients <= INT32_MAX)
        w->method = BY_ITEMS;
    else if (gradients <= plan->capacity &&
             (wide || (rows >= ROWS_PER_TABLE && gradients * SPARSE_RATIO > w->count)))
        w->method = BY_TABLE;
    else
        w->method = BY_SCATTER;
    if (w->method == BY_ITEMS || w->method == BY_TABLE)
        make_table(w, w->method == BY_ITEMS ? 1 : fw_min(plan->batch, rows));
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
                w->plan->kernels->add(w->items + i * elements * w->lane_size, dense.data,
                                      format->storage, elements);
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

static void run_by_table(const worker *w) {
    const fw_sum_kernels *kernels = w->plan->kernels;
    const fw_row_format *format = &w->plan->format;
    sum_down(w, w->rows, w->row_count, w->end - w->begin);
    if (format->width == 1 && kernels->sum_across) {
        kernels->sum_across(w->sums, w->items, &w->runs, w->row_count * w->count);
    } else {
        const fw_row buffers = {w->items, 1, 1, w->sums};
        const fw_row_format computed = {fw_compute_dtype(format->storage), format->width, 0, 0};
        kernels->sum_items(&buffers, &computed, w->runs.starts, w->row_count * w->count);
    }
    store_sums(w, w->rows, w->row_count);
}

static void run_by_scatter(const worker *w, fw_row row) {
    const fw_nearest_axis *along = &w->axes[FW_AXIS_W];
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
                                     1 << w->axes[FW_AXIS_W].map.shift);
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

// Runs `count` rows from `index` on, which differ only along the innermost of the rows' axes.
static void run_rows(worker *w, char *const *data, const int64_t *index, int64_t count) {
    const fw_nearest_backward *plan = w->plan;
    const int innermost = plan->row_axes[0];
    int64_t from = w->begin * w->axes[FW_AXIS_W].from_stride,
            to = w->first * w->axes[FW_AXIS_W].to_stride;
    int64_t taps[FW_NEAREST_RANK] = {1, 1, 1, 1, 1};
    for (int i = 1; i < plan->row_rank; i++) {
        const fw_nearest_axis *axis = &w->axes[plan->row_axes[i]];
        const int64_t start = fw_first_copy(&axis->map, index[i]);
        taps[plan->row_axes[i]] = fw_first_copy(&axis->map, index[i] + 1) - start;
        from += start * axis->from_stride;
        to += index[i] * axis->to_stride;
    }
    const fw_nearest_axis inner = w->axes[innermost];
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

// Tasks go through all the rows of one chunk before the next, so few tables are made twice.
void fw_nearest_run_backward(const fw_plan *call, char *const *data, int64_t begin, int64_t end,
                             char *workspace) {
    const fw_nearest_state *state = call->state;
    const fw_nearest_backward *plan = &state->backward;
    worker w;
    w.tier = call->tier;
    w.axes = state->axes;
    w.plan = plan;
    w.items = workspace + plan->items;
    w.sums = workspace + plan->sums;
    w.scratch = workspace + plan->scratch;
    w.runs.starts = (int32_t *)(workspace + plan->starts);
    w.runs.longest = (int32_t *)(workspace + plan->longest);
    w.size = fw_size_of(plan->format.storage);
    w.lane_size = fw_size_of(fw_compute_dtype(plan->format.storage));
    w.row_count = 0;
    while (begin < end) {
        int64_t index[FW_NEAREST_RANK], rows = fw_min(plan->rows - begin % plan->rows, end - begin);
        start_chunk(&w, begin / plan->rows * plan->chunk, rows);
        fw_unravel(begin % plan->rows, plan->row_sizes, plan->row_rank, index);
        begin += rows;
        while (rows > 0) {
            const int64_t count = fw_min(rows, plan->row_sizes[0] - index[0]);
            run_rows(&w, data, index, count);
            rows -= count;
            index[0] += count - 1;
            fw_advance(plan->row_sizes, plan->row_rank, index);
        }
        run_batch(&w);
    }
}
