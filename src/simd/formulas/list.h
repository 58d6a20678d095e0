// The numbers and traits of the pointwise formulas.
#pragma once

#include "base/dtype.h"

// A formula's number, from its name and the counts of its arguments.
#define FW_FORMULA(formula, tensors, scalars) FW_FORMULA_##formula##_##tensors##_##scalars

// The optimizers' formulas (optimizers.h), as X(rule, arrays, results, scalars). The gradient is
// among the results only if it is unscaled.
// clang-format off
#define FW_UPDATES(X)                                                                              \
    X(adam, 4, 3, FW_UPDATE_SCALARS) X(adam, 4, 4, FW_UPDATE_SCALARS)                              \
    X(adam, 5, 4, FW_UPDATE_SCALARS) X(adam, 5, 5, FW_UPDATE_SCALARS)                              \
    X(sgd, 2, 1, FW_UPDATE_SCALARS) X(sgd, 2, 2, FW_UPDATE_SCALARS)                                \
    X(sgd, 3, 2, FW_UPDATE_SCALARS) X(sgd, 3, 3, FW_UPDATE_SCALARS)                                \
    X(adagrad, 3, 2, FW_UPDATE_SCALARS) X(adagrad, 3, 3, FW_UPDATE_SCALARS) X(unscale, 1, 1, 1)
// clang-format on
#define FW_UPDATE(rule, arrays, results) FW_UPDATE_##rule##_##arrays##_##results
#define FW_NUMBER_UPDATE(rule, arrays, results, scalars) FW_UPDATE(rule, arrays, results),

typedef enum {
    FW_NO_FORMULA,
    FW_UPDATES(FW_NUMBER_UPDATE)
#define FORMULA(formula, tensors, scalars, ...) FW_FORMULA(formula, tensors, scalars),
#include "simd/formulas/table.h"
        FW_FORMULA_COUNT
} fw_formula;

// The traits of a formula.
enum {
    GIVES_BOOL = 1 << 0,
    BOOL_FIRST = 1 << 1, // That input is a bool, whatever the others are.
    BOOL_SECOND = 1 << 2,
    FINDS_FAULT = 1 << 3,    // It gives a bool that is not stored, and is true for invalid input.
    COSTLY = 1 << 4,         // The arithmetic outweighs moving the data.
    LIBM_IN_DOUBLE = 1 << 5, // In float64 it takes a lane at a time.
    ON_BITS = 1 << 6,        // It runs on the integer of its dtype's size. The domain BITS sets it.
    EXACT = 1 << 7,          // Its result needs no rounding to the dtype.
    BRIEF = 1 << 8, // Though costly, AVX-512 computes halves quicker than it looks them up.
    ROUNDS_SCALARS = 1 << 9, // To the dtype, and not just to the compute dtype.
    // On complex numbers, its result is real, or its inputs are.
    GIVES_PART = 1 << 10,
    TAKES_PARTS = 1 << 11,
};

FW_INLINE bool fw_reads_bools(unsigned traits, int input) {
    return input < 2 && traits & BOOL_FIRST << input;
}

// The dtypes of a formula's input and result, when it computes in `dtype`.
static inline fw_dtype fw_input_dtype(unsigned traits, int input, fw_dtype dtype) {
    if (fw_reads_bools(traits, input))
        return FW_BOOL;
    return traits & TAKES_PARTS ? fw_part_dtype(dtype) : dtype;
}

static inline fw_dtype fw_output_dtype(unsigned traits, fw_dtype dtype) {
    if (traits & GIVES_BOOL)
        return FW_BOOL;
    return traits & GIVES_PART ? fw_part_dtype(dtype) : dtype;
}

enum { FW_MAX_SCALARS = 3 };
