// A group: GROUP_BYTES of lanes, which whoever includes this defines. Sums keep a running total in
// each lane of a group and not of a vector, so that every tier adds in the same order.
#pragma once

#include "simd/storage.h"

enum { GROUP = GROUP_BYTES / sizeof(lane), REALS = GROUP / LANES };

// A loop over vectors that stay in registers. gcc keeps an array in memory if one loop over it is
// longer than this unrolls. It stays a loop on the portable tier, and where `count` is not inlined.
#if VECTOR_BYTES && !defined(FW_FEWER_COPIES)
#define EACH(index, count)                                                                         \
    _Pragma("GCC unroll 24") for (int(index) = 0; (index) < (count); (index)++)
#else
#define EACH(index, count)                                                                         \
    _Pragma("GCC unroll 1") for (int(index) = 0; (index) < (count); (index)++)
#endif

// One of the vectors of the group at `from`.
FW_INLINE real load_part(fw_dtype storage, const char *from, int part) {
    return load(storage, from + size_in(storage) * LANES * part);
}

// Which lanes of that vector have a place in the group of at least `first`.
FW_INLINE mask lanes_from(int64_t first, int part) {
    real places = splat(0);
    for (int i = 0; i < LANES; i++)
        LANE(places, i) = (lane)((int64_t)part * LANES + i);
    return places >= (lane)first;
}

#if VECTOR_BYTES
// Brings the upper half of the lowest 2 * `bytes` down.
FW_INLINE vec_bytes lower_half(vec_bytes x, int bytes) {
    return bytes >= LANE128_BYTES ? swap_lanes128(x, bytes)
           : bytes == 8           ? zip_high(x, x, 8)
                                  : (vec_bytes)((VECTOR_OF(uint64_t))x >> 8 * bytes);
}
#endif

FW_INLINE real plus(real a, real b) { return (real)(a + b); }

// Folding `count` things by halves as one flat loop, which compilers unroll early enough to keep
// them in registers: the distance between the two that each step combines.
FW_INLINE int half_at(int count, int step) { return 1 << (31 - __builtin_clz(count - 1 - step)); }

// Combines a group's lanes by halves. It overwrites the group.
FW_INLINE lane fold_group(real *group, real (*combine)(real, real)) {
    EACH(step, REALS - 1) {
        const int half = half_at(REALS, step), i = step - (REALS - 2 * half);
        group[i] = combine(group[i], group[i + half]);
    }
#if VECTOR_BYTES
    EACH(round, __builtin_ctz(LANES))
    group[0] = combine(group[0], (real)lower_half((vec_bytes)group[0], VECTOR_BYTES / 2 >> round));
#endif
    return LANE(group[0], 0);
}
