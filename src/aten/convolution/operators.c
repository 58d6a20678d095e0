// Convolutions, transposed or not, and their gradients.
#include <inttypes.h>

#include "aten/arguments.h"
#include "aten/fusion.h"
#include "base/layout.h"
#include "base/tier.h"
#include "engines/convolution/convolution.h"

enum { INPUT, WEIGHT, BIAS, OUTPUT };
enum { GRAD_OUTPUT, SAVED_INPUT, SAVED_WEIGHT, GRAD_INPUT, GRAD_WEIGHT, GRAD_BIAS };

typedef struct {
    fw_convolution layer;
    bool transposed;
    int64_t output_padding[3];
    fw_convolution jobs[2];
} convolution_state;

static fw_status check_tensors(const fw_plan *plan, int input, int least_rank, int most_rank) {
    FW_TRY(fw_check_dtype(plan, input, FW_FLOATS));
    FW_TRY(fw_check_rank(plan, input + 1, least_rank, most_rank));
    const int rank = plan->tensors[input + 1].rank;
    FW_TRY(fw_check_rank(plan, input, rank, rank));
    FW_TRY(fw_check_not_empty(plan, input, 1));
    FW_TRY(fw_check_not_empty(plan, input + 1, 0));
    for (int i = 0; i < plan->input_count; i++)
        FW_TRY(fw_check_same_dtype(plan, i, input));
    return FW_OK;
}

// The arguments from `stride` to `groups`.
static fw_status take_geometry(fw_plan *plan, const fw_arg *args, int first, int axes) {
    convolution_state *state = plan->state;
    fw_convolution *layer = &state->layer;
    *layer = (fw_convolution){.algorithm = FW_BEST_ALGORITHM};
    const fw_list_rule positive = {axes, 1, INT32_MAX, true}, counting = {axes, 0, INT32_MAX, true};
    FW_TRY(fw_take_ints(plan, args, first, positive, layer->stride));
    FW_TRY(fw_take_ints(plan, args, first + 1, counting, layer->padding));
    FW_TRY(fw_take_ints(plan, args, first + 2, positive, layer->dilation));
    state->transposed = args[first + 3].as.scalar.integer;
    FW_TRY(fw_take_ints(plan, args, first + 4, counting, state->output_padding));
    return fw_take_int(plan, args, first + 5, 1, INT64_MAX, &layer->groups);
}

static fw_status find_output_size(const fw_plan *plan, int axis, int64_t size, int64_t taps,
                                  int64_t *result) {
    const convolution_state *state = plan->state;
    const int64_t stride = state->layer.stride[axis], padding = state->layer.padding[axis],
                  dilation = state->layer.dilation[axis], extra = state->output_padding[axis];
    if (taps - 1 > FW_MAX_BYTES / dilation || (state->transposed && size > FW_MAX_BYTES / stride))
        return FW_REFUSE(plan, FW_ERROR_VALUE, "the window or the result is too long along axis %d",
                         axis + 2);
    const int64_t window = (taps - 1) * dilation + 1;
    if (!state->transposed && window > size + 2 * padding)
        return FW_REFUSE(plan, FW_ERROR_VALUE,
                         "the window spans %" PRId64
                         " along axis %d, but the padded input only %" PRId64,
                         window, axis + 2, size + 2 * padding);
    if (state->transposed && extra >= fw_max(stride, dilation))
        return FW_REFUSE(plan, FW_ERROR_VALUE,
                         "`output_padding` holds %" PRId64
                         ", but must be below the stride or the dilation",
                         extra);
    *result = state->transposed ? (size - 1) * stride + window + extra - 2 * padding
                                : (size + 2 * padding - window) / stride + 1;
    if (*result < 1)
        return FW_REFUSE(plan, FW_ERROR_VALUE, "`padding` leaves no result along axis %d",
                         axis + 2);
    return FW_OK;
}

// The weights follow the input.
static fw_status find_output_shape(const fw_plan *plan, int input, fw_tensor *output) {
    const convolution_state *state = plan->state;
    const fw_tensor *x = &plan->tensors[input], *weight = x + 1;
    const int64_t groups = state->layer.groups;
    if (weight->sizes[0] % groups)
        return FW_REFUSE(plan, FW_ERROR_PARAMETER,
                         "`weight` has shape %s, which is not of %" PRId64 " groups",
                         fw_show_shape(weight).text, groups);
    const int64_t channels[] = {weight->sizes[1] * groups, weight->sizes[0]};
    if (x->sizes[1] != channels[state->transposed])
        return FW_REFUSE(plan, FW_ERROR_PARAMETER,
                         "`%s` has %" PRId64 " channels, but `weight` is for %" PRId64,
                         plan->tensor_names[input], x->sizes[1], channels[state->transposed]);
    fw_copy_shape(output, x);
    output->sizes[1] = channels[!state->transposed];
    for (int axis = 2; axis < x->rank; axis++)
        FW_TRY(find_output_size(plan, axis - 2, x->sizes[axis], weight->sizes[axis],
                                &output->sizes[axis]));
    return FW_OK;
}

// Whether stock, with its default settings and several threads, gives a 3-D layer to oneDNN.
static bool goes_to_onednn(const convolution_state *state, const fw_tensor *x,
                           const fw_tensor *weight) {
    enum { MOST_FOR_ITS_OWN = 20480 };
    for (int axis = 0; axis < 3; axis++)
        if (state->transposed && state->output_padding[axis] >= state->layer.stride[axis])
            return false;
    if (x->dtype != FW_FLOAT32)
        return fw_describe_processor().onednn_dtypes >> x->dtype & 1;
    return state->layer.groups > 1 || x->sizes[0] > 1 ||
           (weight->sizes[3] > 3 && weight->sizes[4] > 3) ||
           x->sizes[1] * x->sizes[2] * x->sizes[3] > MOST_FOR_ITS_OWN;
}

// Stock runs a 1-D layer as a 2-D one of a contiguous input. Of its 3-D kernels, only oneDNN's keep
// the channels last.
static bool gives_channels_last(const fw_plan *plan, int input) {
    const fw_tensor *x = &plan->tensors[input], *weight = x + 1;
    if (x->rank == 3) {
        const int64_t *sizes = weight->sizes, *strides = weight->strides;
        return fw_looks_channels_last(
            &(fw_tensor){.rank = 4,
                         .sizes = {sizes[0], sizes[1], 1, sizes[2]},
                         .strides = {strides[0], strides[1], sizes[2] * strides[2], strides[2]}});
    }
    return (fw_looks_channels_last(x) || fw_looks_channels_last(weight)) &&
           (x->rank == 4 || goes_to_onednn(plan->state, x, weight));
}

static void set_strides(fw_tensor *result, bool channels_last) {
    if (channels_last)
        fw_set_channels_last_strides(result);
    else
        fw_set_contiguous_strides(result);
}

static fw_status describe_output(fw_plan *plan) {
    fw_tensor *output = &plan->tensors[OUTPUT];
    FW_TRY(find_output_shape(plan, INPUT, output));
    set_strides(output, gives_channels_last(plan, INPUT));
    if (!fw_is_given(plan, BIAS))
        return FW_OK;
    return fw_check_shape(plan, BIAS, &(fw_tensor){.rank = 1, .sizes = {output->sizes[1]}});
}

static fw_status infer_forward(fw_plan *plan, const fw_arg *args) {
    FW_TRY(check_tensors(plan, INPUT, 3, 5));
    FW_TRY(take_geometry(plan, args, 3, plan->tensors[INPUT].rank - 2));
    return describe_output(plan);
}

static fw_status infer_slow(fw_plan *plan, const fw_arg *args) {
    convolution_state *state = plan->state;
    *state = (convolution_state){.layer = {.groups = 1, .dilation = {1, 1}}};
    FW_TRY(check_tensors(plan, INPUT, 4, 4));
    fw_tensor wanted;
    fw_copy_shape(&wanted, &plan->tensors[WEIGHT]);
    FW_TRY(fw_take_ints(plan, args, 2, (fw_list_rule){2, 1, INT32_MAX, false}, &wanted.sizes[2]));
    FW_TRY(
        fw_take_ints(plan, args, 4, (fw_list_rule){2, 1, INT32_MAX, false}, state->layer.stride));
    FW_TRY(
        fw_take_ints(plan, args, 5, (fw_list_rule){2, 0, INT32_MAX, false}, state->layer.padding));
    FW_TRY(fw_check_shape(plan, WEIGHT, &wanted));
    return describe_output(plan);
}

static fw_status infer_backward(fw_plan *plan, const fw_arg *args) {
    const convolution_state *state = plan->state;
    fw_tensor *tensors = plan->tensors, output = {.rank = 0};
    FW_TRY(check_tensors(plan, SAVED_INPUT, 3, 5));
    FW_TRY(take_geometry(plan, args, 4, tensors[SAVED_INPUT].rank - 2));
    for (int axis = 0; axis < tensors[SAVED_INPUT].rank - 2; axis++)
        if (state->output_padding[axis] && !state->transposed)
            return FW_REFUSE(plan, FW_ERROR_VALUE, "`%s` is only for a transposed layer",
                             "output_padding");
    FW_TRY(find_output_shape(plan, SAVED_INPUT, &output));
    // Some of stock's kernels would read past a smaller one.
    plan->raises = FW_EXCEPTION_RUNTIME;
    FW_TRY(fw_check_shape(plan, GRAD_OUTPUT, &output));
    const bool channels_last = gives_channels_last(plan, SAVED_INPUT);
    for (int i = 0; i < 2; i++) {
        fw_copy_shape(&tensors[GRAD_INPUT + i], &tensors[SAVED_INPUT + i]);
        if (output.sizes[0] == 0)
            fw_set_preserved_strides(&tensors[GRAD_INPUT + i], &tensors[SAVED_INPUT + i]);
        else
            set_strides(&tensors[GRAD_INPUT + i], channels_last);
    }
    fw_describe_output(plan, 2, output.dtype, 1, &output.sizes[1]);
    return fw_apply_output_mask(plan, args, 10);
}

// A small 1x1 layer with a stride is quicker as a product, of a copy of the pixels that it reads.
static fw_status subsample(fw_plan *plan, fw_convolution *job, fw_view *views) {
    enum { MOST_ELEMENTS = 1 << 18, FEWEST_CHANNELS = 64 };
    const fw_tensor *weight = &views[job->tensors[FW_WEIGHT]].tensor,
                    *narrow = &views[job->tensors[FW_NARROW]].tensor;
    fw_view *wide = &views[job->tensors[FW_WIDE]], picked = *wide;
    bool suits = job->computes != FW_WIDE && job->groups == 1 &&
                 narrow->sizes[1] >= FEWEST_CHANNELS && wide->tensor.strides[1] != 1;
    for (int axis = 2; axis < weight->rank; axis++) {
        suits &= weight->sizes[axis] == 1 && job->padding[axis - 2] == 0;
        picked.tensor.sizes[axis] = narrow->sizes[axis];
        picked.tensor.strides[axis] *= suits && narrow->sizes[axis] > 1 ? job->stride[axis - 2] : 1;
    }
    if (!suits || fw_same_shape(&picked.tensor, &wide->tensor) ||
        fw_element_count(&picked.tensor) > MOST_ELEMENTS)
        return FW_OK;
    for (int axis = 2; axis < weight->rank; axis++)
        job->stride[axis - 2] = 1;
    FW_TRY(fw_make_temporary(plan, picked.tensor.dtype, picked.tensor.rank, picked.tensor.sizes,
                             wide));
    return fw_add_copy(plan, wide, &picked);
}

// Adds a job on the layer's input, output, weights and bias, or their gradients. The call's tensor
// `result` is one of the first three.
static fw_status add_job(fw_plan *plan, fw_convolution *job, const int *tensors, int result) {
    const convolution_state *state = plan->state;
    const int roles[] = {state->transposed ? FW_NARROW : FW_WIDE,
                         state->transposed ? FW_WIDE : FW_NARROW, FW_WEIGHT, FW_BIAS};
    fw_fusion *fusion = plan->fusion;
    fw_view views[FW_CONVOLUTION_TENSORS + FW_MOST_EPILOGUE_INPUTS];
    int inputs = 0;
    *job = state->layer;
    job->tensors[FW_BIAS] = job->tensors[FW_PACKED] = FW_NO_TENSOR;
    for (size_t i = 0; i < FW_COUNT(roles); i++) {
        if (tensors[i] == result) {
            job->computes = roles[i];
        } else if (tensors[i] != FW_NO_TENSOR) {
            job->tensors[roles[i]] = inputs;
            fw_take_view(&views[inputs++], plan, tensors[i]);
        }
    }
    const fw_epilogue epilogue = fw_take_epilogue(fusion, views, &inputs);
    job->epilogue = epilogue.chain;
    for (int i = 0; i < FW_MOST_EPILOGUE_INPUTS; i++)
        job->epilogue_tensors[i] = epilogue.first_input + i;
    const bool packed = fusion && fusion->packed;
    if (packed) {
        job->only_packs = fusion->only_packs;
        job->compact = fusion->compact;
        job->tensors[FW_PACKED] = inputs + job->only_packs;
        views[job->tensors[FW_PACKED]] = *fusion->packed;
    }
    job->tensors[job->computes] = inputs + (packed && !job->only_packs);
    fw_take_view(&views[job->tensors[job->computes]], plan, result);
    if (!packed)
        FW_TRY(subsample(plan, job, views));
    FW_TRY(fw_add_node_on(
        plan, &(fw_node_request){fw_schedule_convolution, job, views, NULL, inputs + packed, 1}));
    if (packed) {
        fusion->packed_size = job->packed_size;
        fusion->reads_weights = job->algorithm == FW_BY_WINOGRAD;
    }
    return FW_OK;
}

static fw_status lower_forward(fw_plan *plan) {
    const int tensors[] = {INPUT, OUTPUT, WEIGHT, fw_is_given(plan, BIAS) ? BIAS : FW_NO_TENSOR};
    return add_job(plan, ((convolution_state *)plan->state)->jobs, tensors, OUTPUT);
}

static fw_status lower_backward(fw_plan *plan) {
    fw_convolution *jobs = ((convolution_state *)plan->state)->jobs;
    const bool has_images = plan->spans[GRAD_OUTPUT].count > 0;
    if (plan->spans[GRAD_INPUT].count > 0)
        FW_TRY(add_job(plan, &jobs[0], (int[]){GRAD_INPUT, GRAD_OUTPUT, SAVED_WEIGHT, FW_NO_TENSOR},
                       GRAD_INPUT));
    if (plan->spans[GRAD_WEIGHT].count > 0) {
        const fw_view gradient = fw_view_of(plan, GRAD_WEIGHT);
        FW_TRY(has_images ? add_job(plan, &jobs[1],
                                    (int[]){SAVED_INPUT, GRAD_OUTPUT, GRAD_WEIGHT, FW_NO_TENSOR},
                                    GRAD_WEIGHT)
                          : fw_add_fill(plan, &gradient, fw_int(0)));
    }
    if (plan->spans[GRAD_BIAS].count == 0)
        return FW_OK;
    const fw_view grad = fw_view_of(plan, GRAD_OUTPUT), sums = fw_view_of(plan, GRAD_BIAS);
    const int64_t pixel_axes[] = {0, 2, 3, 4};
    return fw_add_inner(
        plan, "sum.dim_IntList",
        FW_ARGS(fw_arg_view(&grad), fw_arg_ints(pixel_axes, (size_t)grad.tensor.rank - 1)), &sums);
}

// clang-format off
#define DRIVER(infers, lowers)                                                                     \
    {sizeof(convolution_state), .overlap = FW_READS_COPIES, .takes_misaligned = true,              \
     .dtypes = fw_takes_floats, .infer = (infers), .lower = (lowers)}
// clang-format on
static const fw_driver forward = DRIVER(infer_forward, lower_forward),
                       backward = DRIVER(infer_backward, lower_backward),
                       slow = DRIVER(infer_slow, lower_forward);

#include "aten/convolution/operators.ops.h"
