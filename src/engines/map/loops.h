// The loops that the formulas are compiled into.
#pragma once

#include "loops/iterator.h"
#include "simd/formulas/list.h"

enum { FW_MAX_BLOCK_BYTES = 128 };

// Rows of whole blocks. A block is two vectors' worth of elements.
typedef struct {
    char *data[FW_MAX_OPERANDS];        // The inputs, then the output.
    int64_t steps[FW_MAX_OPERANDS];     // Bytes from one block of an input to the next, or 0.
    int64_t row_steps[FW_MAX_OPERANDS]; // Bytes from one row to the next.
    const void *scalars;                // In the compute dtype.
    fw_dtype storage;
} fw_pointwise_rows;

// Returns whether it found a fault.
typedef bool fw_pointwise_loop(const fw_pointwise_rows *operands, int64_t rows, int64_t blocks);

// One tier's loops for one compute dtype.
typedef struct {
    int block_shift;                            // log2 of the elements in a block.
    fw_pointwise_loop *loops[FW_FORMULA_COUNT]; // NULL outside the formula's domain.
} fw_pointwise_loops;

// NULL if there are none. The tier becomes the portable one if only that has them.
const fw_pointwise_loops *fw_find_loops(fw_dtype compute, fw_tier *tier);
