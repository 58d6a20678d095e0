// Tables of a tap rule's taps and weights, for a range of outputs or, transposed, for a range of
// inputs. A backward that reads the transposed table is the exact transpose of its forward.
#pragma once

#include "base/dtype.h"
#include "simd/formulas/tap_rule.h"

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
