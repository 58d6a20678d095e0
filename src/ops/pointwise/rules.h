// How an operator's arguments become a call of a formula.
#pragma once

#include "core/arguments.h"
#include "ops/pointwise/loops.h"

// The traits of an operator. Without any, its inputs promote to one dtype, the result follows their
// strides, and a given output may have any dtype that the result can be cast to.
enum {
    BOOLS = 1 << 8,           // It takes bools too.
    TO_FLOAT = 1 << 9,        // Integers and bools give the default dtype.
    KEEPS_INTEGERS = 1 << 10, // It leaves them as they are.
    NO_CAST = 1 << 11,        // A given output must have the result's dtype.
    SAME_DTYPES = 1 << 12,    // So must the inputs.
    DTYPE_OF_SELF = 1 << 13,
    LIKE_SELF = 1 << 14, // The result has the dtype, shape and layout of the first argument.
    CONTIGUOUS = 1 << 15,
    SWAPS = 1 << 16,             // The formula takes the first two tensors in the other order.
    ROUNDS_SCALARS = 1 << 17,    // To the dtype, and not just to the compute dtype.
    UNCHECKED_SCALARS = 1 << 18, // One that is too large becomes infinite, and is not refused.

    ELEMENTARY = TO_FLOAT | COSTLY,
    PREDICATE = GIVES_BOOL | BOOLS,
};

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
