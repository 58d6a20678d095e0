#include "loops/tile.h"

#include "base/dtype.h"
#include "base/tier.h"

FW_TIER_TABLE(fw_tile_kernel, fw_copy_kernel);
FW_TIER_TABLE(fw_tile_kernel, fw_cast_kernel);
FW_VARIANT_TABLE(fw_tile_kernel, fw_add_kernel, f32, f64);

enum {
    CAST_BUFFER_BYTES = 4096, // What the stack can spare.
    TRANSPOSED_COLUMNS = 64,  // Of a block. That leaves it rows to read a cache line of a column.
    SHORT_ROW = 16,           // A cast of fewer elements may not fill a vector.
};

// The cast kernel needs dense rows, and takes short ones well only if they follow one another.
static bool needs_packing(const fw_tile *tile, int64_t rows, int64_t columns) {
    const int64_t size = fw_size_of(tile->dtype);
    return (columns > 1 && tile->column_stride != size) ||
           (rows > 1 && columns < SHORT_ROW && tile->row_stride != columns * size);
}

static bool is_transposed(const fw_tile *tile) {
    return fw_abs(tile->row_stride) < fw_abs(tile->column_stride);
}

// Either side may go through a buffer, a block at a time.
static __attribute__((noinline)) void cast_in_blocks(fw_tier tier, fw_tile to, fw_tile from,
                                                     int64_t rows, int64_t columns) {
    _Alignas(FW_ALIGNMENT) char buffer[CAST_BUFFER_BYTES];
    const int64_t from_size = needs_packing(&from, rows, columns) ? fw_size_of(from.dtype) : 0,
                  to_size = needs_packing(&to, rows, columns) ? fw_size_of(to.dtype) : 0;
    // The buffer's two parts are whole cache lines.
    const int64_t capacity =
        CAST_BUFFER_BYTES / fw_max(from_size + to_size, 1) / FW_ALIGNMENT * FW_ALIGNMENT;
    int64_t width = fw_min(columns, capacity);
    if (is_transposed(&from) || is_transposed(&to))
        width = fw_min(width, fw_round_up(fw_ceil_div(capacity, rows), TRANSPOSED_COLUMNS));
    const int64_t height = capacity / fw_max(width, 1);
    for (int64_t row = 0; row < rows; row += height) {
        for (int64_t column = 0; column < columns; column += width) {
            const int64_t tall = fw_min(height, rows - row), wide = fw_min(width, columns - column);
            const fw_tile target = fw_shift_tile(to, row, column),
                          source = fw_shift_tile(from, row, column),
                          packed = {buffer, from.dtype, wide * from_size, from_size},
                          cast = {buffer + capacity * from_size, to.dtype, wide * to_size, to_size};
            if (from_size)
                (*fw_copy_kernel[tier])(&packed, &source, tall, wide);
            (*fw_cast_kernel[tier])(to_size ? &cast : &target, from_size ? &packed : &source, tall,
                                    wide);
            if (to_size)
                (*fw_copy_kernel[tier])(&target, &cast, tall, wide);
        }
    }
}

void fw_copy_tile(fw_tier tier, const fw_tile *to, const fw_tile *from, int64_t rows,
                  int64_t columns) {
    if (to->dtype == from->dtype)
        (*fw_copy_kernel[tier])(to, from, rows, columns);
    else if (!needs_packing(to, rows, columns) && !needs_packing(from, rows, columns))
        (*fw_cast_kernel[tier])(to, from, rows, columns);
    else if (columns == 1 || (rows > 1 && is_transposed(to) && is_transposed(from)))
        cast_in_blocks(tier, fw_flip_tile(*to), fw_flip_tile(*from), columns, rows);
    else
        cast_in_blocks(tier, *to, *from, rows, columns);
}

void fw_add_tile(fw_tier tier, const fw_tile *to, const fw_tile *from, int64_t rows,
                 int64_t columns) {
    const fw_dtype part = fw_part_dtype(to->dtype);
    const fw_tile_kernel add = *fw_add_kernel[part][tier];
    if (part == to->dtype) {
        add(to, from, rows, columns);
        return;
    }
    for (int64_t at = 0; at < fw_size_of(to->dtype); at += fw_size_of(part))
        add(&(fw_tile){to->data + at, part, to->row_stride, to->column_stride},
            &(fw_tile){from->data + at, part, from->row_stride, from->column_stride}, rows,
            columns);
}
