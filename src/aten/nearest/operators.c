// The nearest resampling operators.
#include "aten/resize/shape.h"
#include "engines/resample/nearest/nearest.h"

typedef struct {
    fw_resize_rules resize;
    bool exact;
} variety;

// The forward is a remap, and the backward has a state of its own.
static fw_mapped_axis *axes_of(const fw_plan *plan) {
    const variety *kind = plan->overload->op->details;
    return kind->resize.backward ? ((fw_nearest_state *)plan->state)->axes
                                 : ((fw_remap *)plan->state)->axes;
}

static fw_status infer(fw_plan *plan, const fw_arg *args) {
    const variety *kind = plan->overload->op->details;
    const int first = FW_VOLUME_RANK - kind->resize.axes;
    fw_resize_axis sizes[FW_VOLUME_RANK];
    FW_TRY(fw_infer_resize(plan, args, &kind->resize, sizes + first));
    fw_mapped_axis *axes = axes_of(plan);
    for (int axis = 0; axis < first; axis++)
        axes[axis].map = fw_identity_map(axis < FW_AXIS_D ? plan->tensors[0].sizes[axis] : 1);
    for (int axis = first; axis < FW_VOLUME_RANK; axis++)
        axes[axis].map =
            fw_make_index_map(sizes[axis].in, sizes[axis].out, sizes[axis].scale, kind->exact);
    return FW_OK;
}

static fw_status schedule(fw_plan *plan) {
    const variety *kind = plan->overload->op->details;
    const fw_volume from = fw_volume_of(&plan->tensors[0], kind->resize.axes),
                    to = fw_volume_of(&plan->tensors[1], kind->resize.axes);
    fw_mapped_axis *axes = axes_of(plan);
    for (int axis = 0; axis < FW_VOLUME_RANK; axis++) {
        axes[axis].from_stride = from.strides[axis];
        axes[axis].to_stride = to.strides[axis];
    }
    if (kind->resize.backward) {
        fw_nearest_schedule_backward(plan);
    } else {
        ((fw_remap *)plan->state)->rank = FW_VOLUME_RANK;
        fw_schedule_remap(plan);
    }
    return FW_OK;
}

static const fw_driver forward = {.state_size = sizeof(fw_remap),
                                  .overlap = FW_CHECKS_OVERLAP,
                                  .dtypes = fw_resize_dtypes,
                                  .infer = infer,
                                  .schedule = schedule,
                                  .run = fw_run_remap};

static const fw_driver backward = {.state_size = sizeof(fw_nearest_state),
                                   .overlap = FW_CHECKS_OVERLAP,
                                   .dtypes = fw_resize_dtypes,
                                   .infer = infer,
                                   .schedule = schedule,
                                   .run = fw_nearest_run_backward};

// The rows of a forward and its backward, which keeps channels last only in two dimensions.
// clang-format off
#define NEAREST(name, axes, exact)                                                                 \
    {{name, NULL, name ".out"},                                                                    \
     {FW_TENSOR(self), FW_INTS(output_size), FW_SCALES_##axes},                                    \
     {"out"}, &forward,                                                                            \
     .details = &(const variety){{axes, false, FW_FLOATS | 1 << FW_UINT8, true}, exact}},          \
    {{name "_backward", NULL, name "_backward.grad_input"},                                        \
     {FW_TENSOR(grad_output), FW_INTS(output_size), FW_INTS(input_size), FW_SCALES_##axes},        \
     {"grad_input"}, &backward,                                                                    \
     .details = &(const variety){{axes, true, FW_FLOATS, (axes) == 2}, exact}}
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
