// Combining some rows of a source into one row, in the compute type.
#pragma once

#include "engines/index/indices.h"

typedef struct {
    fw_dtype storage;
    fw_move combination; // Any that combines.
    bool overwrites;     // The target's old value is left out.
    char *target;
    const char *next_target; // To prefetch.
    const char *source;
    int64_t source_step, length;
    // The rows' numbers. One that is `skipped` is left out, and the others must be below `rows`.
    const int64_t *picks;
    int64_t skipped, rows;
    int64_t count, known; // Picks to combine, and that may be read, for the sake of prefetching.
    // Unless NULL, `combine` makes `count` successive rows, each from the picks between two bounds.
    const int64_t *bounds;
    // Only for sums: a weight for each pick, in the compute type, or else `scale` for all.
    const char *weights;
    double scale;
    double divisor; // Of the result.
} fw_row_sum;

// Each returns false at a pick that is out of range.
typedef struct {
    bool (*combine)(const fw_row_sum *sum);
    // Takes the maximum of each column. Of equals, the first pick wins, and it goes to `winners`.
    bool (*find_largest)(const fw_row_sum *sum, int64_t *winners);
    // Gives each pick's dot product with the target, in the compute type.
    bool (*dot)(const fw_row_sum *sum, char *dots);
} fw_row_kernels;

const fw_row_kernels *fw_row_kernels_for(const fw_job *job, fw_dtype storage);
