// Scaling each slice along one axis by its norm: renorm and weight norm.
#include "aten/expression.h"
#include "aten/index/putting.h"
#include "aten/norm/parameters.h"
#include "aten/reduce/lower.h"
#include "base/layout.h"

enum { SMALL_WEIGHT = 4096, LONG_ROW = 32 };

typedef struct {
    int axis;
    double order, limit;
} slices_state;

static const slices_state *state_of(const fw_plan *plan) { return plan->state; }

static unsigned other_axes(const fw_plan *plan) { return ~(1U << state_of(plan)->axis); }

// A temporary with a number for each slice, which broadcasts to `x`.
static fw_status make_per_slice(fw_plan *plan, const fw_view *x, fw_view *view) {
    return fw_make_reduced(plan, &x->tensor, other_axes(plan), fw_compute_dtype(x->tensor.dtype),
                           view);
}

static fw_status find_norms(fw_plan *plan, const fw_view *x, const fw_view *norms) {
    int64_t axes[FW_MAX_RANK];
    for (int i = 0; i < x->tensor.rank - 1; i++)
        axes[i] = i + (i >= state_of(plan)->axis);
    return fw_add_inner(plan, "linalg_vector_norm",
                        FW_ARGS(fw_arg_view(x), fw_arg_scalar(fw_float(state_of(plan)->order)),
                                fw_arg_ints(axes, x->tensor.rank - 1), fw_arg_bool(true),
                                fw_arg_dtype(norms->tensor.dtype)),
                        norms);
}

static fw_status scale(fw_plan *plan, const fw_view *x, const fw_view *factors,
                       const fw_view *result) {
    fw_expression e;
    FW_TRY(fw_start_expression(&e, plan, x->tensor.dtype, FW_VIEWS(x, factors), 1));
    return fw_assign(&e, result, fw_times(&e, e.in[0], e.in[1]));
}

static fw_status limit_norms(fw_plan *plan, const fw_view *x, const fw_view *result) {
    fw_view factors;
    fw_expression e;
    FW_TRY(make_per_slice(plan, x, &factors));
    FW_TRY(find_norms(plan, x, &factors));
    FW_TRY(fw_start_expression(&e, plan, x->tensor.dtype, FW_VIEWS(&factors), 1));
    fw_value *norm = e.in[0], *limit = fw_number(&e, state_of(plan)->limit);
    FW_TRY(fw_assign(&e, &factors,
                     fw_where(&e, FW_TERM(&e, greater, 2, 0, norm, limit),
                              fw_over(&e, limit, fw_plus(&e, norm, fw_number(&e, 1e-7))),
                              fw_number(&e, 1))));
    return scale(plan, x, &factors, result);
}

static fw_status infer_renorm(fw_plan *plan, const fw_arg *args) {
    slices_state *state = plan->state;
    const fw_tensor *self = plan->tensors;
    *state = (slices_state){0, fw_real_part(args[1].as.scalar), fw_real_part(args[3].as.scalar)};
    FW_TRY(fw_check_dtype(plan, 0, FW_FLOATS));
    FW_TRY(fw_check_rank(plan, 0, 2, FW_MAX_RANK));
    if (!(state->order > 0 && state->limit >= 0))
        return FW_REFUSE(plan, FW_ERROR_VALUE, "`%s` must be positive, and `maxnorm` not negative",
                         "p");
    fw_describe_output(plan, 0, self->dtype, self->rank, self->sizes);
    return fw_wrap_axis(plan, "dim", args[2].as.scalar.integer, self, &state->axis);
}

static fw_status lower_renorm(fw_plan *plan) {
    const fw_view self = fw_view_of(plan, 0), result = fw_view_of(plan, 1);
    return limit_norms(plan, &self, &result);
}

static fw_status infer_embedding_renorm(fw_plan *plan, const fw_arg *args) {
    *(slices_state *)plan->state =
        (slices_state){0, fw_real_part(args[3].as.scalar), fw_real_part(args[2].as.scalar)};
    FW_TRY(fw_check_dtype(plan, 0, FW_FLOATS));
    FW_TRY(fw_check_dtype(plan, 1, FW_INDEX_DTYPES));
    FW_TRY(fw_check_rank(plan, 0, 2, 2));
    fw_copy_shape(&plan->tensors[2], plan->tensors);
    fw_set_preserved_strides(&plan->tensors[2], plan->tensors);
    fw_end_index_inference(plan);
    return FW_OK;
}

// A row that is named twice is scaled twice from its old value, to the same result.
static fw_status lower_embedding_renorm(fw_plan *plan) {
    const fw_view self = fw_view_of(plan, 0);
    const int64_t sizes[] = {plan->spans[1].count, self.tensor.sizes[1]};
    fw_putting put = {fw_plain_put(0, FW_REPLACE), .target = fw_view_of(plan, 2),
                      .index = fw_view_of(plan, 1)};
    put.how.wraps = true;
    if (sizes[0] == 0)
        return fw_start_from_self(plan);
    FW_TRY(fw_reshape_input(plan, &put.index, 1, sizes));
    FW_TRY(fw_make_temporary(plan, self.tensor.dtype, 2, sizes, &put.source));
    FW_TRY(fw_add_inner(plan, "index.Tensor",
                        FW_ARGS(fw_arg_view(&self), fw_arg_tensors(&put.index.tensor, 1)),
                        &put.source));
    FW_TRY(limit_norms(plan, &put.source, &put.source));
    FW_TRY(fw_start_from_self(plan));
    fw_lay_along(&put.index, &put.source.tensor, 0);
    return fw_add_put(plan, &put);
}

// `v` is that tensor, and `g` the next.
static fw_status check_weight(fw_plan *plan, const fw_arg *args, int v) {
    const fw_tensor *weight = &plan->tensors[v];
    const int64_t dim = fw_named_argument(plan, args, FW_NAME_dim)->as.scalar.integer;
    FW_TRY(fw_check_dtype(plan, v, FW_FLOATS));
    FW_TRY(fw_check_same_dtype(plan, v + 1, v));
    if (weight->rank < 2 || plan->spans[v].count == 0 || (dim != 0 && dim != weight->rank - 1))
        return FW_REFUSE(
            plan, FW_ERROR_NOT_SUPPORTED,
            "`%s` must be the first or last axis of a weight that has several, and is not empty",
            "dim");
    *(slices_state *)plan->state = (slices_state){(int)dim, .order = 2};
    fw_describe_output(plan, 0, weight->dtype, weight->rank, weight->sizes);
    fw_describe_output(plan, 1, v ? weight->dtype : fw_compute_dtype(weight->dtype), weight[1].rank,
                       weight[1].sizes);
    const int64_t count = plan->spans[v].count,
                  row = dim ? weight->sizes[dim] : count / weight->sizes[0];
    if (count > SMALL_WEIGHT && row >= LONG_ROW && fw_is_contiguous(weight))
        fw_leave_to_torch(&plan->context->verdict, FW_WEIGHT_NORM_BY_ROWS);
    // PyTorch would read out of bounds.
    plan->raises = FW_EXCEPTION_RUNTIME;
    return fw_check_counts(plan, v + 1, plan->input_count - 1, weight->sizes[dim]);
}

// Views a tensor that has a number for each slice so that it broadcasts to `x`.
static fw_status view_per_slice(fw_plan *plan, int tensor, const fw_view *x, fw_view *view) {
    fw_tensor shape;
    fw_describe_reduced(&shape, &x->tensor, other_axes(plan), true);
    FW_TRY(fw_require_contiguous(plan, tensor, view));
    fw_reshape(view, shape.rank, shape.sizes);
    return FW_OK;
}

static fw_status infer_weight_norm(fw_plan *plan, const fw_arg *args) {
    return check_weight(plan, args, 0);
}

static fw_status lower_weight_norm(fw_plan *plan) {
    const fw_view v = fw_view_of(plan, 0), result = fw_view_of(plan, 2);
    fw_view g, norms, factors;
    fw_expression e;
    FW_TRY(view_per_slice(plan, 1, &v, &g));
    FW_TRY(view_per_slice(plan, 3, &v, &norms));
    FW_TRY(find_norms(plan, &v, &norms));
    FW_TRY(make_per_slice(plan, &v, &factors));
    FW_TRY(fw_start_expression(&e, plan, v.tensor.dtype, FW_VIEWS(&g, &norms), 1));
    FW_TRY(fw_assign(&e, &factors, fw_over(&e, e.in[0], e.in[1])));
    return scale(plan, &v, &factors, &result);
}

static fw_status infer_weight_norm_backward(fw_plan *plan, const fw_arg *args) {
    FW_TRY(fw_check_same_dtype(plan, 0, 1));
    FW_TRY(fw_check_dtype(plan, 3, 1U << fw_compute_dtype(plan->tensors->dtype)));
    FW_TRY(check_weight(plan, args, 1));
    return fw_check_shape(plan, 0, &plan->tensors[1]);
}

// With d the dot product of a slice and its gradient: grad_g = d / norm, and
// grad_v = (g / norm) grad_w - (g d / norm^3) v.
static fw_status lower_weight_norm_backward(fw_plan *plan) {
    const fw_view grad = fw_view_of(plan, 0), v = fw_view_of(plan, 1), grad_v = fw_view_of(plan, 4);
    const fw_dtype dtype = v.tensor.dtype;
    fw_view g, norms, grad_g, of_grad, of_v;
    fw_expression e;
    FW_TRY(view_per_slice(plan, 2, &v, &g));
    FW_TRY(view_per_slice(plan, 3, &v, &norms));
    FW_TRY(view_per_slice(plan, 5, &v, &grad_g));
    FW_TRY(make_per_slice(plan, &v, &of_grad));
    FW_TRY(make_per_slice(plan, &v, &of_v));
    FW_TRY(fw_start_expression(&e, plan, dtype, FW_VIEWS(&grad, &v), 1));
    FW_TRY(fw_assign_sum(&e, &of_v, fw_times(&e, e.in[0], e.in[1]), other_axes(plan)));
    FW_TRY(fw_start_expression(&e, plan, dtype, FW_VIEWS(&of_v, &g, &norms), 3));
    fw_value *along = fw_over(&e, e.in[0], e.in[2]), *gain = fw_over(&e, e.in[1], e.in[2]);
    FW_TRY(fw_assign(&e, &grad_g, along));
    FW_TRY(fw_assign(&e, &of_grad, gain));
    FW_TRY(fw_assign(&e, &of_v, fw_over(&e, fw_times(&e, gain, along), e.in[2])));
    FW_TRY(fw_start_expression(&e, plan, dtype, FW_VIEWS(&grad, &of_grad, &v, &of_v), 1));
    return fw_assign(&e, &grad_v,
                     FW_TERM(&e, addcmul, 3, 1, fw_times(&e, e.in[0], e.in[1]), e.in[2], e.in[3],
                             fw_number(&e, -1)));
}

// clang-format off
#define DRIVER(name, in_place)                                                                     \
    {sizeof(slices_state), .updates_self = (in_place), .overlap = FW_READS_COPIES,                 \
     .dtypes = fw_takes_floats, .infer = infer_##name, .lower = lower_##name}
// clang-format on
static const fw_driver renorm = DRIVER(renorm, true),
                       embedding_renorm = DRIVER(embedding_renorm, true),
                       weight_norm = DRIVER(weight_norm, false),
                       weight_norm_backward = DRIVER(weight_norm_backward, false);

#include "aten/norm/slices.ops.h"
