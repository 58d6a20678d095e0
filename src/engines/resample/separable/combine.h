// The separable resampler's kernels. Of their two tensors' dtypes, one is the other or its compute
// dtype. Rows are dense.
#pragma once

#include "loops/walk.h"

typedef struct {
    int lanes;
    // Makes each row of `to` from rows of `from`, by the tables of D and H. The size along W is a
    // row's number of elements.
    void (*down)(const fw_volume *to, const fw_volume *from, const fw_tap_table *tables);
    // Makes `count` items in each row. An item is `width` elements that share their taps.
    void (*across)(const fw_tile *to, const fw_tile *from, int64_t rows, int64_t count,
                   int64_t width, const fw_tap_table *table);
    // One after the other with no buffer, for items of all the channels, which fill a vector. `to`
    // has the dtype of `from`, or its compute dtype.
    void (*down_and_across)(const fw_volume *to, const fw_volume *from, const fw_tap_table *tables);
    // The transpose of `across` from the forward's table, which is quicker if it serves few rows.
    // It adds `count` items to the `range` of positions that `to` has, in the compute dtype.
    void (*spread)(const fw_tile *to, const fw_tile *from, int64_t rows, int64_t count,
                   int64_t width, const fw_tap_table *table, fw_range range);
} fw_combine_kernels;

// Divides a dense volume of the compute dtype by `divisor` and by any that the tables have.
typedef void (*fw_divide_kernel)(const fw_volume *volume, const fw_tap_table *tables,
                                 int64_t divisor);
