// Reflection and replication padding, forward and backward.
#include <inttypes.h>

#include "aten/arguments.h"
#include "aten/lowering.h"
#include "base/layout.h"
#include "engines/window/window.h"

typedef struct {
    int axes;
    bool reflects, backward;
} variety;

// Negative padding crops. The middle segment comes first.
static fw_segmented_axis pad_axis(int64_t size, int64_t before, int64_t after, bool reflects) {
    const int64_t padded = before + size + after;
    const int64_t begin = fw_min(fw_max(before, 0), padded),
                  end = fw_min(fw_max(before + size, 0), padded);
    fw_segmented_axis axis = {
        .layers = 1, .count = 1, .segments = {{begin, end - begin, begin - before, 1}}};
    if (begin > 0)
        axis.segments[axis.count++] = (fw_segment){0, begin, reflects ? before : 0, -reflects};
    if (end < padded)
        axis.segments[axis.count++] = (fw_segment){
            end, padded - end, reflects ? 2 * (size - 1) - (end - before) : size - 1, -reflects};
    return axis;
}

static unsigned dtypes(const fw_operator *op) {
    return FW_FLOATS | FW_COMPLEXES | (((const variety *)op->details)->backward ? 0 : FW_INTEGERS);
}

static fw_status infer(fw_plan *plan, const fw_arg *args) {
    const variety *kind = plan->overload->op->details;
    fw_segments *state = plan->state;
    const int self_index = kind->backward;
    const fw_tensor *self = &plan->tensors[self_index];
    fw_tensor *result = &plan->tensors[plan->input_count], padded;
    int64_t padding[6];
    // PyTorch's backwards check too little.
    plan->raises = kind->backward ? FW_EXCEPTION_RUNTIME : FW_EXCEPTION_NONE;
    FW_TRY(fw_take_ints(plan, args, self_index + 1,
                        (fw_list_rule){2 * kind->axes, -FW_MAX_BYTES, FW_MAX_BYTES, false},
                        padding));
    FW_TRY(fw_check_rank(plan, self_index, kind->axes + 1, kind->axes + 2));
    FW_TRY(fw_check_not_empty(plan, self_index, self->rank == kind->axes + 2));
    fw_copy_shape(&padded, self);
    for (int64_t back = 0; back < 3; back++) {
        if (back >= kind->axes) {
            state->axes[2 - back] = fw_unchanged_axis(1);
            continue;
        }
        const int64_t before = padding[2 * back], after = padding[2 * back + 1];
        const int64_t size = self->sizes[self->rank - 1 - back];
        if ((kind->reflects && fw_max(before, after) >= size) || before + size + after < 1)
            return FW_REFUSE(plan, FW_ERROR_VALUE,
                             "`padding` of %" PRId64 " and %" PRId64
                             " is too much for an axis of %" PRId64 " in `self`",
                             before, after, size);
        padded.sizes[self->rank - 1 - back] = before + size + after;
        state->axes[2 - back] = pad_axis(size, before, after, kind->reflects);
    }
    if (kind->backward) {
        FW_TRY(fw_check_shape(plan, 0, &padded));
        FW_TRY(fw_check_dtype(plan, 0, 1 << self->dtype));
    }
    FW_TRY(fw_check_dtype(plan, self_index, dtypes(plan->overload->op)));
    fw_copy_shape(result, kind->backward ? self : &padded);
    fw_set_suggested_strides(result, self);
    return FW_OK;
}

static fw_status lower(fw_plan *plan) {
    const variety *kind = plan->overload->op->details;
    fw_segments *state = plan->state;
    const fw_tensor *source = &plan->tensors[0], *result = &plan->tensors[plan->input_count];
    state->transposed = kind->backward;
    state->narrow = fw_volume_of(kind->backward ? result : source, kind->axes);
    state->wide = fw_volume_of(kind->backward ? source : result, kind->axes);
    return fw_add_node(plan, fw_schedule_segments, state);
}

static const fw_driver driver = {
    .state_size = sizeof(fw_segments), .dtypes = dtypes, .infer = infer, .lower = lower};

#include "aten/segments/pad.ops.h"
