#include "core/iterator.h"

#include "core/dtype.h"
#include "core/shape.h"
#include "core/util.h"

static bool continues(const fw_axis *inner, const fw_axis *outer, int operands) {
    bool all = true;
    for (int i = 0; i < operands; i++)
        all &= outer->strides[i] == inner->strides[i] * inner->size;
    return all;
}

void fw_iterator_create(fw_iterator *iterator, const fw_tensor *tensors, int count) {
    const int lead = count - 1;
    const fw_tensor *shape = &tensors[lead];
    fw_axis *axes = iterator->axes;
    int rank = 0;
    for (int axis = shape->rank - 1; axis >= 0; axis--) {
        if (shape->sizes[axis] == 1)
            continue;
        const int64_t stride = fw_abs(shape->strides[axis]) * fw_size_of(shape->dtype);
        int at = rank++;
        for (; at > 0 && fw_abs(axes[at - 1].strides[lead]) > stride; at--)
            axes[at] = axes[at - 1];
        axes[at].size = shape->sizes[axis];
        for (int i = 0; i < count; i++)
            axes[at].strides[i] =
                fw_broadcast_stride(&tensors[i], shape, axis) * fw_size_of(tensors[i].dtype);
    }
    int merged = rank > 0;
    for (int axis = 1; axis < rank; axis++) {
        if (continues(&axes[merged - 1], &axes[axis], count))
            axes[merged - 1].size *= axes[axis].size;
        else
            axes[merged++] = axes[axis];
    }
    for (; merged < 2; merged++)
        axes[merged] = (fw_axis){.size = 1};
    iterator->rank = merged;
}
