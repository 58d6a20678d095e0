// The _foreach_ operators.
#include "aten/lists/lists.h"

// clang-format off
#define UNWRAP(...) __VA_ARGS__
#define ROW(functional, in_place, out_form, rules, ...)                                            \
    {{functional, in_place, out_form}, {__VA_ARGS__}, {"out"}, &fw_list_driver,                    \
     &(const fw_list_rules){.inner = UNWRAP rules}, FW_COPIES_RESULT}
#define PLAIN(name, inner, ...)                                                                    \
    ROW("_foreach_" #name, "_foreach_" #name "_", "_foreach_" #name ".out", (inner), __VA_ARGS__)
#define FOREACH(name, suffix, rules, ...)                                                          \
    ROW("_foreach_" #name "." #suffix, "_foreach_" #name "_." #suffix,                             \
        "_foreach_" #name "." #suffix "_out", rules, FW_TENSORS(self), __VA_ARGS__)

// With one scalar, with a list of them, and with a list of tensors.
#define BINARY(name, by_scalar, by_tensor, ...)                                                    \
    FOREACH(name, Scalar, by_scalar, FW_SCALAR(scalar)),                                           \
    FOREACH(name, ScalarList, by_scalar, FW_SCALARS(scalars)),                                     \
    FOREACH(name, List, (by_tensor), FW_TENSORS(other), __VA_ARGS__)
#define TERNARY(name)                                                                              \
    FOREACH(name, Scalar, (#name), FW_TENSORS(tensor1), FW_TENSORS(tensor2), FW_SCALAR(value)),    \
    FOREACH(name, ScalarList, (#name), FW_TENSORS(tensor1), FW_TENSORS(tensor2), FW_SCALARS(scalars)), \
    FOREACH(name, Tensor, (FW_INTERNAL #name, .each_of_tensor = true), FW_TENSORS(tensor1),        \
            FW_TENSORS(tensor2), FW_TENSOR(scalars))

const fw_operator fw_foreach_operators[] = {
    BINARY(add, ("add.Scalar", .adds_alpha = true), "add.Tensor", FW_SCALAR(alpha)),
    BINARY(sub, ("sub.Scalar", .adds_alpha = true), "sub.Tensor", FW_SCALAR(alpha)),
    BINARY(mul, ("mul.Scalar"), "mul.Tensor", ),
    BINARY(div, ("div.Scalar"), "div.Tensor", ),
    BINARY(pow, ("pow.Tensor_Scalar"), "pow.Tensor_Tensor", ),
    BINARY(maximum, ("clamp_min"), "clamp_min.Tensor", ),
    BINARY(minimum, ("clamp_max"), "clamp_max.Tensor", ),
    BINARY(clamp_min, ("clamp_min"), "clamp_min.Tensor", ),
    BINARY(clamp_max, ("clamp_max"), "clamp_max.Tensor", ),
    FOREACH(add, Tensor, ("add.Tensor", .one_of_tensor = true), FW_TENSOR(other), FW_SCALAR(alpha)),
    FOREACH(mul, Tensor, ("mul.Tensor", .one_of_tensor = true), FW_TENSOR(other)),
    FOREACH(div, Tensor, ("div.Tensor", .one_of_tensor = true), FW_TENSOR(other)),
    ROW("_foreach_pow.ScalarAndTensor", NULL, NULL, ("pow.Scalar"), FW_SCALAR(self), FW_TENSORS(exponent)),
    FOREACH(lerp, Scalar, ("lerp.Scalar"), FW_TENSORS(tensors1), FW_SCALAR(weight)),
    FOREACH(lerp, ScalarList, ("lerp.Scalar"), FW_TENSORS(tensors1), FW_SCALARS(weight)),
    FOREACH(lerp, List, ("lerp.Tensor"), FW_TENSORS(tensors1), FW_TENSORS(weights)),
    TERNARY(addcdiv),
    TERNARY(addcmul),
    PLAIN(sqrt, "sqrt", FW_TENSORS(self)),
    PLAIN(neg, "neg", FW_TENSORS(self)),
    PLAIN(abs, "abs", FW_TENSORS(self)),
    PLAIN(reciprocal, "reciprocal", FW_TENSORS(self)),
    PLAIN(sign, "sign", FW_TENSORS(self)),
    PLAIN(zero, "zero", FW_TENSORS(self)),
    PLAIN(copy, FW_INTERNAL "copy", FW_TENSORS(self), FW_TENSORS(src), FW_INTEGER(non_blocking)),
    ROW("_foreach_norm.Scalar", NULL, "_foreach_norm.Scalar_out", (FW_INTERNAL "norm"),
        FW_TENSORS(self), FW_SCALAR(ord), FW_OPTIONAL_DTYPE(dtype)),
    {.driver = NULL},
};
// clang-format on
