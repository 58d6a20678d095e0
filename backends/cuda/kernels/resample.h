// Resampling. Every kernel gathers, and adds in a fixed order, so a backward needs no atomics.
#pragma once

#include "kernels/pieces.h"
#include "ops/interpolate/weights.h"

FW_INLINE void copy_nearest(fw_dtype storage, const fw_cuda_nearest *p) {
    const int width = width_of(storage);
    int64_t number = piece_number(blockIdx.x, 1, 0);
    if (number >= p->pieces.count)
        return;
    const int64_t first = take_index(&number, &p->pieces.axes[0]) * width,
                  stride = p->axes[0].from_stride;
    const int count = clip(p->pieces.columns - first, width);
    const char *from = p->from;
    char *to = p->to + first * p->axes[0].to_stride;
    for (int axis = 1; axis < p->pieces.rank; axis++) {
        const int64_t index = take_index(&number, &p->pieces.axes[axis]);
        from += fw_source(&p->axes[axis].map, index) * p->axes[axis].from_stride;
        to += index * p->axes[axis].to_stride;
    }
    real x[WIDEST];
    if (fw_is_identity(&p->axes[0].map)) {
        load_piece(storage, from + first * stride, stride, count, x);
    } else {
        UNROLLED
        for (int i = 0; i < width; i++)
            x[i] = i < count
                       ? load_one(storage, from + fw_source(&p->axes[0].map, first + i) * stride)
                       : 0;
    }
    store_piece(storage, to, p->axes[0].to_stride, count, x);
}

FW_INLINE void run_nearest(const fw_cuda_nearest *p) {
    if (sizeof(lane) == 4 && p->storage == FW_INT16)
        copy_nearest(FW_INT16, p);
    else
        copy_nearest(REAL_DTYPE, p);
}

FW_INLINE fw_taps find_taps(const fw_tap_rule *rule, int64_t output, double *exact, real *weights) {
    const fw_range one = {output, 1};
    fw_taps taps;
    if (rule->filter.antialias)
        fw_fill_wide(rule, one, &taps, exact);
    else if (rule->filter.cubic)
        fw_fill_cubic(rule, one, &taps, exact);
    else
        fw_fill_linear(rule, one, &taps, exact);
    ROLLED
    for (uint32_t i = 0; i < taps.count; i++)
        weights[i] = (real)exact[i];
    return taps;
}

FW_INLINE fw_range any_span(const fw_tap_rule *rule, int64_t output) {
    return rule->filter.antialias ? fw_wide_span(rule, output) : fw_plain_span(rule, output);
}

FW_INLINE void make_tables(const fw_cuda_resample *p) {
    const int64_t i = piece_number(blockIdx.x, 1, 0);
    ROLLED
    for (const fw_cuda_axis *axis = p->axes; axis < p->axes + FW_COUNT(p->axes); axis++) {
        const fw_tap_rule *rule = &axis->rule;
        if (axis->taps && i < rule->out)
            axis->taps[i] = find_taps(rule, i, axis->exact + i * rule->longest,
                                      (real *)axis->weights + i * rule->longest);
        if (axis->readers && i < rule->in) {
            axis->readers[i].first = fw_first_beyond(rule, any_span, i, true);
            axis->readers[i].count =
                fw_first_beyond(rule, any_span, i, false) - axis->readers[i].first;
        }
    }
}

// The positions of the source that one of the result reads.
typedef struct {
    int64_t first, count;
    const real *weights; // NULL if all are 1, or if they are in the readers' rows.
} reach;

enum { MOST_UNTABLED = 4 };

FW_INLINE reach reach_of(const fw_cuda_axis *axis, int64_t index, real *own_weights) {
    reach found = {index, 1, NULL};
    if (axis->readers) {
        found.first = axis->readers[index].first;
        found.count = axis->readers[index].count;
    } else if (axis->filters) {
        double exact[MOST_UNTABLED];
        const fw_taps taps =
            axis->taps ? axis->taps[index] : find_taps(&axis->rule, index, exact, own_weights);
        found.first = taps.first;
        found.count = taps.count;
        found.weights =
            axis->taps ? (const real *)axis->weights + index * axis->rule.longest : own_weights;
    } else if (!fw_is_identity(&axis->map)) {
        found.first = fw_first_copy(&axis->map, index);
        found.count = fw_first_copy(&axis->map, index + 1) - found.first;
    }
    return found;
}

// A backward takes the very weights of the forward, and so is its exact transpose.
FW_INLINE real weight_of(const fw_cuda_axis *axis, int64_t index, const reach *own, int64_t tap) {
    if (!axis->readers)
        return own->weights ? own->weights[tap] : 1;
    const int64_t reader = own->first + tap;
    return ((const real *)
                axis->weights)[reader * axis->rule.longest + index - axis->taps[reader].first];
}

FW_INLINE void add_weighted(real *sums, real weight, const real *terms) {
    UNROLLED
    for (int i = 0; i < FW_PLANES; i++)
        sums[i] = multiply_add(weight, terms[i], sums[i]);
}

FW_INLINE void sum_box(fw_dtype storage, const fw_cuda_resample *p, const int64_t *index,
                       const reach *box) {
    // A thread's channels lie far apart, so that neighbouring threads have neighbouring ones.
    const int64_t spacing = p->sizes[1].size, *strides = p->from_strides;
    const char *from = p->from + index[0] * strides[0] + index[1] * strides[1];
    real total[FW_PLANES] = {0};
    ROLLED
    for (int64_t d = 0; d < box[0].count; d++) {
        real plane[FW_PLANES] = {0};
        ROLLED
        for (int64_t h = 0; h < box[1].count; h++) {
            real row[FW_PLANES] = {0}, x[FW_PLANES];
            const char *start =
                from + (box[0].first + d) * strides[2] + (box[1].first + h) * strides[3];
            ROLLED
            for (int64_t w = 0; w < box[2].count; w++) {
                UNROLLED
                for (int i = 0; i < FW_PLANES; i++)
                    x[i] = index[1] + i * spacing < p->channels
                               ? load_one(storage, start + (box[2].first + w) * strides[4] +
                                                       i * spacing * strides[1])
                               : 0;
                add_weighted(row, weight_of(&p->axes[2], index[4], &box[2], w), x);
            }
            add_weighted(plane, weight_of(&p->axes[1], index[3], &box[1], h), row);
        }
        add_weighted(total, weight_of(&p->axes[0], index[2], &box[0], d), plane);
    }
    char *to = p->to;
    UNROLLED
    for (int axis = 0; axis < FW_IMAGE_RANK; axis++)
        to += index[axis] * p->to_strides[axis];
    UNROLLED
    for (int i = 0; i < FW_PLANES; i++)
        if (index[1] + i * spacing < p->channels)
            store_one(storage, to + i * spacing * p->to_strides[1], total[i]);
}

FW_INLINE void run_resample(const fw_cuda_resample *p) {
    int64_t number = piece_number(blockIdx.x, 1, 0), index[FW_IMAGE_RANK] = {0};
    if (number >= p->count)
        return;
    if (p->channels_last)
        index[1] = take_index(&number, &p->sizes[1]);
    real own_weights[3][MOST_UNTABLED];
    reach box[3];
    UNROLLED
    for (int axis = 2; axis >= 0; axis--) {
        index[2 + axis] = take_index(&number, &p->sizes[2 + axis]);
        box[axis] = reach_of(&p->axes[axis], index[2 + axis], own_weights[axis]);
    }
    if (!p->channels_last)
        index[1] = take_index(&number, &p->sizes[1]);
    index[0] = number;
    FOR_STORAGE(p->storage, sum_box, p, index, box);
}
