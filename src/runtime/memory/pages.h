// What the pool asks of the system about pages.
#pragma once

#include "runtime/memory/ranges.h"

#define FW_HUGE_PAGE ((uintptr_t)2 << 20)

static inline uintptr_t fw_huge_floor(uintptr_t address) { return address & ~(FW_HUGE_PAGE - 1); }
static inline uintptr_t fw_huge_ceil(uintptr_t address) {
    return fw_huge_floor(address + FW_HUGE_PAGE - 1);
}

// The huge pages that lie wholly within a range, and those that it touches.
static inline fw_range fw_huge_within(fw_range range) {
    return fw_range_common(range, (fw_range){fw_huge_ceil(range.begin), fw_huge_floor(range.end)});
}
static inline fw_range fw_huge_around(fw_range range) {
    return (fw_range){fw_huge_floor(range.begin), fw_huge_ceil(range.end)};
}

// Maps just these addresses. False if they are taken, or there is no memory.
bool fw_map_at(fw_range pages);

// Maps whole huge pages wherever there is room. Returns {0, 0} if there is none.
fw_range fw_map_anywhere(size_t size);

bool fw_unmap(fw_range pages);

// From now on, a first write to one of these huge pages makes all of it resident.
void fw_ask_for_huge_pages(fw_range pages);

// Gives back the small pages that lie wholly within a range. They stay mapped.
void fw_discard(fw_range range);

// Lets the system take these pages if it runs short before they are written again.
void fw_offer(fw_range pages);

// Whether most of a range's pages have been written.
bool fw_is_mostly_resident(fw_range range);
