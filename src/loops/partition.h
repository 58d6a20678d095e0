// Cutting work into tasks. fw_task_size() says how large one should be, fw_partition_axis() cuts an
// axis to suit, and fw_cut_iterator() makes tiles of two such cuts, for a cursor (cursor.h) to
// walk. A task is then a tile's number. tiling.h does the same for volumes, which are cut along any
// axis.
#pragma once

#include "loops/iterator.h"

// Pieces of `length`, of which the last takes in a remainder that would be too short.
typedef struct {
    int64_t size, length, count;
} fw_partition;

static inline fw_partition fw_partition_axis(int64_t size, int64_t length, int64_t shortest) {
    if (size < length + shortest)
        return (fw_partition){size, size, 1};
    return (fw_partition){size, length, size / length + (size % length >= shortest)};
}

// The length, in multiples of `unit`, of the fewest equal pieces of up to `longest`, which is one
// too.
static inline int64_t fw_even_length(int64_t size, int64_t longest, int64_t unit) {
    const int64_t pieces = fw_max(fw_ceil_div(size, longest), 1);
    return fw_max(fw_round_up(fw_ceil_div(size, pieces), unit), unit);
}

static inline int64_t fw_piece_length(const fw_partition *cut, int64_t piece) {
    return piece + 1 < cut->count ? cut->length : cut->size - piece * cut->length;
}

static inline int64_t fw_longest_piece(const fw_partition *cut) {
    return fw_max(cut->length, fw_piece_length(cut, cut->count - 1));
}

// The size of a task, in a whole of `total`: at most `most`, and small enough for each of the
// workers (fw_job_workers()) to get one, but at least `least`. Not for a cut that changes any bit.
static inline int64_t fw_task_size(int64_t total, int workers, int64_t least, int64_t most) {
    return fw_max(fw_min(total / workers, most), least);
}

// An iterator's two innermost axes in pieces. Along its other axes, a tile has one position.
typedef struct {
    fw_partition columns, rows;
    int64_t count;
} fw_tiles;

// `columns` is a partition of axis 0. A tile has up to `rows` positions along axis 1.
static inline fw_tiles fw_cut_iterator(const fw_iterator *iterator, fw_partition columns,
                                       int64_t rows) {
    const fw_partition down = fw_partition_axis(iterator->axes[1].size, rows, 1);
    return (fw_tiles){columns, down, columns.count * down.count * fw_count_from(iterator, 2)};
}

// The next two are for kernels that work on lines of elements, and take either a vector from one
// line or an element from each of a vector of lines.

// Brings to the front the axis of least stride that has `group` elements, or else the longest.
static inline void fw_promote_best_axis(fw_iterator *iterator, int64_t group) {
    const fw_axis *axes = iterator->axes;
    int best = 0;
    for (int axis = 1; axis < iterator->rank; axis++)
        if (axes[best].size < group ? axes[axis].size > axes[best].size
                                    : axes[best].strides[0] == 0 && axes[axis].size >= group)
            best = axis;
    fw_promote_axis(iterator, best, 0);
}

// Whether vectors of the first operand should run along `line`, and not along `across`.
static inline bool fw_runs_along(const fw_axis *line, const fw_axis *across, int64_t group) {
    const uint64_t own = (uint64_t)fw_abs(line->strides[0]) - 1,
                   other = (uint64_t)fw_abs(across->strides[0]) - 1;
    return line->size >= group && (across->size < group || own <= other);
}
