// index, masked_select and nonzero: reading by several tensors at once, and by masks.
#include "aten/arguments.h"
#include "aten/index/picks.h"

enum { SELF };

typedef struct {
    fw_picks picks;
    fw_view source, mask; // For masked_select, broadcast.
} index_state;

static fw_status infer_index(fw_plan *plan, const fw_arg *args) {
    fw_picks *picks = &((index_state *)plan->state)->picks;
    fw_tensor *result = &plan->tensors[plan->input_count];
    FW_TRY(fw_infer_picks(plan, args, &plan->tensors[SELF], picks));
    // As for a pointwise operator on the source and the indices.
    fw_tensor aligned[FW_MAX_ELEMENTWISE_INPUTS];
    const fw_tensor *models[FW_MAX_ELEMENTWISE_INPUTS] = {&picks->picked};
    const int count = (int)fw_min(picks->count + 1, FW_MAX_ELEMENTWISE_INPUTS);
    unsigned cast = 0;
    for (int i = 1; i < count; i++) {
        fw_describe_indexer(plan, &picks->indexers[i - 1], &aligned[i]);
        fw_align_with_picks(picks, &aligned[i]);
        models[i] = &aligned[i];
        cast |= (unsigned)(aligned[i].dtype != FW_INT64) << i;
    }
    fw_copy_shape(result, &picks->picked);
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
    fw_indexer *only = state->picks.indexers;
    only->tensor = 1;
    FW_TRY(fw_count_indexer(
        plan, &(fw_mask){&mask->tensor, args[1].as.tensor->data, &source->tensor, 0}, only));
    fw_reshape(source, 1, &only->count);
    fw_copy_descriptor(result, &source->tensor);
    result->flags = 0;
    source->tensor.strides[0] = 0;
    return FW_OK;
}

static fw_status lower_index(fw_plan *plan) {
    const fw_picks *picks = &((const index_state *)plan->state)->picks;
    const fw_tensor *self = &plan->tensors[SELF];
    fw_view views[FW_TAKE_OPERANDS];
    fw_take take;
    FW_TRY(fw_gather_indexers(plan, picks, self, fw_size_of(self->dtype), &take, views));
    for (int i = 0; i < take.index_count; i++)
        fw_align_with_picks(picks, &views[FW_TAKE_INDEX + i].tensor);
    views[FW_TAKE_SOURCE] = (fw_view){picks->picked, plan->origins[SELF]};
    fw_take_view(&views[FW_TAKE_RESULT], plan, plan->input_count);
    return fw_add_take(plan, &take, views);
}

static fw_status lower_masked_select(fw_plan *plan) {
    const index_state *state = plan->state;
    fw_view views[FW_TAKE_OPERANDS];
    views[FW_TAKE_SOURCE] = state->source;
    FW_TRY(fw_add_mask_offsets(plan, state->picks.indexers, &state->mask, &views[FW_TAKE_INDEX]));
    fw_take_view(&views[FW_TAKE_RESULT], plan, plan->input_count);
    return fw_add_take(
        plan, &(fw_take){1, .scales = {fw_offset_scale(fw_size_of(plan->tensors[SELF].dtype))}},
        views);
}

static fw_status infer_nonzero(fw_plan *plan, const fw_arg *args) {
    fw_indexer *only = ((index_state *)plan->state)->picks.indexers;
    const fw_tensor *self = &plan->tensors[SELF];
    only->tensor = SELF;
    FW_TRY(fw_count_indexer(plan, &(fw_mask){self, .data = args[0].as.tensor->data}, only));
    plan->tensors[1] = (fw_tensor){NULL, FW_INT64, 2, .sizes = {only->count, self->rank},
                                   .strides = {1, only->count}};
    return FW_OK;
}

static fw_status lower_nonzero(fw_plan *plan) {
    return fw_add_node(plan, fw_schedule_mask, ((index_state *)plan->state)->picks.indexers->mask);
}

// clang-format off
#define DRIVER(name)                                                                               \
    {sizeof(index_state), .overlap = FW_CHECKS_ALIASES, .dtypes = fw_takes_any_dtype,              \
     .infer = infer_##name, .lower = lower_##name}
// clang-format on
static const fw_driver indexing = DRIVER(index), masked_select = DRIVER(masked_select),
                       nonzero = DRIVER(nonzero);

#include "aten/index/index.ops.h"
