// The conditions and choices that single operators add.
#include "aten/pointwise/rules.h"

#include <math.h>

// Most adapters need only some of their arguments.
#define ADAPTER(name)                                                                              \
    fw_status fw_adapt_##name(__attribute__((unused)) fw_plan *plan,                               \
                              __attribute__((unused)) const fw_arg *args,                          \
                              __attribute__((unused)) fw_pointwise_call *call)

static fw_status check_alpha(const fw_plan *plan, const fw_pointwise_call *call) {
    const fw_scalar_kind kind = call->scalars[0].kind;
    const bool suits = kind == FW_SCALAR_BOOL
                           ? call->dtype == FW_BOOL
                           : kind == FW_SCALAR_INT || kind <= fw_kind_of(call->dtype);
    return suits ? FW_OK
                 : FW_REFUSE(plan, FW_ERROR_TYPE, "`alpha` is a kind of number that %s cannot take",
                             fw_dtype_name(call->dtype));
}

ADAPTER(add) {
    if (call->dtype == FW_BOOL)
        call->formula = FW_FORMULA(add_bools, 2, 1);
    return check_alpha(plan, call);
}

ADAPTER(sub) {
    FW_TRY(fw_check_dtype(plan, 0, ~FW_BOOLS));
    FW_TRY(fw_check_dtype(plan, 1, ~FW_BOOLS));
    fw_scalar *alpha = &call->scalars[0];
    *alpha = (fw_scalar){alpha->kind, (int64_t) - (uint64_t)alpha->integer, -alpha->real,
                         -alpha->imaginary};
    return check_alpha(plan, call);
}

// A half is multiplied or divided by a lone number as that is, and not as it would be rounded.
ADAPTER(scaling) {
    static const fw_formula pairs[][2] = {
        {FW_FORMULA(multiply, 2, 0), FW_FORMULA(multiply, 1, 1)},
        {FW_FORMULA(divide, 2, 0), FW_FORMULA(divide, 1, 1)},
        {FW_FORMULA(divide_truncated, 2, 0), FW_FORMULA(divide_truncated, 1, 1)},
        {FW_FORMULA(divide_floored, 2, 0), FW_FORMULA(divide_floored, 1, 1)}};
    if (!fw_is_half(call->dtype) || plan->tensors[1].rank > 0)
        return FW_OK;
    call->traits |= UNCHECKED_SCALARS;
    for (size_t i = 0; i < FW_COUNT(pairs); i++)
        if (call->formula == pairs[i][0])
            call->formula = pairs[i][1];
    return FW_OK;
}

ADAPTER(division) {
    if (fw_is_integral(call->dtype))
        call->guard = FW_FORMULA(has_zero_divisor, 2, 0);
    return fw_adapt_scaling(plan, args, call);
}

ADAPTER(rounded_division) {
    if (args[2].kind == FW_ARG_NONE) {
        call->formula = FW_FORMULA(divide, 2, 0);
        call->dtype = fw_is_integral(call->dtype) ? plan->context->default_dtype : call->dtype;
    } else if (fw_text_is(&args[2], "floor")) {
        call->formula = FW_FORMULA(divide_floored, 2, 0);
    } else if (!fw_text_is(&args[2], "trunc")) {
        return FW_REFUSE(plan, FW_ERROR_VALUE, "`rounding_mode` must be %s",
                         "none, \"trunc\" or \"floor\"");
    }
    return fw_adapt_division(plan, args, call);
}

// PyTorch's shortcuts, which differ from pow() at -0 and -infinity.
ADAPTER(power) {
    static const struct {
        double exponent;
        fw_formula formula;
    } shortcuts[] = {{2, FW_FORMULA(square, 1, 0)},
                     {1, FW_FORMULA(identity, 1, 0)},
                     {3, FW_FORMULA(cube, 1, 0)},
                     {0.5, FW_FORMULA(square_root, 1, 0)},
                     {-0.5, FW_FORMULA(reciprocal_root, 1, 0)},
                     {-1, FW_FORMULA(reciprocal, 1, 0)},
                     {-2, FW_FORMULA(reciprocal_square, 1, 0)}};
    const double exponent = fw_real_part(args[1].as.scalar);
    const bool integral = fw_is_integral(call->dtype);
    if (integral && exponent < 0)
        return FW_REFUSE(plan, FW_ERROR_VALUE,
                         "`exponent` is %g, but integers have no negative powers", exponent);
    if (call->dtype == FW_BOOL)
        call->dtypes |= FW_BOOLS;
    // It takes no roots of float16.
    for (size_t i = 0; i < (integral                    ? 2
                            : call->dtype == FW_FLOAT16 ? 3
                                                        : FW_COUNT(shortcuts));
         i++)
        if (exponent == shortcuts[i].exponent)
            call->formula = shortcuts[i].formula;
    // The exponent is used as it is, but must be one that the dtype could hold.
    double unused[2];
    return fw_convert_scalar(args[1].as.scalar, call->dtype, unused)
               ? FW_OK
               : fw_refuse_scalar(plan, "exponent", call->dtype);
}

// Only a weight that is a scalar or has rank 0 lets dtypes differ at all.
ADAPTER(lerp) {
    if (plan->input_count == 3 && plan->tensors[2].rank > 0)
        call->traits |= SAME_DTYPES;
    return fw_check_same_dtype(plan, 1, 0);
}

ADAPTER(addcdiv) {
    const fw_dtype above = plan->tensors[1].dtype, below = plan->tensors[2].dtype;
    if (fw_is_integral(above) && fw_is_integral(below))
        return FW_REFUSE(plan, FW_ERROR_TYPE,
                         "`tensor1` is %s and `tensor2` is %s, but integer division is not allowed",
                         fw_dtype_name(above), fw_dtype_name(below));
    return FW_OK;
}

ADAPTER(decimals) {
    const double decimals = fw_real_part(call->scalars[0]);

    call->traits |= UNCHECKED_SCALARS;
    call->scalars[0] = fw_float(pow(10, fmax(decimals, 0)));
    call->scalars[1] = fw_float(pow(10, fmax(-decimals, 0)));
    return FW_OK;
}

// From PyTorch 2.16, a bound that no integer of the dtype passes has no effect. Before, a negative
// one wraps round in uint8, or raises.
ADAPTER(bounds) {
    if (fw_kind_of(call->dtype) != FW_SCALAR_INT || call->dtype == FW_INT64)
        return FW_OK;
    const int64_t values = INT64_C(1) << 8 * fw_size_of(call->dtype),
                  least = call->dtype == FW_UINT8 ? 0 : -values / 2, most = least + values - 1;
    for (int i = 1; i < plan->overload->parameter_count; i++) {
        const fw_parameter *parameter = &plan->overload->op->parameters[i];
        const double bound = args[i].kind == FW_ARG_SCALAR ? fw_real_part(args[i].as.scalar) : 0;
        if (!(bound < (double)least || bound > (double)most))
            continue;
        const bool lower = strncmp(parameter->name, "min", 3) == 0;
        if (lower != (bound < 0) || plan->context->torch_release < 216 || fabs(bound) > 0x1p62)
            return fw_refuse_scalar(plan, parameter->name, call->dtype);
        call->scalars[i - 1] = fw_int(lower ? least : most);
        if (parameter->operand)
            fw_store_scalar(plan->tensors[i].dtype, plan->origins[i].fixed, call->scalars[i - 1]);
    }
    return FW_OK;
}

ADAPTER(clamp) {
    const bool low = fw_is_given(plan, 1), high = fw_is_given(plan, 2),
               scalars = call->formula == FW_FORMULA(clamp, 1, 2);
    if (!low && !high)
        return FW_REFUSE(plan, FW_ERROR_PARAMETER, "`min` and `max` are both %s", "none");
    if (!high)
        call->formula = scalars ? FW_FORMULA(maximum, 1, 1) : FW_FORMULA(maximum, 2, 0);
    if (!low)
        call->formula = scalars ? FW_FORMULA(minimum, 1, 1) : FW_FORMULA(minimum, 2, 0);
    if (!scalars && low != high)
        call->dtypes |= FW_BOOLS;
    return fw_adapt_bounds(plan, args, call);
}

ADAPTER(nan_to_num) {
    const double most = fw_largest_float(call->dtype), usual[] = {0, most, -most};
    call->traits |= UNCHECKED_SCALARS;
    for (int i = 0; i < 3; i++)
        if (args[1 + i].kind == FW_ARG_NONE)
            call->scalars[i] = fw_float(usual[i]);
    return FW_OK;
}

// Without a positive `eps`, the backward is NaN outside [0, 1].
ADAPTER(logit) {
    const bool backward = plan->input_count == 2;
    const bool clamps =
        args[plan->input_count].kind != FW_ARG_NONE && fw_real_part(call->scalars[0]) >= 0;
    if (!clamps)
        call->scalars[0] = fw_float(backward ? 0 : NAN);
    call->scalars[1] = fw_float(clamps ? 0 : NAN);
    return FW_OK;
}

ADAPTER(bitwise_not) {
    if (call->dtype == FW_BOOL)
        call->formula = FW_FORMULA(logical_not, 1, 0);
    return FW_OK;
}

ADAPTER(copy) {
    const fw_dtype from = plan->tensors[1].dtype;
    // A comparison casts to bool quickest, and also makes a byte other than 0 and 1 a proper one.
    if (call->dtype == FW_BOOL && fw_kind_of(from) != FW_SCALAR_COMPLEX) {
        call->formula = FW_FORMULA(is_nonzero, 1, 0);
        call->dtype = from;
    }
    if (fw_kind_of(from) == FW_SCALAR_COMPLEX && fw_kind_of(call->dtype) != FW_SCALAR_COMPLEX)
        fw_leave_to_torch(&plan->context->verdict, FW_DROPS_IMAGINARY_PART);
    return FW_OK;
}

ADAPTER(fill) {
    FW_TRY(fw_check_rank(plan, 1, 0, 0));
    double unused[2];
    plan->overlap = FW_READS_COPIES;
    if (args[1].kind == FW_ARG_TENSOR)
        return fw_adapt_copy(plan, args, call);
    return fw_convert_scalar(args[1].as.scalar, call->dtype, unused)
               ? FW_OK
               : fw_refuse_scalar(plan, "value", call->dtype);
}

// A result tells its input's sign only if the slope is not negative.
static fw_status check_invertible(const fw_plan *plan, const char *name, fw_scalar slope,
                                  fw_scalar is_result) {
    if (is_result.integer && fw_real_part(slope) < 0)
        return FW_REFUSE(plan, FW_ERROR_VALUE,
                         "`%s` is negative, so the backward needs the input and not the result",
                         name);
    return FW_OK;
}

ADAPTER(leaky_relu_backward) {
    return check_invertible(plan, "negative_slope", call->scalars[0], call->scalars[1]);
}

ADAPTER(elu_backward) {
    if (call->scalars[3].integer)
        call->formula = FW_FORMULA(elu_result_backward, 2, 3);
    return check_invertible(plan, "alpha", call->scalars[0], call->scalars[3]);
}

ADAPTER(gelu) {
    const fw_arg *approximate = &args[plan->input_count];
    if (fw_text_is(approximate, "tanh"))
        call->formula = plan->input_count == 1 ? FW_FORMULA(gelu_tanh, 1, 0)
                                               : FW_FORMULA(gelu_tanh_backward, 2, 0);
    else if (!fw_text_is(approximate, "none"))
        return FW_REFUSE(plan, FW_ERROR_VALUE, "`approximate` must be %s", "\"none\" or \"tanh\"");
    return FW_OK;
}

ADAPTER(softshrink) {
    const double lambd = fw_real_part(call->scalars[0]);
    return lambd >= 0 && lambd <= fw_largest_float(call->dtype)
               ? FW_OK
               : FW_REFUSE(plan, FW_ERROR_VALUE, "`lambd` is %g, which is negative or too large",
                           lambd);
}

ADAPTER(binary_entropy) {
    call->guard = FW_FORMULA(is_no_probability, 2, 0);
    return FW_OK;
}

ADAPTER(parts) {
    FW_TRY(fw_check_dtype(plan, 0, FW_FULL_FLOATS));
    call->dtype = call->dtype == FW_FLOAT32 ? FW_COMPLEX64 : FW_COMPLEX128;
    return FW_OK;
}
