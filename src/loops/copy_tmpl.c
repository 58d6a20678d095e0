// Copying a tile: by rows, by filling, by reversing, by transposing in registers, by shuffling a
// few short rows at a time, or else element by element.
#include "base/dtype.h"
#include "loops/bytes.h"
#include "loops/interleave.h"
#include "simd/transpose.h"

extern const fw_interleave_kernel FW_VARIANT(fw_interleave_rows);

enum {
    LARGEST_ELEMENT = 16,
    FEW_COLUMNS = 8,       // A loop along fewer is mostly overhead, so it goes down them instead,
    BAND_ROWS = 128,       // in bands that stay in L1 from one column to the next.
    LEAST_SHUFFLED = 3,    // Elements in a shuffle, if it is to beat moving them one by one.
    REPAYS_SHUFFLE = 128,  // Elements in a tile, if it is to repay making the shuffle's control.
    COMPACT_COLUMNS = 512, // Bytes between a source's columns, up to which they all stay in L1.
};

FW_INLINE void copy_elements(fw_tile to, fw_tile from, int64_t rows, int64_t columns, int size) {
    for (int64_t row = 0; row < rows; row++) {
        char *target = to.data + row * to.row_stride;
        const char *source = from.data + row * from.row_stride;
#pragma GCC unroll 4
        for (int64_t column = 0; column < columns; column++)
            memcpy(target + column * to.column_stride, source + column * from.column_stride, size);
    }
}

// Dense rows of one to two times `unit` bytes, or of any length if that is 0.
FW_INLINE void copy_rows_by(fw_tile to, fw_tile from, int64_t rows, int64_t bytes, int unit) {
    for (int64_t row = 0; row < rows; row++) {
        char *target = to.data + row * to.row_stride;
        const char *source = from.data + row * from.row_stride;
        if (unit)
            copy_both_ends(target, source, bytes, unit);
        else
            copy_bytes(target, source, bytes);
    }
}

static void copy_rows(fw_tile to, fw_tile from, int64_t rows, int64_t bytes) {
    if (bytes > 32 || bytes < 2)
        copy_rows_by(to, from, rows, bytes, 0);
    else if (bytes >= 16)
        copy_rows_by(to, from, rows, bytes, 16);
    else if (bytes >= 8)
        copy_rows_by(to, from, rows, bytes, 8);
    else if (bytes >= 4)
        copy_rows_by(to, from, rows, bytes, 4);
    else
        copy_rows_by(to, from, rows, bytes, 2);
}

#if VECTOR_BYTES
// Where the target's short rows follow one another, and a few of the source's lie within 16 bytes,
// one byte shuffle moves those. It stores more than them, which the next then overwrites.
typedef struct {
    vec_bytes control;
    int64_t rows, to_step, from_step; // Of one 128-bit lane.
    int64_t window;                   // From the first one's start to the bytes that it loads.
    int64_t needed; // Rows that must be left, if the load and the store are to stay in the tiles.
} row_shuffle;

static bool find_shuffle(row_shuffle *shuffle, fw_tile from, int64_t columns, int64_t size) {
    const int64_t bytes = columns * size, step = fw_abs(from.row_stride),
                  across = (columns - 1) * from.column_stride, span = fw_abs(across) + size;
    if (bytes > LANE128_BYTES || span > LANE128_BYTES || step == 0)
        return false;
    shuffle->rows = fw_min(LANE128_BYTES / bytes, (LANE128_BYTES - span) / step + 1);
    if (shuffle->rows * columns < LEAST_SHUFFLED)
        return false;
    shuffle->to_step = shuffle->rows * bytes;
    shuffle->from_step = shuffle->rows * from.row_stride;
    shuffle->needed =
        (LANES128 - 1) * shuffle->rows +
        fw_max(fw_ceil_div(LANE128_BYTES, bytes), fw_ceil_div(LANE128_BYTES - span, step) + 1);
    // The window reaches towards the rows that follow.
    shuffle->window = fw_min(across, 0) + (from.row_stride < 0 ? span - LANE128_BYTES : 0);
    uint8_t control[LANE128_BYTES];
    for (int64_t i = 0, row = 0, column = 0; i < LANE128_BYTES; i++) {
        const int64_t byte = i & (size - 1);
        control[i] =
            (uint8_t)(row * from.row_stride + column * from.column_stride + byte - shuffle->window);
        if (byte == size - 1 && ++column == columns) {
            column = 0;
            row++;
        }
    }
    const void *addresses[LANES128];
    for (int g = 0; g < LANES128; g++)
        addresses[g] = control;
    shuffle->control = load_lanes128(addresses);
    return true;
}

// Returns how many rows it has moved. It relies on store_lanes128() storing its lanes in order.
// Inlined, it would be short of registers.
__attribute__((noinline)) static int64_t shuffle_rows(const row_shuffle *given, char *to,
                                                      const char *from, int64_t rows) {
    const row_shuffle shuffle = *given;
    int64_t left = rows;
#pragma GCC unroll 2
    for (int64_t source = shuffle.window; left >= shuffle.needed; left -= LANES128 * shuffle.rows) {
        const void *sources[LANES128];
        void *targets[LANES128];
#pragma GCC unroll 4
        for (int g = 0; g < LANES128; g++, to += shuffle.to_step, source += shuffle.from_step) {
            sources[g] = from + source;
            targets[g] = to;
        }
        // The prefetchers do not follow flipped rows. What comes next probably lies above these.
        __builtin_prefetch(from + fw_abs(source));
        store_lanes128(targets, shuffle_lanes128(load_lanes128(sources), shuffle.control));
    }
    return rows - left;
}

// A transpose with two to four columns or rows, which lie together on one side.
static bool interleave_tile(fw_tile to, fw_tile from, int64_t rows, int64_t columns, int64_t size) {
    const bool splits = rows < columns;
    const int64_t streams = fw_min(rows, columns), length = fw_max(rows, columns),
                  together = splits ? from.column_stride : to.row_stride,
                  apart = splits ? to.row_stride : from.column_stride;
    if (streams < 2 || streams > FW_MAX_STREAMS || streams * size >= LANE128_BYTES ||
        together != streams * size || length * size < VECTOR_BYTES)
        return false;
    fw_interleave interleave = {splits, .streams = (int)streams};
    for (int64_t i = 1; i < streams; i++)
        interleave.offsets[i] = i * apart;
    FW_VARIANT(fw_interleave_rows)(&interleave, &to, &from, 1, length);
    return true;
}

// With constant strides the compiler vectorises this.
FW_INLINE void copy_every_other(char *restrict to, const char *restrict from, int64_t count,
                                int64_t size) {
    for (int64_t i = 0; i < count; i++)
        memcpy(to + i * size, from + 2 * i * size, size);
}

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
    if (!narrow &&
        fw_abs(from.column_stride) < fw_min(fw_abs(to.row_stride), COMPACT_COLUMNS + 1)) {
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

// For a target with dense rows. False if no way suits the source.
FW_INLINE bool copy_vectors(fw_tile to, fw_tile from, int64_t rows, int64_t columns, int size) {
    const int64_t bytes = columns * size;
    const bool wide = bytes >= VECTOR_BYTES, transposed = from.row_stride == size;
    row_shuffle shuffle;
    if (wide && from.column_stride == 0) {
        fill_rows(to, from, rows, bytes, size);
    } else if (wide && from.column_stride == -size) {
        reverse_rows(to, from, rows, bytes, size);
    } else if (wide && transposed && rows * size >= LANE128_BYTES) {
        transpose(to, from, rows, columns, size, false);
    } else if (LANES128 > 1 && transposed && bytes >= LANE128_BYTES &&
               rows * size >= VECTOR_BYTES) {
        transpose(to, from, rows, columns, size, true);
    } else if (transposed && interleave_tile(to, from, rows, columns, size)) {
        return true;
    } else if (size <= 4 && bytes > VECTOR_BYTES && from.column_stride == INT64_C(2) * size) {
        for (int64_t row = 0; row < rows; row++)
            copy_every_other(to.data + row * to.row_stride, from.data + row * from.row_stride,
                             columns, size);
    } else if (size <= 2 && wide && rows * columns >= REPAYS_SHUFFLE &&
               find_shuffle(&shuffle, fw_flip_tile(from), 1, size)) {
        // Each element counts as a short row.
        for (int64_t row = 0; row < rows; row++) {
            const fw_tile target = fw_shift_tile(to, row, 0), source = fw_shift_tile(from, row, 0);
            const int64_t done = shuffle_rows(&shuffle, target.data, source.data, columns);
            if (done < columns)
                copy_elements(fw_shift_tile(target, 0, done), fw_shift_tile(source, 0, done), 1,
                              columns - done, size);
        }
    } else {
        return false;
    }
    return true;
}
#endif

FW_INLINE void copy_sized(fw_tile to, fw_tile from, int64_t rows, int64_t columns, int size) {
#if VECTOR_BYTES
    if (to.column_stride == size && copy_vectors(to, from, rows, columns, size))
        return;
#endif
    if (columns >= FEW_COLUMNS || rows <= columns) {
        copy_elements(to, from, rows, columns, size);
        return;
    }
    for (int64_t top = 0; top < rows; top += BAND_ROWS)
        copy_elements(fw_flip_tile(fw_shift_tile(to, top, 0)),
                      fw_flip_tile(fw_shift_tile(from, top, 0)), columns,
                      fw_min(BAND_ROWS, rows - top), size);
}

static void copy(const fw_tile *target, const fw_tile *source, int64_t rows, int64_t columns) {
    fw_tile to = *target, from = *source;
    int64_t size = fw_size_of(to.dtype);
    // A dense row of an element's size is one.
    if (to.column_stride == size && from.column_stride == size &&
        columns * size <= LARGEST_ELEMENT && (columns & (columns - 1)) == 0) {
        size *= columns;
        columns = 1;
    }
    if (columns == 1 || (rows > 1 && to.column_stride != size && to.row_stride == size)) {
        to = fw_flip_tile(to);
        from = fw_flip_tile(from);
        FW_SWAP(int64_t, rows, columns);
    }
    if (to.row_stride == columns * to.column_stride &&
        from.row_stride == columns * from.column_stride) {
        columns *= rows;
        rows = 1;
    }
#if VECTOR_BYTES
    row_shuffle shuffle;
    if (to.column_stride == size && to.row_stride == columns * size &&
        rows * columns >= REPAYS_SHUFFLE && find_shuffle(&shuffle, from, columns, size)) {
        const int64_t done = shuffle_rows(&shuffle, to.data, from.data, rows);
        if (done == rows)
            return;
        to = fw_shift_tile(to, done, 0);
        from = fw_shift_tile(from, done, 0);
        rows -= done;
    }
#endif
    if (to.column_stride == size && from.column_stride == size) {
        copy_rows(to, from, rows, columns * size);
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
