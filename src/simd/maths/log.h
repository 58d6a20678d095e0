// Logarithms, and the inverse hyperbolic functions.
#pragma once

#include <float.h>

#include "simd/maths/base.h"

typedef __typeof__(BY_TYPE((int32_t)0, (int64_t)0)) signed_lane;
typedef VECTOR_OF(signed_lane) signed_bits;

// 2^exponent (1 + fraction), where |fraction| <= 1/3.
typedef struct {
    real exponent, fraction;
} log_parts;

// For a positive normal number.
FW_INLINE log_parts split_normal(real x) {
    const real_bits one = bits_of(splat(1));
    const real_bits exponent =
        (bits_of(x) + (one - bits_of(splat((lane)(2 / 3.))))) >> FRACTION_BITS;
    return (log_parts){from_bits(exponent + bits_of(splat(ROUNDER))) - (ROUNDER + EXPONENT_BIAS),
                       from_bits(bits_of(x) + one - (exponent << FRACTION_BITS)) - 1};
}

// The logarithms that are not finite come out as the exponent.
OUT_OF_LINE log_parts split_unusual(real x) {
    const mask subnormal = x < BY_TYPE(FLT_MIN, DBL_MIN);
    const log_parts parts = split_normal(choose(subnormal, x * 0x1p64F, x));
    const mask finite = (x > 0) & (x < INFINITY);
    const real special = choose(x == 0, splat(-INFINITY), choose(x > 0, x, splat(NAN)));
    return (log_parts){
        choose(finite, parts.exponent - choose(subnormal, splat(64), splat(0)), special),
        choose(finite, parts.fraction, splat(0))};
}

FW_INLINE mask is_positive_normal(real x) {
    // One signed comparison, after the bits of the least such number are moved to the least
    // integer.
    const lane_bits least = (lane_bits)1 << FRACTION_BITS, sign = ~(~(lane_bits)0 >> 1);
    return (signed_bits)(bits_of(x) + (sign - least)) < (signed_lane)(0 - 2 * least);
}

FW_INLINE log_parts split_log(real x) {
    return RARELY(unless(is_positive_normal(x))) ? split_unusual(x) : split_normal(x);
}

// log(1 + f) - f, for such a fraction.
FW_INLINE real log_excess(real f) {
#ifdef FW_REAL_f32
    static const float log_terms[] = {-0.49999937F, 0.333332F,   -0.2500775F,  0.20011073F,
                                      -0.1641703F,  0.13997135F, -0.15383598F, 0.14020583F};
    return f * f * POLYNOMIAL(f, log_terms);
#else
    // The series of 2 atanh(s), where 2s = f - s f.
    static const double series[] = {2 / 3.,  2 / 5.,  2 / 7.,  2 / 9.,  2 / 11., 2 / 13.,
                                    2 / 15., 2 / 17., 2 / 19., 2 / 21., 2 / 23.};
    const real s = f / (2 + f);
    return s * multiply_add(s * s, POLYNOMIAL(s * s, series), -f);
#endif
}

FW_INLINE real logarithm(real x) {
    const log_parts parts = split_log(x);
    return multiply_add(parts.exponent, splat((lane)M_LN2),
                        parts.fraction + log_excess(parts.fraction));
}

FW_INLINE real scaled_log1p(real f, lane scale) {
    return multiply_add(f, splat(scale), log_excess(f) * scale);
}

FW_INLINE real logarithm2(real x) {
    const log_parts parts = split_log(x);
    return parts.exponent + scaled_log1p(parts.fraction, (lane)M_LOG2E);
}

// log10(2) is split so that powers of ten give whole numbers.
FW_INLINE real logarithm10(real x) {
    const log_parts parts = split_log(x);
    const real low =
        multiply_add(parts.exponent, splat(BY_TYPE(4.6050390e-6F, 3.694239077158930786e-13)),
                     scaled_log1p(parts.fraction, (lane)M_LOG10E));
    return multiply_add(parts.exponent, splat(BY_TYPE(0x1.344p-2F, 0x1.34413509f6p-2)), low);
}

// log(x (1 + correction)), for a correction of about a rounding error.
FW_INLINE real corrected_log(real x, real correction) {
    const log_parts parts = split_log(x);
    const real small =
        log_excess(parts.fraction) + choose(is_nan(correction), splat(0), correction);
    return multiply_add(parts.exponent, splat((lane)M_LN2), parts.fraction + small);
}

// What rounding 1 + x to `sum` lost, relative to it.
FW_INLINE real lost_in_sum(real x, real sum) { return (x - (sum - 1)) / sum; }

FW_INLINE real logarithm_of_one_plus(real x) {
    return add_sign(corrected_log(1 + x, lost_in_sum(x, 1 + x)), choose(x < -1, splat(0), x));
}

// log(x / (1 - x)), which near a half is log1p of a small number.
FW_INLINE real log_odds(real x) {
    const mask low = x < 0.3125F;
    const real ratio = choose(low, x, x + x - 1) / (1 - x), sum = choose(low, ratio, 1 + ratio);
    return corrected_log(sum, choose(low, splat(0), lost_in_sum(ratio, sum)));
}

// log1p(near) for a small size, and otherwise log(2 size), whose square would overflow.
FW_INLINE real inverse_hyperbolic(real size, real near) {
    const mask large = size > 0x1p30F;
    return logarithm_of_one_plus(choose(large, size - 1, near)) +
           choose(large, splat((lane)M_LN2), splat(0));
}

FW_INLINE real inverse_hyperbolic_sine(real x) {
    const real size = magnitude(x), ratio = size / (1 + square_root(multiply_add(x, x, splat(1))));
    return add_sign(inverse_hyperbolic(size, multiply_add(size, ratio, size)), x);
}

FW_INLINE real inverse_hyperbolic_cosine(real x) {
    const real t = x - 1;
    return choose(x < 1, splat(NAN),
                  inverse_hyperbolic(x, t + square_root(multiply_add(t, t, t + t))));
}

FW_INLINE real inverse_hyperbolic_tangent(real x) {
    const real size = magnitude(x), twice = size + size;
    const real ratio = multiply_add(twice, size / (1 - size), twice);
    return add_sign(0.5F * logarithm_of_one_plus(choose(size > 1, splat(NAN), ratio)), x);
}
