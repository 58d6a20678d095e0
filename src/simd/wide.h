// `wide`: lanes of double, for steps that float32 is too coarse for. A real makes WIDES of them. In
// the int64 variant they are its own.
#pragma once

#include "simd/real.h"

#ifdef REAL_IS_FLOAT
typedef double wide_lane;
#else
typedef lane wide_lane;
#endif
typedef VECTOR_OF(wide_lane) wide;
enum { WIDE_LANES = VECTOR_BYTES ? VECTOR_BYTES / sizeof(double) : 1, WIDES = LANES / WIDE_LANES };

FW_INLINE wide splat_wide(wide_lane x) { return x - (wide){0}; }

FW_INLINE wide widen(real x, int part) {
#if defined(FW_REAL_f32) && VECTOR_BYTES
    return widen_f32(x, part);
#else
    (void)part;
    return x;
#endif
}

FW_INLINE real narrow(const wide *parts) {
#if defined(FW_REAL_f32) && VECTOR_BYTES
    return narrow_f64(parts[0], parts[1]);
#else
    return (real)parts[0];
#endif
}

FW_INLINE wide wide_multiply_add(wide a, wide b, wide c) {
#if defined(REAL_IS_INTEGER)
    return a * b + c;
#elif VECTOR_BYTES
    return fma_f64(a, b, c);
#else
    return fma(a, b, c);
#endif
}

#ifdef REAL_IS_FLOAT
FW_INLINE wide round_wide(wide x) {
#if VECTOR_BYTES
    return round_f64(x, TO_EVEN);
#else
    return rint(x);
#endif
}
#endif

FW_INLINE wide load_wide(const wide_lane *from) {
    wide x;
    memcpy(&x, from, sizeof x);
    return x;
}

FW_INLINE void store_wide(void *to, wide x) { memcpy(to, &x, sizeof x); }
