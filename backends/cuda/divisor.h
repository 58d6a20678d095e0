// Taking a thread's number apart into indices. Below 2^31 it divides by multiplying, as Granlund
// and Montgomery do.
#pragma once

#include "base/util.h"

typedef struct {
    uint32_t size, magic, shift;
} fw_divisor;

// The size is from 1 to INT32_MAX.
static inline fw_divisor fw_make_divisor(int64_t size) {
    const uint32_t shift = size > 1 ? 32 - (uint32_t)__builtin_clz((uint32_t)size - 1) : 0;
    const fw_divisor divisor = {
        (uint32_t)size, (uint32_t)((((INT64_C(1) << shift) - size) << 32) / fw_max(size, 1) + 1),
        shift};
    return divisor;
}

// Returns the index along an axis, and leaves in `number` what is for the outer ones.
FW_INLINE uint32_t take_index(uint32_t *number, const fw_divisor *axis) {
    const uint32_t outer =
        ((uint32_t)((uint64_t)*number * axis->magic >> 32) + *number) >> axis->shift;
    const uint32_t index = *number - outer * axis->size;
    *number = outer;
    return index;
}

// The same for a number that may be 2^31 or more.
FW_INLINE uint32_t take_wide_index(uint64_t *number, const fw_divisor *axis) {
    uint32_t low = (uint32_t)*number;
    if (*number > INT32_MAX) {
        *number /= axis->size;
        return low - (uint32_t)*number * axis->size;
    }
    const uint32_t index = take_index(&low, axis);
    *number = low;
    return index;
}
