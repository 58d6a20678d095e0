// The map engine's tuning constants.
#pragma once

enum {
    // The most that one step of a chain takes at a time. A step's overhead is then a few percent,
    // and the next starts before the prefetchers have run dry.
    MAP_BLOCK_BYTES = 4096,
    MAP_BUFFER_BYTES = 16384,    // For all a chain's buffers: half of the smallest L1 cache.
    MAP_BLOCK_ROWS = 32,         // Enough to bury a call of a loop on the rows' tails.
    MAP_LOOKUP_ELEMENTS = 16384, // Fewer would not find a table in the cache.

    MAP_DENSE_TASK = 1024,     // Elements. Workers then share no cache line, whatever the dtype.
    MAP_STACK_BYTES = 4096,    // Of workspace. Allocating so little would slow a tiny call.
    MAP_TILE_BYTES = 16384,    // Enough to bury a tile's overhead, and still near the L1 cache.
    MAP_UNSTAGED_TILE = 16384, // Elements. It need only be small enough to share the work evenly.
    MAP_SHORT_ROW_BYTES = 256, // Below this, a call of the loop per row costs more than staging.

    MAP_FOLDED_ELEMENTS = 512, // Two inner axes with fewer make tiles that are mostly overhead.
    MAP_MOST_GROUPS = 64,      // Each may take a tile copy of its own.

    // A transposed tile lives in L2. Long rows matter most, for the other operands' prefetching.
    MAP_TRANSPOSED_COLUMNS = 2048,
    MAP_LEAST_TRANSPOSED_COLUMNS = 256,
    MAP_TRANSPOSED_ROWS = 64,

    MAP_GATHER_LINE_BYTES = 256,    // Enough to bury a line's overhead.
    MAP_LONGEST_GATHER_LINE = 1024, // Bytes. Its tables are several times as large, and share L1.
    MAP_GATHER_ELEMENTS = 8192,     // Fewer do not repay compiling a gather.
};
