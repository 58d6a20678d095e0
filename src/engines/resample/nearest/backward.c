// Running the backward of nearest resampling: which kernel of sums.h each chunk gets, and on what.
#include <string.h>

#include "engines/resample/nearest/nearest.h"

enum {
    ROWS_PER_TABLE = 3,    // Fewer do not repay making one.
    ROWS_PER_SHRINK = 32,  // The same for a shrink, which is quicker to scatter.
    SPARSE_RATIO = 4,      // From here on most sums are empty, and only scattering skips those.
    LONG_SPARSE_RATIO = 2, // The same for long rows, which bury its overhead.
};

typedef struct {
    fw_tier tier;
    const fw_nearest_backward *state;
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
    const fw_index_map map = w->state->maps[2];
    const int64_t lanes = w->state->kernels->lanes, total = rows * w->count;
    int32_t *starts = w->runs.starts;
    for (int64_t i = 0; i < w->count; i++)
        starts[i] = (int32_t)(fw_first_copy(&map, w->first + i) - w->begin);
    for (int64_t i = w->count; i < total; i++)
        starts[i] = starts[i - w->count] + (int32_t)(w->end - w->begin);
    for (int64_t i = total; i <= total + lanes; i++)
        starts[i] = (int32_t)(rows * (w->end - w->begin));
    if (w->state->format.width == 1 && w->state->kernels->prepare_runs)
        w->state->kernels->prepare_runs(&w->runs, total);
}

static void start_chunk(worker *w, int64_t first, int64_t rows) {
    const fw_nearest_backward *state = w->state;
    const fw_index_map *map = &w->state->maps[2];
    w->first = first;
    w->count = fw_min(state->chunk, map->in - first);
    w->begin = fw_first_copy(map, first);
    w->end = fw_first_copy(map, first + w->count);
    const int64_t gradients = w->end - w->begin;
    const bool wide = state->format.width >= state->kernels->lanes;
    const bool dense = state->dense_from && state->dense_to;
    const int64_t least_rows = gradients < w->count ? ROWS_PER_SHRINK : ROWS_PER_TABLE;
    const int64_t sparse_ratio = state->batch > 1 ? SPARSE_RATIO : LONG_SPARSE_RATIO;
    if (state->even_length && w->count >= state->kernels->lanes)
        w->method = BY_EVEN_RUNS;
    else if (dense && wide && gradients <= INT32_MAX)
        w->method = BY_ITEMS;
    else if (gradients <= state->capacity &&
             (wide || (rows >= least_rows && gradients * sparse_ratio > w->count)))
        w->method = BY_TABLE;
    else
        w->method = BY_SCATTER;
    if (w->method == BY_ITEMS || w->method == BY_TABLE)
        make_table(w, w->method == BY_ITEMS ? 1 : state->batch);
}

// A row's items by their channels.
static fw_tile row_tile(const fw_volume *volume, char *data) {
    return (fw_tile){data, volume->dtype, volume->strides[FW_AXIS_W], volume->strides[FW_AXIS_C]};
}

// Fills `items` with the rows' sums down their boxes, at `count` positions along W.
static void sum_down(const worker *w, const fw_row *rows, int64_t row_count, int64_t count) {
    const fw_row_format *format = &w->state->format;
    const int64_t elements = count * format->width;
    if (w->state->dense_from) {
        w->state->kernels->sum_down(w->items, rows, row_count, format, elements);
        return;
    }
    const fw_tile dense = {w->scratch, format->storage, format->width * w->size, w->size};
    fw_tile from = row_tile(&w->state->from, NULL);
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

// Rows that follow one another in memory are stored as one.
static void store_sums(const worker *w, const fw_row *rows, int64_t row_count) {
    const int64_t elements = w->count * w->state->format.width;
    for (int64_t i = 0, next = 1; i < row_count; i = next++) {
        while (next < row_count && w->state->dense_to &&
               rows[next].to == rows[next - 1].to + elements * w->size)
            next++;
        const fw_tile to = row_tile(&w->state->to, rows[i].to),
                      sums = {w->sums + i * elements * w->lane_size, fw_compute_dtype(to.dtype),
                              w->state->format.width * w->lane_size, w->lane_size};
        fw_copy_tile(w->tier, &to, &sums, (next - i) * w->count, w->state->format.width);
    }
}

// Items of one element skip either buffer where the batch's rows lie end to end already.
static void sum_across(const worker *w) {
    const fw_dtype storage = w->state->format.storage, compute = fw_compute_dtype(storage);
    const int64_t gradients = w->end - w->begin, row_count = w->row_count;
    const fw_row *rows = w->rows;
    const int64_t last = fw_round_up(row_count * w->count, w->state->kernels->lanes) - 1;
    const int64_t reach = (w->runs.starts[last] + w->runs.longest_of_all + FW_RUN_SLACK) * w->size;
    bool from_tensor =
        w->state->dense_from && storage == compute && reach <= w->gradient_end - rows[0].from;
    bool to_tensor = w->state->dense_to;
    for (int64_t i = 0; i < row_count; i++) {
        from_tensor &= rows[i].depth * rows[i].height == 1 &&
                       rows[i].from - rows[0].from == i * gradients * w->size;
        to_tensor &= rows[i].to - rows[0].to == i * w->count * w->size;
    }
    if (!from_tensor)
        sum_down(w, rows, row_count, gradients);
    w->state->kernels->sum_across(to_tensor ? rows[0].to : w->sums, to_tensor ? storage : compute,
                                  from_tensor ? rows[0].from : w->items, &w->runs,
                                  row_count * w->count);
    if (!to_tensor)
        store_sums(w, rows, row_count);
}

static void run_by_table(const worker *w) {
    const fw_row_format *format = &w->state->format;
    if (format->width == 1 && w->state->kernels->sum_across) {
        sum_across(w);
        return;
    }
    const fw_row buffers = {w->items, 1, 1, w->sums};
    const fw_row_format computed = {fw_compute_dtype(format->storage), format->width, 0, 0};
    sum_down(w, w->rows, w->row_count, w->end - w->begin);
    w->state->kernels->sum_items(&buffers, &computed, w->runs.starts, w->row_count * w->count);
    store_sums(w, w->rows, w->row_count);
}

static void run_by_scatter(const worker *w, fw_row row) {
    const int64_t width = w->state->format.width;
    const char *from = row.from;
    const bool computed = w->size == w->lane_size, to_tensor = computed && w->state->dense_to,
               from_tensor = computed && w->state->dense_from && row.depth * row.height == 1;
    char *sums = to_tensor ? row.to : w->sums;
    memset(sums, 0, w->count * width * w->lane_size);
    for (int64_t at = w->begin; at < w->end; at += w->state->capacity) {
        const int64_t count = fw_min(w->state->capacity, w->end - at);
        row.from = from + (at - w->begin) * w->state->from.strides[FW_AXIS_W];
        if (!from_tensor)
            sum_down(w, &row, 1, count);
        w->state->kernels->scatter(sums, from_tensor ? row.from : w->items, width,
                                   &w->state->maps[2], at, count, w->first, w->runs.starts);
    }
    if (!to_tensor)
        store_sums(w, &row, 1);
}

static void run_batch(worker *w) {
    const fw_nearest_backward *state = w->state;
    if (w->row_count == 0)
        return;
    switch (w->method) {
    case BY_EVEN_RUNS:
        state->kernels->sum_even_runs(w->rows, w->row_count, &state->format, w->count,
                                      state->even_length);
        break;
    case BY_ITEMS:
        for (int64_t i = 0; i < w->row_count; i++)
            state->kernels->sum_items(&w->rows[i], &state->format, w->runs.starts, w->count);
        break;
    case BY_TABLE: run_by_table(w); break;
    case BY_SCATTER:
        for (int64_t i = 0; i < w->row_count; i++)
            run_by_scatter(w, w->rows[i]);
    }
    w->row_count = 0;
}

static void clear_row(const worker *w, char *target) {
    const fw_tile to = row_tile(&w->state->to, target),
                  zero = {(char *)&(double){0}, to.dtype, 0, 0};
    if (w->state->dense_to)
        memset(target, 0, w->count * to.row_stride);
    else
        fw_copy_tile(w->tier, &to, &zero, w->count, w->state->format.width);
}

// Queues `count` rows along the innermost of their axes. `place` has the first one's offsets.
static void queue_rows(worker *w, const char *from, char *to, const int64_t *place, int64_t count) {
    const fw_nearest_backward *state = w->state;
    const fw_axis inner = state->rows.axes[0];
    // The box along D and H. Its end along the one that moves, if any, is the next box's start.
    int64_t begins[2], sizes[2];
    for (int i = 0; i < 2; i++) {
        begins[i] = fw_first_copy(&state->maps[i], place[FW_FIRST_MAPPED + i]);
        sizes[i] = fw_first_copy(&state->maps[i], place[FW_FIRST_MAPPED + i] + 1) - begins[i];
    }
    from += place[FW_FROM] + begins[0] * state->format.depth_stride +
            begins[1] * state->format.height_stride;
    const bool deep = inner.strides[FW_FIRST_MAPPED], high = inner.strides[FW_FIRST_MAPPED + 1];
    const fw_index_map map = deep || high ? state->maps[high] : fw_identity_map(inner.size);
    const int64_t first = deep || high ? place[FW_FIRST_MAPPED + high] : 0,
                  origin = fw_first_copy(&map, first),
                  stride =
                      deep || high ? state->from.strides[FW_AXIS_D + high] : inner.strides[FW_FROM];
    for (int64_t i = 0, begin = origin, end = 0; i < count; i++, begin = end) {
        end = fw_first_copy(&map, first + i + 1);
        const int64_t depth = deep ? end - begin : sizes[0], height = high ? end - begin : sizes[1];
        char *target = to + (place[FW_TO] + i * inner.strides[FW_TO]);
        if (depth == 0 || height == 0 || w->begin == w->end)
            clear_row(w, target);
        else
            w->rows[w->row_count++] =
                (fw_row){from + (begin - origin) * stride, depth, height, target};
        if (w->row_count == state->batch)
            run_batch(w);
    }
}

static void run_rows(worker *w, char *const *data, int64_t begin, int64_t end) {
    const fw_nearest_backward *state = w->state;
    fw_cursor at;
    for (fw_seek_elements(&at, &state->rows, begin, end); fw_next_tile(&at);) {
        for (int64_t row = 0; row < at.rows; row++) {
            int64_t place[FW_MAX_OPERANDS];
            for (int i = 0; i < FW_MAX_OPERANDS; i++)
                place[i] = at.offsets[i] + row * state->rows.axes[1].strides[i];
            queue_rows(w, data[0] + w->begin * state->from.strides[FW_AXIS_W],
                       data[1] + w->first * state->to.strides[FW_AXIS_W], place, at.columns);
        }
    }
    run_batch(w);
}

// The group's part of a tensor, and the same in its buffer.
static void find_group(const worker *w, int tensor, char *data, char *workspace, fw_region group,
                       fw_volume *own, fw_volume *staged) {
    const fw_nearest_backward *state = w->state;
    for (int axis = FW_AXIS_D; axis < FW_VOLUME_RANK; axis++)
        group.sizes[axis] = state->tensors[tensor].sizes[axis];
    *own = fw_crop(&state->tensors[tensor], data, &group);
    *staged = tensor ? state->to : state->from;
    staged->data = workspace + state->stages[tensor].offset;
    staged->sizes[FW_AXIS_N] = group.sizes[FW_AXIS_N];
    staged->sizes[FW_AXIS_C] = group.sizes[FW_AXIS_C];
    staged->strides[FW_AXIS_N] = group.sizes[FW_AXIS_C] * w->size;
}

static void run_groups(worker *w, char *const *data, fw_tasks *tasks, char *workspace) {
    const int64_t rows = fw_iterator_count(&w->state->rows);
    start_chunk(w, 0, rows);
    for (int64_t task = 0; fw_next_task(tasks, &task);) {
        fw_volume own[2], staged[2];
        for (int i = 0; i < 2; i++)
            find_group(w, i, data[i], workspace, fw_tile_region(&w->state->groups, task), &own[i],
                       &staged[i]);
        fw_copy_volume(w->tier, &staged[0], &own[0]);
        run_rows(w, (char *[]){staged[0].data, staged[1].data}, 0, rows);
        fw_copy_volume(w->tier, &own[1], &staged[1]);
    }
}

// Tasks go through all the rows of one chunk before the next, so few tables are made twice.
void fw_run_nearest_backward(const fw_job *job, char *const *data, fw_tasks *tasks,
                             char *workspace) {
    const fw_nearest_backward *state = job->state;
    const int64_t rows = fw_iterator_count(&state->rows);
    worker w = {.tier = job->tier,
                .state = state,
                .gradient_end = data[0] + job->spans[0].end,
                .items = workspace + state->items,
                .sums = workspace + state->sums,
                .scratch = workspace + state->scratch,
                .runs = {.starts = (int32_t *)(workspace + state->starts),
                         .longest = (int32_t *)(workspace + state->longest),
                         .picks = (uint32_t *)(workspace + state->picks)},
                .size = fw_size_of(state->format.storage),
                .lane_size = fw_size_of(fw_compute_dtype(state->format.storage)),
                .first = -1};
    if (state->stages->used) {
        run_groups(&w, data, tasks, workspace);
        return;
    }
    while (fw_claim_tasks(tasks)) {
        for (int64_t task = tasks->begin, count = 0; task < tasks->end; task += count) {
            const int64_t first = task / rows * state->chunk, row = task % rows;
            if (first != w.first)
                start_chunk(&w, first, fw_min(rows, tasks->expected));
            count = fw_min(rows - row, tasks->end - task);
            run_rows(&w, data, row, row + count);
        }
    }
}
