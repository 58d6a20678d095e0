// The loops that the formulas are compiled into.
#pragma once

#include "base/dtype.h"
#include "simd/formulas/list.h"
#include "simd/formulas/optimizer_settings.h"

// These limit one formula, and not a chain.
enum {
    FW_MAX_LOOP_INPUTS = 5,
    FW_MAX_LOOP_RESULTS = 5,
    FW_MAX_LOOP_OPERANDS = FW_MAX_LOOP_INPUTS + FW_MAX_LOOP_RESULTS,
    FW_MAX_PAIR_BYTES = 128,
};

typedef struct {
    uint8_t tensors, scalars, results;
    unsigned traits;
    unsigned dtypes; // A bit for each that it is compiled for.
} fw_formula_shape;

extern const fw_formula_shape fw_formula_shapes[FW_FORMULA_COUNT];

// Rows of whole pairs of vectors.
typedef struct {
    char *data[FW_MAX_LOOP_OPERANDS];        // The inputs, then the results.
    int64_t steps[FW_MAX_LOOP_OPERANDS];     // Bytes from one pair of an input to the next, or 0.
    int64_t row_steps[FW_MAX_LOOP_OPERANDS]; // Bytes from one row to the next.
    const void *scalars;                     // In the compute dtype.
    fw_dtype storage;
    // Unless it is 0, each row ends with one more pair, which steps back by so many elements.
    int64_t overlap;
} fw_pointwise_rows;

// Neither count is 0. Returns whether it found a fault.
typedef bool fw_pointwise_loop(const fw_pointwise_rows *operands, int64_t rows, int64_t pairs);

// One tier's loops for one compute dtype.
typedef struct {
    int pair_shift;                             // log2 of the elements in a pair of vectors.
    fw_pointwise_loop *loops[FW_FORMULA_COUNT]; // NULL outside the formula's domain.
} fw_pointwise_loops;

const fw_pointwise_loops *fw_find_loops(fw_dtype compute, fw_tier tier);

// What the formula's loop takes this dtype for.
fw_dtype fw_storage_for(fw_formula formula, fw_dtype dtype);

// What the formula's scalars are rounded to.
fw_dtype fw_scalar_dtype_for(fw_formula formula, fw_dtype dtype);

// Room for any formula's.
typedef struct {
    double words[FW_UPDATE_SCALARS];
} fw_loop_scalars;

// Converts the scalar at this place among the formula's.
void fw_put_scalar(fw_formula formula, fw_dtype dtype, fw_scalar value, int place, void *scalars);
