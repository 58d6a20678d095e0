// The pointwise formulas that optimizers apply to lists.
#pragma once

#include "kernels/formulas.h"

FW_INLINE void apply_listed(fw_formula formula, batch *work) {
    switch (formula) {
    case FW_FORMULA(lerp, 2, 1): apply(lerp_2_1, 2, WIDEST, work); break;
    case FW_FORMULA(lerp, 3, 0): apply(lerp_3_0, 3, WIDEST, work); break;
    case FW_FORMULA(addcdiv, 3, 1): apply(addcdiv_3_1, 3, WIDEST, work); break;
    default: apply(addcmul_3_1, 3, WIDEST, work);
    }
}

FW_INLINE void run_item(fw_dtype storage, const fw_cuda_list *p, int item, uint32_t block) {
    const int width = width_of(storage), size = size_of(storage);
    char *const *data = p->items[item].data;
    int64_t first[FW_PIECES];
    int count[FW_PIECES];
    piece raw[FW_PIECES][FW_CUDA_INPUTS] = {{{{0}}}};
    UNROLLED
    for (int k = 0; k < FW_PIECES; k++) {
        first[k] = first_of_piece(block, FW_PIECES, k, width);
        count[k] = clip(p->items[item].length - first[k], width);
        UNROLLED
        for (int i = 0; i < FW_CUDA_INPUTS; i++)
            if (data[i])
                load_piece(size, width, data[i] + first[k] * size, count[k], &raw[k][i]);
    }
    batch work;
    work.scalars[0] = work.scalars[1] = work.scalars[2] =
        from_bits((lane_bits)p->items[item].scalar);
    UNROLLED
    for (int start = 0; start < FW_PIECES; start += pieces_in_batch(storage)) {
        UNROLLED
        for (int i = 0; i < FW_CUDA_INPUTS; i++) {
            UNROLLED
            for (int at = 0; at < WIDEST; at += width)
                decode_piece(storage, &raw[start + at / width][i], work.inputs[i] + at);
        }
        apply_listed(p->formula, &work);
        UNROLLED
        for (int at = 0; at < WIDEST; at += width) {
            const int k = start + at / width;
            const piece result = encode_piece(storage, work.results + at);
            store_piece(size, width, data[FW_CUDA_INPUTS] + first[k] * size, count[k], &result);
        }
    }
}

FW_INLINE void run_list(const fw_cuda_list *p) {
    uint32_t block = 0;
    const int item = find_item(p->ends, p->count, &block);
    FOR_STORAGE(p->storage, run_item, p, item, block);
}
