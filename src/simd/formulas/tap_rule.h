// Along one axis, the input positions that each output position reads, and their weights.
#pragma once

#include "base/util.h"

typedef struct {
    int64_t first, count;
} fw_range;

typedef struct {
    int64_t first;
    uint32_t count;
    uint32_t weights; // The place of its first weight in the table's.
} fw_taps;

// What a rule gives each output besides its taps.
typedef enum {
    FW_NO_NUMBERS,    // Every tap has the rule's `weight`.
    FW_WITH_DIVISORS, // Likewise, and there is one divisor.
    FW_WITH_WEIGHTS,  // One for each tap, with room for `longest`.
} fw_tap_numbers;

typedef struct fw_tap_rule fw_tap_rule;
struct fw_tap_rule {
    // Covers an output's taps. Neither end falls as the output rises.
    fw_range (*span)(const fw_tap_rule *rule, int64_t output);
    // Sets the taps and the numbers of each of these outputs.
    void (*fill)(const fw_tap_rule *rule, fw_range outputs, fw_taps *taps, double *numbers);
    int64_t in, out;
    int64_t longest; // No output has more taps.
    fw_tap_numbers numbers;
    double weight;
    union {
        struct {
            double step, half; // Output i lies at (i + half) * step.
            bool cubic, antialias;
        } filter;
        struct {
            int64_t kernel, stride, padding, dilation;
            bool counts_padding;
        } window;
    };
};

fw_tap_rule fw_identity_rule(int64_t size);
bool fw_is_identity_rule(const fw_tap_rule *rule);

// The first output whose span has its start, or its end, beyond `position`.
FW_INLINE int64_t fw_first_beyond(const fw_tap_rule *rule,
                                  fw_range (*span_of)(const fw_tap_rule *rule, int64_t output),
                                  int64_t position, bool by_end) {
    int64_t low = 0, high = rule->out;
    while (low < high) {
        const int64_t middle = (low + high) / 2;
        const fw_range span = span_of(rule, middle);
        if (span.first + (by_end ? span.count : 0) > position)
            high = middle;
        else
            low = middle + 1;
    }
    return low;
}
