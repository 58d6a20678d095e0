// Transposing in registers.
#pragma once

#include "simd/isa.h"

#if VECTOR_BYTES
// Takes GRANULE / size vectors, and transposes the square that each place's granules make. Zipping
// the first half of the vectors with the second, log2(side) times, does that.
FW_INLINE void transpose_granules(vec_bytes *x, int size) {
    const int side = GRANULE / size;
    vec_bytes zipped[GRANULE];
#pragma GCC unroll 4
    for (int round = 1; round < side; round *= 2) {
#pragma GCC unroll 16
        for (int i = 0; i < side; i++)
            zipped[i] = i % 2 ? zip_high(x[i / 2], x[(i + side) / 2], size)
                              : zip_low(x[i / 2], x[(i + side) / 2], size);
#pragma GCC unroll 16
        for (int i = 0; i < side; i++)
            x[i] = zipped[i];
    }
}
#endif
