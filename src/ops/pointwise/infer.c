// The result of a pointwise operator, and the loop that computes it.
#include "core/dtype.h"
#include "core/tier.h"
#include "core/util.h"
#include "ops/pointwise/pointwise.h"

FW_DECLARE_VARIANTS(fw_pointwise_loops, fw_pointwise, u8)
FW_DECLARE_VARIANTS(fw_pointwise_loops, fw_pointwise, i8)
FW_DECLARE_VARIANTS(fw_pointwise_loops, fw_pointwise, i16)
FW_DECLARE_VARIANTS(fw_pointwise_loops, fw_pointwise, i32)
FW_DECLARE_VARIANTS(fw_pointwise_loops, fw_pointwise, i64)
FW_DECLARE_VARIANTS(fw_pointwise_loops, fw_pointwise, f32)
FW_DECLARE_VARIANTS(fw_pointwise_loops, fw_pointwise, f64)
extern const fw_pointwise_loops fw_pointwise_portable_c64, fw_pointwise_portable_c128;

static const fw_pointwise_loops *const variants[FW_DTYPE_COUNT][FW_TIER_COUNT] = {
    [FW_UINT8] = FW_VARIANTS(fw_pointwise, u8),
    [FW_INT8] = FW_VARIANTS(fw_pointwise, i8),
    [FW_INT16] = FW_VARIANTS(fw_pointwise, i16),
    [FW_INT32] = FW_VARIANTS(fw_pointwise, i32),
    [FW_INT64] = FW_VARIANTS(fw_pointwise, i64),
    [FW_FLOAT32] = FW_VARIANTS(fw_pointwise, f32),
    [FW_FLOAT64] = FW_VARIANTS(fw_pointwise, f64),
    [FW_COMPLEX64] = {[FW_TIER_PORTABLE] = &fw_pointwise_portable_c64},
    [FW_COMPLEX128] = {[FW_TIER_PORTABLE] = &fw_pointwise_portable_c128},
};

static fw_status broadcast_inputs(const fw_plan *plan, fw_tensor *result) {
    result->rank = 0;
    for (int i = 0; i < plan->input_count; i++)
        if (!fw_broadcast(result, &plan->tensors[i]))
            return FW_REFUSE(plan, FW_ERROR_PARAMETER,
                             "`%s` has shape %s, which does not broadcast with %s",
                             plan->tensor_names[i], fw_show_shape(&plan->tensors[i]).text,
                             fw_show_shape(result).text);
    return FW_OK;
}

static fw_status choose_loop(fw_plan *plan, const fw_pointwise_rules *rules,
                             fw_pointwise_state *state) {
    state->dtype = fw_result_dtype(plan->tensors, plan->input_count, plan->default_dtype);
    if (state->dtype == FW_NO_DTYPE)
        return FW_REFUSE(plan, FW_ERROR_NOT_SUPPORTED, "the inputs promote to %s",
                         "a complex half");
    if (rules->integers_to_float && fw_is_integral(state->dtype))
        state->dtype = plan->default_dtype;
    const fw_pointwise_loops *const *tiers = variants[fw_compute_dtype(state->dtype)];
    if (!tiers[plan->tier])
        plan->tier = FW_TIER_PORTABLE;
    const fw_pointwise_loops *variant = tiers[plan->tier];
    if (!variant || !variant->loops[rules->index]) {
        const fw_status status =
            fw_is_integral(state->dtype) ? FW_ERROR_TYPE : FW_ERROR_NOT_SUPPORTED;
        return FW_REFUSE(plan, status, "no kernel for `%s` and any other inputs as %s",
                         plan->tensor_names[0], fw_dtype_name(state->dtype));
    }
    state->loop = variant->loops[rules->index];
    state->block_shift = variant->block_shift;
    return FW_OK;
}

static fw_status convert_scalars(const fw_plan *plan, const fw_arg *args,
                                 fw_pointwise_state *state) {
    const fw_dtype compute = fw_compute_dtype(state->dtype);
    char *next = (char *)state->scalars;
    for (int i = 0; i < plan->overload->parameter_count; i++) {
        if (args[i].kind != FW_ARG_SCALAR)
            continue;
        if (!fw_convert_scalar(args[i].as.scalar, compute, next))
            return FW_REFUSE(plan, FW_ERROR_VALUE, "`%s` does not fit in %s",
                             plan->overload->op->parameters[i].name, fw_dtype_name(compute));
        next += fw_size_of(compute);
    }
    return FW_OK;
}

fw_status fw_pointwise_infer(fw_plan *plan, const fw_arg *args) {
    const fw_pointwise_rules *rules = plan->overload->op->details;
    fw_pointwise_state *state = plan->state;
    fw_tensor *result = &plan->tensors[plan->input_count];
    plan->casts_outputs = true;
    if (rules->check)
        FW_TRY(rules->check(plan));
    FW_TRY(broadcast_inputs(plan, result));
    FW_TRY(choose_loop(plan, rules, state));
    FW_TRY(convert_scalars(plan, args, state));
    result->dtype = state->dtype;
    fw_set_elementwise_strides(result, plan->tensors, plan->input_count);
    return FW_OK;
}
