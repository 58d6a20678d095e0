// The typed functions of the pointwise operators.
#include "aten/typed.h"

#define SCALAR fw_arg_scalar

fw_status fw_lerp(const fw_tensor *out, const fw_tensor *self, const fw_tensor *end,
                  const fw_tensor *weight, const fw_runner *runner) {
    return CALL("lerp.Tensor_out", runner, TENSOR(self), TENSOR(end), TENSOR(weight), TENSOR(out));
}

fw_status fw_lerp_scalar(const fw_tensor *out, const fw_tensor *self, const fw_tensor *end,
                         fw_scalar weight, const fw_runner *runner) {
    return CALL("lerp.Scalar_out", runner, TENSOR(self), TENSOR(end), SCALAR(weight), TENSOR(out));
}

fw_status fw_addcdiv(const fw_tensor *out, const fw_tensor *self, const fw_tensor *tensor1,
                     const fw_tensor *tensor2, fw_scalar value, const fw_runner *runner) {
    return CALL("addcdiv.out", runner, TENSOR(self), TENSOR(tensor1), TENSOR(tensor2),
                SCALAR(value), TENSOR(out));
}

fw_status fw_addcmul(const fw_tensor *out, const fw_tensor *self, const fw_tensor *tensor1,
                     const fw_tensor *tensor2, fw_scalar value, const fw_runner *runner) {
    return CALL("addcmul.out", runner, TENSOR(self), TENSOR(tensor1), TENSOR(tensor2),
                SCALAR(value), TENSOR(out));
}

fw_status fw_sigmoid(const fw_tensor *out, const fw_tensor *self, const fw_runner *runner) {
    return CALL("sigmoid.out", runner, TENSOR(self), TENSOR(out));
}

fw_status fw_sigmoid_backward(const fw_tensor *grad_input, const fw_tensor *grad_output,
                              const fw_tensor *output, const fw_runner *runner) {
    return CALL("sigmoid_backward.grad_input", runner, TENSOR(grad_output), TENSOR(output),
                TENSOR(grad_input));
}
