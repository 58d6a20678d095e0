// The microkernels of an fw_indirect_product. A tile's rows of `a` stay in L1 from panel to panel.
#pragma once

#include "engines/gemm/tile.h"

// There are `height` rows or one fewer. The last vector has `width` lanes.
FW_INLINE void finish_rows(int height, int vectors, const fw_indirect_product *product,
                           const fw_offsets *rows, int64_t count, int64_t panel, int64_t width,
                           real *sums) {
    char *to = product->to + panel * product->to_step;
    if (product->bias)
        EACH(j, vectors) {
            const real bias = load_part(REAL_DTYPE, product->bias + panel * NR * sizeof(lane), j);
            EACH(i, height) sums[i * vectors + j] += bias;
        }
    if (product->accumulates)
        EACH(i, height) {
            const char *row = to + rows[i + 1 < height ? i : count - 1].other;
            EACH(j, vectors)
            sums[i * vectors + j] +=
                load_first(REAL_DTYPE, row + j * sizeof(real), j + 1 < vectors ? LANES : width);
        }
    EACH(i, height) {
        char *row = to + rows[i + 1 < height ? i : count - 1].other;
        EACH(j, vectors)
        store_first(row + j * sizeof(real), sums[i * vectors + j], j + 1 < vectors ? LANES : width);
    }
}

// For a line of terms, so many lines of each fetched row are all that memory gives a core.
enum { MOST_FETCHED_LINES = 4 };

// Takes the next so many bytes of a few rows. With none left, it gives `idle` and a step of 0.
FW_INLINE const char *take_rows(fw_prefetch *next, int64_t bytes, const char *idle, int64_t *step) {
    *step = 0;
    if (!next || next->rows <= 0)
        return idle;
    const char *taken = next->data + next->done;
    *step = next->step;
    next->done += bytes;
    if (next->done >= next->bytes)
        *next = (fw_prefetch){next->data + FW_FETCHED_ROWS * next->step, next->step,
                              next->rows - FW_FETCHED_ROWS, next->bytes, 0};
    return taken;
}

FW_INLINE void multiply_rows(int height, int vectors, const fw_indirect_product *product,
                             const fw_offsets *rows, int64_t count, int64_t panel, int64_t end,
                             int64_t pace) {
    const char *a[TALL_MR];
    real sums[MR * PANEL_VECTORS];
    EACH(i, height) a[i] = product->a + rows[i + 1 < height ? i : count - 1].a;
    enum { LINE = FW_ALIGNMENT / sizeof(lane) };
    // From these rows to those of the next tile, if they lie alike.
    const int64_t below =
        rows + count < product->rows + product->row_count ? rows[count].a - rows->a : 0;
    for (; panel < end; panel++) {
        const char *b = product->b + panel * product->b_step;
        const char *to = product->to + panel * product->to_step;
        for (size_t at = 0; at < vectors * sizeof(real); at += FW_ALIGNMENT)
            EACH(i, height - 1) __builtin_prefetch(to + rows[i].other + at, 1);
        EACH(i, height * vectors) sums[i] = splat(0);
        const fw_offsets *term = product->terms, *last = term + product->term_count;
        int64_t step = 0;
        const char *next =
            take_rows(product->next, product->term_count / LINE * pace, (const char *)term, &step);
        while (last - term >= LINE) {
#pragma GCC unroll 1
            for (const char *stop = next + (step ? pace : 0); next < stop; next += FW_ALIGNMENT)
                EACH(i, FW_FETCHED_ROWS) __builtin_prefetch(next + i * step, 0, 2);
            const int64_t ahead = term->a + below;
            EACH(i, height) __builtin_prefetch(a[i] + ahead, 0, 2);
#pragma GCC unroll 4
            for (int k = 0; k < LINE; k++, term++)
                add_term(height, vectors, a, term->a, b + term->other, LANES, sums);
        }
#pragma GCC unroll 1
        for (; term < last; term++)
            add_term(height, vectors, a, term->a, b + term->other, LANES, sums);
        const int64_t width = product->columns - panel * NR - (int64_t)(vectors - 1) * LANES;
        if (width >= LANES)
            finish_rows(height, vectors, product, rows, count, panel, LANES, sums);
        else
            finish_rows(height, vectors, product, rows, count, panel, width, sums);
    }
}

typedef void indirect_microkernel(const fw_indirect_product *product, const fw_offsets *rows,
                                  int64_t count, int64_t panel, int64_t end, int64_t pace);

#define INDIRECT_MICROKERNEL(height, vectors)                                                      \
    static void indirect_##height##x##vectors(const fw_indirect_product *product,                  \
                                              const fw_offsets *rows, int64_t count,               \
                                              int64_t panel, int64_t end, int64_t pace) {          \
        multiply_rows(height, vectors, product, rows, count, panel, end, pace);                    \
    }
EACH_TILE(INDIRECT_MICROKERNEL)

#define LIST_INDIRECT(height, vectors)                                                             \
    [(vectors)-1][(height) / 2 - 1] = indirect_##height##x##vectors,

// The bytes of each row that a line of terms must prefetch, for all to be done in time.
static int64_t find_pace(const fw_indirect_product *product) {
    if (!product->hurries)
        return FW_ALIGNMENT;
    const int64_t steps = fw_ceil_div(product->row_count, MR) * fw_ceil_div(product->columns, NR) *
                          (product->term_count * (int64_t)sizeof(lane) / FW_ALIGNMENT),
                  wanted = product->next->rows * product->next->bytes;
    int64_t pace = FW_ALIGNMENT;
    while (pace < (int64_t)MOST_FETCHED_LINES * FW_ALIGNMENT &&
           pace * steps * FW_FETCHED_ROWS < wanted)
        pace += FW_ALIGNMENT;
    return pace;
}

static void multiply_indirectly(const fw_indirect_product *product) {
    static indirect_microkernel *const microkernels[PANEL_VECTORS][TALL_MR / 2] = {
        EACH_TILE(LIST_INDIRECT)};
    const int64_t vectors = fw_ceil_div(product->columns, LANES), whole = vectors / PANEL_VECTORS,
                  edge = vectors % PANEL_VECTORS, pace = find_pace(product);
    for (int64_t top = 0, count = 0; top < product->row_count; top += count) {
        count = fw_tile_height(product->row_count - top, vectors == 1 ? TALL_MR : MR);
        const fw_offsets *rows = product->rows + top;
        if (whole)
            microkernels[PANEL_VECTORS - 1][(count - 1) / 2](product, rows, count, 0, whole, pace);
        if (edge)
            microkernels[edge - 1][(count - 1) / 2](product, rows, count, whole, whole + 1, pace);
    }
}
