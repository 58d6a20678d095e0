#include "base/views.h"

#include <inttypes.h>

#include "base/dtype.h"
#include "base/shape.h"
#include "base/util.h"

bool fw_restride(fw_tensor *tensor, int rank, const int64_t *sizes) {
    fw_tensor result = fw_contiguous(tensor->data, tensor->dtype, rank, sizes);
    result.flags = tensor->flags;
    // From the innermost out, old axes join a run of evenly spaced elements, until the next new
    // axis can be split off it.
    int64_t run = 1, stride = 1;
    int old = tensor->rank;
    for (int axis = fw_element_count(tensor) > 0 ? rank - 1 : -1; axis >= 0; axis--) {
        while (old > 0 && run % sizes[axis] != 0) {
            old--;
            if (run == 1)
                stride = tensor->strides[old];
            else if (tensor->sizes[old] > 1 && tensor->strides[old] != stride * run)
                return false;
            run *= tensor->sizes[old];
        }
        result.strides[axis] = stride;
        stride *= sizes[axis];
        run /= sizes[axis];
    }
    *tensor = result;
    return true;
}

// Checks the arguments that every function has, and copies the descriptor to `made`.
static fw_status begin(const char *function, const fw_tensor *view, const fw_tensor *tensor,
                       fw_tensor *made) {
    fw_span span;
    const char *problem = NULL;
    if (!view)
        return fw_set_error(FW_ERROR_POINTER, "%s: `view` is null", function);
    const fw_status status = fw_measure(tensor, &span, &problem);
    if (status != FW_OK)
        return fw_set_error(status, "%s: `tensor` %s", function, problem);
    fw_copy_descriptor(made, tensor);
    made->data = tensor->data;
    made->flags &= FW_TENSOR_ON_HOST;
    return FW_OK;
}

// Counts `*place` from the start, if it is one of `count` from either end.
static fw_status wrap(const char *function, const char *name, int64_t count, int64_t *place) {
    if (*place < -count || *place >= count)
        return fw_set_error(FW_ERROR_VALUE,
                            "%s: `%s` has the value %" PRId64 ", but there are only %" PRId64
                            " to choose from",
                            function, name, *place, count);
    *place += *place < 0 ? count : 0;
    return FW_OK;
}

// Puts the size that is left in the place of a -1. False if no size gives so many elements.
static bool complete_shape(fw_tensor *shape, int64_t count) {
    int open = 0;
    while (open < shape->rank && shape->sizes[open] != -1)
        open++;
    if (open < shape->rank) {
        shape->sizes[open] = 1;
        const int64_t others = fw_element_count(shape);
        if (others <= 0)
            return false;
        shape->sizes[open] = count / others;
    }
    return fw_element_count(shape) == count;
}

fw_status fw_tensor_reshape(fw_tensor *view, const fw_tensor *tensor, int rank,
                            const int64_t *sizes) {
    fw_tensor made = {0};
    FW_TRY(begin(__func__, view, tensor, &made));
    if (rank < 0 || rank > FW_MAX_RANK)
        return fw_set_error(FW_ERROR_PARAMETER, "%s: `rank` is outside 0 to 16", __func__);
    if (rank > 0 && !sizes)
        return fw_set_error(FW_ERROR_POINTER, "%s: `sizes` is null", __func__);
    fw_tensor shape = {.dtype = made.dtype, .rank = rank};
    for (int axis = 0; axis < rank; axis++)
        shape.sizes[axis] = sizes[axis];
    const fw_shape_text wanted = fw_show_shape(&shape);
    if (!complete_shape(&shape, fw_element_count(&made)))
        return fw_set_error(FW_ERROR_PARAMETER, "%s: `tensor` has shape %s, which cannot become %s",
                            __func__, fw_show_shape(&made).text, wanted.text);
    if (!fw_restride(&made, rank, shape.sizes))
        return fw_set_error(FW_ERROR_PARAMETER,
                            "%s: the strides of `tensor` allow no view of shape %s. Copy it first, "
                            "with the operator `contiguous`",
                            __func__, wanted.text);
    *view = made;
    return FW_OK;
}

fw_status fw_tensor_transpose(fw_tensor *view, const fw_tensor *tensor, int64_t dim0,
                              int64_t dim1) {
    fw_tensor made = {0};
    FW_TRY(begin(__func__, view, tensor, &made));
    // As in PyTorch, a tensor of rank 0 has the axis 0.
    FW_TRY(wrap(__func__, "dim0", fw_max(made.rank, 1), &dim0));
    FW_TRY(wrap(__func__, "dim1", fw_max(made.rank, 1), &dim1));
    FW_SWAP(int64_t, made.sizes[dim0], made.sizes[dim1]);
    FW_SWAP(int64_t, made.strides[dim0], made.strides[dim1]);
    *view = made;
    return FW_OK;
}

fw_status fw_tensor_permute(fw_tensor *view, const fw_tensor *tensor, const int64_t *dims,
                            size_t count) {
    fw_tensor made = {0};
    FW_TRY(begin(__func__, view, tensor, &made));
    if (count != (size_t)made.rank)
        return fw_set_error(FW_ERROR_PARAMETER, "%s: `dims` has %zu axes, but `tensor` has %d",
                            __func__, count, made.rank);
    if (count > 0 && !dims)
        return fw_set_error(FW_ERROR_POINTER, "%s: `dims` is null", __func__);
    unsigned taken = 0;
    for (size_t axis = 0; axis < count; axis++) {
        int64_t dim = dims[axis];
        FW_TRY(wrap(__func__, "dims", made.rank, &dim));
        if (taken >> dim & 1)
            return fw_set_error(FW_ERROR_VALUE, "%s: `dims` names axis %d twice", __func__,
                                (int)dim);
        taken |= 1U << dim;
        made.sizes[axis] = tensor->sizes[dim];
        made.strides[axis] = tensor->strides[dim];
    }
    *view = made;
    return FW_OK;
}

// Keeps `length` elements along an axis, from `start` on.
static void narrow(fw_tensor *tensor, int64_t axis, int64_t start, int64_t length) {
    tensor->sizes[axis] = length;
    if (tensor->data && fw_element_count(tensor) > 0)
        tensor->data =
            (char *)tensor->data + start * tensor->strides[axis] * fw_size_of(tensor->dtype);
}

static int64_t clamp_bound(int64_t bound, int64_t size) {
    return bound < 0 ? fw_max(bound + size, 0) : fw_min(bound, size);
}

fw_status fw_tensor_slice(fw_tensor *view, const fw_tensor *tensor, int64_t dim, int64_t start,
                          int64_t end, int64_t step) {
    fw_tensor made = {0};
    FW_TRY(begin(__func__, view, tensor, &made));
    FW_TRY(wrap(__func__, "dim", made.rank, &dim));
    if (step < 1)
        return fw_set_error(FW_ERROR_VALUE, "%s: `step` is %" PRId64 ", but must be positive",
                            __func__, step);
    const int64_t first = clamp_bound(start, made.sizes[dim]),
                  length = fw_ceil_div(clamp_bound(end, made.sizes[dim]) - first, step);
    narrow(&made, dim, first, length);
    // A step past the end could overflow.
    made.strides[dim] *= length > 1 ? step : 1;
    *view = made;
    return FW_OK;
}

fw_status fw_tensor_select(fw_tensor *view, const fw_tensor *tensor, int64_t dim, int64_t index) {
    fw_tensor made = {0};
    FW_TRY(begin(__func__, view, tensor, &made));
    FW_TRY(wrap(__func__, "dim", made.rank, &dim));
    FW_TRY(wrap(__func__, "index", made.sizes[dim], &index));
    narrow(&made, dim, index, 1);
    made.rank--;
    for (int64_t axis = dim; axis < made.rank; axis++) {
        made.sizes[axis] = made.sizes[axis + 1];
        made.strides[axis] = made.strides[axis + 1];
    }
    *view = made;
    return FW_OK;
}
