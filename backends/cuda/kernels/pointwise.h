// The pointwise formulas on one tensor, and on lists.
//
// A kernel switches between all formulas of one count of inputs and about one cost. The switch is
// the same in every thread and so is nearly free, and the code that moves data is compiled only
// once.
#pragma once

#include "kernels/pieces.h"
#include "ops/pointwise/formulas/all.h"

typedef struct {
    char *at[FW_CUDA_INPUTS + 1]; // NULL for a value.
    int count;
} place;

// A thread's elements, and what the formula gets besides.
typedef struct {
    real inputs[FW_CUDA_INPUTS][WIDEST], scalars[FW_MAX_SCALARS], results[WIDEST];
} batch;

FW_INLINE void apply(formula_function *formula, int tensors, batch *work) {
    UNROLLED
    for (int i = 0; i < WIDEST; i++) {
        real x[FW_CUDA_INPUTS + FW_MAX_SCALARS];
        UNROLLED
        for (int k = 0; k < tensors + FW_MAX_SCALARS; k++)
            x[k] = k < tensors ? work->inputs[k % FW_CUDA_INPUTS][i] : work->scalars[k - tensors];
        work->results[i] = formula(x);
    }
}

FW_INLINE void apply_any(fw_formula chosen, int inputs, bool costly, batch *work) {
    switch (chosen) {
// clang-format off
#define FORMULA(formula, tensors, scalars, domain, traits) IN_##domain(                            \
    case FW_FORMULA(formula, tensors, scalars):                                                    \
        if ((tensors) <= FW_CUDA_INPUTS && (tensors) == inputs && !((traits) & COSTLY) != costly)  \
            apply(formula##_##tensors##_##scalars, inputs, work);                                  \
        break;)
#define OVERLOADS(...)
#include "ops/pointwise/table.h"
    // clang-format on
    default: break;
    }
}

// The axes are divided out once for each piece, and not at all if the tensors are dense.
FW_INLINE place locate(const fw_cuda_pointwise *p, int inputs, int64_t number, int width) {
    place found = {{NULL}, 0};
    if (number >= p->pieces.count)
        return found;
    int64_t offsets[FW_CUDA_INPUTS + 1] = {0};
    for (int axis = 0; axis < p->pieces.rank; axis++) {
        int64_t index =
            axis + 1 < p->pieces.rank ? take_index(&number, &p->pieces.axes[axis]) : number;
        if (axis == 0)
            found.count = clip(p->pieces.columns - (index *= width), width);
        UNROLLED
        for (int i = 0; i <= inputs; i++)
            offsets[i] += index * p->operands[i].strides[axis];
    }
    UNROLLED
    for (int i = 0; i <= inputs; i++)
        found.at[i] = p->operands[i].data ? p->operands[i].data + offsets[i] : NULL;
    return found;
}

FW_INLINE void load_batch(fw_dtype storage, const fw_cuda_pointwise *p, int inputs, place *places,
                          batch *work) {
    const int width = width_of(storage);
    UNROLLED
    for (int round = 0; round < fw_rounds(storage); round++) {
        const place *own = &places[round];
        places[round] =
            locate(p, inputs, piece_number(blockIdx.x, fw_rounds(storage), round), width);
        UNROLLED
        for (int i = 0; i < inputs; i++) {
            const fw_cuda_operand *operand = &p->operands[i];
            real *x = work->inputs[i] + (ptrdiff_t)round * width;
            if (!own->at[i]) {
                UNROLLED
                for (int k = 0; k < width; k++)
                    x[k] = from_bits((lane_bits)operand->value);
            } else if (fw_reads_bools(p->traits, i)) {
                load_truths(width, own->at[i], operand->strides[0], own->count, x);
            } else {
                load_piece(storage, own->at[i], operand->strides[0], own->count, x);
            }
        }
    }
    if (p->gauge.data)
        work->scalars[0] = p->gauge.dtype == storage
                               ? load_one(storage, (const char *)p->gauge.data)
                               : (real)load_number(&p->gauge);
}

FW_INLINE void store_batch(fw_dtype storage, const fw_cuda_pointwise *p, int inputs,
                           const place *places, const batch *work) {
    const int width = width_of(storage);
    const int64_t stride = p->operands[inputs].strides[0];
    UNROLLED
    for (int round = 0; round < fw_rounds(storage); round++) {
        const real *x = work->results + (ptrdiff_t)round * width;
        if (p->traits & GIVES_BOOL)
            store_truths(width, places[round].at[inputs], stride, places[round].count, x);
        else
            store_piece(storage, places[round].at[inputs], stride, places[round].count, x);
    }
}

FW_INLINE void run_pointwise(const fw_cuda_pointwise *p, int inputs, bool costly) {
    place places[2] = {{{NULL}, 0}, {{NULL}, 0}};
    batch work = {{{0}}, {0}, {0}};
    UNROLLED
    for (int i = 0; i < FW_MAX_SCALARS; i++)
        work.scalars[i] = from_bits((lane_bits)p->scalars[i]);
    FOR_PIECES(p->storage, load_batch, p, inputs, places, &work);
    apply_any(p->formula, inputs, costly, &work);
    FOR_PIECES(p->storage, store_batch, p, inputs, places, &work);
}

FW_INLINE void move_item(fw_dtype storage, const fw_cuda_list *p, int item, int64_t block,
                         bool stores, batch *work) {
    const int width = width_of(storage), size = size_of(storage);
    UNROLLED
    for (int round = 0; round < fw_rounds(storage); round++) {
        const int64_t first = piece_number(block, fw_rounds(storage), round) * width,
                      at = (int64_t)round * width;
        const int count = clip(p->items[item].length - first, width);
        char *const *data = p->items[item].data;
        UNROLLED
        for (int i = 0; i < FW_CUDA_INPUTS; i++)
            if (!stores && count > 0 && data[i])
                load_piece(storage, data[i] + first * size, size, count, work->inputs[i] + at);
        if (stores && count > 0)
            store_piece(storage, data[FW_CUDA_INPUTS] + first * size, size, count,
                        work->results + at);
    }
}

FW_INLINE void run_list(const fw_cuda_list *p) {
    int64_t block = 0;
    const int item = find_item(p->ends, p->count, &block);
    batch work = {{{0}}, {from_bits((lane_bits)p->items[item].scalar)}, {0}};
    FOR_PIECES(p->storage, move_item, p, item, block, false, &work);
    switch (p->formula) {
    case FW_FORMULA(lerp, 2, 1): apply(lerp_2_1, 2, &work); break;
    case FW_FORMULA(lerp, 3, 0): apply(lerp_3_0, 3, &work); break;
    case FW_FORMULA(addcdiv, 3, 1): apply(addcdiv_3_1, 3, &work); break;
    default: apply(addcmul_3_1, 3, &work);
    }
    FOR_PIECES(p->storage, move_item, p, item, block, true, &work);
}
