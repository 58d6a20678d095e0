// torchao's linear layers, whose int8 weights have a scale for each row. The dynamic one rounds its
// input likewise at each call, in torchao's steps and with the same roundings.
#include <math.h>

#include "aten/arguments.h"
#include "aten/lowering.h"
#include "base/layout.h"

enum { INPUT, WEIGHT, SCALES, BIAS, RESULT };

static fw_status infer(fw_plan *plan, const fw_arg *args) {
    fw_tensor result = plan->tensors[INPUT];
    const int64_t channels = plan->tensors[WEIGHT].sizes[0];
    (void)args;
    FW_TRY(fw_check_rank(plan, INPUT, 1, FW_MAX_RANK));
    FW_TRY(fw_check_not_empty(plan, INPUT, result.rank - 1));
    FW_TRY(fw_check_dtype(plan, INPUT, FW_SINGLES));
    FW_TRY(fw_check_rank(plan, WEIGHT, 2, 2));
    FW_TRY(fw_check_dtype(plan, WEIGHT, 1U << FW_INT8));
    FW_TRY(fw_check_sizes(plan, WEIGHT, 2, (int64_t[]){channels, result.sizes[result.rank - 1]}));
    FW_TRY(fw_check_dtype(plan, SCALES, FW_SINGLES));
    FW_TRY(fw_check_sizes(plan, SCALES, 2, (int64_t[]){channels, 1}));
    FW_TRY(fw_check_dtype(plan, BIAS, FW_SINGLES));
    result.sizes[result.rank - 1] = channels;
    fw_describe_output(plan, 0, result.dtype, result.rank, result.sizes);
    return fw_is_given(plan, BIAS) ? fw_check_sizes(plan, BIAS, 1, &channels) : FW_OK;
}

static fw_arg number(double value) { return fw_arg_scalar(fw_float(value)); }

static fw_view transposed(fw_view view) {
    FW_SWAP(int64_t, view.tensor.sizes[0], view.tensor.sizes[1]);
    FW_SWAP(int64_t, view.tensor.strides[0], view.tensor.strides[1]);
    return view;
}

// Each row's largest magnitude becomes 127.5.
static fw_status add_row_scales(fw_plan *plan, const fw_view *x, fw_view *scales) {
    const int64_t column[] = {x->tensor.sizes[0], 1}, across = 1;
    fw_view peaks;
    FW_TRY(fw_make_temporary(plan, x->tensor.dtype, 2, column, &peaks));
    FW_TRY(fw_make_temporary(plan, FW_FLOAT32, 2, column, scales));
    FW_TRY(fw_add_inner(plan, "linalg_vector_norm",
                        FW_ARGS(fw_arg_view(x), number(INFINITY), fw_arg_ints(&across, 1),
                                fw_arg_scalar(fw_bool(true))),
                        &peaks));
    FW_TRY(fw_add_inner(plan, "div.Scalar", FW_ARGS(fw_arg_view(&peaks), number(127.5)), &peaks));
    FW_TRY(
        fw_add_inner(plan, "clamp_min", FW_ARGS(fw_arg_view(&peaks), number(FLT_EPSILON)), &peaks));
    return fw_add_copy(plan, scales, &peaks);
}

static fw_status add_rounding(fw_plan *plan, const fw_view *x, const fw_view *scales,
                              fw_view *codes) {
    fw_view inverses, scaled;
    FW_TRY(fw_make_temporary(plan, FW_FLOAT32, 2, scales->tensor.sizes, &inverses));
    FW_TRY(fw_make_temporary(plan, FW_FLOAT32, 2, x->tensor.sizes, &scaled));
    FW_TRY(fw_make_temporary(plan, FW_INT8, 2, x->tensor.sizes, codes));
    const fw_arg own = fw_arg_view(&scaled);
    FW_TRY(fw_add_inner(plan, "reciprocal", FW_ARGS(fw_arg_view(scales)), &inverses));
    FW_TRY(
        fw_add_inner(plan, "mul.Tensor", FW_ARGS(fw_arg_view(x), fw_arg_view(&inverses)), &scaled));
    FW_TRY(fw_add_inner(plan, "round", FW_ARGS(own), &scaled));
    FW_TRY(fw_add_inner(plan, "clamp", FW_ARGS(own, number(INT8_MIN), number(INT8_MAX)), &scaled));
    return fw_add_copy(plan, codes, &scaled);
}

static fw_status add_rescaling(fw_plan *plan, const fw_view *sums, const fw_view *row_scales) {
    const fw_view scales = transposed(fw_view_of(plan, SCALES)), bias = fw_view_of(plan, BIAS);
    fw_view result, wide;
    FW_TRY(fw_require_matrix(plan, RESULT, &result));
    const fw_arg own = fw_arg_view(&result);
    FW_TRY(fw_add_inner(plan, "mul.Tensor", FW_ARGS(fw_arg_view(sums), fw_arg_view(row_scales)),
                        &result));
    if (!fw_is_given(plan, BIAS))
        return fw_add_inner(plan, "mul.Tensor", FW_ARGS(own, fw_arg_view(&scales)), &result);
    FW_TRY(fw_make_temporary(plan, FW_FLOAT32, 2, result.tensor.sizes, &wide));
    FW_TRY(fw_add_inner(plan, "mul.Tensor", FW_ARGS(own, fw_arg_view(&scales)), &wide));
    return fw_add_inner(plan, "add.Tensor", FW_ARGS(fw_arg_view(&wide), fw_arg_view(&bias)),
                        &result);
}

static fw_status lower_dynamic(fw_plan *plan) {
    const fw_view weight = transposed(fw_view_of(plan, WEIGHT));
    fw_view x, scales, codes, sums;
    FW_TRY(fw_require_matrix(plan, INPUT, &x));
    FW_TRY(add_row_scales(plan, &x, &scales));
    FW_TRY(add_rounding(plan, &x, &scales, &codes));
    FW_TRY(fw_make_temporary(plan, FW_INT32, 2,
                             (int64_t[]){x.tensor.sizes[0], weight.tensor.sizes[1]}, &sums));
    FW_TRY(
        fw_add_inner(plan, "_int_mm", FW_ARGS(fw_arg_view(&codes), fw_arg_view(&weight)), &sums));
    return add_rescaling(plan, &sums, &scales);
}

// Replaces a view with a dense copy in this dtype, unless it is one.
static fw_status add_dense_copy(fw_plan *plan, fw_dtype dtype, fw_view *view) {
    const fw_view given = *view;
    if (given.tensor.dtype == dtype && fw_is_contiguous(&given.tensor))
        return FW_OK;
    FW_TRY(fw_make_temporary(plan, dtype, given.tensor.rank, given.tensor.sizes, view));
    return fw_add_copy(plan, view, &given);
}

static fw_status lower_weight_only(fw_plan *plan) {
    const fw_view bias = fw_view_of(plan, BIAS);
    fw_view x, weight, result, scales = fw_view_of(plan, SCALES);
    scales.tensor.rank = 1;
    FW_TRY(fw_require_matrix(plan, INPUT, &x));
    FW_TRY(fw_require_contiguous(plan, WEIGHT, &weight));
    FW_TRY(fw_require_matrix(plan, RESULT, &result));
    FW_TRY(add_dense_copy(plan, x.tensor.dtype, &x));
    FW_TRY(add_dense_copy(plan, x.tensor.dtype, &scales));
    x.tensor.strides[1] = 1; // Even for one term.
    FW_TRY(fw_add_inner(plan, "_weight_int8pack_mm",
                        FW_ARGS(fw_arg_view(&x), fw_arg_view(&weight), fw_arg_view(&scales)),
                        &result));
    if (!fw_is_given(plan, BIAS))
        return FW_OK;
    return fw_add_inner(plan, "add.Tensor", FW_ARGS(fw_arg_view(&result), fw_arg_view(&bias)),
                        &result);
}

static const fw_driver weight_only = {.takes_misaligned = true,
                                      .dtypes = fw_takes_singles,
                                      .infer = infer,
                                      .lower = lower_weight_only},
                       dynamic = {.takes_misaligned = true,
                                  .dtypes = fw_takes_singles,
                                  .infer = infer,
                                  .lower = lower_dynamic};

#include "aten/quantized/layers.ops.h"
