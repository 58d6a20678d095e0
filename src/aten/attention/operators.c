// Scaled dot-product attention and its gradients.
#include <inttypes.h>
#include <math.h>

#include "aten/arguments.h"
#include "aten/lowering.h"
#include "base/layout.h"
#include "engines/attention/attention.h"

// An operator's details are the place among its tensors of each of the engine's.
enum { NONE = -1 };

static const int *places_of(const fw_plan *plan) { return plan->overload->op->details; }

// The mask has two axes or four, each of the scores' size or of 1.
static fw_status check_mask(const fw_plan *plan, const fw_tensor *scores) {
    const int *places = places_of(plan), mask = places[FW_MASK];
    if (!fw_is_given(plan, mask))
        return FW_OK;
    const fw_tensor *given = &plan->tensors[mask];
    if (given->dtype != FW_FLOAT32)
        FW_TRY(fw_check_same_dtype(plan, mask, places[FW_QUERY]));
    fw_tensor joint = *scores;
    if ((given->rank != 2 && given->rank != 4) || !fw_broadcast(&joint, given) ||
        !fw_same_shape(&joint, scores))
        return FW_REFUSE(plan, FW_ERROR_PARAMETER,
                         "`attn_mask` has shape %s, but must have rank 2 or 4 and broadcast to %s",
                         fw_show_shape(given).text, fw_show_shape(scores).text);
    return FW_OK;
}

static fw_status check_factors(fw_plan *plan) {
    // More would take terabytes, and could overflow the size of the workspace.
    const int64_t most_elements = INT64_C(1) << 40;
    const int *places = places_of(plan);
    const fw_tensor *query = &plan->tensors[places[FW_QUERY]],
                    *key = &plan->tensors[places[FW_KEY]];
    FW_TRY(fw_check_dtype(plan, places[FW_QUERY], FW_FLOATS));
    for (int role = FW_QUERY; role <= FW_VALUE; role++) {
        FW_TRY(fw_check_same_dtype(plan, places[role], places[FW_QUERY]));
        FW_TRY(fw_check_rank(plan, places[role], 4, 4));
        FW_TRY(fw_check_not_empty(plan, places[role], 1));
        if (plan->spans[places[role]].count > most_elements)
            return FW_REFUSE(plan, FW_ERROR_VALUE, "`%s` has more than %" PRId64 " elements",
                             plan->tensor_names[places[role]], most_elements);
        if (plan->tensors[places[role]].sizes[3] != query->sizes[3])
            return FW_REFUSE(plan, FW_ERROR_PARAMETER, "`%s` and `query` differ in width",
                             plan->tensor_names[places[role]]);
    }
    const fw_tensor scores = {
        .rank = 4, .sizes = {query->sizes[0], query->sizes[1], query->sizes[2], key->sizes[2]}};
    FW_TRY(check_mask(plan, &scores));
    // PyTorch's kernels would read out of bounds.
    plan->raises = FW_EXCEPTION_RUNTIME;
    if (query->sizes[1] % key->sizes[1])
        return FW_REFUSE(plan, FW_ERROR_PARAMETER,
                         "`query` has %" PRId64 " heads, which is no multiple of `key`'s %" PRId64,
                         query->sizes[1], key->sizes[1]);
    fw_tensor wanted = *key;
    wanted.sizes[0] = query->sizes[0];
    FW_TRY(fw_check_shape(plan, places[FW_KEY], &wanted));
    return fw_check_shape(plan, places[FW_VALUE], &wanted);
}

static fw_status take_arguments(fw_plan *plan, const fw_arg *args) {
    if (fw_real_part(fw_named_argument(plan, args, FW_NAME_dropout_p)->as.scalar) != 0)
        return FW_REFUSE(plan, FW_ERROR_VALUE, "`%s` must be 0", "dropout_p");
    FW_TRY(check_factors(plan));
    const fw_arg *scale = fw_named_argument(plan, args, FW_NAME_scale);
    const int64_t width = plan->tensors[places_of(plan)[FW_QUERY]].sizes[3];
    *(fw_attention *)plan->state = (fw_attention){
        .scale = scale ? fw_real_part(scale->as.scalar) : 1 / sqrt((double)width),
        .keep_scale = 1,
        .causal = fw_named_argument(plan, args, FW_NAME_is_causal)->as.scalar.integer};
    return FW_OK;
}

// A dense output in which the heads lie within the positions.
static void describe_by_position(fw_plan *plan, int output, fw_dtype dtype, int rank,
                                 const int64_t *sizes) {
    fw_describe_output(plan, output, dtype, rank,
                       (int64_t[]){sizes[0], sizes[2], sizes[1], sizes[3]});
    fw_tensor *result = &plan->tensors[plan->input_count + output];
    FW_SWAP(int64_t, result->sizes[1], result->sizes[2]);
    FW_SWAP(int64_t, result->strides[1], result->strides[2]);
}

static fw_status infer_forward(fw_plan *plan, const fw_arg *args) {
    FW_TRY(take_arguments(plan, args));
    const fw_tensor *query = &plan->tensors[places_of(plan)[FW_QUERY]];
    fw_tensor *attended = &plan->tensors[plan->input_count];
    fw_copy_shape(attended, query);
    fw_set_preserved_strides(attended, query);
    describe_by_position(plan, 1, fw_compute_dtype(query->dtype), 3, query->sizes);
    return FW_OK;
}

static fw_status infer_backward(fw_plan *plan, const fw_arg *args) {
    FW_TRY(take_arguments(plan, args));
    const int *places = places_of(plan);
    const int results[] = {places[FW_ATTENDED], places[FW_GRAD_ATTENDED]};
    fw_tensor wanted = plan->tensors[places[FW_QUERY]];
    for (size_t i = 0; i < FW_COUNT(results); i++) {
        FW_TRY(fw_check_same_dtype(plan, results[i], places[FW_QUERY]));
        FW_TRY(fw_check_shape(plan, results[i], &wanted));
    }
    wanted.rank = 3;
    FW_TRY(fw_check_dtype(plan, places[FW_LOGSUMEXP], 1U << fw_compute_dtype(wanted.dtype)));
    FW_TRY(fw_check_shape(plan, places[FW_LOGSUMEXP], &wanted));
    for (int role = FW_QUERY; role <= FW_VALUE; role++)
        describe_by_position(plan, role, wanted.dtype, 4, plan->tensors[places[role]].sizes);
    return FW_OK;
}

static fw_status lower(fw_plan *plan) {
    const int outputs = plan->tensor_count - plan->input_count;
    const bool backward = outputs == 3;
    const int inputs = backward ? FW_GRAD_QUERY : FW_ATTENDED;
    fw_view views[FW_ATTENTION_TENSORS];
    for (int role = 0; role < inputs + outputs; role++) {
        const int place = role < inputs ? places_of(plan)[role] : plan->input_count + role - inputs;
        if (place == NONE)
            views[role] = (fw_view){{.dtype = FW_BOOL, .rank = 1, .flags = FW_TENSOR_ABSENT},
                                    {.source = FW_CONSTANT, .item = FW_NO_ITEM}};
        else
            fw_take_view(&views[role], plan, place);
    }
    fw_scheduler *engine = backward ? fw_schedule_attention_backward : fw_schedule_attention;
    return fw_add_node_on(plan,
                          &(fw_node_request){engine, plan->state, views, NULL, inputs, outputs});
}

static const fw_driver forward = {.state_size = sizeof(fw_attention),
                                  .takes_misaligned = true,
                                  .dtypes = fw_takes_floats,
                                  .infer = infer_forward,
                                  .lower = lower};
static const fw_driver backward = {.state_size = sizeof(fw_attention),
                                   .takes_misaligned = true,
                                   .dtypes = fw_takes_floats,
                                   .infer = infer_backward,
                                   .lower = lower};

#include "aten/attention/operators.ops.h"
