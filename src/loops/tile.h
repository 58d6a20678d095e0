// Copies, casts and sums between two-dimensional strided pieces of tensors.
#pragma once

#include "fatwood/tensor.h"

typedef struct {
    char *data;
    fw_dtype dtype;
    int64_t row_stride, column_stride; // In bytes.
} fw_tile;

// The same elements, with rows for columns.
static inline fw_tile fw_flip_tile(fw_tile tile) {
    return (fw_tile){tile.data, tile.dtype, tile.column_stride, tile.row_stride};
}

// The elements from this row and column on.
static inline fw_tile fw_shift_tile(fw_tile tile, int64_t row, int64_t column) {
    tile.data += row * tile.row_stride + column * tile.column_stride;
    return tile;
}

// The two tiles do not overlap, and neither is empty.
typedef void (*fw_tile_kernel)(const fw_tile *to, const fw_tile *from, int64_t rows,
                               int64_t columns);

// Between tiles with any strides. It casts if their dtypes differ, where fw_can_cast() allows.
void fw_copy_tile(fw_tier tier, const fw_tile *to, const fw_tile *from, int64_t rows,
                  int64_t columns);

// Adds each element to one of its compute dtype, in row-major order. It is not for integers.
void fw_add_tile(fw_tier tier, const fw_tile *to, const fw_tile *from, int64_t rows,
                 int64_t columns);
