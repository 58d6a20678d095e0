// The formulas on complex numbers, whose real and imaginary parts are in separate vectors. There is
// a complex_<formula> for each row of table.h whose domain has them.
#pragma once

#include <complex.h>

#include "simd/formulas/logic.h"

typedef struct {
    real re, im;
} number;

FW_INLINE number from_real(real x) { return (number){x, splat(0)}; }
FW_INLINE number complex_sum(number a, number b) { return (number){a.re + b.re, a.im + b.im}; }
FW_INLINE number difference(number a, number b) { return (number){a.re - b.re, a.im - b.im}; }

FW_INLINE number choose_number(mask m, number a, number b) {
    return (number){choose(m, a.re, b.re), choose(m, a.im, b.im)};
}

FW_INLINE number complex_identity(number self) { return self; }
FW_INLINE number complex_negative(number self) { return (number){-self.re, -self.im}; }
FW_INLINE number complex_conjugate(number self) { return (number){self.re, -self.im}; }

// Unlike C's, this product and this quotient do not recover infinities from NaNs. Nor do PyTorch's.
FW_INLINE number complex_multiply(number a, number b) {
    return (number){a.re * b.re - a.im * b.im, a.re * b.im + a.im * b.re};
}

// Smith's method: scaling by the divisor's larger part keeps its square from overflowing.
FW_INLINE number complex_divide(number a, number b) {
    const mask steep = magnitude(b.im) > magnitude(b.re), by_zero = (b.re == 0) & (b.im == 0);
    const number above = choose_number(steep, (number){a.im, -a.re}, a),
                 below = choose_number(steep, (number){b.im, -b.re}, b);
    const real ratio = below.im / below.re,
               scale = choose(by_zero, splat(0), below.re + below.im * ratio);
    const number scaled = choose_number(
        by_zero, a, (number){above.re + above.im * ratio, above.im - above.re * ratio});
    return (number){scaled.re / scale, scaled.im / scale};
}

FW_INLINE number complex_reciprocal(number self) {
    return complex_divide(from_real(splat(1)), self);
}

FW_INLINE number complex_add(number self, number other, number alpha) {
    return complex_sum(self, complex_multiply(alpha, other));
}

FW_INLINE number complex_addcmul(number self, number tensor1, number tensor2, number value) {
    return complex_add(self, tensor2, complex_multiply(value, tensor1));
}

FW_INLINE number complex_addcdiv(number self, number tensor1, number tensor2, number value) {
    return complex_sum(self, complex_divide(complex_multiply(value, tensor1), tensor2));
}

FW_INLINE number complex_lerp(number self, number end, number weight) {
    const mask near_self = square(weight.re) + square(weight.im) < 0.25F;
    return complex_add(choose_number(near_self, self, end), difference(end, self),
                       (number){choose(near_self, weight.re, weight.re - 1), weight.im});
}

FW_INLINE number complex_sigmoid_backward(number grad_output, number output) {
    const number y = complex_conjugate(output);
    return complex_multiply(complex_multiply(grad_output, (number){1 - y.re, -y.im}), y);
}

// libm takes the lanes whose squares overflow or lose bits.
FW_INLINE number complex_magnitude(number self) {
    const real squares = multiply_add(self.re, self.re, square(self.im)),
               usual = square_root(squares);
    const mask safe =
        (squares < BY_TYPE(0x1p126F, 0x1p1022)) &
        ((squares > BY_TYPE(0x1p-100F, 0x1p-960)) | ((self.re == 0) & (self.im == 0)));
    return from_real(RARELY(unless(safe))
                         ? patch_lane_pairs(unless(safe), usual, hypot, self.re, self.im)
                         : usual);
}

FW_INLINE number complex_phase(number self) { return from_real(arc_tangent2(self.im, self.re)); }

FW_INLINE number complex_sign(number self) {
    const real size = complex_magnitude(self).re;
    return choose_number(size == 0, from_real(splat(0)), (number){self.re / size, self.im / size});
}

FW_INLINE number complex_from_parts(number re, number im) { return (number){re.re, im.re}; }

FW_INLINE number complex_polar(number size, number angle) {
    return (number){size.re * cosine(angle.re), size.re * sine(angle.re)};
}

static double real_of_exp(double re, double im) { return creal(cexp(__builtin_complex(re, im))); }
static double imag_of_exp(double re, double im) { return cimag(cexp(__builtin_complex(re, im))); }

// libm takes the lanes that are not finite, or whose magnitude overflows where a part may not.
FW_INLINE number complex_exponential(number self) {
    const number usual = complex_polar(from_real(exponential(self.re)), from_real(self.im));
    const mask modest = magnitude(self.re) < BY_TYPE(87.0F, 708.0),
               finite = magnitude(self.im) < INFINITY, odd = unless(modest & finite);
    if (!RARELY(odd))
        return usual;
    return (number){patch_lane_pairs(odd, usual.re, real_of_exp, self.re, self.im),
                    patch_lane_pairs(odd, usual.im, imag_of_exp, self.re, self.im)};
}

FW_INLINE number complex_equal(number self, number other) {
    return from_real(truth((self.re == other.re) & (self.im == other.im)));
}

FW_INLINE number complex_unequal(number self, number other) {
    return from_real(truth((self.re != other.re) | (self.im != other.im)));
}

FW_INLINE number complex_where(number condition, number self, number other) {
    return choose_number(bits_of(condition.re) == 0, other, self);
}

FW_INLINE number complex_masked_fill(number self, number masked, number value) {
    return complex_where(masked, value, self);
}
