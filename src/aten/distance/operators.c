// Distances between rows: cdist, its gradient, and pdist.
#include "aten/arguments.h"
#include "aten/lowering.h"
#include "engines/distance/distance.h"

typedef struct {
    fw_distance what;
    fw_tensor distances; // Their shape, as cdist's.
} distance_state;

// The two matrices are the tensors `first` and `second`.
static fw_status check_matrices(fw_plan *plan, const fw_arg *args, int first, int second) {
    distance_state *state = plan->state;
    const fw_tensor *a = &plan->tensors[first], *b = &plan->tensors[second];
    state->what = (fw_distance){fw_real_part(fw_named_argument(plan, args, FW_NAME_p)->as.scalar),
                                first == second};
    FW_TRY(fw_check_dtype(plan, first, FW_FULL_FLOATS));
    FW_TRY(fw_check_same_dtype(plan, second, first));
    FW_TRY(fw_check_rank(plan, first, 2, first == second ? 2 : FW_MAX_RANK));
    FW_TRY(fw_check_rank(plan, second, 2, FW_MAX_RANK));
    if (!(state->what.p >= 0))
        return FW_REFUSE(plan, FW_ERROR_VALUE, "`p` is %g, but must not be negative",
                         state->what.p);
    fw_tensor *shape = &state->distances, other = *b;
    *shape = *a;
    shape->sizes[a->rank - 2] = other.sizes[b->rank - 2] = 1;
    if (a->sizes[a->rank - 1] != b->sizes[b->rank - 1] || !fw_broadcast(shape, &other))
        return FW_REFUSE(plan, FW_ERROR_PARAMETER,
                         "the rows of %s cannot be compared with those of %s",
                         fw_show_shape(a).text, fw_show_shape(b).text);
    shape->sizes[shape->rank - 2] = a->sizes[a->rank - 2];
    shape->sizes[shape->rank - 1] = b->sizes[b->rank - 2];
    return FW_OK;
}

static bool has_terms(const fw_plan *plan) {
    bool all = true;
    for (int i = 0; i < plan->input_count; i++)
        all &= plan->spans[i].count > 0;
    return all;
}

static fw_status fill_with_zeros(fw_plan *plan) {
    const fw_view result = fw_view_of(plan, plan->input_count);
    return fw_add_fill(plan, &result, fw_int(0));
}

// Broadcasts a tensor's batch, and gives it one axis.
static fw_status take_batch(fw_plan *plan, int tensor, fw_view *view) {
    fw_tensor shape = ((const distance_state *)plan->state)->distances;
    fw_take_view(view, plan, tensor);
    const int64_t *own = view->tensor.sizes + view->tensor.rank - 2;
    shape.rank -= 2;
    const int64_t sizes[] = {fw_element_count(&shape), own[0], own[1]};
    shape.sizes[shape.rank++] = sizes[1];
    shape.sizes[shape.rank++] = sizes[2];
    fw_expand(view, &shape);
    FW_TRY(fw_make_dense(plan, shape.dtype, view));
    fw_reshape(view, 3, sizes);
    return FW_OK;
}

static fw_status infer_cdist(fw_plan *plan, const fw_arg *args) {
    enum { MOST_ROWS_WITHOUT_PRODUCTS = 25 };
    const distance_state *state = plan->state;
    const fw_tensor *shape = &state->distances;
    int64_t mode = 0;
    FW_TRY(check_matrices(plan, args, 0, 1));
    if (args[3].kind != FW_ARG_NONE)
        FW_TRY(fw_take_int(plan, args, 3, 0, 2, &mode));
    const int64_t rows = fw_max(shape->sizes[shape->rank - 2], shape->sizes[shape->rank - 1]);
    if (state->what.p == 2 && (mode == 1 || (mode == 0 && rows > MOST_ROWS_WITHOUT_PRODUCTS)))
        fw_leave_to_torch(&plan->context->verdict, FW_DISTANCES_BY_PRODUCTS);
    fw_describe_output(plan, 0, shape->dtype, shape->rank, shape->sizes);
    return FW_OK;
}

static fw_status infer_pdist(fw_plan *plan, const fw_arg *args) {
    FW_TRY(check_matrices(plan, args, 0, 0));
    const int64_t rows = plan->tensors->sizes[0];
    if (rows > INT32_MAX)
        return FW_REFUSE(plan, FW_ERROR_VALUE, "`%s` has too many pairs of rows", "self");
    fw_describe_output(plan, 0, plan->tensors->dtype, 1, (int64_t[]){rows * (rows - 1) / 2});
    return FW_OK;
}

static fw_status lower_distances(fw_plan *plan) {
    if (!has_terms(plan))
        return fill_with_zeros(plan);
    fw_view views[3], second, *turned = &views[1];
    FW_TRY(take_batch(plan, 0, views));
    FW_TRY(take_batch(plan, plan->input_count - 1, &second));
    FW_SWAP(int64_t, second.tensor.sizes[1], second.tensor.sizes[2]);
    FW_SWAP(int64_t, second.tensor.strides[1], second.tensor.strides[2]);
    const int64_t *sizes = second.tensor.sizes,
                  unit = FW_DISTANCE_PITCH / fw_size_of(second.tensor.dtype);
    // An odd number of units spreads a strip over the cache's sets.
    const int64_t padded[] = {sizes[0], sizes[1], (fw_ceil_div(sizes[2], unit) | 1) * unit};
    FW_TRY(fw_make_temporary(plan, second.tensor.dtype, 3, padded, turned));
    FW_TRY(fw_add_fill(plan, turned, fw_int(0)));
    turned->tensor.sizes[2] = sizes[2];
    FW_TRY(fw_add_copy(plan, turned, &second));
    FW_TRY(fw_require_contiguous(plan, plan->input_count, &views[2]));
    return fw_add_node_on(
        plan, &(fw_node_request){fw_schedule_distances, plan->state, views, NULL, 2, 1});
}

enum { GRADIENT, FIRST, SECOND, DISTANCES, RESULT };

static fw_status infer_gradient(fw_plan *plan, const fw_arg *args) {
    const fw_tensor *shape = &((const distance_state *)plan->state)->distances,
                    *first = &plan->tensors[FIRST];
    FW_TRY(check_matrices(plan, args, FIRST, SECOND));
    FW_TRY(fw_check_same_dtype(plan, GRADIENT, FIRST));
    FW_TRY(fw_check_same_dtype(plan, DISTANCES, FIRST));
    fw_tensor result = *shape;
    result.sizes[result.rank - 1] = first->sizes[first->rank - 1];
    fw_describe_output(plan, 0, first->dtype, result.rank, result.sizes);
    // PyTorch would read out of bounds.
    plan->raises = FW_EXCEPTION_RUNTIME;
    FW_TRY(fw_check_shape(plan, GRADIENT, shape));
    return fw_check_shape(plan, DISTANCES, shape);
}

static fw_status lower_gradient(fw_plan *plan) {
    static const int order[] = {FIRST, SECOND, GRADIENT, DISTANCES};
    if (!has_terms(plan))
        return fill_with_zeros(plan);
    fw_view views[RESULT + 1];
    for (int i = 0; i < RESULT; i++)
        FW_TRY(take_batch(plan, order[i], &views[i]));
    FW_TRY(fw_require_contiguous(plan, RESULT, &views[RESULT]));
    return fw_add_node_on(plan, &(fw_node_request){fw_schedule_distance_gradient, plan->state,
                                                   views, NULL, RESULT, 1});
}

// clang-format off
#define DRIVER(infer_function, lower_function)                                                     \
    {sizeof(distance_state), .overlap = FW_READS_COPIES, .dtypes = fw_takes_full_floats,           \
     .infer = (infer_function), .lower = (lower_function)}
// clang-format on
static const fw_driver cdist = DRIVER(infer_cdist, lower_distances),
                       pdist = DRIVER(infer_pdist, lower_distances),
                       gradient = DRIVER(infer_gradient, lower_gradient);

#include "aten/distance/operators.ops.h"
