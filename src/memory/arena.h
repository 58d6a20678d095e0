// The pool's memory: which huge pages are mapped, and which parts of them are free. It has no lock.
//
// Pages are mapped side by side in a quiet part of the address space, so that free blocks coalesce
// across mappings although nothing is reserved ahead.
#pragma once

#include "fatwood/memory.h"
#include "memory/ranges.h"

typedef struct {
    fw_ranges mapped;
    fw_ranges free;
    fw_ranges idle; // Free ever since the last sweep.
    uintptr_t base;
    size_t blocks; // That are live.
    fw_memory_usage usage;
} fw_arena;

// Returns the address of a block, or 0. Sizes are multiples of 4 KiB.
uintptr_t fw_arena_take(fw_arena *arena, size_t size);

// Returns whether the block is now part of a whole free page.
bool fw_arena_give_back(fw_arena *arena, fw_range block);

// Unmaps free pages until at most `limit` bytes are held, or no free page is left.
void fw_arena_trim(fw_arena *arena, size_t limit);

// Unmaps the pages that stayed free since the last sweep. Returns whether another may find more.
bool fw_arena_sweep(fw_arena *arena);
