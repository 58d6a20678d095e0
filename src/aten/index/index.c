// index, masked_select and nonzero: indexing by several tensors at once, and by masks.
#include "aten/arguments.h"
#include "aten/hazards.h"
#include "aten/index/indices.h"
#include "engines/index/mask.h"

enum { MAX_INDICES = 10 }; // The items of `indices`.

enum { SELF };

// One tensor of `indices`.
typedef struct {
    int tensor, axis;
    fw_counted_mask *mask; // NULL unless it is one.
    int64_t count;         // Of the mask's elements that are set.
} indexer;

typedef struct {
    indexer indexers[MAX_INDICES];
    int count;
    fw_tensor picks; // The shape to which they broadcast.
    int first_pick;  // Where that stands among the result's axes.
    fw_view source;  // In the result's shape, and with no strides along the picks.
    fw_view mask;    // For masked_select, broadcast.
} index_state;

static fw_status count_mask(fw_plan *plan, const fw_mask *mask, indexer *item) {
    fw_plan_context *context = plan->context;
    if (context->for_device)
        return FW_REFUSE(plan, FW_ERROR_NOT_SUPPORTED, "%s cannot be counted on a device",
                         "a mask");
    FW_TRY(fw_check_pointer(plan, item->tensor, mask->data));
    context->depends_on_data = true;
    return fw_count_mask(&context->program.planner, context->runner, plan->tier, mask, &item->mask,
                         &item->count);
}

// A mask stands for a vector of offsets.
static void describe_indices(const fw_plan *plan, const indexer *each, fw_tensor *indices) {
    if (each->mask)
        *indices = fw_contiguous(NULL, FW_INT64, 1, &each->count);
    else
        fw_copy_descriptor(indices, &plan->tensors[each->tensor]);
}

// Adds the item `tensor`, which starts at `axis`, and sets a bit of `covered` for each of its axes.
static fw_status add_indexer(fw_plan *plan, int tensor, void *data, int axis, unsigned *covered) {
    index_state *state = plan->state;
    const fw_tensor *self = &plan->tensors[SELF], *item = &plan->tensors[tensor];
    const bool masks = item->dtype == FW_BOOL || item->dtype == FW_UINT8;
    const int axes = masks ? item->rank : 1;
    indexer *added = &state->indexers[state->count++];
    *added = (indexer){tensor, axis, NULL, 0};
    if (axis + axes > self->rank)
        return FW_REFUSE(plan, FW_ERROR_PARAMETER, "`indices` has too many for a tensor of rank %d",
                         self->rank);
    *covered |= ((1U << axes) - 1) << axis;
    if (masks) {
        fw_tensor wanted = {.rank = axes};
        memcpy(wanted.sizes, self->sizes + axis, axes * sizeof(int64_t));
        FW_TRY(fw_check_rank(plan, tensor, 1, FW_MAX_RANK));
        FW_TRY(fw_check_shape(plan, tensor, &wanted));
        if (item->dtype == FW_UINT8)
            fw_leave_to_torch(&plan->context->verdict, FW_BYTE_MASK);
        FW_TRY(count_mask(plan, &(fw_mask){item, data, self, axis}, added));
    } else {
        FW_TRY(fw_check_dtype(plan, tensor, FW_INDEX_DTYPES));
    }
    fw_tensor indices;
    describe_indices(plan, added, &indices);
    if (!fw_broadcast(&state->picks, &indices))
        return FW_REFUSE(plan, FW_ERROR_PARAMETER,
                         "in `indices`, the shape %s does not broadcast with %s",
                         fw_show_shape(&indices).text, fw_show_shape(&state->picks).text);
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
    if (plan->input_count - 1 > MAX_INDICES)
        return FW_REFUSE(plan, FW_ERROR_NOT_SUPPORTED, "`indices` has more than %d items",
                         MAX_INDICES);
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
        describe_indices(plan, &state->indexers[i - 1], &aligned[i]);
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
    fw_view *mask = &state->mask, *source = &state->source;
    fw_take_view(mask, plan, 1);
    fw_take_view(source, plan, SELF);
    fw_expand(mask, &shape);
    fw_expand(source, &shape);
    indexer *only = state->indexers;
    only->tensor = 1;
    FW_TRY(count_mask(plan, &(fw_mask){&mask->tensor, args[1].as.tensor->data, &source->tensor, 0},
                      only));
    fw_reshape(source, 1, &only->count);
    fw_copy_descriptor(result, &source->tensor);
    result->flags = 0;
    source->tensor.strides[0] = 0;
    return FW_OK;
}

// Makes a temporary with the offsets of the mask's elements that are set.
static fw_status add_mask_offsets(fw_plan *plan, const indexer *each, const fw_view *mask,
                                  fw_view *offsets) {
    FW_TRY(fw_make_temporary(plan, FW_INT64, 1, &each->count, offsets));
    const fw_view views[] = {*mask, *offsets};
    return fw_add_node_on(plan,
                          &(fw_node_request){fw_schedule_mask, each->mask, views, NULL, 1, 1});
}

// Replaces two indices with one, a temporary that has the sum of their offsets.
static fw_status join_indices(fw_plan *plan, const fw_tensor *picks, fw_take *take,
                              fw_view *views) {
    FW_TRY(fw_make_temporary(plan, FW_INT64, picks->rank, picks->sizes, &views[FW_TAKE_RESULT]));
    FW_TRY(fw_new_constant(fw_program_of(plan), FW_INT64, fw_int(0), &views[FW_TAKE_SOURCE]));
    fw_expand(&views[FW_TAKE_SOURCE], picks);
    fw_take sum = *take;
    sum.gives_offsets = true;
    FW_TRY(fw_add_take(plan, &sum, views));
    views[FW_TAKE_INDEX] = views[FW_TAKE_RESULT];
    *take = (fw_take){1, .scales = {fw_offset_scale(1)}};
    return FW_OK;
}

static fw_status lower_index(fw_plan *plan) {
    const index_state *state = plan->state;
    fw_view views[FW_TAKE_OPERANDS];
    fw_take take = {.index_count = 0};
    for (const indexer *each = state->indexers; each < state->indexers + state->count; each++) {
        if (take.index_count == 2)
            FW_TRY(join_indices(plan, &state->picks, &take, views));
        fw_view *indices = &views[FW_TAKE_INDEX + take.index_count];
        fw_take_view(indices, plan, each->tensor);
        take.scales[take.index_count++] =
            each->mask ? fw_offset_scale(fw_size_of(plan->tensors[SELF].dtype))
                       : fw_scale_along(&plan->tensors[SELF], each->axis, true, &indices->tensor);
        if (each->mask)
            FW_TRY(add_mask_offsets(plan, each, (fw_view[]){*indices}, indices));
    }
    for (int i = 0; i < take.index_count; i++)
        align_with_picks(state, &views[FW_TAKE_INDEX + i].tensor);
    views[FW_TAKE_SOURCE] = state->source;
    fw_take_view(&views[FW_TAKE_RESULT], plan, plan->input_count);
    return fw_add_take(plan, &take, views);
}

static fw_status lower_masked_select(fw_plan *plan) {
    const index_state *state = plan->state;
    fw_view views[FW_TAKE_OPERANDS];
    views[FW_TAKE_SOURCE] = state->source;
    FW_TRY(add_mask_offsets(plan, state->indexers, &state->mask, &views[FW_TAKE_INDEX]));
    fw_take_view(&views[FW_TAKE_RESULT], plan, plan->input_count);
    return fw_add_take(
        plan, &(fw_take){1, .scales = {fw_offset_scale(fw_size_of(plan->tensors[SELF].dtype))}},
        views);
}

static fw_status infer_nonzero(fw_plan *plan, const fw_arg *args) {
    indexer *only = ((index_state *)plan->state)->indexers;
    const fw_tensor *self = &plan->tensors[SELF];
    only->tensor = SELF;
    FW_TRY(count_mask(plan, &(fw_mask){self, .data = args[0].as.tensor->data}, only));
    plan->tensors[1] = (fw_tensor){NULL, FW_INT64, 2, .sizes = {only->count, self->rank},
                                   .strides = {1, only->count}};
    return FW_OK;
}

static fw_status lower_nonzero(fw_plan *plan) {
    return fw_add_node(plan, fw_schedule_mask, ((index_state *)plan->state)->indexers->mask);
}

// clang-format off
#define DRIVER(name)                                                                               \
    {sizeof(index_state), .overlap = FW_CHECKS_ALIASES, .dtypes = fw_takes_any_dtype,              \
     .infer = infer_##name, .lower = lower_##name}
// clang-format on
static const fw_driver indexing = DRIVER(index), masked_select = DRIVER(masked_select),
                       nonzero = DRIVER(nonzero);

#include "aten/index/index.ops.h"
