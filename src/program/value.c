#include "program/value.h"

#include "base/dtype.h"
#include "base/layout.h"

void fw_narrow(fw_view *view, int axis, int64_t start, int64_t length) {
    view->origin.offset += start * view->tensor.strides[axis] * fw_size_of(view->tensor.dtype);
    view->tensor.sizes[axis] = length;
}

void fw_reshape(fw_view *view, int rank, const int64_t *sizes) {
    view->tensor.rank = rank;
    for (int axis = 0; axis < rank; axis++)
        view->tensor.sizes[axis] = sizes[axis];
    fw_set_contiguous_strides(&view->tensor);
}

void fw_expand(fw_view *view, const fw_tensor *shape) {
    fw_tensor own;
    fw_copy_descriptor(&own, &view->tensor);
    view->tensor.rank = shape->rank;
    for (int axis = 0; axis < shape->rank; axis++) {
        view->tensor.strides[axis] = fw_broadcast_stride(&own, shape, axis);
        view->tensor.sizes[axis] = shape->sizes[axis];
    }
}

void fw_take_diagonal(fw_view *view) {
    fw_tensor *own = &view->tensor;
    own->rank = 1;
    own->sizes[0] = fw_min(own->sizes[0], own->sizes[1]);
    own->strides[0] = own->sizes[0] > 1 ? own->strides[0] + own->strides[1] : 1;
}
