// The kernels behind combine.h.
#include "engines/resample/separable/combine.h"
#include "engines/resample/separable/sum.h"

enum { BLOCK = UNROLL * LANES, LONG_BLOCK = 2 * BLOCK };

// How rows are summed. Each way is compiled for every pair of dtypes, so there are few.
typedef enum {
    SHORT_ROWS, // Which do not fill a vector.
    FLAT_ROWS,  // With no taps along D.
    DEEP_ROWS,
} row_kind;

// The last vector steps back to end with the row.
FW_INLINE void sum_row(fw_dtype to_dtype, fw_dtype from_dtype, row_kind kind, char *to,
                       const box *taps, int64_t count) {
    int64_t at = 0;
    if (kind == SHORT_ROWS) {
        for (; at < count; at++)
            sum_box(to_dtype, from_dtype, to, taps, at, 0);
        return;
    }
#if defined(REAL_IS_FLOAT) && VECTOR_BYTES
    for (; kind == FLAT_ROWS && at + LONG_BLOCK <= count; at += LONG_BLOCK)
        sum_box(to_dtype, from_dtype, to, taps, at, 2 * UNROLL);
#endif
    for (; at + BLOCK <= count; at += BLOCK)
        sum_box(to_dtype, from_dtype, to, taps, at, UNROLL);
    if (UNROLL > 2 && LANES > 1 && at + BLOCK / 2 <= count) {
        sum_box(to_dtype, from_dtype, to, taps, at, UNROLL / 2);
        at += BLOCK / 2;
    }
    for (; at < count; at += LANES)
        sum_box(to_dtype, from_dtype, to, taps, fw_min(at, count - LANES), 1);
}

FW_INLINE run run_at(const fw_tap_table *table, int64_t position, int64_t stride) {
    const fw_taps *taps = &table->taps[position];
    return (run){taps->count, stride, (const weight *)table->weights + taps->weights,
                 table->weight_step, table->fraction_bits};
}

FW_INLINE int64_t offset_at(const fw_tap_table *table, int64_t position, int64_t stride) {
    return (table->taps[position].first - table->origin) * stride;
}

static const weight one = 1;
#define ONCE ((run){1, 0, &one, 0, 0})

FW_INLINE void sum_rows(fw_dtype to_dtype, fw_dtype from_dtype, fw_tile to, fw_tile from,
                        int64_t rows, int64_t count, run depth, fw_tap_table table, row_kind kind) {
    for (int64_t row = 0; row < rows; row++) {
        const box taps = {from.data + offset_at(&table, row, from.row_stride), depth,
                          run_at(&table, row, from.row_stride)};
        char *target = to.data + row * to.row_stride;
        // Two by two is trilinear interpolation, which is mostly overhead unless the loops unroll.
        if (kind == DEEP_ROWS && LANES > 1 && taps.outer.count == 2 && taps.inner.count == 2) {
            const weight outer[] = {depth.weights[0], depth.weights[depth.weight_step]},
                         inner[] = {taps.inner.weights[0], taps.inner.weights[table.weight_step]};
            const box four = {
                taps.from, {2, depth.stride, outer, 1, 0}, {2, from.row_stride, inner, 1, 0}};
            sum_row(to_dtype, from_dtype, kind, target, &four, count);
        } else {
            sum_row(to_dtype, from_dtype, kind, target, &taps, count);
        }
    }
}

// Both passes come to this: each of some rows or items is a sum of others.
FW_INLINE void sum_rows_as(fw_dtype to_dtype, fw_dtype from_dtype, const fw_tile *to,
                           const fw_tile *from, int64_t rows, int64_t count, const run *depth,
                           const fw_tap_table *table) {
    const bool deep = depth && to_dtype != FW_UINT8;
    if (count == 1 && !deep)
        sum_rows(to_dtype, from_dtype, *to, *from, rows, 1, ONCE, *table, SHORT_ROWS);
    else if (count < LANES)
        sum_rows(to_dtype, from_dtype, *to, *from, rows, count, deep ? *depth : ONCE, *table,
                 SHORT_ROWS);
    else if (deep)
        sum_rows(to_dtype, from_dtype, *to, *from, rows, count, *depth, *table, DEEP_ROWS);
    else if (count == BLOCK && LANES > 1)
        sum_rows(to_dtype, from_dtype, *to, *from, rows, BLOCK, ONCE, *table, FLAT_ROWS);
    else
        sum_rows(to_dtype, from_dtype, *to, *from, rows, count, ONCE, *table, FLAT_ROWS);
}

FW_INLINE void sum_rows_with(fw_dtype storage, const fw_tile *to, const fw_tile *from, int64_t rows,
                             int64_t count, const run *depth, const fw_tap_table *table) {
    if (storage == REAL_DTYPE || to->dtype == from->dtype)
        sum_rows_as(storage, storage, to, from, rows, count, depth, table);
    else if (to->dtype == storage)
        sum_rows_as(storage, REAL_DTYPE, to, from, rows, count, depth, table);
    else
        sum_rows_as(REAL_DTYPE, storage, to, from, rows, count, depth, table);
}

__attribute__((noinline)) static void combine(const fw_tile *to, const fw_tile *from, int64_t rows,
                                              int64_t count, const run *depth,
                                              const fw_tap_table *table) {
    FOR_STORAGE(to->dtype == REAL_DTYPE ? from->dtype : to->dtype, sum_rows_with, to, from, rows,
                count, depth, table);
}

static void down(const fw_volume *to, const fw_volume *from, const fw_tap_table *tables) {
    fw_tile target = {NULL, to->dtype, to->strides[FW_AXIS_H], 0};
    fw_tile source = {NULL, from->dtype, from->strides[FW_AXIS_H], 0};
    for (int64_t n = 0; n < to->sizes[FW_AXIS_N]; n++) {
        for (int64_t c = 0; c < to->sizes[FW_AXIS_C]; c++) {
            for (int64_t d = 0; d < to->sizes[FW_AXIS_D]; d++) {
                const run depth = run_at(&tables[0], d, from->strides[FW_AXIS_D]);
                const bool flat = depth.count == 1 && *depth.weights == 1;
                target.data = to->data + fw_plane_offset(to, n, c, d);
                source.data = from->data + fw_plane_offset(from, n, c, 0) +
                              offset_at(&tables[0], d, depth.stride);
                combine(&target, &source, to->sizes[FW_AXIS_H], to->sizes[FW_AXIS_W],
                        flat ? NULL : &depth, &tables[1]);
            }
        }
    }
}

static void across(const fw_tile *to, const fw_tile *from, int64_t rows, int64_t count,
                   int64_t width, const fw_tap_table *table) {
    fw_tile target = {to->data, to->dtype, width * fw_size_of(to->dtype), 0};
    fw_tile source = {from->data, from->dtype, width * fw_size_of(from->dtype), 0};
    for (int64_t row = 0; row < rows; row++) {
        target.data = to->data + row * to->row_stride;
        source.data = from->data + row * from->row_stride;
        combine(&target, &source, count, width, NULL, table);
    }
}

#ifdef FW_REAL_u8
#define down_and_across NULL
#define spread NULL
#else
FW_INLINE void fuse_items(fw_dtype to_dtype, fw_dtype from_dtype, char *to, box taps, int64_t count,
                          int64_t width, fw_tap_table table) {
    const char *row = taps.from;
    const int64_t item = width * fw_size_of(from_dtype);
    for (int64_t w = 0; w < count; w++, to += width * fw_size_of(to_dtype)) {
        const run along = run_at(&table, w, item);
        taps.from = row + offset_at(&table, w, item);
        int64_t at = 0;
        for (; at + BLOCK <= width; at += BLOCK)
            sum_boxes(to_dtype, from_dtype, to, taps, along, at, UNROLL);
        for (; at < width; at += LANES)
            sum_boxes(to_dtype, from_dtype, to, taps, along, fw_min(at, width - LANES), 1);
    }
}

FW_INLINE void fuse_row(fw_dtype from_dtype, fw_dtype to_dtype, char *to, const box *taps,
                        int64_t count, int64_t width, const fw_tap_table *table) {
    // Two rows is the commonest case by far, and mostly overhead unless the loop unrolls.
    if (taps->inner.count == 2 && taps->outer.count == 1 && to_dtype == from_dtype) {
        const weight *given = taps->inner.weights, outer = *taps->outer.weights;
        const weight inner[] = {outer * given[0], outer * given[taps->inner.weight_step]};
        fuse_items(from_dtype, from_dtype, to,
                   (box){taps->from, ONCE, {2, taps->inner.stride, inner, 1, 0}}, count, width,
                   *table);
    } else if (to_dtype == from_dtype) {
        fuse_items(from_dtype, from_dtype, to, *taps, count, width, *table);
    } else {
        fuse_items(REAL_DTYPE, from_dtype, to, *taps, count, width, *table);
    }
}

static void down_and_across(const fw_volume *to, const fw_volume *from,
                            const fw_tap_table *tables) {
    for (int64_t n = 0; n < to->sizes[FW_AXIS_N]; n++) {
        for (int64_t d = 0; d < to->sizes[FW_AXIS_D]; d++) {
            for (int64_t h = 0; h < to->sizes[FW_AXIS_H]; h++) {
                const int64_t *strides = from->strides;
                const box taps = {from->data + n * strides[FW_AXIS_N] +
                                      offset_at(&tables[0], d, strides[FW_AXIS_D]) +
                                      offset_at(&tables[1], h, strides[FW_AXIS_H]),
                                  run_at(&tables[0], d, strides[FW_AXIS_D]),
                                  run_at(&tables[1], h, strides[FW_AXIS_H])};
                FOR_STORAGE(from->dtype, fuse_row, to->dtype,
                            to->data + fw_plane_offset(to, n, 0, d) + h * to->strides[FW_AXIS_H],
                            &taps, to->sizes[FW_AXIS_W], to->sizes[FW_AXIS_C], &tables[2]);
            }
        }
    }
}

FW_INLINE void spread_taps(lane *sums, lane x, const weight *weights, int step, int64_t count,
                           int64_t width) {
    int64_t tap = 0;
    for (; count > 2 && width == 1 && tap + LANES <= count; tap += LANES)
        store(REAL_DTYPE, sums + tap,
              multiply_add(step ? load(REAL_DTYPE, weights + tap) : splat(*weights), splat(x),
                           load(REAL_DTYPE, sums + tap)));
#pragma GCC unroll 2
    for (; tap < count; tap++)
        sums[tap * width] = multiply_add_lane(weights[tap * step], x, sums[tap * width]);
}

// Linear interpolation is mostly overhead unless it has a loop of its own. That spreads the items
// from `i` on that have two taps within the range, and returns the next.
FW_INLINE int64_t spread_pairs(fw_dtype storage, lane *to, const char *from, int64_t i,
                               int64_t count, int64_t width, fw_tap_table table, fw_range range) {
    for (; i < count; i++) {
        const fw_taps taps = table.taps[i];
        const int64_t first = taps.first - range.first;
        if (taps.count != 2 || (uint64_t)first >= (uint64_t)range.count - 1)
            break;
        const weight *weights = (const weight *)table.weights + taps.weights;
        const lane x = load_lane(storage, from + i * width * fw_size_of(storage));
        lane *sums = to + first * width;
        const lane second = multiply_add_lane(weights[table.weight_step], x, sums[width]);
        sums[0] = multiply_add_lane(weights[0], x, sums[0]);
        sums[width] = second;
    }
    return i;
}

// Each sum gets its terms in the same order as from the transposed table.
FW_INLINE void spread_as(fw_dtype storage, lane *to, const char *from, int64_t count, int64_t width,
                         fw_tap_table table, fw_range range) {
    for (int64_t i = 0;
         (i = spread_pairs(storage, to, from, i, count, width, table, range)) < count; i++) {
        const lane x = load_lane(storage, from + i * width * fw_size_of(storage));
        const int64_t first = table.taps[i].first - range.first, end = first + table.taps[i].count;
        const weight *weights = (const weight *)table.weights + table.taps[i].weights;
        const int64_t begin = fw_max(first, 0), taps = fw_min(end, range.count) - begin;
        if (taps > 0)
            spread_taps(to + begin * width, x, weights + (begin - first) * table.weight_step,
                        table.weight_step, taps, width);
    }
}

static void spread(const fw_tile *to, const fw_tile *from, int64_t rows, int64_t count,
                   int64_t width, const fw_tap_table *table, fw_range range) {
    for (int64_t row = 0; row < rows; row++) {
        memset(to->data + row * to->row_stride, 0, range.count * width * sizeof(lane));
        for (int64_t element = 0; element < width; element++)
            FOR_STORAGE(from->dtype, spread_as, (lane *)fw_shift_tile(*to, row, element).data,
                        fw_shift_tile(*from, row, element).data, count, width, *table, range);
    }
}
#endif

const fw_combine_kernels FW_VARIANT(fw_combine) = {LANES, down, across, down_and_across, spread};
