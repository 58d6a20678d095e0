// Copying a tile: by rows, by filling, by reversing, by transposing in registers, or else element
// by element.
#include "base/dtype.h"
#include "loops/bytes.h"
#include "loops/tile.h"
#include "simd/transpose.h"

FW_INLINE void copy_elements(fw_tile to, fw_tile from, int64_t rows, int64_t columns, int size) {
    for (int64_t row = 0; row < rows; row++) {
        char *target = to.data + row * to.row_stride;
        const char *source = from.data + row * from.row_stride;
#pragma GCC unroll 4
        for (int64_t column = 0; column < columns; column++)
            memcpy(target + column * to.column_stride, source + column * from.column_stride, size);
    }
}

#if VECTOR_BYTES
FW_INLINE vec_bytes repeat_element(const char *element, int size) {
    const void *addresses[LANES128];
    uint64_t word = 0;
    if (size == LANE128_BYTES) {
        for (int i = 0; i < LANES128; i++)
            addresses[i] = element;
        return load_lanes128(addresses);
    }
    memcpy(&word, element, size);
    for (int bits = 8 * size; bits < 64; bits *= 2)
        word |= word << bits;
    return (vec_bytes)(word + (uint64_t __attribute__((vector_size(VECTOR_BYTES)))){0});
}

FW_INLINE void fill_rows(fw_tile to, fw_tile from, int64_t rows, int64_t bytes, int size) {
    for (int64_t row = 0; row < rows; row++) {
        const vec_bytes value = repeat_element(from.data + row * from.row_stride, size);
        char *target = to.data + row * to.row_stride;
        for (int64_t at = 0; at < bytes - VECTOR_BYTES; at += VECTOR_BYTES)
            store_bytes(target + at, value);
        store_bytes(target + bytes - VECTOR_BYTES, value);
    }
}

// The vector that ends at `end`, with its elements in the other order.
FW_INLINE vec_bytes load_reversed(const char *end, int size) {
    uint8_t control[VECTOR_BYTES];
#pragma GCC unroll 64
    for (int i = 0; i < VECTOR_BYTES; i++)
        control[i] = (uint8_t)(i % LANE128_BYTES ^ (LANE128_BYTES - size));
    vec_bytes x = load_bytes(end - VECTOR_BYTES);
#pragma GCC unroll 2
    for (int bytes = LANE128_BYTES; bytes < VECTOR_BYTES; bytes *= 2)
        x = swap_lanes128(x, bytes);
    return shuffle_lanes128(x, load_bytes(control));
}

// The source is read forwards, which suits the prefetchers.
FW_INLINE void reverse_rows(fw_tile to, fw_tile from, int64_t rows, int64_t bytes, int size) {
    for (int64_t row = 0; row < rows; row++) {
        const char *end = from.data + row * from.row_stride + size;
        char *target = to.data + row * to.row_stride;
#pragma GCC unroll 2
        for (int64_t at = bytes - VECTOR_BYTES; at > 0; at -= VECTOR_BYTES)
            store_bytes(target + at, load_reversed(end - at, size));
        store_bytes(target, load_reversed(end, size));
    }
}

// Writes a vector to each of LANE128_BYTES / size rows, from a 128-bit lane of each of its columns.
FW_INLINE void transpose_block(char *to, int64_t row_stride, const char *from,
                               int64_t column_stride, int size) {
    const int side = LANE128_BYTES / size;
    vec_bytes x[LANE128_BYTES];
#pragma GCC unroll 16
    for (int i = 0; i < side; i++) {
        const void *addresses[LANES128];
#pragma GCC unroll 4
        for (int g = 0; g < LANES128; g++)
            addresses[g] = from + (g * side + i) * column_stride;
        x[i] = load_lanes128(addresses);
    }
    transpose_lanes128(x, size);
#pragma GCC unroll 16
    for (int i = 0; i < side; i++)
        store_bytes(to + i * row_stride, x[i]);
}

// The reverse, for rows shorter than a vector: a 128-bit lane to each, from a vector of each
// column.
FW_INLINE void transpose_narrow_block(char *to, int64_t row_stride, const char *from,
                                      int64_t column_stride, int size) {
    const int side = LANE128_BYTES / size;
    vec_bytes x[LANE128_BYTES];
#pragma GCC unroll 16
    for (int i = 0; i < side; i++)
        x[i] = load_bytes(from + i * column_stride);
    transpose_lanes128(x, size);
#pragma GCC unroll 16
    for (int i = 0; i < side; i++) {
        void *addresses[LANES128];
#pragma GCC unroll 4
        for (int g = 0; g < LANES128; g++)
            addresses[g] = to + (g * side + i) * row_stride;
        store_lanes128(addresses, x[i]);
    }
}

// The last block each way steps back to end at the edge, and so copies some elements twice.
FW_INLINE void transpose_at(fw_tile to, fw_tile from, int64_t row, int64_t column, int size,
                            bool narrow) {
    char *target = to.data + row * to.row_stride + column * size;
    const char *source = from.data + column * from.column_stride + row * size;
    if (narrow)
        transpose_narrow_block(target, to.row_stride, source, from.column_stride, size);
    else
        transpose_block(target, to.row_stride, source, from.column_stride, size);
}

// Square blocks along the target's rows, through a buffer so that each line is read only once.
FW_INLINE void transpose_by_lines(fw_tile to, fw_tile from, int64_t rows, int64_t columns,
                                  int size) {
    const int64_t side = VECTOR_BYTES / size;
    for (int64_t top = 0; top < rows; top += side) {
        for (int64_t left = 0; left < columns; left += side) {
            const int64_t row = fw_min(top, rows - side), column = fw_min(left, columns - side);
            const char *source = from.data + column * from.column_stride + row * size;
            vec_bytes lines[VECTOR_BYTES];
            for (int64_t i = 0; i < side; i++)
                lines[i] = load_bytes(source + i * from.column_stride);
            for (int64_t i = 0; i < side; i += LANE128_BYTES / size)
                transpose_block(to.data + (row + i) * to.row_stride + column * size, to.row_stride,
                                (const char *)lines + i * size, VECTOR_BYTES, size);
        }
    }
}

FW_INLINE void transpose(fw_tile to, fw_tile from, int64_t rows, int64_t columns, int size,
                         bool narrow) {
    const int64_t height = (narrow ? VECTOR_BYTES : LANE128_BYTES) / size,
                  width = (narrow ? LANE128_BYTES : VECTOR_BYTES) / size;
    // From a compact source, the target is written along its rows, which would else evict each
    // other.
    enum { COMPACT = 512 };
    if (!narrow && fw_abs(from.column_stride) < fw_min(fw_abs(to.row_stride), COMPACT + 1)) {
        for (int64_t top = 0; top < rows; top += height) {
            const int64_t row = fw_min(top, rows - height);
            for (int64_t left = 0; left < columns - width; left += width)
                transpose_at(to, from, row, left, size, narrow);
            transpose_at(to, from, row, columns - width, size, narrow);
        }
        return;
    }
    // Going down rows that share a few cache sets is slow.
    if (VECTOR_BYTES == FW_ALIGNMENT && !narrow && size < 8 && rows >= width &&
        to.row_stride % FW_CROWDED_PITCH == 0) {
        transpose_by_lines(to, from, rows, columns, size);
        return;
    }
    for (int64_t left = 0; left < columns; left += width) {
        const int64_t column = fw_min(left, columns - width);
        for (int64_t top = 0; top < rows; top += height)
            transpose_at(to, from, fw_min(top, rows - height), column, size, narrow);
    }
}
#endif

FW_INLINE void copy_sized(fw_tile to, fw_tile from, int64_t rows, int64_t columns, int size) {
#if VECTOR_BYTES
    if (to.column_stride == size && columns * size >= VECTOR_BYTES) {
        if (from.column_stride == 0) {
            fill_rows(to, from, rows, columns * size, size);
            return;
        }
        if (from.column_stride == -size) {
            reverse_rows(to, from, rows, columns * size, size);
            return;
        }
        if (from.row_stride == size && rows * size >= LANE128_BYTES) {
            transpose(to, from, rows, columns, size, false);
            return;
        }
    }
    if (LANES128 > 1 && to.column_stride == size && from.row_stride == size &&
        columns * size >= LANE128_BYTES && rows * size >= VECTOR_BYTES) {
        transpose(to, from, rows, columns, size, true);
        return;
    }
#endif
    // A loop over very short rows would be mostly overhead.
    if (columns < 8 && rows > columns)
        copy_elements(fw_flip_tile(to), fw_flip_tile(from), columns, rows, size);
    else
        copy_elements(to, from, rows, columns, size);
}

static void copy(const fw_tile *target, const fw_tile *source, int64_t rows, int64_t columns) {
    fw_tile to = *target, from = *source;
    const int64_t size = fw_size_of(to.dtype);
    if (columns == 1 || (rows > 1 && to.column_stride != size && to.row_stride == size)) {
        to = fw_flip_tile(to);
        from = fw_flip_tile(from);
        FW_SWAP(int64_t, rows, columns);
    }
    if (to.column_stride == size && from.column_stride == size) {
        for (int64_t row = 0; row < rows; row++)
            copy_bytes(to.data + row * to.row_stride, from.data + row * from.row_stride,
                       columns * size);
        return;
    }
    switch (size) {
    case 1: copy_sized(to, from, rows, columns, 1); break;
    case 2: copy_sized(to, from, rows, columns, 2); break;
    case 4: copy_sized(to, from, rows, columns, 4); break;
    case 8: copy_sized(to, from, rows, columns, 8); break;
    default: copy_sized(to, from, rows, columns, 16);
    }
}

const fw_tile_kernel FW_VARIANT(fw_copy_kernel) = copy;
