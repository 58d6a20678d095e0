// native_batch_norm, native_group_norm and their backwards.
#include <inttypes.h>

#include "aten/norm/parameters.h"
#include "aten/reduce/lower.h"
#include "base/layout.h"
#include "engines/norm/channels.h"

// The places of the tensors in the plan. Those that an operator lacks are -1.
typedef struct {
    int grad, input, weight, bias;
    int running_mean, running_var;
    int mean, rstd; // Outputs of a forward.
    int result, grad_weight, grad_bias;
} places;

typedef struct {
    fw_status (*infer)(fw_plan *plan, const fw_arg *args);
    places at;
} variety;

static const places *places_of(const fw_plan *plan) {
    return &((const variety *)plan->overload->op->details)->at;
}

// The parameters are the tensors that follow the input.
static fw_status check_input(fw_plan *plan, fw_dtype *parameters) {
    fw_channel_norm *norm = plan->state;
    const int input = places_of(plan)->input;
    const fw_tensor *x = &plan->tensors[input];
    FW_TRY(fw_parameter_dtype(plan, input, input + 1, plan->input_count - 1, parameters));
    FW_TRY(fw_check_rank(plan, input, 2, FW_MAX_RANK));
    if (plan->spans[input].count == 0)
        return FW_REFUSE(plan, FW_ERROR_NOT_SUPPORTED, "`%s` is empty", "input");
    norm->samples = x->sizes[0];
    norm->groups = norm->channels = x->sizes[1];
    norm->positions = plan->spans[input].count / (norm->samples * norm->channels);
    fw_copy_shape(&plan->tensors[places_of(plan)->result], x);
    fw_set_suggested_strides(&plan->tensors[places_of(plan)->result], x);
    // From here on PyTorch checks little, and would read out of bounds.
    plan->raises = FW_EXCEPTION_RUNTIME;
    if (places_of(plan)->grad < 0)
        return FW_OK;
    FW_TRY(fw_check_same_dtype(plan, places_of(plan)->grad, input));
    return fw_check_shape(plan, places_of(plan)->grad, x);
}

static fw_status describe_gradients(fw_plan *plan, const fw_arg *args, fw_dtype dtype) {
    for (int output = 1; output < 3; output++)
        fw_describe_output(plan, output, dtype, 1, &((fw_channel_norm *)plan->state)->channels);
    return fw_apply_output_mask(plan, args, plan->overload->parameter_count - 1);
}

// Where everything is dense, PyTorch takes a layout that is both for contiguous.
static void follow_dense_input(fw_plan *plan) {
    const places *at = places_of(plan);
    const fw_tensor *x = &plan->tensors[at->input];
    const bool planar = fw_is_contiguous(x);
    bool dense = planar || ((x->rank == 4 || x->rank == 5) && fw_is_channels_last(x));
    if (at->grad >= 0) {
        const fw_tensor *grad = &plan->tensors[at->grad];
        dense = dense && fw_looks_channels_last(grad) == fw_looks_channels_last(x) &&
                (fw_is_contiguous(grad) ||
                 ((x->rank == 4 || x->rank == 5) && fw_is_channels_last(grad)));
    }
    for (int i = at->input + 1; i < plan->input_count && at->grad < 0; i++)
        dense = dense && fw_is_contiguous(&plan->tensors[i]);
    if (dense)
        planar ? fw_set_contiguous_strides(&plan->tensors[at->result])
               : fw_set_channels_last_strides(&plan->tensors[at->result]);
}

static fw_status check_given(const fw_plan *plan, int first) {
    for (int i = first; i < first + 2; i++)
        if (!fw_is_given(plan, i))
            return FW_REFUSE(plan, FW_ERROR_PARAMETER, "`%s` is none, but this mode needs it",
                             plan->tensor_names[i]);
    return FW_OK;
}

static fw_status infer_batch(fw_plan *plan, const fw_arg *args) {
    fw_channel_norm *norm = plan->state;
    const places *at = places_of(plan);
    const bool backward = at->grad >= 0;
    fw_dtype dtype = FW_FLOAT32;
    norm->per_sample = false;
    norm->uses_running = !args[plan->input_count].as.scalar.integer;
    norm->momentum = backward ? 0 : fw_real_part(args[6].as.scalar);
    norm->eps = fw_real_part(args[7 + backward].as.scalar);
    if (!backward && fw_is_given(plan, at->running_mean) != fw_is_given(plan, at->running_var))
        return check_given(plan, at->running_mean);
    FW_TRY(check_input(plan, &dtype));
    FW_TRY(fw_check_counts(plan, at->weight,
                           backward && norm->uses_running ? at->running_var : plan->input_count - 1,
                           norm->channels));
    if (norm->uses_running || backward)
        FW_TRY(check_given(plan, norm->uses_running ? at->running_mean : at->mean));
    follow_dense_input(plan);
    if (backward)
        return describe_gradients(plan, args, dtype);
    plan->origins[at->running_mean].written = plan->origins[at->running_var].written =
        !norm->uses_running;
    for (int output = 1; output < 3; output++)
        fw_describe_output(plan, output, dtype, 1,
                           (int64_t[]){norm->uses_running ? 0 : norm->channels});
    // PyTorch's out form then leaves those two as they are.
    if (norm->uses_running && plan->overload->form == FW_OUT)
        plan->tensors[at->mean].flags = plan->tensors[at->rstd].flags = FW_TENSOR_ABSENT;
    return FW_OK;
}

static fw_status check_group_sizes(const fw_plan *plan, const fw_arg *sizes) {
    const fw_channel_norm *norm = plan->state;
    if (sizes[0].as.scalar.integer != norm->samples ||
        sizes[1].as.scalar.integer != norm->channels ||
        sizes[2].as.scalar.integer != norm->positions)
        return FW_REFUSE(plan, FW_ERROR_NOT_SUPPORTED,
                         "`N`, `C` and `HxW` are not those of `input`, %s",
                         fw_show_shape(&plan->tensors[places_of(plan)->input]).text);
    if (norm->groups < 1 || norm->channels % norm->groups != 0)
        return FW_REFUSE(plan, FW_ERROR_VALUE,
                         "`group` is %" PRId64 ", which does not divide the channels",
                         norm->groups);
    return FW_OK;
}

static fw_status infer_group(fw_plan *plan, const fw_arg *args) {
    fw_channel_norm *norm = plan->state;
    const places *at = places_of(plan);
    const fw_arg *sizes = args + plan->input_count;
    fw_dtype dtype = FW_FLOAT32;
    norm->per_sample = true;
    norm->uses_running = false;
    FW_TRY(check_input(plan, &dtype));
    // PyTorch's forward checks these itself.
    plan->raises = at->grad >= 0 ? plan->raises : FW_EXCEPTION_NONE;
    norm->groups = sizes[3].as.scalar.integer;
    FW_TRY(check_group_sizes(plan, sizes));
    FW_TRY(fw_check_counts(plan, at->weight, plan->input_count - 1, norm->channels));
    if (at->grad >= 0) {
        FW_TRY(fw_check_counts(plan, at->mean, at->rstd, norm->samples * norm->groups));
        return describe_gradients(plan, args, dtype);
    }
    norm->eps = fw_real_part(sizes[4].as.scalar);
    for (int output = 1; output < 3; output++)
        fw_describe_output(plan, output, dtype, 2, (int64_t[]){norm->samples, norm->groups});
    return FW_OK;
}

static fw_status infer(fw_plan *plan, const fw_arg *args) {
    ((fw_channel_norm *)plan->state)->backward = places_of(plan)->grad >= 0;
    return ((const variety *)plan->overload->op->details)->infer(plan, args);
}

// Sees a dense tensor as [sample, group, channel of the group, position].
static void split_channels(const fw_channel_norm *norm, fw_view *view) {
    const int64_t group_size = norm->channels / norm->groups;
    fw_reshape(view, 4, (int64_t[]){norm->samples, norm->groups, group_size, norm->positions});
    if (!norm->channels_last)
        return;
    view->tensor.strides[1] = group_size;
    view->tensor.strides[2] = 1;
    view->tensor.strides[3] = norm->channels;
}

// Gives the engine's operands the layouts that it needs.
static fw_status arrange(fw_plan *plan, fw_channel_norm *norm, fw_view *views) {
    const places *at = places_of(plan);
    const fw_tensor *input = &plan->tensors[at->input];
    fw_tensor dense;
    fw_copy_descriptor(&dense, input);
    const bool last =
        !fw_is_contiguous(input) && (fw_is_channels_last(input) || fw_looks_channels_last(input));
    last ? fw_set_channels_last_strides(&dense) : fw_set_contiguous_strides(&dense);
    norm->channels_last = last || norm->positions == 1;
    const int statistics = norm->backward && !norm->uses_running ? at->mean : at->running_mean;
    const int tensors[FW_NORM_OPERANDS] = {at->input,
                                           at->weight,
                                           norm->backward ? at->grad : at->bias,
                                           statistics,
                                           statistics < 0 ? -1 : statistics + 1,
                                           -1,
                                           -1,
                                           at->result,
                                           at->result + 1,
                                           at->result + 2};
    for (int i = 0; i < FW_NORM_OPERANDS; i++) {
        const int tensor = tensors[i];
        if (tensor < 0)
            views[i] = (fw_view){{.flags = FW_TENSOR_ABSENT}, {FW_IN_PLAN, .item = FW_NO_ITEM}};
        else if (tensor == at->input || tensor == at->grad || tensor == at->result)
            FW_TRY(fw_require_layout(plan, tensor, &dense, &views[i]));
        else
            FW_TRY(fw_require_contiguous(plan, tensor, &views[i]));
    }
    return FW_OK;
}

static fw_status add_sums(fw_plan *plan, const fw_channel_norm *norm, fw_view *operands) {
    enum { SAMPLE = 1, CHANNEL = 4, POSITION = 8 };
    // A group's elements are one run unless its channels lie last.
    const bool by_channel = norm->backward || (norm->channels_last && norm->positions > 1);
    const int64_t sizes[] = {norm->per_sample ? norm->samples : 1, norm->groups,
                             by_channel ? norm->channels / norm->groups : 1, 1};
    const fw_dtype dtype = operands[FW_NORM_INPUT].tensor.dtype;
    fw_reduction what = {(norm->per_sample ? 0 : SAMPLE) | (by_channel ? 0 : CHANNEL) | POSITION,
                         true,
                         dtype,
                         dtype,
                         FW_NO_FORMULA,
                         FW_MOMENTS,
                         .finish = FW_VARIANCE};
    fw_view views[5] = {operands[FW_NORM_INPUT]};
    split_channels(norm, &views[0]);
    const int inputs = norm->backward ? 3 : 1;
    if (norm->backward) {
        views[1] = operands[FW_NORM_GRAD];
        views[2] = operands[FW_NORM_MEAN];
        split_channels(norm, &views[1]);
        fw_reshape(&views[2], 4, (int64_t[]){sizes[0], sizes[1], 1, 1});
        what.reducer = FW_COMOMENTS;
        what.finish = FW_AS_FOLDED;
    }
    for (int i = 0; i < 2; i++) {
        FW_TRY(fw_make_temporary(plan, FW_FLOAT64, 4, sizes, &views[inputs + i]));
        operands[FW_NORM_SUMS + i] = views[inputs + i];
    }
    return fw_add_reduction(plan, &what, views, inputs, 2);
}

static fw_status lower(fw_plan *plan) {
    fw_channel_norm *norm = plan->state;
    const fw_span *outputs = &plan->spans[plan->input_count];
    fw_view views[FW_NORM_OPERANDS];
    FW_TRY(arrange(plan, norm, views));
    const bool needs_sums = !norm->uses_running || outputs[1].count + outputs[2].count > 0;
    if (needs_sums && !(outputs[0].count > 0 && fw_norm_sums_itself(norm)))
        FW_TRY(add_sums(plan, norm, views));
    return fw_add_node_on(
        plan, &(fw_node_request){fw_schedule_channel_norm, norm, views, NULL, FW_NORM_RESULT, 3},
        NULL);
}

static const fw_driver driver = {.state_size = sizeof(fw_channel_norm),
                                 .takes_misaligned = true,
                                 .overlap = FW_READS_COPIES,
                                 .dtypes = fw_takes_floats,
                                 .infer = infer,
                                 .lower = lower};

// clang-format off
#define RUNNING(name) {#name, FW_ARG_TENSOR, .optional = true, .updated = true}
#define GROUP_SIZES FW_INTEGER(N), FW_INTEGER(C), FW_INTEGER(HxW), FW_INTEGER(group)
#define NUMBERED {"out0", "out1", "out2"}

const fw_operator fw_channel_norm_operators[] = {
    {{"native_batch_norm", NULL, "native_batch_norm.out"},
     {FW_TENSOR(input), FW_OPTIONAL_TENSOR(weight), FW_OPTIONAL_TENSOR(bias), RUNNING(running_mean),
      RUNNING(running_var), FW_INTEGER(training), FW_FLOAT(momentum), FW_FLOAT(eps)},
     {"out", "save_mean", "save_invstd"}, &driver,
     &(const variety){infer_batch, {-1, 0, 1, 2, 3, 4, 6, 7, 5, -1, -1}}, FW_RESIZES_CONTIGUOUSLY},
    {{"native_batch_norm_backward", NULL, "native_batch_norm_backward.out"},
     {FW_TENSOR(grad_out), FW_TENSOR(input), FW_OPTIONAL_TENSOR(weight),
      FW_OPTIONAL_TENSOR(running_mean), FW_OPTIONAL_TENSOR(running_var), FW_OPTIONAL_TENSOR(save_mean),
      FW_OPTIONAL_TENSOR(save_invstd), FW_INTEGER(train), FW_FLOAT(eps), FW_INTS(output_mask)},
     NUMBERED, &driver, &(const variety){infer_batch, {0, 1, 2, -1, 3, 4, 5, 6, 7, 8, 9}}, FW_COPIES_RESULT},
    {{"native_group_norm", NULL, "native_group_norm.out"},
     {FW_TENSOR(input), FW_OPTIONAL_TENSOR(weight), FW_OPTIONAL_TENSOR(bias), GROUP_SIZES, FW_FLOAT(eps)},
     NUMBERED, &driver, &(const variety){infer_group, {-1, 0, 1, 2, -1, -1, 4, 5, 3, -1, -1}}, FW_COPIES_RESULT},
    {{"native_group_norm_backward", NULL, "native_group_norm_backward.out"},
     {FW_TENSOR(grad_out), FW_TENSOR(input), FW_TENSOR(mean), FW_TENSOR(rstd), FW_OPTIONAL_TENSOR(weight),
      GROUP_SIZES, FW_INTS(output_mask)},
     NUMBERED, &driver, &(const variety){infer_group, {0, 1, 4, -1, -1, -1, 2, 3, 5, 6, 7}}, FW_COPIES_RESULT},
    {.driver = NULL},
};
// clang-format on
