// Kernels that pass over a line a group at a time: the places of the groups, and sums over them.
#pragma once

#include "loops/lines.h"

#define GROUP_BYTES FW_LINE_GROUP_BYTES
#include "simd/group.h"

// The groups of a dense row. The last steps back to end at the row's end, and so repeats some
// elements, unless the row is shorter than a group and so has been padded.
typedef struct {
    int64_t count, last; // `last` is where that one starts.
    bool ragged;
    mask fresh[REALS]; // Its lanes that count.
} row_groups;

FW_INLINE row_groups groups_of(int64_t length) {
    row_groups groups = {(length + GROUP - 1) / GROUP, fw_max(length - GROUP, 0),
                         .ragged = length % GROUP};
    EACH(i, REALS)
    groups.fresh[i] = length < GROUP ? unless(lanes_from(length, i))
                                     : lanes_from(groups.count * GROUP - length, i);
    return groups;
}

FW_INLINE int64_t start_of(const row_groups *groups, int64_t index) {
    return fw_min(index * GROUP, groups->last);
}

// Zeroes the lanes of a group that do not count.
FW_INLINE void drop_stale(const row_groups *groups, int64_t index, real *group) {
    if (__builtin_expect(index + 1 == groups->count && groups->ragged, 0))
        EACH(i, REALS) group[i] = choose(groups->fresh[i], group[i], splat(0));
}

FW_INLINE void store_group(fw_dtype storage, char *to, const real *group) {
    EACH(i, REALS / 2) {
        const real *two = group + (ptrdiff_t)2 * i;
        store_two(storage, to + size_in(storage) * 2 * LANES * i, two[0], two[1]);
    }
}

// Three levels of running sums, so that few additions in a row round at one size.
enum { BLOCK = 32 };

typedef struct {
    real middle[REALS], top[REALS];
} sum_levels;

FW_INLINE void clear(real *sums) { EACH(i, REALS) sums[i] = splat(0); }

static __attribute__((noinline, unused)) void carry_up(sum_levels *levels, int64_t blocks) {
    if (blocks == BLOCK)
        clear(levels->top);
    EACH(i, REALS) levels->top[i] += levels->middle[i];
    clear(levels->middle);
}

// NOLINTBEGIN(clang-analyzer-core.uninitialized.Assign): a level is cleared when first reached.

// To follow the addition of each group.
FW_INLINE void carry(real *sums, sum_levels *levels, int64_t index) {
    if (__builtin_expect((index + 1) % BLOCK != 0, 1))
        return;
    if (index < BLOCK)
        clear(levels->middle);

    EACH(i, REALS) levels->middle[i] += sums[i];
    clear(sums);
    if ((index + 1) / BLOCK % BLOCK == 0)
        carry_up(levels, (index + 1) / BLOCK);
}

// Leaves each lane's total in `sums`, after `count` groups.
FW_INLINE void gather_levels(real *sums, const sum_levels *levels, int64_t count) {
    if (count >= BLOCK)
        EACH(i, REALS) sums[i] += levels->middle[i];
    if (count / BLOCK >= BLOCK)
        EACH(i, REALS) sums[i] += levels->top[i];
}

// NOLINTEND(clang-analyzer-core.uninitialized.Assign)

FW_INLINE lane total_of(real *sums, const sum_levels *levels, int64_t count) {
    gather_levels(sums, levels, count);
    return fold_group(sums, plus);
}

FW_INLINE void prefetch_group(fw_dtype storage, const char *group) {
    for (int64_t at = 0; at < GROUP * size_in(storage); at += FW_ALIGNMENT)
        __builtin_prefetch(group + at);
}
