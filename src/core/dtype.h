// Dtypes, and PyTorch's rules for promoting and casting them.
#pragma once

#include "fatwood/tensor.h"

// The result of a promotion to a dtype that fatwood lacks, such as complex32.
#define FW_NO_DTYPE FW_DTYPE_COUNT

// Sets of dtypes.
enum {
    FW_BOOLS = 1 << FW_BOOL,
    FW_INTEGERS = 1 << FW_UINT8 | 1 << FW_INT8 | 1 << FW_INT16 | 1 << FW_INT32 | 1 << FW_INT64,
    FW_FLOATS = 1 << FW_FLOAT16 | 1 << FW_BFLOAT16 | 1 << FW_FLOAT32 | 1 << FW_FLOAT64,
    FW_COMPLEXES = 1 << FW_COMPLEX64 | 1 << FW_COMPLEX128,
    FW_REALS = FW_BOOLS | FW_INTEGERS | FW_FLOATS,
    FW_ANY_DTYPE = FW_REALS | FW_COMPLEXES,
};

static inline int64_t fw_size_of(fw_dtype dtype) {
    static const uint8_t sizes[FW_DTYPE_COUNT] = {1, 1, 1, 2, 4, 8, 2, 2, 4, 8, 8, 16};
    return sizes[dtype];
}

// Promotion and casting go up this ladder and never down.
static inline fw_scalar_kind fw_kind_of(fw_dtype dtype) {
    return dtype >= FW_COMPLEX64 ? FW_SCALAR_COMPLEX
           : dtype >= FW_FLOAT16 ? FW_SCALAR_FLOAT
           : dtype >= FW_UINT8   ? FW_SCALAR_INT
                                 : FW_SCALAR_BOOL;
}

static inline bool fw_is_integral(fw_dtype dtype) { return fw_kind_of(dtype) <= FW_SCALAR_INT; }
static inline bool fw_is_half(fw_dtype dtype) {
    return dtype == FW_FLOAT16 || dtype == FW_BFLOAT16;
}

// Halves are only stored; arithmetic on them is in float32.
static inline fw_dtype fw_compute_dtype(fw_dtype dtype) {
    return fw_is_half(dtype) ? FW_FLOAT32 : dtype;
}

// Whether a result of dtype `from` may be written to an output of dtype `to`.
static inline bool fw_can_cast(fw_dtype from, fw_dtype to) {
    return fw_kind_of(from) <= fw_kind_of(to);
}

static inline double fw_real_part(fw_scalar scalar) {
    return scalar.kind <= FW_SCALAR_INT ? (double)scalar.integer : scalar.real;
}

// The dtype in which an operator combines these tensors, or FW_NO_DTYPE.
fw_dtype fw_result_dtype(const fw_tensor *tensors, int count, fw_dtype default_dtype);

double fw_largest_float(fw_dtype dtype);

// One element of any dtype.
fw_scalar fw_load_scalar(fw_dtype dtype, const void *element);
void fw_store_scalar(fw_dtype dtype, void *element, fw_scalar value);

// Stores `scalar` as one element of `dtype`, and says whether it fitted.
bool fw_convert_scalar(fw_scalar scalar, fw_dtype dtype, void *element);
