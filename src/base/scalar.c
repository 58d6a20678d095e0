// Scalars as single elements of any dtype.
#include <math.h>

#include "base/element.h"

fw_scalar fw_load_scalar(fw_dtype dtype, const void *element) {
    return fw_load_element(dtype, element, 0);
}

void fw_store_scalar(fw_dtype dtype, void *element, fw_scalar value) {
    fw_store_element(dtype, element, 0, value);
}

static bool fits_float(double value, fw_dtype dtype) {
    return !isfinite(value) || fabs(value) <= fw_largest_float(dtype);
}

static bool fits_integer(fw_scalar scalar, fw_dtype dtype) {
    const fw_dtype_traits *traits = fw_traits_of(dtype);
    const int64_t most = INT64_MAX >> (63 - traits->digits);
    const int64_t least = traits->is_signed ? -most - 1 : 0;
    if (scalar.kind >= FW_SCALAR_FLOAT)
        return scalar.real >= (double)least && scalar.real < (double)most + 1;
    // PyTorch lets a negative int wrap round into uint8, so that a - b can be a + -b.
    return scalar.integer <= most && scalar.integer >= (traits->is_signed ? least : -most);
}

bool fw_convert_scalar(fw_scalar scalar, fw_dtype dtype, void *element) {
    if (scalar.kind != FW_SCALAR_COMPLEX)
        scalar.imaginary = 0;
    if (isnan(scalar.real))
        scalar.real = NAN; // With no payload, on which store_result() relies.
    fw_store_scalar(dtype, element, scalar);
    switch (fw_kind_of(dtype)) {
    case FW_SCALAR_BOOL: return true;
    case FW_SCALAR_INT: return scalar.imaginary == 0 && fits_integer(scalar, dtype);
    case FW_SCALAR_FLOAT: return scalar.imaginary == 0 && fits_float(fw_real_part(scalar), dtype);
    default: return fits_float(fw_real_part(scalar), dtype) && fits_float(scalar.imaginary, dtype);
    }
}
