// index and masked_select: indexing by several tensors at once, and by masks.
#include "aten/arguments.h"
#include "engines/index/mask.h"
#include "engines/index/take.h"

enum { SELF };

// One tensor of `indices`.
typedef struct {
    int tensor, axis;
    fw_plan *offsets; // NULL unless it is a mask.
} indexer;

typedef struct {
    fw_index_checks checks;
    indexer indexers[FW_MAX_TENSORS];
    int count;
    fw_tensor picks; // The shape to which they broadcast.
    int first_pick;  // Where that stands among the result's axes.
    fw_view source;  // In the result's shape, and with no strides along the picks.
} index_state;

static const fw_tensor *indices_of(const fw_plan *plan, const indexer *each) {
    return each->offsets ? fw_result_of(each->offsets) : &plan->tensors[each->tensor];
}

// Adds the item `tensor`, which starts at `axis`, and sets a bit of `covered` for each of its axes.
static fw_status add_indexer(fw_plan *plan, int tensor, void *data, int axis, unsigned *covered) {
    index_state *state = plan->state;
    const fw_tensor *self = &plan->tensors[SELF], *item = &plan->tensors[tensor];
    const bool masks = item->dtype == FW_BOOL || item->dtype == FW_UINT8;
    const int axes = masks ? item->rank : 1;
    indexer *added = &state->indexers[state->count++];
    *added = (indexer){tensor, axis, NULL};
    if (axis + axes > self->rank)
        return FW_REFUSE(plan, FW_ERROR_PARAMETER, "`indices` has too many for a tensor of rank %d",
                         self->rank);
    *covered |= ((1U << axes) - 1) << axis;
    if (masks) {
        fw_tensor wanted = {.rank = axes};
        memcpy(wanted.sizes, self->sizes + axis, axes * sizeof(int64_t));
        FW_TRY(fw_check_rank(plan, tensor, 1, FW_MAX_RANK));
        FW_TRY(fw_check_shape(plan, tensor, &wanted));
        plan->torch_warns |= item->dtype == FW_UINT8;
        const fw_view mask = fw_view_of(plan, tensor);
        FW_TRY(fw_begin_mask_offsets(plan, &mask, data, self->strides + axis, self->dtype,
                                     &added->offsets));
    } else {
        FW_TRY(fw_check_dtype(plan, tensor, FW_INDEX_DTYPES));
    }
    if (!fw_broadcast(&state->picks, indices_of(plan, added)))
        return FW_REFUSE(
            plan, FW_ERROR_PARAMETER, "in `indices`, the shape %s does not broadcast with %s",
            fw_show_shape(indices_of(plan, added)).text, fw_show_shape(&state->picks).text);
    return FW_OK;
}

// The picks replace the covered axes if those are neighbours, and otherwise come first.
static fw_status describe_source(fw_plan *plan, unsigned covered) {
    index_state *state = plan->state;
    const fw_tensor *self = &plan->tensors[SELF];
    fw_tensor *source = &state->source.tensor;
    const int lowest = __builtin_ctz(covered), count = __builtin_popcount(covered);
    state->first_pick = covered >> lowest == (1U << count) - 1 ? lowest : 0;
    if (self->rank - count + state->picks.rank > FW_MAX_RANK)
        return FW_REFUSE(plan, FW_ERROR_NOT_SUPPORTED, "the result's rank would pass %d",
                         FW_MAX_RANK);
    fw_take_view(&state->source, plan, SELF);
    source->rank = 0;
    for (int axis = 0; axis < self->rank; axis++) {
        for (int pick = 0; axis == state->first_pick && pick < state->picks.rank; pick++) {
            source->sizes[source->rank] = state->picks.sizes[pick];
            source->strides[source->rank++] = 0;
        }
        if (!(covered >> axis & 1)) {
            source->sizes[source->rank] = self->sizes[axis];
            source->strides[source->rank++] = self->strides[axis];
        }
    }
    return FW_OK;
}

// Gives a tensor that broadcasts to the picks the result's rank. PyTorch does that by reshaping,
// and the strides that this gives to axes of size 1 reach the result's.
static void align_with_picks(const index_state *state, fw_tensor *tensor) {
    const int rank = tensor->rank, first = state->first_pick + state->picks.rank - rank;
    int64_t stride = rank ? tensor->strides[rank - 1] : 1;
    tensor->rank = state->source.tensor.rank;
    for (int axis = tensor->rank - 1; axis >= 0; axis--) {
        const int own = axis - first;
        const int64_t size = own >= 0 && own < rank ? tensor->sizes[own] : 1;
        tensor->strides[axis] = size == 1 ? stride : tensor->strides[own];
        tensor->sizes[axis] = size;
        stride = tensor->strides[axis] * size;
    }
}

static fw_status infer_index(fw_plan *plan, const fw_arg *args) {
    index_state *state = plan->state;
    fw_tensor *result = &plan->tensors[plan->input_count];
    if (plan->tensor_count > FW_MAX_TENSORS)
        return FW_REFUSE(plan, FW_ERROR_NOT_SUPPORTED, "`indices` has more than %d items",
                         FW_MAX_TENSORS - 2);
    unsigned covered = 0;
    state->count = state->picks.rank = 0;
    int axis = 0;
    for (int tensor = 1; tensor < plan->input_count; tensor++) {
        if (fw_is_given(plan, tensor))
            FW_TRY(add_indexer(plan, tensor, args[1].as.tensors.items[tensor - 1].data, axis,
                               &covered));
        axis = fw_is_given(plan, tensor) ? 32 - __builtin_clz(covered) : axis + 1;
    }
    if (!covered || axis > plan->tensors[SELF].rank)
        return FW_REFUSE(plan, FW_ERROR_PARAMETER, "`indices` has %s",
                         covered ? "too many items" : "no tensor");
    FW_TRY(describe_source(plan, covered));
    // As for a pointwise operator on the source and the indices.
    fw_tensor aligned[FW_MAX_ELEMENTWISE_INPUTS];
    const fw_tensor *models[FW_MAX_ELEMENTWISE_INPUTS] = {&state->source.tensor};
    const int count = (int)fw_min(state->count + 1, FW_MAX_ELEMENTWISE_INPUTS);
    unsigned cast = 0;
    for (int i = 1; i < count; i++) {
        fw_copy_descriptor(&aligned[i], indices_of(plan, &state->indexers[i - 1]));
        align_with_picks(state, &aligned[i]);
        models[i] = &aligned[i];
        cast |= (unsigned)(aligned[i].dtype != FW_INT64) << i;
    }
    fw_copy_shape(result, &state->source.tensor);
    fw_set_elementwise_strides(result, models, count, cast);
    fw_end_index_inference(plan);
    return FW_OK;
}

static fw_status infer_masked_select(fw_plan *plan, const fw_arg *args) {
    index_state *state = plan->state;
    fw_tensor shape = {.rank = 0}, *result = &plan->tensors[2];
    FW_TRY(fw_check_dtype(plan, 1, FW_BOOLS));
    if (!fw_broadcast(&shape, &plan->tensors[SELF]) || !fw_broadcast(&shape, &plan->tensors[1]))
        return FW_REFUSE(plan, FW_ERROR_PARAMETER,
                         "`mask` has shape %s, which does not broadcast with %s",
                         fw_show_shape(&plan->tensors[1]).text, fw_show_shape(&shape).text);
    fw_view mask = fw_view_of(plan, 1), *source = &state->source;
    fw_take_view(source, plan, SELF);
    fw_expand(&mask, &shape);
    fw_expand(source, &shape);
    indexer *only = state->indexers;
    FW_TRY(fw_begin_mask_offsets(plan, &mask, args[1].as.tensor->data, source->tensor.strides,
                                 source->tensor.dtype, &only->offsets));
    state->count = 1;
    state->first_pick = 0;
    fw_copy_shape(&state->picks, fw_result_of(only->offsets));
    fw_reshape(source, 1, state->picks.sizes);
    fw_copy_descriptor(result, &source->tensor);
    result->flags = 0;
    source->tensor.strides[0] = 0;
    state->checks = NULL;
    return FW_OK;
}

static fw_status make_picker(fw_plan *plan, const indexer *each, fw_picker *picker) {
    const fw_tensor *self = &plan->tensors[SELF];
    if (each->offsets) {
        picker->scale = FW_OFFSET_SCALE;
        return fw_finish_mask_offsets(each->offsets, &picker->indices);
    }
    picker->scale = fw_scale_along(self, each->axis, true, &plan->tensors[each->tensor]);
    fw_take_view(&picker->indices, plan, each->tensor);
    return fw_add_index_check(plan, each->tensor,
                              (fw_index_range){each->axis, self->sizes[each->axis], true});
}

static fw_status schedule(fw_plan *plan) {
    const index_state *state = plan->state;
    const fw_view result = fw_view_of(plan, plan->input_count);
    const int count = state->count > 1 ? 2 : 1;
    fw_picker pickers[2];
    FW_TRY(make_picker(plan, state->indexers, pickers));
    for (int i = 1; i < state->count; i++) {
        if (i > 1)
            FW_TRY(fw_join_pickers(plan, &state->picks, pickers));
        FW_TRY(make_picker(plan, &state->indexers[i], &pickers[1]));
    }
    for (int i = 0; i < count; i++)
        align_with_picks(state, &pickers[i].indices.tensor);
    return fw_add_take(plan, &result, &state->source, pickers, count);
}

// clang-format off
#define DRIVER(infer_function)                                                                     \
    &(const fw_driver){sizeof(index_state), .overlap = FW_CHECKS_ALIASES, .dtypes = fw_takes_any_dtype, \
                       .infer = (infer_function), .schedule = schedule, .inspect = fw_inspect_indices}

const fw_operator fw_index_operators[] = {
    {{"index.Tensor", NULL, "index.Tensor_out"}, {FW_TENSOR(self), FW_OPTIONAL_TENSORS(indices)}, {"out"},
     .driver = DRIVER(infer_index)},
    {{"masked_select", NULL, "masked_select.out"}, {FW_TENSOR(self), FW_TENSOR(mask)}, {"out"},
     .driver = DRIVER(infer_masked_select)},
    {.driver = NULL},
};
// clang-format on
