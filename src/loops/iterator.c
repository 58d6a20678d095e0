#include "loops/iterator.h"

#include "base/dtype.h"
#include "base/shape.h"

// In each of an array of `count` iterators.
FW_INLINE bool continues(const fw_iterator *iterators, int count, int inner, int outer) {
    bool all = true;
    for (const fw_iterator *each = iterators; each < iterators + count; each++)
        for (int i = 0; i < FW_MAX_OPERANDS; i++)
            all &= each->axes[outer].strides[i] ==
                   each->axes[inner].strides[i] * each->axes[inner].size;
    return all;
}

static void make_up_rank(fw_iterator *iterator, int rank) {
    for (; rank < 2; rank++)
        iterator->axes[rank] = (fw_axis){.size = 1};
    iterator->rank = rank;
}

FW_INLINE void merge_axes(fw_iterator *iterators, int count) {
    int merged = iterators->rank > 0;
    for (int axis = 1; axis < iterators->rank; axis++) {
        const bool merges = continues(iterators, count, merged - 1, axis);
        for (fw_iterator *each = iterators; each < iterators + count; each++) {
            if (merges)
                each->axes[merged - 1].size *= each->axes[axis].size;
            else if (merged < axis)
                each->axes[merged] = each->axes[axis];
        }
        merged += !merges;
    }
    for (int i = 0; i < count; i++)
        make_up_rank(&iterators[i], merged);
}

// A step of insertion sort, by the strides of an operand of `leader`.
FW_INLINE void insert_axis(fw_iterator *iterator, const fw_axis *axis, const fw_iterator *leader,
                           int lead, int64_t stride) {
    int at = iterator->rank++;
    for (; at > 0 && fw_abs(leader->axes[at - 1].strides[lead]) > fw_abs(stride); at--)
        iterator->axes[at] = iterator->axes[at - 1];
    iterator->axes[at] = *axis;
}

void fw_iterator_add(fw_iterator *iterator, const fw_axis *axis, int lead) {
    if (axis->size != 1)
        insert_axis(iterator, axis, iterator, lead, axis->strides[lead]);
}

void fw_iterator_finish(fw_iterator *iterator) { merge_axes(iterator, 1); }

void fw_iterator_create(fw_iterator *iterators, const fw_tensor *const *tensors, int count) {
    const fw_tensor *shape = tensors[count - 1];
    const int used = fw_iterators_for(count);
    for (int i = 0; i < used; i++)
        iterators[i].rank = 0;
    for (int axis = shape->rank - 1; axis >= 0; axis--) {
        // The last iterator, whose order the others follow, takes the axis last.
        for (int first = 0; first < count && shape->sizes[axis] != 1; first += FW_MAX_OPERANDS) {
            fw_axis next = {.size = shape->sizes[axis]};
            for (int i = first; i < fw_min(count, first + FW_MAX_OPERANDS); i++)
                next.strides[i - first] =
                    fw_broadcast_stride(tensors[i], shape, axis) * fw_size_of(tensors[i]->dtype);
            insert_axis(&iterators[first / FW_MAX_OPERANDS], &next, &iterators[used - 1],
                        (count - 1) % FW_MAX_OPERANDS,
                        shape->strides[axis] * fw_size_of(shape->dtype));
        }
    }
    merge_axes(iterators, used);
}

void fw_drop_axes(fw_iterator *iterator, int count) {
    for (int axis = count; axis < iterator->rank; axis++)
        iterator->axes[axis - count] = iterator->axes[axis];
    make_up_rank(iterator, iterator->rank - count);
}

void fw_iterator_around(fw_iterator *others, fw_axis *line, const fw_tensor *const *tensors,
                        int count, int axis) {
    *line = (fw_axis){.size = 1};
    others->rank = 0;
    for (int each = tensors[0]->rank - 1; each >= 0; each--) {
        fw_axis next = {.size = tensors[0]->sizes[each]};
        for (int i = 0; i < count; i++)
            next.strides[i] = tensors[i]->strides[each] * fw_size_of(tensors[i]->dtype);
        if (each == axis)
            *line = next;
        else
            fw_iterator_add(others, &next, 0);
    }
    fw_iterator_finish(others);
}
