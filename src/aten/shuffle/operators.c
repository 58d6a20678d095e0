// Pixel and channel shuffles. Each splits some axes and permutes the parts.
#include <inttypes.h>

#include "aten/arguments.h"
#include "aten/lowering.h"
#include "base/layout.h"
#include "engines/window/window.h"

typedef enum { PIXELS, PIXELS_BACK, CHANNELS } variety;

typedef struct {
    int64_t factor;
    fw_iterator axes;
} shuffle;

static fw_status divide_axis(const fw_plan *plan, int axis, int64_t divisor, int64_t *size) {
    if (*size % divisor != 0)
        return FW_REFUSE(plan, FW_ERROR_PARAMETER,
                         "size %d of `self` is %" PRId64 ", not a multiple of %" PRId64, axis,
                         *size, divisor);
    *size /= divisor;
    return FW_OK;
}

static fw_status multiply_axis(const fw_plan *plan, int64_t factor, int64_t *size) {
    return __builtin_mul_overflow(*size, factor, size)
               ? FW_REFUSE(plan, FW_ERROR_VALUE, "the result has a size beyond %s", "2^63")
               : FW_OK;
}

static fw_status infer(fw_plan *plan, const fw_arg *args) {
    const variety kind = *(const variety *)plan->overload->op->details;
    const fw_tensor *self = &plan->tensors[0];
    fw_tensor *result = &plan->tensors[1];
    int64_t factor = 0, *sizes = result->sizes;
    FW_TRY(fw_check_rank(plan, 0, 3, FW_MAX_RANK));
    FW_TRY(fw_take_int(plan, args, 1, 1, kind == CHANNELS ? INT64_MAX : INT32_MAX, &factor));
    ((shuffle *)plan->state)->factor = factor;
    fw_copy_shape(result, self);
    const int channels = self->rank - 3;
    if (kind == CHANNELS)
        FW_TRY(divide_axis(plan, 1, factor, &(int64_t){sizes[1]}));
    for (int axis = channels; axis < self->rank && kind != CHANNELS; axis++) {
        const int64_t by = axis == channels ? factor * factor : factor;
        FW_TRY((axis == channels) == (kind == PIXELS) ? divide_axis(plan, axis, by, &sizes[axis])
                                                      : multiply_axis(plan, by, &sizes[axis]));
    }
    fw_set_suggested_strides(result, kind == CHANNELS || self->rank == 4 ? self : NULL);
    // PyTorch unshuffles an empty tensor by cloning it.
    if (kind == PIXELS_BACK && plan->spans[0].count == 0 && fw_same_shape(result, self))
        memcpy(result->strides, self->strides, self->rank * sizeof(int64_t));
    else if (kind == PIXELS_BACK && plan->spans[0].count == 0)
        fw_leave_to_torch(&plan->context->verdict, FW_EMPTY_UNSHUFFLE);
    return FW_OK;
}

// The strides are in elements.
static void add_axis(const fw_plan *plan, int64_t size, int64_t from_stride, int64_t to_stride) {
    const int64_t bytes = fw_size_of(plan->tensors[0].dtype);
    fw_iterator_add(&((shuffle *)plan->state)->axes,
                    &(fw_axis){size, {to_stride * bytes, from_stride * bytes}}, FW_TO);
}

// Channel c * r * r + i * r + j at (h, w) of the deep tensor is channel c at (h * r + i, w * r + j)
// of the wide one.
static void add_pixel_axes(const fw_plan *plan, bool from_deep, int64_t r) {
    const int first = plan->tensors[0].rank - 3;
    const int64_t *sizes = plan->tensors[!from_deep].sizes + first;
    const int64_t *deep = plan->tensors[!from_deep].strides + first,
                  *wide = plan->tensors[from_deep].strides + first;
    const int64_t parts[][3] = {{sizes[0] / (r * r), deep[0] * r * r, wide[0]},
                                {sizes[1], deep[1], wide[1] * r},
                                {r, deep[0] * r, wide[1]},
                                {sizes[2], deep[2], wide[2] * r},
                                {r, deep[0], wide[2]}};
    for (size_t i = 0; i < FW_COUNT(parts); i++)
        add_axis(plan, parts[i][0], parts[i][2 - from_deep], parts[i][1 + from_deep]);
}

static fw_status lower(fw_plan *plan) {
    const variety kind = *(const variety *)plan->overload->op->details;
    const fw_tensor *from = &plan->tensors[0], *to = &plan->tensors[1];
    shuffle *state = plan->state;
    const int64_t factor = state->factor;
    state->axes.rank = 0;
    for (int axis = 0; axis < from->rank; axis++)
        if (kind == CHANNELS ? axis != 1 : axis < from->rank - 3)
            add_axis(plan, from->sizes[axis], from->strides[axis], to->strides[axis]);
    if (kind == CHANNELS) {
        const int64_t each = from->sizes[1] / factor;
        add_axis(plan, each, from->strides[1], to->strides[1] * factor);
        add_axis(plan, factor, from->strides[1] * each, to->strides[1]);
    } else {
        add_pixel_axes(plan, kind == PIXELS, factor);
    }
    fw_iterator_finish(&state->axes);
    return fw_add_node(plan, fw_schedule_shuffle, &state->axes);
}

static const fw_driver driver = {
    .state_size = sizeof(shuffle), .dtypes = fw_takes_any_dtype, .infer = infer, .lower = lower};

#include "aten/shuffle/operators.ops.h"
