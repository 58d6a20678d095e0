// Scaled dot-product attention and its gradients.
#include <inttypes.h>
#include <math.h>

#include "aten/arguments.h"
#include "aten/attention/views.h"
#include "base/layout.h"
#include "engines/attention/attention.h"

// An operator's details are the place among its tensors of each of the engine's.
enum { NONE = -1 };

static const int *places_of(const fw_plan *plan) { return plan->overload->op->details; }

static bool drops(const fw_plan *plan) { return places_of(plan)[FW_KEEP] != NONE; }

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

    const int *places = places_of(plan);
    const fw_tensor *query = &plan->tensors[places[FW_QUERY]],
                    *key = &plan->tensors[places[FW_KEY]];
    FW_TRY(fw_check_dtype(plan, places[FW_QUERY], FW_FLOATS));
    for (int role = FW_QUERY; role <= FW_VALUE; role++) {
        FW_TRY(fw_check_same_dtype(plan, places[role], places[FW_QUERY]));
        FW_TRY(fw_check_rank(plan, places[role], 4, 4));
        FW_TRY(fw_check_not_empty(plan, places[role], 1));

        if (plan->tensors[places[role]].sizes[3] != query->sizes[3])
            return FW_REFUSE(plan, FW_ERROR_PARAMETER, "`%s` and `query` differ in width",
                             plan->tensor_names[places[role]]);
    }
    const fw_tensor scores = {
        .rank = 4, .sizes = {query->sizes[0], query->sizes[1], query->sizes[2], key->sizes[2]}};
    FW_TRY(check_mask(plan, &scores));
    if (drops(plan)) {
        FW_TRY(fw_check_dtype(plan, places[FW_KEEP], FW_BOOLS));
        FW_TRY(fw_check_shape(plan, places[FW_KEEP], &scores));
    }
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
    const double dropped =
        fw_real_part(fw_named_argument(plan, args, FW_NAME_dropout_p)->as.scalar);
    if (!(dropped == 0 || (drops(plan) && dropped > 0 && dropped < 1)))
        return FW_REFUSE(plan, FW_ERROR_VALUE, "`dropout_p` must be %s",
                         drops(plan) ? "at least 0 and below 1" : "0");
    FW_TRY(check_factors(plan));
    const fw_arg *scale = fw_named_argument(plan, args, FW_NAME_scale);
    const int64_t width = plan->tensors[places_of(plan)[FW_QUERY]].sizes[3];
    *(fw_attention *)plan->state = (fw_attention){
        .scale = scale ? fw_real_part(scale->as.scalar) : 1 / sqrt((double)width),
        .keep_scale = 1 / (1 - dropped),
        .causal = fw_named_argument(plan, args, FW_NAME_is_causal)->as.scalar.integer,
        .blind_gives_nan = plan->overload->internal};
    return FW_OK;
}

// A dense output in which the heads lie within the positions.
static void describe_by_position(fw_plan *plan, int output, fw_dtype dtype, int rank,
                                 const int64_t *sizes) {
    fw_describe_output(plan, output, dtype, rank,
                       (int64_t[]){sizes[0], sizes[2], sizes[1], sizes[3]});
    fw_swap_heads_and_length(&plan->tensors[plan->input_count + output]);
}

static fw_tensor shape_of_logsumexp(const fw_plan *plan) {
    const fw_tensor *query = &plan->tensors[places_of(plan)[FW_QUERY]];
    return (fw_tensor){.dtype = fw_compute_dtype(query->dtype),
                       .rank = drops(plan) ? 4 : 3,
                       .sizes = {query->sizes[0], query->sizes[1], query->sizes[2], 2}};
}

static fw_status infer_forward(fw_plan *plan, const fw_arg *args) {
    FW_TRY(take_arguments(plan, args));
    const fw_tensor *query = &plan->tensors[places_of(plan)[FW_QUERY]];
    fw_describe_output(plan, 0, query->dtype, 4, query->sizes);
    // With dropout, PyTorch's result comes from a plain product.
    if (!drops(plan))
        fw_set_preserved_strides(&plan->tensors[plan->input_count], query);
    const fw_tensor logsumexp = shape_of_logsumexp(plan);
    describe_by_position(plan, 1, logsumexp.dtype, logsumexp.rank, logsumexp.sizes);
    return FW_OK;
}

static fw_status infer_backward(fw_plan *plan, const fw_arg *args) {
    FW_TRY(take_arguments(plan, args));
    const int *places = places_of(plan);
    const int results[] = {places[FW_ATTENDED], places[FW_GRAD_ATTENDED]};
    const fw_tensor *query = &plan->tensors[places[FW_QUERY]], logsumexp = shape_of_logsumexp(plan);
    for (size_t i = 0; i < FW_COUNT(results); i++) {
        FW_TRY(fw_check_same_dtype(plan, results[i], places[FW_QUERY]));
        FW_TRY(fw_check_shape(plan, results[i], query));
    }

    FW_TRY(fw_check_dtype(plan, places[FW_LOGSUMEXP], 1U << logsumexp.dtype));
    FW_TRY(fw_check_shape(plan, places[FW_LOGSUMEXP], &logsumexp));
    for (int role = FW_QUERY; role <= FW_VALUE; role++)
        describe_by_position(plan, role, query->dtype, 4, plan->tensors[places[role]].sizes);
    return FW_OK;
}

static fw_status lower(fw_plan *plan) {
    const int outputs = plan->tensor_count - plan->input_count;
    const bool backward = outputs == 3;
    const int inputs = backward ? FW_GRAD_QUERY : FW_ATTENDED;
    fw_view views[FW_ATTENTION_TENSORS];
    for (int role = 0; role < inputs + outputs; role++) {
        const int place = role < inputs ? places_of(plan)[role] : plan->input_count + role - inputs;
        views[role] = place == NONE ? fw_absent_view() : fw_view_of(plan, place);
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
