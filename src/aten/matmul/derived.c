// Products that are made of other operators: addbmm, addr and the cross product.
#include "aten/arguments.h"
#include "aten/expression.h"
#include "base/layout.h"
#include "base/views.h"

enum { SELF, LEFT, RIGHT, RESULT };

typedef struct {
    fw_scalar beta, alpha;
    int axis;
} product_state;

static fw_status check_terms(fw_plan *plan, const fw_arg *args, int rank, const int64_t *sizes) {
    const fw_dtype dtype = plan->tensors[SELF].dtype;
    double unused[2];
    *(product_state *)plan->state = (product_state){args[3].as.scalar, args[4].as.scalar, 0};
    FW_TRY(fw_check_dtype(plan, SELF, FW_FLOATS));
    for (int i = LEFT; i <= RIGHT; i++) {
        FW_TRY(fw_check_same_dtype(plan, i, SELF));
        FW_TRY(fw_check_rank(plan, i, rank, rank));
        if (args[2 + i].as.scalar.kind == FW_SCALAR_BOOL ||
            !fw_convert_scalar(args[2 + i].as.scalar, dtype, unused))
            return fw_refuse_scalar(plan, i == LEFT ? "beta" : "alpha", dtype);
    }
    fw_describe_output(plan, 0, dtype, 2, sizes);
    return fw_check_broadcasts(plan, SELF, fw_result_of(plan));
}

static fw_status infer_addbmm(fw_plan *plan, const fw_arg *args) {
    const int64_t *left = plan->tensors[LEFT].sizes, *right = plan->tensors[RIGHT].sizes;
    FW_TRY(fw_check_rank(plan, LEFT, 3, 3));
    FW_TRY(fw_check_rank(plan, RIGHT, 3, 3));
    FW_TRY(check_terms(plan, args, 3, (int64_t[]){left[1], right[2]}));
    return fw_check_sizes(plan, RIGHT, 3, (int64_t[]){left[0], left[2], right[2]});
}

// The batch joins the depth of one product.
static fw_status lower_addbmm(fw_plan *plan) {
    const product_state *state = plan->state;
    const fw_view self = fw_view_of(plan, SELF), result = fw_view_of(plan, RESULT);
    fw_view left = fw_view_of(plan, LEFT), right = fw_view_of(plan, RIGHT);
    const int64_t *sizes = result.tensor.sizes, depth = plan->spans[LEFT].count / sizes[0];
    FW_TRY(fw_tensor_transpose(&left.tensor, &left.tensor, 0, 1));
    FW_TRY(fw_reshape_input(plan, &left, 2, (int64_t[]){sizes[0], depth}));
    FW_TRY(fw_reshape_input(plan, &right, 2, (int64_t[]){depth, sizes[1]}));
    return fw_add_inner(plan, "addmm",
                        FW_ARGS(fw_arg_view(&self), fw_arg_view(&left), fw_arg_view(&right),
                                fw_arg_scalar(state->beta), fw_arg_scalar(state->alpha)),
                        &result);
}

static void view_factors(const fw_plan *plan, fw_view *factors) {
    for (int i = 0; i < 2; i++) {
        fw_take_view(&factors[i], plan, LEFT + i);
        const int64_t length = factors[i].tensor.sizes[0];
        fw_restride(&factors[i].tensor, 2, (int64_t[]){i ? 1 : length, i ? length : 1});
    }
}

static fw_status infer_addr(fw_plan *plan, const fw_arg *args) {
    FW_TRY(fw_check_rank(plan, LEFT, 1, 1));
    FW_TRY(fw_check_rank(plan, RIGHT, 1, 1));
    FW_TRY(
        check_terms(plan, args, 1, (int64_t[]){plan->spans[LEFT].count, plan->spans[RIGHT].count}));
    fw_view inputs[3] = {fw_view_of(plan, SELF)};
    fw_expand(inputs, fw_result_of(plan));
    view_factors(plan, inputs + 1);
    fw_set_elementwise_strides(
        &plan->tensors[RESULT],
        (const fw_tensor *[]){&inputs[0].tensor, &inputs[1].tensor, &inputs[2].tensor}, 3, 0);
    return FW_OK;
}

// With a `beta` of 0, not even a NaN of `self` counts.
static fw_status lower_addr(fw_plan *plan) {
    const product_state *state = plan->state;
    const fw_view self = fw_view_of(plan, SELF), result = fw_view_of(plan, RESULT);
    const double beta = fw_real_part(state->beta);
    fw_view factors[2];
    fw_expression e;
    view_factors(plan, factors);
    FW_TRY(
        fw_start_expression(&e, plan, self.tensor.dtype, FW_VIEWS(&self, factors, factors + 1), 1));
    fw_value *kept = beta == 0 ? fw_number(&e, -0.0) : e.in[SELF];
    if (beta != 0 && beta != 1)
        kept = fw_times(&e, kept, fw_number(&e, beta));
    return fw_assign(&e, &result,
                     FW_TERM(&e, addcmul, 3, 1, kept, e.in[LEFT], e.in[RIGHT],
                             fw_number(&e, fw_real_part(state->alpha))));
}

static fw_status infer_cross(fw_plan *plan, const fw_arg *args) {
    int *axis = &((product_state *)plan->state)->axis;
    const fw_tensor *self = &plan->tensors[0], *other = &plan->tensors[1];
    fw_tensor shape = *self;
    FW_TRY(fw_check_dtype(plan, 0, FW_REAL_NUMBERS));
    FW_TRY(fw_check_same_dtype(plan, 1, 0));
    FW_TRY(fw_check_rank(plan, 0, 1, FW_MAX_RANK));
    FW_TRY(fw_check_rank(plan, 1, self->rank, self->rank));
    FW_TRY(fw_wrap_axis(plan, "dim", args[2].as.scalar.integer, self, axis));
    if (self->sizes[*axis] != 3 || other->sizes[*axis] != 3 || !fw_broadcast(&shape, other))
        return FW_REFUSE(plan, FW_ERROR_PARAMETER,
                         "%s and %s must broadcast, and have 3 along `dim`",
                         fw_show_shape(self).text, fw_show_shape(other).text);
    fw_describe_output(plan, 0, self->dtype, shape.rank, shape.sizes);
    return FW_OK;
}

static fw_status lower_cross(fw_plan *plan) {
    fw_view parts[3][3];
    fw_expression e;
    for (int tensor = 0; tensor < 3; tensor++) {
        for (int i = 0; i < 3; i++) {
            fw_take_view(&parts[tensor][i], plan, tensor);
            fw_narrow(&parts[tensor][i], ((const product_state *)plan->state)->axis, i, 1);
        }
    }
    const fw_view *a = parts[0], *b = parts[1];
    FW_TRY(fw_start_expression(&e, plan, a->tensor.dtype,
                               FW_VIEWS(a, a + 1, a + 2, b, b + 1, b + 2), 3));
    for (int i = 0; i < 3; i++) {
        const int next = (i + 1) % 3, last = (i + 2) % 3;
        FW_TRY(fw_assign(&e, &parts[2][i],
                         fw_minus(&e, fw_times(&e, e.in[next], e.in[3 + last]),
                                  fw_times(&e, e.in[last], e.in[3 + next]))));
    }
    return FW_OK;
}

// clang-format off
#define DRIVER(name, takes, adds, rule)                                                            \
    {sizeof(product_state), .updates_self = (adds), .overlap = (rule), .dtypes = (takes),          \
     .infer = infer_##name, .lower = lower_##name}
// clang-format on
static const fw_driver addbmm = DRIVER(addbmm, fw_takes_floats, true, FW_READS_COPIES),
                       addr = DRIVER(addr, fw_takes_floats, true, FW_CHECKS_OVERLAP),
                       cross = DRIVER(cross, fw_takes_numbers, false, FW_CHECKS_ALIASES);

#include "aten/matmul/derived.ops.h"
