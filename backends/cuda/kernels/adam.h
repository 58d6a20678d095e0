// The fused Adam and AdamW, on a chunk of parameters.
#pragma once

#include "kernels/pieces.h"
#include "ops/optimizers/formulas.h"

FW_INLINE void update_item(fw_dtype storage, const fw_cuda_adam *p, int item, int64_t block,
                           const fw_update *update) {
    const constants c = make_constants(update);
    const int width = width_of(storage), size = size_of(storage);
    char *const *arrays = p->items[item].arrays;
    ROLLED
    for (int round = 0; round < FW_ADAM_ROUNDS; round++) {
        const int64_t first = piece_number(block, FW_ADAM_ROUNDS, round) * width;
        const int count = clip(p->items[item].length - first, width);
        if (count == 0)
            return;
        real values[FW_MAX_OPERANDS][WIDEST] = {{0}};
        UNROLLED
        for (int i = 0; i < FW_MAX_OPERANDS; i++)
            if (i < update->arrays)
                load_piece(storage, arrays[i] + first * size, size, count, values[i]);
        UNROLLED
        for (int k = 0; k < width; k++) {
            real x[FW_MAX_OPERANDS];
            UNROLLED
            for (int i = 0; i < FW_MAX_OPERANDS; i++)
                x[i] = values[i][k];
            step(FW_ADAM, update, &c, x);
            UNROLLED
            for (int i = 0; i < FW_MAX_OPERANDS; i++)
                values[i][k] = x[i];
        }
        UNROLLED
        for (int i = 0; i < FW_MAX_OPERANDS; i++)
            if (i == FW_GRADIENT ? update->unscales : i < update->arrays)
                store_piece(storage, arrays[i] + first * size, size, count, values[i]);
    }
}

FW_INLINE void run_adam(const fw_cuda_adam *p) {
    int64_t block = 0;
    const int item = find_item(p->ends, p->count, &block);
    if (load_number(&p->found_inf) == 1)
        return;
    const fw_update update = fw_complete_update(&p->settings, load_number(&p->lr),
                                                *p->items[item].step, load_number(&p->grad_scale));
    FOR_STORAGE(p->storage, update_item, p, item, block, &update);
}
