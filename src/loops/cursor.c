#include "loops/cursor.h"

static inline void move(fw_cursor *at, int axis, int64_t steps) {
    const int64_t *strides = at->iterator->axes[axis].strides;
    at->index[axis] += steps;
#pragma GCC unroll 8
    for (int i = 0; i < FW_MAX_OPERANDS; i++)
        at->offsets[i] += steps * strides[i];
}

// `tiles` is NULL if the range is of elements.
FW_INLINE void seek(fw_cursor *at, const fw_iterator *iterator, const fw_tiles *tiles,
                    int64_t begin, int64_t end) {
    at->iterator = iterator;
    at->tiles = tiles;
    at->left = end - begin;
    at->rows = 0;
    for (int i = 0; i < FW_MAX_OPERANDS; i++)
        at->offsets[i] = 0;
    for (int axis = 0; axis < iterator->rank; axis++) {
        at->index[axis] = 0;
        if (begin == 0)
            continue;
        fw_partition cut = {.length = 1, .count = iterator->axes[axis].size};
        if (tiles && axis < 2)
            cut = axis == 0 ? tiles->columns : tiles->rows;
        const int64_t outer = begin < cut.count ? 0 : begin / cut.count;
        move(at, axis, (begin - outer * cut.count) * cut.length);
        begin = outer;
    }
}

void fw_seek_tiles(fw_cursor *at, const fw_iterator *iterator, const fw_tiles *tiles, int64_t begin,
                   int64_t end) {
    seek(at, iterator, tiles, begin, end);
}

void fw_seek_elements(fw_cursor *at, const fw_iterator *iterator, int64_t begin, int64_t end) {
    seek(at, iterator, NULL, begin, end);
}

// An odometer. Another tile follows, so some axis has room.
static void pass_tile(fw_cursor *at) {
    int axis = 0;
    int64_t steps = at->columns;
    for (; at->index[axis] + steps == at->iterator->axes[axis].size; axis++) {
        if (at->index[axis])
            move(at, axis, -at->index[axis]);
        steps = axis == 0 ? at->rows : 1;
    }
    move(at, axis, steps);
}

static int64_t length_from(const fw_partition *cut, int64_t position) {
    return position == (cut->count - 1) * cut->length ? cut->size - position : cut->length;
}

bool fw_next_tile(fw_cursor *at) {
    if (at->left <= 0)
        return false;
    if (at->rows)
        pass_tile(at);
    if (at->tiles) {
        at->columns = length_from(&at->tiles->columns, at->index[0]);
        at->rows = length_from(&at->tiles->rows, at->index[1]);
        at->left--;
        return true;
    }
    const fw_axis *axes = at->iterator->axes;
    at->columns = fw_min(at->left, axes[0].size - at->index[0]);
    at->rows = at->columns == axes[0].size ? axes[1].size - at->index[1] : 1;
    if (at->rows * at->columns > at->left)
        at->rows = at->left / at->columns;
    at->left -= at->rows * at->columns;
    return true;
}
