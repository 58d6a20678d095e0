// conv2d and its kin: `convolution`, with an optional batch axis and padding by name.
#include "aten/arguments.h"
#include "aten/lowering.h"
#include "base/layout.h"

enum { INPUT, WEIGHT, BIAS, RESULT };
enum { STRIDE = 3, PADDING, DILATION }; // Among the arguments.

typedef struct {
    int axes;
    bool transposed;
} variety;

typedef struct {
    fw_plan *inner;
    fw_view input;
    // If the padding is uneven, the inner plan reads `extended`: the input, and then more zeros.
    bool uneven;
    fw_view extended;
} layer_state;

// As unsqueeze(0). The new stride takes part in choosing the result's layout.
static void add_batch_axis(fw_tensor *tensor) {
    for (int axis = tensor->rank++; axis > 0; axis--) {
        tensor->sizes[axis] = tensor->sizes[axis - 1];
        tensor->strides[axis] = tensor->strides[axis - 1];
    }
    tensor->strides[0] *= tensor->sizes[0];
    tensor->sizes[0] = 1;
}

static bool has_batch(const fw_plan *plan) {
    return plan->tensors[INPUT].rank == plan->tensors[WEIGHT].rank;
}

// Finds the padding that keeps the input's sizes. An odd zero goes at the end.
static fw_status pad_to_same(fw_plan *plan, const fw_arg *args, int axes, int64_t *padding) {
    layer_state *state = plan->state;
    int64_t stride[3], dilation[3];
    FW_TRY(fw_take_ints(plan, args, STRIDE, (fw_list_rule){axes, 1, 1, true}, stride));
    FW_TRY(fw_take_ints(plan, args, DILATION, (fw_list_rule){axes, 1, INT32_MAX, true}, dilation));
    FW_TRY(fw_check_not_empty(plan, WEIGHT, 0));
    FW_TRY(fw_check_not_empty(plan, INPUT, has_batch(plan)));
    fw_tensor *extended = &state->extended.tensor;
    fw_copy_shape(extended, &state->input.tensor);
    for (int axis = 0; axis < axes; axis++) {
        // The inner plan refuses the padding for a longer window.
        const int64_t gaps = fw_min(plan->tensors[WEIGHT].sizes[2 + axis] - 1, INT64_C(1) << 32),
                      zeros = gaps * dilation[axis];
        padding[axis] = zeros / 2;
        extended->sizes[2 + axis] += zeros % 2;
        state->uneven |= zeros % 2;
    }
    fw_set_suggested_strides(extended, &state->input.tensor);
    return state->uneven ? fw_new_temporary(fw_program_of(plan), &state->extended) : FW_OK;
}

static fw_status infer(fw_plan *plan, const fw_arg *args) {
    const variety *kind = plan->overload->op->details;
    layer_state *state = plan->state;
    FW_TRY(fw_check_rank(plan, INPUT, kind->axes + 1, kind->axes + 2));
    FW_TRY(fw_check_rank(plan, WEIGHT, kind->axes + 2, kind->axes + 2));
    fw_take_view(&state->input, plan, INPUT);
    if (!has_batch(plan))
        add_batch_axis(&state->input.tensor);
    state->uneven = false;
    int64_t widths[3] = {0};
    const bool named = args[PADDING].kind == FW_ARG_TEXT;
    if (fw_text_is(&args[PADDING], "same"))
        FW_TRY(pad_to_same(plan, args, kind->axes, widths));
    else if (named && !fw_text_is(&args[PADDING], "valid"))
        return FW_REFUSE(plan, FW_ERROR_VALUE, "`%s` must be \"same\" or \"valid\"", "padding");
    const fw_view weight = fw_view_of(plan, WEIGHT), bias = fw_view_of(plan, BIAS);
    const fw_arg *output_padding = fw_named_argument(plan, args, FW_NAME_output_padding);
    FW_TRY(fw_begin_inner(plan, "convolution",
                          FW_ARGS(fw_arg_view(state->uneven ? &state->extended : &state->input),
                                  fw_arg_view(&weight), fw_arg_view(&bias), args[STRIDE],
                                  named ? fw_arg_ints(widths, (size_t)kind->axes) : args[PADDING],
                                  *fw_named_argument(plan, args, FW_NAME_dilation),
                                  fw_arg_scalar(fw_bool(kind->transposed)),
                                  output_padding ? *output_padding : fw_arg_ints((int64_t[]){0}, 1),
                                  *fw_named_argument(plan, args, FW_NAME_groups)),
                          &state->inner));
    const fw_tensor *batch = fw_result_of(state->inner);
    fw_tensor *result = &plan->tensors[RESULT];
    fw_copy_descriptor(result, batch);
    if (!has_batch(plan)) {
        result->rank--;
        memcpy(result->sizes, batch->sizes + 1, result->rank * sizeof(int64_t));
        memcpy(result->strides, batch->strides + 1, result->rank * sizeof(int64_t));
    }
    return FW_OK;
}

static fw_status lower(fw_plan *plan) {
    const layer_state *state = plan->state;
    if (state->uneven) {
        fw_view start = state->extended;
        fw_copy_shape(&start.tensor, &state->input.tensor);
        FW_TRY(fw_add_fill(plan, &state->extended, fw_int(0)));
        FW_TRY(fw_add_copy(plan, &start, &state->input));
    }
    // It has no out form, so the result lies as the inner plan's would.
    fw_view result = fw_view_of(plan, RESULT);
    fw_copy_descriptor(&result.tensor, fw_result_of(state->inner));
    return fw_finish_inner(state->inner, &result);
}

static const fw_driver driver = {.state_size = sizeof(layer_state),
                                 .takes_misaligned = true,
                                 .dtypes = fw_takes_floats,
                                 .infer = infer,
                                 .lower = lower};

#include "aten/composite/convolutions.ops.h"
