#include "base/shape.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "base/dtype.h"
#include "base/util.h"

static fw_status refuse(const char **problem, fw_status status, const char *text) {
    *problem = text;
    return status;
}

static bool multiply_within_limit(int64_t a, int64_t b, int64_t *product) {
    return !__builtin_mul_overflow(a, b, product) && *product <= FW_MAX_BYTES &&
           *product >= -FW_MAX_BYTES;
}

fw_status fw_measure(const fw_tensor *tensor, fw_span *span, const char **problem) {
    if (!tensor)
        return refuse(problem, FW_ERROR_POINTER, "is null");
    if ((size_t)tensor->dtype >= FW_DTYPE_COUNT)
        return refuse(problem, FW_ERROR_TYPE, "has an unknown dtype");
    if (tensor->rank < 0 || tensor->rank > FW_MAX_RANK)
        return refuse(problem, FW_ERROR_PARAMETER, "has a rank outside 0 to 16");
    const int64_t element = fw_size_of(tensor->dtype);
    // Sizes of 0 count as 1 towards the limit, since they do so in the strides of a result.
    int64_t bytes = element;
    fw_span result = {.count = 1, .begin = 0, .end = element};
    for (int axis = 0; axis < tensor->rank; axis++) {
        const int64_t size = tensor->sizes[axis];
        int64_t step = 0, reach = 0;
        if (size < 0)
            return refuse(problem, FW_ERROR_PARAMETER, "has a negative size");
        if (!multiply_within_limit(bytes, fw_max(size, 1), &bytes) ||
            !multiply_within_limit(tensor->strides[axis], element, &step) ||
            !multiply_within_limit(step, fw_max(size - 1, 0), &reach))
            return refuse(problem, FW_ERROR_VALUE, "holds or spans more than 2^56 bytes");
        result.count *= size;
        result.begin += fw_min(reach, 0);
        result.end += fw_max(reach, 0);
    }
    *span = result.count ? result : (fw_span){0};
    return FW_OK;
}

int64_t fw_element_count(const fw_tensor *tensor) {
    fw_span span;
    const char *problem = NULL;
    return fw_measure(tensor, &span, &problem) == FW_OK ? span.count : -1;
}

bool fw_same_shape(const fw_tensor *a, const fw_tensor *b) {
    bool same = a->rank == b->rank;
    for (int axis = 0; same && axis < a->rank; axis++)
        same = a->sizes[axis] == b->sizes[axis];
    return same;
}

static int64_t size_from_end(const fw_tensor *tensor, int back) {
    return back <= tensor->rank ? tensor->sizes[tensor->rank - back] : 1;
}

bool fw_broadcast(fw_tensor *shape, const fw_tensor *tensor) {
    const int rank = (int)fw_max(shape->rank, tensor->rank);
    for (int back = 1; back <= rank; back++) {
        const int64_t a = size_from_end(shape, back), b = size_from_end(tensor, back);
        if (a != b && a != 1 && b != 1)
            return false;
    }
    for (int back = 1; back <= rank; back++) {
        const int64_t own = size_from_end(shape, back);
        shape->sizes[rank - back] = own == 1 ? size_from_end(tensor, back) : own;
    }
    shape->rank = rank;
    return true;
}

fw_shape_text fw_show_shape(const fw_tensor *tensor) {
    fw_shape_text shown = {"["};
    for (int axis = 0; axis < tensor->rank; axis++) {
        const size_t used = strlen(shown.text);
        snprintf(shown.text + used, sizeof shown.text - used - 1, "%s%" PRId64, axis ? ", " : "",
                 tensor->sizes[axis]);
    }
    shown.text[strlen(shown.text)] = ']';
    return shown;
}
