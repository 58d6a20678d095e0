// What the host's pool and the devices' have in common.
#pragma once

#include "fatwood/memory.h"

static inline void fw_count_use(fw_memory_usage *usage, size_t bytes) {
    usage->in_use += bytes;
    usage->peak = usage->in_use > usage->peak ? usage->in_use : usage->peak;
}

// Free memory that fits no request is kept only while all that is held stays within this.
static inline size_t fw_most_to_hold(size_t peak) { return peak + peak / 8 + ((size_t)32 << 20); }
