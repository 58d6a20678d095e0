// Transposing in registers.
#pragma once

#include "simd/storage.h"

#if VECTOR_BYTES
// Transposes the square that the 128-bit lanes at each place in LANE128_BYTES / size vectors make,
// by zipping the first half of the vectors with the second.
FW_INLINE void transpose_lanes128(vec_bytes *x, int size) {
    const int count = LANE128_BYTES / size, rounds = __builtin_ctz(count);
    vec_bytes zipped[LANE128_BYTES];
#pragma GCC unroll 4
    for (int round = 0; round < rounds; round++) {
#pragma GCC unroll 16
        for (int i = 0; i < count; i++)
            zipped[i] = i % 2 ? zip_high(x[i / 2], x[(i + count) / 2], size)
                              : zip_low(x[i / 2], x[(i + count) / 2], size);
#pragma GCC unroll 16
        for (int i = 0; i < count; i++)
            x[i] = zipped[i];
    }
}

// In each 128-bit lane, the even or odd lanes of a's 128-bit lane and then those of b's.
#if defined(FW_REAL_f32)
FW_INLINE real even_lanes(real a, real b) { return even_f32(a, b); }
FW_INLINE real odd_lanes(real a, real b) { return odd_f32(a, b); }
#elif defined(FW_REAL_f64)
FW_INLINE real even_lanes(real a, real b) { return (real)zip_low((vec_bytes)a, (vec_bytes)b, 8); }
FW_INLINE real odd_lanes(real a, real b) { return (real)zip_high((vec_bytes)a, (vec_bytes)b, 8); }
#endif

#ifdef REAL_IS_FLOAT
// The even and the odd elements of two vectors' worth, each in order.
FW_INLINE pair load_unzipped(fw_dtype storage, const char *from) {
    if (storage == FW_BFLOAT16)
        return load_pair(storage, from);
    pair widened;
    if (storage == FW_FLOAT16) {
        widened = load_pair(storage, from);
        from = (const char *)&widened;
    }
    const void *addresses[2][LANES128];
#pragma GCC unroll 8
    for (int64_t g = 0; g < INT64_C(2) * LANES128; g++)
        addresses[g % 2][g / 2] = from + g * LANE128_BYTES;
    const real a = (real)load_lanes128(addresses[0]), b = (real)load_lanes128(addresses[1]);
    return (pair){even_lanes(a, b), odd_lanes(a, b)};
}
#endif
#endif

#ifdef REAL_IS_FLOAT
// The inverse of load_unzipped(), in the compute type.
FW_INLINE void store_zipped(char *to, pair x) {
#if VECTOR_BYTES
    void *addresses[2][LANES128];
#pragma GCC unroll 8
    for (int64_t g = 0; g < INT64_C(2) * LANES128; g++)
        addresses[g % 2][g / 2] = to + g * LANE128_BYTES;
    store_lanes128(addresses[0], zip_low((vec_bytes)x.first, (vec_bytes)x.second, sizeof(lane)));
    store_lanes128(addresses[1], zip_high((vec_bytes)x.first, (vec_bytes)x.second, sizeof(lane)));
#else
    store_pair(REAL_DTYPE, to, x);
#endif
}
#endif
