// Along one axis, the input positions that each output position reads, and their weights.
//
// A rule says what they are. A table holds them for a range of outputs, or transposed, for a range
// of inputs. A backward that reads the transposed table is the exact transpose of its forward.
#pragma once

#include "base/dtype.h"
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

// The positions that a range of outputs reads or, if `transposed`, that read a range of inputs.
fw_range fw_reach(const fw_tap_rule *rule, bool transposed, fw_range range);

// Weights and divisors have the compute dtype. For uint8 they are int16 in fixed point.
typedef struct {
    const fw_taps *taps;
    const char *weights, *divisors;
    int weight_step; // 0 if all are the same, and else 1.
    int fraction_bits;
    int64_t origin; // For the reader to set: the position at which its data begins.
} fw_tap_table;

// The memory for a table whose forward has `outputs` positions. `inputs` is 0 unless it is
// transposed. INT64_MAX if it is beyond what fw_taps can count.
int64_t fw_tap_table_size(const fw_tap_rule *rule, int64_t outputs, int64_t inputs);

// `outputs` is what fw_reach() gives for `inputs`, unless that is empty and the table is forward.
fw_tap_table fw_make_tap_table(const fw_tap_rule *rule, fw_dtype dtype, fw_range outputs,
                               fw_range inputs, void *memory);
