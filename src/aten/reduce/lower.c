#include "aten/reduce/lower.h"

#include <math.h>

#include "base/layout.h"

int64_t fw_reduced_count(const fw_tensor *x, unsigned axes) {
    int64_t count = 1;
    for (int axis = 0; axis < x->rank; axis++)
        count *= axes >> axis & 1 ? x->sizes[axis] : 1;
    return count;
}

void fw_describe_reduced(fw_tensor *result, const fw_tensor *x, unsigned axes, bool keepdim) {
    result->rank = 0;
    for (int axis = 0; axis < x->rank; axis++)
        if (keepdim || !(axes >> axis & 1))
            result->sizes[result->rank++] = axes >> axis & 1 ? 1 : x->sizes[axis];
    fw_set_contiguous_strides(result);
}

fw_status fw_make_reduced(fw_plan *plan, const fw_tensor *x, unsigned axes, fw_dtype dtype,
                          fw_view *view) {
    view->tensor.dtype = dtype;
    fw_describe_reduced(&view->tensor, x, axes, true);
    return fw_new_temporary(fw_program_of(plan), view);
}

static fw_status add_node(fw_plan *plan, fw_reduction *what, const fw_view *views, int inputs,
                          int outputs) {
    return fw_add_node_on(
        plan, &(fw_node_request){fw_schedule_reduction, what, views, NULL, inputs, outputs});
}

// Double leaves float32 room for a result's first element to be far from the mean, but float64
// needs the mean itself as the centre.
static fw_status add_two_passes(fw_plan *plan, fw_reduction *what, const fw_view *views,
                                int outputs) {
    fw_view all[] = {views[0], views[0], views[1], views[outputs]};
    FW_TRY(fw_make_reduced(plan, &views[0].tensor, what->axes, views[0].tensor.dtype, &all[1]));
    fw_reduction mean = *what;
    mean.keepdim = true;
    mean.first_part = 1;
    FW_TRY(add_node(plan, &mean, all, 1, 1));
    return add_node(plan, what, all, 2, outputs);
}

// Whether each result is as plain a function of one element as a pointwise operator gives.
static bool takes_one_element(const fw_reduction *what, const fw_view *views, int64_t count) {
    const fw_reducer reducer = what->reducer;
    const bool plain = reducer == FW_SUM || reducer == FW_MAGNITUDES || reducer >= FW_LARGEST;
    return count == 1 && plain && !what->prologue && what->finish != FW_ROOT &&
           what->storage != FW_BOOL && views[0].tensor.dtype == what->storage &&
           (what->first_part == 1 || views[1].tensor.dtype == what->storage);
}

static fw_status add_pointwise(fw_plan *plan, const fw_reduction *what, const fw_view *views,
                               int outputs) {
    fw_view x = views[0];
    x.tensor.rank = 0;
    for (int axis = 0; axis < views[0].tensor.rank; axis++) {
        x.tensor.sizes[x.tensor.rank] = views[0].tensor.sizes[axis];
        x.tensor.strides[x.tensor.rank] = views[0].tensor.strides[axis];
        x.tensor.rank += what->keepdim || !(what->axes >> axis & 1);
    }
    // A sum turns -0 into 0.
    if (what->reducer == FW_SUM)
        return fw_add_inner(
            plan, "add.Scalar",
            FW_ARGS(fw_arg_view(&x), fw_arg_scalar(fw_int(0)), fw_arg_scalar(fw_int(1))),
            &views[1]);
    if (what->reducer == FW_MAGNITUDES)
        return fw_add_inner(plan, "abs", FW_ARGS(fw_arg_view(&x)), &views[1]);
    for (int i = 0; i < outputs; i++) {
        const bool index = what->reducer >= FW_FIRST_LARGEST && what->first_part + i == 1;
        FW_TRY(index ? fw_add_fill(plan, &views[1 + i], fw_int(0))
                     : fw_add_copy(plan, &views[1 + i], &x));
    }
    return FW_OK;
}

static fw_status add_results(fw_plan *plan, fw_reduction *what, const fw_view *views, int inputs,
                             int outputs) {
    const int64_t count = fw_reduced_count(&views[0].tensor, what->axes);
    if (takes_one_element(what, views, count))
        return add_pointwise(plan, what, views, outputs);
    if (count > 0 && what->reducer == FW_MOMENTS && what->storage == FW_FLOAT64)
        return add_two_passes(plan, what, views, outputs);
    if (count > 0)
        return add_node(plan, what, views, inputs, outputs);
    const bool undefined = what->finish == FW_MEAN || what->reducer == FW_MOMENTS;
    const bool one = what->reducer == FW_PRODUCT || what->reducer == FW_SMALLEST;
    for (int i = inputs; i < inputs + outputs; i++)
        FW_TRY(fw_add_fill(plan, &views[i], undefined ? fw_float(NAN) : fw_int(one)));
    return FW_OK;
}

// Results that repeat along an expanded axis are found once, and then broadcast.
fw_status fw_add_reduction(fw_plan *plan, fw_reduction *what, const fw_view *views, int inputs,
                           int outputs) {
    const fw_tensor *x = &views[0].tensor;
    unsigned repeated = 0;
    for (int axis = 0; axis < x->rank && inputs == 1; axis++)
        repeated |= (unsigned)(x->strides[axis] == 0 && x->sizes[axis] > 1) << axis & ~what->axes;
    if (!repeated)
        return add_results(plan, what, views, inputs, outputs);
    fw_view once[3] = {views[0]};
    int64_t sizes[FW_MAX_RANK];
    int rank = 0;
    for (int axis = 0; axis < x->rank; axis++) {
        once[0].tensor.sizes[axis] = repeated >> axis & 1 ? 1 : x->sizes[axis];
        if (what->keepdim || !(what->axes >> axis & 1))
            sizes[rank++] = what->axes >> axis & 1 ? 1 : once[0].tensor.sizes[axis];
    }
    for (int i = 1; i <= outputs; i++)
        FW_TRY(fw_make_temporary(plan, views[i].tensor.dtype, rank, sizes, &once[i]));
    FW_TRY(add_results(plan, what, once, 1, outputs));
    for (int i = 1; i <= outputs; i++)
        FW_TRY(fw_add_copy(plan, &views[i], &once[i]));
    return FW_OK;
}
