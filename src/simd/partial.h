// Loading and storing vectors that an edge cuts short.
#pragma once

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
