// The arithmetic of each pointwise operator, over `real` (simd/real.h). `x` holds the operator's
// tensor arguments and then its scalar ones. Operations come in PyTorch's order, so that overflow
// and special values come out the same.
#pragma once

#include "simd/real.h"

FW_INLINE real addcmul(const real *x) {
    const real self = x[0], tensor1 = x[1], tensor2 = x[2], value = x[3];
    return multiply_add(multiply(value, tensor1), tensor2, self);
}

#ifndef REAL_IS_INTEGER
FW_INLINE real addcdiv(const real *x) {
    const real self = x[0], tensor1 = x[1], tensor2 = x[2], value = x[3];
    return self + divide(multiply(value, tensor1), tensor2);
}

// Stepping from the nearer end makes both ends exact.
FW_INLINE real lerp(const real *x) {
    const real self = x[0], end = x[1], weight = x[2];
    const mask near_self = magnitude(weight) < 0.5F;
    return multiply_add(choose(near_self, weight, weight - 1), end - self,
                        choose(near_self, self, end));
}

FW_INLINE real sigmoid_backward(const real *x) {
    const real grad_output = x[0], output = conjugate(x[1]);
    return multiply(multiply(grad_output, 1 - output), output);
}
#endif

#ifdef REAL_IS_FLOAT
#include "simd/exp.h"

// exp(-|self|) cannot overflow, so small results keep their precision.
FW_INLINE real sigmoid(const real *x) {
    const real self = x[0], decay = exponential(-magnitude(self));
    return choose(self < 0, decay, splat(1)) / (1 + decay);
}
#endif
