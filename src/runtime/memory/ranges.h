// A set of addresses, kept as ranges that neither touch nor overlap. Finding one by its address or
// its size takes logarithmic time.
#pragma once

#include "fatwood/base.h"

typedef struct {
    uintptr_t begin, end;
} fw_range;

// All zeros is the empty set.
typedef struct {
    struct fw_range_node *nodes;
    size_t count, capacity;
    uint32_t roots[2], made, spare;
} fw_ranges;

static inline size_t fw_range_size(fw_range range) { return range.end - range.begin; }

// The addresses that are in both, or {0, 0}.
static inline fw_range fw_range_common(fw_range a, fw_range b) {
    const fw_range common = {a.begin > b.begin ? a.begin : b.begin, a.end < b.end ? a.end : b.end};
    return common.begin < common.end ? common : (fw_range){0, 0};
}

// Makes room for `count` ranges in all. Adding or removing needs room for one more than there are.
bool fw_ranges_reserve(fw_ranges *set, size_t count);

// Empties the set. It keeps its room.
void fw_ranges_clear(fw_ranges *set);

void fw_ranges_destroy(fw_ranges *set);

// The first range that ends after `address`. Like those below, it gives {0, 0} if there is none.
fw_range fw_ranges_find(const fw_ranges *set, uintptr_t address);

// The smallest range that holds `size`, and the lowest such.
fw_range fw_ranges_best_fit(const fw_ranges *set, size_t size);

// The range that follows this one in order of size and then address, or that comes before it.
fw_range fw_ranges_next_larger(const fw_ranges *set, fw_range range);
fw_range fw_ranges_next_smaller(const fw_ranges *set, fw_range range);

// How many of these addresses are in the set.
size_t fw_ranges_overlap(const fw_ranges *set, fw_range range);

// Adds addresses that are not in the set, joining them to their neighbours. Returns the whole.
fw_range fw_ranges_add(fw_ranges *set, fw_range range);

// Removes whichever of these addresses are in the set. Returns how many were.
size_t fw_ranges_remove(fw_ranges *set, fw_range range);
