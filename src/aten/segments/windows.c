// The gradient of Tensor.unfold: each window is added back where it came from.
#include "aten/arguments.h"
#include "aten/lowering.h"

enum { GRADIENT, RESULT };
enum { MOST_PASSES = 4096 };

typedef struct {
    int axis;
    int64_t size, step, count; // Of the windows.
} windows_state;

// A pass adds pieces that do not overlap: `step` elements of every window, or else one whole
// window.
static int64_t count_passes(const windows_state *state) {
    return fw_min(fw_ceil_div(state->size, state->step), state->count);
}

static fw_status infer(fw_plan *plan, const fw_arg *args) {
    windows_state *state = plan->state;
    const size_t rank = args[1].as.ints.count;
    fw_tensor shape = {.rank = (int32_t)rank};
    FW_TRY(fw_check_dtype(plan, GRADIENT, FW_FLOATS));
    if (rank < 1 || rank >= FW_MAX_RANK)
        return FW_REFUSE(plan, FW_ERROR_NOT_SUPPORTED, "`input_sizes` must have 1 to %d sizes",
                         FW_MAX_RANK - 1);
    FW_TRY(fw_take_ints(plan, args, 1, (fw_list_rule){shape.rank, 0, FW_MAX_BYTES, false},
                        shape.sizes));
    FW_TRY(fw_wrap_axis(plan, "dim", args[2].as.scalar.integer, &shape, &state->axis));
    const int64_t length = shape.sizes[state->axis];
    FW_TRY(fw_take_int(plan, args, 3, 0, length, &state->size));
    FW_TRY(fw_take_int(plan, args, 4, 1, INT64_MAX, &state->step));
    state->count = (length - state->size) / state->step + 1;
    state->step = fw_min(state->step, fw_max(length, 1));
    if (count_passes(state) > MOST_PASSES)
        return FW_REFUSE(plan, FW_ERROR_NOT_SUPPORTED, "more than %d windows overlap", MOST_PASSES);
    fw_describe_output(plan, 0, plan->tensors[GRADIENT].dtype, shape.rank, shape.sizes);
    shape.sizes[state->axis] = state->count;
    shape.sizes[shape.rank++] = state->size;
    return fw_check_shape(plan, GRADIENT, &shape);
}

static fw_status lower(fw_plan *plan) {
    const windows_state *state = plan->state;
    const int axis = state->axis, last = fw_result_of(plan)->rank;
    const int64_t passes = count_passes(state);
    const fw_dtype dtype = fw_result_of(plan)->dtype;
    fw_view windows;
    FW_TRY(fw_require_dense(plan, RESULT, passes > 1 ? fw_compute_dtype(dtype) : dtype, &windows));
    FW_TRY(fw_add_fill(plan, &windows, fw_int(0)));
    fw_tensor *unfolded = &windows.tensor;
    unfolded->rank++;
    unfolded->sizes[axis] = state->count;
    unfolded->sizes[last] = state->size;
    unfolded->strides[last] = unfolded->strides[axis];
    unfolded->strides[axis] *= state->step;
    for (int64_t pass = 0; pass < passes; pass++) {
        fw_view both[] = {windows, fw_view_of(plan, GRADIENT)};
        for (int i = 0; i < 2; i++) {
            if (passes == state->count)
                fw_narrow(&both[i], axis, pass, 1);
            else
                fw_narrow(&both[i], last, pass * state->step,
                          fw_min(state->step, state->size - pass * state->step));
        }
        FW_TRY(pass == 0 ? fw_add_copy(plan, both, both + 1)
                         : fw_add_inner(plan, "add.Tensor",
                                        FW_ARGS(fw_arg_view(both), fw_arg_view(both + 1)), both));
    }
    return FW_OK;
}

static const fw_driver driver = {sizeof(windows_state), .overlap = FW_READS_COPIES,
                                 .dtypes = fw_takes_floats, .infer = infer, .lower = lower};

#include "aten/segments/windows.ops.h"
