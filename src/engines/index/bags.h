// Bags of rows, as in an embedding bag or a CSR matrix. Bag b has the table's rows that the picks
// from bounds[b] up to bounds[b + 1] name.
#pragma once

#include "runtime/job.h"

// Matrices have dense rows, and the others are dense. Picks, bounds and the last three are int64.
enum {
    FW_BAG_TABLE,
    FW_BAG_PICKS,
    FW_BAG_BOUNDS, // No other thread may write to them.
    // For sums, a weight for each pick in the compute dtype, or absent. For dots, a row for each
    // bag.
    FW_BAG_FACTORS,
    FW_BAG_RESULT, // Dense: a row for each bag, or for dots a number for each pick, in the compute
                   // dtype.
    // These may be absent.
    FW_BAG_SIZES,   // The picks in each bag that are not skipped.
    FW_BAG_OWNERS,  // Each pick's bag. One that is in none has the number of bags.
    FW_BAG_WINNERS, // For maxima: the pick that gave each element.
    FW_BAG_OPERANDS,
};

// The first three are ATen's modes.
typedef enum { FW_BAG_SUM, FW_BAG_MEAN, FW_BAG_MAX, FW_BAG_DOTS } fw_bag_mode;

typedef struct {
    fw_bag_mode mode;
    int64_t skipped; // A pick that is left out, or FW_NONE_SKIPPED.
} fw_bags;

// The job's state is an fw_bags, which it copies. An empty bag gives zeros.
fw_status fw_schedule_bags(fw_job *job);
