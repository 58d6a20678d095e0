#pragma once

#include "simd/real.h"

// The same bits as a + b. Zen's adders also convert and shuffle, so in a loop that is mostly
// additions, some are better made by the multipliers.
FW_INLINE real plus_by_multiplier(real a, real b) {
#if VECTOR_BYTES && defined(REAL_IS_FLOAT)
    return multiply_add(a, splat(1), b);
#else
    return a + b;
#endif
}
