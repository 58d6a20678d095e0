// The calls on which PyTorch's kernels are faster. The binding asks before it launches one. A C
// program has no PyTorch to turn to, and so gets the kernels all the same.
#include "runtime.h"

FW_API bool fatwood_torch_is_faster(const fw_device_node *node);

enum {
    HALVES = 1 << FW_FLOAT16 | 1 << FW_BFLOAT16,
    SINGLE = 1 << FW_FLOAT32,
    DOUBLE = 1 << FW_FLOAT64,
};

// PyTorch's formulas use the GPU's approximate instructions, and the CPU's cannot. In these dtypes
// an H100 then takes longer over the arithmetic than over the memory. So it does for nearly every
// costly formula on halves, of which the memory brings twice as many.
static const unsigned slower[FW_FORMULA_COUNT] = {
    [FW_FORMULA(arc_cosine, 1, 0)] = DOUBLE,
    [FW_FORMULA(arc_sine, 1, 0)] = DOUBLE,
    [FW_FORMULA(complementary_error_function, 1, 0)] = SINGLE | DOUBLE,
    [FW_FORMULA(divide_floored, 2, 0)] = SINGLE,
    [FW_FORMULA(gelu, 1, 0)] = SINGLE | DOUBLE,
    [FW_FORMULA(gelu_backward, 2, 0)] = SINGLE | DOUBLE,
    [FW_FORMULA(gelu_tanh, 1, 0)] = DOUBLE,
    [FW_FORMULA(hyperbolic_sine, 1, 0)] = DOUBLE,
    [FW_FORMULA(inverse_error_function, 1, 0)] = SINGLE | DOUBLE,
    [FW_FORMULA(inverse_hyperbolic_cosine, 1, 0)] = SINGLE | DOUBLE,
    [FW_FORMULA(inverse_hyperbolic_sine, 1, 0)] = SINGLE | DOUBLE,
    [FW_FORMULA(inverse_hyperbolic_tangent, 1, 0)] = SINGLE | DOUBLE,
    [FW_FORMULA(logaddexp, 2, 0)] = SINGLE | DOUBLE,
    [FW_FORMULA(logaddexp2, 2, 0)] = SINGLE | DOUBLE,
    [FW_FORMULA(logarithm, 1, 0)] = DOUBLE,
    [FW_FORMULA(logarithm_of_one_plus, 1, 0)] = SINGLE | DOUBLE,
    [FW_FORMULA(logit, 1, 1)] = SINGLE | DOUBLE,
    [FW_FORMULA(normalised_sinc, 1, 0)] = DOUBLE,
    [FW_FORMULA(power, 1, 1)] = SINGLE | DOUBLE,
    [FW_FORMULA(power, 2, 0)] = SINGLE | DOUBLE,
    [FW_FORMULA(sigmoid, 1, 0)] = DOUBLE,
    [FW_FORMULA(silu, 1, 0)] = DOUBLE,
    [FW_FORMULA(softplus, 1, 2)] = SINGLE | DOUBLE,
    [FW_FORMULA(tangent, 1, 0)] = DOUBLE,
};

// The layout has no say, so that it does not change a result's bits.
bool fatwood_torch_is_faster(const fw_device_node *node) {
    const fw_formula_node *own = &node->as.formula;
    return node->kind == FW_NODE_FORMULA &&
           (slower[own->formula] | (own->traits & COSTLY ? HALVES : 0)) >> own->dtype & 1;
}
