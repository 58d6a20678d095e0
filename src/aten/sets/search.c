// searchsorted, bucketize, isin and equal.
#include "engines/search/search.h"

#include "aten/arguments.h"
#include "aten/lowering.h"

enum { SORTER = 2 };

typedef struct {
    bool flag;      // The engine's state.
    fw_dtype dtype; // In which values are compared.
    int searched;   // The tensor. The other of the first two is sought.
} search_state;

static fw_status take_dtype(fw_plan *plan, const fw_tensor *both) {
    FW_TRY(fw_check_dtype(plan, 0, FW_REAL_NUMBERS));
    FW_TRY(fw_check_dtype(plan, 1, FW_REAL_NUMBERS));
    ((search_state *)plan->state)->dtype = fw_result_dtype(both, 2, plan->context->default_dtype);
    return FW_OK;
}

// Rounds to the common dtype, and then widens to one that the engine takes.
static fw_status take_values(fw_plan *plan, int tensor, fw_view *view) {
    const fw_dtype common = ((const search_state *)plan->state)->dtype,
                   wide = fw_is_integral(common) && common != FW_INT64 ? FW_INT32
                                                                       : fw_compute_dtype(common);
    fw_take_view(view, plan, tensor);
    if (view->tensor.dtype != common)
        FW_TRY(fw_make_dense(plan, common, view));
    return fw_make_dense(plan, wide, view);
}

static bool has_sorter(const fw_plan *plan) {
    return plan->input_count > SORTER && fw_is_given(plan, SORTER);
}

static fw_status take_side(fw_plan *plan, const fw_arg *args, bool *right) {
    const fw_arg *side = fw_named_argument(plan, args, FW_NAME_side);
    *right = fw_named_argument(plan, args, FW_NAME_right)->as.scalar.integer;
    if (side && !fw_text_is(side, "right") && (*right || !fw_text_is(side, "left")))
        return FW_REFUSE(plan, FW_ERROR_VALUE,
                         "`%s` must be \"right\", or \"left\" without `right`", "side");
    *right |= side && fw_text_is(side, "right");
    return FW_OK;
}

static fw_status infer_bisection(fw_plan *plan, const fw_arg *args) {
    search_state *state = plan->state;
    const int searched = state->searched = *(const int *)plan->overload->op->details;
    const fw_tensor *lines = &plan->tensors[searched], *values = &plan->tensors[!searched];
    const bool narrow = fw_named_argument(plan, args, FW_NAME_out_int32)->as.scalar.integer;
    FW_TRY(take_side(plan, args, &state->flag));
    FW_TRY(take_dtype(plan, plan->tensors));
    FW_TRY(fw_check_rank(plan, searched, 1, searched ? 1 : FW_MAX_RANK));
    if (lines->rank > 1) {
        FW_TRY(fw_check_rank(plan, !searched, lines->rank, lines->rank));
        fw_tensor wanted = *lines;
        wanted.sizes[lines->rank - 1] = values->sizes[lines->rank - 1];
        FW_TRY(fw_check_shape(plan, !searched, &wanted));
    }
    if (has_sorter(plan)) {
        FW_TRY(fw_check_dtype(plan, SORTER, 1 << FW_INT64));
        FW_TRY(fw_check_shape(plan, SORTER, lines));
    }
    if (narrow && lines->sizes[lines->rank - 1] >= INT32_MAX)
        return FW_REFUSE(plan, FW_ERROR_VALUE, "`%s` is too long for int32",
                         plan->tensor_names[searched]);
    fw_describe_output(plan, 0, narrow ? FW_INT32 : FW_INT64, values->rank, values->sizes);
    return FW_OK;
}

static fw_status add_search(fw_plan *plan, fw_scheduler *engine, fw_view *views, fw_dtype result) {
    search_state *state = plan->state;
    FW_TRY(take_values(plan, !state->searched, &views[FW_SOUGHT]));
    FW_TRY(fw_require_dense(plan, plan->input_count, result, &views[FW_FOUND]));
    return fw_add_node_on(plan, &(fw_node_request){engine, &state->flag, views, NULL, 2, 1});
}

static fw_status lower_bisection(fw_plan *plan) {
    const int searched = ((const search_state *)plan->state)->searched;
    fw_view views[3] = {[FW_FOUND] = fw_view_of(plan, plan->input_count)};
    if (plan->spans[searched].count == 0)
        return fw_add_fill(plan, &views[FW_FOUND], fw_int(0));
    FW_TRY(take_values(plan, searched, views));
    if (has_sorter(plan)) {
        const fw_view unsorted = views[0], sorter = fw_view_of(plan, SORTER);
        FW_TRY(fw_new_temporary(fw_program_of(plan), views));
        FW_TRY(fw_add_inner(plan, "gather",
                            FW_ARGS(fw_arg_view(&unsorted), fw_arg_int(-1), fw_arg_view(&sorter)),
                            views));
    }
    return add_search(plan, fw_schedule_bisection, views, FW_INT64);
}

static fw_status infer_membership(fw_plan *plan, const fw_arg *args) {
    search_state *state = plan->state;
    const fw_tensor *elements = plan->tensors;
    fw_tensor both[] = {{.dtype = elements->dtype, .rank = 1}, plan->tensors[1]};
    state->searched = 1;
    state->flag = fw_named_argument(plan, args, FW_NAME_invert)->as.scalar.integer;
    fw_describe_output(plan, 0, FW_BOOL, elements->rank, elements->sizes);
    // PyTorch gives the elements the axes of the test elements before it promotes them.
    return take_dtype(plan, both[1].rank > 0 ? both : plan->tensors);
}

static fw_status lower_membership(fw_plan *plan) {
    fw_view views[3] = {fw_view_of(plan, 1), fw_view_of(plan, 0),
                        fw_view_of(plan, plan->input_count)};
    if (views->tensor.rank == 0)
        return fw_add_inner(
            plan, ((const search_state *)plan->state)->flag ? "ne.Tensor" : "eq.Tensor",
            FW_ARGS(fw_arg_view(&views[FW_SOUGHT]), fw_arg_view(views)), &views[FW_FOUND]);
    FW_TRY(take_values(plan, 1, views));
    return add_search(plan, fw_schedule_membership, views, FW_BOOL);
}

static fw_status infer_comparison(fw_plan *plan, const fw_arg *args) {
    (void)args;
    fw_describe_output(plan, 0, FW_BOOL, 0, NULL);
    return fw_check_same_dtype(plan, 1, 0);
}

static fw_status lower_comparison(fw_plan *plan) {
    const fw_view result = fw_view_of(plan, FW_FOUND);
    const bool alike = fw_same_shape(&plan->tensors[0], &plan->tensors[1]);
    FW_TRY(fw_add_fill(plan, &result, fw_bool(alike)));
    return alike ? fw_add_node(plan, fw_schedule_comparison, NULL) : FW_OK;
}

// clang-format off
#define DRIVER(name, takes)                                                                        \
    {sizeof(search_state), .overlap = FW_READS_COPIES, .dtypes = (takes),                          \
     .infer = infer_##name, .lower = lower_##name}
// clang-format on
static const fw_driver bisection = DRIVER(bisection, fw_takes_numbers),
                       membership = DRIVER(membership, fw_takes_numbers),
                       comparison = DRIVER(comparison, fw_takes_any_dtype);

#include "aten/sets/search.ops.h"
