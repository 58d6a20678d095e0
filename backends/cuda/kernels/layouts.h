// Moving the pieces of a pointwise operand that is broadcast, transposed or otherwise strided.
#pragma once

#include "kernels/pieces.h"

// Finds the offset of each element of a piece. Returns whether they lie side by side.
FW_INLINE bool locate(const fw_cuda_layout *layout, int width, uint32_t first, int32_t *offsets) {
    uint32_t outer = first;
    const uint32_t column = take_index(&outer, &layout->axes[0].size);
    const int32_t stride = layout->axes[0].stride;
    if (column + width <= layout->axes[0].size.size) {
        int32_t offset = (int32_t)column * stride;
        ROLLED
        for (int axis = 1; axis < layout->rank; axis++)
            offset +=
                (int32_t)take_index(&outer, &layout->axes[axis].size) * layout->axes[axis].stride;
        UNROLLED
        for (int i = 0; i < width; i++)
            offsets[i] = offset + i * stride;
        return stride == 1;
    }
    // The piece runs on into the next row.
    uint32_t numbers[WIDEST];
    UNROLLED
    for (int i = 0; i < width; i++) {
        numbers[i] = first + i;
        offsets[i] = 0;
    }
    ROLLED
    for (int axis = 0; axis < layout->rank; axis++) {
        UNROLLED
        for (int i = 0; i < width; i++)
            offsets[i] += (int32_t)take_index(&numbers[i], &layout->axes[axis].size) *
                          layout->axes[axis].stride;
    }
    return false;
}

FW_INLINE void gather_piece(int size, int width, const char *data, const fw_cuda_layout *layout,
                            uint32_t first, int count, piece *raw) {
    int32_t offsets[WIDEST];
    const bool adjacent = locate(layout, width, first, offsets);
    const char *start = data + (ptrdiff_t)offsets[0] * size;
    if (adjacent && is_whole(size, width, start, count)) {
        load_whole(size * width, start, raw);
        return;
    }
    // An index wraps round past the last element, so every offset is within the operand.
    UNROLLED
    for (int i = 0; i < width; i++)
        put_element(raw, size, i, load_bits(size, data + (ptrdiff_t)offsets[i] * size));
}

FW_INLINE void scatter_piece(int size, int width, char *data, const fw_cuda_layout *layout,
                             uint32_t first, int count, const piece *raw) {
    int32_t offsets[WIDEST];
    const bool adjacent = locate(layout, width, first, offsets);
    char *start = data + (ptrdiff_t)offsets[0] * size;
    if (adjacent && is_whole(size, width, start, count)) {
        store_whole(size * width, start, raw);
        return;
    }
    UNROLLED
    for (int i = 0; i < width; i++)
        if (i < count)
            store_bits(size, data + (ptrdiff_t)offsets[i] * size, element_of(raw, size, i));
}
