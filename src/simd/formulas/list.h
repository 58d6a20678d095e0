// The numbers and traits of the pointwise formulas.
#pragma once

#include "base/util.h"

// A formula's number, from its name and the counts of its arguments.
#define FW_FORMULA(formula, tensors, scalars) FW_FORMULA_##formula##_##tensors##_##scalars

// The optimizers' formulas (optimizers.h), as X(rule, arrays, scalars, results).
#define FW_UPDATES(X)                                                                              \
    X(adam, 4, FW_UPDATE_SCALARS, 3)                                                               \
    X(adam, 5, FW_UPDATE_SCALARS, 4)                                                               \
    X(sgd, 2, FW_UPDATE_SCALARS, 1)                                                                \
    X(sgd, 3, FW_UPDATE_SCALARS, 2)                                                                \
    X(adagrad, 3, FW_UPDATE_SCALARS, 2)                                                            \
    X(unscale, 1, 1, 1)
#define FW_UPDATE(rule, arrays) FW_UPDATE_##rule##_##arrays
#define FW_NUMBER_UPDATE(rule, arrays, ...) FW_UPDATE(rule, arrays),

typedef enum {
    FW_NO_FORMULA,
    FW_UPDATES(FW_NUMBER_UPDATE)
#define FORMULA(formula, tensors, scalars, ...) FW_FORMULA(formula, tensors, scalars),
#define OVERLOADS(...)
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
};

// The traits of an operator. Without any, its inputs promote to one dtype, the result follows their
// strides, and a given output may have any dtype that the result can be cast to.
enum {
    BOOLS = 1 << 9,           // It takes bools too.
    TO_FLOAT = 1 << 10,       // Integers and bools give the default dtype.
    KEEPS_INTEGERS = 1 << 11, // It leaves them as they are.
    NO_CAST = 1 << 12,        // A given output must have the result's dtype.
    SAME_DTYPES = 1 << 13,    // So must the inputs.
    DTYPE_OF_SELF = 1 << 14,
    LIKE_SELF = 1 << 15, // The result has the dtype, shape and layout of the first argument.
    CONTIGUOUS = 1 << 16,
    SWAPS = 1 << 17,             // The formula takes the first two tensors in the other order.
    ROUNDS_SCALARS = 1 << 18,    // To the dtype, and not just to the compute dtype.
    UNCHECKED_SCALARS = 1 << 19, // One that is too large becomes infinite, and is not refused.

    ELEMENTARY = TO_FLOAT | COSTLY,
    PREDICATE = GIVES_BOOL | BOOLS,
};

FW_INLINE bool fw_reads_bools(unsigned traits, int input) {
    return input < 2 && traits & BOOL_FIRST << input;
}

enum { FW_MAX_SCALARS = 3 };
