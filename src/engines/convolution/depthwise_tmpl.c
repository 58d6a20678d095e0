// A window slides over a tile of results, so that each pixel of a line is loaded once for all the
// taps that read it. Padding is skipped.
#include "engines/convolution/depthwise_kernels.h"

#define GROUP_BYTES sizeof(real)
#include "simd/group.h"

enum { TILE = FW_ROW_TILE };

// `present` has a bit for each pixel that exists, and `pixel` is the first of those.
FW_INLINE void slide(bool correlates, int taps, unsigned present, const char *pixel, int64_t step,
                     real *weights, real *results) {
    EACH(i, TILE + taps - 1) {
        if (!(present >> i & 1))
            continue;
        real x = load(REAL_DTYPE, pixel);
        pixel += step;
        __asm__("" : "+r"(pixel)); // Or the compiler would keep an offset for each.
#ifdef FW_ISA_avx2
        __asm__("" : "+x"(x)); // Or gcc would load it again for each tap.
#endif
        EACH(k, taps) {
            if (i - k < 0 || i - k >= TILE)
                continue;
            if (!correlates)
                results[i - k] = multiply_add(x, weights[k], results[i - k]);
            else if (present >> (16 + i - k) & 1)
                weights[k] = multiply_add(x, results[i - k], weights[k]);
        }
    }
}

// From bit 16 on, `present` has a bit for each result that exists.
FW_INLINE void run_tile(bool correlates, int taps, unsigned present, const fw_depthwise_row *row,
                        const char *source, char *result) {
    for (int64_t at = 0; at < row->vectors * (int64_t)sizeof(real); at += sizeof(real)) {
        real results[TILE], weights[FW_MOST_ROW_TAPS];
        const real bias = row->bias ? load(REAL_DTYPE, row->bias + at) : splat(0);
        EACH(i, TILE) results[i] = bias;
        if (correlates || row->accumulates)
            EACH(i, TILE) {
                if (present >> (16 + i) & 1)
                    results[i] = load(REAL_DTYPE, result + at + i * row->result_step);
            }
        for (const fw_offsets *line = row->lines; line < row->lines + row->line_count; line++) {
            char *tap = row->weights + line->other + at;
            EACH(k, taps)
            weights[k] = correlates ? splat(0) : load(REAL_DTYPE, tap + k * row->tap_step);
            slide(correlates, taps, present, source + line->a + at, row->source_step, weights,
                  results);
            if (correlates)
                EACH(k, taps) * (real *)(tap + k * row->tap_step) += weights[k];
        }
        if (!correlates)
            EACH(i, TILE) {
                if (present >> (16 + i) & 1)
                    store(REAL_DTYPE, result + at + i * row->result_step, results[i]);
            }
    }
}

FW_INLINE unsigned bits_below(int64_t end, int most) {
    return (1U << fw_max(fw_min(end, most), 0)) - 1;
}

FW_INLINE void run_row(bool correlates, int taps, const fw_depthwise_row *given) {
    const fw_depthwise_row row = *given;
    const unsigned all = bits_below(TILE, TILE) << 16 | bits_below(TILE + taps - 1, 16);
    for (int64_t i = 0; i < row.count; i += TILE) {
        const int64_t first = row.first + i, count = fw_min(row.count - i, TILE);
        const unsigned present =
            bits_below(count, TILE) << 16 |
            (bits_below(fw_min(row.size - first, count + taps - 1), 16) & ~bits_below(-first, 16));
        const char *source = row.source + fw_max(fw_min(first, row.size - 1), 0) * row.source_step;
        if (VECTOR_BYTES && present == all)
            run_tile(correlates, taps, all, &row, source, row.result + i * row.result_step);
        else
            run_tile(correlates, taps, present, &row, source, row.result + i * row.result_step);
    }
}

#define EACH_WINDOW(X) X(1) X(2) X(3) X(4) X(5) X(6) X(7)
#define DEFINE_ROWS(taps)                                                                          \
    static void convolve_##taps(const fw_depthwise_row *row) { run_row(false, taps, row); }        \
    static void correlate_##taps(const fw_depthwise_row *row) { run_row(true, taps, row); }
#define LIST_ROWS(taps)                                                                            \
    .convolve[(taps)-1] = convolve_##taps, .correlate[(taps)-1] = correlate_##taps,

EACH_WINDOW(DEFINE_ROWS)

const fw_depthwise_kernels FW_VARIANT(fw_depthwise_kernel_table) = {EACH_WINDOW(LIST_ROWS)};
