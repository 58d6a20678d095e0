// Turning sums into results.
#pragma once

#include "engines/gemm/tile.h"

// If it is bfloat16, the addend and the results may be too.
#ifndef TERM_DTYPE
#define TERM_DTYPE REAL_DTYPE
#endif

FW_INLINE char *start_of_tile(fw_dtype storage, fw_tile matrix, int64_t top, int64_t offset) {
    return matrix.data + top * matrix.row_stride + (storage == REAL_DTYPE ? offset : offset / 2);
}

FW_INLINE void add_addend(fw_dtype storage, int height, int vectors, const fw_product *product,
                          int64_t top, int64_t rows, int64_t offset, int64_t width, real *sums) {
    const real beta = splat((lane)product->beta);
    const char *from = start_of_tile(storage, product->addend, top, offset);
    EACH(i, height) {
        if (i + 1 == height && rows < height)
            break;
        EACH(j, vectors) {
            const real addend = load_first(storage, from + size_in(storage) * j * LANES,
                                           j + 1 < vectors ? LANES : width);
            sums[i * vectors + j] = multiply_add(beta, addend, sums[i * vectors + j]);
        }
        from += product->addend.row_stride;
    }
}

FW_INLINE void store_row(fw_dtype storage, int vectors, char *to, int64_t width, const real *sums) {
    EACH(j, vectors) {
        const int64_t count = j + 1 < vectors ? LANES : width;
        char *own = to + size_in(storage) * j * LANES;
        if (storage == REAL_DTYPE) {
            store_first(own, sums[j], count);
        } else if (count >= LANES) {
            store(storage, own, sums[j]);
        } else {
            real narrow = splat(0);
            store(storage, &narrow, sums[j]);
            store_first(own, narrow, count / 2);
            if (count % 2)
                memcpy(own + 2 * (count - 1), (char *)&narrow + 2 * (count - 1), 2);
        }
    }
}

FW_INLINE void store_tile(fw_dtype storage, int height, int vectors, const fw_product *product,
                          int64_t top, int64_t rows, int64_t offset, int64_t width,
                          const real *sums) {
    const int64_t step = product->to.row_stride;
    char *to = start_of_tile(storage, product->to, top, offset);
    EACH(i, height) {
        if (i + 1 == height && rows < height)
            break;
        store_row(storage, vectors, to, width, sums + (ptrdiff_t)i * vectors);
        to += step;
    }
}

FW_INLINE bool is_narrow(const fw_tile *matrix) {
    return fw_is_half(TERM_DTYPE) && matrix->dtype == FW_BFLOAT16;
}

// Finishes a tile of `height` by `vectors` sums, `offset` bytes of sums along the rows from `top`
// on. Its last row is left out if `rows` is less, and its last vector has `width` lanes.
FW_INLINE void finish_tile(int height, int vectors, const fw_product *product, int64_t top,
                           int64_t rows, int64_t offset, int64_t width, real *sums) {
    if (product->alpha != 1)
        EACH(i, height * vectors) sums[i] *= (lane)product->alpha;
    // All loads come first: one would wait on a store whose address ends alike.
    if (product->addend.data && is_narrow(&product->addend))
        add_addend(FW_BFLOAT16, height, vectors, product, top, rows, offset, width, sums);
    else if (product->addend.data)
        add_addend(REAL_DTYPE, height, vectors, product, top, rows, offset, width, sums);
    if (is_narrow(&product->to))
        store_tile(FW_BFLOAT16, height, vectors, product, top, rows, offset, width, sums);
    else
        store_tile(REAL_DTYPE, height, vectors, product, top, rows, offset, width, sums);
}
