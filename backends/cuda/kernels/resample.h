// Interpolation, and every backward of resampling. A thread gathers, and adds in a fixed order, so
// a backward needs no atomics.
#pragma once

#include "kernels/taps.h"

FW_INLINE fw_cuda_window window_of(fw_cuda_lanes lanes, int rows, int columns, bool tabled) {
    const fw_cuda_window shape = {lanes, rows, columns, tabled};
    return shape;
}

// What a loop is compiled for.
typedef struct {
    fw_dtype storage;
    fw_cuda_lanes lanes;
    int rows, columns;
} summing;

FW_INLINE int count_lanes(summing kind) {
    if (kind.lanes == FW_PIECE_OF_LANES)
        return width_of(kind.storage);
    return kind.lanes == FW_SPACED_LANES ? FW_SPACED : 1;
}

enum { LONGEST_SIDE = 4 };

// A part of a box, whose rows run on from one plane to the next. Rows and columns beyond the box
// repeat its last ones, so that all can be loaded at once, and are left out of the sum.
typedef struct {
    int row, w;        // Where it starts.
    int d, h;          // Its last row's place.
    int rows, columns; // From its start to the box's end.
    int32_t row_offsets[LONGEST_SIDE], offsets[LONGEST_SIDE];
    real row_weights[LONGEST_SIDE], weights[LONGEST_SIDE];
} window;

FW_INLINE void place_rows(summing kind, const fw_cuda_resample *p, const reach *box, int row,
                          window *own) {
    own->row = row;
    own->rows = box[0].count * box[1].count - row;
    if (row == 0)
        own->d = own->h = 0;
    UNROLLED
    for (int i = 0; i < kind.rows; i++) {
        if (row + i > 0 && i < own->rows && ++own->h == box[1].count) {
            own->h = 0;
            own->d++;
        }
        own->row_offsets[i] = (box[0].first + own->d) * p->box_strides[0] +
                              (box[1].first + own->h) * p->box_strides[1];
        own->row_weights[i] = weight_of(&box[0], own->d) * weight_of(&box[1], own->h);
    }
}

FW_INLINE void place_columns(summing kind, const fw_cuda_resample *p, const reach *box, int w,
                             window *own) {
    own->w = w;
    own->columns = box[2].count - w;
    UNROLLED
    for (int j = 0; j < kind.columns; j++) {
        w += j > 0 && j < own->columns;
        own->offsets[j] = (box[2].first + w) * p->box_strides[2];
        own->weights[j] = weight_of(&box[2], w);
    }
}

// Returns false when it has come round to the box's start.
FW_INLINE bool move_window(summing kind, const fw_cuda_resample *p, const reach *box, window *own) {
    if (box[2].count > kind.columns)
        place_columns(kind, p, box, own->columns > kind.columns ? own->w + kind.columns : 0, own);
    if (own->w == 0 && own->row + own->rows > kind.rows)
        place_rows(kind, p, box, own->rows > kind.rows ? own->row + kind.rows : 0, own);
    return own->w || own->row;
}

FW_INLINE void load_lanes(summing kind, const char *const *starts, int32_t offset, real *x) {
    const int size = size_of(kind.storage);
    if (kind.lanes == FW_PIECE_OF_LANES) {
        piece raw;
        load_whole(FW_PIECE, starts[0] + (ptrdiff_t)offset * size, &raw);
        decode_piece(kind.storage, &raw, x);
        return;
    }
    UNROLLED
    for (int k = 0; k < count_lanes(kind); k++)
        x[k] = decode(kind.storage, load_bits(size, starts[k] + (ptrdiff_t)offset * size));
}

FW_INLINE void add_lanes(summing kind, bool counts, real weight, const real *x, real *sums) {
    UNROLLED
    for (int k = 0; k < count_lanes(kind); k++) {
        const real sum = multiply_add(weight, x[k], sums[k]);
        sums[k] = counts ? sum : sums[k];
    }
}

FW_INLINE void add_window(summing kind, const window *own, const char *const *starts, real *total) {
    UNROLLED
    for (int i = 0; i < kind.rows; i++) {
        real row[WIDEST] = {0}, x[WIDEST];
        UNROLLED
        for (int j = 0; j < kind.columns; j++) {
            load_lanes(kind, starts, own->row_offsets[i] + own->offsets[j], x);
            add_lanes(kind, j == 0 || j < own->columns, own->weights[j], x, row);
        }
        add_lanes(kind, i == 0 || i < own->rows, own->row_weights[i], row, total);
    }
}

FW_INLINE void store_lanes(fw_dtype storage, summing kind, const fw_cuda_resample *p, char *to,
                           const real *total) {
    const int count = count_lanes(kind), size = size_of(storage);
    if (kind.lanes != FW_PIECE_OF_LANES) {
        UNROLLED
        for (int k = 0; k < count; k++)
            store_bits(size, k ? to + p->lanes[k].to : to, encode(storage, total[k]));
        return;
    }
    if (p->scatters) {
        UNROLLED
        for (int k = 0; k < count; k++, to += p->lanes[1].to)
            store_bits(size, to, encode(storage, total[k]));
        return;
    }
    UNROLLED
    for (int k = 0; k < count; k += width_of(storage)) {
        const piece result = encode_piece(storage, total + k);
        store_whole(count * size < FW_PIECE ? count * size : FW_PIECE, to + (ptrdiff_t)k * size,
                    &result);
    }
}

// Where a thread is.
typedef struct {
    const char *from;
    char *to;
    uint32_t index; // Along the repeated axis.
    reach box[FW_SPATIAL_AXES];
} position;

// A thread with a window of no more taps has few bytes in flight, and would mostly wait for them.
enum { MOST_TO_PREFETCH = 8 };

FW_INLINE void prefetch_next(summing kind, const fw_cuda_resample *p, const window *own,
                             const char *const *starts) {
    UNROLLED
    for (int k = 0; k < (kind.lanes == FW_SPACED_LANES ? FW_SPACED : 1); k++) {
        UNROLLED
        for (int i = 0; i < kind.rows; i++)
            PREFETCH(starts[k] + p->stride_of_step.from +
                     (ptrdiff_t)(own->row_offsets[i] + own->offsets[0]) * size_of(kind.storage));
    }
}

// Takes the thread along the repeated axis for as long as its box stays the same.
FW_INLINE void sum_planes(fw_dtype storage, summing kind, const fw_cuda_resample *p, window *own,
                          position *at) {
    kind.storage = storage;
    const bool empty = own->rows <= 0 || own->columns <= 0,
               fits = own->rows <= kind.rows && own->columns <= kind.columns;
    ROLLED
    do {
        const char *starts[FW_SPACED];
        UNROLLED
        for (int k = 0; k < FW_SPACED; k++)
            starts[k] = k ? at->from + p->lanes[k].from : at->from;
        at->index += p->step;
        real total[WIDEST] = {0};
        if (!empty) {
            if (kind.rows * kind.columns <= MOST_TO_PREFETCH && p->prefetches && at->index < p->end)
                prefetch_next(kind, p, own, starts);
            ROLLED
            do
                add_window(kind, own, starts, total);
            while (!fits && move_window(kind, p, at->box, own));
        }
        if (p->to_storage == storage)
            store_lanes(storage, kind, p, at->to, total);
        else if (is_narrow(storage))
            store_lanes(REAL_DTYPE, kind, p, at->to, total);
        else
            FOR_STORAGE(p->to_storage, store_lanes, kind, p, at->to, total);
        at->from += p->stride_of_step.from;
        at->to += p->stride_of_step.to;
    } while (at->index < p->end && p->repeated != FW_H);
}

FW_INLINE void run_resample(const fw_cuda_resample *p, fw_cuda_window shape) {
    uint32_t number = (uint32_t)thread_number();
    if (number >= p->count)
        return;
    uint32_t channel = p->channels_last ? take_index(&number, &p->threads[FW_C]) : 0;
    const uint32_t w = take_index(&number, &p->threads[FW_W]);
    uint32_t h = take_index(&number, &p->threads[FW_H]);
    const uint32_t d = take_index(&number, &p->threads[FW_D]);
    if (!p->channels_last)
        channel = take_index(&number, &p->threads[FW_C]);
    const fw_cuda_offsets *strides = p->strides;
    real own_weights[FW_SPATIAL_AXES][FW_MOST_UNTABLED];
    position at = {p->from + number * strides[FW_N].from + channel * strides[FW_C].from,
                   p->to + number * strides[FW_N].to + channel * strides[FW_C].to +
                       d * strides[FW_D].to + h * strides[FW_H].to + w * strides[FW_W].to,
                   p->repeated == FW_N ? number : channel,
                   {reach_of(&p->axes[0], d, shape.tabled ? NULL : own_weights[0]),
                    {0, 0, NULL},
                    reach_of(&p->axes[2], w, shape.tabled ? NULL : own_weights[2])}};
    if (p->repeated == FW_H)
        at.index = h;
    const summing kind = {p->storage, shape.lanes, shape.rows, shape.columns};
    window own = {0, 0, 0, 0, 0, 0, {0}, {0}, {0}, {0}};
    if (at.box[2].count > 0)
        place_columns(kind, p, at.box, 0, &own);
    ROLLED
    for (; at.index < p->end; h = at.index) {
        at.box[1] = reach_of(&p->axes[1], h, shape.tabled ? NULL : own_weights[1]);
        own.rows = 0;
        if (at.box[0].count > 0 && at.box[1].count > 0)
            place_rows(kind, p, at.box, 0, &own);
        FOR_STORAGE(p->storage, sum_planes, kind, p, &own, &at);
    }
}
