// scatter, scatter_add, index_add and the gradient of an embedding.
#include "aten/arguments.h"
#include "aten/index/indices.h"
#include "engines/index/put.h"

enum { SELF, INDEX, SOURCE };

typedef struct {
    fw_put how;
    fw_scalar alpha;
    fw_scalar value; // It stands for the source, if there is none.
} scatter_state;

static bool has_source(const fw_plan *plan) { return plan->input_count > SOURCE; }

static unsigned dtypes(const fw_operator *op) { return op->details ? FW_REALS : FW_ANY_DTYPE; }

static fw_status begin_inference(fw_plan *plan, const fw_arg *args) {
    scatter_state *state = plan->state;
    fw_put *how = &state->how;
    const fw_tensor *self = &plan->tensors[SELF];
    fw_tensor *result = &plan->tensors[plan->input_count];
    const fw_move *combination = plan->overload->op->details;
    *how =
        (fw_put){.combination = combination ? *combination : FW_REPLACE, .alpha = 1, .skipped = -1};
    state->alpha = fw_int(1);
    FW_TRY(fw_wrap_axis(plan, "dim", args[1].as.scalar.integer, self, &how->axis));
    FW_TRY(fw_check_dtype(plan, SELF, dtypes(plan->overload->op)));
    FW_TRY(fw_check_dtype(plan, INDEX, FW_INDEX_DTYPES));
    if (has_source(plan))
        FW_TRY(fw_check_same_dtype(plan, SOURCE, SELF));
    fw_copy_shape(result, self);
    fw_set_contiguous_strides(result);
    return FW_OK;
}

static fw_status infer_scatter(fw_plan *plan, const fw_arg *args) {
    scatter_state *state = plan->state;
    const fw_arg *reduce = fw_named_argument(plan, args, FW_NAME_reduce);
    FW_TRY(begin_inference(plan, args));
    if (reduce && fw_text_is(reduce, "multiply"))
        state->how.combination = FW_MULTIPLY;
    else if (reduce && !fw_text_is(reduce, "add"))
        return FW_REFUSE(plan, FW_ERROR_VALUE, "`%s` must be \"add\" or \"multiply\"", "reduce");
    if (reduce && has_source(plan))
        fw_leave_to_torch(&plan->context->verdict, FW_SCATTER_REDUCE);
    if (plan->spans[INDEX].count > 0)
        FW_TRY(fw_check_fits_within(plan, INDEX, SELF, state->how.axis));
    if (plan->spans[INDEX].count > 0 && has_source(plan))
        FW_TRY(fw_check_fits_within(plan, INDEX, SOURCE, -1));
    if (!has_source(plan)) {
        const fw_dtype dtype = plan->tensors[SELF].dtype;
        double element[2];
        if (!fw_convert_scalar(args[3].as.scalar, dtype, element))
            return fw_refuse_scalar(plan, "value", dtype);
        state->value = fw_load_scalar(dtype, element);
    }
    fw_end_index_inference(plan);
    return FW_OK;
}

static fw_status infer_index_add(fw_plan *plan, const fw_arg *args) {
    scatter_state *state = plan->state;
    fw_put *how = &state->how;
    const fw_dtype dtype = fw_compute_dtype(plan->tensors[SELF].dtype);
    FW_TRY(begin_inference(plan, args));
    FW_TRY(fw_check_rank(plan, INDEX, 0, 1));
    fw_tensor wanted;
    fw_copy_shape(&wanted, &plan->tensors[SELF]);
    wanted.sizes[how->axis] = plan->spans[INDEX].count;
    FW_TRY(fw_check_shape(plan, SOURCE, &wanted));
    if (wanted.rank == 0 && plan->spans[INDEX].count != 1)
        return FW_REFUSE(plan, FW_ERROR_PARAMETER,
                         "`%s` must have one element if `self` has rank 0", "index");
    double element[2];
    if (args[4].as.scalar.kind > fw_max(fw_kind_of(dtype), FW_SCALAR_INT) ||
        !fw_convert_scalar(args[4].as.scalar, dtype, element))
        return fw_refuse_scalar(plan, "alpha", dtype);
    state->alpha = fw_load_scalar(dtype, element);
    how->alpha = fw_real_part(state->alpha);
    fw_end_index_inference(plan);
    return FW_OK;
}

static fw_status cast_to_temporary(fw_plan *plan, fw_dtype dtype, fw_view *view) {
    const fw_view given = *view;
    FW_TRY(fw_make_temporary(plan, dtype, given.tensor.rank, given.tensor.sizes, view));
    return fw_add_copy(plan, view, &given);
}

static fw_status add_node(fw_plan *plan, fw_scheduler *engine, const fw_view *views, int inputs) {
    const char *const names[] = {"source", plan->tensor_names[INDEX], "out", "out", "out"};
    fw_put *how = &((scatter_state *)plan->state)->how;
    return fw_add_node_on(plan, &(fw_node_request){engine, how, views, names, inputs, 1});
}

// `index` has one element for each row of `source`.
static fw_status add_rows(fw_plan *plan, const fw_view *target, const fw_view *source,
                          const fw_view *index) {
    const int64_t count = fw_element_count(&index->tensor);
    fw_view views[] = {*source, *index, *index, *index, *target}, keys = *index;
    // Only a copy is sure to come out in order, since another thread may change the indices.
    FW_TRY(cast_to_temporary(plan, FW_INT64, &keys));
    fw_reshape(&keys, 1, &count);
    for (int i = 2; i < 4; i++)
        FW_TRY(fw_make_temporary(plan, FW_INT64, 1, &count, &views[i]));
    FW_TRY(fw_add_inner(
        plan, "sort",
        FW_ARGS(fw_arg_view(&keys), fw_arg_scalar(fw_int(0)), fw_arg_scalar(fw_bool(false))),
        views + 2));
    return add_node(plan, fw_schedule_row_sums, views, 4);
}

// The source is scaled, and halves are widened, before the elements are combined.
static fw_status add_elements(fw_plan *plan, const fw_view *target, const fw_view *source,
                              const fw_view *index, bool widens) {
    const scatter_state *state = plan->state;
    fw_view views[] = {*source, *index, *target};
    if (widens || state->how.alpha != 1)
        FW_TRY(cast_to_temporary(plan, fw_compute_dtype(source->tensor.dtype), views));
    if (state->how.alpha != 1)
        FW_TRY(fw_add_inner(plan, "mul.Scalar",
                            FW_ARGS(fw_arg_view(views), fw_arg_scalar(state->alpha)), views));
    if (widens)
        FW_TRY(cast_to_temporary(plan, FW_FLOAT32, &views[2]));
    FW_TRY(add_node(plan, fw_schedule_put, views, 2));
    return widens ? fw_add_copy(plan, target, &views[2]) : FW_OK;
}

// `index` and `source` have one shape.
static fw_status put_on_self(fw_plan *plan, fw_view *index, const fw_view *source) {
    const fw_put *how = &((const scatter_state *)plan->state)->how;
    const fw_view self = fw_vector_view(plan, SELF);
    fw_view target = fw_vector_view(plan, plan->input_count);
    if (plan->overload->form != FW_IN_PLACE)
        FW_TRY(fw_add_copy(plan, &target, &self));
    if (plan->spans[INDEX].count == 0)
        return FW_OK;
    for (int axis = 0; axis < target.tensor.rank; axis++)
        if (axis != how->axis)
            target.tensor.sizes[axis] = index->tensor.sizes[axis];
    const bool rows =
        how->combination == FW_ADD &&
        fw_suits_row_sums((const fw_tensor *[]){&source->tensor, &index->tensor, &target.tensor},
                          how->axis);
    const bool widens = !rows && fw_is_half(self.tensor.dtype) && how->combination != FW_REPLACE;
    for (int axis = 0; rows && axis < index->tensor.rank; axis++)
        if (axis != how->axis)
            index->tensor.sizes[axis] = 1;
    return rows ? add_rows(plan, &target, source, index)
                : add_elements(plan, &target, source, index, widens);
}

static fw_status lower_scatter(fw_plan *plan) {
    fw_view index = fw_vector_view(plan, INDEX), source;
    if (has_source(plan)) {
        source = fw_vector_view(plan, SOURCE);
        for (int axis = 0; axis < index.tensor.rank; axis++)
            source.tensor.sizes[axis] = index.tensor.sizes[axis];
    } else {
        FW_TRY(fw_new_constant(fw_program_of(plan), plan->tensors[SELF].dtype,
                               ((const scatter_state *)plan->state)->value, &source));
        fw_expand(&source, &index.tensor);
    }
    return put_on_self(plan, &index, &source);
}

static fw_status lower_index_add(fw_plan *plan) {
    const fw_view source = fw_vector_view(plan, SOURCE);
    fw_view index = fw_vector_view(plan, INDEX);
    fw_lay_along(&index, &source.tensor, ((const scatter_state *)plan->state)->how.axis);
    return put_on_self(plan, &index, &source);
}

static fw_status infer_embedding(fw_plan *plan, const fw_arg *args) {
    const fw_tensor *gradient = &plan->tensors[0];
    fw_tensor *result = &plan->tensors[2];
    FW_TRY(fw_check_dtype(plan, 0, FW_FLOATS));
    FW_TRY(fw_check_dtype(plan, INDEX, FW_INDEX_DTYPES));
    FW_TRY(fw_check_rank(plan, 0, 1, FW_MAX_RANK));
    FW_TRY(fw_take_int(plan, args, 2, 0, FW_MAX_BYTES, &result->sizes[0]));
    const int64_t width = result->sizes[1] = gradient->sizes[gradient->rank - 1];
    if (width > 0 && plan->spans[0].count / width != plan->spans[INDEX].count)
        return FW_REFUSE(plan, FW_ERROR_PARAMETER,
                         "`grad_output` has shape %s, which is not a row for each of `indices`, %s",
                         fw_show_shape(gradient).text, fw_show_shape(&plan->tensors[INDEX]).text);
    result->dtype = gradient->dtype;
    result->rank = 2;
    fw_set_contiguous_strides(result);
    ((scatter_state *)plan->state)->how =
        (fw_put){0, FW_ADD, 1, args[4].as.scalar.integer != 0, args[3].as.scalar.integer};
    fw_end_index_inference(plan);
    // PyTorch would count a stray index out of bounds.
    plan->raises = FW_EXCEPTION_INDEX;
    return FW_OK;
}

// Short rows are added element by element, and the padding's is then cleared again.
static fw_status add_embedded(fw_plan *plan, const fw_view *result, const fw_view *gradient,
                              fw_view index) {
    const fw_put *how = &((const scatter_state *)plan->state)->how;
    fw_view views[] = {*gradient, index, *result};
    fw_reshape(&views[1], 1, gradient->tensor.sizes);
    fw_lay_along(&views[1], &gradient->tensor, 0);
    if (how->averages || fw_is_half(result->tensor.dtype) || !fw_is_contiguous(&index.tensor) ||
        fw_suits_row_sums(
            (const fw_tensor *[]){&gradient->tensor, &views[1].tensor, &result->tensor}, 0))
        return add_rows(plan, result, gradient, &index);
    FW_TRY(add_node(plan, fw_schedule_put, views, 2));
    if (how->skipped < 0 || how->skipped >= result->tensor.sizes[0])
        return FW_OK;
    fw_narrow(&views[2], 0, how->skipped, 1);
    return fw_add_fill(plan, &views[2], fw_int(0));
}

static fw_status lower_embedding(fw_plan *plan) {
    fw_view gradient, result;
    FW_TRY(fw_require_contiguous(plan, 0, &gradient));
    FW_TRY(fw_require_contiguous(plan, 2, &result));
    FW_TRY(fw_add_fill(plan, &result, fw_int(0)));
    fw_reshape(&gradient, 2, (int64_t[]){plan->spans[INDEX].count, result.tensor.sizes[1]});
    if (plan->spans[INDEX].count > 0)
        FW_TRY(add_embedded(plan, &result, &gradient, fw_view_of(plan, INDEX)));
    return FW_OK;
}

// clang-format off
#define DRIVER(name, takes, in_place)                                                              \
    {sizeof(scatter_state), .updates_self = (in_place), .overlap = FW_CHECKS_ALIASES, .dtypes = (takes), \
     .infer = infer_##name, .lower = lower_##name}
static const fw_driver scatter = DRIVER(scatter, dtypes, true), index_add = DRIVER(index_add, dtypes, true),
                       embedding = DRIVER(embedding, fw_takes_floats, false);
static const fw_move adds = FW_ADD;
// clang-format on

#include "aten/index/scatter.ops.h"
