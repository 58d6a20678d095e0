// x[indices] = values, and masked_scatter. The indices become offsets, along one axis of a put.
#include <inttypes.h>

#include "aten/arguments.h"
#include "aten/index/picks.h"
#include "aten/index/putting.h"

enum { SELF, MASK, SOURCE };

typedef struct {
    fw_picks picks;
    bool accumulates;
    bool fills; // One value goes where one mask is set, so nothing has to be counted.
    fw_view mask;
} put_state;

static int values_of(const fw_plan *plan) { return plan->input_count - 1; }

// Finds the one item that is given, if it is a mask of the right shape, and aligns it with `self`.
static bool take_lone_mask(const fw_plan *plan, fw_view *mask) {
    const fw_tensor *self = &plan->tensors[SELF];
    int axis = 0, given = 0;
    for (int i = 1; i < values_of(plan); i++) {
        given += fw_is_given(plan, i);
        axis = fw_is_given(plan, i) ? i - 1 : axis;
    }
    fw_take_view(mask, plan, axis + 1);
    fw_tensor *own = &mask->tensor;
    if (given != 1 || own->dtype != FW_BOOL || own->rank == 0 ||
        values_of(plan) - 2 + own->rank > self->rank ||
        memcmp(own->sizes, self->sizes + axis, own->rank * sizeof *own->sizes) != 0)
        return false;
    for (; axis + own->rank < self->rank; own->rank++)
        own->sizes[own->rank] = own->strides[own->rank] = 1;
    return true;
}

// Offsets follow the strides of the tensor that is written.
static void describe_result(fw_plan *plan) {
    fw_tensor *result = &plan->tensors[plan->input_count];
    fw_copy_descriptor(result, &plan->tensors[SELF]);
    result->flags = 0;
    if (plan->overload->form != FW_IN_PLACE)
        fw_set_preserved_strides(result, &plan->tensors[SELF]);
}

static fw_status infer_index_put(fw_plan *plan, const fw_arg *args) {
    put_state *state = plan->state;
    const int values = values_of(plan);
    state->accumulates = args[3].as.scalar.integer;
    FW_TRY(fw_check_dtype(plan, SELF, state->accumulates ? FW_REALS : FW_ANY_DTYPE));
    FW_TRY(fw_check_same_dtype(plan, values, SELF));
    describe_result(plan);
    state->fills =
        !state->accumulates && plan->spans[values].count == 1 && take_lone_mask(plan, &state->mask);
    if (!state->fills) {
        FW_TRY(fw_infer_picks(plan, args, fw_result_of(plan), &state->picks));
        FW_TRY(fw_check_broadcasts(plan, values, &state->picks.picked));
        if (fw_element_count(&state->picks.picked) < 0)
            return FW_REFUSE(plan, FW_ERROR_VALUE, "`%s` picks too many elements", "indices");
    }
    fw_end_index_inference(plan);
    return FW_OK;
}

static fw_status fill_masked(fw_plan *plan, const fw_view *result) {
    const fw_view self = fw_view_of(plan, SELF);
    fw_view value = fw_view_of(plan, values_of(plan));
    value.tensor.rank = 0;
    return fw_add_inner(plan, "masked_fill.Tensor",
                        FW_ARGS(fw_arg_view(&self),
                                fw_arg_view(&((const put_state *)plan->state)->mask),
                                fw_arg_view(&value)),
                        result);
}

// Makes the index a vector of offsets, and gives the target's axis their stride and a size. A lone
// index keeps its own axis, whose smaller numbers sort sooner.
static fw_status find_offsets(fw_plan *plan, const fw_picks *picks, fw_putting *put) {
    const fw_tensor *whole = &put->whole->tensor;
    const fw_indexer *first = picks->indexers;
    const bool keeps_axis = picks->count == 1 && !first->mask;
    fw_view views[FW_TAKE_OPERANDS];
    fw_take take;
    FW_TRY(fw_gather_indexers(plan, picks, whole, 1, &take, views));
    take.scales[0].bytes = keeps_axis ? 1 : take.scales[0].bytes;
    put->how.distinct = picks->count == 1 && first->mask;
    if (!put->how.distinct)
        FW_TRY(fw_join_indices(plan, &picks->shape, &take, views));
    put->index = views[FW_TAKE_INDEX];
    fw_reshape(&put->index, 1, (int64_t[]){fw_element_count(&picks->shape)});
    fw_tensor *target = &put->target.tensor;
    target->sizes[put->how.axis] = 1;
    target->sizes[put->how.axis] = fw_element_count(whole) / fw_element_count(target);
    target->strides[put->how.axis] = keeps_axis ? whole->strides[first->axis] : 1;
    return FW_OK;
}

static fw_status lower_index_put(fw_plan *plan) {
    const put_state *state = plan->state;
    const fw_picks *picks = &state->picks;
    const fw_view result = fw_view_of(plan, plan->input_count);
    if (state->fills)
        return fill_masked(plan, &result);
    FW_TRY(fw_start_from_self(plan));
    const fw_tensor *picked = &picks->picked;
    if (fw_element_count(picked) == 0)
        return FW_OK;
    const int axis = picks->first_axis, after = axis + picks->shape.rank;
    fw_putting put = {fw_plain_put(axis, state->accumulates ? FW_ADD : FW_REPLACE),
                      .target = {*picked, result.origin},
                      .source = fw_view_of(plan, values_of(plan)), .whole = &result};
    put.how.offsets = true;
    fw_tensor *target = &put.target.tensor;
    target->rank += 1 - picks->shape.rank;
    target->sizes[axis] = fw_element_count(&picks->shape);
    memcpy(target->sizes + axis + 1, picked->sizes + after,
           (picked->rank - after) * sizeof(int64_t));
    memcpy(target->strides + axis + 1, picked->strides + after,
           (picked->rank - after) * sizeof(int64_t));
    fw_expand(&put.source, picked);
    FW_TRY(fw_reshape_input(plan, &put.source, target->rank, target->sizes));
    FW_TRY(find_offsets(plan, picks, &put));
    fw_lay_along(&put.index, &put.source.tensor, axis);
    return fw_add_put(plan, &put);
}

static fw_status infer_masked_scatter(fw_plan *plan, const fw_arg *args) {
    put_state *state = plan->state;
    fw_indexer *only = state->picks.indexers;
    fw_tensor *result = &plan->tensors[plan->input_count];
    FW_TRY(fw_check_dtype(plan, MASK, FW_BOOLS));
    FW_TRY(fw_check_same_dtype(plan, SOURCE, SELF));
    describe_result(plan);
    if (plan->overload->form != FW_IN_PLACE) {
        fw_broadcast(result, &plan->tensors[MASK]);
        fw_set_contiguous_strides(result);
    }
    FW_TRY(fw_check_broadcasts(plan, MASK, result));
    fw_take_view(&state->mask, plan, MASK);
    fw_expand(&state->mask, result);
    only->tensor = MASK;
    FW_TRY(fw_count_indexer(
        plan, &(fw_mask){&state->mask.tensor, args[1].as.tensor->data, result, 0}, only));
    // PyTorch would write some before it noticed.
    plan->raises = FW_EXCEPTION_RUNTIME;
    if (only->count > plan->spans[SOURCE].count)
        return FW_REFUSE(plan, FW_ERROR_VALUE,
                         "`mask` sets %" PRId64 " elements, but `source` has only %" PRId64,
                         only->count, plan->spans[SOURCE].count);
    return FW_OK;
}

static fw_status lower_masked_scatter(fw_plan *plan) {
    const put_state *state = plan->state;
    const fw_indexer *only = state->picks.indexers;
    fw_putting put = {fw_plain_put(0, FW_REPLACE), .target = fw_view_of(plan, plan->input_count),
                      .source = fw_view_of(plan, SOURCE)};
    put.how.offsets = put.how.distinct = true;
    FW_TRY(fw_add_mask_offsets(plan, only, &state->mask, &put.index));
    FW_TRY(fw_start_from_self(plan));
    fw_reshape(&put.target, 1, &plan->spans[plan->input_count].count);
    FW_TRY(fw_reshape_input(plan, &put.source, 1, &plan->spans[SOURCE].count));
    put.source.tensor.sizes[0] = only->count;
    return fw_add_put(plan, &put);
}

// clang-format off
#define DRIVER(name)                                                                               \
    {sizeof(put_state), .updates_self = true, .overlap = FW_CHECKS_ALIASES,                        \
     .dtypes = fw_takes_any_dtype, .infer = infer_##name, .lower = lower_##name}
// clang-format on
static const fw_driver index_put = DRIVER(index_put), masked_scatter = DRIVER(masked_scatter);

#include "aten/index/index_put.ops.h"
