// Linear, cubic and antialiased interpolation: each is a way to fill the resampler's tables.
#include "aten/lowering.h"
#include "aten/resize/shape.h"
#include "base/layout.h"
#include "engines/resample/resample.h"
#include "simd/formulas/filters.h"

typedef struct {
    fw_resize_rules resize;
    bool cubic, antialias;
} variety;

// From PyTorch 2.16, a batch of one image of bytes counts as channels-last whatever its stride.
static void follow_lone_image(fw_plan *plan) {
    if (plan->context->torch_release < 216 || plan->tensors[0].dtype != FW_UINT8 ||
        plan->tensors[0].sizes[0] != 1)
        return;
    fw_tensor image = plan->tensors[0];
    for (int axis = 1; axis < image.rank; axis++)
        image.strides[0] =
            fw_max(axis > 1 ? image.strides[0] : 1, image.strides[axis] * image.sizes[axis]);
    fw_set_suggested_strides(&plan->tensors[1], &image);
}

static fw_status infer(fw_plan *plan, const fw_arg *args) {
    const variety *kind = plan->overload->op->details;
    const int axes = kind->resize.axes;
    fw_resize_axis sizes[FW_SPATIAL_AXES];
    FW_TRY(fw_infer_resize(plan, args, &kind->resize, sizes));
    follow_lone_image(plan);
    const fw_filter filter = {kind->cubic, kind->antialias,
                              args[2 + kind->resize.backward].as.scalar.integer != 0};
    fw_weighted_sums *state = plan->state;
    state->divisor = 0;
    fw_tap_rule *rules = fw_start_rules(&state->taps, axes, kind->resize.backward);
    for (int i = 0; i < axes; i++) {
        // Far beyond this no output but the first would touch the input.
        if (filter.antialias && !filter.align_corners && sizes[i].scale > 0 &&
            sizes[i].scale * (double)sizes[i].in < 0x1p-20) {
            plan->raises = FW_EXCEPTION_RUNTIME;
            return FW_REFUSE(plan, FW_ERROR_VALUE, "a scale of %g is too small to antialias with",
                             sizes[i].scale);
        }
        const bool skipped = plan->tensors[0].dtype == FW_UINT8 && sizes[i].in == sizes[i].out;
        rules[i] = skipped ? fw_identity_rule(sizes[i].in) : fw_filter_rule(filter, sizes[i]);
    }
    return FW_OK;
}

static fw_status lower(fw_plan *plan) {
    return fw_add_node(plan, fw_schedule_separable, plan->state);
}

static const fw_driver driver = {.state_size = sizeof(fw_weighted_sums),
                                 .dtypes = fw_resize_dtypes,
                                 .infer = infer,
                                 .lower = lower};

#include "aten/interpolate/operators.ops.h"
