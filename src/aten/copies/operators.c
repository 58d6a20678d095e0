// Operators that are copies or fills of views: zero, flip and roll.
#include "aten/arguments.h"
#include "aten/lowering.h"
#include "base/layout.h"

typedef struct {
    unsigned axes;
    bool flat;
    int64_t shifts[FW_MAX_RANK]; // From 0 to the size of the axis.
} copy_state;

static fw_status infer_like_self(fw_plan *plan, const fw_arg *args) {
    (void)args;
    fw_copy_shape(&plan->tensors[1], &plan->tensors[0]);
    fw_set_preserved_strides(&plan->tensors[1], &plan->tensors[0]);
    return FW_OK;
}

static fw_status lower_zero(fw_plan *plan) {
    const fw_view result = fw_view_of(plan, 1);
    return fw_add_fill(plan, &result, fw_bool(false));
}

static fw_status infer_flip(fw_plan *plan, const fw_arg *args) {
    FW_TRY(fw_take_axes(plan, args, 1, &plan->tensors[0], &((copy_state *)plan->state)->axes));
    return infer_like_self(plan, args);
}

static fw_status lower_flip(fw_plan *plan) {
    const fw_view result = fw_view_of(plan, 1);
    fw_view flipped = fw_view_of(plan, 0);
    for (int axis = 0; axis < flipped.tensor.rank; axis++) {
        const int64_t size = flipped.tensor.sizes[axis];
        if (((const copy_state *)plan->state)->axes >> axis & 1) {
            fw_narrow(&flipped, axis, size - 1, size);
            flipped.tensor.strides[axis] *= -1;
        }
    }
    return fw_add_copy(plan, &result, &flipped);
}

static int64_t wrap_shift(int64_t shift, int64_t size) { return (shift % size + size) % size; }

// PyTorch rolls one axis at a time, by concatenating two pieces, and each time picks a layout anew.
static void follow_rolled_layout(fw_tensor *result, int axis, int64_t shift) {
    const int64_t size = result->sizes[axis], start = (size - shift) % size;
    result->sizes[axis] = start;
    bool channels_last = fw_looks_channels_last(result);
    result->sizes[axis] = size - start;
    channels_last = channels_last && fw_looks_channels_last(result);
    result->sizes[axis] = size;
    channels_last ? fw_set_channels_last_strides(result) : fw_set_contiguous_strides(result);
}

static fw_status infer_roll(fw_plan *plan, const fw_arg *args) {
    // Each rolled axis doubles the number of copies.
    enum { MOST_AXES = 8 };
    copy_state *state = plan->state;
    fw_tensor *result = &plan->tensors[1];
    const size_t count = args[2].as.ints.count;
    const int64_t elements = plan->spans[0].count;
    if (args[1].as.ints.count != (count ? count : 1))
        return FW_REFUSE(plan, FW_ERROR_PARAMETER, "`shifts` has %zu items, but `dims` has %zu",
                         args[1].as.ints.count, count);
    fw_copy_descriptor(result, &plan->tensors[0]);
    result->flags = state->axes = 0;
    state->flat = count == 0;
    if (state->flat) {
        fw_set_contiguous_strides(result);
        state->shifts[0] = elements ? wrap_shift(args[1].as.ints.values[0], elements) : 0;
        state->axes = 1;
        return FW_OK;
    }
    FW_TRY(fw_check_rank(plan, 0, 1, FW_MAX_RANK));
    for (size_t i = 0; i < count && elements > 0; i++) {
        int axis = 0;
        FW_TRY(fw_wrap_axis(plan, "dims", args[2].as.ints.values[i], result, &axis));
        const int64_t size = result->sizes[axis],
                      shift = wrap_shift(args[1].as.ints.values[i], size);
        state->shifts[axis] = (shift + (state->axes >> axis & 1 ? state->shifts[axis] : 0)) % size;
        state->axes |= 1U << axis;
        follow_rolled_layout(result, axis, shift);
    }
    if (__builtin_popcount(state->axes) > MOST_AXES)
        return FW_REFUSE(plan, FW_ERROR_NOT_SUPPORTED, "`dims` names more than %d axes", MOST_AXES);
    return elements ? FW_OK : infer_like_self(plan, args);
}

static fw_status lower_roll(fw_plan *plan) {
    const copy_state *state = plan->state;
    fw_view whole[] = {fw_view_of(plan, 0), fw_view_of(plan, 1)};
    for (int i = 0; i < 2 && state->flat; i++) {
        FW_TRY(fw_require_contiguous(plan, i, &whole[i]));
        fw_reshape(&whole[i], 1, &plan->spans[0].count);
    }
    // A box takes, along each rolled axis, either the part that wraps round or the rest. Boxes
    // share cache lines, so each is a stage of its own, or threads would fight over those.
    unsigned wrapped = 0;
    do {
        fw_view from = whole[0], to = whole[1];
        for (int axis = 0; state->axes >> axis; axis++) {
            if (!(state->axes >> axis & 1))
                continue;
            const int64_t shift = state->shifts[axis], rest = from.tensor.sizes[axis] - shift;
            const bool wraps = wrapped >> axis & 1;
            fw_narrow(&from, axis, wraps ? rest : 0, wraps ? shift : rest);
            fw_narrow(&to, axis, wraps ? 0 : shift, wraps ? shift : rest);
        }
        FW_TRY(fw_add_copy(plan, &to, &from));
        wrapped = (wrapped - state->axes) & state->axes;
    } while (wrapped);
    return FW_OK;
}

// clang-format off
#define DRIVER(infer_function, lower_function, in_place)                                           \
    {sizeof(copy_state), .elementwise = (in_place), .overlap = FW_READS_COPIES,                    \
     .dtypes = fw_takes_any_dtype, .infer = (infer_function), .lower = (lower_function)}
// clang-format on
static const fw_driver zero = DRIVER(infer_like_self, lower_zero, true),
                       flip = DRIVER(infer_flip, lower_flip, false),
                       roll = DRIVER(infer_roll, lower_roll, false);

#include "aten/copies/operators.ops.h"
