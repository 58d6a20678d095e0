// Formulas for each element's part of a loss, and of its gradient.
#ifdef FORMULA // For table.h.
FORMULA(squared_error, 2, 0, FLOATS, 0)
FORMULA(squared_error_backward, 3, 1, FLOATS, 0)
FORMULA(smooth_error, 2, 1, FLOATS, COSTLY)
FORMULA(smooth_error_backward, 3, 2, FLOATS, COSTLY)
FORMULA(binary_entropy, 3, 0, FLOATS, COSTLY)
FORMULA(binary_entropy_backward, 4, 1, FLOATS, COSTLY)
FORMULA(is_no_probability, 2, 0, FLOATS, FINDS_FAULT)
#elif !defined(FW_FORMULAS_LOSSES_H)
#define FW_FORMULAS_LOSSES_H

#include "simd/formulas/arithmetic.h"

#ifdef REAL_IS_FLOAT
FW_INLINE real squared_error(real self, real target) { return square(self - target); }

FW_INLINE real squared_error_backward(real self, real target, real grad_output, real norm) {
    return 2 * norm * (self - target) * grad_output;
}

FW_INLINE real smooth_error(real self, real target, real beta) {
    const real size = magnitude(self - target);
    return choose(size < beta, 0.5F * size * size / beta, size - 0.5F * beta);
}

FW_INLINE real smooth_error_backward(real self, real target, real grad_output, real norm,
                                     real beta) {
    const real error = self - target;
    return norm * grad_output *
           choose(error <= -beta, splat(-1), choose(error >= beta, splat(1), error / beta));
}

FW_INLINE real is_no_probability(real self, real target) {
    return truth(unless((self >= 0) & (self <= 1) & (target >= 0) & (target <= 1)));
}

FW_INLINE real binary_entropy(real self, real target, real weight) {
    const real floor = splat(-100);
    return weight * ((target - 1) * larger_of(floor, logarithm_of_one_plus(-self)) -
                     target * larger_of(floor, logarithm(self)));
}

FW_INLINE real binary_entropy_backward(real self, real target, real grad_output, real weight,
                                       real norm) {
    return grad_output * (self - target) / larger_of(splat(1e-12F), (1 - self) * self) * weight *
           norm;
}
#endif
#endif
