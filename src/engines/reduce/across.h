// The order in which a fold across visits its tile: a few rows at a time, so that each is read in
// order, with the results so far kept in memory.
#pragma once

#include "engines/reduce/folds.h"

#define GROUP_BYTES FW_FOLD_GROUP_BYTES
#include "simd/group.h"

enum { PREFETCH_BYTES = 2048 };

// The last group steps back to end at the last column, but keeps its results in a place of its own.
FW_INLINE int64_t column_of(const fw_fold *fold, int64_t place) {
    return fw_min(place, fold->columns - GROUP);
}

// Moves those results to their columns.
static inline void settle_last_group(const fw_fold *fold, char *results, int64_t size) {
    const int64_t extra = fold->columns % GROUP, whole = fold->columns - extra;
    if (extra)
        memmove(results + whole * size, results + (whole + GROUP - extra) * size, extra * size);
}

// Specialises a template's `along`, `across` and `merge` for one reducer, and lists the results.
// clang-format off
#define FOLDER(kind)                                                                               \
    static void along_##kind(const fw_fold *f) { FOR_VECTOR_STORAGE(f->storage, along, kind, f); } \
    static void across_##kind(const fw_fold *f) { FOR_VECTOR_STORAGE(f->storage, across, kind, f); } \
    static void merge_##kind(char *const *a, char *const *b, int64_t n) { merge(kind, a, b, n); }
#define LISTED(kind) [kind] = {along_##kind, across_##kind, merge_##kind}
// clang-format on
