// The convolution that PyTorch falls back on where oneDNN has none, as for halves on AVX2 and for
// float64: the weights times the unfolded image.
#include "aten/arguments.h"
#include "aten/lowering.h"
#include "base/layout.h"

enum { SELF, WEIGHT, BIAS, OUTPUT };

typedef struct {
    fw_plan *unfolding; // NULL if the image is its own columns.
} convolution_state;

static fw_status infer(fw_plan *plan, const fw_arg *args) {
    const fw_tensor *image = &plan->tensors[SELF], *weight = &plan->tensors[WEIGHT];
    fw_tensor *result = &plan->tensors[OUTPUT];
    int64_t kernel[2], stride[2], padding[2];
    FW_TRY(fw_check_dtype(plan, SELF, FW_FLOATS));
    for (int i = SELF; i <= WEIGHT; i++) {
        FW_TRY(fw_check_rank(plan, i, 4, 4));
        FW_TRY(fw_check_not_empty(plan, i, i == SELF));
        FW_TRY(fw_check_same_dtype(plan, i + 1, SELF));
    }
    FW_TRY(fw_take_ints(plan, args, 2, (fw_list_rule){2, 1, INT32_MAX, false}, kernel));
    FW_TRY(fw_take_ints(plan, args, 4, (fw_list_rule){2, 1, INT32_MAX, false}, stride));
    FW_TRY(fw_take_ints(plan, args, 5, (fw_list_rule){2, 0, INT32_MAX, false}, padding));
    FW_TRY(fw_check_shape(
        plan, WEIGHT,
        &(fw_tensor){.rank = 4,
                     .sizes = {weight->sizes[0], image->sizes[1], kernel[0], kernel[1]}}));
    if (fw_is_given(plan, BIAS))
        FW_TRY(fw_check_shape(plan, BIAS, &(fw_tensor){.rank = 1, .sizes = {weight->sizes[0]}}));
    convolution_state *state = plan->state;
    const fw_view self = fw_view_of(plan, SELF);
    FW_TRY(fw_begin_inner(
        plan, "im2col",
        FW_ARGS(fw_arg_view(&self), args[2], fw_arg_ints((int64_t[]){1, 1}, 2), args[5], args[4]),
        &state->unfolding));
    fw_copy_shape(result, image);
    result->sizes[1] = weight->sizes[0];
    bool pointwise = true;
    for (int i = 0; i < 2; i++) {
        result->sizes[2 + i] = (image->sizes[2 + i] + 2 * padding[i] - kernel[i]) / stride[i] + 1;
        pointwise &= kernel[i] == 1 && stride[i] == 1 && padding[i] == 0;
    }
    state->unfolding = pointwise ? NULL : state->unfolding;
    fw_set_suggested_strides(result, fw_looks_channels_last(weight) ? weight : image);
    return FW_OK;
}

// Views an image as [N, C, H * W].
static fw_status join_pixels(fw_plan *plan, int tensor, fw_view *view) {
    fw_tensor *image = &view->tensor;
    fw_take_view(view, plan, tensor);
    if (!fw_is_channels_last(image))
        FW_TRY(fw_require_contiguous(plan, tensor, view));
    image->strides[2] = image->strides[image->sizes[3] > 1 ? 3 : 2];
    image->sizes[2] *= image->sizes[3];
    image->rank = 3;
    return FW_OK;
}

static fw_status lower(fw_plan *plan) {
    fw_plan *unfolding = ((const convolution_state *)plan->state)->unfolding;
    fw_view columns, weights, result;
    if (unfolding) {
        const fw_tensor *shape = fw_result_of(unfolding);
        FW_TRY(fw_make_temporary(plan, shape->dtype, 3, shape->sizes, &columns));
        FW_TRY(fw_finish_inner(unfolding, &columns));
    } else {
        FW_TRY(join_pixels(plan, SELF, &columns));
    }
    FW_TRY(join_pixels(plan, OUTPUT, &result));
    FW_TRY(fw_require_contiguous(plan, WEIGHT, &weights));
    fw_reshape(
        &weights, 3,
        (int64_t[]){result.tensor.sizes[0], result.tensor.sizes[1], columns.tensor.sizes[1]});
    weights.tensor.strides[0] = 0;
    if (!fw_is_given(plan, BIAS))
        return fw_add_inner(plan, "bmm", FW_ARGS(fw_arg_view(&weights), fw_arg_view(&columns)),
                            &result);
    fw_view bias = fw_view_of(plan, BIAS);
    bias.tensor.rank = 2;
    bias.tensor.sizes[1] = bias.tensor.strides[1] = 1;
    const fw_arg one = fw_arg_scalar(fw_int(1));
    return fw_add_inner(
        plan, "baddbmm",
        FW_ARGS(fw_arg_view(&bias), fw_arg_view(&weights), fw_arg_view(&columns), one, one),
        &result);
}

static const fw_driver driver = {.state_size = sizeof(convolution_state),
                                 .takes_misaligned = true,
                                 .overlap = FW_READS_COPIES,
                                 .dtypes = fw_takes_floats,
                                 .infer = infer,
                                 .lower = lower};

#include "aten/matmul/convolution.ops.h"
