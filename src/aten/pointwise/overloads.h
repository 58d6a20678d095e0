// The ways in which table.h writes overloads. Each makes one or two of these tuples:
//
//   (functional name, in-place name, out= name, the out argument's name, resizing, parameters...)
#pragma once

// clang-format off
#define SELF FW_TENSOR(self)
#define OTHER FW_TENSOR(other)
#define TARGET FW_TENSOR(target)
#define GRAD FW_TENSOR(grad_output)

#define FORMS(functional, in_place, out_form, ...) (functional, in_place, out_form, "out", FW_RESIZES_NATURALLY, __VA_ARGS__)
#define COPIED(functional, in_place, out_form, ...) (functional, in_place, out_form, "out", FW_COPIES_RESULT, __VA_ARGS__)
#define INTERNAL(name, ...) FORMS(FW_INTERNAL #name, NULL, NULL, __VA_ARGS__)

#define USUAL(name, ...) FORMS(#name, #name "_", #name ".out", __VA_ARGS__)
#define UNARY(name) USUAL(name, SELF)
#define PURE(name, ...) FORMS(#name, NULL, #name ".out", __VA_ARGS__)
#define BACKWARD(name, ...) (#name "_backward", NULL, #name "_backward.grad_input", "grad_input", FW_RESIZES_NATURALLY, GRAD, __VA_ARGS__)

#define SUFFIXED(name, suffix, ...) FORMS(#name "." #suffix, #name "_." #suffix, #name "." #suffix "_out", __VA_ARGS__)
#define BINARY(name) SUFFIXED(name, Tensor, SELF, OTHER), SUFFIXED(name, Scalar, SELF, FW_OPERAND(other))
#define SHIFT(name) SUFFIXED(name, Tensor, SELF, OTHER), SUFFIXED(name, Tensor_Scalar, SELF, FW_OPERAND(other))
#define REFLECTED(name) COPIED(#name ".Scalar_Tensor", NULL, #name ".Scalar_Tensor_out", FW_OPERAND(self), OTHER)
#define ARITHMETIC(name, ...)                                                                      \
    FORMS(#name ".Tensor", #name "_.Tensor", #name ".out", SELF, OTHER, __VA_ARGS__),              \
    COPIED(#name ".Scalar", #name "_.Scalar", #name ".Scalar_out", SELF, FW_OPERAND(other), __VA_ARGS__)

// ROWS(rules, tuples...) gives the includer's ROW(rules, the fields of a tuple...) for each.
#define UNWRAP(...) __VA_ARGS__
#define APPLY(macro, ...) macro(__VA_ARGS__)
#define ROWS_1(rules, tuple) APPLY(ROW, rules, UNWRAP tuple)
#define ROWS_2(rules, tuple, ...) ROWS_1(rules, tuple) ROWS_1(rules, __VA_ARGS__)
#define ROWS_3(rules, tuple, ...) ROWS_1(rules, tuple) ROWS_2(rules, __VA_ARGS__)
#define FOURTH(a, b, c, d, ...) d
#define ROWS(rules, ...) FOURTH(__VA_ARGS__, ROWS_3, ROWS_2, ROWS_1, )(rules, __VA_ARGS__)
// clang-format on
