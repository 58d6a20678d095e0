// matmul and linear, on tensors of any rank. Each becomes one mm, addmm or bmm.
#include "aten/arguments.h"
#include "aten/lowering.h"
#include "base/layout.h"
#include "base/views.h"

enum { LEFT, RIGHT, BIAS };

typedef struct {
    fw_view left, right; // [..., rows, depth] and [..., depth, columns].
    fw_tensor batch;     // The shape to which their leading axes broadcast.
} product_state;

static int64_t size_from_end(const fw_view *view, int back) {
    return view->tensor.sizes[view->tensor.rank - back];
}

static fw_tensor batch_of(const fw_view *matrices) {
    fw_tensor batch = {.rank = 0};
    fw_copy_shape(&batch, &matrices->tensor);
    batch.rank -= 2;
    return batch;
}

static bool has_bias(const fw_plan *plan) {
    return plan->input_count > BIAS && fw_is_given(plan, BIAS);
}

// A vector is a row on the left, and a column on the right.
static fw_status take_factors(fw_plan *plan) {
    product_state *state = plan->state;
    const bool transposed = *(const bool *)plan->overload->op->details;
    fw_tensor *left = &state->left.tensor, *right = &state->right.tensor;
    FW_TRY(fw_check_rank(plan, LEFT, 1, FW_MAX_RANK));
    FW_TRY(fw_check_rank(plan, RIGHT, 1, transposed ? 2 : FW_MAX_RANK));
    fw_take_view(&state->left, plan, LEFT);
    fw_take_view(&state->right, plan, RIGHT);
    if (left->rank == 1)
        fw_restride(left, 2, (int64_t[]){1, left->sizes[0]});
    if (right->rank == 1)
        fw_restride(right, 2, (int64_t[]){right->sizes[0], 1});
    else if (transposed)
        return fw_tensor_transpose(right, right, 0, 1);
    return FW_OK;
}

static fw_status infer(fw_plan *plan, const fw_arg *args) {
    (void)args;
    product_state *state = plan->state;
    const fw_tensor *left = &plan->tensors[LEFT], *right = &plan->tensors[RIGHT];
    FW_TRY(fw_check_dtype(plan, LEFT, FW_FLOATS));
    for (int i = RIGHT; i < plan->input_count; i++)
        FW_TRY(fw_check_same_dtype(plan, i, LEFT));
    FW_TRY(take_factors(plan));
    state->batch = batch_of(&state->left);
    const fw_tensor right_batch = batch_of(&state->right);
    if (size_from_end(&state->left, 1) != size_from_end(&state->right, 2) ||
        !fw_broadcast(&state->batch, &right_batch))
        return FW_REFUSE(plan, FW_ERROR_PARAMETER,
                         "`%s` of shape %s cannot be multiplied by `%s` of shape %s",
                         plan->tensor_names[LEFT], fw_show_shape(left).text,
                         plan->tensor_names[RIGHT], fw_show_shape(right).text);
    fw_tensor *result = &plan->tensors[plan->input_count];
    fw_copy_shape(result, &state->batch);
    if (left->rank > 1)
        result->sizes[result->rank++] = size_from_end(&state->left, 2);
    if (right->rank > 1)
        result->sizes[result->rank++] = size_from_end(&state->right, 1);
    fw_set_contiguous_strides(result);
    return has_bias(plan) ? fw_check_broadcasts(plan, BIAS, result) : FW_OK;
}

// With one matrix on the right, the rows of the whole batch make one product.
static fw_status add_one_product(fw_plan *plan, int64_t rows, int64_t depth, int64_t columns) {
    product_state *state = plan->state;
    fw_view result;
    FW_TRY(fw_reshape_input(plan, &state->left, 2, (int64_t[]){rows, depth}));
    FW_TRY(fw_reshape_input(plan, &state->right, 2, (int64_t[]){depth, columns}));
    FW_TRY(fw_reshape_output(plan, plan->input_count, 2, (int64_t[]){rows, columns}, &result));
    const fw_arg left = fw_arg_view(&state->left), right = fw_arg_view(&state->right);
    if (!has_bias(plan))
        return fw_add_inner(plan, "mm", FW_ARGS(left, right), &result);
    fw_view bias = fw_view_of(plan, BIAS);
    fw_expand(&bias, fw_result_of(plan));
    FW_TRY(fw_reshape_input(plan, &bias, 2, (int64_t[]){rows, columns}));
    return fw_add_inner(plan, "addmm", FW_ARGS(fw_arg_view(&bias), left, right), &result);
}

// Gives a factor one leading axis, with a matrix for each product.
static fw_status flatten_batch(fw_plan *plan, fw_view *factor) {
    fw_tensor shape = ((const product_state *)plan->state)->batch;
    const int64_t sizes[] = {fw_element_count(&shape), size_from_end(factor, 2),
                             size_from_end(factor, 1)};
    shape.sizes[shape.rank++] = sizes[1];
    shape.sizes[shape.rank++] = sizes[2];
    fw_expand(factor, &shape);
    return fw_reshape_input(plan, factor, 3, sizes);
}

static fw_status lower(fw_plan *plan) {
    product_state *state = plan->state;
    const int64_t batches = fw_element_count(&state->batch), rows = size_from_end(&state->left, 2),
                  columns = size_from_end(&state->right, 1);
    const fw_tensor right_batch = batch_of(&state->right);
    if (fw_element_count(&right_batch) == 1)
        return add_one_product(plan, batches * rows, size_from_end(&state->left, 1), columns);
    fw_view result;
    FW_TRY(flatten_batch(plan, &state->left));
    FW_TRY(flatten_batch(plan, &state->right));
    FW_TRY(fw_reshape_output(plan, plan->input_count, 3, (int64_t[]){batches, rows, columns},
                             &result));
    return fw_add_inner(plan, "bmm", FW_ARGS(fw_arg_view(&state->left), fw_arg_view(&state->right)),
                        &result);
}

static const fw_driver driver = {.state_size = sizeof(product_state),
                                 .takes_misaligned = true,
                                 .dtypes = fw_takes_floats,
                                 .infer = infer,
                                 .lower = lower};

#include "aten/composite/products.ops.h"
