// Taking a thread's number apart into indices. Below 2^31 it divides by multiplying, as Granlund
// and Montgomery do.
#pragma once

#include "core/util.h"

typedef struct {
    int64_t size;
    uint32_t magic, shift;
} fw_divisor;

static inline fw_divisor fw_make_divisor(int64_t size) {
    fw_divisor divisor = {size, 0, 0};
    while (divisor.shift < 31 && INT64_C(1) << divisor.shift < size)
        divisor.shift++;
    if (size > 0 && size < INT64_C(1) << 31)
        divisor.magic = (uint32_t)((((INT64_C(1) << divisor.shift) - size) << 32) / size + 1);
    return divisor;
}

// Returns the index along an axis, and leaves in `number` what is for the outer ones.
FW_INLINE int64_t take_index(int64_t *number, const fw_divisor *axis) {
    const uint32_t low = (uint32_t)*number;
    const int64_t outer =
        *number >> 31 ? *number / axis->size
                      : ((uint32_t)((uint64_t)low * axis->magic >> 32) + low) >> axis->shift;
    const int64_t index = *number - outer * axis->size;
    *number = outer;
    return index;
}
