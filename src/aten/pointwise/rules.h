// How an operator's arguments become a call of a formula.
#pragma once

#include "aten/arguments.h"
#include "base/layout.h"
#include "engines/map/map.h"

// The traits of an operator, in the bits above those of its formula. Without any, its inputs
// promote to one dtype, the result follows their strides, and a given output may have any dtype
// that the result can be cast to.
enum {
    BOOLS = 1 << 16,          // It takes bools too.
    TO_FLOAT = 1 << 17,       // Integers and bools give the default dtype.
    KEEPS_INTEGERS = 1 << 18, // It leaves them as they are.
    NO_CAST = 1 << 19,        // A given output must have the result's dtype.
    SAME_DTYPES = 1 << 20,    // So must the inputs.
    DTYPE_OF_SELF = 1 << 21,
    LIKE_SELF = 1 << 22, // The result has the dtype, shape and layout of the first argument.
    CONTIGUOUS = 1 << 23,
    SWAPS = 1 << 24,             // The formula takes the first two tensors in the other order.
    UNCHECKED_SCALARS = 1 << 25, // One that is too large becomes infinite, and is not refused.
    LAST_SCALES = 1 << 26, // The last argument is the one scalar, and its value decides nothing.
    NOT_COMPLEX = 1 << 27,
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
    unsigned traits;
    fw_adapter *adapt;
} fw_pointwise_rules;

fw_adapter fw_adapt_add, fw_adapt_sub, fw_adapt_scaling, fw_adapt_division,
    fw_adapt_rounded_division, fw_adapt_power, fw_adapt_lerp, fw_adapt_addcdiv, fw_adapt_decimals,
    fw_adapt_bounds, fw_adapt_clamp, fw_adapt_nan_to_num, fw_adapt_logit, fw_adapt_bitwise_not,
    fw_adapt_copy, fw_adapt_fill, fw_adapt_leaky_relu_backward, fw_adapt_elu_backward,
    fw_adapt_gelu, fw_adapt_softshrink, fw_adapt_binary_entropy, fw_adapt_parts;

// The call once it is checked.
typedef struct {
    fw_formula formula, guard;
    fw_dtype dtype; // Inputs are cast to it, and the result is rounded to it.
    uint8_t sources[FW_MAX_ELEMENTWISE_INPUTS]; // The tensors that the formula takes.
    fw_scalar scalars[FW_MAX_SCALARS];          // Rounded to `scalar_dtype`.
    fw_dtype scalar_dtype;
    int first_scalar;  // A tensor whose one element replaces it when the call runs, or -1.
    bool checks_first; // That element may not fit, and must.
    fw_map map;
} fw_pointwise_state;

// Gives `result` the shape that the inputs broadcast to. Of the traits, LIKE_SELF matters.
fw_status fw_broadcast_inputs(const fw_plan *plan, unsigned traits, fw_tensor *result);

fw_status fw_pointwise_infer(fw_plan *plan, const fw_arg *args);
fw_status fw_pointwise_lower(fw_plan *plan);

// `inputs` has a value for each of the call's tensors that the formula takes.
fw_value *fw_apply_to_inputs(const fw_pointwise_state *state, fw_chain *chain, fw_formula formula,
                             fw_value *const *inputs);

// These two are for a pointwise call that has been inferred. The first operands are its inputs.
fw_value *fw_apply_to_call(const fw_plan *plan, fw_chain *chain, fw_formula formula);
fw_status fw_make_guard(fw_plan *plan, int operand_count, int shape, fw_map **guard);
void fw_pointwise_conform(const fw_plan *plan, int tensor, fw_tensor *wanted);
