#include "memory/arena.h"

#include <sys/mman.h>

#include "memory/usage.h"

#define PAGE ((uintptr_t)2 << 20)

static uintptr_t page_floor(uintptr_t address) { return address & ~(PAGE - 1); }
static uintptr_t page_ceil(uintptr_t address) { return page_floor(address + PAGE - 1); }

// NOLINTNEXTLINE(performance-no-int-to-ptr): the arena reckons in addresses.
static void *pointer(uintptr_t address) { return (void *)address; }

static uintptr_t map(uintptr_t hint, size_t size) {
    void *got =
        mmap(pointer(hint), size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    return got == MAP_FAILED ? 0 : (uintptr_t)got;
}

static bool unmap(uintptr_t begin, uintptr_t end) {
    return begin == end || munmap(pointer(begin), end - begin) == 0;
}

// Room for one more block or mapping, and for every block to come back without allocating.
static bool reserve(fw_arena *arena) {
    const size_t most = arena->blocks + arena->mapped.count + 2;
    return fw_ranges_reserve(&arena->mapped, arena->mapped.count + 1) &&
           fw_ranges_reserve(&arena->free, most) &&
           fw_ranges_reserve(&arena->idle, most + arena->idle.count);
}

static fw_range whole_pages(fw_range range) {
    const fw_range pages = {page_ceil(range.begin), page_floor(range.end)};
    return pages.begin < pages.end ? pages : (fw_range){0, 0};
}

static void release(fw_arena *arena, fw_range pages) {
    if (pages.begin == pages.end || !reserve(arena) || !unmap(pages.begin, pages.end))
        return;
    fw_ranges_remove(&arena->mapped, pages);
    fw_ranges_remove(&arena->free, pages);
    fw_ranges_remove(&arena->idle, pages);
    arena->usage.held -= fw_range_size(pages);
}

void fw_arena_trim(fw_arena *arena, size_t limit) {
    for (size_t i = arena->free.count; i-- > 0 && arena->usage.held > limit;) {
        fw_range pages = whole_pages(arena->free.items[i]);
        const size_t excess = page_ceil(arena->usage.held - limit);
        if (fw_range_size(pages) > excess)
            pages.begin = pages.end - excess;
        release(arena, pages);
    }
}

bool fw_arena_sweep(fw_arena *arena) {
    for (size_t i = arena->idle.count; i-- > 0;)
        release(arena, whole_pages(arena->idle.items[i]));
    arena->idle.count = 0;
    for (size_t i = 0; i < arena->free.count; i++)
        if (whole_pages(arena->free.items[i]).end && arena->idle.count < arena->idle.capacity)
            arena->idle.items[arena->idle.count++] = arena->free.items[i];
    return arena->idle.count > 0;
}

// The free block that ends at `address`, or an empty range there.
static fw_range free_before(const fw_arena *arena, uintptr_t address) {
    const size_t i = fw_ranges_find(&arena->free, address - 1);
    const bool found = i < arena->free.count && arena->free.items[i].end == address;
    return found ? arena->free.items[i] : (fw_range){address, address};
}

// The free end of a mapping, perhaps empty, that needs the fewest pages after it to hold `size`.
static fw_range best_end(const fw_arena *arena, size_t size) {
    fw_range best = {0, 0};
    for (size_t i = 0; i <= arena->mapped.count; i++) {
        const fw_range end = free_before(arena, i ? arena->mapped.items[i - 1].end : arena->base);
        const uintptr_t next = i < arena->mapped.count ? arena->mapped.items[i].begin : UINTPTR_MAX;
        if (end.begin + size <= next && (!best.end || fw_range_size(end) > fw_range_size(best)))
            best = end;
    }
    return best;
}

static void adopt(fw_arena *arena, fw_range pages) {
    madvise(pointer(pages.begin), fw_range_size(pages), MADV_HUGEPAGE);
    fw_ranges_add(&arena->mapped, pages);
    fw_ranges_add(&arena->free, pages);
    arena->usage.held += fw_range_size(pages);
}

static uintptr_t grow_in_place(fw_arena *arena, size_t size) {
    const fw_range end = best_end(arena, size);
    const size_t extra = page_ceil(end.begin + size) - end.end;
    const uintptr_t got = map(end.end, extra);
    if (got == end.end) {
        adopt(arena, (fw_range){got, got + extra});
        return end.begin;
    }
    if (got)
        unmap(got, got + extra);
    return 0;
}

static uintptr_t grow_anywhere(fw_arena *arena, size_t size) {
    const size_t padded = page_ceil(size) + PAGE;
    const uintptr_t got = map(0, padded);
    if (!got)
        return 0;
    const fw_range pages = {page_ceil(got), page_ceil(got) + page_ceil(size)};
    unmap(got, pages.begin);
    unmap(pages.end, got + padded);
    adopt(arena, pages);
    return pages.begin;
}

static uintptr_t grow(fw_arena *arena, size_t size) {
    // Linux places mappings downwards from near the stack, so half-way there is quiet.
    if (!arena->base)
        arena->base = page_ceil((uintptr_t)__builtin_frame_address(0) / 2);
    if (!reserve(arena))
        return 0;
    const uintptr_t address = grow_in_place(arena, size);
    return address ? address : grow_anywhere(arena, size);
}

uintptr_t fw_arena_take(fw_arena *arena, size_t size) {
    if (!reserve(arena))
        return 0;
    fw_range best = {0, SIZE_MAX};
    fw_ranges_improve_fit(&arena->free, size, &best);
    uintptr_t address = best.begin;
    const bool grows = !address;
    if (!address)
        address = grow(arena, size);
    if (!address) {
        fw_arena_trim(arena, 0);
        address = grow(arena, size);
    }
    if (!address)
        return 0;
    fw_ranges_remove(&arena->free, (fw_range){address, address + size});
    fw_ranges_remove(&arena->idle, (fw_range){address, address + size});
    arena->blocks++;
    fw_count_use(&arena->usage, size);
    // The new pages are not resident yet, so trimming now still bounds the process's peak.
    if (grows)
        fw_arena_trim(arena, fw_most_to_hold(arena->usage.peak));
    return address;
}

bool fw_arena_give_back(fw_arena *arena, fw_range block) {
    fw_ranges_add(&arena->free, block);
    arena->blocks--;
    arena->usage.in_use -= fw_range_size(block);
    return whole_pages(arena->free.items[fw_ranges_find(&arena->free, block.begin)]).end != 0;
}
