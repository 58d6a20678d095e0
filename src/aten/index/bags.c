// Embedding bags, and the gradient of their per-sample weights.
#include "engines/index/bags.h"

#include "aten/arguments.h"
#include "aten/index/bags.h"

typedef struct {
    fw_bags how;
    int64_t count; // Of bags.
    int table;     // The indices and the offsets follow it.
} bags_state;

enum { WEIGHTS = 3, OUTPUT, OFFSET2BAG, BAG_SIZE, MAX_INDICES }; // In the forward.

fw_status fw_take_bag_options(const fw_plan *plan, const fw_arg *args, fw_bags *how) {
    const fw_arg *mode = fw_named_argument(plan, args, FW_NAME_mode);
    const int64_t padding = fw_named_argument(plan, args, FW_NAME_padding_idx)->as.scalar.integer;
    int64_t number = 0;
    FW_TRY(fw_take_int(plan, args, (int)(mode - args), FW_BAG_SUM, FW_BAG_MAX, &number));
    *how = (fw_bags){(fw_bag_mode)number, padding < 0 ? FW_NONE_SKIPPED : padding};
    return FW_OK;
}

fw_status fw_check_sample_weights(const fw_plan *plan, int tensor, fw_bag_mode mode, int indices) {
    if (!fw_is_given(plan, tensor))
        return FW_OK;
    if (mode != FW_BAG_SUM)
        return FW_REFUSE(plan, FW_ERROR_VALUE, "`%s` is only for sums", "per_sample_weights");
    FW_TRY(fw_check_same_dtype(plan, tensor, 0));
    return fw_check_sizes(plan, tensor, 1, &plan->spans[indices].count);
}

static fw_status check_bags(fw_plan *plan, const fw_arg *args, int table) {
    bags_state *state = plan->state;
    state->table = table;
    FW_TRY(fw_take_bag_options(plan, args, &state->how));
    FW_TRY(fw_check_dtype(plan, table, FW_FLOATS));
    FW_TRY(fw_check_rank(plan, table, 2, 2));
    for (int i = table + 1; i < table + 3; i++) {
        FW_TRY(fw_check_dtype(plan, i, FW_INDEX_DTYPES));
        FW_TRY(fw_check_rank(plan, i, 1, 1));
    }
    if (plan->spans[table].count == 0)
        return FW_REFUSE(plan, FW_ERROR_NOT_SUPPORTED, "`%s` is empty", "weight");
    return FW_OK;
}

// PyTorch leaves offset2bag empty where a library of its own takes the sums.
static bool lists_owners(const fw_plan *plan, const fw_bags *how) {
    const fw_tensor *table = plan->tensors;
    return how->mode != FW_BAG_SUM || how->skipped != FW_NONE_SKIPPED ||
           table->dtype == FW_FLOAT64 || table->strides[1] != 1 ||
           (fw_is_given(plan, WEIGHTS) && plan->tensors[WEIGHTS].strides[0] != 1);
}

static fw_status infer_forward(fw_plan *plan, const fw_arg *args) {
    bags_state *state = plan->state;
    const fw_tensor *table = plan->tensors;
    const int64_t picks = plan->spans[1].count, offsets = plan->spans[2].count;
    FW_TRY(check_bags(plan, args, 0));
    FW_TRY(fw_check_sample_weights(plan, WEIGHTS, state->how.mode, 1));
    state->count =
        offsets -
        (fw_named_argument(plan, args, FW_NAME_include_last_offset)->as.scalar.integer != 0);
    if (state->count < 1)
        return FW_REFUSE(plan, FW_ERROR_NOT_SUPPORTED, "`%s` describes no bag", "offsets");
    const fw_dtype index = table[1].dtype == FW_INT32 ? table[2].dtype : FW_INT64;
    const bool sized = state->how.mode != FW_BAG_SUM || *(const bool *)plan->overload->op->details;
    const int64_t sizes[] = {state->count, table->sizes[1]}, *vector = sized ? sizes : &offsets;
    const bool takes_maxima = state->how.mode == FW_BAG_MAX;
    fw_describe_output(plan, 0, table->dtype, 2, sizes);
    fw_describe_output(plan, 1, index, 1, (int64_t[]){lists_owners(plan, &state->how) ? picks : 0});
    fw_describe_output(plan, 2, index, 1, vector);
    fw_describe_output(plan, 3, index, 1 + takes_maxima, vector);
    // PyTorch may read out of bounds for a bad index or offset.
    plan->raises = FW_EXCEPTION_RUNTIME;
    return FW_OK;
}

// Sets the engine's first three operands, and adds its node. The last bag ends at the next offset,
// if there is one.
static fw_status add_bags(fw_plan *plan, fw_view *views) {
    bags_state *state = plan->state;
    fw_view offsets = fw_view_of(plan, state->table + 2), *bounds = &views[FW_BAG_BOUNDS];
    fw_take_view(&views[FW_BAG_TABLE], plan, state->table);
    FW_TRY(fw_make_rows_dense(plan, &views[FW_BAG_TABLE]));
    FW_TRY(fw_require_dense(plan, state->table + 1, FW_INT64, &views[FW_BAG_PICKS]));
    FW_TRY(fw_make_temporary(plan, FW_INT64, 1, (int64_t[]){state->count + 1}, bounds));
    fw_view part = *bounds;
    part.tensor.sizes[0] = offsets.tensor.sizes[0];
    FW_TRY(fw_add_copy(plan, &part, &offsets));
    fw_narrow(&part, 0, state->count, offsets.tensor.sizes[0] == state->count);
    FW_TRY(fw_add_fill(plan, &part, fw_int(plan->spans[state->table + 1].count)));
    const char *const names[FW_BAG_OPERANDS] = {"weight", "indices", "offsets"};
    return fw_add_node_on(plan, &(fw_node_request){fw_schedule_bags, &state->how, views, names,
                                                   FW_BAG_RESULT, FW_BAG_OPERANDS - FW_BAG_RESULT});
}

// As in PyTorch, a sum's sizes are 0, and max_indices repeats the sizes unless there are maxima.
static fw_status lower_forward(fw_plan *plan) {
    const fw_bag_mode mode = ((const bags_state *)plan->state)->how.mode;
    fw_view views[FW_BAG_OPERANDS], sizes, last = fw_view_of(plan, MAX_INDICES);
    for (int i = FW_BAG_FACTORS; i < FW_BAG_OPERANDS; i++)
        views[i] = fw_no_operand();
    if (fw_is_given(plan, WEIGHTS))
        FW_TRY(fw_require_dense(plan, WEIGHTS, fw_compute_dtype(plan->tensors->dtype),
                                &views[FW_BAG_FACTORS]));
    FW_TRY(fw_require_contiguous(plan, OUTPUT, &views[FW_BAG_RESULT]));
    FW_TRY(fw_require_dense(plan, BAG_SIZE, FW_INT64, &sizes));
    if (plan->spans[OFFSET2BAG].count > 0)
        FW_TRY(fw_require_dense(plan, OFFSET2BAG, FW_INT64, &views[FW_BAG_OWNERS]));
    if (mode != FW_BAG_SUM)
        views[FW_BAG_SIZES] = sizes;
    if (mode == FW_BAG_MAX)
        FW_TRY(fw_require_dense(plan, MAX_INDICES, FW_INT64, &views[FW_BAG_WINNERS]));
    FW_TRY(add_bags(plan, views));
    if (mode == FW_BAG_SUM)
        FW_TRY(fw_add_fill(plan, &sizes, fw_int(0)));
    return mode == FW_BAG_MAX ? FW_OK : fw_add_copy(plan, &last, &sizes);
}

static fw_status infer_weights_backward(fw_plan *plan, const fw_arg *args) {
    bags_state *state = plan->state;
    const fw_tensor *gradient = plan->tensors;
    FW_TRY(check_bags(plan, args, 1));
    FW_TRY(fw_check_same_dtype(plan, 0, 1));
    FW_TRY(fw_check_rank(plan, 0, 2, 2));
    if (state->how.mode != FW_BAG_SUM)
        return FW_REFUSE(plan, FW_ERROR_VALUE, "`%s` must be 0, for sums", "mode");
    plan->raises = FW_EXCEPTION_RUNTIME;
    state->how.mode = FW_BAG_DOTS;
    const int64_t offsets = plan->spans[3].count;
    state->count = offsets - (offsets > 0 && gradient->sizes[0] < offsets);
    fw_describe_output(plan, 0, gradient->dtype, 1, &plan->spans[2].count);
    return fw_check_sizes(plan, 0, 2, (int64_t[]){state->count, plan->tensors[1].sizes[1]});
}

static fw_status lower_weights_backward(fw_plan *plan) {
    fw_view views[FW_BAG_OPERANDS];
    for (int i = FW_BAG_SIZES; i < FW_BAG_OPERANDS; i++)
        views[i] = fw_no_operand();
    fw_take_view(&views[FW_BAG_FACTORS], plan, 0);
    FW_TRY(fw_make_rows_dense(plan, &views[FW_BAG_FACTORS]));
    FW_TRY(fw_require_dense(plan, plan->input_count, fw_compute_dtype(plan->tensors->dtype),
                            &views[FW_BAG_RESULT]));
    return add_bags(plan, views);
}

// clang-format off
#define DRIVER(name)                                                                               \
    {sizeof(bags_state), .overlap = FW_READS_COPIES, .dtypes = fw_takes_floats,                    \
     .infer = infer_##name, .lower = lower_##name}
// clang-format on
static const fw_driver forward = DRIVER(forward), weights_backward = DRIVER(weights_backward);

#include "aten/index/bags.ops.h"
