// A tile of sums stays in registers: `height` rows by `width` columns, each a whole vector.
#include "engines/convolution/direct_kernels.h"

#define GROUP_BYTES (LANES * sizeof(lane))
#include "simd/group.h"

typedef enum { ALONG_ROWS, ALONG_TERMS } direction;

// Twelve sums leave room for their factors in 16 registers. A last tile may be LOW.
enum { WIDEST = 4, TALLEST = 9, LOW = 3, MOST_SUMS = 12 };

FW_INLINE int height_for(int width) { return width == 1 ? TALLEST : MOST_SUMS / width; }

FW_INLINE real load_factor(direction along, const char *b) {
    return along == ALONG_ROWS ? splat(load_lane(REAL_DTYPE, b)) : load(REAL_DTYPE, b);
}

// The shorter side's factors are held, and the other's pass through one register.
FW_INLINE void add_term(direction along, int height, int width, const char *const *a, int64_t a_at,
                        const char *const *b, int64_t b_at, real *sums) {
    __asm__("" : "+r"(a_at), "+r"(b_at)); // Or the compiler would step a pointer for each.
    const bool holds_b = width <= height;
    const int shorter = holds_b ? width : height, longer = holds_b ? height : width;
    real held[LOW];
    EACH(k, shorter)
    held[k] = holds_b ? load_factor(along, b[k] + b_at) : load(REAL_DTYPE, a[k] + a_at);
    EACH(m, longer) {
        real x = holds_b ? load(REAL_DTYPE, a[m] + a_at) : load_factor(along, b[m] + b_at);
#ifdef FW_ISA_avx2
        if (width > 1)
            __asm__("" : "+x"(x)); // Or gcc would load it again for each sum.
#endif
        EACH(k, shorter) {
            real *sum = &sums[holds_b ? m * width + k : k * width + m];
            *sum = multiply_add(held[k], x, *sum);
        }
    }
}

// Rows past the end repeat the last. All of a tile's loads come before its stores, so that they
// change nothing.
FW_INLINE void multiply_tile(direction along, int height, int width,
                             const fw_indirect_product *product, const fw_offsets *rows,
                             int64_t left, mask counted) {
    const int64_t to_step = product->to_step;
    const char *a[TALLEST], *b[WIDEST];
    real sums[MOST_SUMS];
    EACH(i, height) a[i] = product->a + rows[i].a;
    EACH(j, width) {
        b[j] = product->b + (left + j) * product->b_step;
        const real first = along == ALONG_ROWS && product->bias
                               ? load_factor(along, product->bias + (left + j) * sizeof(lane))
                               : splat(0);
        EACH(i, height) sums[i * width + j] = first;
    }
    const fw_offsets *term = product->terms, *end = term + product->term_count;
    do
        add_term(along, height, width, a, term->a, b, term->other, sums);
    while (++term < end);

    char *to = product->to + left * to_step;
    if (along == ALONG_TERMS) {
        lane totals[MOST_SUMS];
        EACH(k, height * width) {
            sums[k] = choose(counted, sums[k], splat(0));
            totals[k] = fold_group(&sums[k], plus);
            if (product->accumulates)
                totals[k] +=
                    load_lane(REAL_DTYPE, to + rows[k / width].other + k % width * to_step);
        }
        EACH(k, height * width)
        store_lane(REAL_DTYPE, to + rows[k / width].other + k % width * to_step, totals[k]);
        return;
    }
    if (product->accumulates)
        EACH(k, height * width)
    sums[k] += load(REAL_DTYPE, to + rows[k / width].other + k % width * to_step);
    EACH(k, height * width)
    store(REAL_DTYPE, to + rows[k / width].other + k % width * to_step, sums[k]);
}

FW_INLINE void multiply_columns(direction along, int width, const fw_indirect_product *given,
                                int64_t left, mask counted) {
    const fw_indirect_product product = *given;
    const int height = height_for(width);
    fw_offsets last[TALLEST];
    for (int64_t top = 0; top < product.row_count; top += height) {
        const fw_offsets *rows = product.rows + top;
        const int64_t count = product.row_count - top;
        if (count < height) {
            for (int i = 0; i < height; i++)
                last[i] = rows[fw_min(i, count - 1)];
            rows = last;
        }
        if (count > LOW || height == LOW)
            multiply_tile(along, height, width, &product, rows, left, counted);
        else
            multiply_tile(along, LOW, width, &product, rows, left, counted);
    }
}

FW_INLINE void multiply_all(direction along, const fw_indirect_product *product, mask counted) {
    for (int64_t left = 0, width = 0; left < product->columns; left += width) {
        // A lone column would load a vector for each multiplication.
        const int64_t left_over = product->columns - left;
        width = left_over == WIDEST + 1 ? WIDEST - 1 : fw_min(left_over, WIDEST);
        switch (width) {
        case 1: multiply_columns(along, 1, product, left, counted); break;
        case 2: multiply_columns(along, 2, product, left, counted); break;
        case 3: multiply_columns(along, 3, product, left, counted); break;
        default: multiply_columns(along, WIDEST, product, left, counted);
        }
    }
}

static void along_rows(const fw_indirect_product *product) {
    multiply_all(ALONG_ROWS, product, lanes_from(0, 0));
}

static void along_terms(const fw_indirect_product *product, int64_t first, int64_t end) {
    multiply_all(ALONG_TERMS, product, lanes_from(first, 0) ^ lanes_from(end, 0));
}

const fw_direct_kernels FW_VARIANT(fw_direct_kernel_table) = {along_rows, along_terms};
