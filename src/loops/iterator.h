// Walking several tensors of one shape together, over as few axes as their strides allow.
#pragma once

#include "base/layout.h"
#include "base/util.h"

enum { FW_MAX_OPERANDS = FW_MAX_ELEMENTWISE_INPUTS + 1 };

typedef struct {
    int64_t size;
    int64_t strides[FW_MAX_OPERANDS]; // In bytes, and 0 for operands that are not there.
} fw_axis;

typedef struct {
    int rank;                  // At least 2: axes of size 1 make up the number.
    fw_axis axes[FW_MAX_RANK]; // Innermost first.
} fw_iterator;

// Adds an axis, unless its size is 1, in its place by the strides of the operand `lead`.
void fw_iterator_add(fw_iterator *iterator, const fw_axis *axis, int lead);

// Ends the adding: joins the axes that continue each other, and makes up the least rank.
void fw_iterator_finish(fw_iterator *iterator);

// The last tensor, which is not empty, gives the shape and the order. The others broadcast to it.
void fw_iterator_create(fw_iterator *iterator, const fw_tensor *const *tensors, int count);

// Sets `line` to one axis of the tensors, and walks the others in the first's shape and order.
void fw_iterator_around(fw_iterator *others, fw_axis *line, const fw_tensor *const *tensors,
                        int count, int axis);

static inline int64_t fw_iterator_count(const fw_iterator *iterator) {
    int64_t count = 1;
    for (int axis = 0; axis < iterator->rank; axis++)
        count *= iterator->axes[axis].size;
    return count;
}

// Takes a range of flat positions a patch at a time: whole rows of the two innermost axes, or part
// of one.
typedef struct {
    const fw_iterator *iterator;
    int64_t next, end;
    int64_t rows, columns;
    int64_t offsets[FW_MAX_OPERANDS]; // Of the patch's first element.
} fw_patch;

bool fw_next_patch(fw_patch *patch);

// Moves an axis inwards to `place`. Those that it passes keep their order.
static inline void fw_promote_axis(fw_iterator *iterator, int axis, int place) {
    for (; axis > place; axis--)
        FW_SWAP(fw_axis, iterator->axes[axis], iterator->axes[axis - 1]);
}

// Turns a flat position into an index along each of `rank` axes, innermost first.
static inline void fw_unravel(int64_t position, const int64_t *sizes, int rank, int64_t *index) {
    for (int axis = 0; axis < rank; axis++) {
        index[axis] = position < sizes[axis] ? position : position % sizes[axis];
        position = position < sizes[axis] ? 0 : position / sizes[axis];
    }
}

// Steps an index to the next position.
static inline void fw_advance(const int64_t *sizes, int rank, int64_t *index) {
    for (int axis = 0; ++index[axis] == sizes[axis] && axis + 1 < rank; axis++)
        index[axis] = 0;
}
