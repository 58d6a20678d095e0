// Products of bytes, as dots of pairs of int16. Those are exact for any bytes, and the right factor
// is read where it lies.
#include "engines/quantized/kernels.h"

#define GROUP_BYTES 64
#include "simd/fold.h"
#include "simd/integers.h"

// The tile of dots whose sums fit the registers. A lone row has WIDEST columns.
#if defined(FW_ISA_avx512) || defined(FW_ISA_neon)
enum { ROWS = 4, COLUMNS = 4 };
#else
enum { ROWS = 4, COLUMNS = 2 };
#endif
enum { WIDEST = 4, TERMS = 2 * LANES };

FW_INLINE void add_terms(int rows, int columns, const char *const *a, int64_t k,
                         const char *const *b, int64_t at, ints *sums) {
    ints terms[WIDEST];
    EACH(j, columns) terms[j] = load_int8_pairs(b[j] + at);
    EACH(i, rows) {
        const ints factor = pin(load_ints(a[i] + k * sizeof(int16_t)));
        EACH(j, columns) sums[i * columns + j] = add_pairs(sums[i * columns + j], factor, terms[j]);
    }
}

// As in the dots of floats, its columns are `spread` apart. Lines beyond the edges repeat the last.
FW_INLINE void dot_tile(int rows, int columns, const fw_integer_product *product, int64_t top,
                        int64_t left, int64_t spread) {
    const int64_t depth = product->depth, ahead = product->b.column_stride;
    const char *a[ROWS], *b[WIDEST];
    ints sums[ROWS * COLUMNS];
    EACH(i, rows) a[i] = fw_shift_tile(product->a, fw_min(top + i, product->rows - 1), 0).data;
    EACH(j, columns)
    b[j] = fw_shift_tile(product->b, 0, fw_min(left + j * spread, product->columns - 1)).data;
    EACH(dot, rows * columns) sums[dot] = splat(0);
    int64_t k = 0;
    for (; k + FW_ALIGNMENT <= depth; k += FW_ALIGNMENT) {
        EACH(j, columns) __builtin_prefetch(b[j] + k + ahead);
        EACH(step, FW_ALIGNMENT / TERMS)
        add_terms(rows, columns, a, k + (int64_t)step * TERMS, b, k + (int64_t)step * TERMS, sums);
    }
    for (; k + TERMS <= depth; k += TERMS)
        add_terms(rows, columns, a, k, b, k, sums);
    if (k < depth) {
        char tails[WIDEST][TERMS] = {{0}};
        EACH(j, columns) {
            for (int64_t i = 0; i < depth - k; i++)
                tails[j][i] = b[j][k + i];
            b[j] = tails[j];
        }
        add_terms(rows, columns, a, k, b, 0, sums);
    }
    ints totals[ROWS * COLUMNS];
    EACH(i, (rows * columns + LANES - 1) / LANES)
    totals[i] = fold_vectors(sums + (ptrdiff_t)i * LANES, rows * columns - i * LANES);
    EACH(i, rows) {
        EACH(j, columns) {
            if (top + i >= product->rows || left + j * spread >= product->columns)
                continue;
            int32_t *to = (int32_t *)fw_shift_tile(product->to, top + i, left + j * spread).data;
            *to = (product->accumulates ? *to : 0) + ((int32_t *)totals)[i * columns + j];
        }
    }
}

FW_INLINE void dot_tiles(int rows, int columns, const fw_integer_product *product, int64_t top) {
    const int64_t spread = fw_ceil_div(product->columns, columns);
    for (int64_t left = 0; left < spread; left++)
        dot_tile(rows, columns, product, top, left, spread);
}

static void multiply_integers(const fw_integer_product *given) {
    const fw_integer_product product = *given;
    for (int64_t top = 0; top < product.rows; top += ROWS) {
        if (product.rows - top > 2)
            dot_tiles(ROWS, COLUMNS, &product, top);
        else if (product.rows - top == 2)
            dot_tiles(2, WIDEST, &product, top);
        else
            dot_tiles(1, WIDEST, &product, top);
    }
}

const fw_integer_kernel FW_VARIANT(fw_integer_kernels) = multiply_integers;
