// The typed functions of pooling.
#include "aten/typed.h"

#define SLIDING(w)                                                                                 \
    fw_arg_ints((w)->kernel_size, (w)->axes),                                                      \
        fw_window_list((w)->stride, (w)->axes, (w)->kernel_size),                                  \
        fw_arg_ints((w)->padding, (w)->axes)
#define MAXIMISING(w)                                                                              \
    SLIDING(w), fw_window_list((w)->dilation, (w)->axes, NULL), INTEGER((w)->ceil_mode)
#define AVERAGING(w)                                                                               \
    SLIDING(w), INTEGER((w)->ceil_mode), INTEGER((w)->count_include_pad),                          \
        (w)->divisor_override ? INTEGER((w)->divisor_override) : fw_arg_none()

static fw_status check_window(const char *function, const fw_window *window, bool average) {
    if (!window)
        return fw_refuse_null(function, "window");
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
                         fw_last_sizes(out, axes), TENSOR(out), TENSOR(indices));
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
                         fw_last_sizes(out, axes), TENSOR(out));
}

fw_status fw_adaptive_avg_pool_backward(const fw_tensor *grad_input, const fw_tensor *grad_output,
                                        int axes, const fw_runner *runner) {
    return CALL_FOR_AXES("_adaptive_avg_pool", "_backward.out", 2, axes, runner,
                         TENSOR(grad_output), TENSOR(grad_input), TENSOR(grad_input));
}
