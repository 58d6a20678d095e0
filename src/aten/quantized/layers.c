// torchao's linear layers, whose int8 weights have a scale for each row. The dynamic one rounds its
// input likewise at each call, in torchao's steps and with the same roundings.
#include <math.h>

#include "aten/arguments.h"
#include "aten/lowering.h"
#include "base/layout.h"
#include "engines/map/map.h"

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

static fw_view transposed(fw_view view) {
    FW_SWAP(int64_t, view.tensor.sizes[0], view.tensor.sizes[1]);
    FW_SWAP(int64_t, view.tensor.strides[0], view.tensor.strides[1]);
    return view;
}

typedef struct {
    fw_map scaling, rounding, rescaling;
} dynamic_state;

// Starts a chain whose last operand sets the shape, and reads its first `inputs`.
static fw_status start_map(fw_plan *plan, fw_map *map, const fw_view *views, int count, int inputs,
                           fw_value **values) {
    FW_TRY(fw_start_map(map, &fw_program_of(plan)->planner, plan->tier, count, count - 1));
    for (int i = 0; i < inputs; i++)
        values[i] = fw_chain_input(&map->chain, i, views[i].tensor.dtype);
    return FW_OK;
}

static fw_status add_map(fw_plan *plan, fw_map *map, const fw_view *views, int count, int inputs,
                         fw_value *const *values) {
    for (int i = inputs; i < count; i++)
        fw_chain_output(&map->chain, values[i], i, views[i].tensor.dtype);
    return fw_add_node_on(
        plan, &(fw_node_request){fw_schedule_map, map, views, NULL, inputs, count - inputs});
}

// Each row's largest magnitude becomes 127.5. `views` gets the peaks, the scales and their
// inverses.
static fw_status add_row_scales(fw_plan *plan, const fw_view *x, fw_view *views) {
    fw_map *map = &((dynamic_state *)plan->state)->scaling;
    fw_chain *chain = &map->chain;
    const fw_dtype dtype = x->tensor.dtype;
    const int64_t column[] = {x->tensor.sizes[0], 1}, across = 1;
    fw_value *values[3];
    for (int i = 0; i < 3; i++)
        FW_TRY(fw_make_temporary(plan, i ? FW_FLOAT32 : dtype, 2, column, &views[i]));
    FW_TRY(fw_add_inner(plan, "linalg_vector_norm",
                        FW_ARGS(fw_arg_view(x), fw_arg_scalar(fw_float(INFINITY)),
                                fw_arg_ints(&across, 1), fw_arg_scalar(fw_bool(true))),
                        views));
    FW_TRY(start_map(plan, map, views, 3, 1, values));
    fw_value *step = FW_APPLY(chain, FW_FORMULA(divide, 1, 1), dtype, values[0],
                              fw_chain_constant(chain, fw_float(127.5)));
    values[1] = FW_APPLY(chain, FW_FORMULA(maximum, 1, 1), FW_FLOAT32, step,
                         fw_chain_constant(chain, fw_float(FLT_EPSILON)));
    values[2] = FW_APPLY(chain, FW_FORMULA(reciprocal, 1, 0), FW_FLOAT32, values[1]);
    return add_map(plan, map, views, 3, 1, values);
}

// The views are the input, its rows' inverse scales, and the codes.
static fw_status add_rounding(fw_plan *plan, const fw_view *views) {
    fw_map *map = &((dynamic_state *)plan->state)->rounding;
    fw_chain *chain = &map->chain;
    fw_value *values[3];
    FW_TRY(start_map(plan, map, views, 3, 2, values));
    fw_value *scaled =
        FW_APPLY(chain, FW_FORMULA(multiply, 2, 0), FW_FLOAT32, values[0], values[1]);
    values[2] = FW_APPLY(chain, FW_FORMULA(clamp, 1, 2), FW_FLOAT32,
                         FW_APPLY(chain, FW_FORMULA(round_to_even, 1, 0), FW_FLOAT32, scaled),
                         fw_chain_constant(chain, fw_int(INT8_MIN)),
                         fw_chain_constant(chain, fw_int(INT8_MAX)));
    return add_map(plan, map, views, 3, 2, values);
}

static fw_status add_rescaling(fw_plan *plan, const fw_view *sums, const fw_view *row_scales) {
    fw_map *map = &((dynamic_state *)plan->state)->rescaling;
    fw_chain *chain = &map->chain;
    const fw_formula multiply = FW_FORMULA(multiply, 2, 0);
    const int inputs = fw_is_given(plan, BIAS) ? 4 : 3;
    fw_view views[5] = {*sums, *row_scales, transposed(fw_view_of(plan, SCALES)),
                        fw_view_of(plan, BIAS)};
    fw_value *values[5];
    FW_TRY(fw_require_matrix(plan, RESULT, &views[inputs]));
    FW_TRY(start_map(plan, map, views, inputs + 1, inputs, values));
    fw_value *y = FW_APPLY(chain, multiply, FW_FLOAT32, values[0], values[1]);
    y = FW_APPLY(chain, FW_FORMULA(identity, 1, 0), views[inputs].tensor.dtype, y);
    y = FW_APPLY(chain, multiply, FW_FLOAT32, y, values[2]);
    if (fw_is_given(plan, BIAS))
        y = FW_APPLY(chain, FW_FORMULA(add, 2, 1), FW_FLOAT32, y, values[3],
                     fw_chain_constant(chain, fw_int(1)));
    values[inputs] = y;
    return add_map(plan, map, views, inputs + 1, inputs, values);
}

static fw_status lower_dynamic(fw_plan *plan) {
    const fw_view weight = transposed(fw_view_of(plan, WEIGHT));
    fw_view x, by_row[3], codes, sums;
    FW_TRY(fw_require_matrix(plan, INPUT, &x));
    FW_TRY(add_row_scales(plan, &x, by_row));
    FW_TRY(fw_make_temporary(plan, FW_INT8, 2, x.tensor.sizes, &codes));
    FW_TRY(add_rounding(plan, (fw_view[]){x, by_row[2], codes}));
    FW_TRY(fw_make_temporary(plan, FW_INT32, 2,
                             (int64_t[]){x.tensor.sizes[0], weight.tensor.sizes[1]}, &sums));
    FW_TRY(
        fw_add_inner(plan, "_int_mm", FW_ARGS(fw_arg_view(&codes), fw_arg_view(&weight)), &sums));
    return add_rescaling(plan, &sums, &by_row[1]);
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
                       dynamic = {.state_size = sizeof(dynamic_state),
                                  .takes_misaligned = true,
                                  .dtypes = fw_takes_singles,
                                  .infer = infer,
                                  .lower = lower_dynamic};

#include "aten/quantized/layers.ops.h"
