// native_layer_norm and its backward.
#include "engines/norm/layer.h"

#include "aten/norm/parameters.h"
#include "base/layout.h"
#include "base/tier.h"
#include "loops/tile.h"

FW_DECLARE_FLOAT_VARIANTS(fw_layer_kernels, fw_layer_norm)

typedef struct {
    fw_lines lines;
    fw_layer_context context;
    bool backward;
    int weight;       // The bias is the next tensor.
    int64_t length;   // Of a line.
    int64_t partials; // An offset into the shared workspace, or -1.
} layer_state;

// The backward's tensors.
enum { GRAD, INPUT, MEAN, RSTD, WEIGHT, BIAS, GRAD_INPUT, GRAD_WEIGHT, GRAD_BIAS };

// Sets `statistics` to the input's sizes, with 1 for the normalised ones.
static fw_status check_shapes(fw_plan *plan, const fw_arg *args, int64_t *statistics) {
    layer_state *state = plan->state;
    const int input = state->backward;
    const fw_tensor *x = &plan->tensors[input];
    const size_t count = args[input + 1].as.ints.count;
    if (count == 0 || count > (size_t)x->rank)
        return FW_REFUSE(plan, FW_ERROR_PARAMETER,
                         "`normalized_shape` has %zu sizes, but `input` has rank %d", count,
                         x->rank);
    fw_tensor normalised;
    normalised.rank = (int)count;
    state->length = 1;
    for (int axis = 0, place = normalised.rank - x->rank; axis < x->rank; axis++, place++) {
        statistics[axis] = place < 0 ? x->sizes[axis] : 1;
        if (place >= 0 && args[input + 1].as.ints.values[place] != x->sizes[axis])
            return FW_REFUSE(plan, FW_ERROR_PARAMETER,
                             "`input` has shape %s, which does not end in `normalized_shape`",
                             fw_show_shape(x).text);
        if (place >= 0)
            state->length *= normalised.sizes[place] = x->sizes[axis];
    }
    for (int i = state->weight; i <= state->weight + 1; i++)
        if (fw_is_given(plan, i))
            FW_TRY(fw_check_shape(plan, i, &normalised));
    if (state->length == 0)
        return FW_REFUSE(plan, FW_ERROR_NOT_SUPPORTED, "`%s` holds a 0", "normalized_shape");
    fw_describe_output(plan, 0, x->dtype, x->rank, x->sizes);
    return FW_OK;
}

static fw_status infer_forward(fw_plan *plan, const fw_arg *args) {
    layer_state *state = plan->state;
    int64_t statistics[FW_MAX_RANK];
    state->backward = false;
    state->weight = 1;
    state->context.eps = fw_real_part(args[4].as.scalar);
    FW_TRY(fw_parameter_dtype(plan, 0, 1, 2, &state->context.statistics));
    FW_TRY(check_shapes(plan, args, statistics));
    for (int output = 1; output < 3; output++)
        fw_describe_output(plan, output, state->context.statistics, plan->tensors[0].rank,
                           statistics);
    return FW_OK;
}

static fw_status infer_backward(fw_plan *plan, const fw_arg *args) {
    layer_state *state = plan->state;
    int64_t statistics[FW_MAX_RANK];
    state->backward = true;
    state->weight = WEIGHT;
    FW_TRY(fw_parameter_dtype(plan, INPUT, MEAN, BIAS, &state->context.statistics));
    FW_TRY(fw_check_same_dtype(plan, GRAD, INPUT));
    FW_TRY(check_shapes(plan, args, statistics));
    // PyTorch would read past the end of a smaller one.
    plan->raises = FW_EXCEPTION_RUNTIME;
    FW_TRY(fw_check_counts(plan, GRAD, GRAD, plan->spans[INPUT].count));
    FW_TRY(fw_check_counts(plan, MEAN, RSTD, plan->spans[INPUT].count / state->length));
    plan->raises = FW_EXCEPTION_NONE;
    for (int i = 0; i < 2; i++) {
        const fw_tensor *parameter = &plan->tensors[WEIGHT + i];
        fw_describe_output(plan, 1 + i, parameter->dtype, parameter->rank, parameter->sizes);
    }
    FW_TRY(fw_apply_output_mask(plan, args, 7));
    for (int i = 0; i < 2; i++)
        if (!fw_is_given(plan, WEIGHT + i) &&
            !(plan->tensors[GRAD_WEIGHT + i].flags & FW_TENSOR_ABSENT))
            return FW_REFUSE(plan, FW_ERROR_PARAMETER, "`%s` is none, and so has no gradient",
                             plan->tensor_names[WEIGHT + i]);
    return FW_OK;
}

// Everything is contiguous by now, so each operand is a matrix with a row for each line.
static void find_lines(fw_plan *plan, layer_state *state, int64_t count) {
    static const fw_layer_kernels *const variants[FW_DTYPE_COUNT][FW_TIER_COUNT] = {
        FW_FLOAT_VARIANTS(fw_layer_norm)};
    static const int forward[] = {0, 3, 4, 5}, full[] = {GRAD, INPUT, GRAD_INPUT, MEAN, RSTD},
                     partial[] = {GRAD, INPUT, MEAN, RSTD};
    fw_lines *lines = &state->lines;
    const fw_dtype compute = fw_compute_dtype(lines->storage = plan->tensors[0].dtype);
    const fw_layer_kernels *kernels = variants[compute][plan->tier];
    lines->kernel = state->backward ? kernels->backward : kernels->forward;
    lines->group = FW_LINE_GROUP_BYTES / fw_size_of(compute);
    lines->inputs = 1 + state->backward;
    lines->outputs = state->context.has_result = plan->spans[plan->input_count].count > 0;
    lines->count = lines->inputs + lines->outputs + 2;
    lines->along = true;
    lines->buffers_output = false;
    lines->line = (fw_axis){.size = state->length};
    lines->others.rank = 1;
    lines->others.axes[0] = (fw_axis){.size = count};
    for (int i = 0; i < lines->count; i++) {
        lines->tensors[i] = (!state->backward ? forward : lines->outputs ? full : partial)[i];
        const int64_t size = fw_size_of(plan->tensors[lines->tensors[i]].dtype);
        const bool whole = i < lines->inputs + lines->outputs;
        lines->line.strides[i] = whole ? size : 0;
        lines->others.axes[0].strides[i] = whole ? size * state->length : size;
    }
}

static void fill_parameter(const fw_plan *plan, int tensor, char *data, char *to, double usual) {
    const layer_state *state = plan->state;
    const fw_dtype compute = fw_compute_dtype(state->lines.storage);
    const bool given = fw_is_given(plan, tensor);
    double constant = 0;
    fw_store_scalar(compute, &constant, fw_float(usual));
    const fw_tile from = {given ? data : (char *)&constant,
                          given ? plan->tensors[tensor].dtype : compute, 0,
                          given ? fw_size_of(plan->tensors[tensor].dtype) : 0};
    memset(to, 0, FW_LINE_GROUP_BYTES);
    fw_load_tile(plan->tier, &(fw_tile){to, compute, 0, fw_size_of(compute)}, &from, 1,
                 state->length, NULL);
    for (int64_t i = 0; i < state->length && state->lines.storage == FW_BFLOAT16 && given &&
                        from.dtype == FW_FLOAT32;
         i++)
        ((float *)to)[i] = (float)fw_without_payload(((float *)to)[i]);
}

static void run(const fw_plan *plan, char *const *data, fw_tasks *tasks, char *workspace) {
    const layer_state *state = plan->state;
    fw_layer_context context = state->context;
    char *weight = workspace + state->lines.scratch, *bias = weight + context.pitch;
    fill_parameter(plan, state->weight, data[state->weight], weight, 1);
    if (!state->backward)
        fill_parameter(plan, state->weight + 1, data[state->weight + 1], bias, 0);
    context.weight = weight;
    context.bias = bias;
    context.partials = state->partials < 0 ? NULL : tasks->shared + state->partials;
    fw_run_lines(plan, &state->lines, data, tasks, workspace, &context);
}

// The gradient of the weight or bias is the sum of the tasks' rows.
static fw_status sum_partials(fw_plan *plan, const layer_state *state, int which) {
    if (plan->spans[GRAD_WEIGHT + which].count == 0)
        return FW_OK;
    const fw_dtype compute = fw_compute_dtype(state->lines.storage);
    fw_view rows, result;
    FW_TRY(fw_require_contiguous(plan, GRAD_WEIGHT + which, &result));
    fw_reshape(&result, 1, &state->length);
    rows.tensor.dtype = compute;
    rows.tensor.flags = 0;
    rows.origin = (fw_origin){FW_IN_SHARED, FW_NO_ITEM,
                              .offset = state->partials + which * state->context.pitch};
    fw_reshape(&rows, 2, (int64_t[]){plan->task_count, state->length});
    rows.tensor.strides[0] = 2 * state->context.pitch / fw_size_of(compute);
    return fw_add_inner(
        plan, FW_INTERNAL "sum",
        FW_ARGS(fw_arg_view(&rows), fw_arg_ints((int64_t[]){0}, 1), fw_arg_scalar(fw_bool(false))),
        &result);
}

static fw_status schedule(fw_plan *plan) {
    enum { TILE = 4096, FEWEST_SUMMED = 8, MOST_SUMMED = 64, TINY = 256, COST = 4 };
    layer_state *state = plan->state;
    const int64_t elements = plan->spans[0].count, count = elements / state->length;
    for (int i = 0; i < (state->backward ? GRAD_WEIGHT : plan->tensor_count); i++)
        FW_TRY(fw_require_contiguous(plan, i, NULL));
    find_lines(plan, state, count);
    const bool sums =
        state->backward && plan->spans[GRAD_WEIGHT].count + plan->spans[GRAD_BIAS].count > 0;
    const int64_t pitch = state->context.pitch = fw_round_up(
        state->length * fw_size_of(fw_compute_dtype(state->lines.storage)), FW_LINE_GROUP_BYTES);
    const int64_t batch = sums ? fw_min(fw_max(count / 16, FEWEST_SUMMED), MOST_SUMMED)
                               : fw_max(TILE / fw_max(state->length, state->lines.group), 1);
    if (count > 0)
        fw_cut_lines(plan, &state->lines, batch, state->length, 2 * pitch);
    state->partials = sums ? fw_reserve_shared(plan, plan->task_count * 2 * pitch) : -1;
    FW_TRY(fw_add_kernel(plan, run, plan->task_count, COST * elements));
    for (int which = 0; which < 2 && sums; which++)
        FW_TRY(sum_partials(plan, state, which));
    plan->prefers_torch = elements > TINY && plan->tier == FW_TIER_PORTABLE;
    return FW_OK;
}

static const fw_driver forward = {.state_size = sizeof(layer_state),
                                  .takes_misaligned = true,
                                  .overlap = FW_READS_COPIES,
                                  .dtypes = fw_takes_floats,
                                  .infer = infer_forward,
                                  .schedule = schedule};

static const fw_driver backward = {.state_size = sizeof(layer_state),
                                   .takes_misaligned = true,
                                   .overlap = FW_READS_COPIES,
                                   .dtypes = fw_takes_floats,
                                   .infer = infer_backward,
                                   .schedule = schedule};

const fw_operator fw_layer_norm_operators[] = {
    {{"native_layer_norm", NULL, "native_layer_norm.out"},
     {FW_TENSOR(input), FW_INTS(normalized_shape), FW_OPTIONAL_TENSOR(weight),
      FW_OPTIONAL_TENSOR(bias), FW_FLOAT(eps)},
     {"out0", "out1", "out2"},
     &forward,
     .resizing = FW_COPIES_RESULT},
    {{"native_layer_norm_backward", NULL, "native_layer_norm_backward.out"},
     {FW_TENSOR(grad_out), FW_TENSOR(input), FW_INTS(normalized_shape), FW_TENSOR(mean),
      FW_TENSOR(rstd), FW_OPTIONAL_TENSOR(weight), FW_OPTIONAL_TENSOR(bias), FW_INTS(output_mask)},
     {"out0", "out1", "out2"},
     &backward,
     .resizing = FW_COPIES_RESULT},
    {.driver = NULL},
};
