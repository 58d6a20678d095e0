// The functions of fatwood/ops.h, which take some of ATen's arguments from their tensors' shapes.
#include "fatwood/ops.h"

#include "base/status.h"
#include "base/util.h"
#include "fatwood/aten.h"

#define TENSOR fw_arg_tensor
#define INTEGER(value) fw_arg_scalar(fw_int(value))

// Calls the overload `name` with the arguments that follow.
#define CALL(name, runner, ...)                                                                    \
    fw_call(name, (fw_arg[]){__VA_ARGS__}, FW_COUNT(((fw_arg[]){__VA_ARGS__})), NULL, runner)

// The same for an overload whose name has the number of `axes` in it, from `least` to 3.
#define CALL_FOR_AXES(prefix, suffix, least, axes, runner, ...)                                    \
    ((axes) < (least) || (axes) > 3                                                                \
         ? fw_set_error(FW_ERROR_VALUE, "%s: there is none for %d axes", prefix, axes)             \
         : CALL(((const char *[]){prefix "1d" suffix, prefix "2d" suffix,                          \
                                  prefix "3d" suffix})[(axes)-1],                                  \
                runner, __VA_ARGS__))

// The sizes of a tensor's last axes. If it has no such thing the list is empty, and is refused.
static fw_arg last_sizes(const fw_tensor *tensor, int axes) {
    const bool has = tensor && tensor->rank >= axes && tensor->rank <= FW_MAX_RANK;
    return has ? fw_arg_ints(tensor->sizes + tensor->rank - axes, axes) : fw_arg_ints(NULL, 0);
}

// One of a window's lists, or `usual` if it is all zeros.
static fw_arg window_list(const int64_t *values, int axes, const int64_t *usual) {
    static const int64_t ones[] = {1, 1, 1};
    const bool zeros = values[0] == 0 && values[1] == 0 && values[2] == 0;
    return fw_arg_ints(!zeros ? values : usual ? usual : ones, axes);
}

static fw_status refuse_null(const char *function, const char *argument) {
    return fw_set_error(FW_ERROR_POINTER, "%s: `%s` is null", function, argument);
}

fw_status fw_lerp(const fw_tensor *out, const fw_tensor *self, const fw_tensor *end,
                  const fw_tensor *weight, const fw_runner *runner) {
    return fw_aten_lerp_Tensor_out(out, self, end, weight, runner);
}

fw_status fw_lerp_scalar(const fw_tensor *out, const fw_tensor *self, const fw_tensor *end,
                         fw_scalar weight, const fw_runner *runner) {
    return fw_aten_lerp_Scalar_out(out, self, end, weight, runner);
}

fw_status fw_addcdiv(const fw_tensor *out, const fw_tensor *self, const fw_tensor *tensor1,
                     const fw_tensor *tensor2, fw_scalar value, const fw_runner *runner) {
    return fw_aten_addcdiv_out(out, self, tensor1, tensor2, value, runner);
}

fw_status fw_addcmul(const fw_tensor *out, const fw_tensor *self, const fw_tensor *tensor1,
                     const fw_tensor *tensor2, fw_scalar value, const fw_runner *runner) {
    return fw_aten_addcmul_out(out, self, tensor1, tensor2, value, runner);
}

fw_status fw_sigmoid(const fw_tensor *out, const fw_tensor *self, const fw_runner *runner) {
    return fw_aten_sigmoid_out(out, self, runner);
}

fw_status fw_sigmoid_backward(const fw_tensor *grad_input, const fw_tensor *grad_output,
                              const fw_tensor *output, const fw_runner *runner) {
    return fw_aten_sigmoid_backward_grad_input(grad_input, grad_output, output, runner);
}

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
    fw_arg args[8] = {fw_arg_tensor(from), fw_arg_ints(output->sizes + 2, axes)};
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

#define RESIZE(name, axes, align_corners)                                                          \
    resize(name ".out", axes, false, out, self, align_corners, scales, runner)
#define RESIZE_BACKWARD(name, axes, align_corners)                                                 \
    resize(name "_backward.grad_input", axes, true, grad_input, grad_output, align_corners,        \
           scales, runner)

fw_status fw_upsample_nearest1d(const fw_tensor *out, const fw_tensor *self, const double *scales,
                                const fw_runner *runner) {
    return RESIZE("upsample_nearest1d", 1, NULL);
}

fw_status fw_upsample_nearest2d(const fw_tensor *out, const fw_tensor *self, const double *scales,
                                const fw_runner *runner) {
    return RESIZE("upsample_nearest2d", 2, NULL);
}

fw_status fw_upsample_nearest3d(const fw_tensor *out, const fw_tensor *self, const double *scales,
                                const fw_runner *runner) {
    return RESIZE("upsample_nearest3d", 3, NULL);
}

fw_status fw_upsample_nearest_exact1d(const fw_tensor *out, const fw_tensor *self,
                                      const double *scales, const fw_runner *runner) {
    return RESIZE("_upsample_nearest_exact1d", 1, NULL);
}

fw_status fw_upsample_nearest_exact2d(const fw_tensor *out, const fw_tensor *self,
                                      const double *scales, const fw_runner *runner) {
    return RESIZE("_upsample_nearest_exact2d", 2, NULL);
}

fw_status fw_upsample_nearest_exact3d(const fw_tensor *out, const fw_tensor *self,
                                      const double *scales, const fw_runner *runner) {
    return RESIZE("_upsample_nearest_exact3d", 3, NULL);
}

fw_status fw_upsample_nearest1d_backward(const fw_tensor *grad_input, const fw_tensor *grad_output,
                                         const double *scales, const fw_runner *runner) {
    return RESIZE_BACKWARD("upsample_nearest1d", 1, NULL);
}

fw_status fw_upsample_nearest2d_backward(const fw_tensor *grad_input, const fw_tensor *grad_output,
                                         const double *scales, const fw_runner *runner) {
    return RESIZE_BACKWARD("upsample_nearest2d", 2, NULL);
}

fw_status fw_upsample_nearest3d_backward(const fw_tensor *grad_input, const fw_tensor *grad_output,
                                         const double *scales, const fw_runner *runner) {
    return RESIZE_BACKWARD("upsample_nearest3d", 3, NULL);
}

fw_status fw_upsample_nearest_exact1d_backward(const fw_tensor *grad_input,
                                               const fw_tensor *grad_output, const double *scales,
                                               const fw_runner *runner) {
    return RESIZE_BACKWARD("_upsample_nearest_exact1d", 1, NULL);
}

fw_status fw_upsample_nearest_exact2d_backward(const fw_tensor *grad_input,
                                               const fw_tensor *grad_output, const double *scales,
                                               const fw_runner *runner) {
    return RESIZE_BACKWARD("_upsample_nearest_exact2d", 2, NULL);
}

fw_status fw_upsample_nearest_exact3d_backward(const fw_tensor *grad_input,
                                               const fw_tensor *grad_output, const double *scales,
                                               const fw_runner *runner) {
    return RESIZE_BACKWARD("_upsample_nearest_exact3d", 3, NULL);
}

fw_status fw_upsample_linear1d(const fw_tensor *out, const fw_tensor *self, bool align_corners,
                               const double *scales, const fw_runner *runner) {
    return RESIZE("upsample_linear1d", 1, &align_corners);
}

fw_status fw_upsample_bilinear2d(const fw_tensor *out, const fw_tensor *self, bool align_corners,
                                 const double *scales, const fw_runner *runner) {
    return RESIZE("upsample_bilinear2d", 2, &align_corners);
}

fw_status fw_upsample_trilinear3d(const fw_tensor *out, const fw_tensor *self, bool align_corners,
                                  const double *scales, const fw_runner *runner) {
    return RESIZE("upsample_trilinear3d", 3, &align_corners);
}

fw_status fw_upsample_bicubic2d(const fw_tensor *out, const fw_tensor *self, bool align_corners,
                                const double *scales, const fw_runner *runner) {
    return RESIZE("upsample_bicubic2d", 2, &align_corners);
}

fw_status fw_upsample_bilinear2d_aa(const fw_tensor *out, const fw_tensor *self, bool align_corners,
                                    const double *scales, const fw_runner *runner) {
    return RESIZE("_upsample_bilinear2d_aa", 2, &align_corners);
}

fw_status fw_upsample_bicubic2d_aa(const fw_tensor *out, const fw_tensor *self, bool align_corners,
                                   const double *scales, const fw_runner *runner) {
    return RESIZE("_upsample_bicubic2d_aa", 2, &align_corners);
}

fw_status fw_upsample_linear1d_backward(const fw_tensor *grad_input, const fw_tensor *grad_output,
                                        bool align_corners, const double *scales,
                                        const fw_runner *runner) {
    return RESIZE_BACKWARD("upsample_linear1d", 1, &align_corners);
}

fw_status fw_upsample_bilinear2d_backward(const fw_tensor *grad_input, const fw_tensor *grad_output,
                                          bool align_corners, const double *scales,
                                          const fw_runner *runner) {
    return RESIZE_BACKWARD("upsample_bilinear2d", 2, &align_corners);
}

fw_status fw_upsample_trilinear3d_backward(const fw_tensor *grad_input,
                                           const fw_tensor *grad_output, bool align_corners,
                                           const double *scales, const fw_runner *runner) {
    return RESIZE_BACKWARD("upsample_trilinear3d", 3, &align_corners);
}

fw_status fw_upsample_bicubic2d_backward(const fw_tensor *grad_input, const fw_tensor *grad_output,
                                         bool align_corners, const double *scales,
                                         const fw_runner *runner) {
    return RESIZE_BACKWARD("upsample_bicubic2d", 2, &align_corners);
}

fw_status fw_upsample_bilinear2d_aa_backward(const fw_tensor *grad_input,
                                             const fw_tensor *grad_output, bool align_corners,
                                             const double *scales, const fw_runner *runner) {
    return RESIZE_BACKWARD("_upsample_bilinear2d_aa", 2, &align_corners);
}

fw_status fw_upsample_bicubic2d_aa_backward(const fw_tensor *grad_input,
                                            const fw_tensor *grad_output, bool align_corners,
                                            const double *scales, const fw_runner *runner) {
    return RESIZE_BACKWARD("_upsample_bicubic2d_aa", 2, &align_corners);
}

#define SAMPLING                                                                                   \
    TENSOR(input), TENSOR(grid), INTEGER(mode), INTEGER(padding), INTEGER(align_corners)

static int axes_of(const fw_tensor *input) { return input && input->rank == 5 ? 3 : 2; }

fw_status fw_grid_sampler(const fw_tensor *out, const fw_tensor *input, const fw_tensor *grid,
                          fw_grid_mode mode, fw_grid_padding padding, bool align_corners,
                          const fw_runner *runner) {
    return CALL_FOR_AXES("grid_sampler_", ".out", 2, axes_of(input), runner, SAMPLING, TENSOR(out));
}

fw_status fw_grid_sampler_backward(const fw_tensor *grad_input, const fw_tensor *grad_grid,
                                   const fw_tensor *grad_output, const fw_tensor *input,
                                   const fw_tensor *grid, fw_grid_mode mode,
                                   fw_grid_padding padding, bool align_corners,
                                   const fw_runner *runner) {
    const fw_tensor absent = {.rank = 1};
    const int64_t mask[] = {grad_input != NULL, true};
    return CALL_FOR_AXES("grid_sampler_", "_backward.out", 2, axes_of(input), runner,
                         TENSOR(grad_output), SAMPLING, fw_arg_ints(mask, 2),
                         TENSOR(grad_input ? grad_input : &absent), TENSOR(grad_grid));
}

#define SLIDING(w)                                                                                 \
    fw_arg_ints((w)->kernel_size, (w)->axes),                                                      \
        window_list((w)->stride, (w)->axes, (w)->kernel_size),                                     \
        fw_arg_ints((w)->padding, (w)->axes)
#define MAXIMISING(w)                                                                              \
    SLIDING(w), window_list((w)->dilation, (w)->axes, NULL), INTEGER((w)->ceil_mode)
#define AVERAGING(w)                                                                               \
    SLIDING(w), INTEGER((w)->ceil_mode), INTEGER((w)->count_include_pad),                          \
        (w)->divisor_override ? INTEGER((w)->divisor_override) : fw_arg_none()

static fw_status check_window(const char *function, const fw_window *window, bool average) {
    if (!window)
        return refuse_null(function, "window");
    for (int axis = 0; average && axis < 3; axis++)
        if ((uint64_t)window->dilation[axis] > 1)
            return fw_set_error(FW_ERROR_VALUE, "%s: an average cannot be dilated", function);
    return FW_OK;
}

fw_status fw_max_pool(const fw_tensor *out, const fw_tensor *indices, const fw_tensor *self,
                      const fw_window *window, const fw_runner *runner) {
    FW_TRY(check_window(__func__, window, false));
    return CALL_FOR_AXES("max_pool", "_with_indices.out", 2, window->axes, runner, TENSOR(self),
                         MAXIMISING(window), TENSOR(out), TENSOR(indices));
}

fw_status fw_max_pool_backward(const fw_tensor *grad_input, const fw_tensor *grad_output,
                               const fw_tensor *indices, const fw_window *window,
                               const fw_runner *runner) {
    FW_TRY(check_window(__func__, window, false));
    return CALL_FOR_AXES("max_pool", "_with_indices_backward.grad_input", 2, window->axes, runner,
                         TENSOR(grad_output), TENSOR(grad_input), MAXIMISING(window),
                         TENSOR(indices), TENSOR(grad_input));
}

fw_status fw_avg_pool(const fw_tensor *out, const fw_tensor *self, const fw_window *window,
                      const fw_runner *runner) {
    FW_TRY(check_window(__func__, window, true));
    return CALL_FOR_AXES("avg_pool", ".out", 2, window->axes, runner, TENSOR(self),
                         AVERAGING(window), TENSOR(out));
}

fw_status fw_avg_pool_backward(const fw_tensor *grad_input, const fw_tensor *grad_output,
                               const fw_window *window, const fw_runner *runner) {
    FW_TRY(check_window(__func__, window, true));
    return CALL_FOR_AXES("avg_pool", "_backward.grad_input", 2, window->axes, runner,
                         TENSOR(grad_output), TENSOR(grad_input), AVERAGING(window),
                         TENSOR(grad_input));
}

fw_status fw_adaptive_max_pool(const fw_tensor *out, const fw_tensor *indices,
                               const fw_tensor *self, int axes, const fw_runner *runner) {
    return CALL_FOR_AXES("adaptive_max_pool", ".out", 2, axes, runner, TENSOR(self),
                         last_sizes(out, axes), TENSOR(out), TENSOR(indices));
}

fw_status fw_adaptive_max_pool_backward(const fw_tensor *grad_input, const fw_tensor *grad_output,
                                        const fw_tensor *indices, int axes,
                                        const fw_runner *runner) {
    return CALL_FOR_AXES("adaptive_max_pool", "_backward.grad_input", 2, axes, runner,
                         TENSOR(grad_output), TENSOR(grad_input), TENSOR(indices),
                         TENSOR(grad_input));
}

fw_status fw_adaptive_avg_pool(const fw_tensor *out, const fw_tensor *self, int axes,
                               const fw_runner *runner) {
    return CALL_FOR_AXES("_adaptive_avg_pool", ".out", 2, axes, runner, TENSOR(self),
                         last_sizes(out, axes), TENSOR(out));
}

fw_status fw_adaptive_avg_pool_backward(const fw_tensor *grad_input, const fw_tensor *grad_output,
                                        int axes, const fw_runner *runner) {
    return CALL_FOR_AXES("_adaptive_avg_pool", "_backward.out", 2, axes, runner,
                         TENSOR(grad_output), TENSOR(grad_input), TENSOR(grad_input));
}

#define PADDING fw_arg_ints(padding, 2 * (size_t)axes)

fw_status fw_reflection_pad(const fw_tensor *out, const fw_tensor *self, int axes,
                            const int64_t *padding, const fw_runner *runner) {
    return CALL_FOR_AXES("reflection_pad", ".out", 1, axes, runner, TENSOR(self), PADDING,
                         TENSOR(out));
}

fw_status fw_reflection_pad_backward(const fw_tensor *grad_input, const fw_tensor *grad_output,
                                     int axes, const int64_t *padding, const fw_runner *runner) {
    return CALL_FOR_AXES("reflection_pad", "_backward.grad_input", 1, axes, runner,
                         TENSOR(grad_output), TENSOR(grad_input), PADDING, TENSOR(grad_input));
}

fw_status fw_replication_pad(const fw_tensor *out, const fw_tensor *self, int axes,
                             const int64_t *padding, const fw_runner *runner) {
    return CALL_FOR_AXES("replication_pad", ".out", 1, axes, runner, TENSOR(self), PADDING,
                         TENSOR(out));
}

fw_status fw_replication_pad_backward(const fw_tensor *grad_input, const fw_tensor *grad_output,
                                      int axes, const int64_t *padding, const fw_runner *runner) {
    return CALL_FOR_AXES("replication_pad", "_backward.grad_input", 1, axes, runner,
                         TENSOR(grad_output), TENSOR(grad_input), PADDING, TENSOR(grad_input));
}

#define WINDOWS(w)                                                                                 \
    fw_arg_ints((w)->kernel_size, (w)->axes), window_list((w)->dilation, 2, NULL),                 \
        fw_arg_ints((w)->padding, 2), window_list((w)->stride, 2, NULL)

fw_status fw_im2col(const fw_tensor *out, const fw_tensor *self, const fw_window *window,
                    const fw_runner *runner) {
    if (!window)
        return refuse_null(__func__, "window");
    return CALL("im2col.out", runner, TENSOR(self), WINDOWS(window), TENSOR(out));
}

fw_status fw_col2im(const fw_tensor *out, const fw_tensor *self, const fw_window *window,
                    const fw_runner *runner) {
    if (!window)
        return refuse_null(__func__, "window");
    return CALL("col2im.out", runner, TENSOR(self), last_sizes(out, 2), WINDOWS(window),
                TENSOR(out));
}

fw_status fw_pixel_shuffle(const fw_tensor *out, const fw_tensor *self, int64_t upscale_factor,
                           const fw_runner *runner) {
    return fw_aten_pixel_shuffle_out(out, self, upscale_factor, runner);
}

fw_status fw_pixel_unshuffle(const fw_tensor *out, const fw_tensor *self, int64_t downscale_factor,
                             const fw_runner *runner) {
    return fw_aten_pixel_unshuffle_out(out, self, downscale_factor, runner);
}

fw_status fw_channel_shuffle(const fw_tensor *out, const fw_tensor *self, int64_t groups,
                             const fw_runner *runner) {
    return fw_aten_channel_shuffle_out(out, self, groups, runner);
}
