// Checking a call of one recurrent layer, in one direction or both, or of its backward.
#include "aten/recurrent/layers.h"

#include <inttypes.h>

#include "aten/arguments.h"
#include "aten/recurrent/staging.h"

// Far beyond any layer that fits in memory. Within them no size or cost overflows.
enum { MOST_FEATURES = 1 << 20, MOST_ROWS = INT32_MAX };

static fw_status take_mode(const fw_plan *plan, const fw_arg *mode, fw_cell *cell) {
    static const char *const names[FW_CELL_KINDS] = {"rnn_tanh", "rnn_relu", "gru", "lstm"};
    for (*cell = 0; *cell < FW_CELL_KINDS; ++*cell)
        if (fw_text_is(mode, names[*cell]))
            return FW_OK;
    return FW_REFUSE(plan, FW_ERROR_VALUE, "`%s` is not rnn_tanh, rnn_relu, gru or lstm", "mode");
}

static fw_status take_batch_sizes(fw_plan *plan, const fw_arg *list, fw_recurrence *layer) {
    const int64_t *sizes = list->as.ints.values;
    void *memory = NULL;
    layer->steps = (int64_t)list->as.ints.count;
    FW_TRY(fw_plan_allocate(plan, (layer->steps + 1) * (int64_t)sizeof(int64_t), &memory));
    int64_t *starts = memory, before = layer->rows;
    starts[0] = 0;
    for (int64_t step = 0; step < layer->steps; step++) {
        const int64_t size = sizes[step];
        if (size < 1 || size > before)
            return FW_REFUSE(plan, FW_ERROR_VALUE,
                             "`batch_sizes` holds %" PRId64 " where 1 to %" PRId64 " would do",
                             size, before);
        starts[step + 1] = starts[step] + size;
        before = size;
    }
    if (starts[layer->steps] != layer->rows)
        return FW_REFUSE(plan, FW_ERROR_PARAMETER,
                         "`batch_sizes` adds up to %" PRId64 ", but `input` has %" PRId64 " rows",
                         starts[layer->steps], layer->rows);
    layer->starts = starts;
    layer->batch = starts[1];
    return FW_OK;
}

// The input is [steps, batch, features], or if it is packed [rows, features].
static fw_status take_sequences(fw_plan *plan, const fw_arg *batch_sizes) {
    fw_layer_call *call = plan->state;
    const fw_tensor *input = &plan->tensors[LAYER_INPUT];
    const int rank = batch_sizes->kind == FW_ARG_NONE ? 3 : 2;
    FW_TRY(fw_check_rank(plan, LAYER_INPUT, rank, rank));
    FW_TRY(fw_check_not_empty(plan, LAYER_INPUT, 0));
    call->features = input->sizes[rank - 1];
    call->layer.rows = plan->spans[LAYER_INPUT].count / call->features;
    if (call->features > MOST_FEATURES || call->layer.rows > MOST_ROWS)
        return FW_REFUSE(plan, FW_ERROR_NOT_SUPPORTED, "`%s` is too large", "input");
    if (rank == 2)
        return take_batch_sizes(plan, batch_sizes, &call->layer);
    call->layer.steps = input->sizes[0];
    call->layer.batch = input->sizes[1];
    return FW_OK;
}

// One direction's.
static fw_tensor shape_of_parameter(const fw_layer_call *call, int kind) {
    const fw_recurrence *layer = &call->layer;
    const int64_t gates = fw_gate_count(layer->cell) * layer->units;
    if (kind == WEIGHT_HR)
        return (fw_tensor){.rank = 2, .sizes = {layer->width, layer->units}};
    return (fw_tensor){.rank = kind < BIAS_IH ? 2 : 1,
                       .sizes = {gates, kind == WEIGHT_IH ? call->features : layer->width}};
}

// Each direction has two weights, perhaps two biases, and perhaps a projection.
static fw_status take_parameters(fw_plan *plan, int first) {
    fw_layer_call *call = plan->state;
    fw_recurrence *layer = &call->layer;
    const int count = plan->input_count - first, each = count / layer->directions;
    call->has_biases = each >= WEIGHT_HR;
    layer->projects = each % 2 == 1;
    if (each * layer->directions != count || each < BIAS_IH || each > PARAMETER_KINDS ||
        (layer->projects && layer->cell != FW_LSTM_CELL))
        return FW_REFUSE(plan, FW_ERROR_PARAMETER,
                         "`params` has %d items, which do not suit `mode`", count);
    FW_TRY(fw_check_rank(plan, first + WEIGHT_HH, 2, 2));
    const int64_t *sizes = plan->tensors[first + WEIGHT_HH].sizes;
    layer->units = fw_max(sizes[0] / fw_gate_count(layer->cell), 1);
    layer->width = layer->projects ? fw_max(sizes[1], 1) : layer->units;
    if (fw_max(layer->units, layer->width) > MOST_FEATURES)
        return FW_REFUSE(plan, FW_ERROR_NOT_SUPPORTED, "`%s` are too large", "params");
    const bool present[] = {true, true, call->has_biases, call->has_biases, layer->projects};
    for (int direction = 0, next = first; direction < 2; direction++) {
        for (int kind = 0; kind < PARAMETER_KINDS; kind++) {
            const int tensor = present[kind] && direction < layer->directions ? next++ : 0;
            const fw_tensor wanted = shape_of_parameter(call, kind);
            call->parameters[direction][kind] = tensor;
            if (tensor)
                FW_TRY(fw_check_shape(plan, tensor, &wanted));
        }
    }
    return FW_OK;
}

// `params` is the argument before `mode` and `batch_sizes`. The second tensor gives the directions.
static fw_status take_layer(fw_plan *plan, const fw_arg *args, int params) {
    fw_recurrence *layer = &((fw_layer_call *)plan->state)->layer;
    *layer = (fw_recurrence){.backward = params == BACKWARD_PARAMS};
    FW_TRY(take_mode(plan, &args[params + 1], &layer->cell));
    FW_TRY(fw_check_dtype(plan, LAYER_INPUT, FW_FLOATS));
    for (int i = 1 + layer->backward; i < plan->input_count; i++)
        FW_TRY(fw_check_same_dtype(plan, i, LAYER_INPUT));
    FW_TRY(take_sequences(plan, &args[params + 2]));
    FW_TRY(fw_check_rank(plan, 1, 3, 3));
    const int64_t directions = plan->tensors[1].sizes[0];
    if (directions != 1 && directions != 2)
        return FW_REFUSE(plan, FW_ERROR_PARAMETER, "`%s` is for %" PRId64 " directions, not 1 or 2",
                         plan->tensor_names[1], directions);
    layer->directions = (int)directions;
    return take_parameters(plan, params);
}

// By the number of a forward's output.
static fw_tensor shape_of_result(const fw_plan *plan, int output) {
    const fw_recurrence *layer = &((const fw_layer_call *)plan->state)->layer;
    fw_tensor shape = {.dtype = plan->tensors[LAYER_INPUT].dtype,
                       .rank = 3,
                       .sizes = {layer->directions, layer->batch,
                                 output == LAYER_CY ? layer->units : layer->width}};
    if (output == LAYER_OUTPUT) {
        fw_copy_shape(&shape, &plan->tensors[LAYER_INPUT]);
        shape.sizes[shape.rank - 1] = layer->directions * layer->width;
    } else if (output == LAYER_WORKSPACE) {
        shape.dtype = fw_compute_dtype(shape.dtype);
        shape.sizes[1] = layer->rows;
        shape.sizes[2] = fw_saved_columns_of(layer).width;
    }
    return shape;
}

static fw_status check_like_result(const fw_plan *plan, int tensor, int output) {
    const fw_tensor wanted = shape_of_result(plan, output);
    if (!fw_is_given(plan, tensor))
        return FW_OK;
    if (output == LAYER_CY && ((const fw_layer_call *)plan->state)->layer.cell != FW_LSTM_CELL)
        return FW_REFUSE(plan, FW_ERROR_PARAMETER, "`%s` is only for an LSTM",
                         plan->tensor_names[tensor]);
    FW_TRY(fw_check_dtype(plan, tensor, 1U << wanted.dtype));
    return fw_check_shape(plan, tensor, &wanted);
}

static void describe(fw_plan *plan, int output, const fw_tensor *shape, bool made) {
    if (made)
        fw_describe_output(plan, output, shape->dtype, shape->rank, shape->sizes);
    else
        fw_omit_output(plan, output);
}

static void describe_like_result(fw_plan *plan, int output, int model, bool made) {
    const fw_tensor shape = shape_of_result(plan, model);
    describe(plan, output, &shape, made);
}

static fw_status infer_forward(fw_plan *plan, const fw_arg *args) {
    fw_recurrence *layer = &((fw_layer_call *)plan->state)->layer;
    FW_TRY(take_layer(plan, args, FORWARD_PARAMS));
    layer->saves = args[FORWARD_PARAMS + 3].as.scalar.integer;
    const bool is_lstm = layer->cell == FW_LSTM_CELL, made[] = {true, true, is_lstm, layer->saves};
    if (is_lstm && !fw_is_given(plan, LAYER_CX))
        return FW_REFUSE(plan, FW_ERROR_PARAMETER, "an LSTM needs `%s`", "cx");
    FW_TRY(check_like_result(plan, LAYER_HX, LAYER_HY));
    FW_TRY(check_like_result(plan, LAYER_CX, LAYER_CY));
    for (int i = 0; i < (int)FW_COUNT(made); i++)
        describe_like_result(plan, i, i, made[i]);
    return FW_OK;
}

static fw_status infer_backward(fw_plan *plan, const fw_arg *args) {
    const fw_layer_call *call = plan->state;
    int64_t wanted[2];
    FW_TRY(take_layer(plan, args, BACKWARD_PARAMS));
    FW_TRY(fw_take_ints(plan, args, BACKWARD_PARAMS + 3, (fw_list_rule){2, 0, 1, false}, wanted));
    FW_TRY(check_like_result(plan, SAVED_WORKSPACE, LAYER_WORKSPACE));
    for (int i = LAYER_OUTPUT; i <= LAYER_CY; i++)
        FW_TRY(check_like_result(plan, GRAD_OUTPUT + i, i));
    describe(plan, GRAD_INPUT, &plan->tensors[LAYER_INPUT], wanted[0]);
    describe_like_result(plan, GRAD_HX, LAYER_HY, true);
    describe_like_result(plan, GRAD_CX, LAYER_CY, call->layer.cell == FW_LSTM_CELL);
    for (int kind = 0; kind < PARAMETER_KINDS; kind++) {
        const fw_tensor each = shape_of_parameter(call, kind),
                        all = {.dtype = plan->tensors[LAYER_INPUT].dtype,
                               .rank = each.rank + 1,
                               .sizes = {call->layer.directions, each.sizes[0], each.sizes[1]}};
        describe(plan, GRAD_PARAMS + kind, &all, wanted[1] && call->parameters[0][kind]);
    }
    return FW_OK;
}

// clang-format off
#define DRIVER(infers, lowers)                                                                     \
    {sizeof(fw_layer_call), .takes_misaligned = true, .dtypes = fw_takes_floats,                   \
     .infer = (infers), .lower = (lowers)}
// clang-format on
static const fw_driver forward = DRIVER(infer_forward, fw_lower_rnn_layer),
                       backward = DRIVER(infer_backward, fw_lower_rnn_layer_backward);

#include "aten/recurrent/layers.ops.h"
