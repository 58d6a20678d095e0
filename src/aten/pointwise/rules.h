// How an operator's arguments become a call of a formula.
#pragma once

#include "aten/arguments.h"
#include "engines/map/pointwise.h"

typedef struct {
    fw_formula formula;
    fw_formula guard; // One that looks for invalid input first.
    unsigned traits, dtypes;
    fw_dtype dtype; // What the inputs promote to.
    fw_scalar scalars[FW_MAX_SCALARS + 1];
} fw_pointwise_call;

// Checks an operator's own conditions, and may change anything in the call.
typedef fw_status fw_adapter(fw_plan *plan, const fw_arg *args, fw_pointwise_call *call);

typedef struct {
    fw_formula formula;
    unsigned traits, dtypes;
    fw_adapter *adapt;
} fw_pointwise_rules;

fw_adapter fw_adapt_add, fw_adapt_sub, fw_adapt_scaling, fw_adapt_division,
    fw_adapt_rounded_division, fw_adapt_power, fw_adapt_lerp, fw_adapt_addcdiv, fw_adapt_decimals,
    fw_adapt_bounds, fw_adapt_clamp, fw_adapt_nan_to_num, fw_adapt_logit, fw_adapt_bitwise_not,
    fw_adapt_copy, fw_adapt_fill, fw_adapt_leaky_relu_backward, fw_adapt_elu_backward,
    fw_adapt_gelu, fw_adapt_softshrink, fw_adapt_binary_entropy;

typedef struct {
    int tensors, scalars;
    unsigned traits;
} fw_formula_shape;

extern const fw_formula_shape fw_formula_shapes[FW_FORMULA_COUNT];

fw_status fw_pointwise_infer(fw_plan *plan, const fw_arg *args);
fw_status fw_pointwise_lower(fw_plan *plan);
void fw_pointwise_conform(const fw_plan *plan, int tensor, fw_tensor *wanted);
