// Turning sums into results.
#pragma once

#include "engines/gemm/tile.h"

// Finishes a tile of `height` by `vectors` sums, `offset` bytes along the rows from `top` on. Its
// last row is left out if `rows` is less, and its last vector has `width` lanes.
FW_INLINE void finish_tile(int height, int vectors, const fw_product *product, int64_t top,
                           int64_t rows, int64_t offset, int64_t width, real *sums) {
    if (product->alpha != 1)
        EACH(i, height * vectors) sums[i] *= (lane)product->alpha;
    // All loads come first: one would wait on a store whose address ends alike.
    if (product->addend.data) {
        const real beta = splat((lane)product->beta);
        const char *from = product->addend.data + top * product->addend.row_stride + offset;
        EACH(i, height) {
            if (i + 1 == height && rows < height)
                break;
            EACH(j, vectors) {
                const real addend = load_first(REAL_DTYPE, from + j * sizeof(real),
                                               j + 1 < vectors ? LANES : width);
                sums[i * vectors + j] = multiply_add(beta, addend, sums[i * vectors + j]);
            }
            from += product->addend.row_stride;
        }
    }
    const int64_t step = product->to.row_stride;
    char *to = product->to.data + top * step + offset;
    EACH(i, height) {
        if (i + 1 == height && rows < height)
            break;
        EACH(j, vectors)
        store_first(to + j * sizeof(real), sums[i * vectors + j], j + 1 < vectors ? LANES : width);
        to += step;
    }
}
