// A window slides over a tile of results, so that each pixel of a line is loaded once for all the
// taps that read it. Padding is skipped.
#include "engines/convolution/depthwise_kernels.h"

#define GROUP_BYTES (LANES * sizeof(lane))
#include "simd/group.h"

enum { TILE = FW_ROW_TILE };

// Constants, so that a window's loops unroll.
typedef struct {
    bool correlates;
    int stride, taps;
} window;

// A bit for each of a tile's that exists.
typedef struct {
    unsigned pixels, results;
} presence;

// `pixel` is the first that exists.
FW_INLINE void slide(window own, presence present, const char *pixel, int64_t step, real *weights,
                     real *results) {
    const int count = (TILE - 1) * own.stride + own.taps;
#if VECTOR_BYTES
#pragma GCC unroll 24
#endif
    for (int i = 0; i < count; i++) {
        if (!(present.pixels >> i & 1))
            continue;
        real x = load(REAL_DTYPE, pixel);
        pixel += step;
        __asm__("" : "+r"(pixel)); // Or the compiler would keep an offset for each.
#ifdef FW_ISA_avx2
        __asm__("" : "+x"(x)); // Or gcc would load it again for each tap.
#endif
        EACH(k, own.taps) {
            const int j = (i - k) / own.stride;
            if (i < k || (i - k) % own.stride || j >= TILE)
                continue;
            if (!own.correlates)
                results[j] = multiply_add(x, weights[k], results[j]);
            else if (present.results >> j & 1)
                weights[k] = multiply_add(x, results[j], weights[k]);
        }
    }
}

// For one vector of channels, `at` bytes into each pixel.
FW_INLINE void run_tile(window own, presence present, const fw_depthwise_row *row,
                        const char *source, char *result, int64_t at) {
    real results[TILE], weights[FW_MOST_ROW_TAPS];
    const real bias = row->bias ? load(REAL_DTYPE, row->bias + at) : splat(0);
    EACH(i, TILE) results[i] = bias;
    if (own.correlates || row->accumulates)
        EACH(i, TILE) {
            if (present.results >> i & 1)
                results[i] = load(REAL_DTYPE, result + at + i * row->result_step);
        }
    for (const fw_offsets *line = row->lines; line < row->lines + row->line_count; line++) {
        const char *pixel = source + line->a + at;
        if (line->a >= row->fresh) {
            const char *next = source + line->a + row->ahead + at * TILE * own.stride;
            for (size_t i = 0; i < sizeof(real) * TILE * own.stride; i += FW_ALIGNMENT)
                __builtin_prefetch(next + i, 0, 2);
        }
        char *tap = row->weights + line->other + at;
        EACH(k, own.taps)
        weights[k] = own.correlates ? splat(0) : load(REAL_DTYPE, tap + k * row->tap_step);
        slide(own, present, pixel, row->source_step, weights, results);
        if (own.correlates)
            EACH(k, own.taps) * (real *)(tap + k * row->tap_step) += weights[k];
    }
    if (!own.correlates)
        EACH(i, TILE) {
            if (present.results >> i & 1)
                store(REAL_DTYPE, result + at + i * row->result_step, results[i]);
        }
}

FW_INLINE unsigned bits_below(int64_t end) { return (1U << fw_max(fw_min(end, 31), 0)) - 1; }

FW_INLINE void run_row(window own, const fw_depthwise_row *given) {
    const fw_depthwise_row row = *given;
    const presence all = {bits_below((TILE - 1) * own.stride + own.taps), bits_below(TILE)};
    const int64_t bytes = row.vectors * (int64_t)sizeof(real);
    for (int64_t i = 0; i < row.count; i += TILE) {
        const int64_t first = row.first + i * own.stride, count = fw_min(row.count - i, TILE),
                      end = fw_min(row.size - first, (count - 1) * own.stride + own.taps);
        const presence present = {bits_below(end) & ~bits_below(-first), bits_below(count)};
        const char *source = row.source + fw_max(fw_min(first, row.size - 1), 0) * row.source_step;
        char *result = row.result + i * row.result_step;
        const bool whole = present.pixels == all.pixels && count == TILE && LANES > 1;
        for (int64_t at = 0; whole && at < bytes; at += sizeof(real))
            run_tile(own, all, &row, source, result, fw_min(at, row.last));
        for (int64_t at = 0; !whole && at < bytes; at += sizeof(real))
            run_tile(own, present, &row, source, result, fw_min(at, row.last));
    }
}

// Calls X(stride, taps) for each window.
#define EACH_LENGTH(X, stride)                                                                     \
    X(stride, 1) X(stride, 2) X(stride, 3) X(stride, 4) X(stride, 5) X(stride, 6) X(stride, 7)
#define EACH_WINDOW(X) EACH_LENGTH(X, 1) EACH_LENGTH(X, 2)

#define DEFINE_ROWS(stride, taps)                                                                  \
    static void convolve_##taps##_by_##stride(const fw_depthwise_row *row) {                       \
        run_row((window){false, stride, taps}, row);                                               \
    }                                                                                              \
    static void correlate_##taps##_by_##stride(const fw_depthwise_row *row) {                      \
        run_row((window){true, stride, taps}, row);                                                \
    }
#define LIST_ROWS(stride, taps)                                                                    \
    .convolve[(stride)-1][(taps)-1] = convolve_##taps##_by_##stride,                               \
    .correlate[(stride)-1][(taps)-1] = correlate_##taps##_by_##stride,

EACH_WINDOW(DEFINE_ROWS)

const fw_depthwise_kernels FW_VARIANT(fw_depthwise_kernel_table) = {EACH_WINDOW(LIST_ROWS)};
