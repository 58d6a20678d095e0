// The kernel of large products. A few rows of `a` stay in the L1 cache while the panels of `b`
// stream from L2, and their tile of the result stays in registers.
#pragma once

#include "engines/gemm/finish.h"

#if defined(FW_ISA_avx512) || defined(FW_ISA_neon) // They have 32 registers.
enum { PANEL_VECTORS = 4 };
#else
enum { PANEL_VECTORS = 2 };
#endif

// A tile of one vector needs more rows, to hide the latency of its sums.
enum { PANEL = PANEL_VECTORS * LANES, TILE_ROWS = 6, TALL_TILE_ROWS = 8 };

FW_INLINE void add_term(int rows, int vectors, const loose_lane *const *a, int64_t k, const char *b,
                        real sums[][PANEL_VECTORS]) {
    real terms[PANEL_VECTORS];
    EACH(j, vectors) terms[j] = load_part(REAL_DTYPE, b, j);
    EACH(i, rows) {
        const real factor = splat(a[i][k]);
        EACH(j, vectors) sums[i][j] = multiply_add(factor, terms[j], sums[i][j]);
    }
}

// A tile in a band of rows.
typedef struct {
    const fw_product *product;
    const loose_lane *a[TALL_TILE_ROWS]; // The last is repeated if there are too few.
    const char *ahead;                   // A row that the next band reads.
    const char *b;
    int64_t top, left;
    finisher last;
} tile_place;

FW_INLINE void sum_tile(int rows, int vectors, const tile_place *place,
                        real sums[][PANEL_VECTORS]) {
    enum { LINE = FW_ALIGNMENT / sizeof(lane) };
    const fw_product *product = place->product;
    const int64_t depth = product->depth, b_step = product->b.row_stride,
                  a_step = product->a.row_stride;
    const char *b = place->b, *ahead = place->ahead;
    const loose_lane *a[TALL_TILE_ROWS];
    EACH(i, rows) {
        a[i] = place->a[i];
        EACH(j, vectors) sums[i][j] = splat(0);
    }
    int64_t k = 0;
    // A tile of one vector is often alone in its band, and so fetches all the rows of the next.
    while (vectors == 1 && k + LINE <= depth) {
        EACH(i, rows) __builtin_prefetch(ahead + k * sizeof(lane) + i * a_step, 0, 2);
#pragma GCC unroll 1
        for (const int64_t end = k + LINE; k < end; k++, b += b_step)
            add_term(rows, vectors, a, k, b, sums);
    }
#pragma GCC unroll 4
    for (; k < depth; k++, b += b_step) {
        __builtin_prefetch(ahead + k * sizeof(lane), 0, 2);
        add_term(rows, vectors, a, k, b, sums);
    }
}

FW_INLINE void multiply_tile(int rows, int vectors, const tile_place *place) {
    const int64_t width = (int64_t)vectors * LANES;
    for (int64_t at = 0; at < width * (int64_t)sizeof(lane); at += FW_ALIGNMENT)
        EACH(i, rows)
    __builtin_prefetch(place->last.to + i * place->last.to_step + place->left * sizeof(lane) + at,
                       1);
    real sums[TALL_TILE_ROWS][PANEL_VECTORS];
    sum_tile(rows, vectors, place, sums);
    const fw_product *product = place->product;
    const int64_t left = place->left, height = product->rows - place->top;
    if (height >= rows && left + width <= product->columns) {
        const finisher last = place->last;
        // All loads come first: one would wait on a store whose address ends alike.
        EACH(i, rows) {
            EACH(j, vectors) sums[i][j] = finished(&last, i, left + (int64_t)j * LANES, sums[i][j]);
        }
        EACH(i, rows) {
            EACH(j, vectors) store_finished(&last, i, left + (int64_t)j * LANES, sums[i][j]);
        }
        return;
    }
    real spilled[TALL_TILE_ROWS][PANEL_VECTORS];
    EACH(i, rows) { EACH(j, vectors) spilled[i][j] = sums[i][j]; }
    for (int64_t i = 0; i < fw_min(rows, height); i++)
        finish_row(product, place->top + i, left, (const lane *)spilled[i],
                   fw_min(width, product->columns - left));
}

// Each is a function of its own, or gcc keeps the rows' addresses in memory.
#define APART static __attribute__((noinline)) void
APART whole_tile(const tile_place *place) { multiply_tile(TILE_ROWS, PANEL_VECTORS, place); }
APART low_tile(const tile_place *place) { multiply_tile(4, PANEL_VECTORS, place); }
APART lowest_tile(const tile_place *place) { multiply_tile(2, PANEL_VECTORS, place); }
APART narrow_tile(const tile_place *place) { multiply_tile(TILE_ROWS, 1, place); }
APART half_tile(const tile_place *place) { multiply_tile(TILE_ROWS, 2, place); }
APART tall_tile(const tile_place *place) { multiply_tile(TALL_TILE_ROWS, 1, place); }

static void multiply_band(const fw_product *product, int64_t top, int64_t tallest) {
    const int64_t rows = fw_min(tallest, product->rows - top),
                  padded = fw_round_up(product->columns, LANES);
    tile_place place;
    place.product = product;
    EACH(i, TALL_TILE_ROWS)
    place.a[i] = (const loose_lane *)fw_shift_tile(product->a, top + fw_min(i, rows - 1), 0).data;
    place.ahead = fw_shift_tile(product->a, top + tallest, 0).data;
    place.b = product->b.data;
    place.top = top;
    place.last = finisher_of(product, top, 0);
    for (place.left = 0; place.left + PANEL <= padded; place.left += PANEL) {
        (rows > 4 ? whole_tile : rows > 2 ? low_tile : lowest_tile)(&place);
        place.b += product->panel_step;
        place.ahead += place.left < (int64_t)(TILE_ROWS - 1) * PANEL ? product->a.row_stride : 0;
    }
    if (PANEL_VECTORS > 2 && padded - place.left > LANES) {
        half_tile(&place);
        place.left += 2 * (int64_t)LANES;
        place.b += 2 * sizeof(real);
    }
    if (place.left < padded)
        (rows > TILE_ROWS ? tall_tile : narrow_tile)(&place);
}

static void panels(const fw_product *product) {
    // Eight rows that share a cache set would leave no way for `b`.
    const int64_t tallest = product->columns <= LANES && product->a.row_stride % FW_SET_PERIOD
                                ? TALL_TILE_ROWS
                                : TILE_ROWS;
    for (int64_t top = 0; top < product->rows; top += tallest)
        multiply_band(product, top, tallest);
}

FW_INLINE void pack_in(fw_dtype storage, const fw_product *product, const fw_tile *rows) {
    enum { AHEAD_BYTES = 4096 };
    const int64_t size = size_in(storage), columns = product->columns,
                  panel_step = product->panel_step;
    const int64_t step = rows->row_stride, ahead = (AHEAD_BYTES / (columns * size) + 1) * step;
    const char *from = rows->data;
    for (int64_t k = 0, depth = product->depth; k < depth; k++, from += step) {
        real *to = (real *)product->b.data + k * PANEL_VECTORS;
        int64_t left = 0;
        for (; left + PANEL <= columns; left += PANEL, to = (real *)((char *)to + panel_step)) {
            for (int64_t at = 0; at < PANEL * size; at += FW_ALIGNMENT)
                __builtin_prefetch(from + ahead + left * size + at, 0, 2);
            EACH(j, PANEL_VECTORS) to[j] = load_part(storage, from + left * size, j);
        }
        for (; left + LANES <= columns; left += LANES)
            *to++ = load(storage, from + left * size);
        if (left < columns)
            *to = splat(0);
#pragma GCC unroll 1
        for (int64_t i = 0; i < columns - left; i++)
            ((lane *)to)[i] = load_lane(storage, from + (left + i) * size);
    }
}

static void pack(const fw_product *product, const fw_tile *rows) {
    FOR_VECTOR_STORAGE(rows->dtype, pack_in, product, rows);
}
