// Products with a few rows, which read `b` once and where it lies, and tiny ones.
#include "engines/gemm/panels.h"

enum { SWEPT = 4 };

// Adds `count` rows of `b` to one row of sums. They are summed first, which halves the error. A
// last vector steps back to end at the edge.
FW_INLINE void sweep_rows(fw_dtype storage, int count, const fw_product *product, int64_t row,
                          int64_t k, real *sums) {
    const int64_t step = product->b.row_stride, size = size_in(storage),
                  last = (product->columns - LANES) * size;
    const char *b = product->b.data + k * step;
    real factors[SWEPT];
    EACH(i, count)
    factors[i] = splat(((const loose_lane *)fw_shift_tile(product->a, row, k).data)[i]);
    for (int64_t next = 0; next < last + LANES * size; next += LANES * size, sums++) {
        const int64_t at = fw_min(next, last);
        real sum = splat(0);
        EACH(i, count) {
            __builtin_prefetch(b + (i + 2 * SWEPT) * step + at, 0, 2);
            const real term = load(storage, b + i * step + at);
            sum = i ? multiply_add(factors[i], term, sum) : factors[i] * term;
        }
        *sums += sum;
    }
}

FW_INLINE void sweep_in(fw_dtype storage, const fw_product *product) {
    const int64_t whole = product->columns / LANES, extra = product->columns % LANES;
    const int64_t vectors = whole + (extra > 0);
    real *sums = memset(product->scratch, 0, product->rows * vectors * sizeof(real));
    int64_t k = 0;
    for (; k + SWEPT <= product->depth; k += SWEPT)
        for (int64_t row = 0; row < product->rows; row++)
            sweep_rows(storage, SWEPT, product, row, k, sums + row * vectors);
    for (; k < product->depth; k++)
        for (int64_t row = 0; row < product->rows; row++)
            sweep_rows(storage, 1, product, row, k, sums + row * vectors);
    for (int64_t row = 0; row < product->rows; row++, sums += vectors) {
        finish_row(product, row, 0, (const lane *)sums, whole * LANES);
        if (extra)
            finish_row(product, row, whole * LANES, (const lane *)(sums + vectors) - extra, extra);
    }
}

static void sweep(const fw_product *product) {
    FOR_VECTOR_STORAGE(product->b.dtype, sweep_in, product);
}

// The side of a tile of dots whose sums fit the registers, and the most lines of one factor in any.
enum { DOT_SIDE = REALS == 1 ? 4 : 2, MOST_LINES = 4, MOST_DOTS = DOT_SIDE * DOT_SIDE };

// Takes in one group of each line. Lanes before the place `skipped` are left out.
FW_INLINE void add_groups(fw_dtype storage, int rows, int columns, const char *const *a,
                          const char *const *b, int64_t k, int64_t skipped, real sums[][REALS]) {
    EACH(part, REALS) {
        EACH(dot, rows * columns) {
            const real sum = multiply_add(
                load_part(REAL_DTYPE, a[dot / columns] + k * sizeof(lane), part),
                load_part(storage, b[dot % columns] + k * size_in(storage), part), sums[dot][part]);
            sums[dot][part] =
                skipped ? choose(lanes_from(skipped, part), sum, sums[dot][part]) : sum;
        }
    }
}

// Lines beyond the edges repeat the last.
FW_INLINE void dot_tile(fw_dtype storage, int rows, int columns, const fw_product *product,
                        int64_t top, int64_t left) {
    const int64_t depth = product->depth, ahead = columns * product->b.column_stride;
    const char *a[MOST_LINES], *b[MOST_LINES];
    real sums[MOST_DOTS][REALS];
    EACH(i, rows) a[i] = fw_shift_tile(product->a, fw_min(top + i, product->rows - 1), 0).data;
    EACH(j, columns)
    b[j] = fw_shift_tile(product->b, 0, fw_min(left + j, product->columns - 1)).data;
    EACH(dot, rows * columns) { EACH(part, REALS) sums[dot][part] = splat(0); }
    for (int64_t k = 0; k + GROUP <= depth; k += GROUP) {
        EACH(j, columns - (columns == 1))
        __builtin_prefetch(b[j] + k * size_in(storage) + ahead, 0, 2);
        add_groups(storage, rows, columns, a, b, k, 0, sums);
    }
    if (depth % GROUP)
        add_groups(storage, rows, columns, a, b, depth - GROUP, GROUP - depth % GROUP, sums);
    lane totals[MOST_DOTS];
    EACH(dot, rows * columns) totals[dot] = fold_group(sums[dot], plus);
    for (int64_t i = 0; i < fw_min(rows, product->rows - top); i++)
        finish_row(product, top + i, left, totals + i * columns,
                   fw_min(columns, product->columns - left));
}

FW_INLINE void dots_in(fw_dtype storage, const fw_product *product) {
    if (product->rows > 1)
        for (int64_t left = 0; left < product->columns; left += DOT_SIDE)
            for (int64_t top = 0; top < product->rows; top += DOT_SIDE)
                if (DOT_SIDE > 2 && product->rows - top > 2)
                    dot_tile(storage, DOT_SIDE, DOT_SIDE, product, top, left);
                else
                    dot_tile(storage, 2, DOT_SIDE, product, top, left);
    else if (product->columns > 1)
        for (int64_t left = 0; left < product->columns; left += MOST_LINES)
            dot_tile(storage, 1, MOST_LINES, product, 0, left);
    else
        dot_tile(storage, 1, 1, product, 0, 0);
}

static void dots(const fw_product *product) {
    FOR_VECTOR_STORAGE(product->b.dtype, dots_in, product);
}

FW_INLINE void elements_in(fw_dtype storage, const fw_product *given) {
    const fw_product product = *given; // The stores cannot alias a copy.
    for (int64_t row = 0; row < product.rows; row++) {
        for (int64_t column = 0; column < product.columns; column++) {
            lane sum = 0;
            for (int64_t k = 0; k < product.depth; k++)
                sum = fused(load_lane(storage, fw_shift_tile(product.a, row, k).data),
                            load_lane(storage, fw_shift_tile(product.b, k, column).data), sum);
            finish_element(storage, &product, row, column, sum);
        }
    }
}

static void elements(const fw_product *product) {
    FOR_VECTOR_STORAGE(product->b.dtype, elements_in, product);
}

const fw_product_kernels FW_VARIANT(fw_products) = {panels, sweep, dots, elements,
                                                    pack,   LANES, PANEL};
