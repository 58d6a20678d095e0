// The pooling operators: their table, their conditions and their results.
#include <inttypes.h>

#include "aten/arguments.h"
#include "aten/fusion.h"
#include "base/layout.h"
#include "engines/resample/resample.h"
#include "engines/window/window.h"

typedef struct {
    int axes;
    bool average, adaptive, backward;
} variety;

// Where a sliding pool's arguments are, counted from `kernel_size`.
enum { KERNEL_SIZE, STRIDE, PADDING, DILATION, MAX_CEIL_MODE };
enum { AVERAGE_CEIL_MODE = DILATION, COUNT_INCLUDE_PAD, DIVISOR_OVERRIDE };

static const variety *kind_of(const fw_plan *plan) { return plan->overload->op->details; }

// A backward takes `grad_output` before it.
static int self_of(const fw_plan *plan) { return kind_of(plan)->backward; }

// PyTorch keeps these in an int.
static fw_status take_windows(const fw_plan *plan, const fw_arg *args, fw_sliding *windows) {
    const variety *kind = kind_of(plan);
    const int first = self_of(plan) + 1;
    const fw_list_rule positive = {kind->axes, 1, INT32_MAX, true};
    int64_t kernel[FW_SPATIAL_AXES], stride[FW_SPATIAL_AXES], padding[FW_SPATIAL_AXES],
        dilation[FW_SPATIAL_AXES] = {1, 1, 1};
    FW_TRY(fw_take_ints(plan, args, first + KERNEL_SIZE, positive, kernel));
    FW_TRY(fw_take_ints(plan, args,
                        first + (args[first + STRIDE].as.ints.count ? STRIDE : KERNEL_SIZE),
                        positive, stride));
    FW_TRY(fw_take_ints(plan, args, first + PADDING, (fw_list_rule){kind->axes, 0, INT32_MAX, true},
                        padding));
    if (!kind->average)
        FW_TRY(fw_take_ints(plan, args, first + DILATION, positive, dilation));
    for (int i = 0; i < kind->axes; i++) {
        windows[i] = (fw_sliding){kernel[i], stride[i], padding[i], dilation[i]};
        if (padding[i] > kernel[i] / 2)
            return FW_REFUSE(plan, FW_ERROR_VALUE,
                             "`padding` holds %" PRId64 ", more than half of the kernel's %" PRId64,
                             padding[i], kernel[i]);
    }
    return FW_OK;
}

// These two set the output's spatial sizes, and the rules for them.
static fw_status slide(const fw_plan *plan, const fw_arg *args, const int64_t *in, int64_t *out,
                       fw_tap_rule *rules) {
    const variety *kind = kind_of(plan);
    const fw_arg *options = args + self_of(plan) + 1;
    fw_sliding windows[FW_SPATIAL_AXES];
    FW_TRY(take_windows(plan, args, windows));
    for (int i = 0; i < kind->axes; i++) {
        out[i] = fw_count_windows(
            windows[i], in[i],
            options[kind->average ? AVERAGE_CEIL_MODE : MAX_CEIL_MODE].as.scalar.integer);
        // Only this one forward asks that a window fit without its padding.
        const bool strict = kind->average && kind->axes == 3 && !kind->backward;
        if (out[i] < 1 || (strict && in[i] < windows[i].kernel))
            return FW_REFUSE(plan, FW_ERROR_VALUE,
                             "a window of %" PRId64 " does not fit an axis of %" PRId64
                             " in `self`",
                             fw_extent_of(windows[i]), in[i]);
        rules[i] = fw_sliding_rule(windows[i], in[i], out[i]);
        rules[i].window.counts_padding =
            kind->average && options[COUNT_INCLUDE_PAD].as.scalar.integer;
    }
    return FW_OK;
}

static fw_status adapt(const fw_plan *plan, const fw_arg *args, const int64_t *in, int64_t *out,
                       fw_tap_rule *rules) {
    const variety *kind = kind_of(plan);
    if (kind->backward) {
        const fw_tensor *gradient = &plan->tensors[0];
        FW_TRY(fw_check_rank(plan, 0, plan->tensors[1].rank, plan->tensors[1].rank));
        FW_TRY(fw_check_not_empty(plan, 0, 1));
        for (int i = 0; i < kind->axes; i++)
            out[i] = gradient->sizes[gradient->rank - kind->axes + i];
    } else {
        FW_TRY(
            fw_take_ints(plan, args, 1, (fw_list_rule){kind->axes, 0, FW_MAX_BYTES, false}, out));
    }
    for (int i = 0; i < kind->axes; i++)
        rules[i] = fw_adaptive_rule(in[i], fw_max(out[i], 1));
    return FW_OK;
}

static unsigned dtypes(const fw_operator *op) {
    const variety *kind = op->details;
    if (kind->adaptive)
        return FW_FLOATS;
    if (kind->average)
        return FW_FLOATS | 1 << FW_INT64;
    return FW_FLOATS | (kind->backward ? 0 : FW_INTEGERS);
}

// Batches may be empty. So may channels, for the adaptive pools that PyTorch lets them.
static int first_axis_not_empty(const variety *kind, int rank) {
    if (kind->adaptive && kind->average && !kind->backward)
        return rank - kind->axes;
    return kind->adaptive || rank == kind->axes + 2;
}

// Whether an unbatched volume, as a batch of one, has its channels last and is not contiguous.
static bool is_lone_volume_channels_last(const fw_tensor *volume) {
    fw_tensor batch = {.rank = volume->rank + 1, .sizes = {1}};
    for (int axis = 0; axis < volume->rank; axis++) {
        batch.sizes[axis + 1] = volume->sizes[axis];
        batch.strides[axis + 1] = volume->strides[axis];
    }
    return fw_is_channels_last(&batch) && !fw_is_contiguous(volume);
}

static void set_lone_volume_channels_last(fw_tensor *volume) {
    int64_t stride = volume->sizes[0];
    volume->strides[0] = 1;
    for (int axis = volume->rank - 1; axis > 0; stride *= volume->sizes[axis--])
        volume->strides[axis] = stride;
}

// The backwards that PyTorch has check too little, so fatwood's refusal of one is final.
static fw_status infer_pool(fw_plan *plan, const fw_arg *args, fw_tap_rules *taps) {
    const variety *kind = kind_of(plan);
    const fw_tensor *self = &plan->tensors[self_of(plan)];
    const int first = self->rank - kind->axes;
    fw_tensor *result = &plan->tensors[plan->input_count], pooled;
    plan->raises = kind->backward ? FW_EXCEPTION_RUNTIME : FW_EXCEPTION_NONE;
    FW_TRY(fw_check_rank(plan, self_of(plan), kind->axes + 1, kind->axes + 2));
    FW_TRY(fw_check_not_empty(plan, self_of(plan), first_axis_not_empty(kind, self->rank)));
    fw_copy_shape(&pooled, self);
    FW_TRY((kind->adaptive ? adapt : slide)(plan, args, self->sizes + first, pooled.sizes + first,
                                            fw_start_rules(taps, kind->axes, kind->backward)));
    if (kind->backward) {
        FW_TRY(fw_check_shape(plan, 0, &pooled));
        if (!kind->average) {
            FW_TRY(fw_check_shape(plan, 2, &pooled));
            FW_TRY(fw_check_dtype(plan, 2, 1 << FW_INT64));
        }
        FW_TRY(fw_check_dtype(plan, 0, 1 << self->dtype));
    }
    FW_TRY(fw_check_dtype(plan, self_of(plan), dtypes(plan->overload->op)));
    fw_copy_shape(result, kind->backward ? self : &pooled);
    // In three dimensions only the sliding maximum keeps channels last.
    const bool keeps = kind->axes == 2 || !(kind->average || kind->adaptive);
    fw_set_suggested_strides(result, keeps && first == 2 ? self : NULL);
    // It does so without a batch too, and its backward then follows the gradient.
    if (keeps && first == 1 && kind->axes == 3 && is_lone_volume_channels_last(&plan->tensors[0]))
        set_lone_volume_channels_last(result);
    return FW_OK;
}

static fw_status infer_max(fw_plan *plan, const fw_arg *args) {
    fw_max_pooling *state = plan->state;
    state->least_index = kind_of(plan)->adaptive ? 0 : -1;
    FW_TRY(infer_pool(plan, args, &state->taps));
    if (!kind_of(plan)->backward) {
        plan->tensors[2] = plan->tensors[1];
        plan->tensors[2].dtype = FW_INT64;
    }
    return FW_OK;
}

static fw_status lower_max(fw_plan *plan) {
    if (plan->fusion && plan->fusion->needs_one_result) {
        fw_view views[2];
        for (int i = 0; i < 2; i++)
            fw_take_view(&views[i], plan, i);
        return fw_add_node_on(plan,
                              &(fw_node_request){fw_schedule_max, plan->state, views, NULL, 1, 1});
    }
    return fw_add_node(plan, kind_of(plan)->backward ? fw_schedule_max_backward : fw_schedule_max,
                       plan->state);
}

static bool is_power_of_two(int64_t x) { return x > 0 && (x & (x - 1)) == 0; }

// An average is a sum that is then divided. If dividing is exact, the weights do it instead.
static fw_status infer_average(fw_plan *plan, const fw_arg *args) {
    const variety *kind = kind_of(plan);
    fw_weighted_sums *state = plan->state;
    fw_tap_rule *rules = state->taps.rules;
    FW_TRY(infer_pool(plan, args, &state->taps));
    const fw_arg *override = kind->adaptive ? NULL : &args[self_of(plan) + 1 + DIVISOR_OVERRIDE];
    const bool overridden = override && override->kind == FW_ARG_SCALAR;
    state->divisor = overridden ? override->as.scalar.integer : 1;
    if (state->divisor == 0)
        return FW_REFUSE(plan, FW_ERROR_VALUE, "`%s` is 0", "divisor_override");
    bool exact = plan->tensors[0].dtype != FW_INT64;
    for (int i = 0; i < FW_SPATIAL_AXES && !overridden; i++) {
        const int64_t common = fw_common_divisor(&rules[i]);
        if (common && common <= INT64_MAX / state->divisor) {
            state->divisor *= common;
        } else {
            rules[i].numbers = FW_WITH_DIVISORS;
            exact = false;
        }
    }
    // An identity along W is skipped, weight and all.
    if (exact && is_power_of_two(state->divisor)) {
        rules[fw_is_identity_rule(&rules[2]) ? 1 : 2].weight = 1 / (double)state->divisor;
        state->divisor = 0;
    }
    return FW_OK;
}

static fw_status lower_average(fw_plan *plan) {
    return fw_add_node(plan, fw_schedule_separable, plan->state);
}

static const fw_driver average = {.state_size = sizeof(fw_weighted_sums),
                                  .dtypes = dtypes,
                                  .infer = infer_average,
                                  .lower = lower_average};

static const fw_driver maximum = {
    .state_size = sizeof(fw_max_pooling), .dtypes = dtypes, .infer = infer_max, .lower = lower_max};

#include "aten/pool/operators.ops.h"
