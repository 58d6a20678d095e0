// The pointwise operators. Whoever includes this defines
//
//   FORMULA(formula, tensors, scalars, domain, traits)
//   OVERLOADS(formula, tensors, scalars, domain, traits, adapt, overloads...)
//
// and a POINTWISE row is both. `tensors` and `scalars` count the formula's arguments, which are the
// operator's tensors and operands and then its other scalars. `domain` names the dtypes. `traits`
// are in loops.h, `adapt` is in rules.h, and the ways to write `overloads` are in overloads.h.

#define POINTWISE(formula, tensors, scalars, domain, traits, ...)                                  \
    FORMULA(formula, tensors, scalars, domain, traits)                                             \
    OVERLOADS(formula, tensors, scalars, domain, traits, __VA_ARGS__)

// clang-format off

// Arithmetic.
POINTWISE(add, 2, 1, REALS, BOOLS, fw_adapt_add, ARITHMETIC(add, FW_SCALAR(alpha)))
FORMULA(add_bools, 2, 1, BYTES, GIVES_BOOL)
OVERLOADS(add, 2, 1, REALS, 0, fw_adapt_sub, ARITHMETIC(sub, FW_SCALAR(alpha)))
OVERLOADS(add, 2, 1, REALS, SWAPS, fw_adapt_sub,
          COPIED("rsub.Tensor", NULL, "rsub.Tensor_out", SELF, OTHER, FW_SCALAR(alpha)),
          COPIED("rsub.Scalar", NULL, "rsub.Scalar_out", SELF, FW_OPERAND(other), FW_SCALAR(alpha)))
POINTWISE(multiply, 2, 0, REALS, BOOLS, fw_adapt_scaling, ARITHMETIC(mul, ))
FORMULA(multiply, 1, 1, HALVES, 0)
POINTWISE(divide, 2, 0, FLOATS, TO_FLOAT, fw_adapt_scaling, ARITHMETIC(div, ))
FORMULA(divide, 1, 1, HALVES, 0)
POINTWISE(divide_truncated, 2, 0, REALS, 0, fw_adapt_rounded_division,
          FORMS("div.Tensor_mode", "div_.Tensor_mode", "div.out_mode", SELF, OTHER, FW_OPTIONAL_TEXT(rounding_mode)),
          COPIED("div.Scalar_mode", "div_.Scalar_mode", "div.Scalar_mode_out", SELF, FW_OPERAND(other), FW_OPTIONAL_TEXT(rounding_mode)))
FORMULA(divide_truncated, 1, 1, HALVES, 0)
POINTWISE(divide_floored, 2, 0, REALS, COSTLY, fw_adapt_division,
          FORMS("floor_divide", "floor_divide_.Tensor", "floor_divide.out", SELF, OTHER),
          COPIED("floor_divide.Scalar", "floor_divide_.Scalar", "floor_divide.Scalar_out", SELF, FW_OPERAND(other)))
FORMULA(divide_floored, 1, 1, HALVES, COSTLY)
POINTWISE(floored_remainder, 2, 0, REALS, COSTLY, fw_adapt_division, BINARY(remainder), REFLECTED(remainder))
POINTWISE(truncated_remainder, 2, 0, REALS, COSTLY, fw_adapt_division, BINARY(fmod))
FORMULA(has_zero_divisor, 2, 0, INTEGERS, FINDS_FAULT)
POINTWISE(power, 2, 0, REALS, COSTLY | LIBM_IN_DOUBLE, NULL,
          FORMS("pow.Tensor_Tensor", "pow_.Tensor", "pow.Tensor_Tensor_out", SELF, FW_TENSOR(exponent)))
OVERLOADS(power, 2, 0, REALS, CONTIGUOUS, NULL,
          FORMS("pow.Scalar", NULL, "pow.Scalar_out", FW_OPERAND(self), FW_TENSOR(exponent)))
POINTWISE(power, 1, 1, REALS, COSTLY | LIBM_IN_DOUBLE | NO_CAST, fw_adapt_power,
          FORMS("pow.Tensor_Scalar", "pow_.Scalar", "pow.Tensor_Scalar_out", SELF, FW_OPERAND(exponent)))
FORMULA(square, 1, 0, REALS, 0)
FORMULA(cube, 1, 0, FLOATS, 0)
FORMULA(reciprocal_square, 1, 0, FLOATS, 0)
POINTWISE(lerp, 2, 1, INEXACT, 0, fw_adapt_lerp,
          FORMS("lerp.Scalar", "lerp_.Scalar", "lerp.Scalar_out", SELF, FW_TENSOR(end), FW_SCALAR(weight)))
POINTWISE(lerp, 3, 0, INEXACT, 0, fw_adapt_lerp,
          FORMS("lerp.Tensor", "lerp_.Tensor", "lerp.Tensor_out", SELF, FW_TENSOR(end), FW_TENSOR(weight)))
POINTWISE(addcdiv, 3, 1, INEXACT, 0, fw_adapt_addcdiv,
          USUAL(addcdiv, SELF, FW_TENSOR(tensor1), FW_TENSOR(tensor2), FW_SCALAR(value)),
          INTERNAL(addcdiv, SELF, FW_TENSOR(tensor1), FW_TENSOR(tensor2), FW_TENSOR(scalars)))
POINTWISE(addcmul, 3, 1, NUMBERS, 0, NULL,
          USUAL(addcmul, SELF, FW_TENSOR(tensor1), FW_TENSOR(tensor2), FW_SCALAR(value)),
          INTERNAL(addcmul, SELF, FW_TENSOR(tensor1), FW_TENSOR(tensor2), FW_TENSOR(scalars)))
POINTWISE(negative, 1, 0, REALS, EXACT | NO_CAST, NULL, UNARY(neg))
POINTWISE(magnitude, 1, 0, REALS, EXACT | NO_CAST, NULL, UNARY(abs))
POINTWISE(sign, 1, 0, REALS, EXACT | BOOLS | NO_CAST, NULL, UNARY(sign), UNARY(sgn))
POINTWISE(reciprocal, 1, 0, FLOATS, TO_FLOAT, NULL, UNARY(reciprocal))
POINTWISE(square_root, 1, 0, FLOATS, TO_FLOAT, NULL, UNARY(sqrt))
POINTWISE(reciprocal_root, 1, 0, FLOATS, TO_FLOAT, NULL, UNARY(rsqrt))

// Rounding and limiting.
POINTWISE(round_up, 1, 0, FLOATS, EXACT | KEEPS_INTEGERS | NO_CAST, NULL, UNARY(ceil))
POINTWISE(round_down, 1, 0, FLOATS, EXACT | KEEPS_INTEGERS | NO_CAST, NULL, UNARY(floor))
POINTWISE(round_to_even, 1, 0, FLOATS, EXACT | KEEPS_INTEGERS | NO_CAST, NULL, UNARY(round))
POINTWISE(round_towards_zero, 1, 0, FLOATS, EXACT | KEEPS_INTEGERS | NO_CAST, NULL, UNARY(trunc))
POINTWISE(round_decimals, 1, 2, FLOATS, COSTLY | NO_CAST, fw_adapt_decimals,
          FORMS("round.decimals", "round_.decimals", "round.decimals_out", SELF, FW_INTEGER(decimals)))
POINTWISE(fraction, 1, 0, FLOATS, NO_CAST, NULL, UNARY(frac))
POINTWISE(maximum, 2, 0, REALS, EXACT | BOOLS, NULL, PURE(maximum, SELF, OTHER),
          FORMS("clamp_min.Tensor", "clamp_min_.Tensor", "clamp_min.Tensor_out", SELF, FW_TENSOR(min)))
POINTWISE(minimum, 2, 0, REALS, EXACT | BOOLS, NULL, PURE(minimum, SELF, OTHER),
          FORMS("clamp_max.Tensor", "clamp_max_.Tensor", "clamp_max.Tensor_out", SELF, FW_TENSOR(max)))
POINTWISE(maximum, 1, 1, REALS, EXACT | ROUNDS_SCALARS | NO_CAST, fw_adapt_bounds, USUAL(clamp_min, SELF, FW_OPERAND(min)))
POINTWISE(minimum, 1, 1, REALS, EXACT | ROUNDS_SCALARS | NO_CAST, fw_adapt_bounds, USUAL(clamp_max, SELF, FW_OPERAND(max)))
POINTWISE(clamp, 1, 2, REALS, EXACT | ROUNDS_SCALARS | NO_CAST, fw_adapt_clamp,
          USUAL(clamp, SELF, FW_OPTIONAL_OPERAND(min), FW_OPTIONAL_OPERAND(max)))
POINTWISE(clamp, 3, 0, REALS, EXACT, fw_adapt_clamp,
          FORMS("clamp.Tensor", "clamp_.Tensor", "clamp.Tensor_out", SELF, FW_OPTIONAL_TENSOR(min), FW_OPTIONAL_TENSOR(max)))
POINTWISE(nan_to_num, 1, 3, FLOATS, KEEPS_INTEGERS | BOOLS | LIKE_SELF | NO_CAST, fw_adapt_nan_to_num,
          USUAL(nan_to_num, SELF, FW_OPTIONAL_FLOAT(nan), FW_OPTIONAL_FLOAT(posinf), FW_OPTIONAL_FLOAT(neginf)))

// Elementary functions.
POINTWISE(exponential, 1, 0, FLOATS, ELEMENTARY | BRIEF, NULL, UNARY(exp))
POINTWISE(exponential2, 1, 0, FLOATS, ELEMENTARY | BRIEF, NULL, UNARY(exp2))
POINTWISE(exponential_minus_one, 1, 0, FLOATS, ELEMENTARY | BRIEF, NULL, UNARY(expm1))
POINTWISE(logarithm, 1, 0, FLOATS, ELEMENTARY, NULL, UNARY(log))
POINTWISE(logarithm2, 1, 0, FLOATS, ELEMENTARY, NULL, UNARY(log2))
POINTWISE(logarithm10, 1, 0, FLOATS, ELEMENTARY, NULL, UNARY(log10))
POINTWISE(logarithm_of_one_plus, 1, 0, FLOATS, ELEMENTARY, NULL, UNARY(log1p))
POINTWISE(hyperbolic_sine, 1, 0, FLOATS, ELEMENTARY, NULL, UNARY(sinh))
POINTWISE(hyperbolic_cosine, 1, 0, FLOATS, ELEMENTARY, NULL, UNARY(cosh))
POINTWISE(hyperbolic_tangent, 1, 0, FLOATS, ELEMENTARY, NULL, UNARY(tanh))
POINTWISE(inverse_hyperbolic_sine, 1, 0, FLOATS, ELEMENTARY, NULL, UNARY(asinh))
POINTWISE(inverse_hyperbolic_cosine, 1, 0, FLOATS, ELEMENTARY, NULL, UNARY(acosh))
POINTWISE(inverse_hyperbolic_tangent, 1, 0, FLOATS, ELEMENTARY, NULL, UNARY(atanh))
POINTWISE(sine, 1, 0, FLOATS, ELEMENTARY | LIBM_IN_DOUBLE, NULL, UNARY(sin))
POINTWISE(cosine, 1, 0, FLOATS, ELEMENTARY | LIBM_IN_DOUBLE, NULL, UNARY(cos))
POINTWISE(tangent, 1, 0, FLOATS, ELEMENTARY | LIBM_IN_DOUBLE, NULL, UNARY(tan))
POINTWISE(normalised_sinc, 1, 0, FLOATS, ELEMENTARY | LIBM_IN_DOUBLE, NULL, UNARY(sinc))
POINTWISE(arc_sine, 1, 0, FLOATS, ELEMENTARY | LIBM_IN_DOUBLE, NULL, UNARY(asin))
POINTWISE(arc_cosine, 1, 0, FLOATS, ELEMENTARY | LIBM_IN_DOUBLE, NULL, UNARY(acos))
POINTWISE(arc_tangent, 1, 0, FLOATS, ELEMENTARY | LIBM_IN_DOUBLE, NULL, UNARY(atan))
POINTWISE(arc_tangent2, 2, 0, FLOATS, ELEMENTARY | LIBM_IN_DOUBLE, NULL, USUAL(atan2, SELF, OTHER))
POINTWISE(error_function, 1, 0, FLOATS, ELEMENTARY | LIBM_IN_DOUBLE, NULL, UNARY(erf))
POINTWISE(complementary_error_function, 1, 0, FLOATS, ELEMENTARY | LIBM_IN_DOUBLE, NULL, UNARY(erfc))
POINTWISE(inverse_error_function, 1, 0, FLOATS, ELEMENTARY | LIBM_IN_DOUBLE, NULL, UNARY(erfinv))
POINTWISE(logaddexp, 2, 0, FLOATS, COSTLY, NULL, PURE(logaddexp, SELF, OTHER))
POINTWISE(logaddexp2, 2, 0, FLOATS, COSTLY, NULL, PURE(logaddexp2, SELF, OTHER))
POINTWISE(xlogy, 2, 0, FLOATS, ELEMENTARY, NULL,
          FORMS("xlogy.Tensor", "xlogy_.Tensor", "xlogy.OutTensor", SELF, OTHER),
          FORMS("xlogy.Scalar_Other", "xlogy_.Scalar_Other", "xlogy.OutScalar_Other", SELF, FW_OPERAND(other)),
          FORMS("xlogy.Scalar_Self", NULL, "xlogy.OutScalar_Self", FW_OPERAND(self), OTHER))
POINTWISE(logit, 1, 1, FLOATS, ELEMENTARY, fw_adapt_logit, USUAL(logit, SELF, FW_OPTIONAL_FLOAT(eps)))
POINTWISE(logit_backward, 2, 2, FLOATS, COSTLY, fw_adapt_logit, BACKWARD(logit, SELF, FW_OPTIONAL_FLOAT(eps)))

// Comparisons, logic and bits.
POINTWISE(equal, 2, 0, REALS, PREDICATE, NULL, BINARY(eq))
POINTWISE(unequal, 2, 0, REALS, PREDICATE, NULL, BINARY(ne))
POINTWISE(less, 2, 0, REALS, PREDICATE, NULL, BINARY(lt))
POINTWISE(at_most, 2, 0, REALS, PREDICATE, NULL, BINARY(le))
POINTWISE(greater, 2, 0, REALS, PREDICATE, NULL, BINARY(gt))
POINTWISE(at_least, 2, 0, REALS, PREDICATE, NULL, BINARY(ge))
POINTWISE(test_nan, 1, 0, REALS, PREDICATE, NULL, COPIED("isnan", NULL, "isnan.out", SELF))
POINTWISE(test_posinf, 1, 0, REALS, PREDICATE | NO_CAST, NULL, PURE(isposinf, SELF))
POINTWISE(test_neginf, 1, 0, REALS, PREDICATE | NO_CAST, NULL, PURE(isneginf, SELF))
POINTWISE(test_sign, 1, 0, REALS, PREDICATE | NO_CAST, NULL, PURE(signbit, SELF))
POINTWISE(logical_not, 1, 0, REALS, PREDICATE, NULL, UNARY(logical_not))
POINTWISE(logical_and, 2, 0, REALS, PREDICATE, NULL, USUAL(logical_and, SELF, OTHER))
POINTWISE(logical_or, 2, 0, REALS, PREDICATE, NULL, USUAL(logical_or, SELF, OTHER))
POINTWISE(logical_xor, 2, 0, REALS, PREDICATE, NULL, USUAL(logical_xor, SELF, OTHER))
POINTWISE(bitwise_not, 1, 0, INTEGERS, BOOLS | NO_CAST, fw_adapt_bitwise_not, UNARY(bitwise_not))
POINTWISE(bitwise_and, 2, 0, INTEGERS, BOOLS, NULL, BINARY(bitwise_and), REFLECTED(bitwise_and))
POINTWISE(bitwise_or, 2, 0, INTEGERS, BOOLS, NULL, BINARY(bitwise_or), REFLECTED(bitwise_or))
POINTWISE(bitwise_xor, 2, 0, INTEGERS, BOOLS, NULL, BINARY(bitwise_xor), REFLECTED(bitwise_xor))
POINTWISE(shift_left, 2, 0, INTEGERS, 0, NULL, SHIFT(bitwise_left_shift), REFLECTED(bitwise_left_shift))
POINTWISE(shift_right, 2, 0, INTEGERS, 0, NULL, SHIFT(bitwise_right_shift), REFLECTED(bitwise_right_shift))

// Moving elements as they are.
POINTWISE(where, 3, 0, BITS, BOOL_FIRST | NO_CAST, NULL,
          FORMS("where.self", NULL, "where.self_out", FW_TENSOR(condition), SELF, OTHER))
POINTWISE(masked_fill, 2, 1, BITS, BOOL_SECOND | DTYPE_OF_SELF | CONTIGUOUS, NULL,
          COPIED("masked_fill.Scalar", "masked_fill_.Scalar", "masked_fill.Scalar_out", SELF, FW_TENSOR(mask), FW_SCALAR(value)),
          COPIED("masked_fill.Tensor", "masked_fill_.Tensor", "masked_fill.Tensor_out", SELF, FW_TENSOR(mask), FW_TENSOR(value)))
POINTWISE(identity, 1, 0, BITS, LIKE_SELF, fw_adapt_copy,
          FORMS(FW_INTERNAL "copy", "copy_", NULL, FW_UNREAD_TENSOR(self), FW_TENSOR(src), FW_INTEGER(non_blocking)))
OVERLOADS(identity, 1, 0, BITS, LIKE_SELF, fw_adapt_fill,
          COPIED("fill.Scalar", "fill_.Scalar", "fill.Scalar_out", FW_UNREAD_TENSOR(self), FW_OPERAND(value)),
          COPIED("fill.Tensor", "fill_.Tensor", "fill.Tensor_out", FW_UNREAD_TENSOR(self), FW_TENSOR(value)))
FORMULA(is_nonzero, 1, 0, REALS, GIVES_BOOL)

// Activations.
POINTWISE(relu, 1, 0, REALS, EXACT, NULL, COPIED("relu", "relu_", "relu.out", SELF))
POINTWISE(threshold, 1, 2, REALS, 0, NULL, USUAL(threshold, SELF, FW_SCALAR(threshold), FW_SCALAR(value)))
POINTWISE(threshold_backward, 2, 1, REALS, EXACT | SWAPS, NULL, BACKWARD(threshold, SELF, FW_SCALAR(threshold)))
POINTWISE(leaky_relu, 1, 1, FLOATS, NO_CAST, NULL, USUAL(leaky_relu, SELF, FW_SCALAR(negative_slope)))
POINTWISE(leaky_relu_backward, 2, 1, FLOATS, SWAPS, fw_adapt_leaky_relu_backward,
          BACKWARD(leaky_relu, SELF, FW_SCALAR(negative_slope), FW_INTEGER(self_is_result)))
POINTWISE(leaky_relu, 2, 0, FLOATS, SAME_DTYPES | LIKE_SELF, NULL, FORMS("_prelu_kernel", NULL, NULL, SELF, FW_TENSOR(weight)))
POINTWISE(leaky_relu_backward, 3, 0, FLOATS, COSTLY | SAME_DTYPES, NULL, INTERNAL(prelu_backward, SELF, GRAD, FW_TENSOR(weight)))
POINTWISE(prelu_weight_backward, 2, 0, FLOATS, COSTLY | SAME_DTYPES, NULL, INTERNAL(prelu_weight_backward, SELF, GRAD))
POINTWISE(elu, 1, 3, FLOATS, COSTLY | NO_CAST, NULL, USUAL(elu, SELF, FW_SCALAR(alpha), FW_SCALAR(scale), FW_SCALAR(input_scale)))
POINTWISE(elu_backward, 2, 3, FLOATS, COSTLY, fw_adapt_elu_backward,
          BACKWARD(elu, FW_SCALAR(alpha), FW_SCALAR(scale), FW_SCALAR(input_scale), FW_INTEGER(is_result), FW_TENSOR(self_or_result)))
FORMULA(elu_result_backward, 2, 3, FLOATS, COSTLY)
POINTWISE(sigmoid, 1, 0, FLOATS, ELEMENTARY, NULL, UNARY(sigmoid))
POINTWISE(sigmoid_backward, 2, 0, INEXACT, 0, NULL, BACKWARD(sigmoid, FW_TENSOR(output)))
POINTWISE(tanh_backward, 2, 0, FLOATS, 0, NULL, BACKWARD(tanh, FW_TENSOR(output)))
POINTWISE(gelu, 1, 0, FLOATS, COSTLY | LIBM_IN_DOUBLE | NO_CAST, fw_adapt_gelu, USUAL(gelu, SELF, FW_TEXT(approximate)))
POINTWISE(gelu_backward, 2, 0, FLOATS, COSTLY | LIBM_IN_DOUBLE, fw_adapt_gelu, BACKWARD(gelu, SELF, FW_TEXT(approximate)))
FORMULA(gelu_tanh, 1, 0, FLOATS, COSTLY)
FORMULA(gelu_tanh_backward, 2, 0, FLOATS, COSTLY)
POINTWISE(silu, 1, 0, FLOATS, COSTLY | NO_CAST, NULL, UNARY(silu))
POINTWISE(silu_backward, 2, 0, FLOATS, COSTLY, NULL, BACKWARD(silu, SELF))
POINTWISE(mish, 1, 0, FLOATS, COSTLY | NO_CAST, NULL, UNARY(mish))
POINTWISE(mish_backward, 2, 0, FLOATS, COSTLY | SAME_DTYPES, NULL, FORMS("mish_backward", NULL, NULL, GRAD, SELF))
POINTWISE(glu, 2, 0, FLOATS, COSTLY, NULL, INTERNAL(glu, SELF, FW_TENSOR(gate)))
POINTWISE(glu_gate_backward, 3, 0, FLOATS, COSTLY | SAME_DTYPES, NULL, INTERNAL(glu_gate_backward, GRAD, SELF, FW_TENSOR(gate)))
POINTWISE(softplus, 1, 2, FLOATS, COSTLY | NO_CAST, NULL, PURE(softplus, SELF, FW_SCALAR(beta), FW_SCALAR(threshold)))
POINTWISE(softplus_backward, 2, 2, FLOATS, COSTLY, NULL, BACKWARD(softplus, SELF, FW_SCALAR(beta), FW_SCALAR(threshold)))
POINTWISE(log_sigmoid, 1, 0, FLOATS, COSTLY | NO_CAST, NULL, INTERNAL(log_sigmoid, SELF))
POINTWISE(decay, 1, 0, FLOATS, COSTLY | BRIEF | NO_CAST, NULL, INTERNAL(decay, SELF))
POINTWISE(log_sigmoid_backward, 3, 0, FLOATS, COSTLY | SAME_DTYPES | LIKE_SELF, NULL, BACKWARD(log_sigmoid, SELF, FW_TENSOR(buffer)))
OVERLOADS(clamp, 1, 2, REALS, ROUNDS_SCALARS | LIKE_SELF | NO_CAST, fw_adapt_bounds,
          USUAL(hardtanh, SELF, FW_SCALAR(min_val), FW_SCALAR(max_val)))
POINTWISE(hardtanh_backward, 2, 2, FLOATS, EXACT, NULL, BACKWARD(hardtanh, SELF, FW_SCALAR(min_val), FW_SCALAR(max_val)))
POINTWISE(hardsigmoid, 1, 0, FLOATS, COSTLY | BRIEF | NO_CAST, NULL, UNARY(hardsigmoid))
POINTWISE(hardsigmoid_backward, 2, 0, FLOATS, 0, NULL, BACKWARD(hardsigmoid, SELF))
POINTWISE(hardswish, 1, 0, FLOATS, COSTLY | BRIEF | NO_CAST, NULL, UNARY(hardswish))
POINTWISE(hardswish_backward, 2, 0, FLOATS, COSTLY, NULL, COPIED("hardswish_backward", NULL, "hardswish_backward.out", GRAD, SELF))
POINTWISE(hardshrink, 1, 1, FLOATS, EXACT | ROUNDS_SCALARS | NO_CAST, NULL, PURE(hardshrink, SELF, FW_SCALAR(lambd)))
POINTWISE(softshrink, 1, 1, FLOATS, NO_CAST, fw_adapt_softshrink, PURE(softshrink, SELF, FW_SCALAR(lambd)))
POINTWISE(shrink_backward, 2, 1, FLOATS, EXACT | ROUNDS_SCALARS, NULL,
          BACKWARD(hardshrink, SELF, FW_SCALAR(lambd)), BACKWARD(softshrink, SELF, FW_SCALAR(lambd)))
POINTWISE(dropout_backward, 2, 1, FLOATS, TO_FLOAT, NULL,
          COPIED("native_dropout_backward", NULL, "native_dropout_backward.out", GRAD, FW_TENSOR(mask), FW_FLOAT(scale)))

// Parts of losses and reductions.
POINTWISE(squared_error, 2, 0, FLOATS, 0, NULL, INTERNAL(mse_loss, SELF, TARGET))
POINTWISE(squared_error_backward, 3, 1, FLOATS, 0, NULL, INTERNAL(mse_loss_backward, SELF, TARGET, GRAD, FW_FLOAT(norm)))
POINTWISE(smooth_error, 2, 1, FLOATS, COSTLY, NULL, INTERNAL(smooth_l1_loss, SELF, TARGET, FW_FLOAT(beta)))
POINTWISE(smooth_error_backward, 3, 2, FLOATS, COSTLY, NULL,
          INTERNAL(smooth_l1_loss_backward, SELF, TARGET, GRAD, FW_FLOAT(norm), FW_FLOAT(beta)))
POINTWISE(binary_entropy, 3, 0, FLOATS, COSTLY, fw_adapt_binary_entropy, INTERNAL(binary_cross_entropy, SELF, TARGET, FW_TENSOR(weight)))
POINTWISE(binary_entropy_backward, 4, 1, FLOATS, COSTLY, NULL,
          INTERNAL(binary_cross_entropy_backward, SELF, TARGET, GRAD, FW_TENSOR(weight), FW_FLOAT(norm)))
FORMULA(is_no_probability, 2, 0, FLOATS, FINDS_FAULT)
FORMULA(power_of_magnitude, 1, 1, FLOATS, COSTLY | LIBM_IN_DOUBLE)

// clang-format on

#undef POINTWISE
#undef FORMULA
#undef OVERLOADS
