// The optimizers' arithmetic, in the order of PyTorch's fused kernels. Each updates `x`, one vector
// of each array, by the scalars `c`, and returns the lanes that are faults.
#pragma once

#include "simd/formulas/arithmetic.h"
#include "simd/formulas/optimizer_settings.h"

#ifdef REAL_IS_FLOAT
// By its bits, which keeps the test out of the vector units.
FW_INLINE bool is_set(real scalar) { return LANE(bits_of(scalar), 0) << 1 != 0; }

FW_INLINE real effective_gradient(const real *x, const real *c) {
    const real grad = is_set(c[FW_MAXIMIZES]) ? -x[FW_GRADIENT] : x[FW_GRADIENT];
    return is_set(c[FW_WEIGHT_DECAY]) ? multiply_add(x[FW_PARAMETER], c[FW_WEIGHT_DECAY], grad)
                                      : grad;
}

FW_INLINE mask adam(real *x, int arrays, const real *c) {
    const real grad = effective_gradient(x, c);
    real *average = &x[FW_FIRST_STATE], *square = average + 1;
    *average = lerp(*average, grad, c[FW_INTAKE]);
    real largest = *square = multiply_add(c[FW_REST_OF_BETA2] * grad, grad, *square * c[FW_BETA2]);
    if (arrays > FW_FIRST_STATE + 2)
        largest = square[1] = maximum(square[1], largest);
    const real scale = multiply_add(square_root(largest), c[FW_ROOT_CORRECTION], c[FW_EPS]);
    x[FW_PARAMETER] =
        multiply_add(x[FW_PARAMETER], c[FW_SHRINK], -c[FW_STEP_SIZE] * *average / scale);
    return (mask){0};
}

FW_INLINE mask sgd(real *x, int arrays, const real *c) {
    real grad = effective_gradient(x, c), *buffer = &x[FW_FIRST_STATE];
    if (arrays > FW_FIRST_STATE) {
        *buffer = is_set(c[FW_FIRST_STEP])
                      ? grad
                      : multiply_add(grad, c[FW_INTAKE], *buffer * c[FW_MOMENTUM]);
        grad = is_set(c[FW_NESTEROV]) ? multiply_add(*buffer, c[FW_MOMENTUM], grad) : *buffer;
    }
    x[FW_PARAMETER] = multiply_add(grad, -c[FW_STEP_SIZE], x[FW_PARAMETER]);
    return (mask){0};
}

FW_INLINE mask adagrad(real *x, int arrays, const real *c) {
    const real grad = effective_gradient(x, c), sum = multiply_add(grad, grad, x[arrays - 1]);
    x[arrays - 1] = sum;
    x[FW_PARAMETER] -= c[FW_STEP_SIZE] * grad / (square_root(sum) + c[FW_EPS]);
    return (mask){0};
}

FW_INLINE mask unscale(real *x, int arrays, const real *factor) {
    (void)arrays;
    const mask overflowed = unless(magnitude(*x) < INFINITY);
    *x *= *factor;
    return overflowed;
}
#endif
