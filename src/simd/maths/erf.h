// The error function and the normal distribution. In float64 they come from libm.
#pragma once

#include "simd/maths/exp.h"
#include "simd/maths/log.h"

#define INVERSE_ROOT_TWO_PI (M_2_SQRTPI * M_SQRT1_2 / 2)

// The standard normal distribution at -size.
typedef struct {
    real tail;         // The probability of being below it.
    real size_by_tail; // That times `size`, which keeps its bits where the tail is subnormal.
    real density;
} normal_point;

#ifdef FW_REAL_f32
static const float erf_terms[] = {0.12837921F,    0.63661623F,   0.10281739F,     -0.01933354F,
                                  0.00022703387F, 0.0012328627F, -0.00037303052F, 3.9433853e-05F};
static const float erfc_terms[] = {1.0215827F,   -1.3743213F, 1.1178833F,  -0.29153845F,
                                   -0.343939F,   0.20738088F, 0.19401987F, -0.10890368F,
                                   -0.14338332F, 0.0360859F,  0.070119716F};
static const float normal_terms[] = {0.999416F,    -1.466195F,   1.1002032F,  -0.14699566F,
                                     -0.32910326F, 0.053058233F, 0.15711035F, 0.0160749F,
                                     -0.1037901F,  0.025774708F};
static const float erfinv_centre_terms[] = {
    0.8862269F,     0.23201483F,   0.011542693F,    -0.0023210624F, -0.00014201364F,
    5.3441316e-05F, 8.232931e-07F, -1.3249245e-06F, 1.48958e-07F,   -5.4831535e-09F};
static const float erfinv_edge_terms[] = {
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

FW_INLINE normal_point normal_below(real size) {
    const real bounded = smaller_of(splat(14.5F), size), ratio = bounded / (bounded + 3);
    const exp_parts bell = split_bell(bounded, 0.5F);
    const real scaled = POLYNOMIAL(ratio - 0.28125F, normal_terms),
               both = multiply_add(scaled, bell.fraction, scaled);
    const real density =
        multiply_add(splat(INVERSE_ROOT_TWO_PI), bell.fraction, splat(INVERSE_ROOT_TWO_PI));
    const real tail = both * (1 - ratio) * (lane)(1 / 3.);
    if (RARELY(size > 13)) {
        const real zero = size * 0; // NaN at infinity, as in PyTorch's formulas.
        return (normal_point){scale_widely(tail, bell.biased),
                              scale_widely(both * ratio, bell.biased) + zero,
                              choose(size > 14.5F, zero, scale_widely(density, bell.biased))};
    }
    const real scale = power_of_two(bell.biased);
    return (normal_point){tail * scale, both * ratio * scale, density * scale};
}

FW_INLINE real inverse_error_function(real x) {
    const real w = -logarithm(multiply_add(-x, x, splat(1)));
    real ratio = POLYNOMIAL(w, erfinv_centre_terms);
    const mask edge = w > 5;
    if (any(edge))
        ratio = choose(edge, POLYNOMIAL(square_root(w) - 3, erfinv_edge_terms), ratio);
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

FW_INLINE normal_point normal_below(real size) {
    const real tail = 0.5 * each_lane(erfc, size * M_SQRT1_2);
    return (normal_point){tail, size * tail,
                          exp_times(-0.5 * size * size, splat(INVERSE_ROOT_TWO_PI))};
}
#endif
