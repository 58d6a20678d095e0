// Selecting the element of one rank in each line, as a stable sort would order them.
#pragma once

#include "engines/sort/sort.h"

// What becomes of a line that has NaNs.
typedef enum {
    FW_NANS_LAST,     // They rank above all numbers.
    FW_NAN_WINS,      // The first of them is the result.
    FW_NANS_LEFT_OUT, // The result is the median of the others, if there are any.
} fw_nan_rule;

typedef struct {
    int axis; // It has from 1 to 2^32 - 1 elements.
    int64_t rank;
    fw_nan_rule nans;
} fw_selection;

// The job's state is an fw_selection, which it copies. The tensors are a sort's, with one result
// along the axis.
fw_status fw_schedule_selection(fw_job *job);

typedef struct {
    // Gives the digit of this rank, and turns `rank` into its rank among its equals.
    uint32_t (*find_digit)(const uint32_t *digits, int64_t count, int64_t *rank, uint32_t *spare);
    // Gives the place of that one.
    int64_t (*find_place)(const uint32_t *digits, int64_t count, uint32_t digit, int64_t rank);
} fw_rank_kernels;
