// The typed functions of padding, im2col and col2im.
#include "aten/typed.h"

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
    fw_arg_ints((w)->kernel_size, (w)->axes), fw_window_list((w)->dilation, 2, NULL),              \
        fw_arg_ints((w)->padding, 2), fw_window_list((w)->stride, 2, NULL)

fw_status fw_im2col(const fw_tensor *out, const fw_tensor *self, const fw_window *window,
                    const fw_runner *runner) {
    if (!window)
        return fw_refuse_null(__func__, "window");
    return CALL("im2col.out", runner, TENSOR(self), WINDOWS(window), TENSOR(out));
}

fw_status fw_col2im(const fw_tensor *out, const fw_tensor *self, const fw_window *window,
                    const fw_runner *runner) {
    if (!window)
        return fw_refuse_null(__func__, "window");
    return CALL("col2im.out", runner, TENSOR(self), fw_last_sizes(out, 2), WINDOWS(window),
                TENSOR(out));
}
