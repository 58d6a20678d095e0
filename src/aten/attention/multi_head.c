// The inference of nn.MultiheadAttention: three projections, attention on views of their heads, and
// a last projection. The scores are never stored, so it cannot give their weights.
#include <inttypes.h>
#include <math.h>

#include "aten/arguments.h"
#include "aten/attention/views.h"
#include "aten/softmax/masked.h"
#include "engines/attention/attention.h"

enum { QUERY, KEY, VALUE, QKV_WEIGHT, QKV_BIAS, PROJ_WEIGHT, PROJ_BIAS, MASK, RESULT, WEIGHTS };
enum { EMBED_DIM = 3, NUM_HEAD, NEED_WEIGHTS = 10 }; // Among the arguments.

typedef struct {
    fw_attention attention;
    int64_t heads;
    fw_mask_type mask_type;
} multi_head_state;

static fw_status check_tensors(const fw_plan *plan, int64_t width) {
    const fw_tensor *query = &plan->tensors[QUERY];
    const int64_t shapes[][2] = {{3 * width, width}, {3 * width}, {width, width}, {width}};
    FW_TRY(fw_check_dtype(plan, QUERY, FW_FLOATS));
    FW_TRY(fw_check_rank(plan, QUERY, 3, 3));
    FW_TRY(fw_check_not_empty(plan, QUERY, 0));
    for (int i = QUERY; i < MASK; i++) {
        fw_tensor wanted = {.rank = 3, .sizes = {query->sizes[0], query->sizes[1], width}};
        if (i > VALUE) {
            const int64_t *shape = shapes[i - QKV_WEIGHT];
            wanted = (fw_tensor){.rank = shape[1] ? 2 : 1, .sizes = {shape[0], shape[1]}};
        }
        FW_TRY(fw_check_same_dtype(plan, i, QUERY));
        FW_TRY(fw_check_shape(plan, i, &wanted));
    }
    return FW_OK;
}

static fw_status infer(fw_plan *plan, const fw_arg *args) {
    multi_head_state *state = plan->state;
    const fw_tensor *query = &plan->tensors[QUERY];
    int64_t width = 0;
    if (args[NEED_WEIGHTS].as.scalar.integer)
        return FW_REFUSE(plan, FW_ERROR_VALUE, "`%s` must be false", "need_weights");
    FW_TRY(fw_take_int(plan, args, EMBED_DIM, 1, INT32_MAX, &width));
    FW_TRY(fw_take_int(plan, args, NUM_HEAD, 1, width, &state->heads));
    if (width % state->heads)
        return FW_REFUSE(plan, FW_ERROR_VALUE,
                         "`embed_dim` is %" PRId64 ", no multiple of `num_head`", width);
    FW_TRY(check_tensors(plan, width));
    const int64_t head_width = width / state->heads, length = query->sizes[1];
    const fw_tensor scores = {.rank = 4, .sizes = {query->sizes[0], state->heads, length, length}};
    FW_TRY(fw_check_dtype(plan, MASK, FW_REALS));
    if (fw_is_given(plan, MASK))
        FW_TRY(fw_take_mask_type(plan, args, MASK, &scores, &state->mask_type));
    state->attention = (fw_attention){
        .scale = 1 / sqrt((double)head_width), .keep_scale = 1, .blind_gives_nan = true};
    fw_describe_output(plan, 0, query->dtype, 3, query->sizes);
    fw_describe_output(plan, 1, query->dtype, 1, (int64_t[]){0});
    plan->tensors[WEIGHTS].flags = FW_TENSOR_ABSENT;
    return FW_OK;
}

// Both are contiguous, and of the query's shape. The bias follows the weight, and each has `part`s
// of the width.
static fw_status add_projection(fw_plan *plan, fw_view to, fw_view from, int weights, int part) {
    const int64_t *sizes = plan->tensors[QUERY].sizes, flat[] = {sizes[0] * sizes[1], sizes[2]};
    fw_view weight = fw_view_of(plan, weights), bias = fw_view_of(plan, weights + 1);
    fw_narrow(&weight, 0, part * sizes[2], sizes[2]);
    fw_narrow(&bias, 0, part * sizes[2], sizes[2]);
    FW_SWAP(int64_t, weight.tensor.strides[0], weight.tensor.strides[1]);
    fw_reshape(&from, 2, flat);
    fw_reshape(&to, 2, flat);
    return fw_add_inner(plan, "addmm",
                        FW_ARGS(fw_arg_view(&bias), fw_arg_view(&from), fw_arg_view(&weight)), &to);
}

// Any element of the mask but 0 hides its key, even if it is a float.
static fw_status make_bias(fw_plan *plan, fw_view *bias) {
    const multi_head_state *state = plan->state;
    const fw_view given = fw_view_of_mask(plan, MASK, state->mask_type);
    const fw_tensor *shape = &given.tensor;
    fw_view hidden = given, zero;
    if (shape->dtype != FW_BOOL) {
        FW_TRY(fw_make_temporary(plan, FW_BOOL, shape->rank, shape->sizes, &hidden));
        FW_TRY(fw_add_copy(plan, &hidden, &given));
    }
    FW_TRY(fw_make_temporary(plan, FW_FLOAT32, 0, shape->sizes, &zero));
    FW_TRY(fw_add_fill(plan, &zero, fw_int(0)));
    fw_expand(&zero, shape);
    FW_TRY(fw_make_temporary(plan, FW_FLOAT32, shape->rank, shape->sizes, bias));
    return fw_add_hiding(plan, bias, &zero, &hidden);
}

// A temporary [batch, heads, length, width] that lies as the query's shape would.
static fw_status make_heads(fw_plan *plan, fw_view *view) {
    const fw_tensor *query = &plan->tensors[QUERY];
    const int64_t heads = ((const multi_head_state *)plan->state)->heads, *sizes = query->sizes;
    FW_TRY(fw_make_temporary(plan, query->dtype, 4,
                             (int64_t[]){sizes[0], sizes[1], heads, sizes[2] / heads}, view));
    fw_swap_heads_and_length(&view->tensor);
    return FW_OK;
}

static fw_status lower(fw_plan *plan) {
    fw_view views[FW_LOGSUMEXP + 1], input;
    for (int i = QUERY; i <= VALUE; i++) {
        FW_TRY(fw_require_contiguous(plan, i, &input));
        FW_TRY(make_heads(plan, &views[FW_QUERY + i]));
        FW_TRY(add_projection(plan, views[FW_QUERY + i], input, QKV_WEIGHT, i));
    }
    views[FW_MASK] = views[FW_KEEP] = fw_absent_view();
    if (fw_is_given(plan, MASK))
        FW_TRY(make_bias(plan, &views[FW_MASK]));
    const fw_tensor *queries = &views[FW_QUERY].tensor;
    FW_TRY(make_heads(plan, &views[FW_ATTENDED]));
    FW_TRY(fw_make_temporary(plan, fw_compute_dtype(queries->dtype), 3, queries->sizes,
                             &views[FW_LOGSUMEXP]));
    fw_attention *attention = &((multi_head_state *)plan->state)->attention;
    FW_TRY(fw_add_node_on(
        plan, &(fw_node_request){fw_schedule_attention, attention, views, NULL, FW_ATTENDED, 2}));
    return add_projection(plan, fw_view_of(plan, RESULT), views[FW_ATTENDED], PROJ_WEIGHT, 0);
}

static const fw_driver driver = {.state_size = sizeof(multi_head_state),
                                 .dtypes = fw_takes_floats,
                                 .infer = infer,
                                 .lower = lower};

#include "aten/attention/multi_head.ops.h"
