// Tables of a tap rule's taps and weights, for a range of outputs or, transposed, for a range of
// inputs. A backward that reads the transposed table is the exact transpose of its forward.
#pragma once

#include "base/dtype.h"
#include "simd/formulas/tap_rule.h"

// Arrays of this length are for D, H and W.
enum { FW_SPATIAL_AXES = 3 };

// The rules of a tensor's last `axes` axes.
typedef struct {
    int axes;
    bool transposed; // The result is then the rules' input.
    fw_tap_rule rules[FW_SPATIAL_AXES];
} fw_tap_rules;

// Makes each the identity of size 1, and returns the first of those that the caller is to set.
static inline fw_tap_rule *fw_start_rules(fw_tap_rules *taps, int axes, bool transposed) {
    taps->axes = axes;
    taps->transposed = transposed;
    for (int i = 0; i < FW_SPATIAL_AXES; i++)
        taps->rules[i] = fw_identity_rule(1);
    return taps->rules + FW_SPATIAL_AXES - axes;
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
