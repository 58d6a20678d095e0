// Reading and writing single elements. With a constant dtype each folds to a plain conversion.
#pragma once

#include <math.h>

#include "base/dtype.h"
#include "base/half.h"
#include "base/util.h"

FW_INLINE fw_scalar fw_load_element(fw_dtype dtype, const void *array, int64_t i) {
    switch (dtype) {
    case FW_BOOL: return fw_bool(((const uint8_t *)array)[i] != 0);
    case FW_UINT8: return fw_int(((const uint8_t *)array)[i]);
    case FW_INT8: return fw_int(((const int8_t *)array)[i]);
    case FW_INT16: return fw_int(((const int16_t *)array)[i]);
    case FW_INT32: return fw_int(((const int32_t *)array)[i]);
    case FW_INT64: return fw_int(((const int64_t *)array)[i]);
    case FW_FLOAT16: return fw_float(fw_from_f16(((const fw_loose_half *)array)[i]));
    case FW_BFLOAT16: return fw_float(fw_from_bf16(((const fw_loose_half *)array)[i]));
    case FW_FLOAT32: return fw_float(((const fw_loose_float *)array)[i]);
    case FW_FLOAT64: return fw_float(((const fw_loose_double *)array)[i]);
    case FW_COMPLEX64:
        return fw_complex(((const float *)array)[2 * i], ((const float *)array)[2 * i + 1]);
    default: return fw_complex(((const double *)array)[2 * i], ((const double *)array)[2 * i + 1]);
    }
}

// A float that the integer cannot hold gives its least value, as x86 does for PyTorch.
FW_INLINE int32_t fw_truncate_to_int32(double x) {
    return fabs(x) < 0x1p31 ? (int32_t)x : INT32_MIN;
}
FW_INLINE int64_t fw_truncate_to_int64(double x) {
    return fabs(x) < 0x1p63 ? (int64_t)x : INT64_MIN;
}

// Integers wrap round, and halves are rounded through float32, as in PyTorch.
FW_INLINE void fw_store_element(fw_dtype dtype, void *array, int64_t i, fw_scalar value) {
    const bool whole = value.kind <= FW_SCALAR_INT;
    const int64_t integer = whole || !fw_is_integral(dtype) ? value.integer
                            : dtype == FW_INT64 || dtype == FW_UINT8
                                ? fw_truncate_to_int64(value.real)
                                : fw_truncate_to_int32(value.real);
    const float single = whole ? (float)value.integer : (float)value.real;
    const double wide = whole ? (double)value.integer : value.real;
    switch (dtype) {
    case FW_BOOL:
        ((uint8_t *)array)[i] =
            whole ? integer != 0
                  : wide != 0 || (value.kind == FW_SCALAR_COMPLEX && value.imaginary != 0);
        break;
    case FW_UINT8:
    case FW_INT8: ((uint8_t *)array)[i] = (uint8_t)integer; break;
    case FW_INT16: ((int16_t *)array)[i] = (int16_t)integer; break;
    case FW_INT32: ((int32_t *)array)[i] = (int32_t)integer; break;
    case FW_INT64: ((int64_t *)array)[i] = integer; break;
    case FW_FLOAT16: ((fw_loose_half *)array)[i] = fw_to_f16(single); break;
    case FW_BFLOAT16: ((fw_loose_half *)array)[i] = fw_to_bf16(single); break;
    case FW_FLOAT32: ((fw_loose_float *)array)[i] = single; break;
    case FW_FLOAT64: ((fw_loose_double *)array)[i] = wide; break;
    case FW_COMPLEX64:
        ((float *)array)[2 * i] = single;
        ((float *)array)[2 * i + 1] = (float)value.imaginary;
        break;
    default: ((double *)array)[2 * i] = wide; ((double *)array)[2 * i + 1] = value.imaginary;
    }
}

// The same for the float dtypes alone, which is small enough to inline for any of them.
static inline double fw_load_float(fw_dtype dtype, const void *array, int64_t i) {
    return (dtype == FW_FLOAT32    ? fw_load_element(FW_FLOAT32, array, i)
            : dtype == FW_FLOAT64  ? fw_load_element(FW_FLOAT64, array, i)
            : dtype == FW_BFLOAT16 ? fw_load_element(FW_BFLOAT16, array, i)
                                   : fw_load_element(FW_FLOAT16, array, i))
        .real;
}

static inline void fw_store_float(fw_dtype dtype, void *array, int64_t i, double value) {
    if (dtype == FW_FLOAT32)
        fw_store_element(FW_FLOAT32, array, i, fw_float(value));
    else if (dtype == FW_FLOAT64)
        fw_store_element(FW_FLOAT64, array, i, fw_float(value));
    else if (dtype == FW_BFLOAT16)
        fw_store_element(FW_BFLOAT16, array, i, fw_float(value));
    else
        fw_store_element(FW_FLOAT16, array, i, fw_float(value));
}
