// Powers and remainders, with C's special values.
#pragma once

#include "simd/maths/exp.h"
#include "simd/maths/log.h"
#include "simd/wide.h"

#ifdef FW_REAL_f32
// The logarithm and its product with y are in double, since the result magnifies their errors.
FW_INLINE real positive_power(log_parts x, real y) {
    static const double log2_terms[] = {2.885390081835628, 0.9617966220574371, 0.5770923053838365,
                                        0.4112079245032532, 0.34837246395156873};
    wide whole[WIDES], rest[WIDES];
#pragma GCC unroll 2
    for (int i = 0; i < WIDES; i++) {
        const wide f = widen(x.fraction, i), s = f / (f + 2);
        wide sum = splat_wide(log2_terms[FW_COUNT(log2_terms) - 1]);
#pragma GCC unroll 4
        for (int k = FW_COUNT(log2_terms) - 2; k >= 0; k--)
            sum = wide_multiply_add(sum, s * s, splat_wide(log2_terms[k]));
        const wide product = wide_multiply_add(s, sum, widen(x.exponent, i)) * widen(y, i);
        whole[i] = product + 0x1.8p52 - 0x1.8p52;
        rest[i] = product - whole[i];
    }
    const real n = narrow(whole), r = narrow(rest);
    const mask extreme = unless(magnitude(n) < 125);
    if (RARELY(extreme))
        return times_parts(splat(1), split_exp2(limit(n, splat(-200), splat(200)),
                                                choose(magnitude(n) > 200, splat(0), r)));
    const exp_parts parts = split_exp2(n, r);
    const real scale = power_of_two(parts.biased);
    return multiply_add(scale, parts.fraction, scale);
}

OUT_OF_LINE real unusual_power(real x, real y) {
    // Zeros are common, and their logarithm would take two more slow paths.
    const real of_zero = choose(y < 0, splat(INFINITY), choose(y > 0, splat(0), y));
    const real size = choose(x == 0, of_zero,
                             positive_power(split_log(choose(x == 0, splat(1), magnitude(x))), y));
    const mask whole = round_down(y) == y, odd = whole & (round_down(y * 0.5F) * 2 != y);
    const mask has_no_root = (x < 0) & (x > -INFINITY) & unless(whole);
    const mask is_one = (y == 0) | (x == 1) | ((x == -1) & (magnitude(y) == INFINITY));
    return choose(is_one, splat(1),
                  choose(has_no_root, splat(NAN), choose(odd, add_sign(size, x), size)));
}

FW_INLINE real power(real x, real y) {
    return any(unless(is_positive_normal(x) & (magnitude(y) < INFINITY)))
               ? unusual_power(x, y)
               : positive_power(split_normal(x), y);
}
#else
FW_INLINE real power(real x, real y) { return each_lane_pair(pow, x, y); }
#endif

// From here on, a quotient has no room for a fraction.
static const lane long_quotient = BY_TYPE(0x1p23F, 0x1p52);

// Exact, for a quotient below that: the rounded one is then the true one or one more.
FW_INLINE real short_remainder(real size, real divisor) {
    const real rest = multiply_add(-round_down(size / divisor), divisor, size);
    return choose(rest < 0, rest + divisor, rest);
}

// Long division. Each step is by the divisor times a power of two, which keeps its quotient short.
OUT_OF_LINE real long_remainder(real size, real divisor) {
    const lane_bits fraction = ((lane_bits)1 << FRACTION_BITS) - 1;
    const mask finite = size < INFINITY, regular = finite & is_positive_normal(divisor);
    mask far = regular & (size >= divisor * long_quotient);
    for (; any(far); far &= size >= divisor * long_quotient) {
        const real level = from_bits((bits_of(size) & ~fraction) | (bits_of(divisor) & fraction));
        size = choose(far, short_remainder(size, level * (2 / long_quotient)), size);
    }
    const real rest = choose(finite & (divisor == INFINITY), size, short_remainder(size, divisor));
    const mask subnormal = (divisor > 0) & (divisor < BY_TYPE(FLT_MIN, DBL_MIN));
    return RARELY(subnormal) ? patch_lane_pairs(subnormal, rest, fmod, size, divisor) : rest;
}

FW_INLINE real truncated_remainder(real x, real y) {
    const real size = magnitude(x), divisor = magnitude(y);
    const mask hard = (size >= divisor * long_quotient) | (divisor == INFINITY);
    return add_sign(RARELY(hard) ? long_remainder(size, divisor) : short_remainder(size, divisor),
                    x);
}
