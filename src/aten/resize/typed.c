// The typed functions of nearest resampling and interpolation.
#include "aten/plan.h"
#include "fatwood/ops.h"

// Calls an out= overload, taking its size arguments from the two tensors. Nearest
// resampling has no `align_corners`.
static fw_status resize(const char *name, int axes, bool backward, const fw_tensor *to,
                        const fw_tensor *from, const bool *align_corners, const double *scales,
                        const fw_runner *runner) {
    const fw_tensor *output = backward ? from : to;
    if (!to || !from)
        return fw_set_error(FW_ERROR_POINTER, "%s: the %s tensor is null", name,
                            to ? "input" : "output");
    if (to->rank != axes + 2)
        return fw_set_error(FW_ERROR_PARAMETER, "%s: `%s` has rank %d, not %d", name,
                            backward ? "grad_input" : "out", to->rank, axes + 2);
    fw_arg args[FW_MAX_PARAMETERS] = {fw_arg_tensor(from), fw_arg_ints(output->sizes + 2, axes)};
    size_t count = 2;
    if (backward)
        args[count++] = fw_arg_ints(to->sizes, to->rank);
    if (align_corners)
        args[count++] = fw_arg_scalar(fw_bool(*align_corners));
    for (int axis = 0; axis < axes; axis++)
        args[count++] = scales ? fw_arg_scalar(fw_float(scales[axis])) : fw_arg_none();
    args[count++] = fw_arg_tensor(to);
    return fw_call(name, args, count, NULL, runner);
}

fw_status fw_upsample_nearest1d(const fw_tensor *out, const fw_tensor *self, const double *scales,
                                const fw_runner *runner) {
    return resize("upsample_nearest1d.out", 1, false, out, self, NULL, scales, runner);
}

fw_status fw_upsample_nearest2d(const fw_tensor *out, const fw_tensor *self, const double *scales,
                                const fw_runner *runner) {
    return resize("upsample_nearest2d.out", 2, false, out, self, NULL, scales, runner);
}

fw_status fw_upsample_nearest3d(const fw_tensor *out, const fw_tensor *self, const double *scales,
                                const fw_runner *runner) {
    return resize("upsample_nearest3d.out", 3, false, out, self, NULL, scales, runner);
}

fw_status fw_upsample_nearest_exact1d(const fw_tensor *out, const fw_tensor *self,
                                      const double *scales, const fw_runner *runner) {
    return resize("_upsample_nearest_exact1d.out", 1, false, out, self, NULL, scales, runner);
}

fw_status fw_upsample_nearest_exact2d(const fw_tensor *out, const fw_tensor *self,
                                      const double *scales, const fw_runner *runner) {
    return resize("_upsample_nearest_exact2d.out", 2, false, out, self, NULL, scales, runner);
}

fw_status fw_upsample_nearest_exact3d(const fw_tensor *out, const fw_tensor *self,
                                      const double *scales, const fw_runner *runner) {
    return resize("_upsample_nearest_exact3d.out", 3, false, out, self, NULL, scales, runner);
}

fw_status fw_upsample_nearest1d_backward(const fw_tensor *grad_input, const fw_tensor *grad_output,
                                         const double *scales, const fw_runner *runner) {
    return resize("upsample_nearest1d_backward.grad_input", 1, true, grad_input, grad_output, NULL,
                  scales, runner);
}

fw_status fw_upsample_nearest2d_backward(const fw_tensor *grad_input, const fw_tensor *grad_output,
                                         const double *scales, const fw_runner *runner) {
    return resize("upsample_nearest2d_backward.grad_input", 2, true, grad_input, grad_output, NULL,
                  scales, runner);
}

fw_status fw_upsample_nearest3d_backward(const fw_tensor *grad_input, const fw_tensor *grad_output,
                                         const double *scales, const fw_runner *runner) {
    return resize("upsample_nearest3d_backward.grad_input", 3, true, grad_input, grad_output, NULL,
                  scales, runner);
}

fw_status fw_upsample_nearest_exact1d_backward(const fw_tensor *grad_input,
                                               const fw_tensor *grad_output, const double *scales,
                                               const fw_runner *runner) {
    return resize("_upsample_nearest_exact1d_backward.grad_input", 1, true, grad_input, grad_output,
                  NULL, scales, runner);
}

fw_status fw_upsample_nearest_exact2d_backward(const fw_tensor *grad_input,
                                               const fw_tensor *grad_output, const double *scales,
                                               const fw_runner *runner) {
    return resize("_upsample_nearest_exact2d_backward.grad_input", 2, true, grad_input, grad_output,
                  NULL, scales, runner);
}

fw_status fw_upsample_nearest_exact3d_backward(const fw_tensor *grad_input,
                                               const fw_tensor *grad_output, const double *scales,
                                               const fw_runner *runner) {
    return resize("_upsample_nearest_exact3d_backward.grad_input", 3, true, grad_input, grad_output,
                  NULL, scales, runner);
}

fw_status fw_upsample_linear1d(const fw_tensor *out, const fw_tensor *self, bool align_corners,
                               const double *scales, const fw_runner *runner) {
    return resize("upsample_linear1d.out", 1, false, out, self, &align_corners, scales, runner);
}

fw_status fw_upsample_bilinear2d(const fw_tensor *out, const fw_tensor *self, bool align_corners,
                                 const double *scales, const fw_runner *runner) {
    return resize("upsample_bilinear2d.out", 2, false, out, self, &align_corners, scales, runner);
}

fw_status fw_upsample_trilinear3d(const fw_tensor *out, const fw_tensor *self, bool align_corners,
                                  const double *scales, const fw_runner *runner) {
    return resize("upsample_trilinear3d.out", 3, false, out, self, &align_corners, scales, runner);
}

fw_status fw_upsample_bicubic2d(const fw_tensor *out, const fw_tensor *self, bool align_corners,
                                const double *scales, const fw_runner *runner) {
    return resize("upsample_bicubic2d.out", 2, false, out, self, &align_corners, scales, runner);
}

fw_status fw_upsample_bilinear2d_aa(const fw_tensor *out, const fw_tensor *self, bool align_corners,
                                    const double *scales, const fw_runner *runner) {
    return resize("_upsample_bilinear2d_aa.out", 2, false, out, self, &align_corners, scales,
                  runner);
}

fw_status fw_upsample_bicubic2d_aa(const fw_tensor *out, const fw_tensor *self, bool align_corners,
                                   const double *scales, const fw_runner *runner) {
    return resize("_upsample_bicubic2d_aa.out", 2, false, out, self, &align_corners, scales,
                  runner);
}

fw_status fw_upsample_linear1d_backward(const fw_tensor *grad_input, const fw_tensor *grad_output,
                                        bool align_corners, const double *scales,
                                        const fw_runner *runner) {
    return resize("upsample_linear1d_backward.grad_input", 1, true, grad_input, grad_output,
                  &align_corners, scales, runner);
}

fw_status fw_upsample_bilinear2d_backward(const fw_tensor *grad_input, const fw_tensor *grad_output,
                                          bool align_corners, const double *scales,
                                          const fw_runner *runner) {
    return resize("upsample_bilinear2d_backward.grad_input", 2, true, grad_input, grad_output,
                  &align_corners, scales, runner);
}

fw_status fw_upsample_trilinear3d_backward(const fw_tensor *grad_input,
                                           const fw_tensor *grad_output, bool align_corners,
                                           const double *scales, const fw_runner *runner) {
    return resize("upsample_trilinear3d_backward.grad_input", 3, true, grad_input, grad_output,
                  &align_corners, scales, runner);
}

fw_status fw_upsample_bicubic2d_backward(const fw_tensor *grad_input, const fw_tensor *grad_output,
                                         bool align_corners, const double *scales,
                                         const fw_runner *runner) {
    return resize("upsample_bicubic2d_backward.grad_input", 2, true, grad_input, grad_output,
                  &align_corners, scales, runner);
}

fw_status fw_upsample_bilinear2d_aa_backward(const fw_tensor *grad_input,
                                             const fw_tensor *grad_output, bool align_corners,
                                             const double *scales, const fw_runner *runner) {
    return resize("_upsample_bilinear2d_aa_backward.grad_input", 2, true, grad_input, grad_output,
                  &align_corners, scales, runner);
}

fw_status fw_upsample_bicubic2d_aa_backward(const fw_tensor *grad_input,
                                            const fw_tensor *grad_output, bool align_corners,
                                            const double *scales, const fw_runner *runner) {
    return resize("_upsample_bicubic2d_aa_backward.grad_input", 2, true, grad_input, grad_output,
                  &align_corners, scales, runner);
}
