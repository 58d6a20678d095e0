// The tile cursor. A tile lies in an iterator's two innermost axes: its columns along axis 0, and
// its rows along axis 1. One of the fw_seek functions starts a walk:
//
//     fw_cursor at;
//     while (fw_claim_tasks(tasks))
//         for (fw_seek_tiles(&at, &iterator, &tiles, tasks->begin, tasks->end); fw_next_tile(&at);)
//             kernel(fw_tile_at(&at, operand, data, dtype), at.rows, at.columns);
#pragma once

#include "loops/partition.h"
#include "loops/tile.h"

typedef struct {
    int64_t rows, columns;            // Of the current tile.
    int64_t index[FW_MAX_AXES];       // The position of its first element along each axis,
    int64_t offsets[FW_MAX_OPERANDS]; // and in each operand.

    const fw_iterator *iterator;
    const fw_tiles *tiles; // NULL in a walk over elements.
    int64_t left;          // Tiles or elements, after the current tile.
} fw_cursor;

// Walks the tiles that are numbered from `begin` up to `end`. Axis 0 varies fastest.
void fw_seek_tiles(fw_cursor *at, const fw_iterator *iterator, const fw_tiles *tiles, int64_t begin,
                   int64_t end);

// Walks the elements from `begin` up to `end`, in tiles that are as large as can be: whole rows, or
// part of one.
void fw_seek_elements(fw_cursor *at, const fw_iterator *iterator, int64_t begin, int64_t end);

static inline void fw_seek_all(fw_cursor *at, const fw_iterator *iterator) {
    fw_seek_elements(at, iterator, 0, fw_iterator_count(iterator));
}

// Moves to the walk's first tile, and then to each next. False when there is none.
bool fw_next_tile(fw_cursor *at);

// Goes straight to one tile.
static inline void fw_find_tile(fw_cursor *at, const fw_iterator *iterator, const fw_tiles *tiles,
                                int64_t number) {
    fw_seek_tiles(at, iterator, tiles, number, number + 1);
    fw_next_tile(at);
}

// The same as `offsets`, but for an operand anywhere in an array of iterators.
static inline int64_t fw_offset_at(const fw_cursor *at, int operand) {
    if (operand < FW_MAX_OPERANDS)
        return at->offsets[operand];
    int64_t offset = 0;
    for (int axis = 0; axis < at->iterator->rank; axis++)
        offset += at->index[axis] * fw_stride_of(at->iterator, axis, operand);
    return offset;
}

// The current tile of an operand whose tensor is at `data`.
static inline fw_tile fw_tile_at(const fw_cursor *at, int operand, char *data, fw_dtype dtype) {
    return (fw_tile){data + fw_offset_at(at, operand), dtype,
                     fw_stride_of(at->iterator, 1, operand),
                     fw_stride_of(at->iterator, 0, operand)};
}
