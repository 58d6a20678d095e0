// The fused Adam and AdamW, on a chunk of parameters.
#pragma once

#include "kernels/pieces.h"
#include "simd/formulas/optimizers.h"

FW_INLINE void update_item(fw_dtype storage, const fw_cuda_adam *p, int item, uint32_t block,
                           const real *scalars) {
    const fw_update_settings *update = &p->settings;
    const int width = width_of(storage), size = size_of(storage);
    char *const *arrays = p->items[item].arrays;
    ROLLED
    for (int which = 0; which < FW_ADAM_PIECES; which++) {
        const int64_t first = first_of_piece(block, FW_ADAM_PIECES, which, width);
        const int count = clip(p->items[item].length - first, width);
        if (count <= 0)
            return;
        piece raw[FW_ADAM_ARRAYS] = {{{0}}};
        real values[FW_ADAM_ARRAYS][WIDEST];
        UNROLLED
        for (int i = 0; i < FW_ADAM_ARRAYS; i++)
            if (i < update->arrays)
                load_piece(size, width, arrays[i] + first * size, count, &raw[i]);
        UNROLLED
        for (int i = 0; i < FW_ADAM_ARRAYS; i++)
            decode_piece(storage, &raw[i], values[i]);
        UNROLLED
        for (int k = 0; k < width; k++) {
            real x[FW_ADAM_ARRAYS];
            UNROLLED
            for (int i = 0; i < FW_ADAM_ARRAYS; i++)
                x[i] = values[i][k];
            if (update->unscales)
                x[FW_GRADIENT] /= scalars[FW_GRAD_SCALE];
            adam(x, update->arrays, scalars);
            UNROLLED
            for (int i = 0; i < FW_ADAM_ARRAYS; i++)
                values[i][k] = x[i];
        }
        UNROLLED
        for (int i = 0; i < FW_ADAM_ARRAYS; i++) {
            if (i == FW_GRADIENT ? !update->unscales : i >= update->arrays)
                continue;
            const piece result = encode_piece(storage, values[i]);
            store_piece(size, width, arrays[i] + first * size, count, &result);
        }
    }
}

FW_INLINE real constant(double value) { return isnan(value) ? NAN : (real)value; }

FW_INLINE void run_adam(const fw_cuda_adam *p) {
    uint32_t block = 0;
    const int item = find_item(p->ends, p->count, &block);
    if (load_number(&p->found_inf) == 1)
        return;
    double derived[FW_FIRST_SETTING];
    fw_complete_update(&p->settings, load_number(&p->lr), *p->items[item].step,
                       load_number(&p->grad_scale), derived);
    real scalars[FW_UPDATE_SCALARS];
    UNROLLED
    for (int i = 0; i < FW_UPDATE_SCALARS; i++)
        scalars[i] = constant(i < FW_FIRST_SETTING ? derived[i] : p->settings.scalars[i]);
    FOR_STORAGE(p->storage, update_item, p, item, block, scalars);
}
