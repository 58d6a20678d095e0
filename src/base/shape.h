// Sizes: validity, comparison and broadcasting.
#pragma once

#include "fatwood/tensor.h"

// The most bytes that a tensor may hold or span. It leaves room to add and scale offsets.
#define FW_MAX_BYTES (INT64_C(1) << 56)

// Where a tensor's elements lie, in bytes from its data pointer.
typedef struct {
    int64_t count; // Of elements. With none, the span is empty.
    int64_t begin, end;
} fw_span;

// Zero strides let a few bytes stand for more elements than could ever be read. Up to `few` may.
static inline bool fw_is_inflated(int64_t elements, int64_t bytes, int64_t few) {
    enum { MOST_PER_BYTE = 256 };
    return elements > few && elements / MOST_PER_BYTE > bytes;
}

// Validates a descriptor and measures it. On failure `*problem` completes the sentence "It ...".
fw_status fw_measure(const fw_tensor *tensor, fw_span *span, const char **problem);

// Copies only the axes in use: on a tiny tensor, whole descriptors would be much of the cost.
static inline void fw_copy_descriptor(fw_tensor *to, const fw_tensor *from) {
    to->data = NULL;
    to->dtype = from->dtype;
    to->rank = from->rank;
    to->flags = from->flags;
    for (int axis = 0; axis < from->rank; axis++) {
        to->sizes[axis] = from->sizes[axis];
        to->strides[axis] = from->strides[axis];
    }
}

bool fw_same_shape(const fw_tensor *a, const fw_tensor *b);

// Widens the rank and sizes of `shape` to cover `tensor`. False, with no change, if they clash.
bool fw_broadcast(fw_tensor *shape, const fw_tensor *tensor);

// The stride of `tensor` along an axis of a shape to which it broadcasts.
static inline int64_t fw_broadcast_stride(const fw_tensor *tensor, const fw_tensor *shape,
                                          int axis) {
    const int own = axis - (shape->rank - tensor->rank);
    return own >= 0 && tensor->sizes[own] == shape->sizes[axis] ? tensor->strides[own] : 0;
}

// Sizes as text, such as "[2, 3]", for messages. A long one is cut.
typedef struct {
    char text[160];
} fw_shape_text;

fw_shape_text fw_show_shape(const fw_tensor *tensor);
