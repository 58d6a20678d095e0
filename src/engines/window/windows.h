// The tap rules of pooling.
#pragma once

#include "loops/taps.h"

typedef struct {
    int64_t kernel, stride, padding, dilation;
} fw_sliding;

// Positions from a window's first tap to its last.
static inline int64_t fw_extent_of(fw_sliding window) {
    return window.dilation * (window.kernel - 1) + 1;
}

// How many windows fit an axis. It may be negative.
int64_t fw_count_windows(fw_sliding window, int64_t in, bool ceil_mode);

// Every tap has weight 1. With FW_WITH_DIVISORS, a window's divisor is its number of taps, and with
// `counts_padding` that takes in those on the padding.
fw_tap_rule fw_sliding_rule(fw_sliding window, int64_t in, int64_t out);
fw_tap_rule fw_adaptive_rule(int64_t in, int64_t out);

// The divisor of every window, or 0 if they differ.
int64_t fw_common_divisor(const fw_tap_rule *rule);
