// The pool's memory: which addresses are mapped, and which of them are free. It has no lock.
//
// It maps 2 MiB at a time, side by side in a quiet part of the address space, so that free blocks
// coalesce across mappings although nothing is reserved ahead.
#pragma once

#include "fatwood/memory.h"
#include "runtime/memory/ranges.h"

typedef struct {
    fw_ranges mapped;
    fw_ranges vacant; // Not mapped, and the place to map more.
    fw_ranges free;
    fw_ranges cold; // Free and mapped, but given back or never used. It does not count as held.
    fw_ranges idle; // Free ever since the last sweep.
    size_t blocks;  // That are live.
    fw_memory_usage usage;
} fw_arena;

// Returns a block, or {0, 0}. Sizes are multiples of 4 KiB. `fresh` gets how many of its bytes were
// not held before, and `mapped` the pages that were mapped for it, which are small ones.
fw_range fw_arena_take(fw_arena *arena, size_t size, size_t *fresh, fw_range *mapped);

// Asks for these mapped pages to be huge ones, and so holds all of them. Returns the bytes added.
size_t fw_arena_make_huge(fw_arena *arena, fw_range pages);

// Frees a block and keeps its memory. Returns whether a sweep now has something to give back.
bool fw_arena_keep(fw_arena *arena, fw_range block);

// Frees a block and gives its memory back.
void fw_arena_release(fw_arena *arena, fw_range block);

// Unmaps free huge pages until at most `limit` bytes are held, or no free one is left.
void fw_arena_trim(fw_arena *arena, size_t limit);

// Gives back all free memory, in small pages where need be.
void fw_arena_empty(fw_arena *arena);

// Gives back what stayed free since the last sweep. Returns whether another may find more.
bool fw_arena_sweep(fw_arena *arena);
