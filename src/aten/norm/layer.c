// native_layer_norm and its backward.
#include "aten/norm/lower.h"
#include "aten/norm/parameters.h"
#include "aten/reduce/lower.h"

// The backward's tensors.
enum { GRAD, INPUT, MEAN, RSTD, WEIGHT, BIAS, GRAD_INPUT, GRAD_WEIGHT, GRAD_BIAS };

// Sets `statistics` to the input's sizes, with 1 for the normalised ones.
static fw_status check_shapes(fw_plan *plan, const fw_arg *args, int64_t *statistics) {
    fw_norm *state = plan->state;
    const int input = state->backward, weight = state->backward ? WEIGHT : 1;
    const fw_tensor *x = &plan->tensors[input];
    const size_t count = args[input + 1].as.ints.count;
    if (count == 0 || count > (size_t)x->rank)
        return FW_REFUSE(plan, FW_ERROR_PARAMETER,
                         "`normalized_shape` has %zu sizes, but `input` has rank %d", count,
                         x->rank);
    fw_tensor normalised;
    normalised.rank = (int)count;
    state->samples = state->channels = 1;
    for (int axis = 0, place = normalised.rank - x->rank; axis < x->rank; axis++, place++) {
        state->samples *= statistics[axis] = place < 0 ? x->sizes[axis] : 1;
        if (place >= 0 && args[input + 1].as.ints.values[place] != x->sizes[axis])
            return FW_REFUSE(plan, FW_ERROR_PARAMETER,
                             "`input` has shape %s, which does not end in `normalized_shape`",
                             fw_show_shape(x).text);
        if (place >= 0)
            state->channels *= normalised.sizes[place] = x->sizes[axis];
    }
    for (int i = weight; i <= weight + 1; i++)
        if (fw_is_given(plan, i))
            FW_TRY(fw_check_shape(plan, i, &normalised));
    if (state->channels == 0)
        return FW_REFUSE(plan, FW_ERROR_NOT_SUPPORTED, "`%s` holds a 0", "normalized_shape");
    fw_describe_output(plan, 0, x->dtype, x->rank, x->sizes);
    return FW_OK;
}

static fw_status infer_forward(fw_plan *plan, const fw_arg *args) {
    fw_norm *state = plan->state;
    int64_t statistics[FW_MAX_RANK];
    *state = (fw_norm){.positions = 1, .groups = 1, .per_sample = true};
    fw_dtype dtype = FW_FLOAT32;
    state->eps = fw_real_part(args[4].as.scalar);
    FW_TRY(fw_parameter_dtype(plan, 0, 1, 2, &dtype));
    FW_TRY(check_shapes(plan, args, statistics));
    for (int output = 1; output < 3; output++)
        fw_describe_output(plan, output, dtype, plan->tensors[0].rank, statistics);
    return FW_OK;
}

static fw_status infer_backward(fw_plan *plan, const fw_arg *args) {
    fw_norm *state = plan->state;
    int64_t statistics[FW_MAX_RANK];
    *state = (fw_norm){.positions = 1, .groups = 1, .backward = true, .per_sample = true};
    fw_dtype dtype = FW_FLOAT32;
    FW_TRY(fw_parameter_dtype(plan, INPUT, MEAN, BIAS, &dtype));
    FW_TRY(fw_check_same_dtype(plan, GRAD, INPUT));
    FW_TRY(check_shapes(plan, args, statistics));
    // PyTorch would read past the end of a smaller one.
    plan->raises = FW_EXCEPTION_RUNTIME;
    FW_TRY(fw_check_counts(plan, GRAD, GRAD, plan->spans[INPUT].count));
    FW_TRY(fw_check_counts(plan, MEAN, RSTD, state->samples));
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

static fw_status lower(fw_plan *plan) {
    static const fw_norm_places places[] = {
        {-1, 0, 1, 2, -1, -1, 4, 5, 3, -1, -1},
        {GRAD, INPUT, WEIGHT, -1, -1, -1, MEAN, RSTD, GRAD_INPUT, GRAD_WEIGHT, GRAD_BIAS}};
    fw_norm *state = plan->state;
    return fw_lower_norm(plan, &places[state->backward]);
}

static const fw_driver forward = {.state_size = sizeof(fw_norm),
                                  .takes_misaligned = true,
                                  .overlap = FW_READS_COPIES,
                                  .dtypes = fw_takes_floats,
                                  .infer = infer_forward,
                                  .lower = lower};

static const fw_driver backward = {.state_size = sizeof(fw_norm),
                                   .takes_misaligned = true,
                                   .overlap = FW_READS_COPIES,
                                   .dtypes = fw_takes_floats,
                                   .infer = infer_backward,
                                   .lower = lower};

#include "aten/norm/layer.ops.h"
