// The exponential of a float `real`, over its whole range, subnormal results included.
#pragma once

#include "simd/real.h"

// ln(2) is split so that a multiple of the high part is exact. The degree of the Taylor series
// leaves less than a tenth of an ULP on [-ln(2) / 2, ln(2) / 2].
#ifdef FW_REAL_f32
enum { FRACTION_BITS = 23, EXPONENT_BIAS = 127, EXP_DEGREE = 7 };
static const lane exp_underflow = -104, exp_overflow = 89;
static const lane ln2_high = 0x1.62e4p-1F, ln2_low = 0x1.7f7d1cp-20F;
#else
enum { FRACTION_BITS = 52, EXPONENT_BIAS = 1023, EXP_DEGREE = 13 };
static const lane exp_underflow = -746, exp_overflow = 710;
static const lane ln2_high = 0x1.62e42feep-1, ln2_low = 0x1.a39ef35793c76p-33;
#endif

FW_INLINE real exp_near_zero(real x) {
    static const double factorials[] = {
        1, 1, 2, 6, 24, 120, 720, 5040, 40320, 362880, 3628800, 39916800, 479001600, 6227020800};
    real sum = splat((lane)(1 / factorials[EXP_DEGREE]));
#pragma GCC unroll 13
    for (int k = EXP_DEGREE - 1; k >= 0; k--)
        sum = multiply_add(sum, x, splat((lane)(1 / factorials[k])));
    return sum;
}

FW_INLINE real exponential(real x) {
    // Lanes that underflow are computed on 0, since some processors are slow to round to zero.
    const mask vanishes = x < splat(exp_underflow);
    x = choose(vanishes, splat(0), choose(x > splat(exp_overflow), splat(exp_overflow), x));

    // x = n ln(2) + r. Adding `rounder` leaves the integer n in the low bits.
    const real rounder = splat((lane)((lane_bits)3 << (FRACTION_BITS - 1)));
    const real rounded = multiply_add(x, splat((lane)M_LOG2E), rounder), n = rounded - rounder;
    const real r = multiply_add(n, splat(-ln2_low), multiply_add(n, splat(-ln2_high), x));

    // 2^n as two factors, each of which is a normal number.
    const real_bits exponents =
        bits_of(rounded) - (bits_of(rounder) - 2 * (lane_bits)EXPONENT_BIAS);
    const real_bits half = exponents >> 1;
    const real result = exp_near_zero(r) * from_bits(half << FRACTION_BITS) *
                        from_bits((exponents - half) << FRACTION_BITS);
    return choose(vanishes, splat(0), result);
}
