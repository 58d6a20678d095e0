// Trigonometric functions and their inverses. In float64 they are libm's.
#pragma once

#include "simd/maths/base.h"

#ifdef FW_REAL_f32
static FW_ON_DEVICE const float sin_terms[] = {-0.16666654F, 0.008332106F, -0.00019507846F};
static FW_ON_DEVICE const float cos_terms[] = {-0.5F, 0.041666646F, -0.0013887304F, 2.4431201e-05F};
static FW_ON_DEVICE const float tan_terms[] = {0.33333352F,  0.13332562F,   0.054072518F,
                                               0.021212997F, 0.0110233845F, -0.00015672213F,
                                               0.0045012673F};
static FW_ON_DEVICE const float asin_terms[] = {0.16666752F, 0.074953094F, 0.04546915F,
                                                0.024184778F, 0.042158306F};
static FW_ON_DEVICE const float atan_terms[] = {-0.333333F,    0.1999853F,   -0.14264014F,
                                                0.10950861F,   -0.08399208F, 0.05787887F,
                                                -0.031093534F, 0.010866271F, -0.0017821442F};
static FW_ON_DEVICE const float sinc_terms[] = {-1.6449333F, 0.81171584F, -0.19044311F,
                                                0.024715358F};

// pi in three parts. Beyond trig_usual they no longer pin the remainder down, and libm takes over.
static FW_ON_DEVICE const float pi_parts[] = {0x1.921fb6p1F, -0x1.777a5cp-24F, -0x1.ee59dap-49F};
static const float trig_usual = 0x1p16F;

// |x| = turns pi / 2 + rest, where |rest| is at most about pi / 4.
typedef struct {
    real_bits turns; // Only the low bits count.
    real rest;
} angle_parts;

FW_INLINE angle_parts split_angle(real x) {
    real rest = magnitude(x);
    const real rounded = multiply_add(rest, splat((lane)M_2_PI), splat(ROUNDER));
#pragma GCC unroll 3
    for (int i = 0; i < 3; i++)
        rest = multiply_add(rounded - ROUNDER, splat(-pi_parts[i] / 2), rest);
    return (angle_parts){bits_of(rounded), rest};
}

FW_INLINE real patch_large_angles(real result, double (*function)(double), real x) {
    const mask large = magnitude(x) > trig_usual;
    return RARELY(large) ? patch_lanes(large, result, function, x) : result;
}

FW_INLINE real turned_sine(real_bits turns, real rest) {
    const real cosine = multiply_add(rest * rest, POLYNOMIAL(rest * rest, cos_terms), splat(1));
    return flip_sign(choose((turns & 1) == 0, ODD_POLYNOMIAL(rest, sin_terms), cosine),
                     from_bits(turns << 30));
}

FW_INLINE real sine(real x) {
    const angle_parts angle = split_angle(x);
    return patch_large_angles(flip_sign(turned_sine(angle.turns, angle.rest), x), sin, x);
}

FW_INLINE real cosine(real x) {
    const angle_parts angle = split_angle(x);
    return patch_large_angles(turned_sine(angle.turns + 1, angle.rest), cos, x);
}

FW_INLINE real tangent(real x) {
    const angle_parts angle = split_angle(x);
    const real near = ODD_POLYNOMIAL(angle.rest, tan_terms);
    return patch_large_angles(flip_sign(choose((angle.turns & 1) == 0, near, -1 / near), x), tan,
                              x);
}

// sin(pi x) / (pi x).
FW_INLINE real normalised_sinc(real x) {
    const real n = round_to_even(x), r = x - n;
    const real near = multiply_add(r * r, POLYNOMIAL(r * r, sinc_terms), splat(1));
    const real ratio = choose(n == 0, splat(1), r / x);
    return near * choose(round_down(n * 0.5F) * 2 == n, ratio, -ratio);
}

// asin(size) up to a half, and above that acos(size) / 2.
FW_INLINE real folded_arc_sine(real size) {
    const mask low = size <= 0.5F;
    const real square = choose(low, size * size, multiply_add(size, splat(-0.5F), splat(0.5F)));
    const real s = choose(low, size, square_root(square));
    return multiply_add(s * square, POLYNOMIAL(square, asin_terms), s);
}

// count pi - x.
FW_INLINE real from_pis(real count, real x) {
    return multiply_add(count, splat(pi_parts[0]), multiply_add(count, splat(pi_parts[1]), -x));
}

FW_INLINE real arc_sine(real x) {
    const real size = magnitude(x), angle = folded_arc_sine(size);
    return add_sign(choose(size <= 0.5F, angle, from_pis(splat(0.5F), angle + angle)), x);
}

FW_INLINE real arc_cosine(real x) {
    const real angle = folded_arc_sine(magnitude(x));
    const mask low = magnitude(x) <= 0.5F;
    return from_pis(choose(low, splat(0.5F), choose(x < 0, splat(1), splat(0))),
                    flip_sign(choose(low, angle, -2 * angle), x));
}

FW_INLINE real arc_tangent2(real y, real x) {
    const real up = magnitude(y), along = magnitude(x);
    const mask steep = up > along, behind = has_sign(x);
    // Two zeros or two infinities have no ratio.
    const real ratio = choose(up == along, choose(up == 0, splat(0), splat(1)),
                              choose(steep, along, up) / choose(steep, up, along));
    const real angle = ODD_POLYNOMIAL(ratio, atan_terms);
    return add_sign(from_pis(choose(steep, splat(0.5F), choose(behind, splat(1), splat(0))),
                             choose(steep ^ behind, angle, -angle)),
                    y);
}

FW_INLINE real arc_tangent(real x) { return arc_tangent2(x, splat(1)); }
#else
static inline double sinc_of(double x) {
    const double n = nearbyint(x);
    return x == 0 ? 1 : sin(M_PI * (x - n)) / (M_PI * x) * (fmod(n, 2.0) == 0 ? 1 : -1);
}

FW_INLINE real sine(real x) { return each_lane(sin, x); }
FW_INLINE real cosine(real x) { return each_lane(cos, x); }
FW_INLINE real tangent(real x) { return each_lane(tan, x); }
FW_INLINE real normalised_sinc(real x) { return each_lane(sinc_of, x); }
FW_INLINE real arc_sine(real x) { return each_lane(asin, x); }
FW_INLINE real arc_cosine(real x) { return each_lane(acos, x); }
FW_INLINE real arc_tangent(real x) { return each_lane(atan, x); }
FW_INLINE real arc_tangent2(real y, real x) { return each_lane_pair(atan2, y, x); }
#endif
