// Trigonometric functions and their inverses.
#pragma once

#include "simd/maths/base.h"
#include "simd/wide.h"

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
static FW_ON_DEVICE const float pi_parts[] = {0x1.921fb6p1F, -0x1.777a5cp-24F, -0x1.ee59dap-49F};
#else
static FW_ON_DEVICE const double sin_terms[] = {-0.16666666666666666,    0.008333333333330806,
                                                -0.00019841269836543094, 2.755731599143529e-06,
                                                -2.505110882200661e-08,  1.5916480269048027e-10};
static FW_ON_DEVICE const double cos_terms[] = {-0.5,
                                                0.04166666666666663,
                                                -0.0013888888888880287,
                                                2.4801587293316418e-05,
                                                -2.7557315436140146e-07,
                                                2.0875866221528716e-09,
                                                -1.1366796315958257e-11};
static FW_ON_DEVICE const double tan_terms[] = {
    0.3333333333333333,     0.1333333333333284,      0.05396825396883703,   0.02186948850911395,
    0.008863236184824399,   0.003592118515522031,    0.0014559243727080187, 0.0005894471389989799,
    0.00024175646722627235, 8.844825412503811e-05,   5.870726554101638e-05, -1.5352195474115923e-05,
    4.045469772791451e-05,  -2.0417023917622112e-05, 8.983256816420857e-06};
static FW_ON_DEVICE const double asin_terms[] = {
    0.1666666666666665,    0.07500000000020764,  0.044642857103423646,  0.03038194736709848,
    0.02237204763174451,   0.017355259955786323, 0.013929652902326633,  0.011875494382636922,
    0.0078029494773533175, 0.01603551434914882,  -0.010749050339697808, 0.028169218060881414};
static FW_ON_DEVICE const double atan_terms[] = {
    -0.3333333333333333,    0.1999999999999753,    -0.14285714285384132,    0.11111111093490827,
    -0.09090908590891934,   0.07692298971033217,   -0.06666564699289104,    0.05881506877793656,
    -0.052579733342841106,  0.04737749579527779,   -0.04260356632601652,    0.03749486812535247,
    -0.031277189066996385,  0.023696731580048622,  -0.015535152475414177,   0.008368931178450162,
    -0.0034958859739163094, 0.0010496035084968515, -0.00019996189377901382, 1.806195461861215e-05};
static FW_ON_DEVICE const double sinc_terms[] = {
    -1.6449340668482264,    0.8117424252833519,     -0.19075182412194128,   0.026147847813078808,
    -0.0023460809634923995, 0.00014842817816693618, -6.972960555564221e-06, 2.459180384815939e-07};
static FW_ON_DEVICE const double pi_parts[] = {0x1.921fb54442d18p1, 0x1.1a62633145c07p-53,
                                               -0x1.f1976b7ed8fbcp-109};
#endif

// Beyond this, the three parts of pi no longer pin the remainder down.
static const lane trig_usual = BY_TYPE(0x1p16F, 0x1p40);

// |x| = turns pi / 2 + rest, where |rest| is at most about pi / 4.
typedef struct {
    real_bits turns; // Only the low bits count.
    real rest;
} angle_parts;

#ifdef FW_REAL_f32
// Payne and Hanek's reduction. Each part of 1 / (2 pi) has 29 bits, so its product with a float is
// exact in double, and so is that product's fraction. The fractions are summed in two parts, of
// which the coarse one is exact too.
OUT_OF_LINE angle_parts split_large_angle(real size, angle_parts usual) {
    static const double parts[] = {0x1.45f306dp-3,  0x1.9391054p-32,  0x1.4fe13abp-61,
                                   0x1.d1f534dp-90, 0x1.b81b6c5p-119, 0x1.5993c4p-150,
                                   0x1.c820ff2p-177};
    wide turns[WIDES], rests[WIDES];
#pragma GCC unroll 2
    for (int i = 0; i < WIDES; i++) {
        wide coarse = splat_wide(0), fine = coarse;
#pragma GCC unroll 7
        for (size_t k = 0; k < FW_COUNT(parts); k++) {
            const wide product = widen(size, i) * parts[k],
                       fraction = product - round_wide(product);
            const wide high = fraction + 0x1.8p8 - 0x1.8p8;
            coarse += high;
            fine += fraction - high;
        }
        turns[i] = round_wide(coarse * 4);
        rests[i] = (coarse - turns[i] * 0.25 + fine) * (2 * M_PI);
    }
    const mask large = size > trig_usual;
    return (angle_parts){bits_of(choose(large, narrow(turns) + ROUNDER, from_bits(usual.turns))),
                         choose(large, narrow(rests), usual.rest)};
}
#endif

// Cody and Waite's reduction.
FW_INLINE angle_parts split_angle(real x) {
    real rest = magnitude(x);
    const real rounded = multiply_add(rest, splat((lane)M_2_PI), splat(ROUNDER));
#pragma GCC unroll 3
    for (int i = 0; i < 3; i++)
        rest = multiply_add(rounded - ROUNDER, splat(-pi_parts[i] / 2), rest);
    const angle_parts usual = {bits_of(rounded), rest};
#ifdef FW_REAL_f32
    if (RARELY(magnitude(x) > trig_usual))
        return split_large_angle(magnitude(x), usual);
#endif
    return usual;
}

// In float64, large angles are left to libm.
FW_INLINE real patch_large_angles(real result, double (*function)(double), real x) {
    const mask large = magnitude(x) > trig_usual;
    return RARELY(large) && fw_size_of(REAL_DTYPE) > 4 ? patch_lanes(large, result, function, x)
                                                       : result;
}

FW_INLINE real turned_sine(real_bits turns, real rest) {
    const real cosine = multiply_add(rest * rest, POLYNOMIAL(rest * rest, cos_terms), splat(1));
    return flip_sign(choose((turns & 1) == 0, ODD_POLYNOMIAL(rest, sin_terms), cosine),
                     from_bits(turns << (8 * sizeof(lane) - 2)));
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
