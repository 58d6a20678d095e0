// Exponentials and hyperbolic functions, over their whole range, subnormal results included.
#pragma once

#include "simd/maths/base.h"

// exp(r) = 1 + r + r^2 P(r) for |r| <= ln(2) / 2. ln(2) is split so that a multiple of the high
// part is exact.
#ifdef FW_REAL_f32
static FW_ON_DEVICE const float exp_terms[] = {0.49999997F, 0.16666546F, 0.041667435F, 0.008366277F,
                                               0.0013870726F};
static const lane ln2_high = 0x1.62e4p-1F, ln2_low = 0x1.7f7d1cp-20F;
#else
static FW_ON_DEVICE const double exp_terms[] = {
    1 / 2.,     1 / 6.,      1 / 24.,      1 / 120.,      1 / 720.,       1 / 5040.,
    1 / 40320., 1 / 362880., 1 / 3628800., 1 / 39916800., 1 / 479001600., 1 / 6227020800.};
static const lane ln2_high = 0x1.62e42feep-1, ln2_low = 0x1.a39ef35793c76p-33;
#endif

// Up to the first, 2^n is a normal number. From the second, exp(x) is 0 or infinite with room for a
// factor.
static const lane exp_usual = BY_TYPE(86, 706), exp_limit = BY_TYPE(120, 780);

// 2^n (1 + fraction). `biased` is n + BIASED_ROUNDER.
typedef struct {
    real biased, fraction;
} exp_parts;

#define BIASED_ROUNDER (ROUNDER + EXPONENT_BIAS)

FW_INLINE real power_of_two(real biased) { return from_bits(bits_of(biased) << FRACTION_BITS); }

FW_INLINE real expm1_near_zero(real r) { return multiply_add(r * r, POLYNOMIAL(r, exp_terms), r); }

// Of exp(x), where |x| is at most exp_limit.
FW_INLINE real exp_biased(real x) {
    return multiply_add(x, splat((lane)M_LOG2E), splat(BIASED_ROUNDER));
}

FW_INLINE real exp_remainder(real x, real biased) {
    const real n = biased - BIASED_ROUNDER;
    return multiply_add(n, splat(-ln2_low), multiply_add(n, splat(-ln2_high), x));
}

FW_INLINE exp_parts split_exp(real x) {
    const real biased = exp_biased(x);
    return (exp_parts){biased, expm1_near_zero(exp_remainder(x, biased))};
}

// Of 2^(n + r), where |r| is at most about a half.
FW_INLINE exp_parts split_exp2(real n, real r) {
    return (exp_parts){n + BIASED_ROUNDER, expm1_near_zero(r * (lane)M_LN2)};
}

// x 2^n, for n up to twice the usual range, rounded once.
FW_INLINE real scale_widely(real x, real biased) {
    const real usual =
        larger_of(splat(ROUNDER + 1), smaller_of(splat(ROUNDER + 2 * EXPONENT_BIAS), biased));
    return x * power_of_two(biased - usual + BIASED_ROUNDER) * power_of_two(usual);
}

FW_INLINE real times_parts(real factor, exp_parts parts) {
    return scale_widely(multiply_add(factor, parts.fraction, factor), parts.biased);
}

// Lanes that underflow are computed on 0, since some processors are slow to round to zero.
FW_INLINE real unusual_exp_times(real x, real factor) {
    const mask vanishes = x < -exp_limit;
    return times_parts(choose(vanishes, factor * 0, factor),
                       split_exp(choose(vanishes, splat(0), smaller_of(splat(exp_limit), x))));
}

// factor exp(x), which is right even where exp(x) alone would overflow or lose bits.
FW_INLINE real exp_times(real x, real factor) {
    if (RARELY(magnitude(x) > exp_usual))
        return unusual_exp_times(x, factor);
    const exp_parts parts = split_exp(x);
    return multiply_add(factor, parts.fraction, factor) * power_of_two(parts.biased);
}

FW_INLINE real moderate_exp(real x) {
    const exp_parts parts = split_exp(x);
    const real scale = power_of_two(parts.biased);
    return multiply_add(scale, parts.fraction, scale);
}

FW_INLINE real exponential(real x) {
    return RARELY(magnitude(x) > exp_usual) ? unusual_exp_times(x, splat(1)) : moderate_exp(x);
}

FW_INLINE real exponential2(real x) {
    x = limit(x, splat(-exp_limit * 1.5F), splat(exp_limit * 1.5F));
    const real n = round_to_even(x);
    return times_parts(splat(1), split_exp2(n, x - n));
}

// For |x| up to exp_usual. The sign of a zero is lost.
FW_INLINE real parts_minus_one(exp_parts parts) {
    const real scale = power_of_two(parts.biased);
    return multiply_add(scale, parts.fraction, scale - 1);
}

FW_INLINE real moderate_expm1(real x) { return parts_minus_one(split_exp(x)); }

// For a function that levels off as |x| grows, and so hides the rounding of ln(2).
FW_INLINE real saturating_expm1(real x) {
    const real biased = exp_biased(x);
    return parts_minus_one((exp_parts){
        biased, expm1_near_zero(multiply_add(biased - BIASED_ROUNDER, splat((lane)-M_LN2), x))});
}

FW_INLINE real exponential_minus_one(real x) {
    const real result = add_sign(moderate_expm1(larger_of(splat(-40), x)), x);
    const mask large = x > exp_usual;
    return RARELY(large) ? choose(large, unusual_exp_times(x, splat(1)), result) : result;
}

FW_INLINE real hyperbolic_tangent(real x) {
    const real size = smaller_of(splat(BY_TYPE(10, 20)), magnitude(x));
    const real grown = saturating_expm1(size + size);
    return add_sign(grown / (grown + 2), x);
}

FW_INLINE real hyperbolic_sine(real x) {
    const real size = magnitude(x), grown = moderate_expm1(size);
    const real result = 0.5F * (grown + grown / (grown + 1));
    const mask large = size > exp_usual;
    return add_sign(
        RARELY(large) ? choose(large, unusual_exp_times(size, splat(0.5F)), result) : result, x);
}

FW_INLINE real hyperbolic_cosine(real x) {
    const real half = exp_times(magnitude(x), splat(0.5F));
    return half + 0.25F / half;
}
