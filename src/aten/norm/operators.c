// native_batch_norm, native_group_norm and their backwards.
#include <inttypes.h>

#include "aten/norm/lower.h"
#include "aten/norm/parameters.h"
#include "base/layout.h"

typedef struct {
    fw_status (*infer)(fw_plan *plan, const fw_arg *args);
    fw_norm_places at;
} variety;

static const fw_norm_places *places_of(const fw_plan *plan) {
    return &((const variety *)plan->overload->op->details)->at;
}

// The parameters are the tensors that follow the input.
static fw_status check_input(fw_plan *plan, fw_dtype *parameters) {
    fw_norm *norm = plan->state;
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
        fw_describe_output(plan, output, dtype, 1, &((fw_norm *)plan->state)->channels);
    return fw_apply_output_mask(plan, args, plan->overload->parameter_count - 1);
}

// Where everything is dense, PyTorch takes a layout that is both for contiguous.
static void follow_dense_input(fw_plan *plan) {
    const fw_norm_places *at = places_of(plan);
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
    fw_norm *norm = plan->state;
    const fw_norm_places *at = places_of(plan);
    const bool backward = at->grad >= 0;
    fw_dtype dtype = FW_FLOAT32;
    norm->per_sample = false;
    norm->uses_running = !args[plan->input_count].as.scalar.integer;
    norm->momentum = backward ? 0 : fw_real_part(args[plan->input_count + 1].as.scalar);
    norm->eps = fw_real_part(fw_named_argument(plan, args, FW_NAME_eps)->as.scalar);
    const bool may_run = at->running_mean >= 0;
    if (!may_run && norm->uses_running)
        return fw_raise(FW_EXCEPTION_RUNTIME,
                        FW_REFUSE(plan, FW_ERROR_VALUE,
                                  "`%s` is false, but there are no running statistics",
                                  "training"));
    if (!backward && may_run &&
        fw_is_given(plan, at->running_mean) != fw_is_given(plan, at->running_var))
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
    if (may_run)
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
    const fw_norm *norm = plan->state;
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
    fw_norm *norm = plan->state;
    const fw_norm_places *at = places_of(plan);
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
    *(fw_norm *)plan->state = (fw_norm){.backward = places_of(plan)->grad >= 0};
    return ((const variety *)plan->overload->op->details)->infer(plan, args);
}

static fw_status lower(fw_plan *plan) { return fw_lower_norm(plan, places_of(plan)); }

static const fw_driver driver = {.state_size = sizeof(fw_norm),
                                 .takes_misaligned = true,
                                 .overlap = FW_READS_COPIES,
                                 .dtypes = fw_takes_floats,
                                 .infer = infer,
                                 .lower = lower};

#include "aten/norm/operators.ops.h"
