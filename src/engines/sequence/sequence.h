// Evenly spaced numbers.
#pragma once

#include "runtime/job.h"

typedef struct {
    // Ints give exact int64. Floats are computed in double, and rounded once.
    fw_scalar start, step;
    // From this place on, elements are counted back from `last`, so that both ends are exact.
    int64_t halfway;
    double last;
} fw_sequence;

// The job's state is an fw_sequence, which must last. Its one tensor is a dense vector of int64 for
// ints, and otherwise of float32 or float64.
fw_scheduler fw_schedule_sequence;

// Writes base + step * (first + i) for each i.
typedef struct {
    void (*write)(fw_dtype dtype, char *to, fw_scalar base, fw_scalar step, int64_t first,
                  int32_t count);
} fw_sequence_writer;
