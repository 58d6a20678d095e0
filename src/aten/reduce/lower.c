#include "aten/reduce/lower.h"

#include <math.h>

#include "base/layout.h"

static fw_status add_node(fw_plan *plan, fw_reduction *what, const fw_view *views, int inputs,
                          int outputs) {
    return fw_add_node_on(
        plan, &(fw_node_request){fw_schedule_reduction, what, views, NULL, inputs, outputs}, NULL);
}

// Double leaves float32 room for a result's first element to be far from the mean, but float64
// needs the mean itself as the centre.
static fw_status add_two_passes(fw_plan *plan, fw_reduction *what, const fw_view *views,
                                int outputs) {
    fw_view all[] = {views[0], views[0], views[1], views[outputs]};
    for (int axis = 0; axis < views[0].tensor.rank; axis++)
        all[1].tensor.sizes[axis] = what->axes >> axis & 1 ? 1 : views[0].tensor.sizes[axis];
    fw_set_contiguous_strides(&all[1].tensor);
    FW_TRY(fw_new_temporary(fw_program_of(plan), &all[1]));
    fw_reduction mean = *what;
    mean.keepdim = true;
    mean.first_part = 1;
    FW_TRY(add_node(plan, &mean, all, 1, 1));
    return add_node(plan, what, all, 2, outputs);
}

fw_status fw_add_reduction(fw_plan *plan, fw_reduction *what, const fw_view *views, int inputs,
                           int outputs) {
    bool empty = false;
    for (int axis = 0; axis < views[0].tensor.rank; axis++)
        empty |= views[0].tensor.sizes[axis] == 0;
    if (!empty && what->reducer == FW_MOMENTS && what->storage == FW_FLOAT64)
        return add_two_passes(plan, what, views, outputs);
    if (!empty)
        return add_node(plan, what, views, inputs, outputs);
    const bool undefined = what->finish == FW_MEAN || what->reducer == FW_MOMENTS;
    const bool one = what->reducer == FW_PRODUCT || what->reducer == FW_SMALLEST;
    for (int i = inputs; i < inputs + outputs; i++)
        FW_TRY(fw_add_fill(plan, &views[i], undefined ? fw_float(NAN) : fw_int(one)));
    return FW_OK;
}
