// Each line is taken strictly in order, and floats are carried in double.
#include "ops/scan/scan.h"
#include "simd/storage.h"
#include "simd/wide.h"

enum { BATCH_ROWS = 8, BLOCK = 2 * LANES };

FW_INLINE void scan_line(fw_dtype storage, bool multiplies, const char *from, int64_t from_step,
                         char *to, int64_t to_step, int64_t length, wide_lane *carried) {
    wide_lane total = *carried;
    for (int64_t i = 0; i < length; i++) {
        const wide_lane x = load_lane(storage, from + i * from_step);
        total = multiplies ? total * x : total + x;
        store_lane(storage, to + i * to_step, (lane)total);
    }
    *carried = total;
}

FW_INLINE real advance(bool multiplies, wide *totals, real x) {
#pragma GCC unroll 2
    for (int half = 0; half < WIDES; half++)
        totals[half] = multiplies ? totals[half] * widen(x, half) : totals[half] + widen(x, half);
    return narrow(totals);
}

FW_INLINE void scan_block(fw_dtype storage, bool multiplies, const char *from, int64_t from_step,
                          char *to, int64_t to_step, int64_t length, wide_lane *carried) {
    wide totals[2][WIDES];
#pragma GCC unroll 4
    for (int i = 0; i < 2 * WIDES; i++)
        totals[i / WIDES][i % WIDES] = load_wide(carried + (ptrdiff_t)i * WIDE_LANES);
    for (int64_t i = 0; i < length; i++) {
        const pair x = load_pair(storage, from + i * from_step);
        store_pair(storage, to + i * to_step,
                   (pair){advance(multiplies, totals[0], x.first),
                          advance(multiplies, totals[1], x.second)});
    }
#pragma GCC unroll 4
    for (int i = 0; i < 2 * WIDES; i++)
        store_wide(carried + (ptrdiff_t)i * WIDE_LANES, totals[i / WIDES][i % WIDES]);
}

FW_INLINE void scan(fw_dtype storage, bool multiplies, const fw_line_tile *tile) {
    const int64_t size = size_in(storage), from_step = tile->steps[0], to_step = tile->steps[1],
                  lines = tile->lines;
    wide_lane *carried = (wide_lane *)tile->scratch;
    for (int64_t line = 0; line < lines && tile->first == 0; line++)
        carried[line] = multiplies;
    for (int64_t line = 0; line < lines && tile->along; line++)
        scan_line(storage, multiplies, tile->data[0] + line * from_step, size,
                  tile->data[1] + line * to_step, size, tile->length, &carried[line]);
    for (int64_t top = 0; top < tile->length && !tile->along; top += BATCH_ROWS) {
        const char *from = tile->data[0] + top * from_step;
        char *to = tile->data[1] + top * to_step;
        const int64_t rows = fw_min(BATCH_ROWS, tile->length - top);
        int64_t line = 0;
        for (; line + BLOCK <= lines; line += BLOCK)
            scan_block(storage, multiplies, from + line * size, from_step, to + line * size,
                       to_step, rows, &carried[line]);
        for (; line < lines; line++)
            scan_line(storage, multiplies, from + line * size, from_step, to + line * size, to_step,
                      rows, &carried[line]);
    }
}

static void sum(const fw_line_tile *tile) { FOR_VECTOR_STORAGE(tile->storage, scan, false, tile); }
static void product(const fw_line_tile *tile) {
    FOR_VECTOR_STORAGE(tile->storage, scan, true, tile);
}

const fw_scan_kernels FW_VARIANT(fw_scan) = {sum, product};
