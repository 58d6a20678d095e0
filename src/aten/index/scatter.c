// Writing at indices along one axis: single elements, as scatter does, or whole slices.
#include "aten/arguments.h"
#include "aten/index/putting.h"

enum { SELF, INDEX, SOURCE };

typedef struct {
    fw_put how;
    fw_scalar alpha;
    fw_scalar value; // It stands for the source, if there is none.
} scatter_state;

static bool has_source(const fw_plan *plan) { return plan->input_count > SOURCE; }

static unsigned dtypes(const fw_operator *op) {
    return *(const fw_move *)op->details == FW_REPLACE ? FW_ANY_DTYPE : FW_REALS;
}

static fw_status begin_inference(fw_plan *plan, const fw_arg *args) {
    scatter_state *state = plan->state;
    const fw_tensor *self = &plan->tensors[SELF];
    state->how = fw_plain_put(0, *(const fw_move *)plan->overload->op->details);
    state->alpha = fw_int(1);
    FW_TRY(fw_wrap_axis(plan, "dim", args[1].as.scalar.integer, self, &state->how.axis));
    FW_TRY(fw_check_dtype(plan, SELF, dtypes(plan->overload->op)));
    FW_TRY(fw_check_dtype(plan, INDEX, FW_INDEX_DTYPES));
    fw_describe_output(plan, 0, self->dtype, self->rank, self->sizes);
    if (has_source(plan))
        return fw_check_same_dtype(plan, SOURCE, SELF);
    double element[2];
    if (!fw_convert_scalar(args[3].as.scalar, self->dtype, element))
        return fw_refuse_scalar(plan, "value", self->dtype);
    state->value = fw_load_scalar(self->dtype, element);
    return FW_OK;
}

static fw_status take_old_reduction(fw_plan *plan, const fw_arg *reduce, fw_put *how) {
    if (fw_text_is(reduce, "multiply"))
        how->combination = FW_MULTIPLY;
    else if (!fw_text_is(reduce, "add"))
        return FW_REFUSE(plan, FW_ERROR_VALUE, "`%s` must be \"add\" or \"multiply\"", "reduce");
    if (has_source(plan))
        fw_leave_to_torch(&plan->context->verdict, FW_DEPRECATED);
    return FW_OK;
}

static fw_status take_reduction(fw_plan *plan, const fw_arg *reduce, fw_put *how) {
    static const char *const names[] = {
        [FW_ADD] = "sum", [FW_MULTIPLY] = "prod", [FW_MAXIMUM] = "amax", [FW_MINIMUM] = "amin"};
    how->averages = fw_text_is(reduce, "mean");
    if (how->averages)
        return fw_check_dtype(plan, SELF, ~FW_BOOLS);
    for (how->combination = FW_ADD; how->combination <= FW_MINIMUM; how->combination++)
        if (fw_text_is(reduce, names[how->combination]))
            return FW_OK;
    return FW_REFUSE(plan, FW_ERROR_VALUE,
                     "`%s` must be \"sum\", \"prod\", \"mean\", \"amax\" or \"amin\"", "reduce");
}

static fw_status infer_scatter(fw_plan *plan, const fw_arg *args) {
    fw_put *how = &((scatter_state *)plan->state)->how;
    const fw_arg *reduce = fw_named_argument(plan, args, FW_NAME_reduce),
                 *include_self = fw_named_argument(plan, args, FW_NAME_include_self);
    FW_TRY(begin_inference(plan, args));
    if (reduce)
        FW_TRY((include_self ? take_reduction : take_old_reduction)(plan, reduce, how));
    how->overwrites = include_self && !include_self->as.scalar.integer;
    if (plan->spans[INDEX].count > 0)
        FW_TRY(fw_check_fits_within(plan, INDEX, SELF, how->axis));
    if (plan->spans[INDEX].count > 0 && has_source(plan))
        FW_TRY(fw_check_fits_within(plan, INDEX, SOURCE, -1));
    fw_end_index_inference(plan);
    return FW_OK;
}

static fw_status take_alpha(fw_plan *plan, fw_scalar alpha) {
    scatter_state *state = plan->state;
    const fw_dtype dtype = fw_compute_dtype(plan->tensors[SELF].dtype);
    double element[2];
    if (alpha.kind > fw_max(fw_kind_of(dtype), FW_SCALAR_INT) ||
        !fw_convert_scalar(alpha, dtype, element))
        return fw_refuse_scalar(plan, "alpha", dtype);
    state->alpha = fw_load_scalar(dtype, element);
    state->how.alpha = fw_real_part(state->alpha);
    return FW_OK;
}

static fw_status infer_slices(fw_plan *plan, const fw_arg *args) {
    const fw_arg *alpha = fw_named_argument(plan, args, FW_NAME_alpha);
    FW_TRY(begin_inference(plan, args));
    FW_TRY(fw_check_rank(plan, INDEX, 0, 1));
    fw_tensor wanted;
    fw_copy_shape(&wanted, &plan->tensors[SELF]);
    wanted.sizes[((const scatter_state *)plan->state)->how.axis] = plan->spans[INDEX].count;
    FW_TRY(fw_check_shape(plan, SOURCE, &wanted));
    if (wanted.rank == 0 && plan->spans[INDEX].count != 1)
        return FW_REFUSE(plan, FW_ERROR_PARAMETER,
                         "`%s` must have one element if `self` has rank 0", "index");
    FW_TRY(alpha ? take_alpha(plan, alpha->as.scalar) : fw_check_dtype(plan, INDEX, 1 << FW_INT64));
    fw_end_index_inference(plan);
    return FW_OK;
}

static fw_status infer_index_fill(fw_plan *plan, const fw_arg *args) {
    FW_TRY(begin_inference(plan, args));
    FW_TRY(fw_check_dtype(plan, INDEX, 1 << FW_INT64));
    FW_TRY(fw_check_rank(plan, INDEX, 0, 1));
    if (has_source(plan))
        FW_TRY(fw_check_rank(plan, SOURCE, 0, 0));
    else if (args[3].as.scalar.kind == FW_SCALAR_COMPLEX)
        FW_TRY(fw_check_dtype(plan, SELF, FW_COMPLEXES));
    ((scatter_state *)plan->state)->how.wraps = true;
    fw_set_preserved_strides(&plan->tensors[plan->input_count], &plan->tensors[SELF]);
    fw_end_index_inference(plan);
    return FW_OK;
}

// `index` has the shape of what is written.
static fw_status put_on_self(fw_plan *plan, const fw_view *index) {
    const scatter_state *state = plan->state;
    fw_putting put = {state->how, state->alpha, fw_vector_view(plan, plan->input_count),
                      .index = *index};
    FW_TRY(fw_start_from_self(plan));
    if (fw_element_count(&index->tensor) == 0)
        return FW_OK;
    if (has_source(plan))
        fw_take_view(&put.source, plan, SOURCE);
    else
        FW_TRY(fw_new_constant(fw_program_of(plan), put.target.tensor.dtype, state->value,
                               &put.source));
    if (put.source.tensor.rank == 0)
        fw_expand(&put.source, &index->tensor);
    for (int axis = 0; axis < index->tensor.rank; axis++) {
        put.source.tensor.sizes[axis] = index->tensor.sizes[axis];
        if (axis != put.how.axis)
            put.target.tensor.sizes[axis] = index->tensor.sizes[axis];
    }
    return fw_add_put(plan, &put);
}

static fw_status lower_scatter(fw_plan *plan) {
    const fw_view index = fw_vector_view(plan, INDEX);
    return put_on_self(plan, &index);
}

static fw_status lower_slices(fw_plan *plan) {
    const int axis = ((const scatter_state *)plan->state)->how.axis;
    fw_view index = fw_vector_view(plan, INDEX), slices = fw_vector_view(plan, SELF);
    slices.tensor.sizes[axis] = plan->spans[INDEX].count;
    fw_lay_along(&index, &slices.tensor, axis);
    return put_on_self(plan, &index);
}

// clang-format off
#define DRIVER(infer_function, lower_function)                                                     \
    {sizeof(scatter_state), .updates_self = true, .overlap = FW_CHECKS_ALIASES, .dtypes = dtypes,  \
     .infer = (infer_function), .lower = (lower_function)}
// clang-format on
static const fw_driver scatter = DRIVER(infer_scatter, lower_scatter),
                       slices = DRIVER(infer_slices, lower_slices),
                       index_fill = DRIVER(infer_index_fill, lower_slices);

#include "aten/index/scatter.ops.h"
