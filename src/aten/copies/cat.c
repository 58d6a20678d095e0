// Concatenation: one node if the inputs are bands of the result, and otherwise a copy for each.
#include "aten/arguments.h"
#include "aten/lowering.h"
#include "base/layout.h"
#include "engines/concat/concat.h"

typedef struct {
    int axis;
    fw_concat concat;
} cat_state;

// PyTorch lets such a tensor join any others.
static bool is_skipped(const fw_tensor *tensor) {
    return tensor->rank == 1 && tensor->sizes[0] == 0;
}

static fw_status add_piece(const fw_plan *plan, int item, int axis, fw_tensor *result) {
    const fw_tensor *piece = &plan->tensors[item];
    bool fits = piece->rank == result->rank;
    for (int each = 0; fits && each < piece->rank; each++)
        fits = each == axis || piece->sizes[each] == result->sizes[each];
    if (!fits)
        return FW_REFUSE(plan, FW_ERROR_PARAMETER,
                         "item %d of `tensors` has shape %s, which does not match the others",
                         plan->origins[item].item, fw_show_shape(piece).text);
    const int64_t count = plan->origins[item].repeats + 1,
                  length = fw_min(piece->sizes[axis], 2 * FW_MAX_BYTES / count) * count;
    result->sizes[axis] = fw_min(result->sizes[axis] + length, 2 * FW_MAX_BYTES);
    return FW_OK;
}

static fw_status infer(fw_plan *plan, const fw_arg *args) {
    cat_state *state = plan->state;
    const fw_tensor *pieces = plan->tensors, *model = pieces;
    fw_tensor *result = &plan->tensors[plan->input_count];
    if (plan->input_count == 0)
        return FW_REFUSE(plan, FW_ERROR_PARAMETER, "`%s` is empty", "tensors");
    while (is_skipped(model) && model + 1 < result)
        model++;
    FW_TRY(fw_check_rank(plan, (int)(model - pieces), 1, FW_MAX_RANK));
    FW_TRY(fw_wrap_axis(plan, "dim", args[1].as.scalar.integer, model, &state->axis));
    fw_copy_shape(result, model);
    result->sizes[state->axis] = 0;
    bool channels_last = true;
    for (int i = 0; i < plan->input_count; i++) {
        if (!is_skipped(&pieces[i]))
            FW_TRY(add_piece(plan, i, state->axis, result));
        channels_last = channels_last && fw_looks_channels_last(&pieces[i]);
    }
    result->dtype = fw_result_dtype(pieces, plan->input_count, plan->context->default_dtype);
    fw_set_suggested_strides(result, channels_last ? model : NULL);
    plan->casts_outputs = true;
    return FW_OK;
}

static bool find_bands(const fw_plan *plan, int axis, fw_band *bands) {
    // A larger input with gaps is worth a node of its own, which can gather and transpose.
    enum { MOST_WITH_GAPS = 4096 };
    const fw_tensor *result = fw_result_of(plan);
    for (int i = 0; i < plan->tensor_count; i++) {
        const fw_tensor *tensor = &plan->tensors[i];
        bands[i] = (fw_band){.repeats = plan->origins[i].repeats};
        if (plan->spans[i].count > 0 && (!fw_find_band(tensor, result, axis, &bands[i]) ||
                                         (bands[i].column_stride != fw_size_of(tensor->dtype) &&
                                          plan->spans[i].count > MOST_WITH_GAPS)))
            return false;
    }
    return true;
}

static fw_status add_copies(fw_plan *plan, int axis) {
    fw_fork fork = fw_begin_fork(fw_program_of(plan));
    int64_t start = 0;
    for (int i = 0; i < plan->input_count; i++) {
        fw_view piece = fw_view_of(plan, i);
        piece.origin.repeats = 0;
        for (int each = 0; each <= plan->origins[i].repeats && plan->spans[i].count > 0; each++) {
            fw_view place = fw_view_of(plan, plan->input_count);
            fw_narrow(&place, axis, start, piece.tensor.sizes[axis]);
            start += piece.tensor.sizes[axis];
            fw_begin_branch(fw_program_of(plan), &fork);
            FW_TRY(fw_add_copy(plan, &place, &piece));
            piece.origin.source++;
        }
    }
    fw_end_fork(fw_program_of(plan), &fork);
    return FW_OK;
}

static fw_status lower(fw_plan *plan) {
    cat_state *state = plan->state;
    void *bands = NULL;
    FW_TRY(fw_plan_allocate(plan, plan->tensor_count * (int64_t)sizeof(fw_band), &bands));
    state->concat.bands = bands;
    return find_bands(plan, state->axis, bands)
               ? fw_add_node(plan, fw_schedule_concat, &state->concat)
               : add_copies(plan, state->axis);
}

static void conform(const fw_plan *plan, int tensor, fw_tensor *wanted) {
    (void)tensor;
    wanted->dtype = fw_result_of(plan)->dtype;
}

static const fw_driver driver = {.state_size = sizeof(cat_state),
                                 .overlap = FW_CHECKS_OVERLAP,
                                 .takes_repeats = true,
                                 .dtypes = fw_takes_any_dtype,
                                 .infer = infer,
                                 .lower = lower,
                                 .conform = conform};

#include "aten/copies/cat.ops.h"
