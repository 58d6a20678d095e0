#include "aten/index/picks.h"

#include "aten/arguments.h"
#include "aten/hazards.h"

fw_status fw_count_indexer(fw_plan *plan, const fw_mask *mask, fw_indexer *each) {
    fw_plan_context *context = plan->context;
    if (context->for_device)
        return FW_REFUSE(plan, FW_ERROR_NOT_SUPPORTED,
                         "%s cannot be counted on a device or in a graph", "a mask");
    FW_TRY(fw_check_pointer(plan, each->tensor, mask->data));
    context->depends_on_data = true;
    return fw_count_mask(&context->program.planner, context->runner, plan->tier, mask, &each->mask,
                         &each->count);
}

void fw_describe_indexer(const fw_plan *plan, const fw_indexer *each, fw_tensor *indices) {
    if (each->mask)
        *indices = fw_contiguous(NULL, FW_INT64, 1, &each->count);
    else
        fw_copy_descriptor(indices, &plan->tensors[each->tensor]);
}

// It sets a bit of `covered` for each of the indexer's axes.
static fw_status add_indexer(fw_plan *plan, const fw_tensor *self, fw_picks *picks, fw_indexer next,
                             void *data, unsigned *covered) {
    const int tensor = next.tensor, axis = next.axis;
    const fw_tensor *item = &plan->tensors[tensor];
    const bool masks = item->dtype == FW_BOOL || item->dtype == FW_UINT8;
    const int axes = masks ? item->rank : 1;
    fw_indexer *added = &picks->indexers[picks->count++];
    *added = next;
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
        FW_TRY(fw_count_indexer(plan, &(fw_mask){item, data, self, axis}, added));
    } else {
        FW_TRY(fw_check_dtype(plan, tensor, FW_INDEX_DTYPES));
    }
    fw_tensor indices;
    fw_describe_indexer(plan, added, &indices);
    if (!fw_broadcast(&picks->shape, &indices))
        return FW_REFUSE(plan, FW_ERROR_PARAMETER,
                         "in `indices`, the shape %s does not broadcast with %s",
                         fw_show_shape(&indices).text, fw_show_shape(&picks->shape).text);
    return FW_OK;
}

// The picks replace the covered axes if those are neighbours, and otherwise come first.
static fw_status describe_picked(fw_plan *plan, const fw_tensor *self, fw_picks *picks,
                                 unsigned covered) {
    fw_tensor *source = &picks->picked;
    const int lowest = __builtin_ctz(covered), count = __builtin_popcount(covered);
    picks->first_axis = covered >> lowest == (1U << count) - 1 ? lowest : 0;
    if (self->rank - count + picks->shape.rank > FW_MAX_RANK)
        return FW_REFUSE(plan, FW_ERROR_NOT_SUPPORTED, "the result's rank would pass %d",
                         FW_MAX_RANK);
    *source = (fw_tensor){.dtype = self->dtype};
    for (int axis = 0; axis < self->rank; axis++) {
        for (int pick = 0; axis == picks->first_axis && pick < picks->shape.rank; pick++) {
            source->sizes[source->rank] = picks->shape.sizes[pick];
            source->strides[source->rank++] = 0;
        }
        if (!(covered >> axis & 1)) {
            source->sizes[source->rank] = self->sizes[axis];
            source->strides[source->rank++] = self->strides[axis];
        }
    }
    return FW_OK;
}

// PyTorch does it by reshaping, and the strides that this gives to axes of size 1 reach the
// result's.
void fw_align_with_picks(const fw_picks *picks, fw_tensor *tensor) {
    const int rank = tensor->rank, first = picks->first_axis + picks->shape.rank - rank;
    int64_t stride = rank ? tensor->strides[rank - 1] : 1;
    tensor->rank = picks->picked.rank;
    for (int axis = tensor->rank - 1; axis >= 0; axis--) {
        const int own = axis - first;
        const int64_t size = own >= 0 && own < rank ? tensor->sizes[own] : 1;
        tensor->strides[axis] = size == 1 ? stride : tensor->strides[own];
        tensor->sizes[axis] = size;
        stride = tensor->strides[axis] * size;
    }
}

fw_status fw_infer_picks(fw_plan *plan, const fw_arg *args, const fw_tensor *indexed,
                         fw_picks *picks) {
    const int count = (int)args[1].as.tensors.count;
    if (count > FW_MOST_INDEXERS)
        return FW_REFUSE(plan, FW_ERROR_NOT_SUPPORTED, "`indices` has more than %d items",
                         FW_MOST_INDEXERS);
    unsigned covered = 0;
    picks->count = 0;
    picks->shape = (fw_tensor){.dtype = FW_INT64};
    int axis = 0;
    for (int tensor = 1; tensor <= count; tensor++) {
        if (fw_is_given(plan, tensor))
            FW_TRY(add_indexer(plan, indexed, picks, (fw_indexer){tensor, axis, NULL, 0},
                               args[1].as.tensors.items[tensor - 1].data, &covered));
        axis = fw_is_given(plan, tensor) ? 32 - __builtin_clz(covered) : axis + 1;
    }
    if (!covered || axis > indexed->rank)
        return FW_REFUSE(plan, FW_ERROR_PARAMETER, "`indices` has %s",
                         covered ? "too many items" : "no tensor");
    return describe_picked(plan, indexed, picks, covered);
}

fw_status fw_add_mask_offsets(fw_plan *plan, const fw_indexer *each, const fw_view *mask,
                              fw_view *offsets) {
    FW_TRY(fw_make_temporary(plan, FW_INT64, 1, &each->count, offsets));
    const fw_view views[] = {*mask, *offsets};
    return fw_add_node_on(plan,
                          &(fw_node_request){fw_schedule_mask, each->mask, views, NULL, 1, 1});
}

fw_status fw_join_indices(fw_plan *plan, const fw_tensor *shape, fw_take *take, fw_view *views) {
    FW_TRY(fw_make_temporary(plan, FW_INT64, shape->rank, shape->sizes, &views[FW_TAKE_RESULT]));
    FW_TRY(fw_new_constant(fw_program_of(plan), FW_INT64, fw_int(0), &views[FW_TAKE_SOURCE]));
    fw_expand(&views[FW_TAKE_SOURCE], shape);
    fw_take sum = *take;
    sum.gives_offsets = true;
    FW_TRY(fw_add_take(plan, &sum, views));
    views[FW_TAKE_INDEX] = views[FW_TAKE_RESULT];
    *take = (fw_take){1, .scales = {fw_offset_scale(1)}};
    return FW_OK;
}

fw_status fw_gather_indexers(fw_plan *plan, const fw_picks *picks, const fw_tensor *indexed,
                             int64_t unit, fw_take *take, fw_view *views) {
    *take = (fw_take){.index_count = 0};
    for (const fw_indexer *each = picks->indexers; each < picks->indexers + picks->count; each++) {
        if (take->index_count == 2)
            FW_TRY(fw_join_indices(plan, &picks->shape, take, views));
        fw_view *indices = &views[FW_TAKE_INDEX + take->index_count];
        fw_index_scale *scale = &take->scales[take->index_count++];
        fw_take_view(indices, plan, each->tensor);
        if (each->mask) {
            *scale = fw_offset_scale(unit);
            FW_TRY(fw_add_mask_offsets(plan, each, (fw_view[]){*indices}, indices));
        } else {
            *scale = fw_scale_along(indexed, each->axis, true, &indices->tensor);
            scale->bytes = indexed->strides[each->axis] * unit;
        }
    }
    return FW_OK;
}
