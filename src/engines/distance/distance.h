// The p-norm distances between the rows of two batches of matrices, and their gradient. All tensors
// have one dtype, float32 or float64, and none is empty.
#pragma once

#include "runtime/job.h"

typedef struct {
    double p;
    bool triangular; // Both have the same rows, and only pairs i < j are kept, one after another.
} fw_distance;

// The first is dense, [batch, rows, depth]. The second is transposed, [batch, depth, columns]. Its
// rows are dense, and are followed by numbers up to a multiple of this many bytes.
enum { FW_DISTANCE_PITCH = 128 };

// The job's state is an fw_distance, which must last. The tensors are those two and the dense
// result.
fw_scheduler fw_schedule_distances;

// The tensors are dense: the first, the second (not transposed), the distances' gradient, the
// distances, and the first's gradient.
fw_scheduler fw_schedule_distance_gradient;

// Some rows against some columns.
typedef struct {
    const fw_distance *what;
    const char *rows, *columns; // Of the first and of the second, in one batch.
    char *result;
    int64_t depth, column_count, pitch;
    int64_t first_row, end_row, first_column, end_column;
} fw_distance_block;

typedef struct {
    void (*measure)(const fw_distance_block *block);
    // For one row of the first, given its row of gradients and of distances.
    void (*differentiate)(double p, char *const *data, int64_t columns, int64_t depth);
} fw_distance_kernels;
