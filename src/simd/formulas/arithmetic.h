// Formulas for arithmetic. Operations come in PyTorch's order, so that overflow and special values
// come out the same.
#ifdef FORMULA // For table.h.
FORMULA(add, 2, 1, NUMBERS, 0)
FORMULA(multiply, 2, 0, NUMBERS, 0)
FORMULA(multiply, 1, 1, HALVES, 0)
FORMULA(divide, 2, 0, INEXACT, 0)
FORMULA(divide, 1, 1, HALVES, 0)
FORMULA(divide_truncated, 2, 0, REALS, 0)
FORMULA(divide_truncated, 1, 1, HALVES, 0)
FORMULA(divide_floored, 2, 0, REALS, COSTLY)
FORMULA(divide_floored, 1, 1, HALVES, COSTLY)
FORMULA(floored_remainder, 2, 0, REALS, COSTLY)
FORMULA(truncated_remainder, 2, 0, REALS, COSTLY)
FORMULA(common_divisor, 2, 0, INTEGERS, COSTLY)
FORMULA(has_zero_divisor, 2, 0, INTEGERS, FINDS_FAULT)
FORMULA(power, 2, 0, REALS, COSTLY | LIBM_IN_DOUBLE)
FORMULA(power, 1, 1, REALS, COSTLY | LIBM_IN_DOUBLE)
FORMULA(square, 1, 0, REALS, 0)
FORMULA(cube, 1, 0, FLOATS, 0)
FORMULA(reciprocal_square, 1, 0, FLOATS, 0)
FORMULA(lerp, 2, 1, INEXACT, 0)
FORMULA(lerp, 3, 0, INEXACT, 0)
FORMULA(addcdiv, 3, 1, INEXACT, 0)
FORMULA(addcmul, 3, 1, NUMBERS, 0)
FORMULA(negative, 1, 0, NUMBERS, EXACT)
FORMULA(magnitude, 1, 0, NUMBERS, EXACT | GIVES_PART)
FORMULA(phase, 1, 0, INEXACT, GIVES_PART)
FORMULA(conjugate, 1, 0, COMPLEXES, 0)
FORMULA(from_parts, 2, 0, COMPLEXES, TAKES_PARTS)
FORMULA(polar, 2, 0, COMPLEXES, COSTLY | TAKES_PARTS)
FORMULA(sign, 1, 0, NUMBERS, EXACT)
FORMULA(reciprocal, 1, 0, INEXACT, 0)
FORMULA(square_root, 1, 0, FLOATS, 0)
FORMULA(reciprocal_root, 1, 0, FLOATS, 0)
FORMULA(round_up, 1, 0, FLOATS, EXACT)
FORMULA(round_down, 1, 0, FLOATS, EXACT)
FORMULA(round_to_even, 1, 0, FLOATS, EXACT)
FORMULA(round_towards_zero, 1, 0, FLOATS, EXACT)
FORMULA(round_decimals, 1, 2, FLOATS, COSTLY)
FORMULA(fraction, 1, 0, FLOATS, 0)
FORMULA(maximum, 2, 0, REALS, EXACT)
FORMULA(minimum, 2, 0, REALS, EXACT)
FORMULA(maximum, 1, 1, REALS, EXACT | ROUNDS_SCALARS)
FORMULA(minimum, 1, 1, REALS, EXACT | ROUNDS_SCALARS)
FORMULA(clamp, 1, 2, REALS, EXACT | ROUNDS_SCALARS)
FORMULA(clamp, 3, 0, REALS, EXACT)
FORMULA(nan_to_num, 1, 3, FLOATS, 0)
FORMULA(exponential, 1, 0, INEXACT, COSTLY | BRIEF)
FORMULA(exponential2, 1, 0, FLOATS, COSTLY | BRIEF)
FORMULA(exponential_minus_one, 1, 0, FLOATS, COSTLY | BRIEF)
FORMULA(logarithm, 1, 0, FLOATS, COSTLY)
FORMULA(logarithm2, 1, 0, FLOATS, COSTLY)
FORMULA(logarithm10, 1, 0, FLOATS, COSTLY)
FORMULA(logarithm_of_one_plus, 1, 0, FLOATS, COSTLY)
FORMULA(hyperbolic_sine, 1, 0, FLOATS, COSTLY)
FORMULA(hyperbolic_cosine, 1, 0, FLOATS, COSTLY)
FORMULA(hyperbolic_tangent, 1, 0, FLOATS, COSTLY)
FORMULA(inverse_hyperbolic_sine, 1, 0, FLOATS, COSTLY)
FORMULA(inverse_hyperbolic_cosine, 1, 0, FLOATS, COSTLY)
FORMULA(inverse_hyperbolic_tangent, 1, 0, FLOATS, COSTLY)
FORMULA(sine, 1, 0, FLOATS, COSTLY)
FORMULA(cosine, 1, 0, FLOATS, COSTLY)
FORMULA(tangent, 1, 0, FLOATS, COSTLY)
FORMULA(normalised_sinc, 1, 0, FLOATS, COSTLY)
FORMULA(arc_sine, 1, 0, FLOATS, COSTLY)
FORMULA(arc_cosine, 1, 0, FLOATS, COSTLY)
FORMULA(arc_tangent, 1, 0, FLOATS, COSTLY)
FORMULA(arc_tangent2, 2, 0, FLOATS, COSTLY)
FORMULA(error_function, 1, 0, FLOATS, COSTLY | LIBM_IN_DOUBLE)
FORMULA(complementary_error_function, 1, 0, FLOATS, COSTLY | LIBM_IN_DOUBLE)
FORMULA(inverse_error_function, 1, 0, FLOATS, COSTLY | LIBM_IN_DOUBLE)
FORMULA(logaddexp, 2, 0, FLOATS, COSTLY)
FORMULA(logaddexp2, 2, 0, FLOATS, COSTLY)
FORMULA(xlogy, 2, 0, FLOATS, COSTLY)
FORMULA(logit, 1, 1, FLOATS, COSTLY)
FORMULA(logit_backward, 2, 2, FLOATS, COSTLY)
FORMULA(identity, 1, 0, BITS, 0)
FORMULA(power_of_magnitude, 1, 1, FLOATS, COSTLY | LIBM_IN_DOUBLE)
#elif !defined(FW_FORMULAS_ARITHMETIC_H)
#define FW_FORMULAS_ARITHMETIC_H

#include "simd/real.h"

FW_INLINE real identity(real self) { return self; }

FW_INLINE real addcmul(real self, real tensor1, real tensor2, real value) {
    return multiply_add(multiply(value, tensor1), tensor2, self);
}

#ifndef REAL_IS_INTEGER
FW_INLINE real addcdiv(real self, real tensor1, real tensor2, real value) {
    return self + divide(multiply(value, tensor1), tensor2);
}

// Stepping from the nearer end makes both ends exact.
FW_INLINE real lerp(real self, real end, real weight) {
    const mask near_self = magnitude(weight) < 0.5F;
    return multiply_add(choose(near_self, weight, weight - 1), end - self,
                        choose(near_self, self, end));
}
#endif

FW_INLINE mask is_negative(real x) { return x < splat(0); }

FW_INLINE real add(real self, real other, real alpha) { return multiply_add(alpha, other, self); }
FW_INLINE real negative(real self) { return (real)-self; }
FW_INLINE real square(real self) { return multiply(self, self); }

FW_INLINE real sign(real self) {
    return choose(self > 0, splat(1), choose(is_negative(self), splat((lane)-1), splat(0)));
}

FW_INLINE real clamp(real self, real min, real max) { return minimum(maximum(self, min), max); }

// Whether a truncated division that left `rest` has stopped above the floor.
FW_INLINE mask is_above_floor(real rest, real other) {
    return (rest != 0) & (is_negative(rest) ^ is_negative(other));
}

#ifdef REAL_IS_INTEGER
FW_INLINE real magnitude(real self) { return choose(is_negative(self), negative(self), self); }

FW_INLINE real has_zero_divisor(real self, real other) {
    (void)self;
    return truth(other == 0);
}

// Floats hold small enough integers exactly, and have a vector division.
FW_INLINE real divide_lanes(real self, real other) {
#if VECTOR_BYTES && defined(FW_REAL_i64)
    typedef VECTOR_OF(double) doubles;
    const doubles offset = 0x1.8p52 - (doubles){0};
    if (!any((((self + (INT64_C(1) << 50)) | (other + (INT64_C(1) << 50))) & -(INT64_C(1) << 51)) !=
             0)) {
        const doubles quotient =
            ((doubles)(self + (real)offset) - offset) / ((doubles)(other + (real)offset) - offset);
        return (real)(round_f64(quotient, TOWARDS_ZERO) + offset) - (real)offset;
    }
    return self / other;
#elif VECTOR_BYTES && defined(FW_REAL_i32)
    typedef double doubles __attribute__((vector_size(2 * VECTOR_BYTES)));
    return __builtin_convertvector(
        __builtin_convertvector(self, doubles) / __builtin_convertvector(other, doubles), real);
#else
    lane above[LANES], below[LANES];
    memcpy(above, &self, sizeof self);
    memcpy(below, &other, sizeof other);
#pragma GCC unroll 1
    for (int i = 0; i < LANES; i++)
        above[i] = sizeof(lane) > 2 ? (lane)(above[i] / below[i])
                                    : (lane)(int32_t)((float)above[i] / (float)below[i]);
    memcpy(&self, above, sizeof self);
    return self;
#endif
}

// The least value over -1 wraps round, where the instruction would trap. As it is out of line, the
// divisor that it tests is the one that it uses, even if another thread writes to the tensor.
static __attribute__((noinline)) real divide_truncated(real self, real other) {
    const mask flips = is_negative(other) & (other == splat((lane)-1));
    const real quotient = divide_lanes(self, choose(flips | (other == 0), splat(1), other));
    return choose(flips, negative(quotient), quotient);
}

FW_INLINE real truncated_remainder(real self, real other) {
    return (real)(self - divide_truncated(self, other) * other);
}

// Euclid's algorithm. A lane that is done has a divisor of 0.
FW_INLINE real common_divisor(real self, real other) {
    for (self = magnitude(self), other = magnitude(other); any(other != 0);) {
        const mask done = other == 0;
        const real rest = choose(done, other, truncated_remainder(self, other));
        self = choose(done, self, other);
        other = rest;
    }
    return self;
}

FW_INLINE real divide_floored(real self, real other) {
    const real quotient = divide_truncated(self, other);
    return choose(is_above_floor((real)(self - quotient * other), other), (real)(quotient - 1),
                  quotient);
}

// With a negative exponent only 1 and -1 give more than 0.
FW_INLINE real power(real self, real exponent) {
    const mask inverse = is_negative(exponent);
    real result = choose(inverse & (magnitude(self) != 1), splat(0), splat(1));
    for (exponent = choose(inverse, exponent & 1, exponent); any(exponent > 0); exponent >>= 1) {
        result = choose((exponent & 1) != 0, multiply(result, self), result);
        self = square(self);
    }
    return result;
}
#endif

#ifdef REAL_IS_FLOAT
#include "simd/maths/erf.h"
#include "simd/maths/pow.h"
#include "simd/maths/trig.h"

FW_INLINE real phase(real self) {
    return choose(is_nan(self), self, choose(self < 0, splat((lane)M_PI), splat(0)));
}

FW_INLINE real reciprocal(real self) { return 1 / self; }
FW_INLINE real reciprocal_root(real self) { return 1 / square_root(self); }
FW_INLINE real reciprocal_square(real self) { return 1 / (self * self); }
FW_INLINE real cube(real self) { return self * self * self; }
FW_INLINE real fraction(real self) { return self - round_towards_zero(self); }
FW_INLINE real divide_truncated(real self, real other) { return round_towards_zero(self / other); }

// Python's way: the division is of a multiple of `other`, and so is whole but for rounding.
FW_INLINE real divide_floored(real self, real other) {
    const real rest = truncated_remainder(self, other), plain = self / other;
    const real nearly =
        (self - rest) / other - choose(is_above_floor(rest, other), splat(1), splat(0));
    const real below = round_down(nearly), whole = choose(nearly - below > 0.5F, below + 1, below);
    return choose(other == 0, plain, choose(nearly == 0, add_sign(splat(0), plain), whole));
}

// One of the two powers of ten is 1.
FW_INLINE real round_decimals(real self, real up, real down) {
    return round_to_even(self * up / down) * down / up;
}

FW_INLINE real nan_to_num(real self, real nan, real posinf, real neginf) {
    return choose(is_nan(self), nan,
                  choose(self == INFINITY, posinf, choose(self == -INFINITY, neginf, self)));
}

FW_INLINE real power_of_magnitude(real self, real exponent) {
    return power(magnitude(self), exponent);
}

// Two infinities of one sign have no difference.
FW_INLINE real minus_distance(real a, real b) {
    return choose(a == b, splat(0), -magnitude(a - b));
}

FW_INLINE real logaddexp(real self, real other) {
    return maximum(self, other) + logarithm_of_one_plus(exponential(minus_distance(self, other)));
}

FW_INLINE real logaddexp2(real self, real other) {
    return multiply_add(logarithm_of_one_plus(exponential2(minus_distance(self, other))),
                        splat((lane)M_LOG2E), maximum(self, other));
}

FW_INLINE real xlogy(real self, real other) {
    return choose((self == 0) & unless(is_nan(other)), splat(0), self * logarithm(other));
}

// Nothing is clamped if `eps` is NaN.
FW_INLINE real logit(real self, real eps) {
    return log_odds(choose(self < eps, eps, choose(self > 1 - eps, 1 - eps, self)));
}

FW_INLINE real logit_backward(real grad_output, real self, real eps, real outside) {
    return choose((self < eps) | (self > 1 - eps), outside, grad_output / (self * (1 - self)));
}
#endif

FW_INLINE real floored_remainder(real self, real other) {
    const real rest = truncated_remainder(self, other);
    return choose(is_above_floor(rest, other), (real)(rest + other), rest);
}
#endif
