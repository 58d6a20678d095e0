#include "runtime/memory/arena.h"

#include "runtime/memory/pages.h"
#include "runtime/memory/usage.h"

// Room for one more block or mapping, and for every block to come back without allocating.
static bool reserve(fw_arena *arena) {
    enum { SPARE = 3 }; // No step adds more ranges to a set.
    return fw_ranges_reserve(&arena->mapped, arena->mapped.count + SPARE) &&
           fw_ranges_reserve(&arena->vacant, arena->vacant.count + SPARE) &&
           fw_ranges_reserve(&arena->free, arena->blocks + arena->mapped.count + SPARE) &&
           fw_ranges_reserve(&arena->cold, arena->cold.count + SPARE) &&
           fw_ranges_reserve(&arena->idle, arena->idle.count + SPARE);
}

static void unmap(fw_arena *arena, fw_range pages) {
    if (!pages.end || !reserve(arena) || !fw_unmap(pages))
        return;
    fw_ranges_remove(&arena->mapped, pages);
    fw_ranges_add(&arena->vacant, pages);
    fw_ranges_remove(&arena->free, pages);
    fw_ranges_remove(&arena->idle, pages);
    arena->usage.held -= fw_range_size(pages) - fw_ranges_remove(&arena->cold, pages);
}

static size_t held_in(const fw_arena *arena, fw_range range) {
    return fw_range_size(range) - fw_ranges_overlap(&arena->cold, range);
}

// Gives back what is free in a range, without unmapping it: a process may have only so many
// mappings, and small blocks could lie between far more gaps than that.
static void discard(fw_arena *arena, fw_range range) {
    while (reserve(arena)) {
        const fw_range part = fw_range_common(fw_ranges_find(&arena->free, range.begin), range);
        if (!part.end)
            return;
        range.begin = part.end;
        if (held_in(arena, part) == 0)
            continue;
        fw_discard(part);
        arena->usage.held -= fw_range_size(part) - fw_ranges_remove(&arena->cold, part);
        fw_ranges_add(&arena->cold, part);
    }
}

// The smallest gaps go first, since they fit the fewest requests.
void fw_arena_trim(fw_arena *arena, size_t limit) {
    for (fw_range gap = fw_ranges_best_fit(&arena->free, FW_HUGE_PAGE);
         gap.end && arena->usage.held > limit; gap = fw_ranges_next_larger(&arena->free, gap)) {
        fw_range pages = fw_huge_within(gap);
        const size_t excess = fw_huge_ceil(arena->usage.held - limit);
        if (limit > 0 && fw_range_size(pages) > excess)
            pages.begin = pages.end - excess;
        unmap(arena, pages);
    }
}

void fw_arena_empty(fw_arena *arena) {
    fw_arena_trim(arena, 0);
    discard(arena, (fw_range){0, UINTPTR_MAX});
}

// Giving back part of a huge page splits it, which slows down the blocks that remain in it.
static bool is_worth_splitting(const fw_arena *arena, size_t gain) {
    return gain > arena->usage.in_use / 8 + FW_HUGE_PAGE;
}

static bool is_worth_sweeping(const fw_arena *arena, fw_range gap) {
    return fw_huge_within(gap).end ||
           is_worth_splitting(arena, arena->usage.held - arena->usage.in_use);
}

static void give_back_idle(fw_arena *arena) {
    const fw_ranges *idle = &arena->idle;
    for (fw_range gap = fw_ranges_find(idle, 0); gap.end; gap = fw_ranges_find(idle, gap.end))
        unmap(arena, fw_huge_within(gap));
    size_t rest = 0;
    for (fw_range gap = fw_ranges_find(idle, 0); gap.end; gap = fw_ranges_find(idle, gap.end))
        rest += held_in(arena, gap);
    if (is_worth_splitting(arena, rest))
        for (fw_range gap = fw_ranges_find(idle, 0); gap.end; gap = fw_ranges_find(idle, gap.end))
            discard(arena, gap);
}

bool fw_arena_sweep(fw_arena *arena) {
    give_back_idle(arena);
    fw_ranges_clear(&arena->idle);
    if (!fw_ranges_reserve(&arena->idle, arena->free.count))
        return true;
    bool more = false;
    for (fw_range gap = fw_ranges_find(&arena->free, 0); gap.end;
         gap = fw_ranges_find(&arena->free, gap.end)) {
        fw_ranges_add(&arena->idle, gap);
        more |= is_worth_sweeping(arena, gap);
    }
    return more;
}

// Where a block should begin that fits in no free gap: in the largest that has enough vacant
// addresses after it, so that the fewest pages are mapped. 0 if there is no such place.
static uintptr_t place_to_grow(const fw_arena *arena, size_t size) {
    enum { MOST_TRIED = 16 }; // So that the time does not grow with the number of gaps.
    fw_range gap = fw_ranges_next_smaller(&arena->free, (fw_range){0, size});
    for (int tried = 0; gap.end && tried < MOST_TRIED; tried++) {
        const fw_range after = fw_ranges_find(&arena->vacant, gap.end);
        if (after.begin == gap.end && gap.begin + size <= after.end)
            return gap.begin;
        gap = fw_ranges_next_smaller(&arena->free, gap);
    }
    const uintptr_t start = fw_ranges_best_fit(&arena->vacant, size).begin;
    gap = fw_ranges_find(&arena->free, start - 1);
    return gap.end == start ? gap.begin : start;
}

// Maps pages so that a block can begin at the address that it returns, or returns 0.
static uintptr_t grow(fw_arena *arena, size_t size, fw_range *pages) {
    if (!reserve(arena))
        return 0;
    if (arena->mapped.count == 0 && arena->vacant.count == 0) {
        // Linux places mappings downwards from near the stack, so half-way there is quiet.
        const uintptr_t base = fw_huge_ceil((uintptr_t)__builtin_frame_address(0) / 2);
        fw_ranges_add(&arena->vacant, (fw_range){base, fw_huge_ceil(base + base / 2)});
    }
    uintptr_t address = place_to_grow(arena, size);
    const fw_range wanted = {fw_ranges_find(&arena->vacant, address).begin,
                             fw_huge_ceil(address + size)};
    *pages = address && fw_map_at(wanted) ? wanted : fw_map_anywhere(size);
    if (!pages->end)
        return 0;
    if (pages->begin != wanted.begin || !address) {
        if (address) // Someone else has mapped there.
            fw_ranges_remove(&arena->vacant, wanted);
        address = pages->begin;
    }
    fw_ranges_remove(&arena->vacant, *pages);
    fw_ranges_add(&arena->mapped, *pages);
    fw_ranges_add(&arena->free, *pages);
    fw_ranges_add(&arena->cold, *pages);
    return address;
}

fw_range fw_arena_take(fw_arena *arena, size_t size, size_t *fresh, fw_range *mapped) {
    *mapped = (fw_range){0, 0};
    if (!reserve(arena))
        return *mapped;
    uintptr_t address = fw_ranges_best_fit(&arena->free, size).begin;
    if (!address)
        address = grow(arena, size, mapped);
    if (!address) {
        fw_arena_trim(arena, 0);
        address = grow(arena, size, mapped);
    }
    if (!address)
        return *mapped;
    const fw_range block = {address, address + size};
    fw_ranges_remove(&arena->free, block);
    fw_ranges_remove(&arena->idle, block);
    *fresh = fw_ranges_remove(&arena->cold, block);
    arena->usage.held += *fresh;
    arena->blocks++;
    fw_count_use(&arena->usage, size);
    // The new pages are not resident yet, so trimming now still bounds the process's peak.
    if (*fresh)
        fw_arena_trim(arena, fw_most_to_hold(arena->usage.peak));
    return block;
}

size_t fw_arena_make_huge(fw_arena *arena, fw_range pages) {
    if (pages.begin == pages.end || !reserve(arena))
        return 0;
    fw_ask_for_huge_pages(pages);
    const size_t added = fw_ranges_remove(&arena->cold, pages);
    arena->usage.held += added;
    return added;
}

// Returns the gap that the block is now part of.
static fw_range free_block(fw_arena *arena, fw_range block) {
    arena->blocks--;
    arena->usage.in_use -= fw_range_size(block);
    return fw_ranges_add(&arena->free, block);
}

bool fw_arena_keep(fw_arena *arena, fw_range block) {
    return is_worth_sweeping(arena, free_block(arena, block));
}

void fw_arena_release(fw_arena *arena, fw_range block) {
    const fw_range gap = free_block(arena, block);
    unmap(arena, fw_range_common(fw_huge_within(gap), fw_huge_around(block)));
    discard(arena, block);
}
