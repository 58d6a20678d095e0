// The iterator: the axes of several tensors of one shape, sorted by stride and merged where they
// continue each other. It is made when a job is scheduled, and a cursor (cursor.h) walks it.
//
// Use fw_iterator_create() or fw_iterator_around(). Or else set `rank` to 0, fw_iterator_add() each
// axis, innermost first, and fw_iterator_finish(). An operand need not be a tensor: one with stride
// 1 along an axis and 0 along the rest counts positions on that axis, and keeps it from merging.
#pragma once

#include "base/layout.h"
#include "base/util.h"

// A shuffle splits two of its tensors' axes.
enum { FW_MAX_OPERANDS = FW_MAX_ELEMENTWISE_INPUTS + 1, FW_MAX_AXES = FW_MAX_RANK + 2 };

typedef struct {
    int64_t size;
    int64_t strides[FW_MAX_OPERANDS]; // In bytes, and 0 for operands that are not there.
} fw_axis;

typedef struct {
    int rank;                  // At least 2: axes of size 1 make up the number.
    fw_axis axes[FW_MAX_AXES]; // Innermost first.
} fw_iterator;

// Adds an axis, unless its size is 1, in its place by the strides of the operand `lead`. Among
// equal strides it goes last.
void fw_iterator_add(fw_iterator *iterator, const fw_axis *axis, int lead);

// Merges the axes that continue each other, and makes up the least rank.
void fw_iterator_finish(fw_iterator *iterator);

// The last tensor, which is not empty, gives the shape and the order. The others broadcast to it.
//
// There may be any number of tensors, if `iterators` is an array of fw_iterators_for() that many.
// All of those get the same axes, each with the strides of the next FW_MAX_OPERANDS tensors.
void fw_iterator_create(fw_iterator *iterators, const fw_tensor *const *tensors, int count);

static inline int fw_iterators_for(int operands) { return (operands - 1) / FW_MAX_OPERANDS + 1; }

// For an operand anywhere in such an array.
static inline int64_t fw_stride_of(const fw_iterator *iterators, int axis, int operand) {
    return iterators[operand / FW_MAX_OPERANDS].axes[axis].strides[operand % FW_MAX_OPERANDS];
}

// Sets `line` to one axis of the tensors, and walks the others in the first's shape and order.
void fw_iterator_around(fw_iterator *others, fw_axis *line, const fw_tensor *const *tensors,
                        int count, int axis);

// The product of the sizes from this axis outwards.
static inline int64_t fw_count_from(const fw_iterator *iterator, int axis) {
    int64_t count = 1;
    for (; axis < iterator->rank; axis++)
        count *= iterator->axes[axis].size;
    return count;
}

static inline int64_t fw_iterator_count(const fw_iterator *iterator) {
    return fw_count_from(iterator, 0);
}

// Moves an axis inwards to `place`. Those that it passes keep their order. In an array of
// iterators, do so in each.
static inline void fw_promote_axis(fw_iterator *iterator, int axis, int place) {
    for (; axis > place; axis--)
        FW_SWAP(fw_axis, iterator->axes[axis], iterator->axes[axis - 1]);
}

// Takes out so many innermost axes, which the caller's kernel covers by itself.
void fw_drop_axes(fw_iterator *iterator, int count);

// Splits a task's number into its digits, of which the first varies fastest.
static inline void fw_unravel(int64_t position, const int64_t *sizes, int rank, int64_t *index) {
    for (int axis = 0; axis < rank; axis++) {
        const bool is_last = position < sizes[axis] || sizes[axis] == 0;
        index[axis] = is_last ? position : position % sizes[axis];
        position = is_last ? 0 : position / sizes[axis];
    }
}
