// A microkernel's tile of sums, which stays in registers.
#pragma once

#include "engines/gemm/config.h"

#define GROUP_BYTES 64
#include "simd/partial.h"

#ifndef ADD_PRODUCT
#define ADD_PRODUCT multiply_add
#endif

// EACH_TILE calls X(height, vectors) for each shape of a tile.
#define EACH_HEIGHT(X, vectors) X(2, vectors) X(4, vectors) X(6, vectors)
#if defined(FW_ISA_avx512) || defined(FW_ISA_neon) // They have 32 registers.
#define PANEL_VECTORS 4
#define EACH_TILE(X) X(8, 1) EACH_HEIGHT(X, 1) EACH_HEIGHT(X, 2) EACH_HEIGHT(X, 3) EACH_HEIGHT(X, 4)
#else
#define PANEL_VECTORS 2
#define EACH_TILE(X) X(8, 1) EACH_HEIGHT(X, 1) EACH_HEIGHT(X, 2)
#endif

enum { NR = PANEL_VECTORS * LANES, MR = 6, TALL_MR = 8 };

FW_INLINE void add_term(int height, int vectors, const char *const *a, int64_t at, const char *b,
                        int64_t width, real *sums) {
    __asm__("" : "+r"(at)); // Or the compiler would step a pointer for each row.
    real terms[PANEL_VECTORS];
    EACH(j, vectors)
    terms[j] = load_first(REAL_DTYPE, b + j * sizeof(real), j + 1 < vectors ? LANES : width);
    EACH(i, height) {
        const real factor = splat(load_lane(REAL_DTYPE, a[i] + at));
        EACH(j, vectors)
        sums[i * vectors + j] = ADD_PRODUCT(factor, terms[j], sums[i * vectors + j]);
    }
}
