// A set of addresses, kept as sorted ranges that neither touch nor overlap.
#pragma once

#include "fatwood/base.h"

typedef struct {
    uintptr_t begin, end;
} fw_range;

typedef struct {
    fw_range *items;
    size_t count, capacity;
} fw_ranges;

static inline size_t fw_range_size(fw_range range) { return range.end - range.begin; }

// Makes room for `count` ranges in all. Adding or removing needs room for one more than there are.
bool fw_ranges_reserve(fw_ranges *set, size_t count);

// The index of the first range that ends after `address`, or the count if there is none.
size_t fw_ranges_find(const fw_ranges *set, uintptr_t address);

// Replaces `*best` with the smallest range that holds `size`, if that is smaller still.
bool fw_ranges_improve_fit(const fw_ranges *set, size_t size, fw_range *best);

// Adds addresses that are not in the set, joining them to their neighbours.
void fw_ranges_add(fw_ranges *set, fw_range range);

// Removes whichever of these addresses are in the set.
void fw_ranges_remove(fw_ranges *set, fw_range range);
