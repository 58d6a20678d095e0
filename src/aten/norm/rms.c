// RMS norm over the last axes, which are the weight's, or without one over the last axis.
#include "aten/norm/lower.h"
#include "aten/norm/parameters.h"

// The backward's tensors.
enum { GRAD, INPUT, RSTD, WEIGHT, GRAD_INPUT, GRAD_WEIGHT };

// Sets the state, and the dtype and shape that rstd has.
static fw_status find_rows(fw_plan *plan, int input, int weight, fw_tensor *rstd) {
    fw_norm *state = plan->state;
    const fw_tensor *x = &plan->tensors[input];
    const int axes = fw_is_given(plan, weight) ? plan->tensors[weight].rank : 1;
    fw_dtype unused = FW_FLOAT32;
    FW_TRY(fw_parameter_dtype(plan, input, weight, weight, &unused));
    FW_TRY(fw_check_rank(plan, input, 1, FW_MAX_RANK));
    if (fw_is_given(plan, weight))
        FW_TRY(fw_check_rank(plan, weight, 1, x->rank));
    FW_TRY(fw_check_not_empty(plan, input, x->rank - axes));
    *state = (fw_norm){1, 1, 1, 1, .per_sample = true, .uncentred = true};
    fw_tensor row = {.rank = axes};
    fw_copy_shape(rstd, x);
    rstd->dtype = fw_compute_dtype(x->dtype);
    for (int place = 0, axis = x->rank - axes; place < axes; place++, axis++) {
        state->channels *= row.sizes[place] = x->sizes[axis];
        rstd->sizes[axis] = 1;
    }
    state->samples = plan->spans[input].count / state->channels;
    fw_describe_output(plan, 0, x->dtype, x->rank, x->sizes);
    return fw_is_given(plan, weight) ? fw_check_shape(plan, weight, &row) : FW_OK;
}

static fw_status infer_forward(fw_plan *plan, const fw_arg *args) {
    const int weight = plan->input_count - 1;
    fw_tensor rstd;
    FW_TRY(find_rows(plan, 0, weight, &rstd));
    ((fw_norm *)plan->state)->eps = fw_real_part(args[weight + 1].as.scalar);
    fw_describe_output(plan, 1, rstd.dtype, rstd.rank, rstd.sizes);
    return FW_OK;
}

static fw_status infer_with_residual(fw_plan *plan, const fw_arg *args) {
    const fw_tensor *x = &plan->tensors[0];
    FW_TRY(infer_forward(plan, args));
    FW_TRY(fw_check_same_dtype(plan, 1, 0));
    fw_describe_output(plan, 2, x->dtype, x->rank, x->sizes);
    return fw_check_shape(plan, 1, x);
}

static fw_status infer_backward(fw_plan *plan, const fw_arg *args) {
    const fw_tensor *weight = &plan->tensors[WEIGHT];
    fw_tensor rstd;
    FW_TRY(find_rows(plan, INPUT, WEIGHT, &rstd));
    ((fw_norm *)plan->state)->backward = true;
    FW_TRY(fw_check_same_dtype(plan, GRAD, INPUT));
    FW_TRY(fw_check_shape(plan, GRAD, &plan->tensors[INPUT]));
    FW_TRY(fw_check_dtype(plan, RSTD, 1U << rstd.dtype));
    FW_TRY(fw_check_shape(plan, RSTD, &rstd));
    fw_describe_output(plan, 1, weight->dtype, weight->rank, weight->sizes);
    FW_TRY(fw_apply_output_mask(plan, args, WEIGHT + 1));
    if (fw_is_given(plan, GRAD_WEIGHT) && !fw_is_given(plan, WEIGHT))
        return FW_REFUSE(plan, FW_ERROR_PARAMETER, "`%s` is none, and so has no gradient",
                         "weight");
    return FW_OK;
}

// Which of the call's tensors is one of the engine's operands.
typedef struct {
    int operand, tensor;
} role;

static fw_status arrange(fw_plan *plan, const role *roles, size_t count, fw_view *operands) {
    for (int i = 0; i < FW_NORM_OPERANDS; i++)
        operands[i] = fw_no_operand();
    for (const role *each = roles; each < roles + count; each++)
        FW_TRY(fw_require_contiguous(plan, each->tensor, &operands[each->operand]));
    return FW_OK;
}

static fw_status lower_forward(fw_plan *plan) {
    static const role roles[] = {
        {FW_NORM_INPUT, 0}, {FW_NORM_WEIGHT, 1}, {FW_NORM_RESULT, 2}, {FW_NORM_NEW_RSTD, 3}};
    fw_view operands[FW_NORM_OPERANDS];
    FW_TRY(arrange(plan, roles, FW_COUNT(roles), operands));
    return fw_add_row_norm(plan, operands);
}

// The norm is of the sum as it was rounded, which is what the backward gets.
static fw_status lower_with_residual(fw_plan *plan) {
    static const role roles[] = {
        {FW_NORM_WEIGHT, 2}, {FW_NORM_RESULT, 3}, {FW_NORM_NEW_RSTD, 4}, {FW_NORM_INPUT, 5}};
    const fw_view input = fw_view_of(plan, 0), residual = fw_view_of(plan, 1);
    fw_view operands[FW_NORM_OPERANDS];
    FW_TRY(arrange(plan, roles, FW_COUNT(roles), operands));
    FW_TRY(fw_add_inner(plan, "add.Tensor", FW_ARGS(fw_arg_view(&input), fw_arg_view(&residual)),
                        &operands[FW_NORM_INPUT]));
    return fw_add_row_norm(plan, operands);
}

static fw_status lower_backward(fw_plan *plan) {
    static const role roles[] = {{FW_NORM_GRAD, GRAD},         {FW_NORM_INPUT, INPUT},
                                 {FW_NORM_SPREAD, RSTD},       {FW_NORM_WEIGHT, WEIGHT},
                                 {FW_NORM_RESULT, GRAD_INPUT}, {FW_NORM_GRAD_WEIGHT, GRAD_WEIGHT}};
    fw_view operands[FW_NORM_OPERANDS];
    FW_TRY(arrange(plan, roles, FW_COUNT(roles), operands));
    return fw_add_row_norm(plan, operands);
}

// clang-format off
#define DRIVER(infer_function, lower_function)                                                     \
    {sizeof(fw_norm), .takes_misaligned = true, .dtypes = fw_takes_floats,                         \
     .infer = (infer_function), .lower = (lower_function)}
// clang-format on
static const fw_driver rms_norm = DRIVER(infer_forward, lower_forward),
                       add_rms_norm = DRIVER(infer_with_residual, lower_with_residual),
                       backward = DRIVER(infer_backward, lower_backward);

#include "aten/norm/rms.ops.h"
