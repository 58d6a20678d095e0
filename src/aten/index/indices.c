#include "aten/index/indices.h"

#include <inttypes.h>

enum { TASK = 16384 };

struct fw_index_check {
    struct fw_index_check *next;
    int tensor;
    fw_index_range range;
    fw_iterator walk;
    int64_t count;
};

fw_status fw_add_index_check(fw_plan *plan, int tensor, fw_index_range range) {
    const fw_tensor *index = &plan->tensors[tensor];
    if (plan->spans[tensor].count == 0)
        return FW_OK;
    void *memory = NULL;
    FW_TRY(fw_plan_allocate(plan, sizeof(struct fw_index_check), &memory));
    fw_index_checks *checks = plan->state, check = memory;
    check->next = *checks;
    *checks = check;
    check->tensor = tensor;
    check->range = range;
    check->walk.rank = 0;
    for (int axis = index->rank - 1; axis >= 0; axis--)
        if (index->strides[axis] != 0)
            fw_iterator_add(
                &check->walk,
                &(fw_axis){index->sizes[axis], {index->strides[axis] * fw_size_of(index->dtype)}},
                0);
    fw_iterator_finish(&check->walk);
    check->count = fw_iterator_count(&check->walk);
    plan->task_count = fw_max(plan->task_count, fw_ceil_div(check->count, TASK));
    plan->cost += check->count;
    return FW_OK;
}

// It has no comparison, and so vectorises anywhere.
FW_INLINE uint64_t sign_if_stray(int64_t index, fw_index_range range) {
    const uint64_t shift = range.wraps ? range.size : 0, place = (uint64_t)index + shift;
    return place | (shift + range.size - 1 - place);
}

FW_INLINE bool has_strays(bool wide, const char *indices, int64_t step, int64_t count,
                          fw_index_range range) {
    uint64_t signs = 0;
    for (int64_t i = 0; i < count; i++) {
        const char *index = indices + i * step;
        signs |= sign_if_stray(wide ? *(const int64_t *)index : *(const int32_t *)index, range);
    }
    return signs >> 63;
}

static bool is_in_range(const fw_plan *plan, fw_index_checks check, const char *row,
                        int64_t count) {
    const bool wide = plan->tensors[check->tensor].dtype == FW_INT64;
    const int64_t step = check->walk.axes[0].strides[0];
    if (!(wide && step == sizeof(int64_t)
              ? has_strays(true, row, sizeof(int64_t), count, check->range)
              : has_strays(wide, row, step, count, check->range)))
        return true;
    for (int64_t i = 0; i < count; i++) {
        const int64_t index = fw_load_index(wide, row + i * step);
        if (sign_if_stray(index, check->range) >> 63) {
            (void)FW_REFUSE(
                plan, FW_ERROR_VALUE,
                "in `%s`, index %" PRId64 " is out of bounds for dimension %d with size %" PRId64,
                plan->tensor_names[check->tensor], index, check->range.axis, check->range.size);
            return false;
        }
    }
    return true;
}

fw_finding fw_inspect_indices(const fw_plan *plan, char *const *data, fw_tasks *tasks,
                              char *workspace) {
    (void)workspace;
    while (fw_claim_tasks(tasks)) {
        for (fw_index_checks check = *(fw_index_checks *)plan->state; check; check = check->next) {
            fw_patch patch = {&check->walk, tasks->begin * TASK,
                              .end = fw_min(tasks->end * TASK, check->count)};
            while (fw_next_patch(&patch))
                for (int64_t row = 0; row < patch.rows; row++)
                    if (!is_in_range(plan, check,
                                     data[check->tensor] + patch.offsets[0] +
                                         row * check->walk.axes[1].strides[0],
                                     patch.columns))
                        return FW_INVALID;
        }
    }
    return FW_USUAL;
}

void fw_end_index_inference(fw_plan *plan) {
    *(fw_index_checks *)plan->state = NULL;
    plan->raises = FW_EXCEPTION_LATE;
    // With nothing to write no index is read here, but PyTorch checks some all the same.
    plan->torch_warns |= fw_element_count(fw_result_of(plan)) == 0;
}

fw_view fw_vector_view(const fw_plan *plan, int tensor) {
    fw_view view;
    fw_take_view(&view, plan, tensor);
    if (view.tensor.rank == 0)
        fw_reshape(&view, 1, (int64_t[]){1});
    return view;
}

fw_status fw_check_fits_within(const fw_plan *plan, int index, int other, int exempt) {
    const fw_tensor *inner = &plan->tensors[index], *outer = &plan->tensors[other];
    bool fits = fw_max(inner->rank, 1) == fw_max(outer->rank, 1);
    for (int axis = 0; fits && axis < fw_max(inner->rank, 1); axis++)
        fits = axis == exempt ||
               (inner->rank ? inner->sizes[axis] : 1) <= (outer->rank ? outer->sizes[axis] : 1);
    return fits ? FW_OK
                : FW_REFUSE(plan, FW_ERROR_PARAMETER,
                            "`%s` has shape %s, which does not fit within `%s`, %s",
                            plan->tensor_names[index], fw_show_shape(inner).text,
                            plan->tensor_names[other], fw_show_shape(outer).text);
}

void fw_lay_along(fw_view *vector, const fw_tensor *shape, int axis) {
    const int64_t stride = vector->tensor.strides[0];
    vector->tensor.rank = shape->rank;
    for (int each = 0; each < shape->rank; each++) {
        vector->tensor.sizes[each] = shape->sizes[each];
        vector->tensor.strides[each] = each == axis ? stride : 0;
    }
}
