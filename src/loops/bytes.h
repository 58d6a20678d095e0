// Short copies, for which calling memcpy would cost more than the copy.
#pragma once

#include "simd/isa.h"

// Copies `size` bytes, which is from one to two times `unit`, as two pieces that may overlap.
FW_INLINE void copy_both_ends(char *to, const char *from, int64_t size, int unit) {
    memcpy(to, from, unit);
    memcpy(to + size - unit, from + size - unit, unit);
}

FW_INLINE void copy_bytes(char *to, const char *from, int64_t size) {
#if VECTOR_BYTES
    if (size >= VECTOR_BYTES) {
#pragma GCC unroll 2
        for (int64_t at = 0; at < size - VECTOR_BYTES; at += VECTOR_BYTES)
            store_bytes(to + at, load_bytes(from + at));
        store_bytes(to + size - VECTOR_BYTES, load_bytes(from + size - VECTOR_BYTES));
        return;
    }
#endif
    if (size > 64)
        memcpy(to, from, size);
    else if (size >= 32)
        copy_both_ends(to, from, size, 32);
    else if (size >= 16)
        copy_both_ends(to, from, size, 16);
    else if (size >= 8)
        copy_both_ends(to, from, size, 8);
    else if (size >= 4)
        copy_both_ends(to, from, size, 4);
    else if (size >= 2)
        copy_both_ends(to, from, size, 2);
    else
        *to = *from;
}
