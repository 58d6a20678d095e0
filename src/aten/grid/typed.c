// The typed functions of grid sampling.
#include "aten/typed.h"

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
