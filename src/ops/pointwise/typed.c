// The typed functions of the pointwise operators.
#include "core/util.h"
#include "fatwood/call.h"
#include "fatwood/ops.h"

#define TENSOR fw_arg_tensor
#define SCALAR fw_arg_scalar

fw_status fw_lerp(const fw_tensor *out, const fw_tensor *self, const fw_tensor *end,
                  const fw_tensor *weight, const fw_runner *runner) {
    const fw_arg args[] = {TENSOR(self), TENSOR(end), TENSOR(weight), TENSOR(out)};
    return fw_call("lerp.Tensor_out", args, FW_COUNT(args), NULL, runner);
}

fw_status fw_lerp_scalar(const fw_tensor *out, const fw_tensor *self, const fw_tensor *end,
                         fw_scalar weight, const fw_runner *runner) {
    const fw_arg args[] = {TENSOR(self), TENSOR(end), SCALAR(weight), TENSOR(out)};
    return fw_call("lerp.Scalar_out", args, FW_COUNT(args), NULL, runner);
}

fw_status fw_addcdiv(const fw_tensor *out, const fw_tensor *self, const fw_tensor *tensor1,
                     const fw_tensor *tensor2, fw_scalar value, const fw_runner *runner) {
    const fw_arg args[] = {TENSOR(self), TENSOR(tensor1), TENSOR(tensor2), SCALAR(value),
                           TENSOR(out)};
    return fw_call("addcdiv.out", args, FW_COUNT(args), NULL, runner);
}

fw_status fw_addcmul(const fw_tensor *out, const fw_tensor *self, const fw_tensor *tensor1,
                     const fw_tensor *tensor2, fw_scalar value, const fw_runner *runner) {
    const fw_arg args[] = {TENSOR(self), TENSOR(tensor1), TENSOR(tensor2), SCALAR(value),
                           TENSOR(out)};
    return fw_call("addcmul.out", args, FW_COUNT(args), NULL, runner);
}

fw_status fw_sigmoid(const fw_tensor *out, const fw_tensor *self, const fw_runner *runner) {
    const fw_arg args[] = {TENSOR(self), TENSOR(out)};
    return fw_call("sigmoid.out", args, FW_COUNT(args), NULL, runner);
}

fw_status fw_sigmoid_backward(const fw_tensor *grad_input, const fw_tensor *grad_output,
                              const fw_tensor *output, const fw_runner *runner) {
    const fw_arg args[] = {TENSOR(grad_output), TENSOR(output), TENSOR(grad_input)};
    return fw_call("sigmoid_backward.grad_input", args, FW_COUNT(args), NULL, runner);
}
