#include "base/dtype.h"

size_t fw_dtype_size(fw_dtype dtype) {
    return (size_t)dtype < FW_DTYPE_COUNT ? (size_t)fw_size_of(dtype) : 0;
}

const char *fw_dtype_name(fw_dtype dtype) {
    return fw_traits_of((size_t)dtype < FW_DTYPE_COUNT ? dtype : FW_NO_DTYPE)->name;
}

// The smallest dtype that holds both, except that any float will do for an integer.
static fw_dtype promote(fw_dtype a, fw_dtype b) {
    if (fw_is_integral(a) != fw_is_integral(b))
        return fw_is_integral(a) ? b : a;
    if (fw_holds(a, b) || fw_holds(b, a))
        return fw_holds(a, b) ? a : b;
    fw_dtype best = FW_NO_DTYPE;
    for (fw_dtype each = 0; each < FW_DTYPE_COUNT; each++)
        if (fw_kind_of(each) == fw_max(fw_kind_of(a), fw_kind_of(b)) && fw_holds(each, a) &&
            fw_holds(each, b) && (best == FW_NO_DTYPE || fw_size_of(each) < fw_size_of(best)))
            best = each;
    return best;
}

static fw_dtype complex_of(fw_dtype dtype) {
    return fw_is_half(dtype) ? FW_NO_DTYPE : promote(dtype, FW_COMPLEX64);
}

// A weaker operand has a say only if it is of a higher kind, and leaves floats their precision.
static fw_dtype combine(fw_dtype strong, fw_dtype weak) {
    if (fw_kind_of(weak) <= fw_kind_of(strong))
        return strong;
    return fw_kind_of(strong) == FW_SCALAR_FLOAT ? complex_of(strong) : weak;
}

fw_dtype fw_result_dtype(const fw_tensor *tensors, int count, fw_dtype default_dtype) {
    // Bool gives way to everything, so it also stands for "no such operand".
    fw_dtype ranked = FW_BOOL, rank_zero = FW_BOOL, numbers = FW_BOOL;
    for (const fw_tensor *tensor = tensors; tensor < tensors + count; tensor++) {
        const fw_scalar_kind kind = fw_kind_of(tensor->dtype);
        if (tensor->rank > 0)
            ranked = promote(ranked, tensor->dtype);
        else if (!(tensor->flags & FW_TENSOR_NUMBER))
            rank_zero = promote(rank_zero, tensor->dtype);
        else
            numbers = promote(numbers, kind == FW_SCALAR_COMPLEX ? complex_of(default_dtype)
                                       : kind == FW_SCALAR_FLOAT ? default_dtype
                                                                 : tensor->dtype);
    }
    return combine(ranked, combine(rank_zero, numbers));
}
