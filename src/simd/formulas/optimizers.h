// The optimizers' arithmetic, in the order of PyTorch's fused kernels.
#pragma once

#include "simd/formulas/arithmetic.h"
#include "simd/formulas/optimizer_settings.h"

typedef struct {
    real grad_scale, weight_decay, shrink, step_size, eps, momentum, intake, beta2, rest_of_beta2,
        root_correction;
} constants;

// Each rule updates x, one vector of each array, given the gradient that counts.
FW_INLINE void adam(const fw_update *update, const constants *c, real *x, real grad) {
    real *average = &x[FW_FIRST_STATE], *square = average + 1, *largest = average + 2;
    *average = lerp(*average, grad, c->intake);
    *square = multiply_add(c->rest_of_beta2 * grad, grad, *square * c->beta2);
    *largest = update->arrays > FW_FIRST_STATE + 2 ? maximum(*largest, *square) : *square;
    const real scale = multiply_add(square_root(*largest), c->root_correction, c->eps);
    x[FW_PARAMETER] = multiply_add(x[FW_PARAMETER], c->shrink, -c->step_size * *average / scale);
}

FW_INLINE void sgd(const fw_update *update, const constants *c, real *x, real grad) {
    real *buffer = &x[FW_FIRST_STATE];
    if (update->arrays > FW_FIRST_STATE) {
        *buffer = update->first_step ? grad : multiply_add(grad, c->intake, *buffer * c->momentum);
        grad = update->nesterov ? multiply_add(*buffer, c->momentum, grad) : *buffer;
    }
    x[FW_PARAMETER] = multiply_add(grad, -c->step_size, x[FW_PARAMETER]);
}

FW_INLINE void adagrad(const constants *c, real *x, real grad) {
    x[FW_FIRST_STATE] = multiply_add(grad, grad, x[FW_FIRST_STATE]);
    x[FW_PARAMETER] -= c->step_size * grad / (square_root(x[FW_FIRST_STATE]) + c->eps);
}

FW_INLINE mask step(fw_update_rule rule, const fw_update *update, const constants *c, real *x) {
    if (rule == FW_UNSCALE) {
        const mask overflowed = unless(magnitude(x[FW_PARAMETER]) < INFINITY);
        x[FW_PARAMETER] *= c->grad_scale;
        return overflowed;
    }
    if (update->unscales)
        x[FW_GRADIENT] /= c->grad_scale;
    real grad = update->maximizes ? -x[FW_GRADIENT] : x[FW_GRADIENT];
    if (update->weight_decay != 0)
        grad = multiply_add(x[FW_PARAMETER], c->weight_decay, grad);
    rule == FW_ADAM  ? adam(update, c, x, grad)
    : rule == FW_SGD ? sgd(update, c, x, grad)
                     : adagrad(c, x, grad);
    return (mask){0};
}

FW_INLINE real constant(double value) { return splat(isnan(value) ? NAN : (lane)value); }

FW_INLINE constants make_constants(const fw_update *update) {
    const constants c = {constant(update->grad_scale), constant(update->weight_decay),
                         constant(update->shrink),     constant(update->step_size),
                         constant(update->eps),        constant(update->momentum),
                         constant(update->intake),     constant(update->beta2),
                         constant(1 - update->beta2),  constant(update->root_correction)};
    return c;
}
