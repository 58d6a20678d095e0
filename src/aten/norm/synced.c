// The steps of SyncBatchNorm, between which the ranks exchange their statistics.
#include "aten/expression.h"
#include "aten/norm/parameters.h"
#include "aten/reduce/lower.h"
#include "base/layout.h"

typedef struct {
    int input; // Its place. In a backward, the gradient comes before it.
    fw_status (*infer)(fw_plan *plan, const fw_arg *args);
    fw_status (*lower)(fw_plan *plan);
} step;

typedef struct {
    const fw_tensor *input;
    fw_dtype dtype; // Of the statistics.
    int64_t channels;
    double eps, momentum;
} synced_state;

static const unsigned all_but_channels = ~2U;

static const synced_state *state_of(const fw_plan *plan) { return plan->state; }

// Gives a vector of channels the axes with which it broadcasts to the input.
static void lay_along_channels(const fw_plan *plan, fw_view *vector) {
    fw_tensor *own = &vector->tensor;
    const int64_t stride = own->rank ? own->strides[0] : 0;
    fw_describe_reduced(own, state_of(plan)->input, all_but_channels, true);
    own->strides[1] = stride;
}

static fw_status view_channels(fw_plan *plan, int tensor, double otherwise, fw_view *view) {
    FW_TRY(fw_view_or(plan, tensor, otherwise, view));
    lay_along_channels(plan, view);
    return FW_OK;
}

static fw_status make_channels(fw_plan *plan, fw_view *view) {
    return fw_make_reduced(plan, state_of(plan)->input, all_but_channels, state_of(plan)->dtype,
                           view);
}

// Those of these tensors that are given are vectors of channels, in any float dtype.
static fw_status check_channels(const fw_plan *plan, int first, int last) {
    for (int i = first; i <= last; i++) {
        FW_TRY(fw_check_dtype(plan, i, FW_FLOATS));
        FW_TRY(fw_is_given(plan, i) ? fw_check_sizes(plan, i, 1, &state_of(plan)->channels)
                                    : FW_OK);
    }
    return FW_OK;
}

static void describe_like_input(fw_plan *plan) {
    fw_copy_shape(&plan->tensors[plan->input_count], state_of(plan)->input);
    fw_set_suggested_strides(&plan->tensors[plan->input_count], state_of(plan)->input);
}

static fw_status infer_statistics(fw_plan *plan, const fw_arg *args) {
    (void)args;
    for (int i = 0; i < 2; i++)
        fw_describe_output(plan, i, state_of(plan)->dtype, 1, &state_of(plan)->channels);
    return FW_OK;
}

// As on CUDA, it is 0 where there is neither variance nor `eps`.
static fw_value *inverse_deviation(const fw_expression *e, fw_value *variance) {
    fw_value *padded = fw_plus(e, variance, fw_number(e, state_of(e->plan)->eps));
    return fw_where(e, FW_TERM(e, is_nonzero, 1, 0, padded),
                    FW_TERM(e, reciprocal_root, 1, 0, padded), padded);
}

static fw_status lower_stats(fw_plan *plan) {
    const fw_view views[] = {fw_view_of(plan, 0), fw_view_of(plan, 2), fw_view_of(plan, 1)},
                  *variance = &views[1];
    fw_reduction moments = {all_but_channels, false, views->tensor.dtype, FW_MOMENTS,
                            .finish = FW_VARIANCE};
    fw_expression e;
    FW_TRY(fw_add_reduction(plan, &moments, views, 1, 2));
    FW_TRY(fw_start_expression(&e, plan, state_of(plan)->dtype, FW_VIEWS(variance), 1));
    return fw_assign(&e, variance, inverse_deviation(&e, e.in[0]));
}

enum {
    MEANS = 1,
    INVSTDS,
    RUNNING_MEAN,
    RUNNING_VAR,
    COUNTS,
    NEW_MEAN,
    NEW_INVSTD
}; // Of the ranks.

static fw_status infer_gather(fw_plan *plan, const fw_arg *args) {
    FW_TRY(fw_check_dtype(plan, COUNTS, FW_REAL_NUMBERS));
    FW_TRY(fw_check_rank(plan, COUNTS, 1, 1));
    FW_TRY(fw_check_not_empty(plan, COUNTS, 0));
    for (int i = MEANS; i <= INVSTDS; i++) {
        FW_TRY(fw_check_dtype(plan, i, FW_FLOATS));
        FW_TRY(fw_check_sizes(plan, i, 2,
                              (int64_t[]){plan->spans[COUNTS].count, state_of(plan)->channels}));
    }
    FW_TRY(check_channels(plan, RUNNING_MEAN, RUNNING_VAR));
    return infer_statistics(plan, args);
}

// Moves a running statistic towards the product of two views.
static fw_status update_running(fw_plan *plan, int tensor, const fw_view *value,
                                const fw_view *factor) {
    const fw_view running = fw_view_of(plan, tensor);
    fw_expression e;
    if (!fw_is_given(plan, tensor))
        return FW_OK;
    FW_TRY(fw_start_expression(&e, plan, FW_FLOAT64, FW_VIEWS(&running, value, factor), 1));
    return fw_assign(&e, &running,
                     FW_TERM(&e, lerp, 2, 1, e.in[0], fw_times(&e, e.in[1], e.in[2]),
                             fw_number(&e, state_of(plan)->momentum)));
}

// Sums the ranks' rows of a float64 matrix, each weighted by its share of the elements. The result
// is a vector.
static fw_status average_ranks(fw_plan *plan, const fw_view *rows, const fw_view *total,
                               fw_view *average) {
    fw_view counts = fw_view_of(plan, COUNTS);
    fw_expression e;
    counts.tensor.rank = 2;
    counts.tensor.sizes[1] = counts.tensor.strides[1] = 1;
    FW_TRY(fw_make_reduced(plan, &rows->tensor, 1, FW_FLOAT64, average));
    FW_TRY(fw_start_expression(&e, plan, FW_FLOAT64, FW_VIEWS(rows, &counts, total), 1));
    fw_value *part = fw_times(&e, e.in[0], fw_over(&e, e.in[1], e.in[2]));
    // A rank without elements has no statistics.
    FW_TRY(fw_assign_sum(
        &e, average, fw_where(&e, FW_TERM(&e, is_nonzero, 1, 0, e.in[1]), part, fw_number(&e, 0)),
        1));
    fw_reshape(average, 1, &state_of(plan)->channels);
    return FW_OK;
}

static fw_status add_up_counts(fw_plan *plan, int tensor, fw_view *total) {
    const fw_view counts = fw_view_of(plan, tensor);
    FW_TRY(fw_make_temporary(plan, FW_FLOAT64, 0, NULL, total));
    return fw_add_inner(plan, "sum", FW_ARGS(fw_arg_view(&counts), fw_arg_dtype(FW_FLOAT64)),
                        total);
}

// The whole variance is the average of each rank's own and of its mean's squared distance.
static fw_status lower_gather(fw_plan *plan) {
    const fw_view means = fw_view_of(plan, MEANS), invstds = fw_view_of(plan, INVSTDS),
                  new_mean = fw_view_of(plan, NEW_MEAN), new_invstd = fw_view_of(plan, NEW_INVSTD);
    fw_view total, mean, spreads, variance, one;
    fw_expression e;
    FW_TRY(add_up_counts(plan, COUNTS, &total));
    FW_TRY(average_ranks(plan, &means, &total, &mean));
    FW_TRY(fw_make_temporary(plan, FW_FLOAT64, 2, means.tensor.sizes, &spreads));
    FW_TRY(fw_start_expression(&e, plan, FW_FLOAT64, FW_VIEWS(&invstds, &means, &mean), 1));
    fw_value *own = fw_minus(&e, FW_TERM(&e, reciprocal_square, 1, 0, e.in[0]),
                             fw_number(&e, state_of(plan)->eps));
    FW_TRY(fw_assign(&e, &spreads,
                     fw_plus(&e, own, FW_TERM(&e, square, 1, 0, fw_minus(&e, e.in[1], e.in[2])))));
    FW_TRY(average_ranks(plan, &spreads, &total, &variance));
    FW_TRY(fw_start_expression(&e, plan, FW_FLOAT64, FW_VIEWS(&mean, &variance), 2));
    FW_TRY(fw_assign(&e, &new_mean, e.in[0]));
    FW_TRY(fw_assign(&e, &new_invstd, inverse_deviation(&e, e.in[1])));
    // The running variance is the unbiased one.
    FW_TRY(fw_start_expression(&e, plan, FW_FLOAT64, FW_VIEWS(&total), 1));
    FW_TRY(fw_assign(&e, &total, fw_over(&e, e.in[0], fw_minus(&e, e.in[0], fw_number(&e, 1)))));
    FW_TRY(fw_new_constant(fw_program_of(plan), FW_FLOAT64, fw_int(1), &one));
    FW_TRY(update_running(plan, RUNNING_MEAN, &mean, &one));
    return update_running(plan, RUNNING_VAR, &variance, &total);
}

static fw_status infer_elements(fw_plan *plan, const fw_arg *args) {
    (void)args;
    describe_like_input(plan);
    return check_channels(plan, 1, plan->input_count - 1);
}

static fw_status find_gain(fw_plan *plan, int invstd, int weight, fw_view *gain) {
    fw_view factors[2];
    fw_expression e;
    FW_TRY(view_channels(plan, invstd, 1, factors));
    FW_TRY(view_channels(plan, weight, 1, factors + 1));
    FW_TRY(make_channels(plan, gain));
    FW_TRY(fw_start_expression(&e, plan, state_of(plan)->dtype, FW_VIEWS(factors, factors + 1), 1));
    return fw_assign(&e, gain, fw_times(&e, e.in[0], e.in[1]));
}

static fw_status lower_elements(fw_plan *plan) {
    enum { INPUT, WEIGHT, BIAS, MEAN, INVSTD, RESULT };
    const fw_view input = fw_view_of(plan, INPUT), result = fw_view_of(plan, RESULT);
    fw_view gain, mean, bias;
    fw_expression e;
    FW_TRY(find_gain(plan, INVSTD, WEIGHT, &gain));
    FW_TRY(view_channels(plan, MEAN, 0, &mean));
    FW_TRY(view_channels(plan, BIAS, 0, &bias));
    FW_TRY(fw_start_expression(&e, plan, state_of(plan)->dtype,
                               FW_VIEWS(&input, &mean, &gain, &bias), 1));
    return fw_assign(&e, &result,
                     FW_TERM(&e, addcmul, 3, 1, e.in[3], fw_minus(&e, e.in[0], e.in[1]), e.in[2],
                             fw_number(&e, 1)));
}

enum { GRAD, INPUT, MEAN, INVSTD, WEIGHT, SUM_DY, SUM_DY_XMU }; // Of both backwards.

static fw_status infer_reduce(fw_plan *plan, const fw_arg *args) {
    static const int switches[] = {5, 5, 6, 7};
    const fw_dtype own =
        fw_is_given(plan, WEIGHT) ? plan->tensors[WEIGHT].dtype : state_of(plan)->dtype;
    FW_TRY(check_channels(plan, MEAN, WEIGHT));
    for (int i = 0; i < 4; i++) {
        const bool wanted = args[switches[i]].as.scalar.integer;
        fw_describe_output(plan, i, i < 2 ? plan->tensors[MEAN].dtype : own, 1,
                           (int64_t[]){wanted ? state_of(plan)->channels : 0});
        plan->tensors[SUM_DY + i].flags = wanted ? 0 : FW_TENSOR_ABSENT;
    }
    return FW_OK;
}

static fw_status lower_reduce(fw_plan *plan) {
    enum { GRAD_WEIGHT = SUM_DY_XMU + 1, GRAD_BIAS };
    const fw_view grad = fw_view_of(plan, GRAD), input = fw_view_of(plan, INPUT);
    fw_view sums[2], mean, factor, output;
    fw_expression e;
    FW_TRY(make_channels(plan, sums));
    FW_TRY(make_channels(plan, sums + 1));
    FW_TRY(view_channels(plan, MEAN, 0, &mean));
    FW_TRY(fw_add_reduction(
        plan, &(fw_reduction){all_but_channels, true, grad.tensor.dtype, .reducer = FW_SUM},
        (fw_view[]){grad, sums[0]}, 1, 1));
    FW_TRY(fw_start_expression(&e, plan, state_of(plan)->dtype, FW_VIEWS(&grad, &input, &mean), 1));
    FW_TRY(fw_assign_sum(&e, sums + 1, fw_times(&e, e.in[0], fw_minus(&e, e.in[1], e.in[2])),
                         all_but_channels));
    FW_TRY(view_channels(plan, INVSTD, 1, &factor));
    for (int i = SUM_DY; i <= GRAD_BIAS; i++) {
        if (!fw_is_given(plan, i))
            continue;
        FW_TRY(view_channels(plan, i, 0, &output));
        FW_TRY(fw_start_expression(&e, plan, state_of(plan)->dtype,
                                   FW_VIEWS(&sums[i == SUM_DY_XMU || i == GRAD_WEIGHT], &factor),
                                   1));
        FW_TRY(fw_assign(&e, &output, i == GRAD_WEIGHT ? fw_times(&e, e.in[0], e.in[1]) : e.in[0]));
    }
    return FW_OK;
}

static fw_status infer_gradient(fw_plan *plan, const fw_arg *args) {
    (void)args;
    describe_like_input(plan);
    FW_TRY(fw_check_dtype(plan, SUM_DY_XMU + 1, FW_REAL_NUMBERS));
    return check_channels(plan, MEAN, SUM_DY_XMU);
}

// (grad - sum_dy / n - (input - mean) invstd^2 sum_dy_xmu / n) invstd weight.
static fw_status lower_gradient(fw_plan *plan) {
    const fw_view grad = fw_view_of(plan, GRAD), input = fw_view_of(plan, INPUT),
                  result = fw_view_of(plan, plan->input_count);
    fw_view given[3], total, gain, offset, slope;
    fw_expression e;
    FW_TRY(add_up_counts(plan, SUM_DY_XMU + 1, &total));
    FW_TRY(find_gain(plan, INVSTD, WEIGHT, &gain));
    FW_TRY(view_channels(plan, SUM_DY, 0, given));
    FW_TRY(view_channels(plan, SUM_DY_XMU, 0, given + 1));
    FW_TRY(view_channels(plan, INVSTD, 0, given + 2));
    FW_TRY(make_channels(plan, &offset));
    FW_TRY(make_channels(plan, &slope));
    FW_TRY(fw_start_expression(&e, plan, FW_FLOAT64, FW_VIEWS(given, given + 1, given + 2, &total),
                               2));
    FW_TRY(fw_assign(&e, &offset, fw_over(&e, e.in[0], e.in[3])));
    FW_TRY(
        fw_assign(&e, &slope,
                  fw_times(&e, fw_over(&e, e.in[1], e.in[3]), FW_TERM(&e, square, 1, 0, e.in[2]))));
    FW_TRY(view_channels(plan, MEAN, 0, given));
    FW_TRY(fw_start_expression(&e, plan, state_of(plan)->dtype,
                               FW_VIEWS(&grad, &offset, &input, given, &slope, &gain), 1));
    fw_value *projected = FW_TERM(&e, addcmul, 3, 1, fw_minus(&e, e.in[0], e.in[1]),
                                  fw_minus(&e, e.in[2], e.in[3]), e.in[4], fw_number(&e, -1));
    return fw_assign(&e, &result, fw_times(&e, projected, e.in[5]));
}

static double number_or_zero(const fw_plan *plan, const fw_arg *args, fw_name name) {
    const fw_arg *arg = fw_named_argument(plan, args, name);
    return arg ? fw_real_part(arg->as.scalar) : 0;
}

static fw_status infer(fw_plan *plan, const fw_arg *args) {
    const step *own = plan->overload->op->details;
    const fw_tensor *input = &plan->tensors[own->input];
    // PyTorch has no kernel that could say what is wrong.
    plan->raises = FW_EXCEPTION_RUNTIME;
    FW_TRY(fw_check_dtype(plan, own->input, FW_FLOATS));
    FW_TRY(fw_check_rank(plan, own->input, 2, FW_MAX_RANK));
    FW_TRY(fw_check_same_dtype(plan, 0, own->input));
    FW_TRY(fw_check_shape(plan, 0, input));
    *(synced_state *)plan->state = (synced_state){
        input, fw_compute_dtype(input->dtype), input->sizes[1],
        number_or_zero(plan, args, FW_NAME_eps), number_or_zero(plan, args, FW_NAME_momentum)};
    return own->infer(plan, args);
}

static fw_status lower(fw_plan *plan) {
    return ((const step *)plan->overload->op->details)->lower(plan);
}

static const fw_driver driver = {sizeof(synced_state), .overlap = FW_READS_COPIES,
                                 .dtypes = fw_takes_floats, .infer = infer, .lower = lower};

#include "aten/norm/synced.ops.h"
