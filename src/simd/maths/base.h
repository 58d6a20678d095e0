// What the elementary functions share. tools/fit_polynomials.py makes their coefficients,
// and `make check-maths` tries them on every float32.
//
// A function may branch to a slower path when any lane is unusual, but that path gives the other
// lanes the same bits as the quick one.
#pragma once

#include "simd/real.h"

#ifdef FW_REAL_f32
enum { FRACTION_BITS = 23, EXPONENT_BIAS = 127 };
#define BY_TYPE(for_f32, for_f64) (for_f32)
#else
enum { FRACTION_BITS = 52, EXPONENT_BIAS = 1023 };
#define BY_TYPE(for_f32, for_f64) (for_f64)
#endif

#define RARELY(lanes) __builtin_expect(any(lanes), 0)
#define OUT_OF_LINE static FW_ON_DEVICE __attribute__((noinline, unused))

// A call through a pointer would cost every thread of a GPU registers.
#ifdef __CUDACC__
#define CALLS_BACK FW_INLINE
#else
#define CALLS_BACK OUT_OF_LINE
#endif

// Adding this to a small number rounds it to an integer, and leaves that in the low bits.
#define ROUNDER BY_TYPE(0x1.8p23F, 0x1.8p52)

// The terms start with the constant one. The high ones go in pairs, which halves the chain of
// dependent steps, and the lowest singly, which rounds least.
FW_INLINE real polynomial(real x, const lane *terms, int count) {
    const int singles = count < 5 ? count - 1 : count < 8 ? 1 : 2;
    int k = count - 1;
    real sum = splat(terms[k]);
    if ((count - singles) % 2 == 0)
        sum = multiply_add(sum, x, splat(terms[--k]));
#pragma GCC unroll 10
    for (; k > singles; k -= 2)
        sum = multiply_add(sum, x * x, multiply_add(splat(terms[k - 1]), x, splat(terms[k - 2])));
#pragma GCC unroll 4
    for (k = singles - 1; k >= 0; k--)
        sum = multiply_add(sum, x, splat(terms[k]));
    return sum;
}

#define POLYNOMIAL(x, terms) polynomial(x, terms, FW_COUNT(terms))

// x + x^3 P(x^2).
#define ODD_POLYNOMIAL(x, terms) multiply_add((x) * (x) * (x), POLYNOMIAL((x) * (x), terms), x)

// `usual`, except in the chosen lanes, which get a function of double.
CALLS_BACK real patch_lanes(mask chosen, real usual, double (*function)(double), real x) {
    for (int i = 0; i < LANES; i++)
        if (LANE(chosen, i))
            LANE(usual, i) = (lane)function(LANE(x, i));
    return usual;
}

CALLS_BACK real patch_lane_pairs(mask chosen, real usual, double (*function)(double, double),
                                 real x, real y) {
    for (int i = 0; i < LANES; i++)
        if (LANE(chosen, i))
            LANE(usual, i) = (lane)function(LANE(x, i), LANE(y, i));
    return usual;
}

FW_INLINE real each_lane(double (*function)(double), real x) {
    return patch_lanes(unless((mask){0}), x, function, x);
}

FW_INLINE real each_lane_pair(double (*function)(double, double), real x, real y) {
    return patch_lane_pairs(unless((mask){0}), x, function, x, y);
}
