// Totals of several vectors at once.
#pragma once

#include "simd/group.h"

// Lane i of the result is the total of x[i], added by halves as in fold_group(). Each step folds
// two vectors into one.
FW_INLINE real fold_vectors(real *x, int count) {
#if VECTOR_BYTES
    EACH(step, LANES - 1) {
        const int half = half_at(LANES, step), i = step - (LANES - 2 * half),
                  bytes = half * (int)sizeof(lane);
        if (i >= count)
            continue;
        const real p = x[i], q = x[i + half < count ? i + half : i];
        if (bytes < LANE128_BYTES) {
            x[i] = (real)zip_low((vec_bytes)p, (vec_bytes)q, sizeof(lane)) +
                   (real)zip_high((vec_bytes)p, (vec_bytes)q, sizeof(lane));
            continue;
        }
        mask upper;
        EACH(place, LANES) upper[place] = place & half ? -1 : 0;
        x[i] = choose(upper, q, p) + (real)swap_lanes128((vec_bytes)choose(upper, p, q), bytes);
    }
#endif
    (void)count;
    return x[0];
}
