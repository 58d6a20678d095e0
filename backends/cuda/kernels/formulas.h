// Applying a formula to a thread's elements.
#pragma once

#include "kernels/pieces.h"
#include "simd/formulas/all.h"

// Up to one piece of halves or two of the compute type, and what the formula gets besides.
typedef struct {
    real inputs[FW_CUDA_INPUTS][WIDEST], scalars[FW_MAX_SCALARS], results[WIDEST];
} batch;

FW_INLINE int pieces_in_batch(fw_dtype storage) { return WIDEST / width_of(storage); }

FW_INLINE void take_scalars(const fw_cuda_dense *p, batch *work) {
    UNROLLED
    for (int i = 0; i < FW_MAX_SCALARS; i++)
        work->scalars[i] = from_bits((lane_bits)p->scalars[i]);
}

FW_INLINE void decode_input(fw_dtype storage, const fw_cuda_operand *operand, bool bools,
                            const piece *raw, real *x) {
    if (!operand->data) {
        UNROLLED
        for (int i = 0; i < width_of(storage); i++)
            x[i] = from_bits((lane_bits)operand->value);
    } else if (bools) {
        UNROLLED
        for (int i = 0; i < width_of(storage); i++)
            x[i] = truth((uint8_t)element_of(raw, 1, i) != 0);
    } else {
        decode_piece(storage, raw, x);
    }
}

FW_INLINE piece encode_truths(int width, const real *x) {
    piece raw = {{0}};
    UNROLLED
    for (int i = 0; i < width; i++)
        put_element(&raw, 1, i, as_mask(x[i]));
    return raw;
}

FW_INLINE void apply(formula_function *formula, int tensors, int count, batch *work) {
    UNROLLED
    for (int i = 0; i < count; i++) {
        real x[FW_CUDA_INPUTS + FW_MAX_SCALARS];
        UNROLLED
        for (int k = 0; k < tensors + FW_MAX_SCALARS; k++)
            x[k] = k < tensors ? work->inputs[k % FW_CUDA_INPUTS][i] : work->scalars[k - tensors];
        work->results[i] = formula(x);
    }
}
