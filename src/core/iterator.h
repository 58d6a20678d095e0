// Walking several tensors of one shape together, over as few axes as their strides allow.
#pragma once

#include "core/layout.h"

enum { FW_MAX_OPERANDS = FW_MAX_ELEMENTWISE_INPUTS + 1 };

typedef struct {
    int64_t size;
    int64_t strides[FW_MAX_OPERANDS]; // In bytes.
} fw_axis;

typedef struct {
    int rank;                  // At least 2: axes of size 1 make up the number.
    fw_axis axes[FW_MAX_RANK]; // Innermost first.
} fw_iterator;

// The last tensor, which is not empty, gives the shape and the order. The others broadcast to it.
void fw_iterator_create(fw_iterator *iterator, const fw_tensor *tensors, int count);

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
