// Transposing in registers.
#pragma once

#include "simd/isa.h"

#if VECTOR_BYTES
// The granules at one place in `count` vectors, read in turn, are a matrix of `count` columns. This
// leaves one column in each vector, by zipping the first half of the vectors with the second.
FW_INLINE void transpose_granules(vec_bytes *x, int count, int size) {
    const int rounds = __builtin_ctz(GRANULE / size);
    vec_bytes zipped[GRANULE];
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
#endif
