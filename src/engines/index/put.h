// Scattering: each element of the source is combined with the one of the target at its index. Where
// indices repeat, elements are combined in their order along the axis.
#pragma once

#include "engines/index/indices.h"

typedef struct {
    int axis;
    fw_move combination; // One that writes the indexed tensor.
    bool wraps;          // A negative index counts from the end.
    bool offsets;        // An earlier node has made the indices, which count the axis's stride.
    bool distinct;       // No two are equal, so workers can share a line.
    // Only fw_schedule_row_sums() heeds the rest.
    double alpha;    // It scales what is added.
    bool overwrites; // A row that is indexed loses its old value.
    bool averages;   // The sum of a row is divided by its number of terms.
    int64_t skipped; // An index whose rows are left out, or FW_NONE_SKIPPED.
} fw_put;

// The job's state is an fw_put, which it copies. Its tensors are the source, the index and the
// target. The first two have one shape, and the target has it too, except along the axis. Halves
// can only be replaced.
fw_status fw_schedule_put(fw_job *job);

// Whether those three tensors have whole dense rows, and enough to repay a sort.
bool fw_suits_row_sums(const fw_tensor *const *tensors, int axis);

// Combines such rows, and cannot replace them. Halves are combined in float32 and rounded once.
enum {
    FW_ROWS_SOURCE,
    FW_ROWS_INDEX,   // In any shape. It is only inspected.
    FW_ROWS_SORTED,  // Its int64 values in order.
    FW_ROWS_PICKS,   // For each of those a row of the source, or their number for none.
    FW_ROWS_WEIGHTS, // For each, in the compute dtype. They may be absent.
    FW_ROWS_TARGET,
};

fw_status fw_schedule_row_sums(fw_job *job);
