// Dtypes, and PyTorch's rules for promoting and casting them.
#pragma once

#include "fatwood/tensor.h"

// The result of a promotion to a dtype that fatwood lacks, such as complex32.
#define FW_NO_DTYPE FW_DTYPE_COUNT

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

// The dtype in which an operator combines these tensors, or FW_NO_DTYPE.
fw_dtype fw_result_dtype(const fw_tensor *tensors, int count, fw_dtype default_dtype);

// Stores `scalar` as one element of a compute dtype. False if it does not fit.
bool fw_convert_scalar(fw_scalar scalar, fw_dtype dtype, void *element);
