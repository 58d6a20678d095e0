// Unpacking ATen's 4-bit weights to floats: into panels, or straight into the sums of a few rows.
#include "engines/quantized/kernels.h"

#define GROUP_BYTES 64
#include "simd/integers.h"
#include "simd/partial.h"
#include "simd/transpose.h"

// A weight is nibble * scale + offset.
typedef struct {
    real scale, offset;
} affine;

// For a vector of columns.
FW_INLINE affine affine_at(const fw_nibble_weights *weights, int64_t term, int64_t column) {
    const int64_t at = term / weights->layout.group * weights->columns + column;
    const char *from = weights->scales + 2 * at * size_in(weights->dtype);
#if VECTOR_BYTES
    const pair given = load_unzipped(weights->dtype, from);
#else
    const pair given = load_pair(weights->dtype, from);
#endif
    return (affine){given.first, given.second - 8 * given.first};
}

FW_INLINE real weights_of(ints nibbles, affine map) {
    return multiply_add(to_floats(nibbles), map.scale, map.offset);
}

// A vector of columns of a narrow block, whose bytes start at `from`.
FW_INLINE ints load_neighbours(const char *from, int64_t column) {
#if VECTOR_BYTES
    // Each byte is taken twice.
    const uint8_t *bytes = (const uint8_t *)from + column / 2;
    ints nibbles;
    EACH(i, LANES) nibbles[i] = bytes[i / 2] >> i % 2 * 4;
    return nibbles & 15;
#else
    return load_uint8(from + column / 2) >> column % 2 * 4 & 15;
#endif
}

static void unpack(const void *context, const fw_tile *to, int64_t top, int64_t left, int64_t rows,
                   int64_t columns) {
    const fw_nibble_weights *weights = context;
    const int64_t block = weights->layout.block, group = weights->layout.group;
    for (int64_t column = left; column < left + columns; column += LANES) {
        const int64_t first = column / block * block, own = column - first,
                      half = fw_min(block, weights->columns - first) / 2;
        const int shift = own < half ? 0 : 4;
        const char *from = weights->nibbles + first * weights->depth / 2 + top * half;
        char *row = fw_shift_tile(*to, 0, column - left).data;
        for (int64_t term = top, step = to->row_stride; term < top + rows;) {
            const affine map = affine_at(weights, term, column);
            const int64_t end = fw_min((term / group + 1) * group, top + rows),
                          byte = own < half ? own : own - half;
            for (; 2 * half == block && term < end; term++, from += half, row += step)
                store(REAL_DTYPE, row, weights_of(load_uint8(from + byte) >> shift & 15, map));
            for (; term < end; term++, from += half, row += step)
                store(REAL_DTYPE, row, weights_of(load_neighbours(from, own), map));
        }
    }
}

enum { LOADS = 2, VECTORS = 2 * LOADS, FETCH_AHEAD = 2048 };

// Two vectors of bytes, from the unit's byte `first` on, give four of weights.
FW_INLINE void multiply_bytes(int rows, const fw_nibble_weights *weights, const fw_tile *a,
                              int64_t left, int64_t first, float *to) {
    const int64_t half = weights->layout.block / 2;
    const char *from[LOADS];
    int64_t columns[VECTORS];
    EACH(j, LOADS) {
        const int64_t byte = first + (int64_t)j * LANES, block = byte / half * 2 * half;
        from[j] = weights->nibbles + (left + block) * weights->depth / 2 + byte % half;
        columns[j] = block + byte % half;
        columns[j + LOADS] = columns[j] + half;
    }
    real totals[2][VECTORS] = {{splat(0)}};
    for (int64_t term = 0, at = 0; term < weights->depth;) {
        affine maps[VECTORS];
        real sums[2][VECTORS] = {{splat(0)}};
        EACH(j, VECTORS) maps[j] = affine_at(weights, term, left + columns[j]);
#pragma GCC unroll 2
        for (const int64_t end = term + weights->layout.group; term < end; term++, at += half) {
            __builtin_prefetch(from[0] + at + FETCH_AHEAD);
            EACH(j, VECTORS) {
                const ints bytes = load_uint8(from[j % LOADS] + at);
                const real own = weights_of(j < LOADS ? bytes & 15 : bytes >> 4, maps[j]);
                EACH(i, rows) {
                    const real factor = splat(((lane *)fw_shift_tile(*a, i, 0).data)[term]);
                    sums[i][j] = multiply_add(factor, own, sums[i][j]);
                }
            }
        }
        EACH(i, rows) { EACH(j, VECTORS) totals[i][j] += sums[i][j]; }
    }
    EACH(i, rows) {
        EACH(j, VECTORS)
        store(REAL_DTYPE, to + (ptrdiff_t)i * FW_NIBBLE_UNIT + columns[j], totals[i][j]);
    }
}

static void multiply_unit(const fw_nibble_weights *weights, const fw_tile *a, int64_t rows,
                          int64_t left, float *to) {
    for (int64_t first = 0; first < FW_NIBBLE_UNIT / 2; first += (int64_t)LOADS * LANES) {
        if (rows == 1)
            multiply_bytes(1, weights, a, left, first, to);
        else
            multiply_bytes(2, weights, a, left, first, to);
    }
}

const fw_nibble_kernels FW_VARIANT(fw_nibble_kernel_table) = {unpack, multiply_unit};
