// The error function and the normal distribution. In float64 they come from libm.
#pragma once

#include "simd/maths/exp.h"
#include "simd/maths/log.h"

#define INVERSE_ROOT_TWO_PI (M_2_SQRTPI * M_SQRT1_2 / 2)

// The standard normal distribution at -|x|.
typedef struct {
    real tail;              // The probability of being below it.
    real factor, size_part; // Their product is that times |x|, and is left for one rounding.
    real density;
} normal_point;

#ifdef FW_REAL_f32
static FW_ON_DEVICE const float erf_terms[] = {0.12837921F,     0.63661623F,    0.10281739F,
                                               -0.01933354F,    0.00022703387F, 0.0012328627F,
                                               -0.00037303052F, 3.9433853e-05F};
static FW_ON_DEVICE const float erfc_terms[] = {
    1.0215827F,  -1.3743213F,  1.1178833F,   -0.29153845F, -0.343939F,  0.20738088F,
    0.19401987F, -0.10890368F, -0.14338332F, 0.0360859F,   0.070119716F};
static FW_ON_DEVICE const float normal_terms[] = {
    0.999416F,    -1.466195F,  1.1002032F, -0.14699566F, -0.32910326F,
    0.053058233F, 0.15711035F, 0.0160749F, -0.1037901F,  0.025774708F};
static FW_ON_DEVICE const float erfinv_centre_terms[] = {
    0.8862269F,     0.23201483F,   0.011542693F,    -0.0023210624F, -0.00014201364F,
    5.3441316e-05F, 8.232931e-07F, -1.3249245e-06F, 1.48958e-07F,   -5.4831535e-09F};
static FW_ON_DEVICE const float erfinv_edge_terms[] = {
    2.8329768F,     1.0016752F,  0.009445346F,    -0.007641144F,   0.0056847204F,
    -0.0035815728F, 0.00149281F, -8.2595456e-05F, -0.00031647208F, 0.00013067065F};

FW_INLINE real error_function(real x) {
    const real size = smaller_of(splat(4), magnitude(x));
    return with_sign_of(saturating_expm1(multiply_add(-size, POLYNOMIAL(size, erf_terms), -size)),
                        x);
}

// Of exp(-scale size^2), for a scale that is a power of two. The square's rounding error counts.
FW_INLINE exp_parts split_bell(real size, lane scale) {
    const real scaled = size * -scale, square = scaled * size, biased = exp_biased(square);
    const real n = biased - BIASED_ROUNDER;
    return (exp_parts){biased, expm1_near_zero(multiply_add(
                                   n, splat(-ln2_low), multiply_add(scaled, size, n * -ln2_high)))};
}

FW_INLINE real complementary_error_function(real x) {
    const real size = smaller_of(splat(10.1F), magnitude(x)), shifted = size + 2;
    // What rounding that sum lost would otherwise be the largest error.
    const real ratio = size / shifted, lost = (shifted - 2 - size) / shifted;
    const real scaled = POLYNOMIAL(multiply_add(ratio, lost, ratio - 0.5F), erfc_terms);
    exp_parts bell = split_bell(size, 1);
    bell.fraction += multiply_add(bell.fraction, lost, lost);
    const real tail = times_parts(scaled / shifted, bell);
    return choose(x < 0, 2 - tail, tail);
}

// A positive x counts as no more than 7, from where these are lost beside 1. At the lower
// limit `lifted` is exactly 0, which spares the slow rounding of products that underflow.
FW_INLINE normal_point normal_below(real x) {
    const real size = magnitude(limit(x, splat(-16.27F), splat(7))), ratio = size / (size + 3);
    const exp_parts bell = split_bell(size, 0.5F);
    // The power of two is 2^64 too large and the terms that much too small, so both are normal.
    const real lifted = from_bits((bits_of(bell.biased) + 64) << FRACTION_BITS);
    lane terms[FW_COUNT(normal_terms)];
#pragma GCC unroll 16
    for (size_t i = 0; i < FW_COUNT(terms); i++)
        terms[i] = normal_terms[i] * 0x1p-64F;
    const real u = ratio - 0.28125F, slope = polynomial(u, terms + 1, FW_COUNT(terms) - 1),
               height = splat((lane)(INVERSE_ROOT_TWO_PI * 0x1p-64));
    // The polynomial times 1 + fraction. Its constant term comes last, which saves a rounding.
    const real factor =
        (multiply_add(u, slope, multiply_add(u, slope, splat(terms[0])) * bell.fraction) +
         terms[0]) *
        lifted;
    return (normal_point){factor * multiply_add(ratio, splat(-1 / 3.F), splat(1 / 3.F)), factor,
                          ratio, multiply_add(height, bell.fraction, height) * lifted};
}

FW_INLINE real inverse_error_function(real x) {
    const real w = -logarithm(multiply_add(-x, x, splat(1)));
    real ratio = POLYNOMIAL(w, erfinv_centre_terms);
    const mask edge = w > 5;
    if (any(edge))
        ratio = choose(w == INFINITY, w,
                       choose(edge, POLYNOMIAL(square_root(w) - 3, erfinv_edge_terms), ratio));
    return x * ratio;
}
#else
// Halley's method, from Winitzki's approximation, whose two digits it triples each time.
static inline double erfinv_of(double x) {
    const double size = fabs(x);
    if (!(size < 1))
        return size == 1 ? x * INFINITY : NAN;
    const double w = -log1p(-size) - log1p(size), shape = 0.147, middle = M_2_PI / shape - w / 2;
    double y = size < 0.01 ? size / M_2_SQRTPI : sqrt(sqrt(middle * middle + w / shape) - middle);
    for (int i = 0; i < 3; i++) {
        const double excess = size < 0.5 ? erf(y) - size : 1 - size - erfc(y);
        y -= excess / (M_2_SQRTPI * exp(-y * y) + y * excess);
    }
    return copysign(y, x);
}

FW_INLINE real error_function(real x) { return each_lane(erf, x); }
FW_INLINE real complementary_error_function(real x) { return each_lane(erfc, x); }
FW_INLINE real inverse_error_function(real x) { return each_lane(erfinv_of, x); }

FW_INLINE normal_point normal_below(real x) {
    const real size = smaller_of(splat(40), magnitude(x)),
               tail = 0.5 * each_lane(erfc, size * M_SQRT1_2);
    return (normal_point){tail, tail, size,
                          exp_times(-0.5 * x * x, splat((lane)INVERSE_ROOT_TWO_PI))};
}
#endif
