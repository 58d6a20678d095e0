// A pool for tensor memory, which saves the page faults of fresh blocks once the program has shown
// that it reuses them. There is one per process. It is safe across threads and fork.
#ifndef FATWOOD_MEMORY_H
#define FATWOOD_MEMORY_H

#include "fatwood/base.h"

// Returns uninitialised memory aligned to 64 bytes, or NULL. A block takes whole 4 KiB pages.
FW_API void *fw_alloc(size_t bytes);

// Says that all of a block from fw_alloc() is about to be written. Huge pages then waste nothing,
// and make that several times quicker if the memory is fresh.
FW_API void fw_will_fill(void *block);

// Takes back a block from fw_alloc(). NULL is ignored.
FW_API void fw_free(void *block);

// Whether `pointer` lies in the pool's memory.
FW_API bool fw_memory_owns(const void *pointer);

// Returns to the system all memory that is in no live block.
FW_API void fw_empty_cache(void);

typedef struct fw_memory_usage {
    size_t in_use; // Bytes in live blocks.
    size_t held;   // Bytes taken from the system, in use or not.
    size_t peak;   // The most that has been in use at once.
} fw_memory_usage;

FW_API fw_memory_usage fw_memory_stats(void);

#endif
