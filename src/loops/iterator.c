#include "loops/iterator.h"

#include "base/dtype.h"
#include "base/shape.h"
#include "base/util.h"

static bool continues(const fw_axis *inner, const fw_axis *outer) {
    bool all = true;
    for (int i = 0; i < FW_MAX_OPERANDS; i++)
        all &= outer->strides[i] == inner->strides[i] * inner->size;
    return all;
}

void fw_iterator_add(fw_iterator *iterator, const fw_axis *axis, int lead) {
    if (axis->size == 1)
        return;
    fw_axis *axes = iterator->axes;
    int at = iterator->rank++;
    for (; at > 0 && fw_abs(axes[at - 1].strides[lead]) > fw_abs(axis->strides[lead]); at--)
        axes[at] = axes[at - 1];
    axes[at] = *axis;
}

void fw_iterator_finish(fw_iterator *iterator) {
    fw_axis *axes = iterator->axes;
    int merged = iterator->rank > 0;
    for (int axis = 1; axis < iterator->rank; axis++) {
        if (continues(&axes[merged - 1], &axes[axis]))
            axes[merged - 1].size *= axes[axis].size;
        else
            axes[merged++] = axes[axis];
    }
    for (; merged < 2; merged++)
        axes[merged] = (fw_axis){.size = 1};
    iterator->rank = merged;
}

void fw_iterator_create(fw_iterator *iterator, const fw_tensor *const *tensors, int count) {
    const fw_tensor *shape = tensors[count - 1];
    iterator->rank = 0;
    for (int axis = shape->rank - 1; axis >= 0; axis--) {
        fw_axis next = {.size = shape->sizes[axis]};
        for (int i = 0; i < count; i++)
            next.strides[i] =
                fw_broadcast_stride(tensors[i], shape, axis) * fw_size_of(tensors[i]->dtype);
        fw_iterator_add(iterator, &next, count - 1);
    }
    fw_iterator_finish(iterator);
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

bool fw_next_patch(fw_patch *patch) {
    const fw_axis *axes = patch->iterator->axes;
    const int64_t left = patch->end - patch->next;
    if (left <= 0)
        return false;
    int64_t inner[2] = {0, 0};
    for (int i = 0; i < FW_MAX_OPERANDS; i++)
        patch->offsets[i] = 0;
    for (int64_t axis = 0, position = patch->next; position > 0; position /= axes[axis++].size) {
        const int64_t index = position % axes[axis].size;
        if (axis < 2)
            inner[axis] = index;
        for (int i = 0; i < FW_MAX_OPERANDS; i++)
            patch->offsets[i] += index * axes[axis].strides[i];
    }
    patch->columns = fw_min(left, axes[0].size - inner[0]);
    patch->rows = inner[0] > 0 || left < 2 * patch->columns
                      ? 1
                      : fw_min(left / patch->columns, axes[1].size - inner[1]);
    patch->next += patch->rows * patch->columns;
    return true;
}
