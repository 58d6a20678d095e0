// The backward of nearest resampling: each element of the result is the sum of a box of gradients.
//
// First the box's rows are summed, down H and then D, which vectorises along the rows. Then runs
// along W are summed, which vectorises across channels or, once a group of rows is transposed,
// across those rows. Every layout, tier and thread count adds in this same order.
#include "core/element.h"
#include "core/iterator.h"
#include "move/tile.h"
#include "ops/nearest/nearest.h"
#include "simd/storage.h"

// The gradient's rows that add up to one row of the result.
typedef struct {
    char *first;
    int64_t depth, height;
    int64_t depth_stride, height_stride;
} box;

typedef struct {
    fw_tier tier;
    fw_dtype storage;
    const fw_nearest_axis *axes;
    const fw_nearest_backward *plan;
    char *rows, *columns, *sums; // Buffers.
    int32_t *sources;
    int64_t row_count; // In this group.
    box boxes[LANES];
    char *targets[LANES];
} worker;

// Sums `vectors` reals at one place in the rows. Several at once hide the latency of adding.
FW_INLINE void sum_box_at(fw_dtype storage, lane *to, const box *rows, int64_t at, int vectors) {
    enum { MOST = 4 };
    const int64_t size = fw_size_of(storage);
    real sums[MOST] = {0};
    for (int64_t d = 0; d < rows->depth; d++) {
        const char *from = rows->first + d * rows->depth_stride + at * size;
        for (int64_t h = 0; h < rows->height; h++, from += rows->height_stride)
#pragma GCC unroll 4
            for (int v = 0; v < vectors; v++)
                sums[v] += load(storage, from + size * LANES * v);
    }
#pragma GCC unroll 4
    for (int64_t v = 0; v < vectors; v++)
        store(REAL_DTYPE, to + at + v * LANES, sums[v]);
}

FW_INLINE void sum_box_as(fw_dtype storage, lane *to, box rows, int64_t count) {
    int64_t at = 0;
    for (; at + 4 * (int64_t)LANES <= count; at += 4 * (int64_t)LANES)
        sum_box_at(storage, to, &rows, at, 4);
    for (; at < count && count >= LANES; at += LANES)
        sum_box_at(storage, to, &rows, fw_min(at, count - LANES), 1);
    for (; at < count; at++) {
        lane sum = 0;
        for (int64_t d = 0; d < rows.depth; d++)
            for (int64_t h = 0; h < rows.height; h++) {
                const char *row = rows.first + d * rows.depth_stride + h * rows.height_stride;
                sum += (lane)fw_load_element(storage, row, at).real;
            }
        to[at] = sum;
    }
}

static void sum_dense_box(fw_dtype storage, lane *to, const box *rows, int64_t count) {
    if (REAL_DTYPE == FW_FLOAT32 && storage == FW_FLOAT16)
        sum_box_as(FW_FLOAT16, to, *rows, count);
    else if (REAL_DTYPE == FW_FLOAT32 && storage == FW_BFLOAT16)
        sum_box_as(FW_BFLOAT16, to, *rows, count);
    else
        sum_box_as(REAL_DTYPE, to, *rows, count);
}

FW_INLINE void add_row_as(fw_dtype storage, lane *to, const char *from, int64_t count) {
    for (int64_t at = 0; at < count; at += LANES)
        store(REAL_DTYPE, to + at, load(REAL_DTYPE, to + at) + load(storage, from + at * fw_size_of(storage)));
}

// Makes each row dense in a buffer that is free for now. Buffers are padded to whole vectors.
static void sum_strided_box(const worker *w, lane *to, const box *rows, int64_t items) {
    const int64_t size = fw_size_of(w->storage), width = w->plan->width, count = items * width;
    const fw_tile dense = {w->columns, w->storage, width * size, size};
    fw_tile row = {NULL, w->storage, w->axes[FW_AXIS_W].from_stride, w->axes[FW_AXIS_C].from_stride};
    memset(to, 0, count * sizeof(lane));
    for (int64_t d = 0; d < rows->depth; d++) {
        for (int64_t h = 0; h < rows->height; h++) {
            row.data = rows->first + d * rows->depth_stride + h * rows->height_stride;
            fw_copy_tile(w->tier, &dense, &row, items, width);
            if (REAL_DTYPE == FW_FLOAT32 && w->storage == FW_FLOAT16)
                add_row_as(FW_FLOAT16, to, dense.data, count);
            else if (REAL_DTYPE == FW_FLOAT32 && w->storage == FW_BFLOAT16)
                add_row_as(FW_BFLOAT16, to, dense.data, count);
            else
                add_row_as(REAL_DTYPE, to, dense.data, count);
        }
    }
}

// Fills `rows` with each box's sum over `items` positions of W, from `first` on.
static void sum_boxes(const worker *w, int64_t first, int64_t items) {
    const int64_t size = fw_size_of(w->storage), width = w->plan->width;
    const int64_t stride = w->axes[FW_AXIS_W].from_stride;
    const bool dense = (items == 1 || stride == width * size) && (width == 1 || w->axes[FW_AXIS_C].from_stride == size);
    for (int64_t row = 0; row < w->row_count; row++) {
        lane *to = (lane *)(w->rows + row * w->plan->pitch);
        box rows = w->boxes[row];
        rows.first += first * stride;
        if (dense)
            sum_dense_box(w->storage, to, &rows, items * width);
        else
            sum_strided_box(w, to, &rows, items);
    }
}

// The sources of `count` positions, less `base`, and then one that matches none.
static void list_sources(int32_t *sources, fw_index_map map, int64_t first, int32_t count, int64_t base) {
    if (map.wide)
        for (int32_t i = 0; i < count; i++)
            sources[i] = (int32_t)(fw_source(&map, first + i) - base);
    else
        for (int32_t i = 0; i < count; i++)
            sources[i] = fw_narrow_source(&map, (int32_t)first + i) - (int32_t)base;
    sources[count] = -1;
}

// Adds each of `count` items, of `width` lanes, to the sum that its source names.
FW_INLINE void sum_runs_of(lane *sums, const lane *items, const int32_t *sources, int64_t count, int64_t width) {
    int64_t at = 0;
    for (; at + LANES <= width; at += LANES) {
        for (int64_t i = 0; i < count;) {
            const int32_t source = sources[i];
            real sum = load(REAL_DTYPE, sums + source * width + at);
            do
                sum += load(REAL_DTYPE, items + i * width + at);
            while (sources[++i] == source);
            store(REAL_DTYPE, sums + source * width + at, sum);
        }
    }
    for (; at < width; at++)
        for (int64_t i = 0; i < count; i++)
            sums[sources[i] * width + at] += items[i * width + at];
}

static void sum_runs(const worker *w, const char *items, int64_t count) {
    const int64_t width = w->plan->width * w->plan->group;
    if (width == LANES)
        sum_runs_of((lane *)w->sums, (const lane *)items, w->sources, count, LANES);
    else
        sum_runs_of((lane *)w->sums, (const lane *)items, w->sources, count, width);
}

// A buffer that holds a group's rows one after another, and one that holds them across lanes.
static fw_tile by_rows(const worker *w, char *buffer) {
    return (fw_tile){buffer, REAL_DTYPE, w->plan->pitch, sizeof(lane)};
}

static fw_tile by_lanes(char *buffer) { return (fw_tile){buffer, REAL_DTYPE, sizeof(lane), sizeof(real)}; }

static void store_sums(const worker *w, int64_t first, int64_t items) {
    const int64_t width = w->plan->width, size = fw_size_of(w->storage);
    const fw_nearest_axis *along = &w->axes[FW_AXIS_W];
    fw_tile sums = {w->sums, REAL_DTYPE, width * (int64_t)sizeof(lane), sizeof(lane)};
    fw_tile to = {NULL, w->storage, along->to_stride, w->axes[FW_AXIS_C].to_stride};
    if (w->plan->group > 1) {
        const fw_tile rows = by_rows(w, w->rows), lanes = by_lanes(w->sums);
        fw_copy_tile(w->tier, &rows, &lanes, LANES, items * width);
        sums.data = w->rows;
    }
    int64_t rows = items, columns = width;
    if (width == 1 || (to.column_stride == size && to.row_stride == width * size)) {
        to.column_stride = width == 1 ? to.row_stride : size;
        rows = 1;
        columns = items * width;
    }
    for (int64_t row = 0; row < w->row_count; row++, sums.data += w->plan->pitch) {
        to.data = w->targets[row] + first * along->to_stride;
        fw_store_tile(w->tier, &to, &sums, rows, columns, w->columns);
    }
}

static void run_chunk(const worker *w, int64_t first) {
    const fw_nearest_backward *plan = w->plan;
    const fw_index_map *map = &w->axes[FW_AXIS_W].map;
    const int64_t items = fw_min(plan->chunk, map->in - first), end = fw_first_copy(map, first + items);
    const bool empty = plan->group == 1 && (w->boxes[0].depth == 0 || w->boxes[0].height == 0);
    memset(w->sums, 0, items * plan->width * plan->group * sizeof(lane));
    for (int64_t at = empty ? end : fw_first_copy(map, first); at < end; at += plan->chunk) {
        const int64_t count = fw_min(plan->chunk, end - at);
        list_sources(w->sources, *map, at, (int32_t)count, first);
        sum_boxes(w, at, count);
        if (plan->group > 1) {
            const fw_tile rows = by_rows(w, w->rows), lanes = by_lanes(w->columns);
            fw_copy_tile(w->tier, &lanes, &rows, LANES, count * plan->width);
        }
        sum_runs(w, plan->group > 1 ? w->columns : w->rows, count);
    }
    store_sums(w, first, items);
}

// Finds the boxes and targets of the group's rows, from `index` on, and steps past them.
static void locate_rows(worker *w, char *const *data, int64_t *index) {
    const fw_nearest_axis *n = &w->axes[FW_AXIS_N], *c = &w->axes[FW_AXIS_C];
    const fw_nearest_axis *d = &w->axes[FW_AXIS_D], *h = &w->axes[FW_AXIS_H];
    int64_t front = 0, back = 0, top = 0;
    for (int64_t row = 0, changed = 1; row < w->row_count; row++) {
        if (changed > 0) {
            front = fw_first_copy(&d->map, index[1]);
            back = fw_first_copy(&d->map, index[1] + 1);
            top = fw_first_copy(&h->map, index[0]);
        }
        const int64_t bottom = fw_first_copy(&h->map, index[0] + 1);
        const int64_t corner = back > front && bottom > top ? front * d->from_stride + top * h->from_stride : 0;
        w->boxes[row] = (box){data[0] + index[3] * n->from_stride + index[2] * c->from_stride + corner,
                              back - front, bottom - top, d->from_stride, h->from_stride};
        w->targets[row] = data[1] + index[3] * n->to_stride + index[2] * c->to_stride +
                          index[1] * d->to_stride + index[0] * h->to_stride;
        top = bottom;
        changed = fw_advance(w->plan->row_sizes, 4, index);
    }
}

static void run(const fw_plan *call, char *const *data, int64_t begin, int64_t end, char *workspace) {
    const fw_nearest_state *state = call->state;
    const fw_nearest_backward *plan = &state->backward;
    worker w = {.tier = call->tier,
                .storage = call->tensors[0].dtype,
                .axes = state->axes,
                .plan = plan,
                .rows = workspace + plan->buffers[0],
                .columns = workspace + plan->buffers[1],
                .sums = workspace + plan->buffers[2],
                .sources = (int32_t *)(workspace + plan->sources)};
    int64_t row = begin / plan->chunks * plan->group, chunk = begin % plan->chunks, index[4];
    fw_unravel(row, plan->row_sizes, 4, index);
    for (int64_t task = begin; task < end; row += plan->group, chunk = 0) {
        w.row_count = fw_min(plan->group, plan->rows - row);
        locate_rows(&w, data, index);
        // Lanes with no row are summed too, and stale bits could be subnormal and slow.
        memset(w.rows + w.row_count * plan->pitch, 0, (plan->group - w.row_count) * plan->pitch);
        for (; chunk < plan->chunks && task < end; chunk++, task++)
            run_chunk(&w, chunk * plan->chunk);
    }
}

const fw_nearest_backward_kernel FW_VARIANT(fw_nearest_backward) = {LANES, run};
