// The nearest resampling operators.
#include "aten/lowering.h"
#include "aten/resize/shape.h"
#include "engines/resample/resample.h"

typedef struct {
    fw_resize_rules resize;
    bool exact;
} variety;

static fw_status infer(fw_plan *plan, const fw_arg *args) {
    const variety *kind = plan->overload->op->details;
    const int first = FW_SPATIAL_AXES - kind->resize.axes;
    fw_resize_axis sizes[FW_SPATIAL_AXES];
    FW_TRY(fw_infer_resize(plan, args, &kind->resize, sizes + first));
    fw_nearest *nearest = plan->state;
    nearest->axes = kind->resize.axes;
    for (int i = 0; i < FW_SPATIAL_AXES; i++)
        nearest->maps[i] =
            i < first ? fw_identity_map(1)
                      : fw_make_index_map(sizes[i].in, sizes[i].out, sizes[i].scale, kind->exact);
    return FW_OK;
}

static fw_status lower(fw_plan *plan) {
    const variety *kind = plan->overload->op->details;
    return fw_add_node(plan,
                       kind->resize.backward ? fw_schedule_nearest_backward : fw_schedule_nearest,
                       plan->state);
}

static const fw_driver driver = {.state_size = sizeof(fw_nearest),
                                 .overlap = FW_CHECKS_OVERLAP,
                                 .dtypes = fw_resize_dtypes,
                                 .infer = infer,
                                 .lower = lower};

#include "aten/nearest/operators.ops.h"
