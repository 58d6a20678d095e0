// The two products of decoding. They read the cache once, where it lies and in any float dtype, for
// up to FW_THIN_ROWS rows. The GEMM library's thin kernels are made for depths of thousands, and
// take twice as long on a head's few features.
#pragma once

#include "engines/attention/kernels.h"
#include "engines/gemm/tile.h"
#include "simd/transpose.h"

// Of a tile's keys or vectors, so that its sums fit the registers.
enum { WIDEST_TILE = 4 };
FW_INLINE int tile_width(int rows) { return rows < FW_THIN_ROWS ? WIDEST_TILE : WIDEST_TILE / 2; }

// The total of each of `count` vectors, a multiple of 4, which it overwrites.
FW_INLINE void total_vectors(int count, real *sums, lane *totals) {
#if VECTOR_BYTES
    enum { AT_A_TIME = LANE128_BYTES / sizeof(lane) };
    EACH(round, __builtin_ctz(AT_A_TIME)) {
        const int pairs = count / 2 >> round;
        EACH(i, pairs) {
            const real a = sums[i + i], b = sums[i + i + 1];
            sums[i] = even_lanes(a, b) + odd_lanes(a, b);
        }
    }
    EACH(i, count / AT_A_TIME) {
        EACH(round, __builtin_ctz(LANES128))
        sums[i] += (real)lower_half((vec_bytes)sums[i], VECTOR_BYTES / 2 >> round);
        memcpy(totals + (ptrdiff_t)i * AT_A_TIME, &sums[i], LANE128_BYTES);
    }
#else
    memcpy(totals, sums, count * sizeof(lane));
#endif
}

FW_INLINE void add_features(fw_dtype storage, int rows, const fw_thin_product *product,
                            const char *const *keys, int64_t at, int64_t count, real *sums) {
    const int columns = tile_width(rows);
    real queries[FW_THIN_ROWS];
    EACH(i, rows) {
        const char *query = product->a.data + i * product->a.row_stride + at * sizeof(lane);
        queries[i] = load_first(REAL_DTYPE, query, count);
    }
    EACH(j, columns) {
        const real key = load_first(storage, keys[j] + at * size_in(storage), count);
        EACH(i, rows) sums[i * columns + j] = multiply_add(queries[i], key, sums[i * columns + j]);
    }
}

// Keys beyond the end repeat the last, and land in the rows' padding.
FW_INLINE void score_rows(fw_dtype storage, int rows, const fw_thin_product *product) {
    const int columns = tile_width(rows);
    const int64_t width = product->width, bytes = width * size_in(storage);
    for (int64_t key = 0; key < product->keys; key += columns) {
        const char *keys[WIDEST_TILE], *next = fw_shift_tile(product->next, key, 0).data;
        real sums[FW_THIN_ROWS * WIDEST_TILE];
        lane totals[FW_THIN_ROWS * WIDEST_TILE];
        for (int64_t at = 0; at < bytes; at += FW_ALIGNMENT)
            EACH(j, columns) __builtin_prefetch(next + j * product->next.row_stride + at, 0, 2);
        EACH(j, columns)
        keys[j] = fw_shift_tile(product->cache, fw_min(key + j, product->keys - 1), 0).data;
        EACH(i, rows * columns) sums[i] = splat(0);
        int64_t at = 0;
        for (; at + LANES <= width; at += LANES)
            add_features(storage, rows, product, keys, at, LANES, sums);
        if (at < width)
            add_features(storage, rows, product, keys, at, width - at, sums);
        total_vectors(rows * columns, sums, totals);
        EACH(i, rows)
        memcpy(product->to.data + i * product->to.row_stride + key * sizeof(lane),
               totals + (ptrdiff_t)i * columns, columns * sizeof(lane));
    }
}

// The features from `left` on. A lone vector may have `count` of them.
FW_INLINE void weigh_strip(fw_dtype storage, int rows, int vectors, const fw_thin_product *product,
                           int64_t left, int64_t count) {
    const int64_t size = size_in(storage);
    const char *values = product->cache.data + left * size,
               *next = product->next.data + left * size;
    real sums[FW_THIN_ROWS * WIDEST_TILE], weights[FW_THIN_ROWS];
    EACH(i, rows * vectors) sums[i] = splat(0);
    for (int64_t key = 0; key < product->keys; key++) {
        for (int64_t at = 0; at < size * vectors * LANES; at += FW_ALIGNMENT)
            __builtin_prefetch(next + at, 0, 2);
        EACH(i, rows)
        weights[i] = splat(((const lane *)(product->a.data + i * product->a.row_stride))[key]);
        EACH(j, vectors) {
            const real value = load_first(storage, values + size * j * LANES, count);
            EACH(i, rows)
            sums[i * vectors + j] = multiply_add(weights[i], value, sums[i * vectors + j]);
        }
        values += product->cache.row_stride;
        next += product->next.row_stride;
    }
    EACH(i, rows) {
        real *to = (real *)fw_shift_tile(product->to, i, left).data;
        EACH(j, vectors) to[j] = sums[i * vectors + j];
    }
}

FW_INLINE void weigh_rows(fw_dtype storage, int rows, const fw_thin_product *product) {
    const int64_t strip = (int64_t)tile_width(rows) * LANES;
    int64_t left = 0;
    for (; left + strip <= product->width; left += strip)
        weigh_strip(storage, rows, tile_width(rows), product, left, LANES);
    for (; left < product->width; left += LANES)
        weigh_strip(storage, rows, 1, product, left, product->width - left);
}

FW_INLINE void multiply_rows(fw_dtype storage, bool scores, int rows,
                             const fw_thin_product *product) {
    if (scores)
        score_rows(storage, rows, product);
    else
        weigh_rows(storage, rows, product);
}

FW_INLINE void multiply_thinly(fw_dtype storage, bool scores, const fw_thin_product *product) {
    _Static_assert(FW_THIN_ROWS == 4, "each count has its case");
    if (product->rows == 1)
        multiply_rows(storage, scores, 1, product);
    else if (product->rows == 2)
        multiply_rows(storage, scores, 2, product);
    else if (product->rows == 3)
        multiply_rows(storage, scores, 3, product);
    else
        multiply_rows(storage, scores, FW_THIN_ROWS, product);
}

static void score_keys(const fw_thin_product *restrict product) {
    FOR_VECTOR_STORAGE(product->cache.dtype, multiply_thinly, true, product);
}

static void weigh_values(const fw_thin_product *restrict product) {
    FOR_VECTOR_STORAGE(product->cache.dtype, multiply_thinly, false, product);
}
