// The operators on weights in fatwood's own format (engines/quantized/quantized.h).
#include <inttypes.h>

#include "aten/arguments.h"
#include "aten/fusion.h"
#include "aten/index/indices.h"
#include "engines/quantized/quantized.h"

// The codes and the scales of a matrix.
static void describe_format(const int64_t *shape, int64_t bits, fw_tensor *tensors) {
    const int64_t panels = fw_ceil_div(shape[0], FW_PANEL_CHANNELS),
                  groups = fw_ceil_div(shape[1], FW_GROUP_TERMS);
    tensors[0] = (fw_tensor){
        .dtype = FW_UINT8, .rank = 5, .sizes = {panels, groups, bits, FW_PANEL_CHANNELS, FW_QUAD}};
    tensors[1] =
        (fw_tensor){.dtype = FW_BFLOAT16, .rank = 3, .sizes = {panels, groups, FW_PANEL_CHANNELS}};
}

static fw_status check_format(const fw_plan *plan, const int64_t *shape) {
    const fw_tensor *codes = &plan->tensors[FW_CODES];
    fw_tensor wanted[2];
    describe_format(shape, codes->rank > 2 && codes->sizes[2] == 4 ? 4 : 8, wanted);
    for (int i = 0; i < 2; i++) {
        FW_TRY(fw_check_dtype(plan, FW_CODES + i, 1U << wanted[i].dtype));
        FW_TRY(fw_check_shape(plan, FW_CODES + i, &wanted[i]));
    }
    return FW_OK;
}

static fw_status infer_quantization(fw_plan *plan, const fw_arg *args) {
    int64_t bits = 0;
    FW_TRY(fw_check_rank(plan, FW_SOURCE, 2, 2));
    FW_TRY(fw_check_dtype(plan, FW_SOURCE, FW_FLOATS));
    FW_TRY(fw_take_int(plan, args, 1, INT64_MIN, INT64_MAX, &bits));
    if (bits != 4 && bits != 8)
        return FW_REFUSE(plan, FW_ERROR_VALUE, "`bits` is %" PRId64 ", not 4 or 8", bits);
    fw_tensor outputs[2];
    describe_format(plan->tensors[FW_SOURCE].sizes, bits, outputs);
    for (int i = 0; i < 2; i++)
        fw_describe_output(plan, i, outputs[i].dtype, outputs[i].rank, outputs[i].sizes);
    return FW_OK;
}

static fw_status lower_quantization(fw_plan *plan) {
    FW_TRY(fw_require_contiguous(plan, FW_CODES, NULL));
    FW_TRY(fw_require_contiguous(plan, FW_SCALES, NULL));
    return fw_add_node(plan, fw_schedule_quantization, NULL);
}

// Adds a node whose result is a matrix, on a source that has been made one.
static fw_status add_node(fw_plan *plan, fw_scheduler *engine, fw_view *views, int inputs) {
    FW_TRY(fw_require_contiguous(plan, FW_CODES, &views[FW_CODES]));
    FW_TRY(fw_require_contiguous(plan, FW_SCALES, &views[FW_SCALES]));
    FW_TRY(fw_require_matrix(plan, plan->input_count, &views[inputs]));
    const char **names = inputs == plan->input_count ? plan->tensor_names : NULL;
    return fw_add_node_on(plan, &(fw_node_request){engine, plan->state, views, names, inputs, 1});
}

static fw_status infer_linear(fw_plan *plan, const fw_arg *args) {
    fw_tensor result = plan->tensors[FW_SOURCE];
    FW_TRY(fw_check_rank(plan, FW_SOURCE, 1, FW_MAX_RANK));
    FW_TRY(fw_check_dtype(plan, FW_SOURCE, FW_FLOATS));
    FW_TRY(fw_check_not_empty(plan, FW_SOURCE, result.rank - 1));
    int64_t shape[] = {0, result.sizes[result.rank - 1]};
    FW_TRY(fw_take_int(plan, args, 3, 0, FW_MAX_BYTES, &shape[0]));
    FW_TRY(check_format(plan, shape));
    result.sizes[result.rank - 1] = shape[0];
    fw_describe_output(plan, 0, result.dtype, result.rank, result.sizes);
    if (!fw_is_given(plan, FW_QUANTIZED_BIAS))
        return FW_OK;
    FW_TRY(fw_check_dtype(plan, FW_QUANTIZED_BIAS, FW_FLOATS));
    return fw_check_sizes(plan, FW_QUANTIZED_BIAS, 1, shape);
}

static fw_status lower_linear(fw_plan *plan) {
    fw_view views[FW_QUANTIZED_BIAS + FW_MOST_EPILOGUE_INPUTS + 2];
    int inputs = plan->input_count;
    *(fw_epilogue *)plan->state = fw_take_epilogue(plan->fusion, views, &inputs);
    FW_TRY(fw_require_matrix(plan, FW_SOURCE, &views[FW_SOURCE]));
    fw_take_view(&views[FW_QUANTIZED_BIAS], plan, FW_QUANTIZED_BIAS);
    return add_node(plan, fw_schedule_quantized_linear, views, inputs);
}

static fw_status infer_embedding(fw_plan *plan, const fw_arg *args) {
    fw_tensor result = plan->tensors[FW_SOURCE];
    int64_t *shape = plan->state;
    const fw_dtype dtype = fw_named_argument(plan, args, FW_NAME_dtype)->as.dtype;
    FW_TRY(fw_check_rank(plan, FW_SOURCE, 0, FW_MAX_RANK - 1));
    FW_TRY(fw_check_dtype(plan, FW_SOURCE, FW_INDEX_DTYPES));
    FW_TRY(fw_take_ints(plan, args, 3, (fw_list_rule){2, 1, FW_MAX_BYTES, false}, shape));
    FW_TRY(check_format(plan, shape));
    if (fw_kind_of(dtype) != FW_SCALAR_FLOAT)
        return FW_REFUSE(plan, FW_ERROR_TYPE, "`dtype` is %s, not a float type",
                         fw_dtype_name(dtype));
    result.sizes[result.rank] = shape[1];
    fw_describe_output(plan, 0, dtype, result.rank + 1, result.sizes);
    plan->raises = FW_EXCEPTION_INDEX;
    return FW_OK;
}

static fw_status lower_embedding(fw_plan *plan) {
    fw_view views[FW_SCALES + 2];
    FW_TRY(fw_require_contiguous(plan, FW_SOURCE, &views[FW_SOURCE]));
    fw_reshape(&views[FW_SOURCE], 1, &plan->spans[FW_SOURCE].count);
    return add_node(plan, fw_schedule_quantized_lookup, views, plan->input_count);
}

static const fw_driver quantization = {.takes_misaligned = true,
                                       .dtypes = fw_takes_floats,
                                       .infer = infer_quantization,
                                       .lower = lower_quantization};

static const fw_driver linear = {sizeof(fw_epilogue), .takes_misaligned = true,
                                 .dtypes = fw_takes_floats, .infer = infer_linear,
                                 .lower = lower_linear};

static const fw_driver embedding = {sizeof(int64_t[2]), .takes_misaligned = true,
                                    .dtypes = fw_takes_floats, .infer = infer_embedding,
                                    .lower = lower_embedding};

#include "aten/quantized/weights.ops.h"
