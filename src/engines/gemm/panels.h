// The microkernels. A tile of the result stays in registers while it takes an outer product for
// each term, so each result's terms are added in order.
#pragma once

#include "engines/gemm/finish.h"

FW_INLINE void take_step(fw_paced_prefetch *next) {
    fw_prefetch *region = &next->region;
    if (region->rows <= 0 || next->idle_steps-- > 0)
        return;
    const int64_t end = fw_min(region->done + next->step_bytes, region->bytes);
#pragma GCC unroll 1
    for (int64_t at = region->done; at < end; at += FW_ALIGNMENT)
        __builtin_prefetch(region->data + at, 0, 2);
    region->done = end;
    if (end < region->bytes)
        return;
    region->data += region->step;
    region->rows--;
    region->done = 0;
}

// It prefetches `ahead`, a row of `a` that the tiles below will read.
FW_INLINE void sum_tile(int height, int vectors, const fw_product *product, const char *const *a,
                        const char *ahead, const char *b, int64_t width, real *sums) {
    enum { LINE = FW_ALIGNMENT / sizeof(lane) };
    const int64_t a_step = product->a.column_stride, b_step = product->b.row_stride;
    // A tile of one vector is often alone in its rows, and so fetches all those below, unless they
    // would evict its own.
    const int fetched = vectors == 1 ? height : 1;
    const int64_t spread = product->a.row_stride % FW_SET_PERIOD ? product->a.row_stride : 0;
    int64_t terms = product->depth, at = 0;
    EACH(i, height * vectors) sums[i] = splat(0);
    for (; terms >= LINE; terms -= LINE) {
        EACH(i, fetched) __builtin_prefetch(ahead + at + i * spread, 0, 2);
        take_step(product->next);
#pragma GCC unroll 4
        for (int k = 0; k < LINE; k++, at += a_step, b += b_step)
            add_term(height, vectors, a, at, b, width, sums);
    }
#pragma GCC unroll 1
    for (; terms > 0; terms--, at += a_step, b += b_step)
        add_term(height, vectors, a, at, b, width, sums);
}

// There are `height` rows or one fewer.
FW_INLINE void multiply_tiles(int height, int vectors, const fw_product *product, const char *panel,
                              int64_t top, int64_t rows, int64_t left, int64_t right) {
    const int64_t step = product->a.row_stride, width = (int64_t)vectors * LANES;
    const char *a[TALL_MR];
    real sums[MR * PANEL_VECTORS];
    EACH(i, height) a[i] = product->a.data + (top + (i + 1 < height ? i : rows - 1)) * step;
    const char *ahead = a[height - 1] + step;
    // A shallow tile is over before its own results could be fetched.
    enum { SHALLOW = 32, LEAD_BYTES = 512 };
    const int lead = product->depth < SHALLOW ? LEAD_BYTES : 0;
    for (int tile = 1; left + width <= right; tile++, left += width, panel += product->panel_step) {
        const char *to = fw_shift_tile(product->to, top, left).data + lead;
        for (size_t at = 0; at < vectors * sizeof(real); at += FW_ALIGNMENT)
            EACH(i, height) __builtin_prefetch(to + i * product->to.row_stride + at, 1);
        for (size_t at = 0; product->residual && at < vectors * sizeof(real); at += FW_ALIGNMENT) {
            const char *residual = to + product->residual + at;
            EACH(i, height) __builtin_prefetch(residual + i * product->to.row_stride, 0, 2);
        }
        sum_tile(height, vectors, product, a, ahead, panel, LANES, sums);
        finish_tile(height, vectors, product, top, rows, left * (int64_t)sizeof(lane), LANES, sums);
        ahead += tile < MR ? step : 0;
    }
    if (LANES > 1 && left < right) {
        const int64_t last = (right - left) & (LANES - 1);
        sum_tile(height, vectors, product, a, ahead, panel, last, sums);
        finish_tile(height, vectors, product, top, rows, left * (int64_t)sizeof(lane), last, sums);
    }
}

#define MICROKERNEL(height, vectors)                                                               \
    static void tile_##height##x##vectors(const fw_product *product, const char *panel,            \
                                          int64_t top, int64_t rows, int64_t left,                 \
                                          int64_t right) {                                         \
        multiply_tiles(height, vectors, product, panel, top, rows, left, right);                   \
    }
EACH_TILE(MICROKERNEL)

#define LIST_TILE(height, vectors) [(vectors)-1][(height) / 2 - 1] = tile_##height##x##vectors,

// A tile's rows of `a` fit the L1 cache, and its sums stay short.
enum { DEEPEST_PANEL = 384 };

// The fields of fw_gemm_config that describe them.
#define MICROKERNEL_FIELDS                                                                         \
    .dtype = REAL_DTYPE, .term_dtype = TERM_DTYPE, .lanes = LANES, .mr = MR, .nr = NR,             \
    .tall_mr = TALL_MR, .microkernels = {EACH_TILE(LIST_TILE)}

// How far ahead a packer prefetches, in rows of so many bytes.
static inline int64_t rows_ahead(int64_t row_bytes) { return 4096 / row_bytes + 1; }
