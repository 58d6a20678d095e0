// The unique elements or slices of a tensor. Their number is known only once they have been found,
// so planning finds them, in a copy of the input. A run checks that the input still equals that
// copy, and then writes them out.
#include "aten/ahead.h"
#include "aten/arguments.h"
#include "aten/expression.h"
#include "base/views.h"
#include "engines/sort/groups.h"

enum { SELF, VALUES, INVERSE, COUNTS };

typedef struct {
    int axis; // Of the slices, or -1.
    fw_tensor copy;
    fw_groups groups;
} unique_state;

static bool is_asked(const fw_plan *plan, const fw_arg *args, fw_name name) {
    const fw_arg *arg = fw_named_argument(plan, args, name);
    return arg && arg->as.scalar.integer;
}

static void move_axis(fw_tensor *tensor, int from, int to) {
    for (int step = from < to ? 1 : -1; from >= 0 && to >= 0 && from != to; from += step) {
        FW_SWAP(int64_t, tensor->sizes[from], tensor->sizes[from + step]);
        FW_SWAP(int64_t, tensor->strides[from], tensor->strides[from + step]);
    }
}

// The copy has the slices' axis first.
static fw_status copy_input(fw_plan *plan, const fw_arg *args) {
    unique_state *state = plan->state;
    fw_tensor input;
    FW_TRY(fw_read_ahead(plan, SELF, args, &input));
    move_axis(&input, state->axis, 0);
    fw_copy_shape(&state->copy, &input);
    FW_TRY(fw_keep_in_plan(plan, &state->copy));
    // As bits, or a bool's byte would change.
    fw_tensor to = state->copy;
    to.dtype = input.dtype = input.dtype == FW_BOOL ? FW_UINT8 : input.dtype;
    return fw_call_ahead(plan, "copy_", FW_ARGS(fw_arg_tensor(&to), fw_arg_tensor(&input)));
}

// Single elements are left to the engines.
static fw_status sort_elements(fw_plan *plan, fw_groups *groups) {
    const fw_tensor all = fw_contiguous(groups->rows, groups->dtype, 1, &groups->count);
    fw_tensor sorted = all, order = all;
    order.dtype = FW_INT64;
    FW_TRY(fw_keep_in_plan(plan, &sorted));
    FW_TRY(fw_keep_in_plan(plan, &order));
    groups->rows = sorted.data;
    groups->order = order.data;
    return fw_call_ahead(
        plan, "sort.values",
        FW_ARGS(fw_arg_tensor(&all), fw_arg_tensor(&sorted), fw_arg_tensor(&order)));
}

static fw_status find_groups(fw_plan *plan, fw_groups *groups) {
    fw_planner *planner = &fw_program_of(plan)->planner;
    if (!*(const bool *)plan->overload->op->details || groups->count == 0)
        return fw_group_neighbours(planner, groups);
    if (groups->width == 1 && fw_is_integral(groups->dtype)) {
        int64_t least = 0, most = 0;
        FW_TRY(fw_find_ends_ahead(plan, &((const unique_state *)plan->state)->copy, &least, &most));
        const uint64_t span = (uint64_t)most - (uint64_t)least;
        if (fw_suits_tally(groups, span))
            return fw_group_by_tally(planner, groups, least, (int64_t)span);
    }
    FW_TRY(groups->width == 1 ? sort_elements(plan, groups) : fw_sort_rows(planner, groups));
    return fw_group_neighbours(planner, groups);
}

static fw_status take_axis(fw_plan *plan, const fw_arg *args, int *axis) {
    const fw_arg *dim = fw_named_argument(plan, args, FW_NAME_dim);
    const fw_tensor *self = &plan->tensors[SELF];
    const bool sorts = *(const bool *)plan->overload->op->details;
    *axis = -1;
    if (!dim || (!sorts && self->rank == 1 && dim->as.scalar.integer == 0))
        return FW_OK;
    FW_TRY(fw_check_rank(plan, SELF, 1, FW_MAX_RANK));
    if (plan->spans[SELF].count == 0)
        return FW_REFUSE(plan, FW_ERROR_NOT_SUPPORTED,
                         "`%s` is empty, and has no slices to compare", "self");
    return fw_wrap_axis(plan, "dim", dim->as.scalar.integer, self, axis);
}

// Of slices, PyTorch gives the inverse and the counts even unasked.
static fw_status infer(fw_plan *plan, const fw_arg *args) {
    unique_state *state = plan->state;
    fw_groups *groups = &state->groups;
    const fw_tensor *self = &plan->tensors[SELF];
    const int64_t elements = plan->spans[SELF].count, none = 0;
    FW_TRY(fw_check_dtype(plan, SELF, FW_REALS));
    FW_TRY(take_axis(plan, args, &state->axis));
    FW_TRY(copy_input(plan, args));
    const bool slices = state->axis >= 0,
               counts = slices || is_asked(plan, args, FW_NAME_return_counts);
    const int64_t count = slices ? self->sizes[state->axis] : elements;
    *groups = (fw_groups){self->dtype, state->copy.data, count, slices ? elements / count : 1,
                          .wants_inverse = slices || is_asked(plan, args, FW_NAME_return_inverse)};
    FW_TRY(find_groups(plan, groups));
    fw_describe_output(plan, 0, self->dtype, slices ? self->rank : 1,
                       slices ? state->copy.sizes : &none);
    fw_tensor *values = &plan->tensors[VALUES];
    values->sizes[0] = groups->group_count;
    move_axis(values, 0, state->axis);
    if (groups->wants_inverse && !slices)
        fw_describe_output(plan, 1, FW_INT64, self->rank, self->sizes);
    else
        fw_describe_output(plan, 1, FW_INT64, 1, slices ? &count : &none);
    if (plan->tensor_count > COUNTS)
        fw_describe_output(plan, 2, FW_INT64, 1, counts ? &groups->group_count : &none);
    return FW_OK;
}

static fw_status check_unchanged(fw_plan *plan) {
    static const fw_dtype by_size[] = {FW_UINT8, FW_INT16, FW_INT32, FW_INT64};
    const unique_state *state = plan->state;
    fw_view input = fw_view_of(plan, SELF), copy = fw_kept_view(&state->copy), same;
    fw_expression e;
    move_axis(&input.tensor, state->axis, 0);
    input.tensor.dtype = copy.tensor.dtype =
        by_size[__builtin_ctzll(fw_size_of(copy.tensor.dtype))];
    FW_TRY(fw_make_temporary(plan, FW_BOOL, 0, NULL, &same));
    FW_TRY(fw_add_inner(plan, "equal", FW_ARGS(fw_arg_view(&input), fw_arg_view(&copy)), &same));
    FW_TRY(fw_start_expression(&e, plan, FW_BOOL, FW_VIEWS(&same), 0));
    return fw_demand(&e, e.in[0], "`self` has changed since the call was planned");
}

static fw_status lower(fw_plan *plan) {
    const fw_groups *groups = &((const unique_state *)plan->state)->groups;
    void *const found[] = {groups->values, groups->inverse, groups->counts};
    FW_TRY(check_unchanged(plan));
    for (int i = VALUES; i <= COUNTS && i < plan->tensor_count; i++) {
        const fw_view output = fw_view_of(plan, i);
        fw_tensor kept = output.tensor;
        kept.data = found[i - VALUES];
        FW_TRY(fw_add_copy(plan, &output, (fw_view[]){fw_kept_view(&kept)}));
    }
    return FW_OK;
}

static const fw_driver driver = {sizeof(unique_state), .dtypes = fw_takes_reals, .infer = infer,
                                 .lower = lower};

#include "aten/sets/unique.ops.h"
