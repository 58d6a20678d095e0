// Routing tokens through a mixture of experts. Each of N tokens chooses K experts. The permute
// copies it for each, in order of expert and then of token, and gives those copies' positions as
// [N, K]. The unpermute sums the rows at each token's positions, weighted by probabilities.
#include <inttypes.h>

#include "aten/arguments.h"
#include "aten/index/indices.h"
#include "aten/reduce/lower.h"

enum { ROWS, CHOICES, PERMUTED, POSITIONS, PROBS = PERMUTED, COMBINED = POSITIONS };

static fw_status check_matrices(const fw_plan *plan) {
    FW_TRY(fw_check_rank(plan, ROWS, 2, 2));
    FW_TRY(fw_check_rank(plan, CHOICES, 2, 2));
    return fw_check_dtype(plan, CHOICES, FW_INDEX_DTYPES);
}

static fw_status infer_permute(fw_plan *plan, const fw_arg *args) {
    const fw_tensor *tokens = &plan->tensors[ROWS], *experts = &plan->tensors[CHOICES];
    (void)args;
    FW_TRY(check_matrices(plan));
    if (experts->sizes[0] != tokens->sizes[0])
        return FW_REFUSE(plan, FW_ERROR_PARAMETER,
                         "`experts` has %" PRId64 " rows, but there are %" PRId64 " tokens",
                         experts->sizes[0], tokens->sizes[0]);
    fw_describe_output(plan, 0, tokens->dtype, 2,
                       (int64_t[]){plan->spans[CHOICES].count, tokens->sizes[1]});
    fw_describe_output(plan, 1, FW_INT64, 2, experts->sizes);
    return FW_OK;
}

static fw_status take_flat(fw_plan *plan, int tensor, fw_view *view) {
    FW_TRY(fw_require_contiguous(plan, tensor, view));
    fw_reshape(view, 1, &plan->spans[tensor].count);
    return FW_OK;
}

static fw_status add_argsort(fw_plan *plan, const fw_view *order, const fw_view *keys) {
    fw_view outputs[] = {*keys, *order};
    FW_TRY(fw_make_temporary(plan, keys->tensor.dtype, 1, keys->tensor.sizes, &outputs[0]));
    return fw_add_inner(plan, "sort.stable",
                        FW_ARGS(fw_arg_view(keys), fw_arg_scalar(fw_bool(true))), outputs);
}

static fw_status add_selection(fw_plan *plan, const fw_view *to, const fw_view *indices) {
    const fw_view rows = fw_view_of(plan, ROWS);
    return fw_add_inner(plan, "index_select",
                        FW_ARGS(fw_arg_view(&rows), fw_arg_scalar(fw_int(0)), fw_arg_view(indices)),
                        to);
}

static fw_status lower_permute(fw_plan *plan) {
    const fw_view permuted = fw_view_of(plan, PERMUTED);
    const fw_scalar per_token = fw_int(plan->tensors[CHOICES].sizes[1]);
    fw_view experts, order, positions;
    FW_TRY(take_flat(plan, CHOICES, &experts));
    FW_TRY(take_flat(plan, POSITIONS, &positions));
    FW_TRY(fw_make_temporary(plan, FW_INT64, 1, experts.tensor.sizes, &order));
    FW_TRY(add_argsort(plan, &order, &experts));
    // Sorting a permutation inverts it.
    FW_TRY(add_argsort(plan, &positions, &order));
    FW_TRY(fw_add_inner(
        plan, "div.Scalar_mode",
        FW_ARGS(fw_arg_view(&order), fw_arg_scalar(per_token), fw_arg_text("trunc")), &order));
    return add_selection(plan, &permuted, &order);
}

static fw_status infer_unpermute(fw_plan *plan, const fw_arg *args) {
    const fw_tensor *permuted = &plan->tensors[ROWS], *positions = &plan->tensors[CHOICES];
    const fw_dtype dtype = permuted->dtype;
    (void)args;
    FW_TRY(check_matrices(plan));
    FW_TRY(fw_check_dtype(plan, ROWS, FW_FLOATS));
    FW_TRY(fw_check_dtype(plan, PROBS, 1U << dtype | 1U << fw_compute_dtype(dtype)));
    fw_describe_output(plan, 0, dtype, 2, (int64_t[]){positions->sizes[0], permuted->sizes[1]});
    return fw_is_given(plan, PROBS) ? fw_check_shape(plan, PROBS, positions) : FW_OK;
}

// Gathers [N, K, width], and sums over K. The weighting is that sum's prologue.
static fw_status lower_unpermute(fw_plan *plan) {
    const fw_tensor *choices = &plan->tensors[CHOICES];
    const fw_dtype dtype = plan->tensors[ROWS].dtype, compute = fw_compute_dtype(dtype);
    const int64_t width = plan->tensors[ROWS].sizes[1];
    const int inputs = 1 + fw_is_given(plan, PROBS);
    fw_view positions, views[3];
    FW_TRY(take_flat(plan, CHOICES, &positions));
    FW_TRY(fw_make_temporary(plan, dtype, 2, (int64_t[]){positions.tensor.sizes[0], width},
                             &views[0]));
    FW_TRY(add_selection(plan, &views[0], &positions));
    fw_reshape(&views[0], 3, (int64_t[]){choices->sizes[0], choices->sizes[1], width});
    fw_take_view(&views[inputs], plan, COMBINED);
    fw_reduction sum = {1U << 1, false, dtype, .reducer = FW_SUM};
    if (inputs == 2) {
        fw_tensor *probs = &views[1].tensor;
        fw_take_view(&views[1], plan, PROBS);
        fw_copy_shape(probs, &views[0].tensor);
        probs->dtype = plan->tensors[PROBS].dtype;
        probs->strides[2] = 0;
        fw_chain *chain = sum.prologue = plan->state;
        sum.storage = compute;
        FW_TRY(fw_start_chain(chain, &fw_program_of(plan)->planner, plan->tier, inputs + 1));
        fw_chain_output(chain,
                        FW_APPLY(chain, FW_FORMULA(multiply, 2, 0), compute,
                                 fw_chain_input(chain, 0, dtype),
                                 fw_chain_input(chain, 1, probs->dtype)),
                        inputs, compute);
    }
    return fw_add_reduction(plan, &sum, views, inputs, 1);
}

static const fw_driver permute = {
    .dtypes = fw_takes_any_dtype, .infer = infer_permute, .lower = lower_permute};

static const fw_driver unpermute = {.state_size = sizeof(fw_chain),
                                    .dtypes = fw_takes_floats,
                                    .infer = infer_unpermute,
                                    .lower = lower_unpermute};

#include "aten/fused/experts.ops.h"
