// The grid sampling operators: their table, their conditions and their results.
#include "aten/arguments.h"
#include "aten/lowering.h"
#include "base/layout.h"
#include "engines/resample/resample.h"

// Counted from `input`.
enum { GRID = 1, INTERPOLATION_MODE, PADDING_MODE, ALIGN_CORNERS, OUTPUT_MASK };

// `first` is the index of `input`. Gives the shape of the forward's output.
static fw_status check_sampling(fw_plan *plan, const fw_arg *args, int first, fw_tensor *output) {
    const int axes = *(const int *)plan->overload->op->details, rank = axes + 2;
    const fw_tensor *input = &plan->tensors[first], *grid = &plan->tensors[first + GRID];
    FW_TRY(fw_check_rank(plan, first, rank, rank));
    FW_TRY(fw_check_rank(plan, first + GRID, rank, rank));
    FW_TRY(fw_check_not_empty(plan, first, 2));
    fw_copy_shape(output, grid);
    output->sizes[0] = input->sizes[0];
    output->sizes[rank - 1] = axes;
    FW_TRY(fw_check_shape(plan, first + GRID, output));

    // Given an unknown mode, PyTorch returns memory that it has not written.
    int64_t mode = 0, padding = 0;
    plan->raises = FW_EXCEPTION_RUNTIME;
    FW_TRY(fw_take_int(plan, args, first + INTERPOLATION_MODE, 0, FW_SAMPLE_CUBIC, &mode));
    FW_TRY(fw_take_int(plan, args, first + PADDING_MODE, 0, FW_PAD_REFLECTION, &padding));
    if (mode == FW_SAMPLE_CUBIC && axes == 3 && plan->context->torch_release < 215)
        return FW_REFUSE(plan, FW_ERROR_NOT_SUPPORTED,
                         "cubic sampling of a volume needs PyTorch %s", "2.15");
    FW_TRY(fw_check_dtype(plan, first, FW_FLOATS));
    FW_TRY(fw_check_dtype(plan, first + GRID, 1 << input->dtype));
    *(fw_grid_sampling *)plan->state =
        (fw_grid_sampling){axes, (fw_sample_mode)mode, (fw_sample_padding)padding,
                           args[first + ALIGN_CORNERS].as.scalar.integer != 0};
    output->sizes[1] = input->sizes[1];
    for (int axis = 0; axis < axes; axis++)
        output->sizes[2 + axis] = grid->sizes[1 + axis];
    return FW_OK;
}

static fw_status infer_forward(fw_plan *plan, const fw_arg *args) {
    FW_TRY(check_sampling(plan, args, 0, &plan->tensors[2]));
    fw_set_contiguous_strides(&plan->tensors[2]);
    return FW_OK;
}

// As in PyTorch, the mask can decline only the input's gradient.
static fw_status infer_backward(fw_plan *plan, const fw_arg *args) {
    fw_tensor output, *results = &plan->tensors[3];
    int64_t wanted[2];
    FW_TRY(check_sampling(plan, args, 1, &output));
    FW_TRY(fw_take_ints(plan, args, 1 + OUTPUT_MASK, (fw_list_rule){2, 0, 1, false}, wanted));
    plan->raises = FW_EXCEPTION_VALUE;
    FW_TRY(fw_check_shape(plan, 0, &output));
    FW_TRY(fw_check_dtype(plan, 0, 1 << output.dtype));
    for (int i = 0; i < 2; i++)
        fw_copy_shape(&results[i], &plan->tensors[1 + i]);
    if (!wanted[0]) {
        results[0].sizes[0] = 0;
        results[0].flags = FW_TENSOR_ABSENT;
    }
    for (int i = 0; i < 2; i++)
        fw_set_contiguous_strides(&results[i]);
    return FW_OK;
}

static fw_status lower_forward(fw_plan *plan) {
    return fw_add_node(plan, fw_schedule_grid, plan->state);
}

static fw_status lower_backward(fw_plan *plan) {
    return fw_add_node(plan, fw_schedule_grid_backward, plan->state);
}

static const fw_driver forward = {.state_size = sizeof(fw_grid_sampling),
                                  .dtypes = fw_takes_floats,
                                  .infer = infer_forward,
                                  .lower = lower_forward};

static const fw_driver backward = {.state_size = sizeof(fw_grid_sampling),
                                   .dtypes = fw_takes_floats,
                                   .infer = infer_backward,
                                   .lower = lower_backward};

#include "aten/grid/operators.ops.h"
