// The nearest resampling operators: their table, their conditions and their results.
#include <inttypes.h>

#include "core/dtype.h"
#include "core/layout.h"
#include "ops/nearest/nearest.h"

typedef struct {
    int rank; // Of the tensors.
    bool exact;
} variety;

// The place in [N, C, D, H, W] of an axis of a tensor.
static int full_axis(int axis, int rank) { return axis < 2 ? axis : axis + FW_NEAREST_RANK - rank; }

void fw_nearest_take_strides(const fw_plan *plan, fw_nearest_axis *axes) {
    const fw_tensor *from = &plan->tensors[0], *to = &plan->tensors[1];
    for (int axis = 0; axis < to->rank; axis++) {
        axes[full_axis(axis, to->rank)].from_stride = from->strides[axis] * fw_size_of(to->dtype);
        axes[full_axis(axis, to->rank)].to_stride = to->strides[axis] * fw_size_of(to->dtype);
    }
}

static fw_status check_tensor(const fw_plan *plan, bool takes_bytes) {
    const variety *kind = plan->overload->op->details;
    const fw_tensor *tensor = &plan->tensors[0];
    if (tensor->rank != kind->rank)
        return FW_REFUSE(plan, FW_ERROR_PARAMETER, "`%s` has rank %d, not %d",
                         plan->tensor_names[0], tensor->rank, kind->rank);
    if (fw_kind_of(tensor->dtype) != FW_SCALAR_FLOAT && !(takes_bytes && tensor->dtype == FW_UINT8))
        return FW_REFUSE(plan, FW_ERROR_TYPE, "`%s` cannot be %s", plan->tensor_names[0],
                         fw_dtype_name(tensor->dtype));
    return FW_OK;
}

// Checks that a list has `count` sizes, positive from `first_positive` on.
static fw_status check_sizes(const fw_plan *plan, const char *name, const int64_t *sizes,
                             size_t given, int count, int first_positive) {
    if (given != (size_t)count)
        return FW_REFUSE(plan, FW_ERROR_PARAMETER, "`%s` has %zu sizes, not %d", name, given,
                         count);
    for (int i = first_positive; i < count; i++)
        if (sizes[i] <= 0)
            return FW_REFUSE(plan, FW_ERROR_VALUE,
                             "size %d of `%s` is %" PRId64 ", but must be positive", i, name,
                             sizes[i]);
    return FW_OK;
}

// Checks `output_size` and the scales, makes the index maps, and gives the forward's output shape.
static fw_status map_axes(fw_plan *plan, const int64_t *input_sizes, const fw_arg *args,
                          fw_tensor *output) {
    const variety *kind = plan->overload->op->details;
    const int first_scale = plan->overload->parameter_count - (kind->rank - 2);
    const int64_t *output_size = args[1].as.ints.values;
    FW_TRY(check_sizes(plan, "output_size", output_size, args[1].as.ints.count, kind->rank - 2, 0));
    fw_nearest_axis *axes = ((fw_nearest_state *)plan->state)->axes;
    for (int axis = 0; axis < FW_NEAREST_RANK; axis++)
        axes[axis] = (fw_nearest_axis){.map = fw_identity_map(axis < 2 ? input_sizes[axis] : 1)};
    output->rank = kind->rank;
    output->dtype = plan->tensors[0].dtype;
    for (int axis = 0; axis < 2; axis++)
        output->sizes[axis] = input_sizes[axis];
    for (int axis = 2; axis < kind->rank; axis++) {
        const fw_arg *given = &args[first_scale + axis - 2];
        double scale = 0;
        if (given->kind == FW_ARG_SCALAR &&
            !fw_convert_scalar(given->as.scalar, FW_FLOAT64, &scale))
            return FW_REFUSE(plan, FW_ERROR_TYPE, "`%s` is complex",
                             plan->overload->op->parameters[given - args].name);
        output->sizes[axis] = output_size[axis - 2];
        axes[full_axis(axis, kind->rank)].map =
            fw_make_index_map(input_sizes[axis], output->sizes[axis], scale, kind->exact);
    }
    return FW_OK;
}

static fw_status infer_forward(fw_plan *plan, const fw_arg *args) {
    const fw_tensor *self = &plan->tensors[0];
    fw_tensor *result = &plan->tensors[1];
    FW_TRY(check_tensor(plan, true));
    FW_TRY(check_sizes(plan, "self", self->sizes, self->rank, self->rank, 1));
    FW_TRY(map_axes(plan, self->sizes, args, result));
    fw_set_suggested_strides(result, self);
    return FW_OK;
}

static fw_status infer_backward(fw_plan *plan, const fw_arg *args) {
    const fw_tensor *grad = &plan->tensors[0];
    const int64_t *input_size = args[2].as.ints.values;
    fw_tensor *result = &plan->tensors[1];
    FW_TRY(check_tensor(plan, false));
    FW_TRY(check_sizes(plan, "input_size", input_size, args[2].as.ints.count, grad->rank, 2));
    FW_TRY(map_axes(plan, input_size, args, result));
    if (!fw_same_shape(result, grad))
        return FW_REFUSE(plan, FW_ERROR_PARAMETER, "`grad_output` has shape %s, not %s",
                         fw_show_shape(grad).text, fw_show_shape(result).text);
    for (int axis = 0; axis < grad->rank; axis++)
        result->sizes[axis] = input_size[axis];
    // PyTorch's backward keeps channels last only in two dimensions.
    if (grad->rank == 4)
        fw_set_suggested_strides(result, grad);
    else
        fw_set_contiguous_strides(result);
    return FW_OK;
}

static const fw_driver forward = {.state_size = sizeof(fw_nearest_state),
                                  .infer = infer_forward,
                                  .schedule = fw_nearest_schedule_forward,
                                  .run = fw_nearest_run_forward};

static const fw_driver backward = {.state_size = sizeof(fw_nearest_state),
                                   .infer = infer_backward,
                                   .schedule = fw_nearest_schedule_backward,
                                   .run = fw_nearest_run_backward};

// clang-format off
#define SCALES_1 FW_OPTIONAL_SCALAR(scales)
#define SCALES_2 FW_OPTIONAL_SCALAR(scales_h), FW_OPTIONAL_SCALAR(scales_w)
#define SCALES_3 FW_OPTIONAL_SCALAR(scales_d), SCALES_2

// The rows of a forward and its backward.
#define NEAREST(name, axes, exact)                                                                 \
    {{name, NULL, name ".out"},                                                                    \
     {FW_TENSOR(self), FW_INTS(output_size), SCALES_##axes},                                       \
     {"out"}, &forward, &(const variety){(axes) + 2, exact}},                                      \
    {{name "_backward", NULL, name "_backward.grad_input"},                                        \
     {FW_TENSOR(grad_output), FW_INTS(output_size), FW_INTS(input_size), SCALES_##axes},           \
     {"grad_input"}, &backward, &(const variety){(axes) + 2, exact}}
// clang-format on

const fw_operator fw_nearest_operators[] = {
    NEAREST("upsample_nearest1d", 1, false),
    NEAREST("upsample_nearest2d", 2, false),
    NEAREST("upsample_nearest3d", 3, false),
    NEAREST("_upsample_nearest_exact1d", 1, true),
    NEAREST("_upsample_nearest_exact2d", 2, true),
    NEAREST("_upsample_nearest_exact3d", 3, true),
    {.driver = NULL},
};
