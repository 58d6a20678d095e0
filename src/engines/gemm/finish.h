// Vectors that an edge cuts short, and turning sums into results.
#pragma once

#include "engines/gemm/config.h"

#define GROUP_BYTES 64
#include "simd/group.h"

// The first `count` elements, and zeros. It touches no others.
FW_INLINE real load_first(fw_dtype storage, const char *from, int64_t count) {
    if (count >= LANES)
        return load(storage, from);
    real part = splat(0);
#if defined(__AVX2__) && (defined(__AVX512F__) || VECTOR_BYTES == 32)
    const int words = (int)(fw_max(count, 0) * size_in(storage) / 4);
#ifdef __AVX512F__
    part = (real)_mm512_maskz_loadu_epi32((__mmask16)((1U << words) - 1), from);
#else
    part = (real)_mm256_maskload_epi32(
        (const int *)from,
        _mm256_cmpgt_epi32(_mm256_set1_epi32(words), _mm256_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7)));
#endif
    part = load(storage, &part);
    if (fw_is_half(storage) && count % 2 == 1)
        part = choose(lanes_from(count - 1, 0) ^ lanes_from(count, 0),
                      splat(load_lane(storage, from + 2 * (count - 1))), part);
#else
    for (int64_t i = 0; i < count; i++)
        LANE(part, i) = load_lane(storage, from + i * size_in(storage));
#endif
    return part;
}

// By halves, since masked stores are very slow on some processors.
FW_INLINE void store_first(char *to, real x, int64_t count) {
    if (count >= LANES) {
        store(REAL_DTYPE, to, x);
        return;
    }
#if VECTOR_BYTES
    EACH(round, __builtin_ctz(LANES)) {
        const int bytes = VECTOR_BYTES / 2 >> round;
        if (count * sizeof(lane) & bytes) {
            memcpy(to, &x, bytes);
            to += bytes;
            x = (real)lower_half((vec_bytes)x, bytes);
        }
    }
#endif
}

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
