// Formulas for activation functions and their backwards.
#ifdef FORMULA // For table.h.
FORMULA(relu, 1, 0, REALS, EXACT)
FORMULA(add_relu, 2, 1, REALS, 0)
FORMULA(threshold, 1, 2, REALS, 0)
FORMULA(threshold_backward, 2, 1, REALS, EXACT)
FORMULA(leaky_relu, 1, 1, FLOATS, 0)
FORMULA(leaky_relu_backward, 2, 1, FLOATS, 0)
FORMULA(leaky_relu, 2, 0, FLOATS, 0)
FORMULA(leaky_relu_backward, 3, 0, FLOATS, COSTLY)
FORMULA(prelu_weight_backward, 2, 0, FLOATS, COSTLY)
FORMULA(elu, 1, 3, FLOATS, COSTLY | BRIEF)
FORMULA(elu_backward, 2, 3, FLOATS, COSTLY)
FORMULA(elu_result_backward, 2, 3, FLOATS, COSTLY)
FORMULA(sigmoid, 1, 0, FLOATS, COSTLY)
FORMULA(sigmoid_backward, 2, 0, INEXACT, 0)
FORMULA(tanh_backward, 2, 0, FLOATS, 0)
FORMULA(gelu, 1, 0, FLOATS, COSTLY | LIBM_IN_DOUBLE)
FORMULA(gelu_backward, 2, 0, FLOATS, COSTLY | LIBM_IN_DOUBLE)
FORMULA(gelu_tanh, 1, 0, FLOATS, COSTLY)
FORMULA(gelu_tanh_backward, 2, 0, FLOATS, COSTLY)
FORMULA(silu, 1, 0, FLOATS, COSTLY)
FORMULA(silu_backward, 2, 0, FLOATS, COSTLY)
FORMULA(mish, 1, 0, FLOATS, COSTLY)
FORMULA(mish_backward, 2, 0, FLOATS, COSTLY)
FORMULA(glu, 2, 0, FLOATS, COSTLY)
FORMULA(glu_gate_backward, 3, 0, FLOATS, COSTLY)
FORMULA(softplus, 1, 2, FLOATS, COSTLY)
FORMULA(softplus_backward, 2, 2, FLOATS, COSTLY)
FORMULA(log_sigmoid, 1, 0, FLOATS, COSTLY)
FORMULA(decay, 1, 0, FLOATS, COSTLY | BRIEF)
FORMULA(log_sigmoid_backward, 3, 0, FLOATS, COSTLY)
FORMULA(hardtanh_backward, 2, 2, FLOATS, EXACT)
FORMULA(hardsigmoid, 1, 0, FLOATS, COSTLY | BRIEF)
FORMULA(hardsigmoid_backward, 2, 0, FLOATS, 0)
FORMULA(hardswish, 1, 0, FLOATS, COSTLY | BRIEF)
FORMULA(hardswish_backward, 2, 0, FLOATS, COSTLY)
FORMULA(hardshrink, 1, 1, FLOATS, EXACT | ROUNDS_SCALARS)
FORMULA(softshrink, 1, 1, FLOATS, 0)
FORMULA(shrink_backward, 2, 1, FLOATS, EXACT | ROUNDS_SCALARS)
FORMULA(dropout_backward, 2, 1, FLOATS, 0)
#elif !defined(FW_FORMULAS_ACTIVATIONS_H)
#define FW_FORMULAS_ACTIVATIONS_H

#include "simd/formulas/arithmetic.h"

#ifndef REAL_IS_INTEGER
FW_INLINE real sigmoid_backward(real grad_output, real output) {
    return grad_output * (1 - output) * output;
}
#endif

FW_INLINE real relu(real self) { return larger_of(splat(0), self); }
FW_INLINE real add_relu(real self, real other, real alpha) { return relu(add(self, other, alpha)); }
FW_INLINE real threshold(real self, real bound, real value) {
    return choose(self <= bound, value, self);
}

FW_INLINE real threshold_backward(real self, real grad_output, real bound) {
    return choose(self <= bound, splat(0), grad_output);
}

#ifdef REAL_IS_FLOAT
// exp(-|x|) cannot overflow, so what is made of it keeps its precision on both sides.
FW_INLINE real decay(real x) { return exponential(-magnitude(x)); }

FW_INLINE real times_sigmoid(real factor, real x, real decayed) {
    return choose(x < 0, factor * decayed, factor) / (1 + decayed);
}

FW_INLINE real sigmoid_slope(real decayed) { return decayed / square(1 + decayed); }

FW_INLINE real sigmoid(real self) { return times_sigmoid(splat(1), self, decay(self)); }
FW_INLINE real glu(real value, real gate) { return times_sigmoid(value, gate, decay(gate)); }
FW_INLINE real silu(real self) { return glu(self, self); }

FW_INLINE real glu_gate_backward(real grad_output, real value, real gate) {
    return sigmoid_slope(decay(gate)) * value * grad_output;
}

// The slope of x sigmoid(gate), where `lever` is x times the gate's slope.
FW_INLINE real gated_slope(real gate, real lever) {
    const real decayed = decay(gate), larger = 1 / (1 + decayed), smaller = decayed * larger;
    return multiply_add(lever, larger * smaller, choose(gate < 0, smaller, larger));
}

FW_INLINE real silu_backward(real grad_output, real self) {
    return grad_output * gated_slope(self, self);
}

FW_INLINE real tanh_backward(real grad_output, real output) {
    return grad_output * multiply_add(-output, output, splat(1));
}

// As in PyTorch it is NaN at minus infinity, and its slope is NaN at both infinities.
FW_INLINE real gelu(real self) {
    const normal_point point = normal_below(self);
    return add_sign(multiply_add(-point.factor, point.size_part, self - smaller_of(splat(0), self)),
                    self);
}

FW_INLINE real gelu_backward(real grad_output, real self) {
    const normal_point point = normal_below(self);
    const real below =
        multiply_add(-smaller_of(splat(40), magnitude(self)), point.density, point.tail);
    return grad_output * multiply_add(self, splat(0), choose(self > 0, 1 - below, below));
}

// 1 + tanh(u) is 2 sigmoid(2u), which does not cancel. This is 2u, or with a weight of 3 its lever.
FW_INLINE real gelu_gate(real x, double weight) {
    const double scale = M_2_SQRTPI * M_SQRT2;
    return x * multiply_add(x * x, splat((lane)(weight * scale * 0.044715)), splat((lane)scale));
}

FW_INLINE real gelu_tanh(real self) { return glu(self, gelu_gate(self, 1)); }

// Beyond 40 the slope is 0 or 1, and a larger lever could overflow. It is NaN at the infinities.
FW_INLINE real gelu_tanh_backward(real grad_output, real self) {
    const real x = multiply_add(self, splat(0), limit(self, splat(-40), splat(40)));
    return grad_output * gated_slope(gelu_gate(x, 1), gelu_gate(x, 3));
}

// With e = exp(x) and n = e (e + 2), tanh(softplus(x)) is n / (n + 2). From 20 on that is 1.
FW_INLINE real mish(real self) {
    const real e = exponential(smaller_of(splat(20), self)), n = multiply_add(e, e, e + e);
    // One step of refinement takes out the rounding of the sum and of the quotient.
    const real inverse = 1 / (n + 2), rough = n * inverse;
    return self *
           multiply_add(multiply_add(-rough, n, multiply_add(rough, splat(-2), n)), inverse, rough);
}

FW_INLINE real mish_backward(real grad_output, real self) {
    const real e = exponential(smaller_of(splat(20), self)), n = multiply_add(e, e, e + e);
    const real slope = choose(self > 20, splat(0), 4 * multiply_add(e, e, e) / (n + 2));
    return grad_output * (multiply_add(self, slope, n) / (n + 2));
}

FW_INLINE real softplus(real self, real beta, real bound) {
    const real x = self * beta;
    return choose(x > bound, self, (relu(x) + logarithm_of_one_plus(decay(x))) / beta);
}

FW_INLINE real softplus_backward(real grad_output, real self, real beta, real bound) {
    return choose(self * beta > bound, grad_output, glu(grad_output, self * beta));
}

FW_INLINE real log_sigmoid(real self) {
    return smaller_of(splat(0), self) - logarithm_of_one_plus(decay(self));
}

FW_INLINE real log_sigmoid_backward(real grad_output, real self, real buffer) {
    return choose(self < 0, grad_output, grad_output * buffer) / (1 + buffer);
}

FW_INLINE real elu(real self, real alpha, real scale, real input_scale) {
    // This way round, the short path has no jump, which the long one can afford.
    if (!RARELY(self < 0))
        return self * scale;
    return choose(self < 0, exponential_minus_one(self * input_scale) * (alpha * scale),
                  self * scale);
}

FW_INLINE real elu_backward(real grad_output, real self, real alpha, real scale, real input_scale) {
    const real x = smaller_of(splat(0), self) * input_scale;
    const real slope = input_scale * (alpha * scale) * (any(self < 0) ? exponential(x) : x + 1);
    return grad_output * choose(self <= 0, slope, scale);
}

FW_INLINE real elu_result_backward(real grad_output, real result, real alpha, real scale,
                                   real input_scale) {
    return grad_output * choose(result <= 0, input_scale * (result + alpha * scale), scale);
}

FW_INLINE real leaky_relu_backward(real self, real grad_output, real slope) {
    return choose(self > 0, grad_output, grad_output * slope);
}

FW_INLINE real leaky_relu(real self, real slope) { return leaky_relu_backward(self, self, slope); }

FW_INLINE real prelu_weight_backward(real self, real grad_output) {
    return choose(self > 0, splat(0), self * grad_output);
}

FW_INLINE real hardtanh_backward(real grad_output, real self, real min, real max) {
    return choose((self <= min) | (self >= max), splat(0), grad_output);
}

FW_INLINE real hardsigmoid(real self) { return limit(self + 3, splat(0), splat(6)) / 6; }
FW_INLINE real hardswish(real self) { return self * limit(self + 3, splat(0), splat(6)) / 6; }

FW_INLINE real hardsigmoid_backward(real grad_output, real self) {
    return choose(magnitude(self) < 3, grad_output * (lane)(1 / 6.), splat(0));
}

FW_INLINE real hardswish_backward(real grad_output, real self) {
    return choose(self <= -3, splat(0),
                  choose(self < 3, grad_output * (self / 3 + 0.5F), grad_output));
}

FW_INLINE real shrink_backward(real grad_output, real self, real lambd) {
    return choose(magnitude(self) <= lambd, splat(0), grad_output);
}

FW_INLINE real hardshrink(real self, real lambd) { return shrink_backward(self, self, lambd); }

// Adding 0 turns -0 into 0.
FW_INLINE real softshrink(real self, real lambd) {
    return add_sign(relu(magnitude(self) - lambd), self) + 0;
}

FW_INLINE real dropout_backward(real grad_output, real kept, real scale) {
    return grad_output * kept * scale;
}
#endif
#endif
