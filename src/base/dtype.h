// Dtypes, and PyTorch's rules for promoting and casting them.
#pragma once

#include <float.h>

#include "base/util.h"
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

typedef struct {
    const char *name;
    uint8_t size;
    uint8_t kind;   // An fw_scalar_kind. Promotion and casting go up those and never down.
    uint8_t digits; // Binary ones, without the sign. For a complex, those of each part.
    bool is_signed;
    double largest; // Finite value of a float or complex.
} fw_dtype_traits;

FW_INLINE const fw_dtype_traits *fw_traits_of(fw_dtype dtype) {
    static const fw_dtype_traits traits[] = {
        [FW_BOOL] = {"bool", 1, FW_SCALAR_BOOL, 1, false, 0},
        [FW_UINT8] = {"uint8", 1, FW_SCALAR_INT, 8, false, 0},
        [FW_INT8] = {"int8", 1, FW_SCALAR_INT, 7, true, 0},
        [FW_INT16] = {"int16", 2, FW_SCALAR_INT, 15, true, 0},
        [FW_INT32] = {"int32", 4, FW_SCALAR_INT, 31, true, 0},
        [FW_INT64] = {"int64", 8, FW_SCALAR_INT, 63, true, 0},
        [FW_FLOAT16] = {"float16", 2, FW_SCALAR_FLOAT, 11, true, 65504},
        [FW_BFLOAT16] = {"bfloat16", 2, FW_SCALAR_FLOAT, 8, true, 0x1.fep127},
        [FW_FLOAT32] = {"float32", 4, FW_SCALAR_FLOAT, 24, true, FLT_MAX},
        [FW_FLOAT64] = {"float64", 8, FW_SCALAR_FLOAT, 53, true, DBL_MAX},
        [FW_COMPLEX64] = {"complex64", 8, FW_SCALAR_COMPLEX, 24, true, FLT_MAX},
        [FW_COMPLEX128] = {"complex128", 16, FW_SCALAR_COMPLEX, 53, true, DBL_MAX},
        // No dtype holds this one, so it promotes only to itself.
        [FW_NO_DTYPE] = {"unknown", 0, FW_SCALAR_COMPLEX, UINT8_MAX, true, 0},
    };
    return &traits[dtype];
}

FW_INLINE int64_t fw_size_of(fw_dtype dtype) { return fw_traits_of(dtype)->size; }
FW_INLINE fw_scalar_kind fw_kind_of(fw_dtype dtype) {
    return (fw_scalar_kind)fw_traits_of(dtype)->kind;
}
static inline double fw_largest_float(fw_dtype dtype) { return fw_traits_of(dtype)->largest; }

// Whether `wide` has every value of `narrow`. Both are integral, or neither is.
FW_INLINE bool fw_holds(fw_dtype wide, fw_dtype narrow) {
    const fw_dtype_traits *a = fw_traits_of(wide), *b = fw_traits_of(narrow);
    return a->kind >= b->kind && a->digits >= b->digits && a->largest >= b->largest &&
           a->is_signed >= b->is_signed;
}

static inline bool fw_is_integral(fw_dtype dtype) { return fw_kind_of(dtype) <= FW_SCALAR_INT; }
static inline bool fw_is_half(fw_dtype dtype) {
    return dtype == FW_FLOAT16 || dtype == FW_BFLOAT16;
}

// Halves are only stored; arithmetic on them is in float32.
static inline fw_dtype fw_compute_dtype(fw_dtype dtype) {
    return fw_is_half(dtype) ? FW_FLOAT32 : dtype;
}

// That of a complex number's parts. A real dtype is its own.
static inline fw_dtype fw_part_dtype(fw_dtype dtype) {
    if (fw_kind_of(dtype) != FW_SCALAR_COMPLEX)
        return dtype;
    return dtype == FW_COMPLEX64 ? FW_FLOAT32 : FW_FLOAT64;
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

// One element of any dtype.
fw_scalar fw_load_scalar(fw_dtype dtype, const void *element);
void fw_store_scalar(fw_dtype dtype, void *element, fw_scalar value);

// Stores `scalar` as one element of `dtype`, and says whether it fitted.
bool fw_convert_scalar(fw_scalar scalar, fw_dtype dtype, void *element);

// The dtype that holds any scalar of this kind.
static inline fw_dtype fw_widest_dtype(fw_scalar_kind kind) {
    static const fw_dtype dtypes[] = {FW_BOOL, FW_INT64, FW_FLOAT64, FW_COMPLEX128};
    return dtypes[kind];
}
