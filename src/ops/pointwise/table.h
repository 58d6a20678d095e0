// The pointwise operators. Whoever includes this defines
//
//   POINTWISE(id, formula, tensors, scalars, domain, names, output, parameters, rules...)
//
// `tensors` and `scalars` count the formula's arguments. `domain` says which dtypes it compiles
// for: FLOATS, INEXACT (complex too) or NUMBERS (integers too). `names` are ATen's functional,
// in-place and out= overloads. `rules` are fields of fw_pointwise_rules.

// clang-format off
POINTWISE(lerp_scalar, lerp, 2, 1, INEXACT, ("lerp.Scalar", "lerp_.Scalar", "lerp.Scalar_out"), out,
          (FW_TENSOR(self), FW_TENSOR(end), FW_SCALAR(weight)), .check = fw_check_lerp)
POINTWISE(lerp_tensor, lerp, 3, 0, INEXACT, ("lerp.Tensor", "lerp_.Tensor", "lerp.Tensor_out"), out,
          (FW_TENSOR(self), FW_TENSOR(end), FW_TENSOR(weight)), .check = fw_check_lerp)
POINTWISE(addcdiv, addcdiv, 3, 1, INEXACT, ("addcdiv", "addcdiv_", "addcdiv.out"), out,
          (FW_TENSOR(self), FW_TENSOR(tensor1), FW_TENSOR(tensor2), FW_SCALAR(value)),
          .check = fw_check_addcdiv)
POINTWISE(addcmul, addcmul, 3, 1, NUMBERS, ("addcmul", "addcmul_", "addcmul.out"), out,
          (FW_TENSOR(self), FW_TENSOR(tensor1), FW_TENSOR(tensor2), FW_SCALAR(value)), )
POINTWISE(sigmoid, sigmoid, 1, 0, FLOATS, ("sigmoid", "sigmoid_", "sigmoid.out"), out,
          (FW_TENSOR(self)), .integers_to_float = true, .costly = true)
POINTWISE(sigmoid_backward, sigmoid_backward, 2, 0, INEXACT,
          ("sigmoid_backward", NULL, "sigmoid_backward.grad_input"), grad_input,
          (FW_TENSOR(grad_output), FW_TENSOR(output)), )
// clang-format on
