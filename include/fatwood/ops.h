// A typed function for each operator. Each is its `out=` form, with the output first: `out` must
// have the result's shape, and may have any strides. To work in place, pass `self` as `out`.
#ifndef FATWOOD_OPS_H
#define FATWOOD_OPS_H

#include "fatwood/tensor.h"
#include "fatwood/threads.h"

// self + weight * (end - self)
FW_API fw_status fw_lerp(const fw_tensor *out, const fw_tensor *self, const fw_tensor *end,
                         const fw_tensor *weight, const fw_runner *runner);
FW_API fw_status fw_lerp_scalar(const fw_tensor *out, const fw_tensor *self, const fw_tensor *end,
                                fw_scalar weight, const fw_runner *runner);

// self + value * tensor1 / tensor2
FW_API fw_status fw_addcdiv(const fw_tensor *out, const fw_tensor *self, const fw_tensor *tensor1,
                            const fw_tensor *tensor2, fw_scalar value, const fw_runner *runner);

// self + value * tensor1 * tensor2
FW_API fw_status fw_addcmul(const fw_tensor *out, const fw_tensor *self, const fw_tensor *tensor1,
                            const fw_tensor *tensor2, fw_scalar value, const fw_runner *runner);

// 1 / (1 + exp(-self))
FW_API fw_status fw_sigmoid(const fw_tensor *out, const fw_tensor *self, const fw_runner *runner);

// grad_output * conj((1 - output) * output)
FW_API fw_status fw_sigmoid_backward(const fw_tensor *grad_input, const fw_tensor *grad_output,
                                     const fw_tensor *output, const fw_runner *runner);

// Nearest resampling of [batch, channels, 1 to 3 axes]. The two tensors give the sizes. `scales`
// is NULL or holds a scale factor per axis, outermost first, as ATen's `scales` arguments do.
FW_API fw_status fw_upsample_nearest1d(const fw_tensor *out, const fw_tensor *self,
                                       const double *scales, const fw_runner *runner);
FW_API fw_status fw_upsample_nearest2d(const fw_tensor *out, const fw_tensor *self,
                                       const double *scales, const fw_runner *runner);
FW_API fw_status fw_upsample_nearest3d(const fw_tensor *out, const fw_tensor *self,
                                       const double *scales, const fw_runner *runner);
FW_API fw_status fw_upsample_nearest_exact1d(const fw_tensor *out, const fw_tensor *self,
                                             const double *scales, const fw_runner *runner);
FW_API fw_status fw_upsample_nearest_exact2d(const fw_tensor *out, const fw_tensor *self,
                                             const double *scales, const fw_runner *runner);
FW_API fw_status fw_upsample_nearest_exact3d(const fw_tensor *out, const fw_tensor *self,
                                             const double *scales, const fw_runner *runner);

FW_API fw_status fw_upsample_nearest1d_backward(const fw_tensor *grad_input,
                                                const fw_tensor *grad_output, const double *scales,
                                                const fw_runner *runner);
FW_API fw_status fw_upsample_nearest2d_backward(const fw_tensor *grad_input,
                                                const fw_tensor *grad_output, const double *scales,
                                                const fw_runner *runner);
FW_API fw_status fw_upsample_nearest3d_backward(const fw_tensor *grad_input,
                                                const fw_tensor *grad_output, const double *scales,
                                                const fw_runner *runner);
FW_API fw_status fw_upsample_nearest_exact1d_backward(const fw_tensor *grad_input,
                                                      const fw_tensor *grad_output,
                                                      const double *scales,
                                                      const fw_runner *runner);
FW_API fw_status fw_upsample_nearest_exact2d_backward(const fw_tensor *grad_input,
                                                      const fw_tensor *grad_output,
                                                      const double *scales,
                                                      const fw_runner *runner);
FW_API fw_status fw_upsample_nearest_exact3d_backward(const fw_tensor *grad_input,
                                                      const fw_tensor *grad_output,
                                                      const double *scales,
                                                      const fw_runner *runner);

#endif
