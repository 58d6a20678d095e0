// Tensor descriptors and scalars.
#ifndef FATWOOD_TENSOR_H
#define FATWOOD_TENSOR_H

#include "fatwood/base.h"

#define FW_MAX_RANK 16

typedef enum fw_dtype {
    FW_BOOL = 0, // One byte, 0 or 1.
    FW_UINT8,
    FW_INT8,
    FW_INT16,
    FW_INT32,
    FW_INT64,
    FW_FLOAT16,
    FW_BFLOAT16,
    FW_FLOAT32,
    FW_FLOAT64,
    FW_COMPLEX64, // The real part, then the imaginary part.
    FW_COMPLEX128,
    FW_DTYPE_COUNT,
} fw_dtype;

// Bytes per element, or 0 if `dtype` is none of the above.
FW_API size_t fw_dtype_size(fw_dtype dtype);

// PyTorch's name for it, such as "float32".
FW_API const char *fw_dtype_name(fw_dtype dtype);

enum fw_tensor_flags {
    // A rank-0 input that stands for a Python number, so that it counts least in type promotion.
    FW_TENSOR_NUMBER = 1,
    // An `out` argument that the caller will resize to what fw_plan_output() reports.
    FW_TENSOR_RESIZABLE = 2,
    // 4 is taken by binding.h.
    // An item of index's `indices` that is None. From fw_plan_output(): a result that the call's
    // `output_mask` declines, and which is empty.
    FW_TENSOR_ABSENT = 8,
    // In a call on a device: a tensor that is in the host's memory all the same.
    FW_TENSOR_ON_HOST = 16,
};

// A view of memory that it does not own.
typedef struct fw_tensor {
    void *data;                   // The element at index 0, as a rule aligned as its C type.
    fw_dtype dtype;               // The type of every element.
    int32_t rank;                 // 0 to FW_MAX_RANK. Later sizes and strides are not read.
    uint32_t flags;               // A sum of fw_tensor_flags; usually 0.
    int64_t sizes[FW_MAX_RANK];   // Outermost first.
    int64_t strides[FW_MAX_RANK]; // In elements. They may be zero or negative.
} fw_tensor;

// Describes row-major data. A bad rank or size is kept, for the call that uses it to refuse.
FW_API fw_tensor fw_contiguous(void *data, fw_dtype dtype, int rank, const int64_t *sizes);

// The product of the sizes, or -1 if the descriptor is not valid.
FW_API int64_t fw_element_count(const fw_tensor *tensor);

typedef enum fw_scalar_kind {
    FW_SCALAR_BOOL = 0,
    FW_SCALAR_INT,
    FW_SCALAR_FLOAT,
    FW_SCALAR_COMPLEX,
} fw_scalar_kind;

// A Python number.
typedef struct fw_scalar {
    fw_scalar_kind kind;
    int64_t integer;  // The value of a bool or an int.
    double real;      // The value of a float, or the real part of a complex.
    double imaginary; // The imaginary part of a complex.
} fw_scalar;

static inline fw_scalar fw_bool(bool value) {
    fw_scalar scalar = {FW_SCALAR_BOOL, value, 0, 0};
    return scalar;
}

static inline fw_scalar fw_int(int64_t value) {
    fw_scalar scalar = {FW_SCALAR_INT, value, 0, 0};
    return scalar;
}

static inline fw_scalar fw_float(double value) {
    fw_scalar scalar = {FW_SCALAR_FLOAT, 0, value, 0};
    return scalar;
}

static inline fw_scalar fw_complex(double real, double imaginary) {
    fw_scalar scalar = {FW_SCALAR_COMPLEX, 0, real, imaginary};
    return scalar;
}

#endif
