// Scattering: each element of the source is combined with the one of the target at its index. Where
// indices repeat, elements are combined in their order along the axis.
#pragma once

#include "engines/index/indices.h"

typedef struct {
    int axis;
    fw_move combination; // FW_REPLACE, FW_ADD or FW_MULTIPLY.
    // Only fw_schedule_row_sums() heeds the rest.
    double alpha;  // It scales what is added.
    bool averages; // The rows that go to one row are divided by their number, in place of `alpha`.
    int64_t skipped; // An index whose rows are left out, or -1.
} fw_put;

// The job's state is an fw_put, which it copies. Its tensors are the source, the index and the
// target. The first two have one shape, and the target has it too, except along the axis. Halves
// can only be replaced.
fw_status fw_schedule_put(fw_job *job);

// Whether sums on those three tensors are of whole dense rows, and enough to repay a sort.
bool fw_suits_row_sums(const fw_tensor *const *tensors, int axis);

// Adds such rows. The tensors are the source, the index in any shape, its int64 values in order,
// their positions, and the target. Halves are summed in float32 and rounded once.
fw_status fw_schedule_row_sums(fw_job *job);
