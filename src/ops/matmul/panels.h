// The kernel of large products. A few rows of `a` stay in the L1 cache while the panels of `b`
// stream from L2, and their tile of the result stays in registers.
#pragma once

#include "ops/matmul/finish.h"

#if defined(FW_ISA_avx512) || defined(FW_ISA_neon) // They have 32 registers.
enum { PANEL_VECTORS = 4 };
#else
enum { PANEL_VECTORS = 2 };
#endif

// A tile of one vector needs more rows, to hide the latency of its sums.
enum { PANEL = PANEL_VECTORS * LANES, TILE_ROWS = 6, TALL_TILE_ROWS = 8 };

typedef struct {
    const lane *a[TALL_TILE_ROWS]; // The last is repeated if there are too few.
    const lane *ahead;             // Two rows that a later tile reads.
    const char *b;
    int64_t top, left;
} tile_place;

FW_INLINE void add_term(int rows, int vectors, const lane *const *a, int64_t k, const char *b,
                        real sums[][PANEL_VECTORS]) {
    real terms[PANEL_VECTORS];
    EACH(j, vectors) terms[j] = load_part(REAL_DTYPE, b, j);
    EACH(i, rows) {
        const real factor = splat(a[i][k]);
        EACH(j, vectors) sums[i][j] = multiply_add(factor, terms[j], sums[i][j]);
    }
}

FW_INLINE void multiply_tile(int rows, int vectors, const fw_product *product,
                             const tile_place *place) {
    enum { LINE = FW_ALIGNMENT / sizeof(lane), UNROLLED = 4 };
    const int64_t depth = product->depth, b_step = product->b.row_stride,
                  a_step = product->a.row_stride;
    const lane *a[TALL_TILE_ROWS];
    real sums[TALL_TILE_ROWS][PANEL_VECTORS];
    EACH(i, rows) {
        a[i] = place->a[i];
        EACH(j, vectors) sums[i][j] = splat(0);
        const char *to = fw_shift_tile(product->to, place->top + i, place->left).data;
        EACH(line, (vectors * LANES + LINE - 1) / LINE + 1) {
            __builtin_prefetch(to + fw_min(line * LINE, vectors * LANES - 1) * sizeof(lane), 1);
        }
    }
    const int prefetched = rows == TALL_TILE_ROWS ? rows : 2;
    const char *b = place->b;
    int64_t k = 0;
    while (k + LINE <= depth) {
        EACH(i, prefetched) {
            __builtin_prefetch((const char *)(place->ahead + k) + i * a_step, 0, 2);
        }
#pragma GCC unroll 1
        for (const int64_t end = k + LINE; k < end; k += UNROLLED)
            EACH(step, UNROLLED) {
                add_term(rows, vectors, a, k + step, b, sums);
                b += b_step;
            }
    }
#pragma GCC unroll 1
    for (; k < depth; k++, b += b_step)
        add_term(rows, vectors, a, k, b, sums);
    const int64_t height = product->rows - place->top, width = product->columns - place->left;
    const finisher last = finisher_of(product, place->top, place->left);
    if (width >= (int64_t)vectors * LANES) {
        EACH(i, rows) {
            if (i < height)
                EACH(j, vectors) finish_vector(&last, i, (int64_t)j * LANES, sums[i][j]);
        }
        return;
    }
    real spilled[TALL_TILE_ROWS][PANEL_VECTORS];
    EACH(i, rows) { EACH(j, vectors) spilled[i][j] = sums[i][j]; }
    for (int64_t i = 0; i < fw_min(rows, height); i++)
        finish_row(product, place->top + i, place->left, (const lane *)spilled[i], width);
}

// Not inlined, so that a tile has all the registers.
static __attribute__((noinline)) void
multiply_any_tile(const fw_product *product, const tile_place *place, int64_t rows, int vectors) {
    if (rows > TILE_ROWS)
        multiply_tile(TALL_TILE_ROWS, 1, product, place);
    else if (vectors == PANEL_VECTORS && rows > 4)
        multiply_tile(TILE_ROWS, PANEL_VECTORS, product, place);
    else if (vectors == PANEL_VECTORS && rows > 2)
        multiply_tile(4, PANEL_VECTORS, product, place);
    else if (vectors == PANEL_VECTORS)
        multiply_tile(2, PANEL_VECTORS, product, place);
    else if (PANEL_VECTORS > 2 && vectors == 2)
        multiply_tile(TILE_ROWS, 2, product, place);
    else
        multiply_tile(TILE_ROWS, 1, product, place);
}

static void panels(const fw_product *product) {
    const int64_t tallest = product->columns <= LANES ? TALL_TILE_ROWS : TILE_ROWS;
    tile_place place;
    for (place.top = 0; place.top < product->rows; place.top += tallest) {
        const int64_t rows = fw_min(tallest, product->rows - place.top);
        for (int i = 0; i < TALL_TILE_ROWS; i++)
            place.a[i] =
                (const lane *)fw_shift_tile(product->a, place.top + fw_min(i, rows - 1), 0).data;
        place.left = 0;
        for (int64_t turn = 0; place.left < product->columns; turn++) {
            const int64_t wanted = fw_ceil_div(product->columns - place.left, LANES);
            const int vectors = wanted >= PANEL_VECTORS ? PANEL_VECTORS : wanted > 1 ? 2 : 1;
            place.ahead = (const lane *)fw_shift_tile(product->a,
                                                      place.top + tallest + 2 * fw_min(turn, 2), 0)
                              .data;
            place.b = product->b.data + place.left / PANEL * product->panel_step +
                      place.left % PANEL * sizeof(lane);
            multiply_any_tile(product, &place, rows, vectors);
            place.left += (int64_t)vectors * LANES;
        }
    }
}
